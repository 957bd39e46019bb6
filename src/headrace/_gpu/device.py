"""What the renderer needs of a GPU, and a stand-in that runs the same kernels on the host."""

import time
from collections.abc import Callable
from typing import Any, Protocol, TypeAlias

import numpy as np

from headrace import _native
from headrace._core.memory import Array, aligned_block

Buffer: TypeAlias = Any
"""Bytes on a device. A slice of it is a buffer too."""


class Device(Protocol):
    """Work is queued, and runs in that order."""

    out_of_memory: type[Exception]
    """What `empty` raises if there is no room."""

    def run(self, queue: Callable[[], None]) -> Callable[[], float]:
        """Only `queue` may call the methods below. The result waits for their work, and returns its seconds."""

    def empty(self, size: int) -> Buffer: ...

    def address(self, buffer: Buffer) -> int: ...

    def upload(self, source: Array, into: Buffer) -> None: ...

    def download(self, source: Buffer, into: Array) -> None: ...

    def launch(self, kernel: str, slots: Buffer, rows: int, tiles: int, step: int) -> None:
        """Runs `tiles` blocks for each of `rows` slots."""

    def host_block(self, size: int) -> Array:
        """Memory to upload from and download into. This may be called at any time."""


class EmulatedDevice:
    """Threads take turns forwards with an `order` of 0, backwards with 1, and otherwise shuffled by that number."""

    out_of_memory: type[Exception] = MemoryError

    def __init__(self, order: int = 0) -> None:
        self._order = order

    def run(self, queue: Callable[[], None]) -> Callable[[], float]:
        start = time.perf_counter()
        queue()
        seconds = time.perf_counter() - start
        return lambda: seconds

    def empty(self, size: int) -> Array:
        block = aligned_block(size)
        block[:] = 0x5A + self._order % 128  # A kernel that counts on zeros must not pass.
        return block

    def address(self, buffer: Array) -> int:
        return buffer.ctypes.data

    def upload(self, source: Array, into: Array) -> None:
        np.copyto(into, source)

    def download(self, source: Array, into: Array) -> None:
        np.copyto(into, source)

    def launch(self, kernel: str, slots: Array, rows: int, tiles: int, step: int) -> None:
        threads = _native.KERNEL_THREADS[kernel]
        _native.emulate_launch(kernel, self.address(slots), rows, tiles, threads, step, self._order)

    def host_block(self, size: int) -> Array:
        return aligned_block(size)
