"""The records of ArrayRecord files, as bytes."""

import errno
import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from headrace._core.blobs import Blobs
from headrace._core.columns import Columns
from headrace._core.errors import RowError
from headrace._core.memory import Array
from headrace._core.schema import Feature
from headrace._order.request import Request
from headrace._sources.array_record.held import HeldRecords
from headrace._sources.array_record.readers import (
    OpenReaders,
    array_record_package,
    claim_for_this_process,
    count_of,
    start_download,
)
from headrace._sources.sampling import digest
from headrace._sources.sharded import Ranges, ShardedSource, ShardTable
from headrace._storage.demand import CacheDemand
from headrace._storage.file import File
from headrace._storage.files import Files
from headrace._storage.transfers import Transfer

RECORD = "record"
_SMALL_RECORD_BYTES = 8 * 1024
# A thread whose turn lasts longer is waiting for a disk, and such waits should overlap.
_LONGEST_TURN_SECONDS = 0.1

_turn = threading.Lock()


@contextmanager
def _in_turn() -> Iterator[None]:
    """The package lets go of the GIL for each record. Handing it between threads costs more than a small record."""
    has_turn = _turn.acquire(timeout=_LONGEST_TURN_SECONDS)
    try:
        yield
    finally:
        if has_turn:
            _turn.release()


class ArrayRecordSource(ShardedSource):
    """With `counts`, a file is not looked at until it is first read."""

    def __init__(self, name: str, shards: Sequence[File], counts: Sequence[int] | None = None) -> None:
        array_record_package()
        self._counts = list(counts or _counts_of(shards))
        super().__init__(name, ShardTable(shards, self._counts), Files(shards, 0))
        self.schema = {RECORD: Feature(bytes)}
        sizes = [file.size for file in shards]
        self.fingerprint = digest(f"{count} {size}" for count, size in zip(self._counts, sizes, strict=True))
        self._has_small_records = sum(sizes) <= _SMALL_RECORD_BYTES * self.length
        self._readers = OpenReaders()
        self._held = HeldRecords()
        self._run_length = self._held.run_length(sum(sizes), self.length) if self._has_small_records else 0
        """How many neighbours are read and kept together, of records that were written one by one. 0 for none."""
        self._group_sizes: dict[int, int] = {}
        """Of the files that have been opened and found to have their counts."""

    def _ranges(self, ids: Array, columns: Sequence[str]) -> Ranges:
        """The package reads only whole files. These are the remote ones, as far as half of the cache holds them."""
        needed = dict.fromkeys(self._table.shard_of(ids).tolist())
        remote = [shard for shard in needed if self.shards[shard].remote]
        shards = np.array([shard for shard in remote if not self._readers.is_open(self.shards[shard])], np.int64)
        sizes = np.array([self.shards[shard].size for shard in shards], np.int64)
        count = sizes.cumsum().searchsorted(self._files.limit // 2)
        return shards[:count], np.zeros(count, np.int64), sizes[:count]

    def start_downloads(self, request: Request, columns: Sequence[str], fits: bool) -> None:
        if self._files.are_in_place:
            return
        shards, _, _ = self._ranges(request.positions, columns)
        for shard in shards.tolist():
            start_download(self.shards[shard], request.stopped)

    def cache_demand(self, columns: Sequence[str]) -> CacheDemand:
        demand = self._files.cache_demand
        return demand._replace(unit=demand.size / max(len(self.shards), 1))

    def fetch(self, request: Request, columns: Sequence[str]) -> Columns:
        claim_for_this_process()
        self.start_downloads(request, columns, fits=True)  # Side by side, if reading ahead has not asked for them.
        with _in_turn() if self._has_small_records else nullcontext():
            return {RECORD: self._records(request)}

    def _records(self, request: Request) -> Blobs:
        order = request.positions.argsort()
        ids = request.positions[order]
        shards = self._table.shard_of(ids)
        numbers = (ids - self._table.first_records[shards]).tolist()
        bounds = [0, *(np.flatnonzero(np.diff(shards)) + 1).tolist(), len(ids)]
        records: list[bytes] = []
        for start, stop in pairwise(bounds):
            request.raise_if_stopped()
            try:
                self._read_into(records, int(shards[start]), numbers[start:stop], request)
            except (OSError, ValueError) as error:
                is_io = isinstance(error, OSError)
                raise RowError(order[len(records)], error if is_io else str(error)) from None
            except RuntimeError as error:
                raise RowError(order[len(records)], _cause_of(error)) from None
        return Blobs.of(records)[order.argsort()]

    def _read_into(self, records: list[bytes], shard: int, numbers: list[int], request: Request) -> None:
        """Appends one record at a time, so that after a failure the length of `records` tells which one failed."""
        reader = self._readers.of(self.shards[shard], request.stopped)
        if shard not in self._group_sizes:
            count = reader.num_records()
            if count != self._counts[shard]:
                raise ValueError(f"its file holds {count:,} records, but its metadata says {self._counts[shard]:,}")
            self._group_sizes[shard] = _group_size(reader)
        group_size = self._group_sizes[shard]
        if group_size > 1:
            self._held.read_groups_into(records, reader, shard, numbers, group_size)
            return
        if self._run_length:
            self._held.read_runs_into(records, reader, shard, numbers, self._run_length)
            return
        read = reader.read
        # Asked for several at once, the package takes longer, in threads of its own. A list of one number will not do
        # either, as some releases then go through the file's whole index.
        for number in numbers:
            records += read(number, number + 1)


def _counts_of(shards: Sequence[File]) -> list[int]:
    def count(file: File, transfer: Transfer) -> int:
        return count_of(file)

    transfers = [Transfer(partial(count, file)).start() for file in shards]
    return [transfer.result() for transfer in transfers]


def _group_size(reader: Any) -> int:
    match = re.search(r"group_size:(\d+)", reader.writer_options_string() or "")
    return int(match[1]) if match else 1


def _cause_of(error: RuntimeError) -> str | OSError:
    """The package tells a failure of the disk from damage only in words."""
    is_io = re.search(r"\b(p?read|open)\(\) failed", str(error))
    return OSError(errno.EIO, str(error)) if is_io else str(error)
