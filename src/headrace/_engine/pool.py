"""Reuses memory, since a fresh page costs a fault that is dearer than filling it."""

import sys
from collections.abc import Callable
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace._core.memory import ALIGNMENT, Allocate, aligned_block

# malloc reuses smaller blocks by itself.
_SMALLEST_POOLED = 32 * 1024
# A block is freed once this many requests have passed it over.
_PATIENCE = 512


class BufferPool:
    """Never blocks and never hands out memory that anything still refers to.

    It has no lock: a lease may end inside the garbage collector, in any thread, or be inherited by a fork.
    Each change of `_idle` is one dict operation, and whoever pops a block owns it.
    """

    def __init__(self, max_idle: int, new_block: Allocate = aligned_block, pools_everything: bool = False) -> None:
        self._pools_everything = pools_everything
        self._max_idle, self._new_block = max_idle, new_block
        self._idle: dict[int, NDArray[np.uint8]] = {}
        self._clock = count()

    def allocate(self, size: int) -> NDArray[np.uint8]:
        if size < _SMALLEST_POOLED and not self._pools_everything:
            return np.empty(size, np.uint8)
        return np.asarray(_Lease(self, self._block(max(size, ALIGNMENT)), size))

    def holds(self, array: Any) -> bool:
        while isinstance(array, np.ndarray):
            array = array.base
        return isinstance(array, _Lease) and array._pool is self

    def _block(self, size: int) -> NDArray[np.uint8]:
        for returned, block in reversed(self._idle.copy().items()):  # The latest is likeliest to be in cache.
            if size <= len(block) <= 2 * size and self._idle.pop(returned, None) is not None:
                return block
        step = 1 << (size.bit_length() - 3)  # Sizes that vary a little share blocks.
        return self._new_block(-(-size // step) * step)

    def _take_back(self, block: NDArray[np.uint8]) -> None:
        now = next(self._clock)
        self._idle[now] = block
        oldest = min(self._idle.copy(), default=now)
        if len(self._idle) > self._max_idle or oldest < now - _PATIENCE:
            self._idle.pop(oldest, None)

    def clear(self) -> None:
        self._idle.clear()


class _Lease:
    """The base object of a pooled array. Every view, tensor and DLPack export keeps it alive.

    A finalizer on the array itself would not do: slices of a view refer to its base, not to the view.
    """

    __slots__ = ("__array_interface__", "_block", "_pool")

    def __init__(self, pool: BufferPool, block: NDArray[np.uint8], size: int) -> None:
        self._pool, self._block = pool, block
        self.__array_interface__ = {**block.__array_interface__, "shape": (size,)}

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if not is_finalizing():  # The globals of this module may be gone by then.
            self._pool._take_back(self._block)
