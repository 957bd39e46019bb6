"""Parquet files as one indexed source. The footers give the counts, and only the needed column chunks are read."""

import zlib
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
from headrace._sources.other_formats import other_format
from headrace._sources.parquet.arrow import column_of, leaf_array, objects_of
from headrace._sources.parquet.chunks import Path, Readers, decoded_size_of, extent_of, parts_by_path
from headrace._sources.parquet.groups import GroupsInMemory, MappedGroups
from headrace._sources.parquet.held import Piece, Rows
from headrace._sources.parquet.leaves import OBJECT, Leaf
from headrace._sources.parquet.schema import CommonSchema, partition_leaves
from headrace._sources.parquet.tables import require_one_table
from headrace._sources.partitions import partitions_of
from headrace._sources.sampling import digest, spread
from headrace._sources.sharded import Ranges, ShardedSource, ShardTable
from headrace._storage.demand import CacheDemand
from headrace._storage.file import File, in_short
from headrace._storage.files import Files
from headrace._storage.finding import Storage
from headrace._storage.paths import Paths
from headrace._storage.sequential import head_of
from headrace._storage.transfers import Transfer

_SHARE_OF_FREE_MEMORY = 1 / 8
_GROUPS_FOR_AN_ESTIMATE = 8


class ParquetSource(ShardedSource):
    """Row groups are numbered through all files. In this class, `group` is such a number, and `shard` a file's."""

    def __init__(self, paths: Paths, storage: Storage) -> None:
        listings = storage.listings(paths)
        shards = storage.files_of(listings)
        files = Files(shards, 0, exact=True)
        self._readers = Readers(shards, files)
        transfers = [Transfer(partial(self._footer, file, shard)).start() for shard, file in enumerate(shards)]
        self._footers = [transfer.result() for transfer in transfers]

        self._stored = CommonSchema(shards, self._footers)
        columns = {file.path: names for file, names in zip(shards, self._stored.top_names, strict=True)}
        for listing in listings:
            require_one_table({path: columns[path] for path in listing.paths if path in columns})
        self._partitions = partitions_of(shards)
        self._leaves = dict(self._stored.leaves)
        for name, leaf in partition_leaves(self._partitions).items():
            self._leaves.setdefault(name, leaf)
        self.schema = {name: leaf.feature for name, leaf in self._leaves.items()}
        self.classes = self._stored.classes()

        group_counts = [footer.num_row_groups for footer in self._footers]
        self._groups = [(shard, number) for shard, count in enumerate(group_counts) for number in range(count)]
        """The shard of each row group, and its number there."""
        described = [self._footers[shard].row_group(number) for shard, number in self._groups]
        self._first_rows = offsets_from([group.num_rows for group in described])
        row_counts = np.diff(self._first_rows[offsets_from(group_counts)])
        super().__init__(f"read_parquet({in_short(shards)})", ShardTable(shards, row_counts), files)

        self._versions = [f"{file.key}{tuple(file.stamp())}" for file in shards]
        self._column_keys = {name: f"{name!r} {leaf.kind}" for name, leaf in self._leaves.items()}
        self._parts_by_schema: dict[int, dict[Path, list[int]]] = {}
        self._sizes: dict[str, tuple[int, int]] = {}
        self._estimates: dict[str, int] = {}
        budget = _SHARE_OF_FREE_MEMORY * memory_state()[0] / ranks_on_node()
        may_fit = sum(group.total_byte_size for group in described) <= budget
        self._in_memory = GroupsInMemory(len(self._groups), budget, may_fit)
        self._mapped = MappedGroups(files.cache_demand.is_local)

    def _footer(self, file: File, shard: int, transfer: Transfer) -> Any:
        try:
            return self._readers.open(shard).metadata
        except (pa.ArrowException, OSError) as error:
            if getattr(error, "errno", None):
                raise
            head = head_of(file)
            if not head.startswith(b"PAR1") and (advice := other_format(file, head)):
                raise ValueError(f"{file} is not Parquet. {advice}.") from None
            raise ValueError(f"{file} is damaged or not Parquet: {error}") from None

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

    def _parts(self, name: str, shard: int) -> list[int]:
        """The numbers of the stored columns that hold this one. There are none if the file lacks it."""
        if not self._stored.is_stored(name, shard):
            return []
        schema = self._stored.first_of_schema[shard]
        if schema not in self._parts_by_schema:
            with self._readers.borrowed(shard, self._footers[shard]) as reader:
                self._parts_by_schema[schema] = parts_by_path(reader)
        return self._parts_by_schema[schema].get(self._leaves[name].path, [])

    def _chunks(self, name: str, group: int) -> list[Any]:
        """What the footer says of each part of the column."""
        shard, number = self._groups[group]
        described = self._footers[shard].row_group(number)
        return [described.column(part) for part in self._parts(name, shard)]

    def _estimated_size(self, name: str) -> int:
        """Of the decoded column, from a few row groups."""
        if name not in self._estimates:
            groups = spread(len(self._groups), _GROUPS_FOR_AN_ESTIMATE)
            size = sum(decoded_size_of(chunk) for group in groups for chunk in self._chunks(name, group))
            rows = int((self._first_rows[groups + 1] - self._first_rows[groups]).sum())
            self._estimates[name] = size * self.length // max(rows, 1)
        return self._estimates[name]

    def _sizes_of(self, name: str) -> tuple[int, int]:
        """Of the column as it is stored, and as it is decoded."""
        if name not in self._sizes:
            chunks = [chunk for group in range(len(self._groups)) for chunk in self._chunks(name, group)]
            stored = sum(chunk.total_compressed_size for chunk in chunks)
            uncompressed = sum(chunk.total_uncompressed_size for chunk in chunks)
            self._sizes[name] = stored, max(uncompressed, self._estimated_size(name))
        return self._sizes[name]

    def cache_demand(self, columns: Sequence[str]) -> CacheDemand:
        memory = self._in_memory
        if not (memory.is_in_use and sum(map(self._estimated_size, columns)) <= memory.budget):
            decoded = sum(self._sizes_of(name)[1] for name in columns)
            return self._files.cache_demand._replace(size=decoded, unit=decoded / max(len(self._groups), 1))
        if self._files.are_in_place:
            return CacheDemand()
        # Downloads are needed only until they are decoded.
        stored = sum(self._sizes_of(name)[0] for name in columns)
        return CacheDemand(min(stored, self._files.limit / 4), is_local=False, is_here=False)

    def _key(self, name: str, group: int) -> str:
        shard, number = self._groups[group]
        return f"{self._versions[shard]} {number} {self._column_keys[name]}"

    def _is_decoded(self, name: str, group: int) -> bool:
        if self._in_memory.is_in_use:
            return self._in_memory.has(name, group)
        return self._mapped.has(self._key(name, group))

    def _ranges(self, ids: Array, columns: Sequence[str]) -> Ranges:
        """The chunks that are still to be decoded, as far as half of the cache holds them."""
        ranges = []
        for group in dict.fromkeys(self._group_of(ids).tolist()):
            shard, _ = self._groups[group]
            for name in columns:
                if self._stored.is_stored(name, shard) and not self._is_decoded(name, group):
                    ranges += [(shard, *extent_of(chunk)) for chunk in self._chunks(name, group)]
        shards, offsets, lengths = np.array(ranges, np.int64).reshape(-1, 3).T
        count = lengths.cumsum().searchsorted(self._files.limit // 2)
        return shards[:count], offsets[:count], lengths[:count]

    def start_downloads(self, request: Request, columns: Sequence[str], fits: bool) -> None:
        """What is decoded is kept, and not what was downloaded, so whole files are never fetched ahead."""
        if not self._files.are_in_place:
            super().start_downloads(request, columns, fits=False)

    def _decode(self, name: str, group: int) -> Any:
        shard, number = self._groups[group]
        footer, parts = self._footers[shard], self._parts(name, shard)

        def read(int96_unit: str) -> Any:
            with self._readers.borrowed(shard, footer, int96_unit) as reader:
                table = reader.read_row_group(number, column_indices=parts, use_threads=False)
            return leaf_array(table, self._leaves[name])

        array = read("ns")
        if any(footer.schema.column(part).physical_type == "INT96" for part in parts):
            # Nanoseconds wrap around outside the years 1677 to 2262. Microseconds do not, but are coarser.
            coarse = read("us")
            if not array.cast(coarse.type, safe=False).equals(coarse):
                return coarse
        return array

    def _filler(self, name: str, shard: int, count: int) -> Any:
        """Values for a file that does not store the column: those of its folder's name, or nulls."""
        kind, value = self._leaves[name].kind, self._partitions[shard].get(name)
        if value is None:
            return pa.nulls(count, kind)
        return pa.repeat(pa.scalar(value).cast(kind), count)

    def _whole_group(self, name: str, group: int) -> Any:
        shard, _ = self._groups[group]
        if self._stored.is_stored(name, shard):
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
        if not self._stored.is_stored(name, shard):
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
    except (pa.ArrowException, OSError) as error:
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
