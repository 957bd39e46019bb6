"""Arrays that their library decodes a chunk at a time. Decoded rows are kept, so a shuffle decodes each chunk once."""

import errno
import math
import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from gzip import BadGzipFile
from typing import Any, NamedTuple

import numpy as np

from headrace._core.columns import Column, approximate_bytes, copy_of, is_numbers, rows_by_group, take
from headrace._core.errors import RowError
from headrace._core.machine import available_cpus
from headrace._core.memory import Array
from headrace._core.schema import Feature, is_fixed, is_numeric
from headrace._order.request import Request
from headrace._sources.lazy.column import LazyColumn
from headrace._sources.sharded import Ranges
from headrace._storage.files import Files

# A call of the library costs about as much as decoding so many bytes.
_BYTES_WORTH_A_CALL = 2**17
_OBJECT_BYTES = 64


class StoredArray(NamedTuple):
    opened: Callable[[], AbstractContextManager[Any]]
    """Gives the library's array, which is only ever sliced."""
    length: int
    feature: Feature
    chunk_rows: int
    version: str = ""
    files: Files | None = None
    """If the array is remote, what the library reads it through."""
    ranges: Callable[[Array, bool], Ranges] | None = None


class ChunkedColumn(LazyColumn):
    """It reads blocks: whole rows, as many as one chunk or a few small chunks have.

    An array of numbers that fits the budget fills one array in memory. Of any other, the latest blocks are kept.
    """

    def __init__(self, stored: StoredArray, budget: float) -> None:
        self._stored = stored
        self._budget = budget
        self.length = stored.length
        self.feature = stored.feature
        self.version = stored.version
        self.files = stored.files

        self._are_numbers = is_numeric(self.feature) and is_fixed(self.feature)
        self._row_shape = tuple(size or 0 for size in self.feature.shape or ())
        self._fits = False
        self._block_rows = stored.chunk_rows
        if self._are_numbers:
            row_bytes = max(1, math.prod(self._row_shape) * self.feature.dtype.itemsize)
            self._fits = self.length * row_bytes <= budget
            if self._fits:
                self._block_rows *= max(1, _BYTES_WORTH_A_CALL // (stored.chunk_rows * row_bytes))
            else:  # Chunks that run down the columns make a block as large as the array.
                self._block_rows = max(1, min(self._block_rows, int(budget / 4 // row_bytes)))
        self._start()

    def _start(self) -> None:
        self._process = os.getpid()
        self._lock = threading.Lock()
        self._decoding: dict[int, threading.Lock] = {}
        self._kept: OrderedDict[int, tuple[Any, int]] = OrderedDict()
        """Blocks with their bytes, the latest last."""
        self._kept_bytes = 0
        if self._fits:  # Its pages take memory only once they are written.
            self._whole = np.empty((self.length, *self._row_shape), self.feature.dtype)
            self._is_filled = np.zeros(-(-self.length // self._block_rows), bool)

    def __reduce__(self) -> tuple[Any, ...]:
        """Each worker process keeps blocks of its own, so it gets a share of the budget."""
        return ChunkedColumn, (self._stored, self._budget / available_cpus())

    def ranges(self, ids: Array, fits: bool) -> Ranges:
        assert self._stored.ranges is not None
        return self._stored.ranges(ids, fits)

    def fetch(self, request: Request) -> Column:
        if self._process != os.getpid():  # The holder of a lock does not live on in a fork.
            self._start()
        blocks = request.positions // self._block_rows
        if not self._fits:
            return self._from_kept_blocks(request, blocks)
        lacking = np.flatnonzero(~self._is_filled[blocks])
        if len(lacking):
            self._fill(request, blocks, lacking)
        return take(self._whole, request.positions, request.memory)

    def _fill(self, request: Request, blocks: Array, lacking: Array) -> None:
        _, firsts = np.unique(blocks[lacking], return_index=True)
        with self._reading(request) as read:
            # In the order of the rows, which differs between batches, so that threads decode different blocks.
            for row in np.sort(lacking[firsts]).tolist():
                block = int(blocks[row])
                with self._decoding_alone(block):
                    if self._is_filled[block]:
                        continue
                    try:
                        self._whole[self._rows_of(block)] = read(self._rows_of(block), row)
                        self._is_filled[block] = True
                    except RowError as error:
                        if error.is_io_failure or self._block_rows == self._stored.chunk_rows:
                            raise
                        self._fill_by_chunk(request, np.flatnonzero(blocks == block), read)

    def _fill_by_chunk(self, request: Request, rows: Array, read: Callable[[slice, int], Array]) -> None:
        """One damaged chunk must not spoil the others of its block."""
        size = self._stored.chunk_rows
        chunks, firsts = np.unique(request.positions[rows] // size, return_index=True)
        for row, chunk in sorted(zip(rows[firsts].tolist(), chunks.tolist(), strict=True)):
            stored_rows = slice(chunk * size, min((chunk + 1) * size, self.length))
            self._whole[stored_rows] = read(stored_rows, row)

    def _from_kept_blocks(self, request: Request, blocks: Array) -> Column:
        count = len(blocks)
        if self._are_numbers:
            column = request.memory.column((count, *self._row_shape), self.feature.dtype)
        else:
            column = np.empty(count, object)
        with self._reading(request) as read:
            for rows in rows_by_group(blocks)[1]:
                block = int(blocks[rows[0]])
                values = self._kept_block(block, read, int(rows[0]))
                column[rows] = values[request.positions[rows] - block * self._block_rows]
        return column if self._are_numbers else copy_of(column.tolist(), request.memory, self.feature)

    def _kept_block(self, block: int, read: Callable[[slice, int], Array], row: int) -> Array:
        with self._decoding_alone(block):
            with self._lock:
                if block in self._kept:
                    self._kept.move_to_end(block)
                    return self._kept[block][0]
            values = read(self._rows_of(block), row)
            if self.feature == Feature(bytes) and values.dtype.kind == "O":  # Files may be stored as rows of uint8.
                values = np.array([bytes(value) for value in values], object)
            size = values.nbytes
            if not is_numbers(values):
                size += sum(approximate_bytes(value) + _OBJECT_BYTES for value in values.tolist())
            with self._lock:
                self._kept_bytes += size - self._kept.pop(block, (None, 0))[1]
                self._kept[block] = values, size
                while self._kept and self._kept_bytes > self._budget:
                    _, (_, oldest_size) = self._kept.popitem(last=False)
                    self._kept_bytes -= oldest_size
            return values

    def _rows_of(self, block: int) -> slice:
        start = block * self._block_rows
        return slice(start, min(start + self._block_rows, self.length))

    @contextmanager
    def _decoding_alone(self, block: int) -> Iterator[None]:
        try:
            with self._decoding.setdefault(block, threading.Lock()):
                yield
        finally:
            self._decoding.pop(block, None)

    @contextmanager
    def _reading(self, request: Request) -> Iterator[Callable[[slice, int], Array]]:
        """Gives a function of some rows and of the request's row to blame. Only its first call opens the array."""
        with ExitStack() as stack:
            array = None

            def read(rows: slice, blamed_row: int) -> Array:
                nonlocal array
                request.raise_if_stopped()
                try:
                    if array is None:
                        array = stack.enter_context(self._stored.opened())
                    values = array[rows]
                except Exception as error:
                    raise RowError(blamed_row, _as_damage_if_it_is(error)) from None
                if len(values) != rows.stop - rows.start:
                    raise RowError(blamed_row, OSError(errno.ESTALE, "the array shrank after the dataset was made"))
                return values

            yield read


def _as_damage_if_it_is(error: Exception) -> Exception:
    """h5py, gzip and bz2 report a damaged chunk as an OSError with no number, which would pass for a disk's failure."""
    if type(error) in (OSError, BadGzipFile) and not getattr(error, "errno", None):
        return ValueError(f"its chunk is damaged, or needs a filter that is not installed: {error}")
    return error
