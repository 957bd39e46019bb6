"""What a source needs of an array that stays in its store."""

from abc import ABC, abstractmethod

from headrace._core.columns import Column
from headrace._core.memory import Array
from headrace._core.schema import Feature
from headrace._order.request import Request
from headrace._sources.sharded import Ranges
from headrace._storage.files import Files


class LazyColumn(ABC):
    feature: Feature
    length: int
    version: str = ""
    """Changes when the stored array does, where that can be known."""
    files: Files | None = None
    """What it is read through, unless its library reads it."""

    def __len__(self) -> int:
        return self.length

    @abstractmethod
    def fetch(self, request: Request) -> Column:
        """The rows at `request.positions`. Raises `RowError`."""

    @abstractmethod
    def ranges(self, ids: Array, fits: bool) -> Ranges:
        """The bytes of `files` to download ahead for these rows. `fits` is whether all that is read stays cached."""
