"""Images with work still to be done on them. This is how ops fuse.

An op only notes its part. `render` then does, for each image and in one native call:
decode, crop (`boxes`), resize, crop (`windows`), pad (`frames`), turn, normalise, lay out.
An op that does not fit that order renders what is noted so far and starts afresh, so the pixels are always
those that the ops would give one by one. Only a draft differs: it stays unrendered until its resize, fused or not.
"""

from typing import Any, NamedTuple

import numpy as np

from headrace import _native
from headrace._blobs import Blobs
from headrace._errors import RowError, blaming_rows
from headrace._memory import Array, Memory

INTERPOLATIONS = ("nearest", "bilinear", "bicubic")
BORDERS = ("constant", "edge", "reflect", "symmetric")
MIRRORED, UPSIDE_DOWN, TRANSPOSED = 1, 2, 4
"""The bits of a turn. Transposing comes first."""
_RESIZABLE = ("uint8", "uint16", "float32")
_WITH_FLIPS_SWAPPED = np.array([0, 2, 1, 3, 4, 6, 5, 7], np.uint8)


class Resampling(NamedTuple):
    interpolation: str = "bilinear"
    antialias: bool = True
    align_corners: bool = False


class Border(NamedTuple):
    mode: str = "constant"
    fill: tuple[float, ...] = (0,)


class Scaling(NamedTuple):
    """Turns uint8 into the float32 `(x / divisor - mean) * gain`. One mean and gain, or one per channel."""

    divisor: float
    mean: tuple[float, ...] = (0.0,)
    gain: tuple[float, ...] = (1.0,)


