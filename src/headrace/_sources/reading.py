"""What a loader tells the stream that it reads."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from headrace._sources.chunks import Chunk
from headrace._sources.tape import Mark


class Bookmark(NamedTuple):
    """A stream can go on from `mark` with the item at `position`, without reading what came before."""

    epoch: int
    """0 for a continuous stream, which numbers its items through."""
    position: int
    mark: Mark


def latest_bookmark(bookmarks: Sequence[Bookmark], epoch: int, position: int) -> Bookmark:
    usable = (bookmark for bookmark in bookmarks if bookmark.epoch == epoch and bookmark.position <= position)
    return max(usable, default=Bookmark(epoch, 0, ()))


class UpstreamReader(Protocol):
    """Runs the chain before a filter, a pack or a bucket. The engine provides it."""

    def chunks(self, plan: Any, epoch: int, mark: Mark) -> Iterator[Chunk]:
        """The samples of one epoch of the plan that follow the mark."""

    def stop(self) -> None: ...


@dataclass(frozen=True)
class Reading:
    seed: int = 0
    bookmarks: Sequence[Bookmark] = ()
    upstream: UpstreamReader | None = None
    """None in a chain, which only describes its samples."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Reading, ()
