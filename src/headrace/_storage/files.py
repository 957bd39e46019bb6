"""Byte ranges of some files. This is all that formats know of storage, so each of them works locally and remotely."""

import errno
import os
import threading
from collections import defaultdict, deque
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from headrace import _native
from headrace._core.blobs import Blobs
from headrace._core.errors import RowError
from headrace._core.machine import memory_state
from headrace._core.memory import Array
from headrace._core.ragged import offsets_from
from headrace._order.request import Cancelled
from headrace._storage import extents
from headrace._storage.bounded import MEAN_ENTRY_OVERHEAD, BoundedCache, CacheTooSmall, has_size, is_sealed, touch
from headrace._storage.demand import CacheDemand
from headrace._storage.extents import Extent, Extents
from headrace._storage.file import File
from headrace._storage.spans import needed_spans
from headrace._storage.transfers import finished_in_order

# Above this a system call is a small part of a read, and is kinder than page faults to network storage.
_SMALL_RANGE_BYTES = 32 * 1024
# Linux allows a process 65,530 mappings.
_MAX_MAPPED_FILES = 10_000
# Large enough that a request's latency and price hardly count, and small enough to have many in flight.
_BLOCK_BYTES = 4 * 2**20
# An entry takes two pages at least, with its seal.
_LEAST_BLOCK_BYTES = 16 * 1024
_FRUITLESS_ROUNDS = 8
_NO_EXTENTS = np.empty(0, np.int64)


