"""Parquet files as one indexed source. The footers give the counts, and only the needed column chunks are read."""

import zlib
from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from headrace._core.columns import Column, Columns, rows_by_group
from headrace._core.errors import Origin, RowError, blaming_column, blaming_rows
from headrace._core.machine import memory_state, ranks_on_node
from headrace._core.memory import Array
from headrace._core.ragged import offsets_from
from headrace._order.request import Request
from headrace._sources.other_formats import other_format
from headrace._sources.parquet.arrow import column_of, leaf_array, objects_of
from headrace._sources.parquet.groups import DecodedGroups
from headrace._sources.parquet.leaves import OBJECT
from headrace._sources.parquet.schema import CommonSchema, partition_leaves
from headrace._sources.parquet.tables import require_one_table
from headrace._sources.partitions import partitions_of
from headrace._sources.sampling import digest
from headrace._sources.source import IndexedSource
from headrace._storage.demand import CacheDemand
from headrace._storage.file import in_short
from headrace._storage.files import Files
from headrace._storage.finding import Storage
from headrace._storage.paths import Paths
from headrace._storage.sequential import Reader, head_of
from headrace._storage.transfers import Transfer

_SHARE_OF_FREE_MEMORY = 1 / 8
# The columns of `_chunks`, after the start.
_STORED, _DECODED = 1, 2


