"""A CUDA device for machines that have none, for tests and benchmarks. It stands behind torch's calls and the driver's.

Its memory is the host's, and its launches run the emulated kernels. Work on a stream runs only when something waits for
it, as late as a real device may, so that a missing wait or memory that is reused too soon shows.
"""

import ctypes
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import torch
from cuda.bindings import driver

from headrace import _native
from headrace._core.memory import aligned_block
from headrace._frameworks import cuda_device, cuda_trial

_SUCCESS = driver.CUresult.CUDA_SUCCESS
_empty, _to, _copy = torch.empty, torch.Tensor.to, torch.Tensor.copy_


class Stream:
    def __init__(self, gpu: "SimulatedCuda", number: int) -> None:
        self.cuda_stream, self._gpu = number, gpu
        self._queued: deque[Callable[[], Any]] = deque()
        self._lock = threading.RLock()

    def queue(self, work: Callable[[], Any]) -> None:
        self._queued.append(work)

    def run_until(self, is_done: Callable[[], bool]) -> None:
        with self._lock:
            while not is_done():
                self._queued.popleft()()

    def synchronize(self) -> None:
        self.run_until(lambda: not self._queued)

    def record_event(self) -> "Event":
        event = Event()
        event.record(self)
        if self._gpu.does_work:
            self._gpu.events.append(event)
        return event

    def wait_event(self, event: "Event") -> None:
        event.synchronize()


class Event:
    def __init__(self, enable_timing: bool = False, blocking: bool = False) -> None:
        self._time: float | None = None

    def record(self, stream: Stream) -> None:
        self._stream = stream
        stream.queue(lambda: setattr(self, "_time", time.perf_counter()))

    def query(self) -> bool:
        return self._time is not None

    def synchronize(self) -> None:
        self._stream.run_until(self.query)

    def elapsed_time(self, later: "Event") -> float:
        return 1000 * (later._time - self._time)


