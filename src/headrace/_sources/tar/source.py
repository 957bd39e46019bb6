"""Tar shards as one indexed source. Each extension is a column."""

import zlib
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from headrace import _native
from headrace._core.blobs import Blobs
from headrace._core.columns import MISSING, Column, Columns, column_from
from headrace._core.errors import RowError, blaming_column, blaming_rows
from headrace._core.memory import Array
from headrace._core.ragged import offsets_from
from headrace._core.schema import Feature
from headrace._order.request import Request
from headrace._sources.indexing import Indexes, Shard, find_shards
from headrace._sources.sampling import digest
from headrace._sources.sharded import Ranges, ShardedSource, ShardTable
from headrace._sources.shared_indexes import shared
from headrace._sources.tar import checks
from headrace._sources.tar.columns import KEY
from headrace._sources.tar.fields import Field
from headrace._sources.tar.index import BLOCK, UNKNOWN_CHECKSUM, TarIndexer
from headrace._sources.tar.integers import plain_integers
from headrace._sources.tar.options import TarOptions
from headrace._storage.demand import CacheDemand
from headrace._storage.file import in_short
from headrace._storage.files import Files
from headrace._storage.finding import Storage
from headrace._storage.paths import Paths

_SIZE_FIELD = slice(124, 136)
_CHECKED_DOCUMENTS = 64


class _JoinedIndex(NamedTuple):
    """The indexes of all shards, end to end. The first four arrays have a value for each member."""

    offsets: Array
    sizes: Array
    checksums: Array
    fields: Array
    firsts: Array
    """Each record's first member, followed by the number of all members."""
    keys: Array
    key_starts: Array
    """Where each record's key starts in `keys`, followed by their length."""


def _joined_index(shards: list[Shard], field_numbers: dict[str, int]) -> _JoinedIndex:
    fields, member_counts, key_lengths = [], [], []
    for shard in shards:
        facts, arrays = shard.index
        renumbered = np.array([field_numbers[name] for name in facts["fields"]], np.int32)
        fields.append(renumbered[arrays["fields"]])
        member_counts.append(np.diff(arrays["firsts"], append=len(arrays["offsets"])))
        key_lengths.append(np.diff(arrays["key_ends"], prepend=0))

    def joined(name: str) -> Array:
        return np.concatenate([shard.index.arrays[name] for shard in shards])

    return _JoinedIndex(
        offsets=joined("offsets"),
        sizes=joined("sizes"),
        checksums=joined("checksums"),
        fields=np.concatenate(fields),
        firsts=offsets_from(np.concatenate(member_counts)),
        keys=joined("keys"),
        key_starts=offsets_from(np.concatenate(key_lengths)),
    )


