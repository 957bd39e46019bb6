"""Ops that change an image's size: resizing, cropping and padding."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace._core.errors import RowError, optional_whole_number
from headrace._core.memory import Array
from headrace._ops.arguments import (
    Fill,
    border,
    margins,
    number_range,
    positive_range,
    resampling,
    size_pair,
    within,
    within_logarithmically,
)
from headrace._ops.passes import boxes_from
from headrace._ops.roles import Roles
from headrace._ops.scene import GeometricOp, Scene, size_text
from headrace._order.keys import integers_below, uniform


class _ToSize(GeometricOp):
    def __init__(self, size: int | Sequence[int]) -> None:
        self._lengths = size_pair(size)
        self._size = np.array([self._lengths])

    def _output_size(self, height: int | None, width: int | None, cell: int) -> tuple[int | None, int | None]:
        return tuple((self._size[0] // cell).tolist())


class Resize(_ToSize):
    """Resizes an image, either to a given size or with its aspect ratio kept.

    Images of uint8, uint16 and float32 can be interpolated, and `"nearest"` takes any numbers.

    Args:
        size: `(height, width)` in pixels, or one number for the shorter side. With None, the longer side becomes
            `max_size`.
        interpolation: How new pixels are computed: `"nearest"`, `"bilinear"` or `"bicubic"`, or torchvision's or
            Pillow's constant for one of them.
        max_size: The most pixels that the longer side may have. An image that would exceed it is made smaller than
            `size` says. It must be larger than `size`, which must be one number or None.
        antialias: Whether shrinking averages all the pixels that an output pixel covers.
        align_corners: Whether output pixel `i` samples the input at `i * (in - 1) / (out - 1)`, as in TensorFlow 1 and
            Meta-Dataset. It needs `antialias=False`.

    Example:
        >>> photos = hr.from_arrays({"image": np.zeros((4, 20, 40, 3), np.uint8)})
        >>> photos.transform("image", T.Resize(10))[0]["image"].shape
        (10, 20, 3)
        >>> photos.transform("image", T.Resize((8, 8)))[0]["image"].shape
        (8, 8, 3)
    """

    _fuses_as = "resize"

    def __init__(
        self,
        size: int | Sequence[int] | None,
        interpolation: Any = "bilinear",
        max_size: int | None = None,
        antialias: bool = True,
        *,
        align_corners: bool = False,
    ) -> None:
        self._max_size = optional_whole_number("max_size", max_size, 1)
        self._sets_longer_side = size is None
        if size is None:
            if self._max_size is None:
                raise ValueError("With a size of None, pass max_size, which the longer side then becomes.")
            size = self._max_size
        super().__init__(size)
        self._keeps_shape = np.size(size) == 1
        self._resampling = resampling(interpolation, antialias)._replace(align_corners=bool(align_corners))
        if align_corners and antialias:
            raise ValueError("align_corners=True samples points, and cannot antialias. Pass antialias=False with it.")
        has_room = self._sets_longer_side or (self._keeps_shape and (self._max_size or 0) > self._lengths[0])
        if self._max_size and not has_room:
            raise ValueError("max_size needs size to be one number, and must be larger than it.")

    def _require_roles(self, roles: Roles) -> None:
        super()._require_roles(roles)
        if self._resampling.align_corners and len(set(roles.zooms.values())) > 1:
            raise ValueError(f"{self} would shift images of different scales apart. Leave out align_corners.")

    def _output_size(self, height: int | None, width: int | None, cell: int) -> tuple[int | None, int | None]:
        if height is None or width is None:
            return (None, None) if self._keeps_shape else super()._output_size(height, width, cell)
        return tuple(self._new_sizes(np.array([[height, width]]), cell)[0].tolist())

    def _move(self, scene: Scene, keys: Array) -> None:
        scene.resize(self._new_sizes(scene.sizes, scene.cell), self._resampling)

    def _new_sizes(self, sizes: Array, cell: int) -> Array:
        if not self._keeps_shape:
            return self._size // cell
        old_short, old_long = sizes.min(axis=1), sizes.max(axis=1)
        given_side = np.full(len(sizes), self._lengths[0] // cell)
        if self._sets_longer_side:
            short, long = np.maximum(given_side * old_short // old_long, 1), given_side
        else:
            short, long = self._within_max_size(given_side, given_side * old_long // old_short, cell)
        is_short_side = sizes == old_short[:, None]
        return np.where(is_short_side, short[:, None], long[:, None])

    def _within_max_size(self, short: Array, long: Array, cell: int) -> tuple[Array, Array]:
        if not self._max_size:
            return short, long
        longest = self._max_size // cell
        short_beside_longest = np.maximum(longest * short // long, 1)
        return np.where(long > longest, short_beside_longest, short), np.minimum(long, longest)


class CenterCrop(_ToSize):
    """Cuts out the middle of an image. A smaller image is padded with zeros.

    Args:
        size: The crop's `(height, width)` in pixels, or one number for a square.

    Example:
        >>> photos = hr.from_arrays({"image": np.zeros((4, 20, 40, 3), np.uint8)})
        >>> photos.transform("image", T.CenterCrop(16))[0]["image"].shape
        (16, 16, 3)
    """

    _fuses_as = "crop"

    def _move(self, scene: Scene, keys: Array) -> None:
        size = self._size // scene.cell
        spare = scene.sizes - size
        # As in torchvision: an odd pixel of padding goes after the image, and a crop's half pixel is rounded to even.
        padding_before = -spare // 2
        corners = np.where(spare < 0, -padding_before, np.rint(spare / 2))
        scene.crop(boxes_from(corners, size), self._border)


class RandomCrop(_ToSize):
    """Cuts a box of a given size out of an image, at a uniformly random place.

    Args:
        size: The crop's `(height, width)` in pixels, or one number for a square.
        padding: A margin that is added first. It is one number of pixels for all sides,
            `(left and right, top and bottom)`, or `(left, top, right, bottom)`. None of them may be negative.
        pad_if_needed: Whether an image that is smaller than the crop is padded. Otherwise such an image is an error.
        fill: The value of constant padding. It is one number, or one for each channel, in the image's own range.
        padding_mode: `"constant"` pads with `fill`, and `"edge"` repeats the outermost pixel. `"reflect"` mirrors the
            image without that pixel, and `"symmetric"` mirrors it with that pixel. Mirroring is refused beside boxes,
            as it would repeat objects.

    Example:
        >>> photos = hr.from_arrays({"image": np.zeros((4, 20, 40, 3), np.uint8)})
        >>> photos.transform("image", T.RandomCrop(24, padding=4))[0]["image"].shape
        (24, 24, 3)
    """

    _fuses_as = "crop"
    _is_random = _needs_one_size = True

    def __init__(
        self,
        size: int | Sequence[int],
        padding: int | Sequence[int] | None = None,
        pad_if_needed: bool = False,
        fill: Fill = 0,
        padding_mode: str = "constant",
    ) -> None:
        super().__init__(size)
        self._pad_if_needed = pad_if_needed
        self._border = border(fill, padding_mode)
        self._before, after = margins(0 if padding is None else padding)
        self._slack = self._before + after - self._size
        self._lengths += (*self._before, *after)

    def _move(self, scene: Scene, keys: Array) -> None:
        size = self._size // scene.cell
        # How far the crop can move, and its corner before it has moved.
        spare = scene.sizes + self._slack // scene.cell
        origins = -self._before // scene.cell
        if spare.min() < 0:
            if not self._pad_if_needed:
                raise _too_small(scene, size, row=int((spare < 0).any(axis=1).argmax()))
            # What is lacking is added on both sides, as in torchvision.
            origins = origins + np.minimum(spare, 0)
            spare = abs(spare)
        corners = origins + integers_below(uniform(keys, 2), spare + 1)
        has_padding = any(self._lengths[2:])
        may_pad = has_padding or self._pad_if_needed
        scene.crop(boxes_from(corners, size), self._border if may_pad else None)


def _too_small(scene: Scene, crop_size: Array, row: int) -> RowError:
    found = size_text(scene.in_first_image(scene.sizes), row)
    needed = size_text(scene.in_first_image(crop_size), row)
    cause = f"the image is {found}, smaller than the crop of {needed}"
    return RowError(row, f"{cause}. Resize it first, or pass pad_if_needed=True")


class RandomResizedCrop(_ToSize):
    """Cuts a box of random area and shape out of an image, and resizes it.

    If none of ten drawn boxes fits into the image, the largest central box of an allowed shape is taken. Right after
    `DecodeImage`, only the part of a JPEG that the box needs is decoded.

    Args:
        size: The result's `(height, width)` in pixels, or one number for a square.
        scale: The range `(least, most)` of the box's share of the image's area.
        ratio: The range `(least, most)` of the box's width over its height.
        interpolation: How new pixels are computed: `"nearest"`, `"bilinear"` or `"bicubic"`, or torchvision's or
            Pillow's constant for one of them.
        antialias: Whether shrinking averages all the pixels that an output pixel covers.

    Example:
        >>> photos = hr.from_arrays({"image": np.zeros((4, 20, 40, 3), np.uint8)})
        >>> photos.transform("image", T.RandomResizedCrop(16, scale=(0.5, 1.0)))[0]["image"].shape
        (16, 16, 3)
    """

    _fuses_as = "crop and resize"
    _is_random = _needs_one_size = True
    _ATTEMPTS = 10

    def __init__(
        self,
        size: int | Sequence[int],
        scale: tuple[float, float] = (0.08, 1.0),
        ratio: tuple[float, float] = (3 / 4, 4 / 3),
        interpolation: Any = "bilinear",
        antialias: bool = True,
    ) -> None:
        super().__init__(size)
        self._scale = number_range("scale", scale, 0)
        self._ratio = positive_range("ratio", ratio)
        self._resampling = resampling(interpolation, antialias)

    def _move(self, scene: Scene, keys: Array) -> None:
        # Two draws place the box. Each attempt at its size takes two more: an area and a ratio.
        draws = uniform(keys, 2 + 2 * self._ATTEMPTS)
        heights, widths = scene.sizes[:, :1], scene.sizes[:, 1:]
        areas = heights * widths * within(self._scale, draws[:, 2::2])
        ratios = within_logarithmically(self._ratio, draws[:, 3::2])
        tried_heights = np.rint(np.sqrt(areas / ratios))
        tried_widths = np.rint(np.sqrt(areas * ratios))
        fits = (tried_heights >= 1) & (tried_heights <= heights) & (tried_widths >= 1) & (tried_widths <= widths)

        first_that_fits = (np.arange(len(keys)), fits.argmax(axis=1))
        crops = np.column_stack([tried_heights[first_that_fits], tried_widths[first_that_fits]])
        corners = integers_below(draws[:, :2], scene.sizes - crops + 1)
        found = fits[first_that_fits][:, None]
        if not found.all():
            # As in torchvision: the middle, at the nearest allowed ratio.
            narrowest, widest = self._ratio
            largest = np.rint(np.hstack([widths / narrowest, heights * widest])).clip(1, scene.sizes)
            crops = np.where(found, crops, largest)
            corners = np.where(found, corners, (scene.sizes - largest) // 2)
        scene.crop(boxes_from(corners, crops))
        scene.resize(self._size // scene.cell, self._resampling)


class Pad(GeometricOp):
    """Adds a margin around an image.

    Args:
        padding: The margin. It is one number of pixels for all sides, `(left and right, top and bottom)`, or
            `(left, top, right, bottom)`. None of them may be negative.
        fill: The value of constant padding. It is one number, or one for each channel, in the image's own range.
        padding_mode: `"constant"` pads with `fill`, and `"edge"` repeats the outermost pixel. `"reflect"` mirrors the
            image without that pixel, and `"symmetric"` mirrors it with that pixel. Mirroring is refused beside boxes,
            as it would repeat objects.

    Example:
        >>> tiny = hr.from_arrays({"image": np.uint8([[[1, 2], [3, 4]]])})
        >>> tiny.transform("image", T.Pad((1, 0), fill=9))[0]["image"].tolist()
        [[9, 1, 2, 9], [9, 3, 4, 9]]
    """

    _fuses_as = "pad"

    def __init__(self, padding: int | Sequence[int], fill: Fill = 0, padding_mode: str = "constant") -> None:
        self._before, after = margins(padding)
        self._growth = self._before + after
        self._lengths = (*self._before, *after)
        self._border = border(fill, padding_mode)

    def _output_size(self, height: int | None, width: int | None, cell: int) -> tuple[int | None, int | None]:
        down, across = (self._growth // cell).tolist()
        new_height = None if height is None else height + down
        new_width = None if width is None else width + across
        return new_height, new_width

    def _move(self, scene: Scene, keys: Array) -> None:
        sizes = scene.sizes + self._growth // scene.cell
        corners = np.zeros_like(sizes) - self._before // scene.cell
        scene.crop(boxes_from(corners, sizes), self._border)
