"""Tar shards as one indexed source. Each extension is a column."""

import zlib
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from headrace import _native
from headrace._core.blobs import Blobs
from headrace._core.columns import MISSING, Column, Columns, column_from
from headrace._core.errors import Origin, RowError, blaming_column, blaming_rows
from headrace._core.memory import Array
from headrace._core.ragged import offsets_from
from headrace._core.schema import Feature
from headrace._order.request import Request
from headrace._sources.indexing import Indexes, find_shards
from headrace._sources.sampling import digest
from headrace._sources.source import IndexedSource
from headrace._sources.tar import checks
from headrace._sources.tar.columns import KEY
from headrace._sources.tar.fields import Field
from headrace._sources.tar.index import BLOCK, UNKNOWN_CHECKSUM, TarIndexer
from headrace._sources.tar.options import TarOptions
from headrace._storage.demand import CacheDemand
from headrace._storage.file import in_short
from headrace._storage.files import Files
from headrace._storage.finding import Storage
from headrace._storage.paths import Paths

_SIZE_FIELD = slice(124, 136)


class TarSource(IndexedSource):
    def __init__(self, paths: Paths, options: TarOptions, storage: Storage) -> None:
        self._shards, self._options = find_shards(paths, storage)[0], options
        shards = Indexes(self._shards, storage, TarIndexer(options.at_last_dot)).completed()
        for shard in shards:
            if options.requires_closed:
                checks.require_closed(shard)
            checks.require_adjacent_members(shard)
        if options.checks_dots:
            checks.require_plain_dots(self, shards)

        names = sorted({name for shard in shards for name in shard.index.facts["fields"]})
        self._numbers = {name: number for number, name in enumerate(names)}
        self._fields = {name: Field(name, options.decodes) for name in names}
        self._choices = dict(sorted(options.columns.of(names).items()))
        """The fields that each column takes."""
        if unmatched := [name for name in options.columns.given if name not in self._choices]:
            wanted = list(options.columns.given[unmatched[0]])
            raise ValueError(f"No member of {self} ends in one of {wanted}. They end in {names!s:.500}.")
        features = {name: self._fields[fields[0]].feature for name, fields in self._choices.items()}
        self.schema = {KEY: Feature(str), **features}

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
        checks.require_one_format(self, options.columns, self._numbers, self._member_fields, self._firsts[:-1])

    @cached_property
    def fingerprint(self) -> str:  # type: ignore[override]
        return digest([f"{zlib.crc32(array.data)}" for array in (self._keys, self._sizes, self._first_records)])

    def __str__(self) -> str:
        return f"read_tar({in_short(self._shards)})"

    def _shard_of(self, ids: Array) -> Array:
        return self._first_records.searchsorted(ids, side="right") - 1

    def origin(self, record: int) -> Origin:
        shard = int(self._shard_of(np.array(record)))
        offset = int(self._offsets[self._firsts[record]]) - BLOCK
        return Origin(str(self), record - int(self._first_records[shard]), str(self._shards[shard]), offset)

    def cache_key(self) -> str:
        key = f"{super().cache_key()} {[tuple(file.stamp()) for file in self._shards]}"
        if given := self._options.columns.given:
            key += f" {sorted(given.items())}"
        return key

    def stamps(self, request: Request, columns: Sequence[str]) -> Array:
        return request.positions

    def cache_demand(self, columns: Sequence[str]) -> CacheDemand:
        return self._files.cache_demand if set(columns) - {KEY} else CacheDemand()

    def _members(self, ids: Array, columns: Sequence[str]) -> tuple[Array, Array]:
        """The members in these columns, and the row of each."""
        counts = self._firsts[ids + 1] - self._firsts[ids]
        rows = np.repeat(np.arange(len(ids)), counts)
        members = np.arange(len(rows)) + (self._firsts[ids] - offsets_from(counts)[:-1])[rows]
        is_wanted = np.zeros(len(self._numbers), bool)
        is_wanted[[self._numbers[field] for name in columns if name != KEY for field in self._choices[name]]] = True
        chosen = is_wanted[self._member_fields[members]]
        return members[chosen], rows[chosen]

    def _ranges(self, members: Array, ids: Array) -> tuple[Array, Array, Array]:
        """With their headers."""
        return self._shard_of(ids), self._offsets[members] - BLOCK, self._sizes[members].astype(np.int64) + BLOCK

    def start_downloads(self, request: Request, columns: Sequence[str], fits: bool) -> None:
        if not self._files.is_all_here:
            members, rows = self._members(request.positions, columns)
            self._files.start_downloads(*self._ranges(members, request.positions[rows]), request.stopped, fits)

    def fetch(self, request: Request, columns: Sequence[str]) -> Columns:
        ids = request.positions
        members, rows = self._members(ids, columns)
        files, offsets, lengths = self._ranges(members, ids[rows])
        with blaming_rows(rows):
            framed = self._files.read(files, offsets, Blobs.empty(lengths, request.memory), request.stopped)
            self._require_as_indexed(framed, members)
        contents, fields = Blobs(framed.buffer, framed.starts + BLOCK, lengths - BLOCK), self._member_fields[members]
        fetched = {}
        for name in columns:
            with blaming_column(name):
                fetched[name] = (
                    self._keys_of(ids) if name == KEY else self._column(name, contents, fields, rows, request)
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

    def _column(self, name: str, contents: Blobs, fields: Array, rows: Array, request: Request) -> Column:
        """`contents`, `fields` and `rows` describe the members that were read, for all columns."""
        choices, count = self._choices[name], len(request.positions)
        members = np.flatnonzero(fields == self._numbers[choices[0]])
        for field in choices[1:]:  # A later choice counts only in the rows that have no earlier one.
            others = np.flatnonzero(fields == self._numbers[field])
            members = np.union1d(members, others[~np.isin(rows[others], rows[members])])
        if len(members) == count and all(self._fields[field].is_plain for field in choices):
            return contents[members]

        decoders = {self._numbers[field]: self._fields[field] for field in choices}
        values = [MISSING] * count
        for row, number, data in zip(rows[members].tolist(), fields[members].tolist(), contents[members], strict=True):
            try:
                values[row] = decoders[number].decoded(data)
            except ValueError as error:
                raise RowError(row, str(error)) from None
        return values if self.schema[name].dtype == "object" else column_from(values, request.memory)
