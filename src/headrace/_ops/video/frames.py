"""What a decoded frame means: which way is up, and which colours its samples stand for."""

from functools import cache
from typing import Any

import numpy as np

from headrace import _native
from headrace._core.memory import Array
from headrace._ops.media import MediaError, package_of_extra
from headrace._ops.passes import MIRRORED, TRANSPOSED, UPSIDE_DOWN

# Whether the colour planes have half the rows, and half the columns.
_HALVINGS = {"420": (True, True), "422": (False, True), "440": (True, False), "444": (False, False)}
_BITS = {"": 8, "10le": 10, "12le": 12}
_PLANAR_FORMATS = {
    f"{family}{sampling}p{suffix}": (bits, *halvings)
    for family in ("yuv", "yuvj", "yuva")
    for sampling, halvings in _HALVINGS.items()
    for suffix, bits in _BITS.items()
}

# The shares of red and of blue in luma, by the matrix's number in ITU-T H.273. Where none is named, it is 601.
_BT_601 = (0.299, 0.114)
_LUMA_SHARES = {
    **dict.fromkeys((0, 2, 3, 5, 6), _BT_601),
    1: (0.2126, 0.0722),
    4: (0.30, 0.11),
    7: (0.212, 0.087),
    9: (0.2627, 0.0593),
}
_FULL_RANGE = 2
_ONE = 2**16


def turn_of(frame: Any) -> int:
    """The turn that shows the frame as its display matrix says."""
    # Not `frame.side_data`, which makes a cycle, and so keeps the frame until the garbage collector runs.
    side_data = package_of_extra("av.sidedata.sidedata", "video").SideDataContainer(frame).get("DISPLAYMATRIX")
    if side_data is None:
        return 0
    # A stored point (x, y) is shown at (a x + c y, b x + d y).
    a, b, _, c, d = np.frombuffer(side_data, np.int32)[:5].tolist()
    if abs(b) + abs(c) <= (abs(a) + abs(d)) / 100:
        turn, across, down = 0, a, d
    elif abs(a) + abs(d) <= (abs(b) + abs(c)) / 100:
        turn, across, down = TRANSPOSED, c, b
    else:
        raise MediaError(f"the video is rotated by {frame.rotation} degrees, which is no multiple of 90")
    if across < 0:
        turn |= MIRRORED
    if down < 0:
        turn |= UPSIDE_DOWN
    return turn


def write_as_rgb(frame: Any, top: int, left: int, into: Array) -> None:
    """Converts the box of the stored frame that has this corner, and the size of `into`."""
    name = frame.format.name
    planes = frame.planes[:3]
    if name not in _PLANAR_FORMATS or planes[0].line_size < 0:
        height, width, _ = into.shape
        into[:] = _whole_as_rgb(frame)[top : top + height, left : left + width]
        return
    bits, halves_rows, halves_columns = _PLANAR_FORMATS[name]
    is_full_range = frame.color_range == _FULL_RANGE or name.startswith("yuvj")
    matrix = _matrix(frame.colorspace, is_full_range, bits)
    samples = [(np.frombuffer(plane, np.uint8), plane.line_size) for plane in planes]
    layout = (1 if bits == 8 else 2, halves_rows, halves_columns)
    _native.yuv_to_rgb(samples, layout, matrix, top, left, into)


def _whole_as_rgb(frame: Any) -> Array:
    """For the rarer formats, such as grey, RGB and palettes. The flags make the result the same on every CPU."""
    av = package_of_extra("av", "video")
    flags = av.video.reformatter.Interpolation
    exactly = flags.BILINEAR | flags.ACCURATE_RND | flags.BITEXACT
    try:
        rgb = frame.reformat(format="rgb24", src_color_range=frame.color_range, interpolation=exactly, threads=1)
    except av.FFmpegError as error:
        raise MediaError(f"frames of {frame.format.name} cannot be converted to RGB: {error.strerror}") from None
    pixels: Array = rgb.to_ndarray()
    return pixels


@cache
def _matrix(number: int, is_full_range: bool, bits: int) -> tuple[int, ...]:
    """The fields of `YuvMatrix` in the C++ core."""
    if number not in _LUMA_SHARES:
        raise MediaError(f"the video's colour matrix, number {number} of H.273, is not supported")
    red, blue = _LUMA_SHARES[number]
    green = 1 - red - blue
    step = 2 ** (bits - 8)
    if is_full_range:
        black, luma_span, colour_span = 0, 2**bits - 1, 2**bits - 1
    else:
        black, luma_span, colour_span = 16 * step, 219 * step, 224 * step

    red_from_v = 2 * (1 - red) * 255 / colour_span
    blue_from_u = 2 * (1 - blue) * 255 / colour_span
    factors = (255 / luma_span, red_from_v, -blue_from_u * blue / green, -red_from_v * red / green, blue_from_u)
    return (black, 128 * step, *[round(factor * _ONE) for factor in factors])
