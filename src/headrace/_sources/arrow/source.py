"""Arrow's IPC files and streams as one indexed source. A record batch is a row group."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute

from headrace._core.columns import Column, Columns
from headrace._core.errors import blaming_column
from headrace._core.memory import Array
from headrace._core.schema import Feature, is_numeric
from headrace._order.request import Request
from headrace._sources.arrow.flatbuffers import DamagedMetadata
from headrace._sources.arrow.layout import Layout, Node, nodes_of, storage_of
from headrace._sources.arrow.messages import Contents, contents_of
from headrace._sources.arrow.picking import Picker, Spans, can_be_picked
from headrace._sources.arrow.refusals import refusal_of, without_refused_fields
from headrace._sources.arrow.whole import Dictionaries, whole_array
from headrace._sources.parquet.arrow import column_of, leaf_array
from headrace._sources.parquet.grouped import GroupedSource
from headrace._sources.parquet.leaves import Leaf
from headrace._sources.parquet.schema import CommonSchema
from headrace._sources.refused import REFUSED_FEATURE
from headrace._sources.sharded import Ranges
from headrace._storage.demand import CacheDemand
from headrace._storage.file import File, in_short
from headrace._storage.files import Files
from headrace._storage.transfers import Transfer

# What a column is taken to grow by when it is inflated, until it has been.
_ASSUMED_RATIO = 3
# Reading ahead brings a whole batch of a column if at least this share of its rows is needed.
_DENSE_SHARE = 1 / 8


class _Series:
    """Files that have one schema. Their batches are numbered through."""

    def __init__(self, shards: Sequence[File], contents: Sequence[Contents]) -> None:
        self.columns = {node.name: node for node in nodes_of(contents[0].schema)}
        nodes = list(self.columns.values())
        try:
            self.layout = Layout(nodes, [batch for content in contents for batch in content.batches])
        except DamagedMetadata as error:
            if len(shards) == 1:
                raise ValueError(f"{shards[0]} is damaged: {error}.") from None
            for shard, content in zip(shards, contents, strict=True):
                _Series([shard], [content])  # It names the file.
            raise

    def nodes_along(self, path: Sequence[str]) -> list[Node]:
        """From a column down to a field of its structs. It ends early at a dictionary, which holds the rest."""
        nodes = [self.columns[path[0]]]
        for name in path[1:]:
            if pa.types.is_struct(nodes[-1].kind):
                nodes.append(nodes[-1].child(name))
        return nodes


class ArrowSource(GroupedSource):
    """Rows are picked out of the files where they can be. Other columns are decoded by batch, as Parquet's are.

    Args:
        classes: Counts before what the files' own metadata says.
    """

    def __init__(self, shards: Sequence[File], classes: Sequence[str] | None = None) -> None:
        scanned = Files(shards, 0, exact=True)
        transfers = [Transfer(partial(_scan, file, scanned, shard)).start() for shard, file in enumerate(shards)]
        contents: list[Contents] = [transfer.result() for transfer in transfers]
        group_rows = [[batch.rows for batch in content.batches] for content in contents]

        schemas = [without_refused_fields(content.schema) for content in contents]
        self._stored = CommonSchema(shards, schemas, partial(_is_all_null, contents))
        self._place_batches(shards, contents)
        self._leaves = {name: leaf._replace(kind=storage_of(leaf.kind)) for name, leaf in self._stored.leaves.items()}
        fields = [field for content in contents for field in content.schema]
        self.refused = {field.name: reason for field in fields if (reason := refusal_of(field))}
        self._add_paths_of_absent_media()
        self.schema = {name: leaf.feature for name, leaf in self._leaves.items()}
        self.schema |= dict.fromkeys(self.refused, REFUSED_FEATURE)
        self.classes = classes or self._stored.classes()

        files = Files(shards, sum(map(sum, group_rows)))
        super().__init__(f"read_arrow({in_short(shards)})", shards, files, group_rows, decoded_bytes=0)
        self._shard_of_group = np.array([shard for shard, _ in self._groups], np.int64)
        self._picked = {name for name in self._leaves if self._can_pick(name)}
        self._stored_sizes: dict[str, int] = {}

    def _place_batches(self, shards: Sequence[File], contents: Sequence[Contents]) -> None:
        """Sorts the files into series, and notes what reading a batch needs to know."""
        members_by_first: dict[int, list[int]] = {}
        for shard, content in enumerate(contents):
            same = (first for first in members_by_first if contents[first].schema.equals(content.schema))
            members_by_first.setdefault(next(same, shard), []).append(shard)

        self._series: list[_Series] = []
        self._place_of_shard: dict[int, tuple[_Series, int]] = {}
        """Its series, and the number of its first batch there."""
        self._dictionaries: dict[int, Dictionaries] = {}
        for members in members_by_first.values():
            series = _Series([shards[shard] for shard in members], [contents[shard] for shard in members])
            self._series.append(series)
            first_batch = 0
            for shard in members:
                content = contents[shard]
                self._place_of_shard[shard] = series, first_batch
                first_batch += len(content.batches)
                columns = list(series.columns.values())
                self._dictionaries[shard] = Dictionaries(columns, content.dictionary_ids, content.dictionaries)
        self._dictionary_counts = [batch.dictionaries_before for content in contents for batch in content.batches]

    def _add_paths_of_absent_media(self) -> None:
        """Hugging Face's cache may hold only the path of an image or a sound. Those paths become a column."""
        self._media_of_paths: dict[str, str] = {}
        for name, leaf in list(self._leaves.items()):
            is_media = leaf.feature == Feature(bytes) and "/".join(leaf.path) != name
            if not is_media or len(self._series) > 1:
                continue
            [series] = self._series
            if series.layout.has_nulls[series.nodes_along(leaf.path)[-1].number]:
                self._leaves[f"{name}/path"] = Leaf((*leaf.path[:-1], "path"), Feature(str), pa.large_string())
                self._media_of_paths[f"{name}/path"] = name

    def _can_pick(self, name: str) -> bool:
        if len(self._series) > 1:
            return False
        [series] = self._series
        is_compressed = any(series.layout.codecs)
        return not is_compressed and can_be_picked(series.nodes_along(self._leaves[name].path)[-1])

    def _is_stored(self, name: str, shard: int) -> bool:
        return self._stored.is_stored(self._media_of_paths.get(name, name), shard)

    def first_record_of(self, shard: int) -> int:
        """After the last shard, it is the number of all records."""
        return int(self._table.first_records[shard])

    def fetch(self, request: Request, columns: Sequence[str]) -> Columns:
        self.require_readable(columns)
        fetched = super().fetch(request, [name for name in columns if name not in self._picked])
        if picked := [name for name in columns if name in self._picked]:
            batches = self._group_of(request.positions)
            spans = Spans(request.positions - self._first_rows[batches], np.ones_like(batches))
            picker = Picker(self._series[0].layout, self._files, self._shard_of_group[batches], batches, request)
            for name in picked:
                with blaming_column(name):
                    fetched[name] = self._pick(name, picker, spans, request)
        return {name: fetched[name] for name in columns}

    def _pick(self, name: str, picker: Picker, spans: Spans, request: Request) -> Column:
        leaf = self._leaves[name]
        [series] = self._series
        *parents, node = series.nodes_along(leaf.path)
        is_one_number = is_numeric(leaf.feature) and leaf.feature.shape == () and leaf.feature.dtype.kind != "b"
        if is_one_number and not parents and not series.layout.has_nulls[node.number]:
            return picker.numbers(node, spans, leaf.feature.dtype)
        return column_of(picker.field(parents, node, spans), leaf, request.memory)

    def _decode(self, name: str, group: int) -> Any:
        shard, number = self._groups[group]
        series, first_batch = self._place_of_shard[shard]
        leaf = self._leaves[name]
        read = partial(self._files.read_bytes, shard)
        dictionary_of = partial(self._dictionaries[shard].values, count=self._dictionary_counts[group], read=read)
        array = whole_array(series.layout, series.columns[leaf.path[0]], first_batch + number, read, dictionary_of)
        if pa.types.is_dictionary(array.type):
            array = _spelled_out(array)
        return leaf_array(pa.table([array], names=[leaf.path[0]]), leaf)

    def _extents(self, name: str, groups: Array) -> Ranges:
        """Where the column lies in these batches."""
        ranges = [np.empty((3, 0), np.int64)]
        shards = self._shard_of_group[groups]
        for shard in np.unique(shards).tolist():
            if self._is_stored(name, shard):
                series, first_batch = self._place_of_shard[shard]
                own_groups = groups[shards == shard]
                batches = first_batch + own_groups - self._shard_of_group.searchsorted(shard)
                starts, lengths = series.layout.extents(series.columns[self._leaves[name].path[0]], batches)
                ranges.append(np.stack([np.full_like(starts, shard), starts, lengths]))
        shards, starts, lengths = np.concatenate(ranges, axis=1)
        return shards, starts, lengths

    def _stored_size(self, name: str) -> int:
        if name not in self._stored_sizes:
            _, _, lengths = self._extents(name, np.arange(len(self._groups)))
            self._stored_sizes[name] = int(lengths.sum())
        return self._stored_sizes[name]

    def cache_demand(self, columns: Sequence[str]) -> CacheDemand:
        demand = super().cache_demand(columns)
        decoded = [name for name in columns if name in self._leaves and name not in self._picked]
        size = _ASSUMED_RATIO * sum(map(self._stored_size, decoded))
        if not decoded or (self._in_memory.is_in_use and size <= self._in_memory.budget):
            return demand
        return demand.plus(CacheDemand(size, unit=size / max(len(self._groups), 1)))

    def _ranges(self, ids: Array, columns: Sequence[str], fits: bool = True) -> Ranges:
        """Whole batches of the columns, as only reading a row's offsets would tell where in them the row lies."""
        groups, counts = np.unique(self._group_of(ids), return_counts=True)
        is_dense = counts >= _DENSE_SHARE * (self._first_rows[groups + 1] - self._first_rows[groups])
        ranges = [np.empty((3, 0), np.int64)]
        for name in self._leaves.keys() & columns:
            if name in self._picked:
                needed = groups if fits else groups[is_dense]
            else:
                needed = groups[[not self._is_decoded(name, group) for group in groups.tolist()]]
            ranges.append(np.stack(self._extents(name, needed)))
        shards, starts, lengths = np.concatenate(ranges, axis=1)
        count = len(lengths) if fits else lengths.cumsum().searchsorted(self._files.limit // 2)
        return shards[:count], starts[:count], lengths[:count]

    def start_downloads(self, request: Request, columns: Sequence[str], fits: bool) -> None:
        if not self._files.is_all_here:
            self._files.start_downloads(*self._ranges(request.positions, columns, fits), request.stopped, fits)


def _scan(file: File, files: Files, shard: int, transfer: Transfer) -> Contents:
    contents = contents_of(file, files, shard)
    if len(set(contents.schema.names)) < len(contents.schema.names):
        raise ValueError(f"{file} has two columns with one name: {contents.schema.names}.")
    return contents


def _is_all_null(contents: Sequence[Contents], shard: int, leaf: Leaf) -> bool:
    [column] = [node for node in nodes_of(contents[shard].schema) if node.name == leaf.path[0]]
    described = (batch.nodes[column.number : column.number + 1] for batch in contents[shard].batches)
    return all(length == null_count for nodes in described for length, null_count in nodes)


def _spelled_out(array: Any) -> Any:
    """With wide offsets, as the repeated values may pass 2 GiB. pyarrow cannot take from an array of views."""
    values = array.dictionary
    if values.type in (pa.string(), pa.string_view()):
        values = values.cast(pa.large_string())
    elif values.type in (pa.binary(), pa.binary_view()):
        values = values.cast(pa.large_binary())
    return values.take(array.indices)
