"""Tar shards as one indexed source, or as a stream. Each extension is a column."""

import zlib
from collections.abc import Iterator, Sequence
from functools import cached_property
from tarfile import TarError
from typing import Any

import numpy as np

from headrace import _native
from headrace._blobs import Blobs
from headrace._columns import MISSING, Column, Columns, column_from
from headrace._errors import Origin, RowError, blaming_column, blaming_rows
from headrace._memory import Array
from headrace._order.request import Request
from headrace._ragged import offsets_from
from headrace._schema import Feature
from headrace._sources.indexing import Indexes, find_shards
from headrace._sources.sampling import digest
from headrace._sources.shard_stream import ShardStream
from headrace._sources.source import BuiltInSource
from headrace._sources.tar import index
from headrace._sources.tar.fields import Field
from headrace._sources.tar.index import BLOCK, UNKNOWN_CHECKSUM
from headrace._storage.compression import DamagedStream, inflate
from headrace._storage.file import File, in_short
from headrace._storage.files import Files
from headrace._storage.finding import Storage
from headrace._storage.load import Load
from headrace._storage.paths import Paths
from headrace._storage.sequential import opened, pieces_of

KEY = "__key__"
_SIZE_FIELD = slice(124, 136)


class TarSource(BuiltInSource):
    def __init__(self, paths: Paths, decode: bool, storage: Storage) -> None:
        self._shards = find_shards(paths, storage)[0]
        shards = Indexes(self._shards, storage, index.TarIndexer()).completed()
        names = sorted({name for shard in shards for name in shard.index.facts["fields"]})
        self._numbers = {name: number for number, name in enumerate(names)}
        self._fields = {name: Field(name, decode) for name in names}
        self.schema = {KEY: Feature(str), **{name: field.feature for name, field in self._fields.items()}}

        each = [shard.index.arrays for shard in shards]
        self._first_records = offsets_from([len(arrays["firsts"]) for arrays in each])
        self.length = int(self._first_records[-1])
        self._files = Files([shard.plain for shard in shards], sum(len(arrays["offsets"]) for arrays in each))
        self._offsets, self._sizes, self._checksums, self._keys = (
            np.concatenate([arrays[name] for arrays in each]) for name in ("offsets", "sizes", "checksums", "keys")
        )
        renumbered = (np.array([self._numbers[n] for n in s.index.facts["fields"]], np.int32) for s in shards)
        self._member_fields = np.concatenate([r[arrays["fields"]] for r, arrays in zip(renumbered, each, strict=True)])
        self._firsts = offsets_from(np.concatenate([np.diff(a["firsts"], append=len(a["offsets"])) for a in each]))
        self._key_starts = offsets_from(np.concatenate([np.diff(a["key_ends"], prepend=0) for a in each]))

    @cached_property
    def fingerprint(self) -> str:  # type: ignore[override]
        return digest([f"{zlib.crc32(array.data)}" for array in (self._keys, self._sizes, self._first_records)])

    def __str__(self) -> str:
        return f"read_tar({in_short(self._shards)})"

    def _shard_of(self, ids: Array) -> Array:
        return self._first_records.searchsorted(ids, side="right") - 1

    def _origin(self, record: int) -> Origin:
        shard = int(self._shard_of(np.array(record)))
        offset = int(self._offsets[self._firsts[record]]) - BLOCK
        return Origin(str(self), record - int(self._first_records[shard]), str(self._shards[shard]), offset)

    def _cache_key(self) -> str:
        return f"{super()._cache_key()} {[tuple(file.stamp()) for file in self._shards]}"

    def _stamps(self, request: Request, columns: Sequence[str]) -> Array:
        return request.positions

    def _load(self, columns: Sequence[str]) -> Load:
        return self._files.load if set(columns) - {KEY} else Load()

    def _members(self, ids: Array, columns: Sequence[str]) -> tuple[Array, Array]:
        """The members in these columns, and the row of each."""
        counts = self._firsts[ids + 1] - self._firsts[ids]
        rows = np.repeat(np.arange(len(ids)), counts)
        members = np.arange(len(rows)) + (self._firsts[ids] - offsets_from(counts)[:-1])[rows]
        is_wanted = np.zeros(len(self._numbers), bool)
        is_wanted[[self._numbers[name] for name in columns if name != KEY]] = True
        chosen = is_wanted[self._member_fields[members]]
        return members[chosen], rows[chosen]

    def _ranges(self, members: Array, ids: Array) -> tuple[Array, Array, Array]:
        """With their headers."""
        return self._shard_of(ids), self._offsets[members] - BLOCK, self._sizes[members].astype(np.int64) + BLOCK

    def _foresee(self, request: Request, columns: Sequence[str], fits: bool) -> None:
        if not self._files.is_all_here:
            members, rows = self._members(request.positions, columns)
            self._files.foresee(*self._ranges(members, request.positions[rows]), request.stopped, fits)

    def _fetch(self, request: Request, columns: Sequence[str]) -> Columns:
        ids = request.positions
        members, rows = self._members(ids, columns)
        files, offsets, lengths = self._ranges(members, ids[rows])
        with blaming_rows(rows):
            framed = self._files.read(files, offsets, Blobs.empty(lengths, request.memory), request.stopped)
            self._require_as_indexed(framed, members)
        contents, fetched = Blobs(framed.buffer, framed.starts + BLOCK, lengths - BLOCK), {}
        for name in columns:
            with blaming_column(name):
                chosen = np.flatnonzero(self._member_fields[members] == self._numbers.get(name))
                fetched[name] = (
                    self._keys_of(ids) if name == KEY else self._column(name, contents[chosen], rows[chosen], request)
                )
        return fetched

    def _require_as_indexed(self, framed: Blobs, members: Array) -> None:
        expected = self._checksums[members]
        found = _native.checksums((framed.buffer, framed.starts, np.full(len(framed), BLOCK)))
        for row in np.flatnonzero(found != expected).tolist():
            size = framed.view(row)[_SIZE_FIELD].tobytes().strip(b"\0 ").lstrip(b"0")
            if expected[row] != UNKNOWN_CHECKSUM or size != (b"%o" % self._sizes[members[row]]).lstrip(b"0"):
                raise RowError(row, "a header is not as its index says, so it is damaged or the index is out of date")

    def _keys_of(self, ids: Array) -> Column:
        keys = Blobs(self._keys, self._key_starts[ids], self._key_starts[ids + 1] - self._key_starts[ids])
        return [key.decode(errors="surrogateescape") for key in keys]

    def _column(self, name: str, contents: Blobs, rows: Array, request: Request) -> Column:
        field, values = self._fields[name], [MISSING] * len(request.positions)
        if field.is_plain and len(rows) == len(values):
            return contents
        for row, data in zip(rows.tolist(), contents, strict=True):
            try:
                values[row] = field.decoded(data)
            except ValueError as error:
                raise RowError(row, str(error)) from None
        return values if field.feature.dtype == "object" else column_from(values, request.memory)


