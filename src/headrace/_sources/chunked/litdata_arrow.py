"""LitData's chunks that are Arrow tables, as it writes dicts of plain values. Columns are kept as Parquet's are."""

import struct
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute

from headrace._core.memory import Array
from headrace._sources.chunked.litdata_index import ARROW_SIGNATURE, LitDataIndex
from headrace._sources.chunked.unpacking import table_bytes
from headrace._sources.parquet.grouped import DamagedGroup, GroupedSource
from headrace._sources.parquet.leaves import OBJECT, leaves_of
from headrace._sources.sharded import Ranges
from headrace._storage.demand import CacheDemand
from headrace._storage.files import Files

_TRAILER = struct.Struct(f"<I{len(ARROW_SIGNATURE)}s")
"""The size of the table before it, and the signature."""
_SCALARS = {"str": pa.string(), "bytes": pa.binary(), "int": pa.int64(), "float": pa.float64(), "bool": pa.bool_()}


class ArrowChunks(GroupedSource):
    """Each chunk is one group of rows."""

    def __init__(self, index: LitDataIndex) -> None:
        shards = [chunk.file for chunk in index.chunks]
        _require_only_tables(index)
        # Each chunk's table has the types of its own values. Those of the index hold for all chunks.
        with index.folder.parsing("LitData"):
            fields = [pa.field(name, _arrow_type(described)) for name, described in index.types.items()]
            self._leaves = {name: leaf for field in fields for name, leaf in leaves_of(field)}
        self._counts = index.counts
        self._sizes = np.array([file.size for file in shards])
        group_rows = [[count] for count in index.counts]
        super().__init__(index.name, shards, Files(shards, 0), group_rows, int(self._sizes.sum()))
        self.schema = {name: leaf.feature for name, leaf in self._leaves.items()}
        self.fingerprint = index.fingerprint
        self._damage: dict[tuple[str, int], str] = {}

    def _is_stored(self, name: str, shard: int) -> bool:
        """Only the chunk itself tells, so `_decode` gives the nulls of one that lacks the column."""
        return True

    def _ranges(self, ids: Array, columns: Sequence[str]) -> Ranges:
        """The chunks that are still to be decoded, as far as half of the cache holds them."""
        needed = dict.fromkeys(self._table.shard_of(ids).tolist())
        lacking = [shard for shard in needed if not all(self._is_decoded(name, shard) for name in columns)]
        shards = np.array(lacking, np.int64)
        shards = shards[: self._sizes[shards].cumsum().searchsorted(self._files.limit // 2)]
        return shards, np.zeros_like(shards), self._sizes[shards]

    def cache_demand(self, columns: Sequence[str]) -> CacheDemand:
        if self._in_memory.is_in_use:
            return self._files.cache_demand
        return self._files.cache_demand._replace(size=float(self._sizes.sum()), unit=float(self._sizes.mean()))

    def _decode(self, name: str, group: int) -> Any:
        """Damage is remembered, or each record of a damaged chunk would read the chunk again."""
        if (name, group) not in self._damage:
            try:
                return self._column(name, group)
            except (pa.ArrowException, OSError, ValueError) as error:
                if getattr(error, "errno", None):
                    raise
                self._damage[name, group] = str(error)
        raise DamagedGroup(self._damage[name, group])

    def _column(self, name: str, shard: int) -> Any:
        leaf, count = self._leaves[name], self._counts[shard]
        values = _values_at(self._table_bytes(shard), leaf.path)
        if values is None:
            return pa.nulls(count, leaf.kind)
        if len(values) != count:
            raise ValueError(f"it holds {len(values):,} records, but index.json says {count:,}")
        if leaf.feature != OBJECT:
            values = values.cast(leaf.kind)
        return pa.concat_arrays(values.chunks)  # A copy, so the other columns of the chunk are not held with it.

    def _table_bytes(self, shard: int) -> Any:
        file = self.shards[shard]
        size, _ = _TRAILER.unpack(self._files.read_bytes(shard, file.size - _TRAILER.size, _TRAILER.size).tobytes())
        start = file.size - _TRAILER.size - size
        if start < 0:
            raise ValueError("its table is longer than the file")
        return pa.py_buffer(self._files.read_bytes(shard, start, size))


def _require_only_tables(index: LitDataIndex) -> None:
    for chunk, count in zip(index.chunks, index.counts, strict=True):
        if not chunk.is_arrow:
            raise ValueError(
                f"{chunk.file} does not end with an Arrow table, unlike other chunks of its folder. It is truncated, "
                "or a field changes its type from sample to sample, which is not supported."
            )
        if table_bytes(count) + _TRAILER.size > chunk.file.size:
            raise ValueError(f"{chunk.file} is too short for the {count:,} records that index.json says it has.")


def _arrow_type(described: Any) -> Any:
    """Null stands for whatever the index does not describe further, which is read as objects."""
    kind = described if isinstance(described, str) else described["type"]
    if kind == "list":
        return pa.list_(_arrow_type(described["value"]))
    if kind == "struct" and described["fields"]:
        return pa.struct({name: _arrow_type(field) for name, field in described["fields"].items()})
    return _SCALARS.get(kind, pa.null())


def _values_at(table_bytes: Any, path: tuple[str, ...]) -> Any:
    """Inflates only the column that is asked for. None if no sample of the chunk has it."""
    is_file = table_bytes[:6].to_pybytes() == b"ARROW1"
    open_table = pa.ipc.open_file if is_file else pa.ipc.open_stream
    number = open_table(table_bytes).schema.get_field_index(path[0])
    if number < 0:
        return None
    options = pa.ipc.IpcReadOptions(included_fields=[number], use_threads=False)
    values = open_table(table_bytes, options=options).read_all().column(0)
    values.validate(full=True)  # Arrow's reader trusts the offsets in a file.
    for key in path[1:]:
        if not pa.types.is_struct(values.type) or values.type.get_field_index(key) < 0:
            return None
        values = pyarrow.compute.struct_field(values, [key])
    return values
