"""A CUDA device for the GPU's renderer. Memory and the stream are torch's, and only launches go to the driver."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
import torch

from headrace import _native
from headrace._core.memory import Array
from headrace._engine.pool import BufferPool
from headrace._gpu.compiling import checked

_MAX_IDLE_BLOCKS = 64


class SideStream:
    """A stream of the loader's own, with pooled pinned memory to copy from."""

    def __init__(self, device: Any) -> None:
        self.device = device
        # Its work is short, and should not queue behind all of a step's.
        self.stream = torch.cuda.Stream(device, priority=-1)
        self.pool = BufferPool(_MAX_IDLE_BLOCKS, lambda size: pinned_block(device, size), pools_everything=True)

    @contextmanager
    def current(self) -> Iterator[None]:
        # Without the device, leaving the stream would go back to GPU 0, and start a context there.
        with torch.cuda.device(self.device), torch.cuda.stream(self.stream):
            yield

    def release_idle_memory(self) -> None:
        """torch keeps pinned blocks that are freed, and only newer versions can be told to give them back."""
        self.pool.clear()
        if empty_host_cache := getattr(getattr(torch, "accelerator", None), "empty_host_cache", None):
            with torch.cuda.device(self.device):
                empty_host_cache()


def pinned_block(device: Any, size: int) -> Array:
    """torch pins the next power of two in any case. Given all of it, the pool can use it for larger batches too."""
    pinned_size = 1 << (size - 1).bit_length()
    with torch.cuda.device(device):  # Or pinning would start a context on GPU 0 in every rank.
        return torch.empty(pinned_size, dtype=torch.uint8, device="cpu", pin_memory=True).numpy()


class Kernels:
    """Compiled code, loaded into the context that torch uses on one GPU."""

    def __init__(self, index: int, code: bytes) -> None:
        from cuda.bindings import driver

        self._driver = driver
        checked(driver.cuInit(0))
        self._context = checked(driver.cuDevicePrimaryCtxRetain(checked(driver.cuDeviceGet(index))))
        with self.in_context():
            module = checked(driver.cuModuleLoadData(code))
            names = _native.KERNEL_THREADS
            self._functions = {name: checked(driver.cuModuleGetFunction(module, name.encode())) for name in names}

    @contextmanager
    def in_context(self) -> Iterator[None]:
        """A new thread has no context until torch happens to need one."""
        checked(self._driver.cuCtxPushCurrent(self._context))
        try:
            yield
        finally:
            self._driver.cuCtxPopCurrent()

    def launch(self, name: str, stream: int, slots: int, rows: int, tiles: int, step: int) -> None:
        # The driver takes the address of each argument, and copies them before it returns.
        arguments = np.array([slots, step], np.uint64)
        addresses = np.array([arguments.ctypes.data, arguments.ctypes.data + 8], np.uint64)
        grid = rows, tiles, 1
        block = _native.KERNEL_THREADS[name], 1, 1
        checked(self._driver.cuLaunchKernel(self._functions[name], *grid, *block, 0, stream, addresses.ctypes.data, 0))


loaded_kernels = cache(Kernels)
"""A module stays loaded, so all loaders of a process share one."""


class CudaDevice:
    out_of_memory: type[Exception] = torch.cuda.OutOfMemoryError

    def __init__(self, side: SideStream, kernels: Kernels) -> None:
        self._side, self._kernels = side, kernels
        self.host_block = side.pool.allocate
        self._start: Any = None
        self._lock = threading.Lock()

    def run(self, queue: Callable[[], None]) -> Callable[[], float]:
        # A blocking event lets the thread sleep, where another would keep a core spinning.
        start, end = (torch.cuda.Event(enable_timing=True, blocking=True) for _ in range(2))
        # What is allocated in inference mode, as by a validation with `threads=0`, could not be written outside it.
        with self._lock, self._side.current(), self._kernels.in_context(), torch.inference_mode(False):
            self._start = start
            try:
                queue()
            except BaseException:
                self._side.stream.synchronize()  # Copies that are queued use host memory that is about to be freed.
                raise
            self._begin()
            end.record(self._side.stream)

        def wait() -> float:
            with torch.cuda.device(self._side.device):
                end.synchronize()
                return start.elapsed_time(end) / 1000

        return wait

    def _begin(self) -> None:
        """The clock starts with the first work, and not while the host prepares it."""
        if self._start is not None:
            self._start.record(self._side.stream)
            self._start = None

    def empty(self, size: int) -> Any:
        return torch.empty(size, dtype=torch.uint8, device=self._side.device)

    def address(self, buffer: Any) -> int:
        return buffer.data_ptr()

    def upload(self, source: Array, into: Any) -> None:
        self._begin()
        into.copy_(torch.from_numpy(source), non_blocking=True)

    def download(self, source: Any, into: Array) -> None:
        torch.from_numpy(into).copy_(source, non_blocking=True)

    def launch(self, kernel: str, slots: Any, rows: int, tiles: int, step: int) -> None:
        self._kernels.launch(kernel, self._side.stream.cuda_stream, slots.data_ptr(), rows, tiles, step)
