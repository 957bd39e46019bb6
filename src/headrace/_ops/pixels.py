"""`Pixels`: a recipe for a chunk of images. This is how ops fuse.

An op does no work. It returns a new recipe with its part noted, in the last pass if it fits that pass's order, and
otherwise in a new one. The pixels are thus always those that the ops would give one by one. Only a draft differs: it
stays a recipe until its resize, fused or not.

A row may be a clip. Its frames then share the row's line of each table, and so share every draw.

`video/recipe.py` has a subclass for clips whose frames are still in their video files.

A recipe has two renderers, which give the same pixels: `render` here, on the CPU, and the package `_gpu`.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from headrace import _native
from headrace._core.blobs import Blobs
from headrace._core.errors import RowError, blaming_rows
from headrace._core.memory import Array, Memory
from headrace._ops.passes import (
    BORDERS,
    MIRRORED,
    TRANSPOSED,
    UPSIDE_DOWN,
    Border,
    Changes,
    Pass,
    Resampling,
    Scaling,
    Stored,
    boxes_from,
    per_channel,
    pixel_of,
    raw_headers,
    table_rows,
)

INTERPOLATED_DTYPES = tuple(map(np.dtype, ("uint8", "uint16", "float32")))
_WITH_FLIPS_SWAPPED = np.array([0, 2, 1, 3, 4, 6, 5, 7], np.uint8)


@dataclass(frozen=True, eq=False, slots=True)
class Pixels:
    """All but `source` and `passes` describe the result."""

    source: Stored
    sizes: Array
    pixel: tuple[int, ...]
    """The shape of a pixel: `(channels,)`, or `()` for images without a channel axis."""
    dtype: np.dtype[Any]
    memory: Memory
    passes: tuple[Pass, ...] = (Pass(),)
    is_planar: bool = False
    frame_counts: Array | None = None
    """If the rows are clips: how many of the source's images belong to each."""

    @classmethod
    def raw(
        cls, images: Blobs | list[Array], sizes: Array, pixel: tuple[int, ...], dtype: Any, memory: Memory
    ) -> "Pixels":
        channels = pixel[0] if pixel else 1
        source = Stored(images, raw_headers(sizes), channels, np.dtype(dtype).itemsize)
        return cls(source, source.headers[:, 2:], pixel, np.dtype(dtype), memory)

    @classmethod
    def of_array(cls, images: Array, memory: Memory) -> "Pixels":
        rows = Blobs.rows_of(np.ascontiguousarray(images))
        return cls.raw(rows, np.array([images.shape[1:3]]), images.shape[3:], images.dtype, memory)

    def __len__(self) -> int:
        return len(self.source.images if self.frame_counts is None else self.frame_counts)

    @property
    def channels(self) -> int:
        return self.pixel[0] if self.pixel else 1

    @property
    def awaits_resize(self) -> bool:
        return self.source.is_draft and self.passes[0].resized is None

    @property
    def is_more_than_a_copy(self) -> bool:
        """Whether it decodes, resizes or changes anything."""
        return self.source.mode is not None or any(each.resized is not None or each.changes for each in self.passes)

    # Noting

    def cropped(self, boxes: Array, border: Border | None = None) -> "Pixels":
        """With a border, the boxes may reach past the image."""
        if border is None or not _reaches_out(boxes, self.sizes).any():
            return self._cropped(boxes, None)
        return self._padded_at_once(boxes, border) if self.awaits_resize else self._cropped(boxes, border)

    def _cropped(self, boxes: Array, border: Border | None) -> "Pixels":
        last = self.passes[-1]
        if last.frames is not None or last.changes or (border and last.scaling):
            return self._with_new_pass()._cropped(boxes, border)
        sizes = boxes[:, 2:]
        if last.turns is not None:
            boxes = before_turning(boxes, last.turns, self.sizes)
        if border:
            fill = pixel_of("fill", border.fill, self.channels, self.dtype).tobytes()
            last = last._replace(frames=boxes, border=BORDERS.index(border.mode), fill=fill)
        elif last.resized is None:
            last = last._replace(crop_before_resize=_within(last.crop_before_resize, boxes))
        else:
            last = last._replace(crop_after_resize=_within(last.crop_after_resize, boxes))
        return self._ending_with(last, sizes=sizes)

    def _padded_at_once(self, boxes: Array, border: Border) -> "Pixels":
        """Renders only the images that need padding.

        A new pass would cost the others their draft, and so make their pixels depend on what shares their chunk.
        """

        def for_each(table: Array) -> Array:
            return np.array(np.broadcast_to(table, (len(self), table.shape[1])), order="C")

        source = self.source
        earlier_crops = self.passes[0].crop_before_resize
        if earlier_crops is None:
            earlier_crops = boxes_from(np.zeros_like(self.sizes), self.sizes)
        # Some rows of these are replaced below.
        boxes, headers, earlier_crops = for_each(boxes), for_each(source.headers), for_each(earlier_crops)
        stored = source.images
        images = list(stored if isinstance(stored, list) else map(stored.view, range(len(self))))

        rows = np.flatnonzero(_reaches_out(boxes, self.sizes).any(axis=1))
        to_pad = source._replace(images=[images[row] for row in rows], headers=headers[rows], is_draft=False)
        part = replace(self, source=to_pad, passes=(Pass(earlier_crops[rows]),), sizes=earlier_crops[rows, 2:])
        with blaming_rows(rows):
            padded = part._cropped(boxes[rows], border)._rendered_apart()

        # Those rows now start from raw pixels, which are already cropped.
        for index, row in enumerate(rows):
            images[row] = padded.view(index)
        boxes[rows, :2] = 0
        earlier_crops[rows] = boxes[rows]
        headers[rows] = raw_headers(boxes[rows, 2:])
        whole = replace(self, source=source._replace(images=images, headers=headers), passes=(Pass(earlier_crops),))
        return whole._cropped(boxes, None)

    def resized(self, sizes: Array, resampling: Resampling) -> "Pixels":
        last = self.passes[-1]
        has_geometry = last.resized is not None or last.frames is not None or last.turns is not None
        if has_geometry or last.changes or last.scaling:
            return self._with_new_pass().resized(sizes, resampling)
        if resampling.interpolation != "nearest" and self.dtype not in INTERPOLATED_DTYPES:
            raise RowError(0, f"{self.dtype} cannot be interpolated. Use T.ToDtype('float32') first, or 'nearest'")
        return self._ending_with(last._replace(resized=sizes, resampling=resampling), sizes=sizes)

    def turned(self, turns: Array) -> "Pixels":
        last = self.passes[-1]
        if last.changes:
            return self._with_new_pass().turned(turns)
        sizes = self.sizes
        earlier_turns = last.turns
        swaps = turns >= TRANSPOSED
        if swaps.any():
            if (sizes[:, 0] != sizes[:, 1]).any():
                sizes = np.where(swaps[:, None], sizes[:, ::-1], sizes)
            if earlier_turns is not None:  # A pass transposes first, so an earlier flip changes its direction.
                earlier_turns = np.where(swaps, _WITH_FLIPS_SWAPPED[earlier_turns], earlier_turns)
        if earlier_turns is not None:
            turns = earlier_turns ^ turns
        return self._ending_with(last._replace(turns=turns), sizes=sizes)

    def changed(self, changes: Changes, pixel: tuple[int, ...] | None = None) -> "Pixels":
        """`pixel` is the result's, if that is another."""
        last = self.passes[-1]
        if last.scaling:
            return self._with_new_pass().changed(changes, pixel)
        return self._ending_with(last._replace(changes=(*last.changes, changes)), pixel=pixel or self.pixel)

    def scaled(self, scaling: Scaling) -> "Pixels | None":
        """None if the C++ core cannot do it."""
        last = self.passes[-1]
        if last.scaling and last.scaling.only_divides and scaling.divisor == 1:
            scaling = scaling._replace(divisor=last.scaling.divisor)
        elif self.dtype != np.uint8:
            return None
        mean = per_channel("mean", scaling.mean, self.channels)
        gain = per_channel("std", scaling.gain, self.channels)
        last = last._replace(scaling=Scaling(scaling.divisor, mean, gain))
        return self._ending_with(last, dtype=np.dtype("float32"))

    def with_channels_first(self) -> "Pixels":
        return replace(self, is_planar=True)

    def _ending_with(self, last: Pass, **result: Any) -> "Pixels":
        return replace(self, passes=(*self.passes[:-1], last), **result)

    def _with_new_pass(self) -> "Pixels":
        self.require_within_limit()
        return replace(self, passes=(*self.passes, Pass()))

    # Rendering on the CPU

    def render(self) -> Array | list[Array]:
        """One array if the shapes agree, and otherwise a list of images or clips."""
        if self.frame_counts is not None:
            return self._rendered_clips(self.frame_counts)
        column, places = self.allocated()
        _native.render_images(self, places.arrays)
        return column

    def allocated(self) -> tuple[Array | list[Array], Blobs]:
        """An empty column for the rendered images, and the bytes of each image in it."""
        self.require_within_limit()
        rows = len(self.source.images)
        if len(self.sizes) == 1 or (self.sizes == self.sizes[0]).all():
            agree_by_design = len(self.sizes) < rows or self.passes[-1].resized is not None
            memory = self.memory if agree_by_design else self.memory.for_chance_shape(rows)
            column = memory.column((rows, *self._shape(self.sizes[0].tolist())), self.dtype)
            return column, Blobs.rows_of(column)
        places = self._places_apart()
        shapes = map(self._shape, self.sizes.tolist())
        return [places.view(row).view(self.dtype).reshape(shape) for row, shape in enumerate(shapes)], places

    def _rendered_clips(self, frame_counts: Array) -> Array | list[Array]:
        self.require_within_limit()
        clip_count = len(frame_counts)
        clip_of_frame = np.arange(clip_count).repeat(frame_counts)
        frames = replace(self._with_tables_of(clip_of_frame), frame_counts=None)

        frame_shape = self.common_shape
        if frame_shape is not None and (frame_counts == frame_counts[0]).all():
            shape = (clip_count, int(frame_counts[0]), *frame_shape)
            column = self.memory.for_chance_shape(clip_count).column(shape, self.dtype)
            with blaming_rows(clip_of_frame):
                _native.render_images(frames, Blobs.rows_of(column.reshape(-1, *frame_shape)).arrays)
            return column

        with blaming_rows(clip_of_frame):
            rendered_frames = frames._rendered_apart()
        first_frames = frame_counts.cumsum() - frame_counts
        starts = rendered_frames.starts[first_frames].tolist()
        sizes = np.broadcast_to(self.sizes, (clip_count, 2)).tolist()
        return [
            np.ndarray((count, *self._shape(size)), self.dtype, rendered_frames.buffer, start)
            for count, size, start in zip(frame_counts.tolist(), sizes, starts, strict=True)
        ]

    def of_rows(self, rows: Array) -> "Pixels":
        """The recipe of only these images. It is not for clips."""
        stored = self.source.images
        images = [stored[row] for row in rows.tolist()] if isinstance(stored, list) else stored[rows]
        source = self.source._replace(images=images, headers=table_rows(self.source.headers, rows))
        return replace(self._with_tables_of(rows), source=source)

    def _with_tables_of(self, rows: Array) -> "Pixels":
        passes = tuple([each.of_rows(rows) for each in self.passes])
        return replace(self, sizes=table_rows(self.sizes, rows), passes=passes)

    @property
    def common_shape(self) -> tuple[int, ...] | None:
        """Of each rendered image, if they all have one."""
        return self._shape(self.sizes[0].tolist()) if (self.sizes == self.sizes[0]).all() else None

    def _shape(self, size: list[int]) -> tuple[int, ...]:
        return (self.channels, *size) if self.is_planar else (*size, *self.pixel)

    def require_within_limit(self) -> None:
        areas = self.sizes.prod(axis=1, dtype=float)
        if areas.max() > _native.MAX_PIXELS:
            row = int(areas.argmax())
            size = " x ".join(map(str, self.sizes[row]))
            raise RowError(row, f"an image of {size} is above the limit of {_native.MAX_PIXELS:,} pixels")

    def _rendered_apart(self) -> Blobs:
        self.require_within_limit()
        places = self._places_apart()
        _native.render_images(self, places.arrays)
        return places

    def _places_apart(self) -> Blobs:
        lengths = self.sizes.prod(axis=1) * self.channels * self.dtype.itemsize
        return Blobs.empty(np.broadcast_to(lengths, len(self.source.images)).copy(), self.memory)


def _reaches_out(boxes: Array, sizes: Array) -> Array:
    corners = boxes[:, :2]
    return (corners < 0) | (corners + boxes[:, 2:] > sizes)


def _within(outer: Array | None, inner: Array) -> Array:
    """Takes boxes that count from the corners of `outer`, and returns them as they count from the image's."""
    return inner if outer is None else inner + outer * (1, 1, 0, 0)


def before_turning(boxes: Array, turns: Array, sizes: Array) -> Array:
    """Takes boxes in turned images of these sizes, and returns where they were before the turn."""
    turns = turns[:, None]
    corners, box_sizes = boxes[:, :2], boxes[:, 2:]
    is_flipped = turns & (UPSIDE_DOWN, MIRRORED)  # Down, and across.
    unflipped = boxes_from(np.where(is_flipped, sizes - corners - box_sizes, corners), box_sizes)
    transposed = unflipped[:, [1, 0, 3, 2]]
    return np.ascontiguousarray(np.where(turns & TRANSPOSED, transposed, unflipped))
