"""LitData's chunks of samples, and of tokens."""

from collections.abc import Sequence

import numpy as np

from headrace._core.blobs import Blobs
from headrace._core.columns import Columns
from headrace._core.errors import RowError
from headrace._core.extras import needing_extra
from headrace._core.memory import Array
from headrace._core.ragged import Ragged
from headrace._core.schema import Feature
from headrace._order.request import Request, request_for
from headrace._sources.chunked import fields
from headrace._sources.chunked.folder import IndexedFolder, Unsupported
from headrace._sources.chunked.litdata_index import LitDataIndex
from headrace._sources.chunked.litdata_values import field_of, vector_dtype
from headrace._sources.chunked.offsets import OffsetTables
from headrace._sources.chunked.source import ChunkedSource, fingerprint_of
from headrace._sources.chunked.unpacking import inflated_record, table_bytes
from headrace._sources.sharded import Ranges, ShardedSource, ShardTable
from headrace._storage.compression import zstandard_package
from headrace._storage.files import Files

_TOKENS = "tokens"
_SURVEYED_RECORDS = 16


def litdata_source(folder: IndexedFolder, block_size: int | None) -> ShardedSource:
    index = LitDataIndex(folder)
    if index.holds_tokens:
        return Documents(index) if block_size is None else TokenBlocks(index, block_size)
    if block_size is not None:
        raise ValueError(f"block_size is for data that was written with TokensLoader, and {folder.file} was not.")
    if not any(chunk.is_arrow for chunk in index.chunks):
        return Samples(index)
    with needing_extra("litdata", f"Reading the Arrow tables of {folder.file}"):
        from headrace._sources.chunked.litdata_arrow import ArrowChunks
    return ArrowChunks(index)


def _tables_of(index: LitDataIndex) -> OffsetTables:
    return OffsetTables([chunk.file for chunk in index.chunks], [chunk.plain for chunk in index.chunks], index.counts)


class Samples(ChunkedSource):
    def __init__(self, index: LitDataIndex) -> None:
        with index.folder.parsing("LitData"):
            if len(set(index.columns)) < len(index.columns) or not index.columns:
                raise Unsupported(f"each field needs a name of its own, but theirs are {index.columns!s:.200}.")
            serializers = dict(zip(index.columns, index.serializers, strict=True))
            types = dict(zip(index.columns, map(index.type_at, index.paths_in_sample), strict=True))
            described = {name: field_of(serializers[name], types[name]) for name in index.columns}
        super().__init__(index.name, _tables_of(index), described, [None] * len(described))
        self.fingerprint = index.fingerprint
        self._compresses_each_record = index.compresses_each_record
        vectors = [name for name, serializer in serializers.items() if vector_dtype(serializer) is not None]
        for name in self._varying_in_length(vectors):
            self._fields[name] = fields.vectors(self.schema[name].dtype, vary=True)
        self.schema = {name: field.feature for name, field in self._fields.items()}

    def _varying_in_length(self, vectors: list[str]) -> list[str]:
        """The index does not tell sequences from embeddings, so the first records have to."""
        if not vectors or not self.length:
            return []
        ids = np.arange(min(self.length, _SURVEYED_RECORDS))
        try:
            values = self._values(request_for(ids), vectors)
        except RowError as error:
            if error.is_io_failure:
                raise error.naming([self.origin(error.row)]) from None
            return []  # Damage is reported at the step that reads it.
        return [name for name in vectors if np.ptp(values[name].lengths)]

    def _records(self, request: Request) -> Blobs:
        records = super()._records(request)
        if not self._compresses_each_record:
            return records
        decompressor = zstandard_package().ZstdDecompressor()
        return Blobs.of(fields.each_value(lambda record: inflated_record(decompressor, record), records))


def _token_dtype(index: LitDataIndex) -> np.dtype[np.generic]:
    with index.folder.parsing("LitData"):
        dtype = vector_dtype(index.serializers[0])
        if dtype is None:
            raise Unsupported(f"its tokens have the serializer {index.serializers[0]!r}, which is not supported.")
    return dtype


def _widened(dtype: np.dtype[np.generic]) -> np.dtype[np.generic]:
    """Tokens are stored narrow, but embeddings and losses take int64."""
    return np.dtype(np.int64) if dtype.kind in "iu" and dtype != np.uint64 else dtype


class Documents(ChunkedSource):
    """Each record is nothing but tokens."""

    def __init__(self, index: LitDataIndex) -> None:
        stored = _token_dtype(index)
        super().__init__(index.name, _tables_of(index), {_TOKENS: fields.vectors(stored, vary=True)}, [None])
        self.schema = {_TOKENS: Feature(_widened(stored), (None,))}
        self.fingerprint = index.fingerprint

    def _values(self, request: Request, columns: Sequence[str]) -> dict[str, Blobs]:
        return dict.fromkeys(columns, self._records(request))

    def fetch(self, request: Request, columns: Sequence[str]) -> Columns:
        fetched = super().fetch(request, columns)
        for documents in fetched.values():
            assert isinstance(documents, Ragged)
            documents.values = documents.values.astype(self.schema[_TOKENS].dtype, copy=False)
        return fetched


class TokenBlocks(ShardedSource):
    """As `TokensLoader` cuts them: a block may span documents, and what is left at the end of a chunk is dropped."""

    def __init__(self, index: LitDataIndex, block_size: int) -> None:
        self._stored = _token_dtype(index)
        self._block_size = block_size
        for chunk, documents, tokens in zip(index.chunks, index.counts, index.token_counts, strict=True):
            if table_bytes(documents) + tokens * self._stored.itemsize != chunk.plain.size:
                raise ValueError(f"{chunk.file} does not hold the {tokens:,} tokens that index.json says it has.")
        self._first_offsets = np.array([table_bytes(documents) for documents in index.counts])
        block_counts = [tokens // block_size for tokens in index.token_counts]
        table = ShardTable([chunk.file for chunk in index.chunks], block_counts)
        super().__init__(index.name, table, Files([chunk.plain for chunk in index.chunks], table.length))
        self.schema = {_TOKENS: Feature(_widened(self._stored), (block_size,))}
        self.fingerprint = fingerprint_of(index.fingerprint, block_size)

    def _ranges(self, ids: Array, columns: Sequence[str]) -> Ranges:
        shards = self._table.shard_of(ids)
        block_bytes = self._block_size * self._stored.itemsize
        offsets = self._first_offsets[shards] + (ids - self._table.first_records[shards]) * block_bytes
        return shards, offsets, np.full(len(ids), block_bytes)

    def fetch(self, request: Request, columns: Sequence[str]) -> Columns:
        shape = len(request.positions), self._block_size
        stored = self._read(self._ranges(request.positions, columns), request)
        blocks = request.memory.column(shape, self.schema[_TOKENS].dtype)
        blocks[...] = stored.buffer.view(self._stored).reshape(shape)
        return dict.fromkeys(columns, blocks)