class TarStream(ShardStream):
    def __init__(self, paths: Paths, decode: bool, storage: Storage) -> None:
        files = find_shards(paths, storage)[0]
        super().__init__(files, f"read_tar({in_short(files)}, stream=True)")
        self._decodes = decode

    def holds_objects(self, name: str) -> bool:
        return Field(name, self._decodes).feature.dtype == "object"

    def samples_of(self, file: File) -> Iterator[dict[str, Any]]:
        sample: dict[str, Any] = {}
        number = offset = 0
        with opened(file) as content:
            is_packed = index.is_compressed(content.read(BLOCK))
            pieces = inflate(content) if is_packed else pieces_of(content)
            try:
                for member, read in index.streamed_members(pieces, file, is_packed) if file.size else ():
                    if sample and sample[KEY] != member.key:
                        yield sample
                        sample, number = {}, number + 1
                    if member.field in sample:
                        raise index.repeated(file, number, member)
                    offset, sample[KEY], data = member.offset, member.key, read()
                    try:
                        sample[member.field] = Field(member.field, self._decodes).decoded(data)
                    except ValueError as error:
                        origin = Origin(str(self), number, str(file), offset)
                        raise RowError(0, str(error), member.field).naming([origin]) from None
            except (DamagedStream, TarError) as error:
                raise index.failure(file, number, offset, error) from None
        if sample:
            yield sample
