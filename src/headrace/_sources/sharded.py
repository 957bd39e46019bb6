"""What all sources of numbered records in several files have in common."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from headrace._core.blobs import Blobs
from headrace._core.errors import Origin
from headrace._core.memory import Array
from headrace._core.ragged import offsets_from
from headrace._order.request import Request
from headrace._sources.source import IndexedSource
from headrace._storage.demand import CacheDemand
from headrace._storage.file import File
from headrace._storage.files import Files

Ranges: TypeAlias = tuple[Array, Array, Array]
"""For each stretch of bytes: the number of its shard, its offset and its length, all as int64."""


class ShardTable:
    """Numbers the records of several shards as if the shards were one.

    With counts of 3, 0 and 2, record 4 is the record 1 of the shard 2.
    """

    def __init__(self, shards: Sequence[File], counts: Sequence[int] | Array) -> None:
        self.shards = list(shards)
        self.first_records = offsets_from(counts)
        """Of each shard, followed by the number of all records."""
        self.length = int(self.first_records[-1])
        self._ends = self.first_records[1:]

    def shard_of(self, ids: Array) -> Array:
        return self._ends.searchsorted(ids, side="right")

    def locate(self, record: int) -> tuple[int, int]:
        """The record's shard, and its number in that shard."""
        shard = int(self.shard_of(np.array(record)))
        return shard, record - int(self.first_records[shard])


class ShardedSource(IndexedSource):
    """A subclass sets `schema` and `fingerprint`, says where the bytes of records lie, and parses them in `fetch`.

    Args:
        name: The call that made it, for messages.
        files: Reads the shards' content, inflated if they are compressed.
    """

    def __init__(self, name: str, table: ShardTable, files: Files) -> None:
        self._name, self._table, self._files = name, table, files
        self.shards = table.shards
        self.length = table.length

    @property
    def records_per_shard(self) -> list[int]:
        return np.diff(self._table.first_records).tolist()

    @abstractmethod
    def _ranges(self, ids: Array, columns: Sequence[str]) -> Ranges:
        """The bytes that are needed for these columns of these records."""

    def _offset_of(self, record: int) -> int | None:
        """Where the record starts in its shard, for messages."""
        return None

    def _read(self, ranges: Ranges, request: Request) -> Blobs:
        """A row for each range."""
        shards, offsets, lengths = ranges
        return self._files.read(shards, offsets, Blobs.empty(lengths, request.memory), request.stopped)

    def __str__(self) -> str:
        return self._name

    def origin(self, record: int) -> Origin:
        shard, number = self._table.locate(record)
        return Origin(self._name, number, str(self.shards[shard]), self._offset_of(record))

    def _changeable_shards(self) -> Sequence[File]:
        """Those whose records could change while the fingerprint does not."""
        return self.shards

    def cache_key(self) -> str:
        key = super().cache_key()
        if shards := self._changeable_shards():
            key += f" {[tuple(file.stamp()) for file in shards]}"
        return key

    def stamps(self, request: Request, columns: Sequence[str]) -> Array:
        """The cache key changes whenever a shard does, so a record's number is enough."""
        return request.positions

    def cache_demand(self, columns: Sequence[str]) -> CacheDemand:
        return self._files.cache_demand

    def start_downloads(self, request: Request, columns: Sequence[str], fits: bool) -> None:
        if not self._files.is_all_here:
            self._files.start_downloads(*self._ranges(request.positions, columns), request.stopped, fits)