class TarSource(ShardedSource):
    def __init__(self, paths: Paths, options: TarOptions, storage: Storage) -> None:
        self._options = options
        files, _ = find_shards(paths, storage)
        shards = Indexes(files, storage, TarIndexer(options.at_last_dot)).completed()
        table = ShardTable(files, [len(shard.index.arrays["firsts"]) for shard in shards])
        member_count = sum(len(shard.index.arrays["offsets"]) for shard in shards)
        super().__init__(f"read_tar({in_short(files)})", table, Files([shard.plain for shard in shards], member_count))
        for shard in shards:
            if options.requires_closed:
                checks.require_closed(shard)
            checks.require_adjacent_members(shard)
        if options.checks_dots:
            checks.require_plain_dots(self, shards)

        names = sorted({name for shard in shards for name in shard.index.facts["fields"]})
        self._numbers = {name: number for number, name in enumerate(names)}
        self._choices = dict(sorted(options.columns.of(names).items()))
        """The fields that each column takes."""
        if unmatched := [name for name in options.columns.given if name not in self._choices]:
            wanted = list(options.columns.given[unmatched[0]])
            raise ValueError(f"No member of {self} ends in one of {wanted}. They end in {names!s:.500}.")
        self._decoders = {
            name: {self._numbers[field]: options.columns.decoder(name, field) for field in fields}
            for name, fields in self._choices.items()
        }
        """For each column, by the number of the field."""
        features = {name: next(iter(decoders.values())).feature for name, decoders in self._decoders.items()}
        self.schema = {KEY: Feature(str), **features}

        self._index = _JoinedIndex(*shared(_joined_index(shards, self._numbers), files))
        checks.require_one_format(self, options.columns, self._numbers, self._index.fields, self._index.firsts[:-1])
        for name, key in options.columns.keys.items():
            key.require_in_one_of(self._some_documents(self._choices[name][0]), self)

    def _some_documents(self, field: str) -> list[Any]:
        """The JSON members with this field of a few samples from the start, apart from damaged ones."""
        members = np.flatnonzero(self._index.fields == self._numbers[field])
        members = members[:_CHECKED_DOCUMENTS]
        ids = self._index.firsts.searchsorted(members, side="right") - 1
        decoder, documents = Field(field, decodes=True), []
        for shard, offset, length in zip(*self._member_ranges(members, ids), strict=True):
            with suppress(ValueError):
                documents.append(decoder.decoded(self._files.read_bytes(shard, offset, length)[BLOCK:].tobytes()))
        return documents

    @cached_property
    def fingerprint(self) -> str:  # type: ignore[override]
        arrays = self._index.keys, self._index.sizes, self._table.first_records
        return digest([f"{zlib.crc32(array.data)}" for array in arrays])

    def _offset_of(self, record: int) -> int:
        return int(self._index.offsets[self._index.firsts[record]]) - BLOCK

    def cache_key(self) -> str:
        key = super().cache_key()
        if given := self._options.columns.given:
            key += f" {sorted(given.items())}"
        if json_keys := self._options.columns.keys:
            key += f" {sorted((name, json_key.text) for name, json_key in json_keys.items())}"
        if self._options.decodes and any(name.endswith(".zst") for name in self._numbers):
            key += " inflated"  # The schema is the same either way.
        return key

    def cache_demand(self, columns: Sequence[str]) -> CacheDemand:
        return super().cache_demand(columns) if set(columns) - {KEY} else CacheDemand()

    def _members(self, ids: Array, columns: Sequence[str]) -> tuple[Array, Array]:
        """The members in these columns, and the row of each."""
        counts = self._index.firsts[ids + 1] - self._index.firsts[ids]
        rows = np.repeat(np.arange(len(ids)), counts)
        members = np.arange(len(rows)) + (self._index.firsts[ids] - offsets_from(counts)[:-1])[rows]
        is_wanted = np.zeros(len(self._numbers), bool)
        is_wanted[[self._numbers[field] for name in columns if name != KEY for field in self._choices[name]]] = True
        chosen = is_wanted[self._index.fields[members]]
        return members[chosen], rows[chosen]

    def _member_ranges(self, members: Array, ids: Array) -> Ranges:
        """With their headers. `ids` has the record of each member."""
        offsets = self._index.offsets[members] - BLOCK
        lengths = self._index.sizes[members].astype(np.int64) + BLOCK
        return self._table.shard_of(ids), offsets, lengths

    def _ranges(self, ids: Array, columns: Sequence[str]) -> Ranges:
        members, rows = self._members(ids, columns)
        return self._member_ranges(members, ids[rows])

    def fetch(self, request: Request, columns: Sequence[str]) -> Columns:
        ids = request.positions
        members, rows = self._members(ids, columns)
        with blaming_rows(rows):
            framed = self._read(self._member_ranges(members, ids[rows]), request)
            self._require_as_indexed(framed, members)
        contents = Blobs(framed.buffer, framed.starts + BLOCK, framed.lengths - BLOCK)
        fields = self._index.fields[members]
        fetched = {}
        for name in columns:
            with blaming_column(name):
                if name == KEY:
                    fetched[name] = self._keys_of(ids)
                else:
                    fetched[name] = self._column(name, contents, fields, rows, request)
        return fetched

    def _require_as_indexed(self, framed: Blobs, members: Array) -> None:
        expected = self._index.checksums[members]
        found = _native.checksums((framed.buffer, framed.starts, np.full(len(framed), BLOCK)))
        for row in np.flatnonzero(found != expected).tolist():
            size = framed.view(row)[_SIZE_FIELD].tobytes().strip(b"\0 ").lstrip(b"0")
            if expected[row] != UNKNOWN_CHECKSUM or size != (b"%o" % self._index.sizes[members[row]]).lstrip(b"0"):
                raise RowError(row, "a header is not as its index says, so it is damaged or the index is out of date")

    def _keys_of(self, ids: Array) -> Column:
        starts = self._index.key_starts[ids]
        keys = Blobs(self._index.keys, starts, self._index.key_starts[ids + 1] - starts)
        return [key.decode(errors="surrogateescape") for key in keys]

    def _column(self, name: str, contents: Blobs, fields: Array, rows: Array, request: Request) -> Column:
        """`contents`, `fields` and `rows` describe the members that were read, for all columns."""
        choices, decoders, count = self._choices[name], self._decoders[name], len(request.positions)
        members = np.flatnonzero(fields == self._numbers[choices[0]])
        for field in choices[1:]:  # A later choice counts only in the rows that have no earlier one.
            others = np.flatnonzero(fields == self._numbers[field])
            members = np.union1d(members, others[~np.isin(rows[others], rows[members])])
        if len(members) == count and all(decoder.is_plain for decoder in decoders.values()):
            return contents[members]
        if len(members) == count and all(decoder.is_integer for decoder in decoders.values()):
            numbers = plain_integers(contents[members])
            if numbers is not None:
                column = request.memory.column((count,), np.int64)
                column[:] = numbers
                return column

        values = [MISSING] * count
        for row, number, data in zip(rows[members].tolist(), fields[members].tolist(), contents[members], strict=True):
            try:
                values[row] = decoders[number].decoded(data)
            except ValueError as error:
                raise RowError(row, str(error)) from None
        return values if self.schema[name].dtype == "object" else column_from(values, request.memory)
