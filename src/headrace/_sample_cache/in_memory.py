"""Records in this process's memory: one reservation, whose pages exist only once they are written."""

import contextlib
import mmap
import os
import threading
from typing import Any

import numpy as np

from headrace._core.blobs import Blobs
from headrace._core.machine import free_address_space, memory_state, ranks_on_node
from headrace._core.memory import Array, Memory
from headrace._sample_cache.records import Encoded
from headrace._sample_cache.store import Store, rows_that_fit

# By default no cache grows while less than this share of all memory is free, however many there are.
_SPARE_SHARE = 0.2
_BYTES_BETWEEN_CHECKS = 16 * 2**20
# Huge pages make crops faster. Past this, rounding up to one costs little.
_HUGE_PAGES_FROM = 64 * 2**20
_BEING_WRITTEN = -1


class MemoryStore(Store):
    def __init__(self, records: int, max_bytes: int | None) -> None:
        super().__init__(records, max_bytes)
        self._reservation, self._end = np.empty(0, np.uint8), 1
        self._next_check = _BYTES_BETWEEN_CHECKS
        self._locks: dict[int, threading.Lock] = {}  # By process, as a fork may inherit one that is held.

    def __str__(self) -> str:
        return "in memory"

    def __reduce__(self) -> tuple[Any, ...]:
        return MemoryStore, (self._records, self._max_bytes)

    @property
    def _buffer(self) -> Array:
        return self._reservation

    def _add(self, ids: Array, stamps: Array, encoded: Encoded, rows: Array, memory: Memory) -> None:
        with self._locks.setdefault(os.getpid(), threading.Lock()):
            rows = rows[self.starts[ids[rows]] == 0]
            lengths = encoded.lengths[rows]
            fitting = rows_that_fit(lengths, self._room(int(lengths.sum())))
            if fitting < len(rows):
                self._stop_growing(None if self._max_bytes is not None else self._warning())
            if not fitting:
                return
            rows, into = rows[:fitting], Blobs.end_to_end(self._buffer, lengths[:fitting])
            into.starts += self._end
            self._end += int(into.lengths.sum())
            self.starts[ids[rows]] = _BEING_WRITTEN
            known = (number for number, layout in self._layouts.items() if layout == encoded.layout)
            number = next(known, len(self._layouts))
            self._layouts[number] = encoded.layout
        encoded.write(rows, number, 0, into)
        self.starts[ids[rows]] = into.starts

    def _room(self, wanted: int) -> int:
        if not len(self._buffer):
            self._reservation = _reserved(self._capacity())
        if self._max_bytes is None and self._end + wanted > self._next_check:
            self._next_check = self._end + wanted + _BYTES_BETWEEN_CHECKS
            free, total = memory_state()
            if free - wanted < _SPARE_SHARE * total:
                return 0
        return len(self._buffer) - self._end

    def _capacity(self) -> int:
        free, total = memory_state()
        if self._max_bytes is not None:
            return int(min(self._max_bytes, total, free_address_space() * 0.75))
        return int(min(free / ranks_on_node(), free_address_space()) / 2)

    def _warning(self) -> str:
        kept = f"{np.count_nonzero(self.starts):,} samples in {self._end / 1e9:.2f} GB"
        return f"cache() stops at about {kept}, to leave memory free. To keep more, pass max_bytes, or a path."


def _reserved(size: int) -> Array:
    mapping = mmap.mmap(-1, max(size, 1), mmap.MAP_PRIVATE)
    if size > _HUGE_PAGES_FROM and hasattr(mmap, "MADV_HUGEPAGE"):
        with contextlib.suppress(OSError):  # The kernel may have none.
            mapping.madvise(mmap.MADV_HUGEPAGE, _HUGE_PAGES_FROM)
    return np.frombuffer(mapping, np.uint8)
