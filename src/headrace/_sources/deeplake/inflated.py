"""Keeps the content of compressed chunks, so that a shuffle inflates each of them once."""

import threading
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from headrace import _native
from headrace._core.blobs import Blobs
from headrace._core.columns import rows_by_group
from headrace._core.errors import RowError
from headrace._core.memory import Array
from headrace._sources.deeplake.layout import Chunk
from headrace._sources.deeplake.lz4_data import MAX_RATIO
from headrace._storage.bounded import BoundedCache
from headrace._storage.file import local_file
from headrace._storage.files import Files

MEMORY_BYTES = 2**28
"""For one column. Further chunks go to the cache on disk."""
_NOT_IN_MEMORY = -1


class InflatedChunks:
    """Chunks in memory share one buffer, so one native call copies rows from all of them."""

    def __init__(self, chunks: Sequence[Chunk]) -> None:
        self._chunks = chunks
        most_bytes = MAX_RATIO * sum(chunk.file.size for chunk in chunks if chunk.compression)
        self._buffer = np.empty(min(most_bytes, MEMORY_BYTES), np.uint8)  # Only the pages that are used take memory.
        self._used = 0
        self._lock = threading.Lock()
        self._places = np.full(len(chunks), _NOT_IN_MEMORY)
        self._on_disk: dict[int, Files] = {}

    def keep(self, number: int, content: bytes) -> None:
        with self._lock:
            if self._places[number] != _NOT_IN_MEMORY:
                return
            end = self._used + len(content)
            if end <= len(self._buffer):
                self._buffer[self._used : end] = np.frombuffer(content, np.uint8)
                self._places[number] = self._used
                self._used = end
                return
        with suppress(OSError):  # Without room on the disk, the chunk is inflated for each use.
            self._on_disk[number] = self._stored(number, content)

    def _stored(self, number: int, content: bytes) -> Files:
        cache = BoundedCache()
        file = self._chunks[number].file
        entry = cache.entry(file.key, f".{file.stamp().changed_ns}.inflated")
        cache.make(entry, len(content), lambda write: write(content), lambda *_: None)
        return Files([local_file(entry)], 0)

    def copy(self, numbers: Array, starts: Array, into: Blobs) -> list[Array]:
        """Fills rows from these offsets of these chunks. Returns the rows of each chunk that is no longer kept."""
        places = self._places[numbers]
        here = np.flatnonzero(places != _NOT_IN_MEMORY)
        held = Blobs(self._buffer, places[here] + starts[here], into.lengths[here])
        _native.copy_blobs(held.arrays, into[here].arrays)
        if len(here) == len(numbers):
            return []
        elsewhere = np.flatnonzero(places == _NOT_IN_MEMORY)
        groups = [elsewhere[rows] for rows in rows_by_group(numbers[elsewhere])[1]]
        return [rows for rows in groups if not self._copy_from_disk(int(numbers[rows[0]]), starts[rows], into[rows])]

    def _copy_from_disk(self, number: int, starts: Array, into: Blobs) -> bool:
        files = self._on_disk.get(number)
        if files is None:
            return False
        try:
            files.read(np.zeros_like(starts), starts, into)
        except RowError:  # It was evicted.
            return False
        return True
