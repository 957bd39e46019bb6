"""Cuts a stream's chunks into the windows within which a pack or a bucket with no index forms its groups."""

from bisect import bisect_left
from collections.abc import Iterator

import numpy as np

from headrace._core.memory import Array
from headrace._plan.grouping import Grouping
from headrace._plan.measuring import MEASURE
from headrace._sources.chunks import Chunk, Stretch


class Window:
    """Saved states depend on where a window ends, so the sizes of the chunks must have no effect on that.

    Args:
        unread: The end of a chunk for which the window before this one had no room.
    """

    def __init__(self, grouping: Grouping, chunks: Iterator[Chunk], unread: Chunk | None = None) -> None:
        self._grouping = grouping
        self._chunks = chunks
        self._unread = unread
        self._taken: list[Chunk] = []
        self._lengths: list[Array] = []
        self._count = 0
        self._total_length = 0.0
        self._failure: Exception | None = None

    def read_until(self, count: float) -> None:
        """Reads until it has that many samples, or is full. A failure waits until `completed` is called."""
        try:
            while self._count < count and not self._grouping.fills_window(self._count, self._total_length):
                chunk = self._unread or next(self._chunks, None)
                if chunk is None:
                    return
                self._take_from(chunk)
        except Exception as failure:
            self._failure = failure

    def _take_from(self, chunk: Chunk) -> None:
        lengths = np.asarray(chunk.columns[MEASURE])[chunk.rows]
        totals = np.append(self._total_length, lengths).cumsum()

        def is_filled_by(samples: int) -> bool:
            return bool(self._grouping.fills_window(self._count + samples, totals[samples]))

        room = bisect_left(range(len(lengths)), True, key=is_filled_by)
        self._unread = chunk.between(room) if room < len(lengths) else None
        self._taken.append(chunk.between(0, room).without(MEASURE))
        self._lengths.append(lengths[:room])
        self._count += room
        self._total_length = float(totals[room])

    def completed(self) -> Stretch:
        """Hands its samples over. There are none if the stream has ended."""
        self.read_until(np.inf)
        if self._failure:
            raise self._failure
        taken, self._taken = self._taken, []
        return Stretch(taken, 0, self._count)

    def lengths(self) -> Array:
        return np.concatenate(self._lengths)

    def following(self) -> "Window":
        return Window(self._grouping, self._chunks, self._unread)
