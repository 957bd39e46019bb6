"""Parquet files as one indexed source. The footers give the counts, and only the needed column chunks are read."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from headrace._core.memory import Array
from headrace._order.request import Request
from headrace._sources.other_formats import other_format
from headrace._sources.parquet.arrow import leaf_array
from headrace._sources.parquet.chunks import Path, Readers, decoded_size_of, extent_of, parts_by_path
from headrace._sources.parquet.grouped import GroupedSource
from headrace._sources.parquet.schema import CommonSchema, NullStatistics, partition_leaves
from headrace._sources.parquet.tables import require_one_table
from headrace._sources.partitions import partitions_of
from headrace._sources.sampling import spread
from headrace._sources.sharded import Ranges
from headrace._storage.demand import CacheDemand
from headrace._storage.file import File, in_short
from headrace._storage.files import Files
from headrace._storage.finding import Storage
from headrace._storage.paths import Paths
from headrace._storage.sequential import head_of
from headrace._storage.transfers import Transfer

_GROUPS_FOR_AN_ESTIMATE = 8


class ParquetSource(GroupedSource):
    def __init__(self, paths: Paths, storage: Storage) -> None:
        listings = storage.listings(paths)
        shards = storage.files_of(listings)
        files = Files(shards, 0, exact=True)
        self._readers = Readers(shards, files)
        transfers = [Transfer(partial(self._footer, file, shard)).start() for shard, file in enumerate(shards)]
        self._footers = [transfer.result() for transfer in transfers]

        schemas = [footer.schema.to_arrow_schema() for footer in self._footers]
        self._stored = CommonSchema(shards, schemas, NullStatistics(self._footers).is_all_null)
        columns = {file.path: names for file, names in zip(shards, self._stored.top_names, strict=True)}
        for listing in listings:
            require_one_table({path: columns[path] for path in listing.paths if path in columns})
        self._partitions = partitions_of(shards)
        self._leaves = dict(self._stored.leaves)
        for name, leaf in partition_leaves(self._partitions).items():
            self._leaves.setdefault(name, leaf)
        self.schema = {name: leaf.feature for name, leaf in self._leaves.items()}
        self.classes = self._stored.classes()

        described = [[footer.row_group(number) for number in range(footer.num_row_groups)] for footer in self._footers]
        group_rows = [[group.num_rows for group in groups] for groups in described]
        decoded_bytes = sum(group.total_byte_size for groups in described for group in groups)
        super().__init__(f"read_parquet({in_short(shards)})", shards, files, group_rows, decoded_bytes)
        self._parts_by_schema: dict[int, dict[Path, list[int]]] = {}
        self._sizes: dict[str, tuple[int, int]] = {}
        self._estimates: dict[str, int] = {}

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

    def _partition_value(self, name: str, shard: int) -> Any:
        return self._partitions[shard].get(name)
