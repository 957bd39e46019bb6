"""What a loader tells the stream that it reads."""

import weakref
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from headrace._order.request import Cancelled
from headrace._sources.tape import Item, Mark


class Bookmark(NamedTuple):
    """A stream can go on from `mark` with the item at `position`, without reading what came before."""

    epoch: int
    """0 for a continuous stream, which numbers its items through."""
    position: int
    mark: Mark


def latest_bookmark(bookmarks: Sequence[Bookmark], epoch: int, position: int) -> Bookmark:
    usable = (bookmark for bookmark in bookmarks if bookmark.epoch == epoch and bookmark.position <= position)
    return max(usable, default=Bookmark(epoch, 0, ()))


@dataclass
class Reading:
    """The defaults are for looking at a dataset."""

    seed: int = 0
    options: Mapping[str, Any] = field(default_factory=lambda: {"threads": 0})
    """Those that the loader passes on."""
    accounts: Any = None
    """Where the loader's damage and times are noted. None for a look, which leaves a generator's items unspent."""
    bookmarks: Sequence[Bookmark] = ()
    _loaders: "weakref.WeakSet[Any]" = field(default_factory=weakref.WeakSet)
    _is_stopped: bool = False

    def __reduce__(self) -> tuple[Any, ...]:
        return Reading, ()

    def items_of(self, dataset: Any, epoch: int, mark: Mark) -> Iterator[Item]:
        """One epoch of the chain before a filter, a pack or a bucket."""
        loader = dataset.to_numpy(seed=self.seed, rank=0, world_size=1, **self.options)
        self._loaders.add(loader)
        for item in loader._items(epoch, mark, self.accounts):
            if self._is_stopped:
                raise Cancelled
            yield item

    def stop(self) -> None:
        self._is_stopped = True
        for loader in list(self._loaders):
            loader.close()
