"""Tables that are stored in groups of rows, of which a column is decoded as a whole and then kept."""

import zlib
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa

from headrace._core.columns import Column, Columns, rows_by_group, take
from headrace._core.errors import RowError, blaming_column, blaming_rows
from headrace._core.machine import memory_state, ranks_on_node
from headrace._core.memory import Array, Memory
from headrace._core.ragged import offsets_from
from headrace._order.request import Request
from headrace._sources.parquet.arrow import column_of, objects_of
from headrace._sources.parquet.groups import GroupsInMemory, MappedGroups
from headrace._sources.parquet.held import Piece, Rows
from headrace._sources.parquet.leaves import OBJECT, Leaf, without_views
from headrace._sources.parquet.schema import CommonSchema
from headrace._sources.sampling import digest
from headrace._sources.sharded import ShardedSource, ShardTable
from headrace._storage.file import File
from headrace._storage.files import Files

_SHARE_OF_FREE_MEMORY = 1 / 8


class DamagedGroup(ValueError):
    """What a file says of a row group cannot be true."""


class GroupedSource(ShardedSource):
    """Row groups are numbered through all files. In this class, `group` is such a number, and `shard` a file's.

    A subclass sets `_stored` and `_leaves` before it calls this constructor.

    Args:
        group_rows: For each shard, the number of rows in each of its groups.
        decoded_bytes: The least that the groups will take in memory.
    """

    _stored: CommonSchema
    _leaves: dict[str, Leaf]

    def __init__(
        self, name: str, shards: Sequence[File], files: Files, group_rows: Sequence[Sequence[int]], decoded_bytes: int
    ) -> None:
        super().__init__(name, ShardTable(shards, [sum(counts) for counts in group_rows]), files)
        self._groups = [(shard, number) for shard, counts in enumerate(group_rows) for number in range(len(counts))]
        """The shard of each row group, and its number there."""
        self._first_rows = offsets_from([count for counts in group_rows for count in counts])

        self._versions = [f"{file.key}{tuple(file.stamp())}" for file in shards]
        self._column_keys = {name: f"{name!r} {leaf.kind}" for name, leaf in self._leaves.items()}
        free_bytes, _ = memory_state()
        budget = _SHARE_OF_FREE_MEMORY * free_bytes / ranks_on_node()
        self._in_memory = GroupsInMemory(len(self._groups), budget, decoded_bytes <= budget)
        self._mapped = MappedGroups(files.cache_demand.is_local)

    @abstractmethod
    def _decode(self, name: str, group: int) -> Any:
        """The column's values in a row group that stores it, as one array of its leaf's type."""

    def _is_stored(self, name: str, shard: int) -> bool:
        return self._stored.is_stored(name, shard)

    def _partition_value(self, name: str, shard: int) -> Any:
        """What the names of the shard's folders say of a column, if anything."""
        return None

    @cached_property
    def fingerprint(self) -> str:  # type: ignore[override]
        """Partition columns are left out, as saved states were made without them."""
        sizes = (f"{file.size}" for file in self.shards)
        return digest([*self._stored.leaves, f"{zlib.crc32(self._first_rows.data)}", *sizes])

    def _changeable_shards(self) -> Sequence[File]:
        """`cache_key` has their versions, from the time when their footers were read."""
        return ()

    def cache_key(self) -> str:
        return f"{super().cache_key()} {self._versions}"

    def _group_of(self, ids: Array) -> Array:
        return self._first_rows.searchsorted(ids, side="right") - 1

    def _key(self, name: str, group: int) -> str:
        shard, number = self._groups[group]
        return f"{self._versions[shard]} {number} {self._column_keys[name]}"

    def _is_decoded(self, name: str, group: int) -> bool:
        if self._in_memory.is_in_use:
            return self._in_memory.has(name, group)
        return self._mapped.has(self._key(name, group))

    def _filler(self, name: str, shard: int, count: int) -> Any:
        """Values for a file that does not store the column: those of its folder's name, or nulls."""
        kind = without_views(self._leaves[name].kind)
        value = self._partition_value(name, shard)
        if value is None:
            return pa.nulls(count, kind)
        return pa.repeat(pa.scalar(value).cast(kind), count)

    def _whole_group(self, name: str, group: int) -> Any:
        shard, _ = self._groups[group]
        if self._is_stored(name, shard):
            return self._decode(name, group)
        return self._filler(name, shard, int(self._first_rows[group + 1] - self._first_rows[group]))

    def fetch(self, request: Request, columns: Sequence[str]) -> Columns:
        fetched: Columns = {}
        for name in columns:
            if (numbers := self._in_memory.column(name).numbers) is not None:
                fetched[name] = take(numbers, request.positions, request.memory)
        if others := [name for name in columns if name not in fetched]:
            fetched |= self._through_arrow(request, others)
        return {name: fetched[name] for name in columns}

    def _through_arrow(self, request: Request, columns: Sequence[str]) -> Columns:
        groups = self._group_of(request.positions)
        within = request.positions - self._first_rows[groups]
        rows = Rows(np.arange(len(groups)), pa.array(request.positions), groups, within)
        by_group = None
        fetched = {}
        for name in columns:
            with blaming_column(name):
                pieces = self._from_memory(name, rows, request) if self._in_memory.is_in_use else None
                if pieces is None:
                    by_group = by_group or _by_group(rows)
                    pieces = [self._from_cache(name, *part, request) for part in by_group]
                fetched[name] = _column_from(pieces, self._leaves[name], request.memory)
        return fetched

    def _from_memory(self, name: str, rows: Rows, request: Request) -> list[Piece] | None:
        """None if the row groups turn out not to fit."""
        column = self._in_memory.column(name)

        def load(group: int, row: int) -> bool:
            request.raise_if_stopped()
            with _blaming_group_of(row):
                return self._in_memory.load(column, name, group, partial(self._whole_group, name, group))

        return column.take(rows, load)

    def _from_cache(self, name: str, group: int, rows: Array, within: Any, request: Request) -> Piece:
        request.raise_if_stopped()
        shard, _ = self._groups[group]
        if not self._is_stored(name, shard):
            return Piece(self._filler(name, shard, len(rows)), rows)
        with _blaming_group_of(rows[0]):
            array = self._mapped.get(self._key(name, group), partial(self._decode, name, group))
        return Piece(array.take(within), rows)


def _by_group(rows: Rows) -> list[tuple[int, Array, Any]]:
    """Each row group, the request's rows in it, and their numbers there."""
    _, parts = rows_by_group(rows.groups)
    return [(int(rows.groups[part[0]]), part, pa.array(rows.within[part])) for part in parts]


@contextmanager
def _blaming_group_of(row: int) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, DamagedGroup) as error:
        is_io = getattr(error, "errno", None)
        raise RowError(row, error if is_io else f"its row group is damaged: {error}") from None


def _column_from(pieces: list[Piece], leaf: Leaf, memory: Memory) -> Column:
    if len(pieces) == 1:
        return column_of(pieces[0].values, leaf, memory)
    back = np.concatenate([piece.rows for piece in pieces]).argsort()
    if leaf.feature != OBJECT:
        joined = pa.concat_arrays([piece.values for piece in pieces])
        return column_of(joined.take(pa.array(back)), leaf, memory)
    # Each piece is converted alone, as their types may differ: in a time's unit, or in a struct's fields.
    objects = []
    for piece in pieces:
        with blaming_rows(piece.rows):
            objects += objects_of(piece.values)
    return [objects[place] for place in back.tolist()]
