"""The recipe that starts from video files. It renders a clip at a time, so the chunk's whole frames never exist."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from headrace import _native
from headrace._core.blobs import Blobs
from headrace._core.errors import RowError, blaming_rows
from headrace._core.memory import HEAP, Array, Memory
from headrace._ops.media import MediaError
from headrace._ops.passes import Pass, Stored, raw_headers, table_rows
from headrace._ops.pixels import Pixels, before_turning
from headrace._ops.video.clip import Clip
from headrace._ops.video.frames import write_as_rgb

_UINT8 = np.dtype("uint8")
# The widest filter, the bicubic one, reaches this many of the larger pixels to each side.
_FILTER_REACH = 2


@contextmanager
def blaming_video(row: int) -> Iterator[None]:
    try:
        yield
    except MediaError as error:
        raise RowError(row, str(error)) from None


@dataclass(frozen=True, eq=False, slots=True, kw_only=True)
class VideoPixels(Pixels):
    """Its `source` has no images, and a header for each clip."""

    clips: Sequence[Clip]
    raise_if_stopped: Callable[[], None]

    @classmethod
    def of_clips(cls, clips: Sequence[Clip], memory: Memory, raise_if_stopped: Callable[[], None]) -> "VideoPixels":
        sizes = np.array([clip.size for clip in clips])
        counts = np.array([len(clip.numbers) for clip in clips])
        source = Stored([], raw_headers(sizes), channels=3, sample_bytes=1)
        return cls(
            source, sizes, (3,), _UINT8, memory, frame_counts=counts, clips=clips, raise_if_stopped=raise_if_stopped
        )

    def _rendered_clips(self, frame_counts: Array) -> Array | list[Array]:
        self.require_within_limit()
        column = self._empty_column()
        for row, clip in enumerate(self.clips):
            with blaming_video(row), blaming_rows(np.full(len(clip.numbers), row)):
                self._render_clip(row, column[row])
        return column

    def _empty_column(self) -> Array | list[Array]:
        rows, frames = len(self.clips), len(self.clips[0].numbers)
        if (shape := self.common_shape) is None:
            return [np.empty((frames, *self._shape(size)), self.dtype) for size in self.sizes.tolist()]
        agree_by_design = len(self.sizes) < rows or self.passes[-1].resized is not None
        memory = self.memory if agree_by_design else self.memory.for_chance_shape(rows)
        return memory.column((rows, frames, *shape), self.dtype)

    def _render_clip(self, row: int, into: Array) -> None:
        clip = self.clips[row]
        first_pass, *later_passes = [each.of_rows(np.full(len(into), row)) for each in self.passes]
        crops = first_pass.crop_before_resize
        crop = np.array([0, 0, *clip.size]) if crops is None else crops[0]
        source = self._cropped_frames(clip, crop, _part_in_use(first_pass, crop[2:]))
        passes = (first_pass._replace(crop_before_resize=None), *later_passes)
        sizes = table_rows(self.sizes, np.array([row]))
        frames = replace(self, source=source, sizes=sizes, passes=passes, frame_counts=None)
        _native.render_images(frames, Blobs.rows_of(into).arrays)

    def _cropped_frames(self, clip: Clip, crop: Array, used: Array) -> Stored:
        """This crop of the clip's upright frames, as RGB. Only the box `used`, which lies in the crop, is filled in."""
        turns = np.array([clip.turn], np.uint8)
        (stored_crop,) = before_turning(crop[None], turns, np.array([clip.size]))
        (stored_used,) = before_turning(used[None], turns, crop[None, 2:])
        crop_top, crop_left, crop_height, crop_width = stored_crop.tolist()
        top, left, height, width = stored_used.tolist()

        shape = (len(clip.numbers), crop_height, crop_width, 3)
        frames = self.memory.scratch(int(np.prod(shape))).reshape(shape)
        for (place, *repeats), frame in clip.frames():
            self.raise_if_stopped()
            write_as_rgb(
                frame, crop_top + top, crop_left + left, frames[place, top : top + height, left : left + width]
            )
            for repeat in repeats:
                frames[repeat] = frames[place]

        stored = Pixels.of_array(frames, self.memory)
        if not clip.turn:
            return stored.source
        upright = Blobs.empty(np.full(len(frames), frames[0].nbytes), self.memory)
        _native.render_images(stored.turned(turns.repeat(len(frames))), upright.arrays)
        return Stored(upright, raw_headers(crop[None, 2:]), channels=3, sample_bytes=1)


def upright_frames(clip: Clip) -> Array:
    """Renders one clip outside any transform."""
    frames = np.empty((len(clip.numbers), *clip.size, 3), np.uint8)
    VideoPixels.of_clips([clip], HEAP, lambda: None)._render_clip(0, frames)
    return frames


def _part_in_use(first_pass: Pass, crop_size: Array) -> Array:
    """The box of the first crop on which a crop after the resize depends, or a little more."""
    if first_pass.resized is None or first_pass.crop_after_resize is None:
        return np.array([0, 0, *crop_size])
    window = first_pass.crop_after_resize[0]
    scales = crop_size / first_pass.resized[0]
    # One pixel more allows for rounding, and for aligned corners.
    margins = (_FILTER_REACH + 1) * np.maximum(scales, 1)
    corner = np.floor(window[:2] * scales - margins).clip(0, crop_size)
    end = np.ceil((window[:2] + window[2:]) * scales + margins).clip(0, crop_size)
    return np.concatenate([corner, end - corner]).astype(np.int64)
