"""The tape of a filter, a pack or a bucket with no index. It numbers samples, and holds them in chunks."""

from collections.abc import Callable, Iterator
from typing import Any

from headrace._sources.chunks import Chunk, Stretch
from headrace._sources.tape import Tape


class ChunkTape(Tape):
    """It has one pass. Each chunk is kept under the number that follows its last sample."""

    def __init__(self, chunks: Iterator[Chunk], epoch: int, first: int, stop: Callable[[], None] | None) -> None:
        super().__init__(lambda round: None if round else chunks, epoch, first, stop)

    def _keep(self, chunk: Any) -> None:
        self._pulled += chunk.rows.size
        if self._pulled > self.released:
            self._kept[self._pulled] = chunk

    def _kept_between(self, start: int, stop: int) -> Stretch:
        kept = self._kept.copy()
        ends = [end for end, chunk in kept.items() if end > start and end - chunk.rows.size < stop]
        if not ends or stop <= start:
            return Stretch([], start, 0)
        first_of_chunks = ends[0] - kept[ends[0]].rows.size
        return Stretch([kept[end] for end in ends], start, stop - start, start - first_of_chunks)
