"""`DecodeVideo`."""

import math
from functools import partial
from numbers import Real
from typing import Literal

import numpy as np

from headrace._core.axes import CHANNEL, HEIGHT, TIME, WIDTH
from headrace._core.errors import RowError, require_choice, whole_number
from headrace._core.schema import Feature
from headrace._ops.inputs import as_blobs, require_bytes
from headrace._ops.media import package_of_extra
from headrace._ops.op import BuiltInOp, Chunk, Pending
from headrace._ops.roles import Image
from headrace._ops.video.clip import Clip
from headrace._ops.video.recipe import VideoPixels, blaming_video
from headrace._ops.video.sampling import Sampling
from headrace._ops.video.track import MOST_FRAMES
from headrace._order.keys import uniform


class DecodeVideo(BuiltInOp):
    """Decodes a clip of each video file to uint8 RGB, as time x height x width x channel.

    Decoding starts at the key frame before the clip where the format allows it, and only the box that the following
    crop needs is converted. The image ops after it give all frames of a clip one draw. A video may have up to 12 hours,
    1,000,000 frames and 8192 x 8192 pixels. The op needs the extra `video`.

    Args:
        frames: How many frames a clip has.
        stride: The step from one frame of the clip to the next. 2 takes every other frame.
        fps: The rate, in frames a second, at which those steps are counted. The clip then takes the frame that is on
            show at each moment, so it covers the same time in every video. By default the video's own frames are
            counted.
        start: The clip's first frame: `"random"` for any from which the clip fits, `"center"`, or a frame's number,
            counted from 0.
        pad: What follows the end of a video that is too short: `"last"` repeats its last frame, and `"loop"` starts it
            again. By default such a video is an error.

    Example:
        >>> import av
        >>> with av.open("fade.mp4", "w") as file:
        ...     stream = file.add_stream("libx264", 25, width=64, height=48)
        ...     for level in range(0, 200, 10):
        ...         file.mux(stream.encode(av.VideoFrame.from_ndarray(np.full((48, 64, 3), level, np.uint8))))
        ...     file.mux(stream.encode())
        >>> videos = hr.from_arrays({"video": ["fade.mp4"]}).transform("video", T.ReadFile())
        >>> videos.transform("video", T.DecodeVideo(4, stride=2), T.RandomResizedCrop(32))[0]["video"].shape
        (4, 32, 32, 3)
    """

    _fuses_as = "decode"
    _acts_on = (Image,)
    _is_random = True

    def __init__(
        self,
        frames: int,
        stride: int = 1,
        *,
        fps: float | None = None,
        start: int | Literal["random", "center"] = "random",
        pad: Literal["last", "loop"] | None = None,
    ) -> None:
        frames = whole_number("frames", frames, 1)
        stride = whole_number("stride", stride, 1)
        if max(frames, stride) > MOST_FRAMES:
            raise ValueError(f"frames and stride must be at most {MOST_FRAMES:,}; got {frames:,} and {stride:,}.")
        if fps is not None and (isinstance(fps, bool) or not isinstance(fps, Real) or not 0 < float(fps) < math.inf):
            raise ValueError(f"fps must be a number above 0, or None; got {fps!r}.")
        if not isinstance(start, str):
            start = whole_number("start", start)
        elif start not in ("random", "center"):
            raise ValueError(f"start must be 'random', 'center' or the number of a frame; got {start!r}.")
        require_choice("pad", pad, (None, "last", "loop"))
        package_of_extra("av", "video")
        self._sampling = Sampling(frames, stride, None if fps is None else float(fps), start, pad)
        self._is_random = start == "random"

    def output(self, feature: Feature) -> Feature:
        if str(feature.dtype) == "bytes" and feature.shape:
            raise TypeError(
                f"{self} needs one video file for each sample, but the column is {feature}. "
                f"T.DecodeImage() decodes a list of frames."
            )
        require_bytes(self, feature)
        return Feature("uint8", (self._sampling.frames, None, None, 3), axes=(TIME, HEIGHT, WIDTH, CHANNEL))

    def _run(self, columns: list[Pending], chunk: Chunk) -> list[Pending]:
        results = super()._run(columns, chunk)
        videos = {
            name: result
            for name, result, column in zip(chunk.names, results, columns, strict=True)
            if isinstance(result, VideoPixels) and result is not column
        }
        if len(videos) > 1 and isinstance(self._sampling.start, str):
            _require_equal_lengths(videos)
        return results

    def _run_column(self, column: Pending, feature: Feature, chunk: Chunk) -> Pending:
        files = as_blobs(column)
        draws = uniform(chunk.keys, 1)[:, 0] if self._is_random else np.zeros(len(files))
        clips = []
        for row, draw in enumerate(draws.tolist()):
            chunk.request.raise_if_stopped()
            with blaming_video(row):
                clips.append(Clip(files.view(row), partial(self._sampling.numbers, draw=draw)))
        return VideoPixels.of_clips(clips, chunk.request.memory, chunk.request.raise_if_stopped)


def _require_equal_lengths(videos: dict[str, VideoPixels]) -> None:
    """One draw gives the videos of a sample the same start only if they are equally long."""
    (first_name, first), *others = videos.items()
    for name, other in others:
        for row, (expected, clip) in enumerate(zip(first.clips, other.clips, strict=True)):
            has_same_count = len(clip.timeline.starts) == len(expected.timeline.starts)
            if not has_same_count or clip.numbers[0] != expected.numbers[0]:
                cause = (
                    f"the video has {_length_of(clip)}, but {first_name!r} has {_length_of(expected)}, so one start "
                    f"cannot fit both. Give start a frame's number, or decode them in separate transforms"
                )
                error = RowError(row, cause, name)
                error.involves_partners = True
                raise error


def _length_of(clip: Clip) -> str:
    return f"{len(clip.timeline.starts):,} frames in {clip.timeline.end:.3f} s"
