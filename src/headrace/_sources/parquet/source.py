"""Parquet files as one indexed source. The footers give the counts, and only the needed column chunks are read."""

import json
import zlib
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from headrace._columns import Columns, rows_by_group
from headrace._errors import Origin, RowError, blaming_column
from headrace._machine import memory_state, ranks_on_node
from headrace._memory import Array
from headrace._order.request import Request
from headrace._ragged import offsets_from
from headrace._sources.parquet.arrow import Leaf, column_of, leaf_array, leaves_of
from headrace._sources.parquet.groups import DecodedGroups
from headrace._sources.sampling import digest
from headrace._sources.source import BuiltInSource
from headrace._storage.file import in_short
from headrace._storage.files import Files
from headrace._storage.finding import Storage
from headrace._storage.load import Load
from headrace._storage.paths import Paths
from headrace._storage.sequential import Reader
from headrace._storage.transfers import Transfer

_SHARE_OF_FREE_MEMORY = 1 / 8
# The columns of `_chunks`, after the start.
_STORED, _DECODED = 1, 2


class ParquetSource(BuiltInSource):
    def __init__(self, paths: Paths, storage: Storage) -> None:
        self._shards = storage.shards(paths)
        self._files = Files(self._shards, 0, exact=True)
        footers = [Transfer(lambda _, n=n: self._footer(n)).start() for n in range(len(self._shards))]  # type: ignore[misc]
        self._footers = [footer.result() for footer in footers]
        self._leaves = self._common_leaves()
        self.schema = {name: leaf.feature for name, leaf in self._leaves.items()}
        self.classes, *others = (_classes(footer.schema.to_arrow_schema()) for footer in self._footers)
        if odd := [file for file, classes in zip(self._shards[1:], others, strict=True) if classes != self.classes]:
            raise ValueError(f"{self._shards[0]} and {odd[0]} have different classes, so their labels cannot be mixed.")

        self._groups = [(n, group) for n, footer in enumerate(self._footers) for group in range(footer.num_row_groups)]
        self._first_rows = offsets_from([self._footers[n].row_group(group).num_rows for n, group in self._groups])
        self.length = int(self._first_rows[-1])
        self._versions = [f"{file.key}{tuple(file.stamp())}" for file in self._shards]
        self._chunks_of: dict[str, list[Array]] = {}
        self._totals: dict[str, Array] = {}
        decoded = sum(self._footers[n].row_group(group).total_byte_size for n, group in self._groups)
        in_memory = decoded <= _SHARE_OF_FREE_MEMORY * memory_state()[0] / ranks_on_node()
        self._decoded = DecodedGroups(in_memory, self._files.load.is_local)

    def _open(self, number: int, footer: Any = None) -> Any:
        reader = Reader(self._files, number, self._shards[number].size)
        return pyarrow.parquet.ParquetFile(reader, metadata=footer, pre_buffer=False, page_checksum_verification=True)

    def _footer(self, number: int) -> Any:
        try:
            return self._open(number).metadata
        except (pa.ArrowException, OSError) as error:
            if getattr(error, "errno", None):
                raise
            raise ValueError(f"{self._shards[number]} is damaged or not Parquet: {error}") from None

    def _common_leaves(self) -> dict[str, Leaf]:
        schemas = [footer.schema.to_arrow_schema() for footer in self._footers]
        if len(set(schemas[0].names)) < len(schemas[0].names):
            raise ValueError(f"{self._shards[0]} has two columns with one name: {schemas[0].names}.")
        each = [dict(leaf for f in schema for leaf in leaves_of(f.name, f.type, (f.name,))) for schema in schemas]
        for file, leaves in zip(self._shards, each, strict=True):
            if differing := sorted(name for name in {*leaves, *each[0]} if leaves.get(name) != each[0].get(name)):
                raise ValueError(f"{self._shards[0]} and {file} differ in the columns {differing}.")
        return each[0]

    @cached_property
    def fingerprint(self) -> str:  # type: ignore[override]
        return digest(
            [*self.schema, f"{zlib.crc32(self._first_rows.data)}", *(f"{file.size}" for file in self._shards)]
        )

    def __str__(self) -> str:
        return f"read_parquet({in_short(self._shards)})"

    def _group_of(self, ids: Array) -> Array:
        return self._first_rows.searchsorted(ids, side="right") - 1

    def _origin(self, record: int) -> Origin:
        index = int(self._group_of(np.array(record)))
        number, group = self._groups[index]
        return Origin(str(self), record - int(self._first_rows[index - group]), str(self._shards[number]))

    def _cache_key(self) -> str:
        return f"{super()._cache_key()} {self._versions}"

    def _stamps(self, request: Request, columns: Sequence[str]) -> Array:
        return request.positions

    def _parts(self, name: str, number: int) -> list[int]:
        """The numbers of the stored columns that hold this one."""
        path = self._leaves[name].path
        stored = self._open(number, self._footers[number]).reader.column_paths
        return [index for index, parts in enumerate(stored) if tuple(parts[: len(path)]) == path]

    def _chunks(self, name: str) -> list[Array]:
        """For each row group, a row for each part: where it starts, and its stored and decoded sizes."""
        if name not in self._chunks_of:
            parts = [self._parts(name, number) for number in range(len(self._shards))]
            groups = ([*map(self._footers[n].row_group(group).column, parts[n])] for n, group in self._groups)
            self._chunks_of[name] = [np.array([*map(_extent, chunks)]).reshape(-1, 3) for chunks in groups]
        return self._chunks_of[name]

    def _load(self, columns: Sequence[str]) -> Load:
        if self._decoded.in_memory and self._files.are_in_place:
            return Load()
        for name in set(columns) - self._totals.keys():
            self._totals[name] = sum((chunks.sum(axis=0) for chunks in self._chunks(name)), np.zeros(3))
        sizes = sum((self._totals[name] for name in columns), np.zeros(3))
        if self._decoded.in_memory:  # Downloads are needed only until they are decoded.
            return Load(min(sizes[_STORED], self._files.limit / 4), is_local=False, is_here=False)
        return self._files.load._replace(size=sizes[_DECODED], unit=sizes[_DECODED] / max(len(self._groups), 1))

    def _key(self, name: str, index: int) -> str:
        number, group = self._groups[index]
        return f"{self._versions[number]} {group} {name!r}"

    def _foresee(self, request: Request, columns: Sequence[str], fits: bool) -> None:
        if self._files.are_in_place:
            return
        indices = dict.fromkeys(self._group_of(request.positions).tolist())
        wanted = [
            (name, index) for index in indices for name in columns if not self._decoded.has(self._key(name, index))
        ]
        ranges = [(self._groups[i][0], *chunk[:_DECODED]) for name, i in wanted for chunk in self._chunks(name)[i]]
        files, offsets, lengths = np.array(ranges, np.int64).reshape(-1, 3).T
        count = lengths.cumsum().searchsorted(self._files.limit // 2)
        self._files.foresee(files[:count], offsets[:count], lengths[:count], request.stopped, False)

    def _decode(self, name: str, index: int) -> Any:
        number, group = self._groups[index]
        reader = self._open(number, self._footers[number]).reader
        table = reader.read_row_group(group, column_indices=self._parts(name, number), use_threads=False)
        return leaf_array(table, self._leaves[name])

    def _fetch(self, request: Request, columns: Sequence[str]) -> Columns:
        indices = self._group_of(request.positions)
        order, groups = rows_by_group(indices)
        within, back = pa.array((request.positions - self._first_rows[indices])[order]), pa.array(order.argsort())
        fetched = {}
        for name in columns:
            parts, done = [], 0
            with blaming_column(name):
                for rows in groups:
                    request.raise_if_stopped()
                    parts.append(
                        self._group(name, int(indices[rows[0]]), rows[0]).take(within[done : done + len(rows)])
                    )
                    done += len(rows)
                array = parts[0] if len(parts) == 1 else pa.concat_arrays(parts).take(back)
                fetched[name] = column_of(array, self.schema[name], request.memory)
        return fetched

    def _group(self, name: str, index: int, row: int) -> Any:
        try:
            return self._decoded.get(self._key(name, index), partial(self._decode, name, index))
        except (pa.ArrowException, OSError) as error:
            is_io = getattr(error, "errno", None)
            raise RowError(row, error if is_io else f"its row group is damaged: {error}") from None


def _extent(chunk: Any) -> tuple[int, int, int]:
    start = min(chunk.data_page_offset, chunk.dictionary_page_offset or chunk.data_page_offset)
    return start, chunk.total_compressed_size, chunk.total_uncompressed_size


def _classes(schema: Any) -> list[str] | None:
    """Hugging Face's names for the column `label`, or for its only column of classes."""
    with suppress(KeyError, TypeError, ValueError, AttributeError):
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        named = {
            name: f["names"] for name, f in features.items() if isinstance(f, dict) and f.get("_type") == "ClassLabel"
        }
        return named.get("label") or (named.popitem()[1] if len(named) == 1 else None)
    return None