class ParquetSource(IndexedSource):
    def __init__(self, paths: Paths, storage: Storage) -> None:
        listings = storage.listings(paths)
        self._shards = storage.files_of(listings)
        self._files = Files(self._shards, 0, exact=True)
        footers = [Transfer(lambda _, n=n: self._footer(n)).start() for n in range(len(self._shards))]  # type: ignore[misc]
        self._footers = [footer.result() for footer in footers]
        self._stored = CommonSchema(self._shards, self._footers)
        columns = {file.path: names for file, names in zip(self._shards, self._stored.top_names, strict=True)}
        for listing in listings:
            require_one_table({path: columns[path] for path in listing.paths if path in columns})
        self._partitions = partitions_of(self._shards)
        self._leaves = dict(self._stored.leaves)
        for name, leaf in partition_leaves(self._partitions).items():
            self._leaves.setdefault(name, leaf)
        self.schema = {name: leaf.feature for name, leaf in self._leaves.items()}
        self.classes = self._stored.classes()

        self._groups = [(n, group) for n, footer in enumerate(self._footers) for group in range(footer.num_row_groups)]
        self._first_rows = offsets_from([self._footers[n].row_group(group).num_rows for n, group in self._groups])
        self.length = int(self._first_rows[-1])
        self._versions = [f"{file.key}{tuple(file.stamp())}" for file in self._shards]
        self._column_keys = {name: f"{name!r} {leaf.kind}" for name, leaf in self._leaves.items()}
        self._chunks_of: dict[str, list[Array]] = {}
        self._totals: dict[str, Array] = {}
        decoded = sum(self._footers[n].row_group(group).total_byte_size for n, group in self._groups)
        in_memory = decoded <= _SHARE_OF_FREE_MEMORY * memory_state()[0] / ranks_on_node()
        self._decoded = DecodedGroups(in_memory, self._files.cache_demand.is_local)

    def _open(self, number: int, footer: Any = None, int96_unit: str = "ns") -> Any:
        return pyarrow.parquet.ParquetFile(
            Reader(self._files, number, self._shards[number].size),
            metadata=footer,
            pre_buffer=False,
            page_checksum_verification=True,
            coerce_int96_timestamp_unit=int96_unit,
        )

    def _footer(self, number: int) -> Any:
        try:
            return self._open(number).metadata
        except (pa.ArrowException, OSError) as error:
            if getattr(error, "errno", None):
                raise
            file = self._shards[number]
            head = head_of(file)
            advice = None if head.startswith(b"PAR1") else other_format(file, head)
            raise ValueError(f"{file} is damaged or not Parquet: {advice or error}") from None

    @cached_property
    def fingerprint(self) -> str:  # type: ignore[override]
        """Partition columns are left out, as saved states were made without them."""
        sizes = (f"{file.size}" for file in self._shards)
        return digest([*self._stored.leaves, f"{zlib.crc32(self._first_rows.data)}", *sizes])

    def __str__(self) -> str:
        return f"read_parquet({in_short(self._shards)})"

    def _group_of(self, ids: Array) -> Array:
        return self._first_rows.searchsorted(ids, side="right") - 1

    def origin(self, record: int) -> Origin:
        index = int(self._group_of(np.array(record)))
        number, group = self._groups[index]
        return Origin(str(self), record - int(self._first_rows[index - group]), str(self._shards[number]))

    def cache_key(self) -> str:
        return f"{super().cache_key()} {self._versions}"

    def stamps(self, request: Request, columns: Sequence[str]) -> Array:
        return request.positions

    def _parts(self, name: str, number: int) -> list[int]:
        """The numbers of the stored columns that hold this one. There are none if the file lacks it."""
        if not self._stored.is_stored(name, number):
            return []
        path = self._leaves[name].path
        stored = self._open(number, self._footers[number]).reader.column_paths
        return [index for index, parts in enumerate(stored) if tuple(parts[: len(path)]) == path]

    def _chunks(self, name: str) -> list[Array]:
        """For each row group, a row for each part: where it starts, and its stored and decoded sizes."""
        if name not in self._chunks_of:
            parts = [self._parts(name, number) for number in range(len(self._shards))]
            groups = ([*map(self._footers[n].row_group(group).column, parts[n])] for n, group in self._groups)
            self._chunks_of[name] = [np.array([*map(_extent, chunks)], np.int64).reshape(-1, 3) for chunks in groups]
        return self._chunks_of[name]

    def cache_demand(self, columns: Sequence[str]) -> CacheDemand:
        if self._decoded.in_memory and self._files.are_in_place:
            return CacheDemand()
        for name in set(columns) - self._totals.keys():
            self._totals[name] = sum((chunks.sum(axis=0) for chunks in self._chunks(name)), np.zeros(3))
        sizes = sum((self._totals[name] for name in columns), np.zeros(3))
        if self._decoded.in_memory:  # Downloads are needed only until they are decoded.
            return CacheDemand(min(sizes[_STORED], self._files.limit / 4), is_local=False, is_here=False)
        return self._files.cache_demand._replace(size=sizes[_DECODED], unit=sizes[_DECODED] / max(len(self._groups), 1))

    def _key(self, name: str, index: int) -> str:
        number, group = self._groups[index]
        return f"{self._versions[number]} {group} {self._column_keys[name]}"

    def start_downloads(self, request: Request, columns: Sequence[str], fits: bool) -> None:
        if self._files.are_in_place:
            return
        indices = dict.fromkeys(self._group_of(request.positions).tolist())
        wanted = [
            (name, index) for index in indices for name in columns if not self._decoded.has(self._key(name, index))
        ]
        ranges = [(self._groups[i][0], *chunk[:_DECODED]) for name, i in wanted for chunk in self._chunks(name)[i]]
        files, offsets, lengths = np.array(ranges, np.int64).reshape(-1, 3).T
        count = lengths.cumsum().searchsorted(self._files.limit // 2)
        self._files.start_downloads(files[:count], offsets[:count], lengths[:count], request.stopped, False)

    def _decode(self, name: str, index: int) -> Any:
        number, group = self._groups[index]
        footer, parts = self._footers[number], self._parts(name, number)

        def read(int96_unit: str) -> Any:
            reader = self._open(number, footer, int96_unit).reader
            return leaf_array(reader.read_row_group(group, column_indices=parts, use_threads=False), self._leaves[name])

        array = read("ns")
        if any(footer.schema.column(part).physical_type == "INT96" for part in parts):
            # Nanoseconds wrap around outside the years 1677 to 2262. Microseconds do not, but are coarser.
            coarse = read("us")
            if not array.cast(coarse.type, safe=False).equals(coarse):
                return coarse
        return array

    def fetch(self, request: Request, columns: Sequence[str]) -> Columns:
        indices = self._group_of(request.positions)
        order, groups = rows_by_group(indices)
        within, back = pa.array((request.positions - self._first_rows[indices])[order]), pa.array(order.argsort())
        fetched = {}
        for name in columns:
            parts, done = [], 0
            with blaming_column(name):
                for rows in groups:
                    request.raise_if_stopped()
                    parts.append(self._rows(name, int(indices[rows[0]]), within[done : done + len(rows)], rows[0]))
                    done += len(rows)
                if self.schema[name] == OBJECT:
                    fetched[name] = _objects_in_order(parts, groups)
                else:
                    array = parts[0] if len(parts) == 1 else pa.concat_arrays(parts).take(back)
                    fetched[name] = column_of(array, self._leaves[name], request.memory)
        return fetched

    def _rows(self, name: str, index: int, within: Any, row: int) -> Any:
        """Some rows of one row group. `row` is the one to blame."""
        number = self._groups[index][0]
        if self._stored.is_stored(name, number):
            return self._group(name, index, row).take(within)
        kind, value = self._leaves[name].kind, self._partitions[number].get(name)
        if value is None:
            return pa.nulls(len(within), kind)
        return pa.repeat(pa.scalar(value).cast(kind), len(within))

    def _group(self, name: str, index: int, row: int) -> Any:
        try:
            return self._decoded.get(self._key(name, index), partial(self._decode, name, index))
        except (pa.ArrowException, OSError) as error:
            is_io = getattr(error, "errno", None)
            raise RowError(row, error if is_io else f"its row group is damaged: {error}") from None


def _objects_in_order(parts: list[Any], groups: list[Array]) -> Column:
    """Each part is converted alone, as their types may differ: in a time's unit, or in a struct's fields."""
    objects: dict[int, Any] = {}
    for part, rows in zip(parts, groups, strict=True):
        with blaming_rows(rows):
            objects.update(zip(rows.tolist(), objects_of(part), strict=True))
    return [objects[row] for row in range(len(objects))]


def _extent(chunk: Any) -> tuple[int, int, int]:
    start = min(chunk.data_page_offset, chunk.dictionary_page_offset or chunk.data_page_offset)
    return start, chunk.total_compressed_size, chunk.total_uncompressed_size
