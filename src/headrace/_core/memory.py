"""Where operators get their memory. They write where they are told, so a batch is written only once."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Allocate: TypeAlias = Callable[[int], NDArray[np.uint8]]

ALIGNMENT = 64  # A cache line, and what JAX needs to use host memory without a copy.


def aligned_block(size: int) -> NDArray[np.uint8]:
    block = np.empty(size + ALIGNMENT, np.uint8)
    return block[-block.__array_interface__["data"][0] % ALIGNMENT :][:size]


def _from_heap(size: int) -> NDArray[np.uint8]:
    return np.empty(size, np.uint8)


class Memory:
    def __init__(self, allocate: Allocate = _from_heap, allocate_columns: Allocate | None = None) -> None:
        self._allocate, self._allocate_columns = allocate, allocate_columns or allocate

    def scratch(self, size: int) -> NDArray[np.uint8]:
        """Bytes for anything that is not a column of equal rows."""
        return self._allocate(size)

    def column(self, shape: tuple[int, ...], dtype: Any) -> Array:
        """An array with one row for each row of the chunk."""
        return self._allocate_columns(math.prod(shape) * np.dtype(dtype).itemsize).view(dtype).reshape(shape)

    def private(self) -> "Memory":
        """Memory for rows that are not this chunk's rows in their order."""
        return self

    def for_chance_shape(self, rows: int) -> "Memory":
        """Memory for rows whose shapes agree but need not have. A few such rows say little about the rest."""
        return self if rows >= 4 else self.private()

    def reunite(self, parts: list[Array]) -> Array | None:
        """The array of which `parts` are consecutive rows, if there is one."""
        return None


HEAP = Memory()