class Pixels:
    """Sizes are rows of (height, width), and boxes of (top, left, height, width). One row may stand for all."""

    def __init__(
        self,
        images: Blobs | list[Array],
        headers: Array,
        pixel: tuple[int, ...],
        dtype: Any,
        memory: Memory,
        mode: int | None,
    ) -> None:
        self.pixel = pixel
        """The shape of a pixel: `(channels,)`, or `()` for images without a channel axis."""
        self._memory = memory
        self._planar = False
        self._start(images, headers, np.dtype(dtype), mode)

    def _start(self, images: Blobs | list[Array], headers: Array, dtype: np.dtype[Any], mode: int | None) -> None:
        self._images, self._headers, self._dtype, self._mode = images, headers, dtype, mode
        self.sizes: Array = headers[:, 2:]
        self.is_draft = False
        """Whether JPEGs may be decoded smaller. It is set only where nothing but crops comes before a resize."""
        self.verifies = False
        self._boxes: Array | None = None
        self._resized: Array | None = None
        self._windows: Array | None = None
        self._frames: Array | None = None
        self._turns: Array | None = None
        self._scaling: Scaling | None = None
        self._resampling, self._border = Resampling(), Border()

    @classmethod
    def raw(
        cls, images: Blobs | list[Array], sizes: Array, pixel: tuple[int, ...], dtype: Any, memory: Memory
    ) -> "Pixels":
        return cls(images, raw_headers(sizes), pixel, dtype, memory, None)

    @classmethod
    def of_array(cls, images: Array, memory: Memory) -> "Pixels":
        rows = Blobs.rows_of(np.ascontiguousarray(images))
        return cls.raw(rows, np.array([images.shape[1:3]]), images.shape[3:], images.dtype, memory)

    def __len__(self) -> int:
        return len(self._images)

    @property
    def channels(self) -> int:
        return self.pixel[0] if self.pixel else 1

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(np.float32) if self._scaling else self._dtype

    @property
    def awaits_resize(self) -> bool:
        return self.is_draft and self._resized is None

    def crop(self, boxes: Array, border: Border | None = None) -> None:
        """With a border, the boxes may reach past the image."""
        pads = border is not None and bool(_reaches_out(boxes, self.sizes).any())
        if pads and border and self.awaits_resize:
            boxes, pads = self._pad_at_once(boxes, border), False
        if self._frames is not None or (pads and self._scaling):
            self.flush()
        sizes = boxes[:, 2:]
        if self._turns is not None:
            boxes = _before_turning(boxes, self._turns, self.sizes)
        if pads and border:
            self._frames, self._border = boxes, border
        elif self._resized is None:
            self._boxes = _within(self._boxes, boxes)
        else:
            self._windows = _within(self._windows, boxes)
        self.sizes = sizes

    def _pad_at_once(self, boxes: Array, border: Border) -> Array:
        """Renders only the images that need padding, and returns the crops that are left to do.

        Flushing would cost the others their draft, and so make their pixels depend on what shares their chunk.
        """

        def for_each(table: Array) -> Array:
            return np.array(np.broadcast_to(table, (len(self), table.shape[1])), order="C")

        boxes, headers = for_each(boxes), for_each(self._headers)
        earlier = for_each(boxes_from(np.zeros_like(self.sizes), self.sizes) if self._boxes is None else self._boxes)
        rows = np.flatnonzero(_reaches_out(boxes, self.sizes).any(axis=1))
        images = list(self._images if isinstance(self._images, list) else map(self._images.view, range(len(self))))
        part = Pixels([images[row] for row in rows], headers[rows], self.pixel, self._dtype, self._memory, self._mode)
        part.verifies = self.verifies
        part.crop(earlier[rows])
        part.crop(boxes[rows], border)
        with blaming_rows(rows):
            part._require_within_limit()
            padded = part._render_apart()
        for index, row in enumerate(rows):
            images[row] = padded.view(index)
        boxes[rows, :2] = 0
        earlier[rows], headers[rows] = boxes[rows], raw_headers(boxes[rows, 2:])
        self._images, self._headers, self._boxes = images, headers, earlier
        return boxes

    def resize(self, sizes: Array, resampling: Resampling) -> None:
        if any(step is not None for step in (self._resized, self._frames, self._turns, self._scaling)):
            self.flush()
        if resampling.interpolation != "nearest" and self._dtype.name not in _RESIZABLE:
            cause = f"{self._dtype} cannot be interpolated. Use T.ToDtype('float32') first, or 'nearest'"
            raise RowError(0, cause)
        self.sizes = self._resized = sizes
        self._resampling = resampling

    def turn(self, turns: Array) -> None:
        earlier, swaps = self._turns, turns >= TRANSPOSED
        if swaps.any():
            if (self.sizes[:, 0] != self.sizes[:, 1]).any():
                self.sizes = np.where(swaps[:, None], self.sizes[:, ::-1], self.sizes)
            earlier = None if earlier is None else np.where(swaps, _WITH_FLIPS_SWAPPED[earlier], earlier)
        self._turns = turns if earlier is None else earlier ^ turns

    def try_scale(self, scaling: Scaling) -> bool:
        """Notes the scaling if the C++ core can do it."""
        earlier = self._scaling
        if earlier is None and self._dtype == np.uint8:
            self._scaling = scaling
        elif earlier is not None and earlier == Scaling(earlier.divisor) and scaling.divisor == 1:
            self._scaling = scaling._replace(divisor=earlier.divisor)
        return self._scaling is not earlier

    def put_channels_first(self) -> None:
        self._planar = True

    def render(self) -> Array | list[Array]:
        """One array if the sizes agree, and otherwise a list of images."""
        self._require_within_limit()
        if len(self.sizes) == 1 or (self.sizes == self.sizes[0]).all():
            by_design = len(self.sizes) < len(self) or self._resized is not None
            memory = self._memory if by_design else self._memory.for_chance_shape(len(self))
            column = memory.column((len(self), *self._shape(self.sizes[0].tolist())), self.dtype)
            self._render_into(Blobs.rows_of(column))
            return column
        images = self._render_apart()
        shapes = map(self._shape, self.sizes.tolist())
        return [images.view(row).view(self.dtype).reshape(shape) for row, shape in enumerate(shapes)]

    def _shape(self, size: list[int]) -> tuple[int, ...]:
        return (self.channels, *size) if self._planar else (*size, *self.pixel)

    def _require_within_limit(self) -> None:
        areas = self.sizes.prod(axis=1, dtype=float)
        if areas.max() > _native.MAX_PIXELS:
            row = int(areas.argmax())
            size = " x ".join(map(str, self.sizes[row]))
            raise RowError(row, f"an image of {size} is above the limit of {_native.MAX_PIXELS:,} pixels")

    def flush(self) -> None:
        """Does the work noted so far, and starts afresh from its result."""
        self._require_within_limit()
        self._start(self._render_apart(), raw_headers(self.sizes), self.dtype, None)

    def _render_apart(self) -> Blobs:
        lengths = self.sizes.prod(axis=1) * self.channels * self.dtype.itemsize
        images = Blobs.empty(np.broadcast_to(lengths, len(self)).copy(), self._memory)
        self._render_into(images)
        return images

    def _render_into(self, output: Blobs) -> None:
        scaling = self._scaling
        _native.render_images(
            self._images.arrays if isinstance(self._images, Blobs) else self._images,
            output.arrays,
            headers=self._headers,
            mode=self._mode,
            draft=self.is_draft,
            verify=self.verifies,
            channels=self.channels,
            sample_bytes=self._dtype.itemsize,
            boxes=self._boxes,
            resized=self._resized,
            interpolation=INTERPOLATIONS.index(self._resampling.interpolation),
            antialias=self._resampling.antialias,
            align_corners=self._resampling.align_corners,
            windows=self._windows,
            frames=self._frames,
            border=BORDERS.index(self._border.mode),
            fill=b""
            if self._frames is None
            else pixel_of("fill", self._border.fill, self.channels, self._dtype).tobytes(),
            turns=self._turns,
            planar=self._planar,
            divisor=scaling.divisor if scaling else 1,
            mean=_per_channel("mean", scaling.mean, self.channels) if scaling else [],
            gain=_per_channel("std", scaling.gain, self.channels) if scaling else [],
        )


