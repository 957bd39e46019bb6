"""Which frames of a video make a clip."""

from typing import NamedTuple

import numpy as np

from headrace._core.memory import Array
from headrace._ops.media import MediaError

# Containers round times to as little as a millisecond. A frame that begins this much later counts as begun.
_ROUNDING_SECONDS = 0.001


class Timeline(NamedTuple):
    """When each frame is shown, in seconds from the first."""

    starts: Array
    end: float

    @classmethod
    def of(cls, times: Array, last_duration: float) -> "Timeline":
        """Without a `last_duration`, the last frame lasts as long as the one before it."""
        starts = times - times[0]
        if last_duration <= 0 and len(starts) > 1:
            last_duration = starts[-1] - starts[-2]
        return cls(starts, float(starts[-1] + last_duration))


class Sampling(NamedTuple):
    """The arguments of `DecodeVideo`."""

    frames: int
    stride: int
    fps: float | None
    start: int | str
    pad: str | None

    def numbers(self, timeline: Timeline, draw: float) -> Array:
        """The number of each of the clip's frames. `draw` lies in [0, 1)."""
        count = len(timeline.starts)
        steps: Array = np.arange(self.frames) * self.stride
        if self.fps is None:
            starts, end, slack = np.arange(count), float(count), 0.0
        else:
            starts, end = timeline
            steps = steps / self.fps
            slack = min(_ROUNDING_SECONDS, end / count / 4)

        fitting_starts = int(np.count_nonzero(starts + steps[-1] + slack < end))
        first = self._first(fitting_starts, draw)
        if first >= count:
            raise MediaError(f"the clip starts at frame {first:,}, but the video has only {count:,} frames")
        if first >= fitting_starts and self.pad is None and self.frames > 1:
            raise MediaError(self._why_too_short(timeline, first))

        moments = starts[first] + steps + slack
        if self.pad == "loop" and end > 0:
            moments %= end
        numbers: Array = starts.searchsorted(moments, side="right") - 1
        numbers[0] = first  # Even if the next frame follows within the slack.
        return numbers

    def _first(self, fitting_starts: int, draw: float) -> int:
        if isinstance(self.start, int):
            return self.start
        if self.start == "center":
            return max(0, fitting_starts - 1) // 2
        return int(draw * fitting_starts)

    def _why_too_short(self, timeline: Timeline, first: int) -> str:
        span = (self.frames - 1) * self.stride
        if self.fps is None:
            lack = f"has {len(timeline.starts):,} frames, but the clip needs {first + span + 1:,}"
        else:
            last_moment = timeline.starts[first] + span / self.fps
            lack = f"lasts {timeline.end:.3f} s, but the clip's last frame is at {last_moment:.3f} s"
        return f"the video {lack}. Pass pad='last' or pad='loop' to fill up short videos"
