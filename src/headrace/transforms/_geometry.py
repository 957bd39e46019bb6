"""Ops that move pixels. Each works out boxes and sizes for a whole chunk; `Pixels` does the rest."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace._errors import RowError, optional_whole_number, require_choice, whole_number
from headrace._memory import Array
from headrace._order.keys import integers_below, uniform
from headrace._schema import Feature
from headrace.transforms._inputs import as_pixels, require_image
from headrace.transforms._op import BuiltInOp, Chunk, Pending
from headrace.transforms._pixels import BORDERS, INTERPOLATIONS, Border, Pixels, Resampling, boxes_from

_INTERPOLATION_ALIASES = {"nearest-exact": "nearest", 0: "nearest", 2: "bilinear", 3: "bicubic"}


class _GeometricOp(BuiltInOp):
    _size: tuple[int | None, int | None]

    def _move(self, pixels: Pixels, keys: Array) -> None:
        raise NotImplementedError

    def output(self, feature: Feature) -> Feature:
        require_image(self, feature)
        shape = feature.shape and (*self._output_size(*feature.shape[:2]), *feature.shape[2:])
        return Feature(feature.dtype, shape)

    def _output_size(self, height: int | None, width: int | None) -> tuple[int | None, int | None]:
        return self._size

    def _run_column(self, column: Pending, feature: Feature, chunk: Chunk) -> Pixels:
        pixels = as_pixels(column, chunk.request.memory)
        self._move(pixels, chunk.keys)
        return pixels


class _RandomCropOp(_GeometricOp):
    _is_random = True

    def _run(self, columns: list[Pending], chunk: Chunk) -> list[Pending]:
        """Equal draws give the same area only on equal sizes."""
        if len(columns) > 1:
            columns = images = [as_pixels(column, chunk.request.memory) for column in columns]  # type: ignore[assignment]
            for name, other in zip(chunk.names[1:], images[1:], strict=True):
                ours, theirs = np.broadcast_arrays(images[0].sizes, other.sizes)
                if (differs := (ours != theirs).any(axis=1)).any():
                    row = int(differs.argmax())
                    sizes = f"{_text(theirs[row])}, but {chunk.names[0]!r} is {_text(ours[row])}"
                    raise RowError(row, f"the image is {sizes}, so one crop cannot fit both", name)
        return super()._run(columns, chunk)


class Resize(_GeometricOp):
    """Resizes to `(height, width)`, or the shorter side to a number and the longer to at most `max_size`."""

    _role = "resize"

    def __init__(
        self,
        size: int | Sequence[int],
        interpolation: Any = "bilinear",
        max_size: int | None = None,
        antialias: bool = True,
    ) -> None:
        self._size = _pair(size)
        self._keeps_shape = np.size(size) == 1
        self._resampling = _resampling(interpolation, antialias)
        self._max_size = optional_whole_number("max_size", max_size, 1)
        if self._max_size and not (self._keeps_shape and self._max_size > _pair(size)[0]):
            raise ValueError("max_size needs size to be one number, and must be larger than it.")

    def _output_size(self, height: int | None, width: int | None) -> tuple[int | None, int | None]:
        if height is None or width is None:
            return (None, None) if self._keeps_shape else self._size
        return tuple(self._new_sizes(np.array([[height, width]]))[0].tolist())

    def _move(self, pixels: Pixels, keys: Array) -> None:
        pixels.resize(self._new_sizes(pixels.sizes), self._resampling)

    def _new_sizes(self, sizes: Array) -> Array:
        if not self._keeps_shape:
            return np.array([self._size])
        short = np.full(len(sizes), self._size[0])
        long = short * sizes.max(axis=1) // sizes.min(axis=1)
        if self._max_size:
            short = np.where(long > self._max_size, np.maximum(self._max_size * short // long, 1), short)
            long = np.minimum(long, self._max_size)
        return np.where(sizes == sizes.min(axis=1, keepdims=True), short[:, None], long[:, None])


class CenterCrop(_GeometricOp):
    """Cuts out the middle. A smaller image is padded with zeros."""

    _role = "crop"

    def __init__(self, size: int | Sequence[int]) -> None:
        self._size = _pair(size)

    def _move(self, pixels: Pixels, keys: Array) -> None:
        spare = pixels.sizes - np.array(self._size)
        corners = np.where(spare < 0, -(-spare // 2), np.rint(spare / 2))
        pixels.crop(boxes_from(corners, self._size), Border())


class RandomCrop(_RandomCropOp):
    """Cuts out a box at a uniformly random place.

    Args:
        size: One number, or `(height, width)`.
        padding: Added first: one number, `(left and right, top and bottom)` or `(left, top, right, bottom)`.
        pad_if_needed: Pads an image that is smaller than the crop, instead of raising.
        fill: The value of constant padding, or one for each channel.
        padding_mode: `"constant"`, `"edge"`, `"reflect"` or `"symmetric"`.
    """

    _role = "crop"

    def __init__(
        self,
        size: int | Sequence[int],
        padding: int | Sequence[int] | None = None,
        pad_if_needed: bool = False,
        fill: float | Sequence[float] = 0,
        padding_mode: str = "constant",
    ) -> None:
        self._size, self._pad_if_needed = _pair(size), pad_if_needed
        sides = [whole_number("padding", side) for side in np.ravel(0 if padding is None else padding)]
        if len(sides) not in (1, 2, 4):
            raise ValueError(f"padding must be one, two or four numbers; got {padding!r}.")
        left, top, right, bottom = sides * (4 // len(sides))
        self._before, self._after = np.array([top, left]), np.array([bottom, right])
        require_choice("padding_mode", padding_mode, BORDERS)
        self._border = Border(padding_mode, tuple(np.ravel(0 if fill is None else fill).tolist()))

    def _move(self, pixels: Pixels, keys: Array) -> None:
        spare = pixels.sizes + self._before + self._after - np.array(self._size)
        if not self._pad_if_needed and (spare < 0).any():
            row = int((spare < 0).any(axis=1).argmax())
            sizes = f"the image is {_text(pixels.sizes[row])}, smaller than the crop of {_text(self._size)}"
            raise RowError(row, f"{sizes}. Resize it first, or pass pad_if_needed=True")
        lacking = np.maximum(-spare, 0)  # Added on both sides, as in torchvision.
        corners = integers_below(uniform(keys, 2), spare + 2 * lacking + 1) - self._before - lacking
        pixels.crop(boxes_from(corners, self._size), self._border)


class RandomResizedCrop(_RandomCropOp):
    """Cuts out a box with a random share of the area (`scale`) and width over height (`ratio`), and resizes it."""

    _role = "crop and resize"
    _ATTEMPTS = 10

    def __init__(
        self,
        size: int | Sequence[int],
        scale: tuple[float, float] = (0.08, 1.0),
        ratio: tuple[float, float] = (3 / 4, 4 / 3),
        interpolation: Any = "bilinear",
        antialias: bool = True,
    ) -> None:
        self._size, self._scale, self._ratio = _pair(size), scale, ratio
        self._resampling = _resampling(interpolation, antialias)
        if len(scale) != 2 or len(ratio) != 2 or not (0 <= scale[0] <= scale[1] and 0 < ratio[0] <= ratio[1]):
            raise ValueError(f"scale and ratio must each be (least, most), and positive; got {scale}, {ratio}.")

    def _move(self, pixels: Pixels, keys: Array) -> None:
        draws = uniform(keys, 2 + 2 * self._ATTEMPTS)
        heights, widths = pixels.sizes[:, :1], pixels.sizes[:, 1:]
        (least, most), (narrowest, widest) = self._scale, self._ratio
        areas = heights * widths * (least + (most - least) * draws[:, 2::2])
        ratios = narrowest * np.exp(math.log(widest / narrowest) * draws[:, 3::2])
        tried_heights, tried_widths = np.rint(np.sqrt(areas / ratios)), np.rint(np.sqrt(areas * ratios))
        fits = (tried_heights >= 1) & (tried_heights <= heights) & (tried_widths >= 1) & (tried_widths <= widths)

        first = np.arange(len(keys)), fits.argmax(axis=1)
        crops = np.column_stack([tried_heights[first], tried_widths[first]])
        corners = integers_below(draws[:, :2], pixels.sizes - crops + 1)
        if not (found := fits[first][:, None]).all():
            # As in torchvision: the middle, at the nearest allowed ratio.
            largest = np.rint(np.hstack([widths / narrowest, heights * widest])).clip(1, pixels.sizes)
            crops = np.where(found, crops, largest)
            corners = np.where(found, corners, (pixels.sizes - largest) // 2)
        pixels.crop(boxes_from(corners, crops))
        pixels.resize(np.array([self._size]), self._resampling)


class RandomHorizontalFlip(_GeometricOp):
    """Mirrors left and right with probability `p`."""

    _role = "flip"
    _is_random = True

    def __init__(self, p: float = 0.5) -> None:
        if not 0 <= p <= 1:
            raise ValueError(f"p must be between 0 and 1, not {p}.")
        self._probability = p

    def _output_size(self, height: int | None, width: int | None) -> tuple[int | None, int | None]:
        return height, width

    def _move(self, pixels: Pixels, keys: Array) -> None:
        pixels.flip(uniform(keys, 1)[:, 0] < self._probability)


def _pair(size: int | Sequence[int]) -> tuple[int, int]:
    sides = [whole_number("size", side, 1) for side in np.ravel(size).tolist()]
    if len(sides) not in (1, 2):
        raise ValueError(f"size must be one number or (height, width); got {size!r}.")
    return sides[0], sides[-1]


def _resampling(interpolation: Any, antialias: bool) -> Resampling:
    """Takes a name, or the constant of torchvision or Pillow."""
    name = getattr(interpolation, "value", interpolation)
    name = _INTERPOLATION_ALIASES.get(name, name)
    require_choice("interpolation", name if name in INTERPOLATIONS else interpolation, INTERPOLATIONS)
    return Resampling(name, bool(antialias))


def _text(size: Any) -> str:
    return f"{size[0]} x {size[1]}"
