"""Ops that change an image's look and leave its geometry alone."""

from collections.abc import Sequence

import numpy as np

from headrace._core.axes import CHANNEL
from headrace._core.errors import require_choice
from headrace._core.schema import Feature
from headrace._ops.arguments import Range, positive_range, range_around, size_pair, within
from headrace._ops.changes import Kind, changes_of, filtered, recoloured
from headrace._ops.inputs import as_pixels, require_clear_axes_in, require_image
from headrace._ops.layouts import parts_of
from headrace._ops.op import BuiltInOp, Chunk, Pending
from headrace._order.keys import uniform

# A table holds it as a float32, which is exact well past this.
_LARGEST_KERNEL = 2**16 - 1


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
    """Changes brightness, contrast, saturation and hue by random amounts, in a random order.

    Each is `(least, most)`, or one number for how far the factor may be from 1, and the hue, in turns, from 0.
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
    """Blurs with an odd `kernel_size`, or `(width, height)`, and a `sigma`, or one drawn from `(least, most)`."""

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
    """Keeps only the luma, as one channel or as three equal ones."""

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