def block_bytes(limit: int) -> int:
    """The most that one request asks for, with a cache of this size."""
    return min(_BLOCK_BYTES, max(limit // 16, _LEAST_BLOCK_BYTES))


class FilesAtHand(NamedTuple):
    """Files that the core can read with nothing to wait for: in place, or from the cache's extents of them."""

    file_set: _native.FileSet
    starts: Array = _NO_EXTENTS
    """Where each extent begins, if the files that they belong to are laid end to end."""
    first_bytes: Array = _NO_EXTENTS
    """Where each of those files begins."""

    def read(self, files: Array, offsets: Array, into: Blobs) -> None:
        self.file_set.read(self.starts, self.first_bytes, files, offsets, into.arrays)


class Files:
    """Files that must stay as they were.

    Args:
        ranges: How many a full pass reads.
        exact: Whether to download only what is asked for, even if all would fit the cache.
    """

    def __init__(self, files: Sequence[File], ranges: int, exact: bool = False) -> None:
        self._files, self._ranges, self._exact = files, ranges, exact
        self._takes_blocks = not exact
        """As reading ahead last chose, which knows the whole chain."""
        self.are_in_place = all(file.is_in_place for file in files)
        self._stored: dict[int, Extents] = {}
        self._arrivals: defaultdict[int, deque[Extent]] = defaultdict(deque)
        """By file, what its transfers have stored since `_stored` was updated. This saves listing folders."""
        self._lacking = self._all_numbers()
        self._all: FilesAtHand | None = None
        self._verified: defaultdict[int, dict[str, int]] = defaultdict(dict)
        """By file, the time of modification of each entry that was found sound. A read fails if it has another."""
        self._unverified: list[tuple[int, Extent]] = []
        """Once all is cached, the entries that have to be read whole before `_all` may hold them."""

    def _all_numbers(self) -> set[int]:
        return {number for number, file in enumerate(self._files) if file.size}

    def __reduce__(self) -> tuple[Any, ...]:
        return Files, (self._files, self._ranges, self._exact)

    @cached_property
    def _in_place(self) -> FilesAtHand:
        whole = [(number, Extent(0, file.size, file.path)) for number, file in enumerate(self._files)]
        return FilesAtHand(self._file_set(whole, True))

    @cached_property
    def _cache(self) -> BoundedCache:
        return BoundedCache()

    @property
    def cache_demand(self) -> CacheDemand:
        return self._whole_demand._replace(is_here=self.is_all_here)

    @cached_property
    def _whole_demand(self) -> CacheDemand:
        cached = [file for file in self._files if not file.is_in_place]
        packed = [file.size for file in cached if file.packed]
        is_local = not any(file.remote for file in cached)
        return CacheDemand(sum(file.size for file in cached), sum(packed) / max(len(packed), 1), is_local)

    @cached_property
    def limit(self) -> int:
        return self._cache.limit(self.cache_demand.is_local)

    @property
    def is_all_here(self) -> bool:
        return self.are_in_place or self._all is not None

    @property
    def at_hand(self) -> FilesAtHand | None:
        """None while anything is still to be downloaded, inflated or verified."""
        return self._in_place if self.are_in_place else self._all

    def read(self, files: Array, offsets: Array, into: Blobs, stopped: threading.Event | None = None) -> Blobs:
        """Fills row `i` of `into` from `offsets[i]` in file number `files[i]`."""
        if self.are_in_place:
            self._in_place.read(files, offsets, into)
            return into
        if self._read_from_all(files, offsets, into):
            return into
        rows = self._copy_stored(np.flatnonzero(into.lengths), files, offsets, into)
        fruitless = 0
        while len(rows):
            asked = rows[: self._count_at_once(into.lengths[rows])]
            failure = self._wait_for(asked, files, offsets, into.lengths, stopped)
            missing_before = len(rows)
            rows = self._copy_stored(rows, files, offsets, into)
            fruitless = fruitless + 1 if len(rows) == missing_before else 0
            if failure and failure.row in rows:
                raise failure
            if fruitless == _FRUITLESS_ROUNDS:
                raise RowError(rows[0], CacheTooSmall("what is being read at once", self.limit))
        self._verify_one_more()  # Last, so that it notices if this read has verified all that was left.
        return into

    def _count_at_once(self, lengths: Array) -> int:
        """Few ranges at a time if the cache is small, or they would evict each other. Each may become an entry."""
        overhead = 0 if self.cache_demand.fits(self.limit) else MEAN_ENTRY_OVERHEAD
        return max(1, int((lengths + overhead).cumsum().searchsorted(self.limit // 4)))

    def _read_from_all(self, files: Array, offsets: Array, into: Blobs) -> bool:
        """False unless all of every file is in the cache."""
        everything = self._all
        if not everything:
            return False
        with suppress(RowError):
            everything.read(files, offsets, into)
            return True
        # An entry is gone or has changed.
        self._stored = {}
        self._lacking = self._all_numbers()
        self._all = None
        return False

    def read_bytes(self, number: int, offset: int, length: int) -> Array:
        return self.read_into(number, offset, np.empty(length, np.uint8), None)

    def read_into(self, number: int, offset: int, buffer: Array, stopped: threading.Event | None) -> Array:
        """One range, as for headers and indexes. Raises OSError."""
        into = Blobs.end_to_end(buffer, np.array([len(buffer)]))
        try:
            return self.read(np.array([number]), np.array([offset]), into, stopped).buffer
        except RowError as error:
            cause = error.cause
        if (
            type(cause) is not CacheTooSmall
            and isinstance(cause, OSError)
            and str(self._files[number]) not in str(cause)
        ):
            raise OSError(cause.errno, f"{self._files[number]}: {cause.strerror}")
        raise cause if isinstance(cause, Exception) else ValueError(f"{self._files[number]}: {cause}")

    def start_downloads(
        self, files: Array, offsets: Array, lengths: Array, stopped: threading.Event | None, fits: bool
    ) -> None:
        """Starts to bring these ranges, in about their order. `fits` is whether all that is read stays cached."""
        if not self.is_all_here:
            self._takes_blocks = fits and not self._exact
            self._request(files, offsets, lengths, stopped, self._takes_blocks, urgent=False)

    def _wait_for(
        self, rows: Array, files: Array, offsets: Array, lengths: Array, stopped: threading.Event | None
    ) -> RowError | None:
        fits = self._takes_blocks and self.cache_demand.fits(self.limit)
        awaited = self._request(files[rows], offsets[rows], lengths[rows], stopped, fits, urgent=True)
        finished = finished_in_order([extent.holder for _, extent in awaited], stopped)
        for (row, _), transfer in zip(awaited, finished, strict=True):
            if isinstance(failure := transfer.failure, Exception):
                return RowError(rows[row], failure)
            if isinstance(failure, Cancelled) and stopped is not None and stopped.is_set():
                raise failure
        for row, extent in awaited:
            number = int(files[rows[row]])
            if self._extents_of(number).covering(extent.start, extent.end) is None:  # Another reader asked for it.
                self._refresh(number)
        return None

    def _request(
        self, files: Array, offsets: Array, lengths: Array, stopped: threading.Event | None, fits: bool, urgent: bool
    ) -> list[tuple[int, Extent]]:
        """Returns the transfers that the ranges wait for, each with the first row that does."""
        extents.under_way.tidy()
        block = block_bytes(self.limit)
        may_take_all = self.cache_demand.fits(self.limit)
        awaited, new = [], []
        order = np.lexsort((offsets, files))
        order = order[lengths[order] > 0]
        if not len(order):
            return []
        rows_by_file = np.split(order, np.flatnonzero(np.diff(files[order])) + 1)
        for rows in rows_by_file:
            number = int(files[rows[0]])
            file = self._files[number]
            if file.is_in_place:
                self._refresh(number)
                continue
            spans = needed_spans(file, rows, offsets[rows], offsets[rows] + lengths[rows], block, fits)
            # In this order, so that a transfer that ends in between is seen twice, and not missed.
            coming = extents.under_way.of(extents.whole_entry(self._cache, file))
            # A read finds out by itself what has been evicted. Reading ahead must look.
            known = self._extents_of(number).plus(coming) if urgent and number in self._stored else None
            if known is None or any(known.covering(start, end) is None for _, start, end in spans):
                known = self._refresh(number).plus(coming)
            on_arrival = self._arrivals[number].append
            for row, start, end in spans:
                for part in known.parts(start, end):
                    if part.holder is None:
                        new.append((row, extents.bring(self._cache, file, part, stopped, may_take_all, on_arrival)))
                    elif isinstance(part.holder, str):
                        touch(part.holder)
                    else:
                        awaited.append((row, part))
        for _, extent in sorted(new, key=lambda pair: pair[0], reverse=urgent):
            extent.holder.start(urgent)
        return sorted([*awaited, *new], key=lambda pair: pair[0])

    def _refresh(self, number: int) -> Extents:
        """Looks at what the cache holds of a file."""
        self._taken_arrivals(number)  # The listing has those that are still there.
        stored = Extents(extents.stored_extents(self._cache, self._files[number]))
        known = self._verified[number].copy()
        self._verified[number] = {part.holder: known[part.holder] for part in stored.each if part.holder in known}
        return self._note_stored(number, stored)

    def _note_stored(self, number: int, stored: Extents) -> Extents:
        self._stored[number] = stored
        if stored.covering(0, self._files[number].size) is None:
            self._lacking.add(number)
        elif number in self._lacking:
            self._lacking.discard(number)
            if not self._lacking and self._ranges:
                self._take_all()
        return stored

    def _take_all(self) -> None:
        """From now on reads cost what local ones do."""
        stored = {number: self._extents_of(number) for number in sorted(self._all_numbers())}
        for number, known in stored.items():
            if known.covering(0, self._files[number].size) is None:  # Another thread has just looked again.
                self._lacking.add(number)
                return
        pairs = [(number, extent) for number, known in stored.items() for extent in known.each]
        self._unverified = [pair for pair in pairs if not self._is_sound(*pair, may_read=False)]
        if self._unverified or self._lacking:
            return
        first_bytes = offsets_from([file.size for file in self._files])
        starts = np.array([first_bytes[number] + extent.start for number, extent in pairs], np.int64)
        self._all = FilesAtHand(self._file_set(pairs, may_map=True), starts, first_bytes)

    def _extents_of(self, number: int) -> Extents:
        """As far as is known. Some may have been evicted, and others stored by another reader."""
        stored = self._stored.get(number)
        if stored is None:
            return self._refresh(number)
        arrivals = self._taken_arrivals(number)
        return self._note_stored(number, stored.plus(arrivals)) if arrivals else stored

    def _taken_arrivals(self, number: int) -> list[Extent]:
        waiting = self._arrivals.get(number)
        if not waiting:
            return []
        taken = []
        with suppress(IndexError):  # Other threads take and add meanwhile.
            while True:
                taken.append(waiting.popleft())
        return taken

    def _is_sound(self, number: int, extent: Extent, may_read: bool = True) -> bool:
        """An entry that is read and found damaged is removed, so that it is fetched again."""
        if self._files[number].is_in_place or extent.holder in self._verified[number]:
            return True
        if not (may_read or is_sealed(extent.holder)):
            return False
        if status := self._cache.verified(extent.holder, extent.end - extent.start):
            self._verified[number][extent.holder] = status.st_mtime_ns
            return True
        self._cache.discard(extent.holder)
        self._refresh(number)
        return False

    def _verify_one_more(self) -> None:
        """Reads verify what they use. This sees to the rest, a little at a time, so that no read waits for all."""
        if not self._unverified:
            return
        with suppress(IndexError):  # None is left.
            number, extent = self._unverified.pop()
            while extent.holder in self._verified[number]:
                number, extent = self._unverified.pop()
            self._is_sound(number, extent)
        if not self._unverified and not self._lacking:
            self._take_all()

    def _copy_stored(self, rows: Array, files: Array, offsets: Array, into: Blobs) -> Array:
        """Returns the rows that are not in the cache."""
        while True:
            stored = {number: self._extents_of(number) for number in set(files[rows].tolist())}
            if self._read_from_all(files, offsets, into):  # The last of the data has just come.
                return rows[:0]
            holders: dict[tuple[int, Extent], int] = {}
            pieces, missing = [], []
            ranges = np.column_stack([rows, files[rows], offsets[rows], into.lengths[rows], into.starts[rows]])
            for row, number, start, length, place in ranges.tolist():
                end = start + length
                found = stored[number].covering(start, end)
                if found is None:
                    missing.append(row)
                for extent in found or ():
                    source = holders.setdefault((number, extent), len(holders))
                    count = min(end, extent.end) - start
                    pieces.append((source, start - extent.start, place, count, row))
                    start += count
                    place += count
            if not pieces:
                return np.array(missing, np.int64)
            verdicts = [self._is_sound(number, extent) for number, extent in holders]
            if not all(verdicts):
                continue
            sources, within, places, counts, owners = np.array(sorted(pieces)).T.copy()
            try:
                file_set = self._file_set(list(holders), may_map=False)
                FilesAtHand(file_set).read(sources, within, Blobs(into.buffer, places, counts))
                return np.array(missing, np.int64)
            except RowError as error:
                number, extent = list(holders)[int(sources[error.row])]
                self._forget(number, extent, RowError(owners[error.row], error.cause))

    def _forget(self, number: int, extent: Extent, error: RowError) -> None:
        """An extent could not be read: it was evicted, cut short, replaced or written to. It is verified anew."""
        if self._files[number].is_in_place:
            raise error
        has_changed = getattr(error.cause, "errno", None) in (errno.ENOENT, errno.ESTALE)
        if not has_changed and has_size(extent.holder, extent.end - extent.start):
            raise error
        self._verified[number].pop(extent.holder, None)
        self._refresh(number)

    def _modified_ns(self, number: int, extent: Extent) -> int:
        """If another thread has just forgotten the entry, 0 makes the read fail, and so start over."""
        file = self._files[number]
        return int(file.version) if file.is_in_place else self._verified[number].get(extent.holder, 0)

    def _file_set(self, pairs: list[tuple[int, Extent]], may_map: bool) -> _native.FileSet:
        sizes = [extent.end - extent.start for _, extent in pairs]
        return _native.FileSet(
            Blobs.of([os.fsencode(extent.holder) for _, extent in pairs]).arrays,
            sizes,
            [self._modified_ns(number, extent) for number, extent in pairs],
            may_map and self._is_worth_mapping(sizes),
        )

    def _is_worth_mapping(self, sizes: list[int]) -> bool:
        are_ranges_small = sum(sizes) < self._ranges * _SMALL_RANGE_BYTES
        if not are_ranges_small or len(sizes) > _MAX_MAPPED_FILES:
            return False
        # A mapping reads far around each fault, which pays only if the pages stay cached.
        _, memory = memory_state()
        return sum(sizes) < memory // 2
