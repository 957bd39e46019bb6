"""`RandomAffine` and `RandomRotation`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace._core.memory import Array
from headrace._core.schema import Feature
from headrace._ops.arguments import Fill, border, positive_range, range_around, resampling, within
from headrace._ops.passes import boxes_from
from headrace._ops.scene import MaskableGeometricOp, Scene, matrices
from headrace._order.keys import uniform


def affine(centres: Array, degrees: Any = 0, shifts: Any = (0, 0), scales: Any = 1, shears: Any = (0, 0)) -> Array:
    """Shears across and then down, turns clockwise and scales, all about `centres`, and then shifts.

    Centres are rows of (x, y). Shifts and shears are pairs. Any number may be an array with one for each row.
    """
    angles = np.radians(degrees)
    across, down = np.radians(np.broadcast_arrays(*shears))
    cosines, sines = np.cos(angles) * scales, np.sin(angles) * scales
    xs, ys = centres.T

    centre_to_origin = matrices(1, 0, -xs, 0, 1, -ys)
    shear_across = matrices(1, -np.tan(across), 0, 0, 1, 0)
    shear_down = matrices(1, 0, 0, -np.tan(down), 1, 0)
    turn_and_shift = matrices(cosines, -sines, xs + shifts[0], sines, cosines, ys + shifts[1])
    return turn_and_shift @ shear_down @ shear_across @ centre_to_origin


def _centre_from(center: Sequence[float] | None) -> Array | None:
    """As one row that stands for all."""
    if center is None:
        return None
    if np.shape(center) != (2,):
        raise ValueError(f"center must be (x, y); got {center!r}.")
    return np.array([center], float)


class RandomAffine(MaskableGeometricOp):
    """Turns, shifts, scales and shears an image by random amounts, and keeps its size.

    Masks, boxes and keypoints move with the image. The op takes uint8, uint16 or float32, and with `"nearest"` any
    numbers.

    Args:
        degrees: The range `(least, most)` of the clockwise angle. One number `d` stands for `(-d, d)`.
        translate: The largest shifts `(across, down)`, as shares of the width and the height from 0 to 1. By default
            nothing is shifted.
        scale: The range `(least, most)` of the factor by which the picture is enlarged. By default the factor is 1.
        shear: The range of the shear across, in degrees, in the same form as `degrees`. Four numbers give the range
            across and then the range down. Angles may reach 89.9 either way. By default nothing is sheared.
        interpolation: How new pixels are computed: `"nearest"`, `"bilinear"` or `"bicubic"`, or torchvision's or
            Pillow's constant for one of them.
        fill: The value of the area that comes into view. It is one number, or one for each channel, in the image's own
            range.
        center: The point `(x, y)` about which the image turns, in pixels. By default it is the middle.

    Example:
        >>> photos = hr.from_arrays({"image": np.zeros((4, 20, 40, 3), np.uint8)})
        >>> warp = T.RandomAffine(15, translate=(0.1, 0.1), scale=(0.9, 1.1), interpolation="bilinear")
        >>> photos.transform("image", warp)[0]["image"].shape
        (20, 40, 3)
    """

    _fuses_as = "change"
    _is_random = _needs_one_size = True

    def __init__(
        self,
        degrees: float | Sequence[float],
        translate: Sequence[float] | None = None,
        scale: Sequence[float] | None = None,
        shear: float | Sequence[float] | None = None,
        interpolation: Any = "nearest",
        fill: Fill = 0,
        center: Sequence[float] | None = None,
    ) -> None:
        self._degrees = range_around("degrees", degrees, 0)
        self._translate = np.asarray((0, 0) if translate is None else translate, float)
        if self._translate.shape != (2,) or not ((self._translate >= 0) & (self._translate <= 1)).all():
            raise ValueError(f"translate must be two shares between 0 and 1; got {translate!r}.")
        self._scale = positive_range("scale", (1, 1) if scale is None else scale)
        shears: Any = 0 if shear is None else shear
        across, down = (shears[:2], shears[2:]) if np.size(shears) == 4 else (shears, 0)
        self._shear_across = range_around("shear", across, 0, -89.9, 89.9)
        self._shear_down = range_around("shear", down, 0, -89.9, 89.9)
        self._resampling = resampling(interpolation)
        self._border = border(fill)
        self._centre = _centre_from(center)

    def _move(self, scene: Scene, keys: Array) -> None:
        draws = uniform(keys, 6)
        extents = scene.sizes[:, ::-1] * scene.cell  # Width and height.
        centres = extents / 2 if self._centre is None else self._centre
        degrees = within(self._degrees, draws[:, 0])
        shifts = np.rint(within((-1, 1), draws[:, 1:3]) * self._translate * extents).T
        scales = within(self._scale, draws[:, 3])
        shears = (within(self._shear_across, draws[:, 4]), within(self._shear_down, draws[:, 5]))
        forward = affine(centres, degrees, shifts, scales, shears)
        scene.warp(forward, None, self._resampling, self._border)


class RandomRotation(MaskableGeometricOp):
    """Turns an image by a random angle.

    Masks, boxes and keypoints turn with the image. The op takes uint8, uint16 or float32, and with `"nearest"` any
    numbers.

    Args:
        degrees: The range `(least, most)` of the counter-clockwise angle. One number `d` stands for `(-d, d)`.
        interpolation: How new pixels are computed: `"nearest"`, `"bilinear"` or `"bicubic"`, or torchvision's or
            Pillow's constant for one of them.
        expand: Whether the result grows to hold the whole turned image. Sizes then vary, so resize or crop before
            `batch`.
        center: The point `(x, y)` about which the image turns, in pixels. By default it is the middle. With `expand` it
            makes no difference.
        fill: The value of the area that comes into view. It is one number, or one for each channel, in the image's own
            range.

    Example:
        >>> wide = hr.from_arrays({"image": np.zeros((1, 20, 30, 3), np.uint8)})
        >>> wide.transform("image", T.RandomRotation((90, 90), expand=True))[0]["image"].shape
        (30, 20, 3)
    """

    _fuses_as = "change"
    _is_random = _needs_one_size = True

    def __init__(
        self,
        degrees: float | Sequence[float],
        interpolation: Any = "nearest",
        expand: bool = False,
        center: Sequence[float] | None = None,
        fill: Fill = 0,
    ) -> None:
        self._degrees = range_around("degrees", degrees, 0)
        self._resampling = resampling(interpolation)
        self._expands = bool(expand)
        self._centre = _centre_from(center)
        self._border = border(fill)

    def _can_skip_rows(self, features: Sequence[Feature]) -> bool:
        return not self._expands

    def _output_size(self, height: int | None, width: int | None, cell: int) -> tuple[int | None, int | None]:
        return (None, None) if self._expands else (height, width)

    def _move(self, scene: Scene, keys: Array) -> None:
        clockwise = -within(self._degrees, uniform(keys, 1)[:, 0])
        middles = scene.sizes[:, ::-1] * scene.cell / 2
        if not self._expands:
            centres = middles if self._centre is None else self._centre
            scene.warp(affine(centres, clockwise), None, self._resampling, self._border)
            return

        # A warp keeps the size, so it works on a canvas that holds the image both before and after.
        new_sizes = _turned_sizes(scene.sizes, clockwise)
        origins = np.zeros_like(new_sizes)
        shifts = new_sizes[:, ::-1] * scene.cell / 2 - middles
        scene.crop(boxes_from(origins, np.maximum(scene.sizes, new_sizes)), self._border)
        scene.warp(affine(middles, clockwise, shifts.T), None, self._resampling, self._border)
        scene.crop(boxes_from(origins, new_sizes))


def _turned_sizes(sizes: Array, degrees: Array) -> Array:
    """As in torchvision, each side moves by whole pixels, unless a quarter turn just swaps the two."""
    angles = np.radians(degrees)[:, None]
    spans = abs(np.cos(angles)) * sizes + abs(np.sin(angles)) * sizes[:, ::-1]
    margins = np.ceil((spans - sizes) / 2 - 1e-4)  # Rounding must not add a line.
    swaps_sides = (degrees % 180 == 90)[:, None]
    return np.where(swaps_sides, sizes[:, ::-1], sizes + 2 * margins).astype(np.int64)