class SimulatedCuda:
    """Without `does_work`, copies and kernels take no time and tensors have no values: only the host's work is left."""

    def __init__(self, does_work: bool = True) -> None:
        self.does_work = does_work
        self.largest_allocation = float("inf")
        self.after_launch: Callable[[str, int, int], None] = lambda kernel, slots, rows: None
        self.side_streams: list[Stream] = []
        # What the loader did, for tests to look at.
        self.events: list[Event] = []
        self.blocks: list[Any] = []
        self.hosts: list[tuple[Any, int]] = []
        self.recorded: set[int] = set()
        self.allocations: list[int] = []
        self.launches: list[str] = []
        self._consumer, self._thread = Stream(self, 0), threading.local()

    @contextmanager
    def installed(self, is_tried: bool = True) -> Iterator["SimulatedCuda"]:
        of_torch = {
            "is_available": lambda: True,
            "device_count": lambda: 1,
            "current_device": lambda: 0,
            "get_device_name": lambda index: "a simulated GPU",
            "get_device_capability": lambda index: (9, 0),
            "Stream": self._new_stream,
            "Event": Event,
            "stream": self._using,
            "device": lambda device: nullcontext(),
            "current_stream": lambda device=None: self._current(),
        }
        of_tensors = {
            "to": lambda tensor, *arguments, **options: self._to(tensor, *arguments, **options),
            "copy_": lambda into, source, non_blocking=False: self._copy(into, source, non_blocking),
            "record_stream": lambda tensor, stream: self.recorded.add(tensor.untyped_storage().data_ptr()),
        }
        of_driver = {
            "cuInit": lambda flags: (_SUCCESS,),
            "cuDriverGetVersion": lambda: (_SUCCESS, 13000),
            "cuDeviceGet": lambda index: (_SUCCESS, index),
            "cuDevicePrimaryCtxRetain": lambda device: (_SUCCESS, "context"),
            "cuCtxPushCurrent": lambda context: self._set_context(context),
            "cuCtxPopCurrent": lambda: self._set_context(None),
            "cuModuleLoadData": lambda code: (_SUCCESS, SimpleNamespace(code=code)),
            "cuModuleGetFunction": lambda module, name: (_SUCCESS, name.decode()),
            "cuLaunchKernel": self._launch,
        }
        with ExitStack() as stack:
            for owner, names in ((torch.cuda, of_torch), (torch.Tensor, of_tensors), (driver, of_driver)):
                stack.enter_context(patch.multiple(owner, **names))
            stack.enter_context(patch.object(torch, "empty", self._empty))
            if is_tried:
                stack.enter_context(patch.object(cuda_trial, "_tried_code", lambda index: b"code"))
            for remembered in (cuda_trial.trusted_kernels, cuda_device.loaded_kernels):
                remembered.cache_clear()
                stack.callback(remembered.cache_clear)
            yield self

    def _new_stream(self, device: Any, priority: int) -> Stream:
        self.side_streams.append(Stream(self, len(self.side_streams) + 1))
        return self.side_streams[-1]

    def _current(self) -> Stream:
        return getattr(self._thread, "stream", self._consumer)

    @contextmanager
    def _using(self, stream: Stream) -> Iterator[None]:
        earlier, self._thread.stream = self._current(), stream
        try:
            yield
        finally:
            self._thread.stream = earlier

    def _set_context(self, context: Any) -> tuple[Any]:
        self._thread.context = context
        return (_SUCCESS,)

    def _empty(self, *size: Any, device: Any = None, pin_memory: bool = False, **options: Any) -> Any:
        if pin_memory:
            self.blocks.append(aligned_block(*size))  # Kept, since queued copies know only its address.
            return torch.from_numpy(self.blocks[-1])
        if not _is_cuda(device):
            return _empty(*size, device=device, **options)
        if size[0] > self.largest_allocation:
            raise torch.cuda.OutOfMemoryError("CUDA out of memory")
        self.allocations.append(size[0])
        return _empty(*size, **options).fill_(0x77) if self.does_work else _empty(*size, device="meta", **options)

    def _to(self, tensor: Any, *arguments: Any, **options: Any) -> Any:
        """torch's own ops run at once here, so this copy must too. It is checked again when it would really run."""
        if not (arguments and _is_cuda(arguments[0])):
            return _to(tensor, *arguments, **options)
        if not self.does_work:
            return _to(tensor, "meta")
        if options.get("non_blocking"):
            address, size = tensor.data_ptr(), tensor.nbytes
            self.hosts.append((tensor.dtype, address))
            copied = ctypes.string_at(address, size)

            def check() -> None:
                assert ctypes.string_at(address, size) == copied, "host memory was reused before its copy ran"

            self._current().queue(check)
        return tensor.clone()

    def _copy(self, into: Any, source: Any, non_blocking: bool) -> Any:
        if not non_blocking:
            return _copy(into, source)
        if self.does_work:
            assert into.nbytes == source.nbytes
            assert torch.is_inference_mode_enabled() or not into.is_inference(), "torch would refuse this copy"
            is_upload = self._is_pinned(source)
            assert is_upload != self._is_pinned(into), "a copy that does not block needs pinned memory"
            # A device's memory outlives what is queued, and the host's does not.
            on_device, addresses = into if is_upload else source, (into.data_ptr(), source.data_ptr())
            self._current().queue(lambda: ctypes.memmove(*addresses, on_device.nbytes))
        return into

    def _is_pinned(self, tensor: Any) -> bool:
        return any(0 <= tensor.data_ptr() - block.ctypes.data < len(block) for block in self.blocks)

    def _launch(self, kernel: str, *launch: int) -> tuple[Any]:
        rows, tiles, _, threads, _, _, _, stream, arguments, _ = launch
        assert getattr(self._thread, "context", None), "the thread has no context"
        assert 0 < tiles < 2**16
        pointers = (ctypes.c_void_p * 2).from_address(arguments)
        slots, step = ctypes.c_uint64.from_address(pointers[0]).value, ctypes.c_int32.from_address(pointers[1]).value

        def run() -> None:
            _native.emulate_launch(kernel, slots, rows, tiles, threads, step, 2 + len(self.launches))
            self.after_launch(kernel, slots, rows)

        if self.does_work:
            self.launches.append(kernel)
            self.side_streams[stream - 1].queue(run)
        return (_SUCCESS,)


def _is_cuda(device: Any) -> bool:
    return isinstance(device, str | torch.device) and torch.device(device).type == "cuda"
