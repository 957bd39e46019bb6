"""Where records lie, from the table at the start of each shard. A table is read when its shard is first needed."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace._core.blobs import Blobs, bytes_of
from headrace._core.errors import RowError, blaming_rows
from headrace._core.memory import Array
from headrace._order.request import Request
from headrace._sources.chunked.unpacking import table_bytes
from headrace._sources.sharded import Ranges, ShardTable
from headrace._storage.compression import DamagedStream
from headrace._storage.file import File
from headrace._storage.files import Files

_MAX_SHARD_BYTES = 2**32
# Offsets all differ, so no compression makes a table as small as this.
_MAX_RECORDS_PER_STORED_BYTE = 1024


class OffsetTables(ShardTable):
    """`shards` are as they are stored, and `plain` as they are read, which differs if they are compressed."""

    def __init__(self, shards: Sequence[File], plain: Sequence[File], counts: Sequence[int]) -> None:
        for stored, file, count in zip(shards, plain, counts, strict=True):
            _require_room_for_table(stored, file, count)
        super().__init__(shards, counts)
        self._arguments = shards, plain, counts
        self.files = Files(plain, self.length)
        self._counts = np.array(counts, np.int64)
        self._sizes = np.array([file.size for file in plain], np.int64)
        self._table_sizes = 4 * (self._counts + 2)
        # All tables end to end, each with its count. The pages of those that are never read take no memory.
        self._tables = np.zeros(self.length + 2 * len(shards), "<u4")
        self._table_starts = self.first_records[:-1] + 2 * np.arange(len(shards))
        self._is_read = np.zeros(len(shards), bool)
        self._damage: dict[int, str] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return OffsetTables, self._arguments

    def read_tables(self, request: Request) -> None:
        """Those that these records need."""
        if self._is_read.all():
            return
        shards, first_rows = np.unique(self.shard_of(request.positions), return_index=True)
        is_new = ~self._is_read[shards]
        shards, first_rows = shards[is_new], first_rows[is_new]
        if not len(shards):
            return
        # Two threads may read one table. They write the same bytes, so neither spoils the other's.
        tables = Blobs(bytes_of(self._tables), 4 * self._table_starts[shards], self._table_sizes[shards])
        with blaming_rows(first_rows):
            self._read(shards, tables, request)
        for shard, row in zip(shards.tolist(), first_rows.tolist(), strict=True):
            stored, expected = int(self._tables[self._table_starts[shard]]), int(self._counts[shard])
            if stored != expected:
                raise RowError(row, f"its shard holds {stored:,} records, but index.json says {expected:,}")
            self._is_read[shard] = True

    def _read(self, shards: Array, tables: Blobs, request: Request) -> None:
        """A shard that does not inflate is remembered, or each of its records would inflate it again."""
        for row, shard in enumerate(shards.tolist()):
            if shard in self._damage:
                raise RowError(row, self._damage[shard])
        try:
            self.files.read(shards, np.zeros_like(shards), tables, request.stopped)
        except RowError as error:
            if isinstance(error.cause, DamagedStream):
                error.cause = self._damage[int(shards[error.row])] = str(error.cause)
            raise

    def ranges(self, ids: Array) -> Ranges:
        """Their tables must have been read."""
        shards, starts, ends = self._bounds(ids)
        is_sound = self._are_sound(shards, starts, ends)
        if not is_sound.all():
            raise RowError(is_sound.argmin(), "its bytes are not inside the shard, which is truncated or damaged")
        return shards, starts, ends - starts

    def _bounds(self, ids: Array) -> tuple[Array, Array, Array]:
        shards = self.shard_of(ids)
        places = ids + 2 * shards + 1
        return shards, self._tables[places].astype(np.int64), self._tables[places + 1].astype(np.int64)

    def _are_sound(self, shards: Array, starts: Array, ends: Array) -> Array:
        return (starts >= self._table_sizes[shards]) & (starts <= ends) & (ends <= self._sizes[shards])

    def ranges_to_download(self, ids: Array, guesses: bool) -> Ranges:
        """A record whose table is not known yet needs that table.

        With `guesses`, such a record also needs the bytes where it would lie if all records were of one size.
        """
        is_known = self._is_read[self.shard_of(ids)]
        shards, starts, ends = self._bounds(ids)
        is_wanted = is_known & self._are_sound(shards, starts, ends)
        if guesses:
            mean_sizes = self._sizes[shards] / self._counts[shards]
            guessed = (ids - self.first_records[shards]) * mean_sizes
            guessed_ends = np.minimum(guessed + mean_sizes, self._sizes[shards])
            starts = np.where(is_known, starts, guessed.astype(np.int64))
            ends = np.where(is_known, ends, guessed_ends.astype(np.int64))
            is_wanted |= ~is_known
        unread = np.array(list(dict.fromkeys(shards[~is_known].tolist())), np.int64)
        return (
            np.concatenate([unread, shards[is_wanted]]),
            np.concatenate([np.zeros_like(unread), starts[is_wanted]]),
            np.concatenate([self._table_sizes[unread], (ends - starts)[is_wanted]]),
        )

    def offset_in_shard(self, record: int) -> int | None:
        """None while its table has not been read."""
        shard, _ = self.locate(record)
        return int(self._tables[record + 2 * shard + 1]) if self._is_read[shard] else None


def _require_room_for_table(stored: File, plain: File, count: int) -> None:
    if plain.size > _MAX_SHARD_BYTES:
        raise ValueError(f"{stored} holds {plain.size:,} bytes, but the offsets of a shard reach only 4 GiB.")
    if table_bytes(count) > plain.size or count > _MAX_RECORDS_PER_STORED_BYTE * stored.size:
        raise ValueError(f"{stored} is too short for the {count:,} records that index.json says it has.")
