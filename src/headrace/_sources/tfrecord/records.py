"""The records of some TFRecord files, by number."""

import hashlib
import threading
import zlib
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from headrace import _native
from headrace._core.blobs import Blobs
from headrace._core.errors import Origin, RowError
from headrace._core.memory import HEAP, Array, Memory
from headrace._core.ragged import offsets_from
from headrace._order.request import Request
from headrace._sources.indexing import Shard, scan_once, scanned
from headrace._sources.sampling import one_from_each_stretch
from headrace._sources.sharded import Ranges, ShardTable
from headrace._sources.shared_indexes import shared
from headrace._sources.tfrecord.index import TFRecordIndexer
from headrace._storage.file import File
from headrace._storage.files import Files

# A schema is inferred from all records if they take no more bytes than this, and otherwise from a sample.
_SURVEYED_BYTES = 8 * 2**20
_SURVEYED_RECORDS = range(16, 2048)
# Of more remote data than this, the sample is taken from a few places, as each costs a request.
_SPREAD_DOWNLOAD_BYTES = 256 * 2**20


class Records(ShardTable):
    """With `counts`, a shard whose index is not known yet is scanned only when it is first read."""

    def __init__(
        self, files: Sequence[File], known: Sequence[Shard | None], verify: bool, counts: Sequence[int] | None = None
    ) -> None:
        self.counts = [len(shard.index.arrays["ends"]) for shard in known if shard] if counts is None else counts
        super().__init__(files, self.counts)
        self._verify = verify
        plain = [shard.plain if shard else file for file, shard in zip(self.shards, known, strict=True)]
        self._sizes = [file.size for file in plain]
        self.files = Files(plain, self.length)

        # As if the files were one: record i spans [offsets[i], offsets[i + 1]).
        self._offsets = np.zeros(self.length + 1, np.int64)
        self._offsets[self.first_records] = offsets_from(self._sizes)
        self._unindexed = set(range(len(plain)))
        self._digests: list[int | None] = [None] * len(plain)
        self.is_vouched_for = all(shard and shard.is_vouched_for for shard in known)
        for number, shard in enumerate(known):
            if shard:
                self._enter(number, shard)
        if not self._unindexed:
            (self._offsets,) = shared([self._offsets], self.shards)

    def _enter(self, number: int, shard: Shard) -> None:
        ends, first = shard.index.arrays["ends"], self.first_records[number]
        size = ends[-1] if len(ends) else 0
        if len(ends) != self.counts[number] or size != self._sizes[number]:
            found = f"{len(ends):,} records"
            if shard.index.facts["compressed"]:
                found += ", compressed"
            raise ValueError(f"{shard.file} holds {found}, but its metadata says {self.counts[number]:,}.")
        np.add(ends, self._offsets[first], out=self._offsets[first + 1 :][: len(ends)])
        self._digests[number] = shard.index.facts["digest"]
        self._unindexed.discard(number)

    @cached_property
    def fingerprint(self) -> str:
        """DALI's indexes have no checksums. A local file is then skimmed for them, and a remote one does without."""
        lacking = [n for n, digest in enumerate(self._digests) if digest is None and not self.shards[n].remote]
        for number, shard in zip(lacking, scanned([self.shards[n] for n in lacking], TFRecordIndexer()), strict=True):
            self._digests[number] = shard.index.facts["digest"]
        bounds = zip(self._digests, self.first_records[:-1], self.first_records[1:], strict=True)
        digests = [zlib.crc32(self._offsets[a : b + 1].data) if digest is None else digest for digest, a, b in bounds]
        return hashlib.sha256(repr(digests).encode()).hexdigest()

    def offsets_of(self, ids: Array) -> Array:
        """Where these records would start if the files were inflated and joined. They must be indexed."""
        return self._offsets[ids]

    def offset_in_shard(self, record: int) -> int | None:
        """None while its shard has not been scanned."""
        shard, number = self.locate(record)
        if shard in self._unindexed:
            return None
        return int(self._offsets[record] - self._offsets[record - number])

    def indexed_ranges(self, ids: Array) -> Ranges:
        """Of those of these records whose shards have been scanned."""
        if self._unindexed:
            ids = ids[~np.isin(self.shard_of(ids), list(self._unindexed.copy()))]
        return _native.locate_records(self._offsets, self.first_records, ids)

    def download_unindexed_shards(self, request: Request) -> None:
        """Starts to download the whole of each shard that must be scanned for these records."""
        if not self._unindexed or self.files.is_all_here:
            return
        needed = dict.fromkeys(self.shard_of(request.positions).tolist())
        shards = np.array([shard for shard in needed if shard in self._unindexed], np.int64)
        sizes = np.array(self._sizes)[shards]
        self.files.start_downloads(shards, np.zeros_like(shards), sizes, request.stopped, True)

    def payloads(self, request: Request) -> Blobs:
        if self._unindexed:
            self._index(request)
        return self._unframed(self._frames(request.positions, request.memory, request.stopped))

    def read_examples(self, ids: Array, allows_other_keys: bool, wanted: list[Any]) -> bool:
        """As `_native.read_examples`. False also while any file is not at hand."""
        files = self.files.at_hand
        if files is None or self._unindexed:
            return False
        index = self._offsets, self.first_records
        return _native.read_examples(files, *index, ids, self._verify, allows_other_keys, wanted)

    def _index(self, request: Request) -> None:
        shards = self.shard_of(request.positions)
        for number in self._unindexed.copy().intersection(shards.tolist()):
            try:
                shard = scan_once(self.shards[number], TFRecordIndexer(), lambda _: request.raise_if_stopped(), 4)
            except OSError as error:
                raise RowError(int((shards == number).argmax()), error) from None
            self._enter(number, shard)

    def _frames(self, ids: Array, memory: Memory, stopped: threading.Event | None) -> Blobs:
        files, offsets, lengths = _native.locate_records(self._offsets, self.first_records, ids)
        return self.files.read(files, offsets, Blobs.empty(lengths, memory), stopped)

    def _unframed(self, frames: Blobs) -> Blobs:
        return Blobs(frames.buffer, *_native.unframe(frames.arrays, self._verify))

    def surveyed(self, source: str) -> Blobs:
        """A fixed sample of payloads. Damaged ones are left out, and reported at the step that reads them."""
        return self.intact(self._surveyed_ids(), source)

    def intact(self, ids: Array, source: str) -> Blobs:
        """The payloads of those that are not damaged."""
        try:
            self._index(Request(0, ids[:1], ids, ids))
            frames = self._frames(ids, HEAP, None)
        except RowError as error:
            record = int(ids[error.row])
            shard, number = self.locate(record)
            origin = Origin(source, number, str(self.shards[shard]), self.offset_in_shard(record))
            raise error.naming([origin]) from None
        intact, start = np.ones(len(frames), bool), 0
        while True:
            try:
                self._unframed(frames[start:])
                return self._unframed(frames[np.flatnonzero(intact)])
            except RowError as error:
                start += error.row + 1
                intact[start - 1] = False

    def _surveyed_ids(self) -> Array:
        total = int(self._offsets[-1])
        if total <= _SURVEYED_BYTES:
            return np.arange(self.length)
        affordable = _SURVEYED_BYTES * self.length // total
        count = min(max(affordable, _SURVEYED_RECORDS.start), _SURVEYED_RECORDS.stop, self.length)
        if self._unindexed:
            return np.arange(min(count, next(filter(None, self.counts))))
        if not self.files.cache_demand.is_local and total > min(_SPREAD_DOWNLOAD_BYTES, self.files.limit // 2):
            run = -(-min(count, affordable * self.files.limit // total + 1) // _SURVEYED_RECORDS.start)
            starts = np.linspace(0, self.length - run, _SURVEYED_RECORDS.start).astype(np.int64)
            return np.unique(starts[:, None] + np.arange(run))
        ids = one_from_each_stretch(self.length, count)
        ids[0], ids[-1] = 0, self.length - 1
        return ids