def pixel_of(name: str, values: tuple[float, ...], channels: int, dtype: np.dtype[Any]) -> Array:
    pixel = np.array(_per_channel(name, values, channels))
    if dtype.kind in "biu" and (pixel.astype(dtype) != pixel).any():
        raise RowError(0, f"{name}={values} does not fit {dtype}")
    return pixel.astype(dtype)


def _per_channel(name: str, values: tuple[float, ...], channels: int) -> list[float]:
    if len(values) not in (1, channels):
        raise RowError(0, f"{name} has {len(values)} values, but the image has {channels} channels")
    return list(values) * (channels // len(values))


def raw_headers(sizes: Array) -> Array:
    headers = np.empty((len(sizes), 4), np.int64)
    headers[:, :2], headers[:, 2:] = (0, 1), sizes
    return headers


def boxes_from(corners: Array, sizes: Any) -> Array:
    boxes = np.empty((len(corners), 4), np.int64)
    boxes[:, :2], boxes[:, 2:] = corners, sizes
    return boxes


def _reaches_out(boxes: Array, sizes: Array) -> Array:
    corners = boxes[:, :2]
    return (corners < 0) | (corners + boxes[:, 2:] > sizes)


def _within(outer: Array | None, inner: Array) -> Array:
    return inner if outer is None else inner + outer * (1, 1, 0, 0)


def _before_turning(boxes: Array, turns: Array, sizes: Array) -> Array:
    """Takes boxes in images that are turned, and `sizes` large."""
    turns = turns[:, None]
    corners = np.where(turns & (UPSIDE_DOWN, MIRRORED), sizes - boxes[:, :2] - boxes[:, 2:], boxes[:, :2])
    boxes = boxes_from(corners, boxes[:, 2:])
    return np.ascontiguousarray(np.where(turns & TRANSPOSED, boxes[:, [1, 0, 3, 2]], boxes))
