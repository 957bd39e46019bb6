"""Decodes some frames of a track from their key frames, and as few others as it can."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from headrace._core.memory import Array
from headrace._ops.media import MediaError
from headrace._ops.video.listing import FrameIndex
from headrace._ops.video.track import Track, decoded

# A stream that was wrapped without its timestamps has them in the order of decoding. Only its B-frames give that away,
# and they are stored after the frame that they are shown before.
_PACKETS_TO_SEE_REORDERING = 2
_B_FRAME = 3


class Seeker:
    """Keeps only the packets that the wanted frames need. It can be run once."""

    def __init__(self, track: Track, index: FrameIndex, wanted: Array) -> None:
        """`wanted` has frame numbers in rising order."""
        self._decoder = track.decoder
        self._is_reordered = index.is_reordered
        self._number_of_stamp = dict(zip(index.stamps[wanted].tolist(), wanted.tolist(), strict=True))
        beyond = 0 if index.is_reordered else _PACKETS_TO_SEE_REORDERING
        runs = _runs_of(index, wanted)
        numbers = range(len(index.listing.stamps))
        self._runs = [list(map(index.listing.packet, numbers[first : last + 1 + beyond])) for first, last in runs]
        is_strict = track.prepare_decoder([packets[0] for packets in self._runs])
        # Not for HEVC, which marks frames as unused even if a higher temporal layer refers to them.
        self._may_skip = track.codec in ("h264", "mpeg4") and index.is_reordered and is_strict

        # A frame that is dropped may be one that the wanted ones refer to.
        due = [wanted]
        if not self._may_skip:
            due += [np.flatnonzero((index.key_packets >= first) & (index.packets <= last)) for first, last in runs]
        self._due_stamps = index.stamps[np.concatenate(due)].tolist()

    def frames(self) -> Iterator[tuple[int | None, Any]]:
        """Each frame that is decoded, with its number if it is wanted. Raises if the index has proved wrong."""
        missing = set(self._due_stamps)
        for packets in self._runs:
            latest_stamp = -np.inf
            for frame in self._frames_of_run(packets):
                if frame.pts is None or frame.pts <= latest_stamp or self._shows_hidden_reordering(frame):
                    raise MediaError("the video's timestamps are not in the order of its frames")
                latest_stamp = frame.pts
                missing.discard(frame.pts)
                yield self._number_of_stamp.get(frame.pts), frame
        if missing:
            raise MediaError("a frame cannot be decoded from its key frame")

    def _shows_hidden_reordering(self, frame: Any) -> bool:
        return not self._is_reordered and frame.pict_type == _B_FRAME and self._decoder.reorder_depth > 0

    def _frames_of_run(self, packets: list[Any]) -> Iterator[Any]:
        decoder = self._decoder
        for packet in packets:
            if self._may_skip:  # The decoder then drops the packet if no other frame refers to it.
                decoder.skip_frame = "DEFAULT" if packet.pts in self._number_of_stamp else "NONREF"
            yield from decoded(decoder, packet)
        yield from decoded(decoder, None)
        decoder.flush_buffers()


def _runs_of(index: FrameIndex, wanted: Array) -> list[tuple[int, int]]:
    """The first and the last packet of each stretch to decode. Frames far apart have a key frame each."""
    runs: list[tuple[int, int]] = []
    for key, packet in zip(index.key_packets[wanted].tolist(), index.packets[wanted].tolist(), strict=True):
        if runs and key <= runs[-1][1] + 1:
            first, last = runs.pop()
            runs.append((first, max(last, packet)))
        else:
            runs.append((key, packet))
    return runs
