"""Lets several threads write the rows of one batch in place."""

import threading
from collections import Counter
from typing import Any

import numpy as np

from headrace._core.memory import Allocate, Array, Memory


class BatchMemory(Memory):
    """The columns of a batch that is computed in parts.

    A part's n-th column of some row shape and dtype is its rows of the batch's n-th such column. Parts run
    the same ops, so they meet in the same arrays with no plan of who writes what. If their paths differ,
    their rows are still their own, and `reunite` just finds nothing.
    """

    def __init__(self, allocate: Allocate, allocate_columns: Allocate | None, rows: int) -> None:
        super().__init__(allocate, allocate_columns)
        self._rows = rows
        self._columns: dict[Any, Array] = {}
        self._lock = threading.Lock()

    def part(self, rows: slice) -> Memory:
        return _PartMemory(self, rows)

    def shared_column(self, row_shape: tuple[int, ...], dtype: np.dtype[Any], ordinal: int) -> Array:
        key = row_shape, dtype, ordinal
        with self._lock:
            if key not in self._columns:
                self._columns[key] = self.column((self._rows, *row_shape), dtype)
            return self._columns[key]

    def reunite(self, parts: list[Array]) -> Array | None:
        addresses = [_address(part) for part in parts]
        ends = [address + part.nbytes for address, part in zip(addresses, parts, strict=True)]
        if addresses[1:] != ends[:-1] or not all(part.flags.c_contiguous for part in parts):
            return None
        for whole in self._columns.values():
            if (_address(whole), whole.nbytes, whole.dtype) == (addresses[0], ends[-1] - addresses[0], parts[0].dtype):
                return whole.reshape(sum(map(len, parts)), *parts[0].shape[1:])
        return None


class _PartMemory(Memory):
    def __init__(self, batch: BatchMemory, rows: slice) -> None:
        super().__init__(batch.scratch)
        self._batch, self._rows = batch, rows
        self._asked: Counter[Any] = Counter()

    def column(self, shape: tuple[int, ...], dtype: Any) -> Array:
        kind = shape[1:], np.dtype(dtype)
        self._asked[kind] += 1
        return self._batch.shared_column(*kind, self._asked[kind])[self._rows]

    def private(self) -> Memory:
        return self._batch


def _address(array: Array) -> int:
    return array.__array_interface__["data"][0]
