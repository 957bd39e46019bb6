"""A clip of one video file. Its size is known at once, and its frames are decoded when their box is known too."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np

from headrace._core.memory import Array
from headrace._ops.media import MediaError
from headrace._ops.passes import TRANSPOSED
from headrace._ops.video.frames import turn_of
from headrace._ops.video.listing import FrameIndex
from headrace._ops.video.sampling import Timeline
from headrace._ops.video.seeking import Seeker
from headrace._ops.video.track import Track

MOST_CLIP_PIXELS = 2**31
# While a clip waits to be rendered, it keeps up to about this many decoded pixels. With more, it starts again.
_KEPT_PIXELS = 2**23
_FRAMES_IN_A_DECODER = 8
# While frames are counted, up to this many pixels of them are kept, since it is not yet known which are wanted.
_PIXELS_KEPT_WHILE_COUNTING = 2**25

Choice = Callable[[Timeline], Array]
"""Gives the numbers of the frames that a clip takes."""
NumberedFrames = Iterable[tuple[int | None, Any]]
"""Frames, each with its number, or with None if the clip does not take it."""


class Clip:
    """Only a decoded frame tells the size and the rotation for certain. So decoding begins here, and then pauses."""

    numbers: Array
    """The number in the video of each of the clip's frames."""
    timeline: Timeline
    turn: int
    """What sets the stored frames upright."""
    stored_size: tuple[int, int]

    def __init__(self, file: Array, choose: Choice) -> None:
        self._file = file
        self._index: FrameIndex | None = None
        self._begun: list[NumberedFrames] = []  # One at most. It is taken with `pop`, and so only once.
        track = Track(file)
        self.codec = track.codec
        index = track.frame_index()
        if index is None:
            self._begin_by_counting(track, choose)
        elif not self._begin_by_seeking(track, index, choose):
            self._begin_by_counting(Track(file), choose)

        height, width = self.stored_size
        if len(self.numbers) * height * width > MOST_CLIP_PIXELS:
            clip = f"a clip of {len(self.numbers):,} x {height} x {width}"
            raise MediaError(f"{clip} is above the limit of {MOST_CLIP_PIXELS:,} pixels")

    @property
    def size(self) -> tuple[int, int]:
        """The height and the width when upright."""
        height, width = self.stored_size
        return (width, height) if self.turn & TRANSPOSED else (height, width)

    def _begin_by_seeking(self, track: Track, index: FrameIndex, choose: Choice) -> bool:
        """Returns whether the first frame bears the index out."""
        self.timeline = track.timeline(index.stamps, index.last_duration)
        self.numbers = choose(self.timeline)
        frames = Seeker(track, index, np.unique(self.numbers)).frames()
        try:
            number, first = next(frames)
        except MediaError:
            return False
        if first.interlaced_frame:  # Each of its fields may have a packet.
            return False
        self._index = index
        self._note_form_of(first)
        if first.height * first.width * _FRAMES_IN_A_DECODER <= _KEPT_PIXELS:
            self._begun.append(chain([(number, first)], frames))
        return True

    def _begin_by_counting(self, track: Track, choose: Choice) -> None:
        stamps: list[int | None] = []
        kept = []
        pixels = last_duration = 0
        for frame in track.frames_in_order():
            if not stamps:
                self._note_form_of(frame)
            stamps.append(frame.pts)
            last_duration = frame.duration
            pixels += frame.height * frame.width
            if pixels <= _PIXELS_KEPT_WHILE_COUNTING:
                kept.append(frame)
        self.timeline = track.timeline(stamps, last_duration)
        self.numbers = choose(self.timeline)

        wanted = np.unique(self.numbers).tolist()
        if wanted[-1] < len(kept) and len(wanted) * pixels / len(stamps) <= _KEPT_PIXELS:
            self._begun.append([(number, kept[number]) for number in wanted])

    def _note_form_of(self, frame: Any) -> None:
        self.stored_size = (frame.height, frame.width)
        self.turn = turn_of(frame)

    def frames(self) -> Iterator[tuple[list[int], Any]]:
        """Each frame that the clip takes, with its places in the clip. If one comes again, the later is right."""
        places: dict[int | None, list[int]] = {}
        for place, number in enumerate(self.numbers.tolist()):
            places.setdefault(number, []).append(place)
        for number, frame in self._numbered_frames():
            if number in places:
                if (frame.height, frame.width) != self.stored_size:
                    before = " x ".join(map(str, self.stored_size))
                    raise MediaError(f"the video changes its size from {before} to {frame.height} x {frame.width}")
                yield places[number], frame

    def _numbered_frames(self) -> Iterator[tuple[int | None, Any]]:
        # Some key frames only begin a gradual refresh. Decoding from the start then works, and is the judge of damage.
        with suppress(MediaError):
            if (frames := self._frames_by_short_cut()) is not None:
                yield from frames
                return
        yield from self._frames_from_start()

    def _frames_by_short_cut(self) -> NumberedFrames | None:
        with suppress(IndexError):
            return self._begun.pop()
        if self._index is None:
            return None
        return Seeker(Track(self._file), self._index, np.unique(self.numbers)).frames()

    def _frames_from_start(self) -> Iterator[tuple[int, Any]]:
        last = int(self.numbers.max())
        count = 0
        for number, frame in enumerate(Track(self._file).frames_in_order()):
            yield number, frame
            count += 1
            if number == last and (self._index is None or frame.pts == self._index.stamps[last]):
                return
        if count != (listed := len(self.timeline.starts)):
            raise MediaError(f"the video is damaged: it lists {listed:,} frames, but decodes to {count:,}")
