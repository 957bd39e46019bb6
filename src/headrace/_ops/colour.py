"""Ops that change an image's look and leave its geometry alone."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace._core.axes import CHANNEL
from headrace._core.errors import RowError, require_choice
from headrace._core.memory import Array
from headrace._core.schema import Feature
from headrace._ops.arguments import Range, positive_range, probability, range_around, size_pair, within
from headrace._ops.changes import Kind, changes_of, filtered, recoloured
from headrace._ops.inputs import as_pixels, require_clear_axes_in, require_image
from headrace._ops.layouts import parts_of
from headrace._ops.op import BuiltInOp, Chunk, Pending
from headrace._order.keys import uniform

# A table holds it as a float32, which is exact well past this.
_LARGEST_KERNEL = 2**16 - 1
_WHITE = {"uint8": 255, "uint16": 65535, "float32": 1}


class _Retouch(BuiltInOp):
    _fuses_as = "change"
    _is_random = True
    _minds_axes = True

    def output(self, feature: Feature) -> Feature:
        require_image(self, feature)
        return Feature(feature.dtype, feature.shape, axes=feature.axes)

    def _can_skip_rows(self, features: Sequence[Feature]) -> bool:
        return True


class ColorJitter(_Retouch):
    """Changes an image's brightness, contrast, saturation and hue by random amounts, in a random order.

    It takes images of uint8, uint16 or float32. Floats must lie in [0, 1], so put the op before `Normalize`. What is
    left at None does not change.

    Args:
        brightness: The range `(least, most)` of the factor, where 0 gives black and 1 changes nothing. One number `x`
            stands for `(max(0, 1 - x), 1 + x)`.
        contrast: The range of the factor, in the same form. A factor of 0 gives an even grey.
        saturation: The range of the factor, in the same form. A factor of 0 gives a grey image.
        hue: The range `(least, most)` of the shift, in turns of the colour wheel from -0.5 to 0.5. One number `x`
            stands for `(-x, x)`.

    Example:
        >>> orange = hr.from_arrays({"image": np.full((1, 8, 8, 3), (200, 100, 0), np.uint8)})
        >>> orange.transform("image", T.ColorJitter(brightness=(0.5, 0.5)))[0]["image"][0, 0].tolist()
        [100, 50, 0]
    """

    def __init__(
        self,
        brightness: float | Sequence[float] | None = None,
        contrast: float | Sequence[float] | None = None,
        saturation: float | Sequence[float] | None = None,
        hue: float | Sequence[float] | None = None,
    ) -> None:
        # Only the changes that can have an effect take part.
        self._ranges: dict[Kind, Range] = {}
        factors = {Kind.BRIGHTNESS: brightness, Kind.CONTRAST: contrast, Kind.SATURATION: saturation}
        for kind, given in factors.items():
            ends = range_around(kind.name.lower(), 0 if given is None else given, centre=1, lowest=0)
            if ends != (1, 1):
                self._ranges[kind] = ends
        ends = range_around("hue", 0 if hue is None else hue, centre=0, lowest=-0.5, highest=0.5)
        if ends != (0, 0):
            self._ranges[Kind.HUE] = ends

    def _run_column(self, column: Pending, feature: Feature, chunk: Chunk) -> Pending:
        pixels = as_pixels(column, feature, chunk.request.memory)
        if pixels.dtype == np.float32:
            # Floats are clipped to [0, 1], which would silently ruin an image that is normalized or in [0, 255].
            pixels = pixels.changed(changes_of(Kind.REQUIRE_UNIT_RANGE, chosen=chunk.chosen))

        # The first four draws are for the amounts, and the others for the order.
        draws = uniform(chunk.keys, 8)
        kinds = np.array(list(self._ranges), np.int32)
        amounts = draws[:, : len(kinds)].copy()
        for index, (kind, ends) in enumerate(self._ranges.items()):
            amount = within(ends, draws[:, index])
            amounts[:, index] = amount % 1 if kind == Kind.HUE else amount

        orders = draws[:, 4 : 4 + len(kinds)].argsort(axis=1)
        kinds_in_order = kinds[orders]
        amounts_in_order = np.take_along_axis(amounts, orders, 1)
        for place in range(len(kinds)):
            changes = changes_of(kinds_in_order[:, place], amounts_in_order[:, place], chosen=chunk.chosen)
            pixels = recoloured(pixels, changes)
        return pixels


class GaussianBlur(_Retouch):
    """Blurs an image with a Gaussian kernel.

    It takes images of uint8, uint16 or float32, with any number of channels.

    Args:
        kernel_size: The kernel's `(width, height)` in pixels, or one number for both. Each is odd, and at most 65,535.
        sigma: The standard deviation in pixels, or the range `(least, most)` from which it is drawn for each sample.

    Example:
        >>> image = np.zeros((1, 5, 5), np.uint8)
        >>> image[0, :, 2] = 255
        >>> line = hr.from_arrays({"image": image})
        >>> line.transform("image", T.GaussianBlur(3, sigma=1))[0]["image"][0].tolist()
        [0, 70, 115, 70, 0]
    """

    def __init__(self, kernel_size: int | Sequence[int], sigma: float | Sequence[float] = (0.1, 2.0)) -> None:
        self._kernel_size = size_pair(kernel_size, "kernel_size")
        if not all(size % 2 and size <= _LARGEST_KERNEL for size in self._kernel_size):
            raise ValueError(f"kernel_size must be odd, and at most {_LARGEST_KERNEL:,}; got {kernel_size!r}.")
        self._sigma = positive_range("sigma", np.repeat(sigma, 2) if np.size(sigma) == 1 else sigma)
        self._is_random = self._sigma[0] != self._sigma[1]

    def _run_column(self, column: Pending, feature: Feature, chunk: Chunk) -> Pending:
        sigmas = within(self._sigma, uniform(chunk.keys, 1)[:, 0]) if self._is_random else self._sigma[0]
        changes = changes_of(Kind.BLUR, sigmas, *self._kernel_size, chosen=chunk.chosen)
        pixels = as_pixels(column, feature, chunk.request.memory)
        require_clear_axes_in(pixels, feature, chunk.roles)
        return filtered(pixels, changes)


class Grayscale(_Retouch):
    """Turns an image grey, by keeping only its luma, which is a weighted sum of red, green and blue.

    It takes images of uint8, uint16 or float32.

    Args:
        num_output_channels: 1 for a single channel, or 3 for three equal ones.

    Example:
        >>> red = hr.from_arrays({"image": np.full((1, 8, 8, 3), (255, 0, 0), np.uint8)})
        >>> red.transform("image", T.Grayscale())[0]["image"][0, 0].tolist()
        [76]
    """

    _is_random = False

    def __init__(self, num_output_channels: int = 1) -> None:
        require_choice("num_output_channels", num_output_channels, (1, 3))
        self._channels = num_output_channels

    def output(self, feature: Feature) -> Feature:
        require_image(self, feature)
        frames, size, _ = parts_of(feature)
        axes = feature.axes
        if axes is not None and CHANNEL not in axes:
            axes = (*axes, CHANNEL)
        return Feature(feature.dtype, (*frames, *size, self._channels), axes=axes)

    def _can_skip_rows(self, features: Sequence[Feature]) -> bool:
        """The images of one recipe all have the same channels."""
        return all(parts_of(feature).pixel == (self._channels,) for feature in features)

    def _run_column(self, column: Pending, feature: Feature, chunk: Chunk) -> Pending:
        changes = changes_of(Kind.GREY, self._channels, chosen=chunk.chosen)
        return recoloured(as_pixels(column, feature, chunk.request.memory), changes, (self._channels,))


def _drawn_rows(chunk: Chunk, share: float) -> Array:
    """Whether each row is to change, if each does with this probability."""
    is_drawn = uniform(chunk.keys, 1)[:, 0] < share
    return is_drawn if chunk.chosen is None else is_drawn & chunk.chosen


class RandomGrayscale(_Retouch):
    """Turns some images grey, and keeps their number of channels.

    It takes images of uint8, uint16 or float32.

    Args:
        p: The probability that an image turns grey.

    Example:
        >>> red = hr.from_arrays({"image": np.full((1, 8, 8, 3), (255, 0, 0), np.uint8)})
        >>> red.transform("image", T.RandomGrayscale(p=1))[0]["image"][0, 0].tolist()
        [76, 76, 76]
    """

    def __init__(self, p: float = 0.1) -> None:
        self._probability = probability(p)

    def _run_column(self, column: Pending, feature: Feature, chunk: Chunk) -> Pending:
        pixels = as_pixels(column, feature, chunk.request.memory)
        changes = changes_of(Kind.GREY, pixels.channels, chosen=_drawn_rows(chunk, self._probability))
        return recoloured(pixels, changes)


class RandomSolarize(_Retouch):
    """Inverts the light values of some images.

    It takes images of uint8, uint16 or float32.

    Args:
        threshold: The lowest value that is inverted. It is in the image's own range, so the middle is 128 for uint8 and
            0.5 for floats.
        p: The probability that an image is changed.

    Example:
        >>> orange = hr.from_arrays({"image": np.full((1, 8, 8, 3), (250, 128, 20), np.uint8)})
        >>> orange.transform("image", T.RandomSolarize(128, p=1))[0]["image"][0, 0].tolist()
        [5, 127, 20]
    """

    def __init__(self, threshold: float, p: float = 0.5) -> None:
        if not 0 <= threshold < math.inf:
            raise ValueError(f"threshold must be a level of 0 or more, not {threshold}.")
        self._threshold = threshold
        self._probability = probability(p)

    def output(self, feature: Feature) -> Feature:
        if fault := self._fault_with(feature.dtype):
            raise ValueError(f"{fault}.")
        return super().output(feature)

    def _fault_with(self, dtype: Any) -> str | None:
        """Says why the threshold cannot be meant for this dtype."""
        white = _WHITE.get(str(dtype))
        if white is None:
            return None
        is_share_of_integers = white > 1 and 0 < self._threshold < 1
        if self._threshold > white or is_share_of_integers:
            return f"{self} takes its threshold in the range of the image, which for {dtype} is 0 to {white}"
        return None

    def _run_column(self, column: Pending, feature: Feature, chunk: Chunk) -> Pending:
        pixels = as_pixels(column, feature, chunk.request.memory)
        if fault := self._fault_with(pixels.dtype):
            raise RowError(0, fault)
        if pixels.dtype == np.float32:
            pixels = pixels.changed(changes_of(Kind.REQUIRE_UNIT_RANGE, chosen=chunk.chosen))
            lowest_inverted = self._threshold
        else:
            lowest_inverted = math.ceil(self._threshold)
        changes = changes_of(Kind.SOLARIZE, lowest_inverted, chosen=_drawn_rows(chunk, self._probability))
        return recoloured(pixels, changes)
