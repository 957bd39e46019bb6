"""Batches on a CUDA device, ahead of the step.

A worker copies each batch from pinned memory on one side stream, runs the trailing ops there, and records an
event. The consumer makes its own stream wait for that event, so its thread never waits for the device.
"""

import threading
import weakref
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from headrace._engine.pool import BufferPool
from headrace._frameworks.torch import TorchTarget, to_tensor
from headrace._frameworks.torch_ops import DeviceOps
from headrace._memory import Array
from headrace._order.schedule import Schedule
from headrace._plan.plan import Plan
from headrace._ragged import map_arrays

_MAX_IDLE_BLOCKS = 64


class CudaTarget(TorchTarget):
    runs_trailing_ops = True

    def __init__(self, device: Any, on_device: Callable[..., Any] | None, channels_last: bool) -> None:
        if not torch.cuda.is_available():
            cause = "no GPU is visible (see nvidia-smi)" if torch.version.cuda else "this torch was built without CUDA"
            raise RuntimeError(f"device={str(device)!r} was asked for, but {cause}. Leave device out to use the CPU.")
        if (device.index or 0) >= torch.cuda.device_count():
            raise RuntimeError(f"There is no {device}: only {torch.cuda.device_count()} GPUs are visible.")
        super().__init__(device, on_device, channels_last)
        self._arguments = device, on_device, channels_last
        self._pool = BufferPool(_MAX_IDLE_BLOCKS, self._pinned_block, pools_everything=True)
        self.allocate_columns = self._pool.allocate
        self._stream: Any = None
        self._ops: dict[str, DeviceOps] = {}
        # A copy reads its host memory after `send` has returned, so that memory stays leased until its event.
        self._copies: deque[tuple[Any, list[Array]]] = deque()
        self._lock = threading.Lock()
        weakref.finalize(self, _await_copies, self._copies).atexit = False

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._arguments

    def open(self, plan: Plan, schedule: Schedule) -> None:
        if self._stream is None:
            # Only now, as trainers choose the current device after they have made their loaders.
            if self._device.index is None:
                self._device = torch.device(self._device.type, torch.cuda.current_device())
            self._stream = torch.cuda.Stream(self._device)
            self._ops = {name: DeviceOps(steps) for name, steps in plan.device_ops.items()}

    def _pinned_block(self, size: int) -> Array:
        with torch.cuda.device(self._device):  # Or pinning would start a context on GPU 0 in every rank.
            return torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=True).numpy()

    def send(self, batch: dict[str, Any]) -> Any:
        sources: list[Array] = []
        tensors: list[Any] = []

        def copy(array: Array, ops: DeviceOps | None) -> Any:
            sources.append(self._pinned(array))
            tensor = self._to_device(to_tensor(sources[-1]))
            tensors.append(self._laid_out(ops(tensor) if ops else tensor))
            return tensors[-1]

        # Without the device, leaving the stream would go back to GPU 0, and start a context there.
        with torch.cuda.device(self._device), torch.cuda.stream(self._stream):
            try:
                sent = {name: map_arrays(copy, value, self._ops.get(name)) for name, value in batch.items()}
            finally:
                event = self._stream.record_event()
                self._hold(event, sources)
        return sent, tensors, event

    def _to_device(self, tensor: Any) -> Any:
        return tensor.to(self._device, non_blocking=True)

    def _pinned(self, array: Array) -> Array:
        """What a function or collation made is not in pooled memory, and is copied there."""
        if self._pool.holds(array):
            return array
        staged = self._pool.allocate(array.nbytes).view(array.dtype).reshape(array.shape)
        np.copyto(staged, array)
        return staged

    def _hold(self, event: Any, sources: list[Array]) -> None:
        with self._lock:
            self._copies.append((event, sources))
            while self._copies and self._copies[0][0].query():
                self._copies.popleft()

    def receive(self, sent: Any) -> dict[str, Any]:
        batch, tensors, event = sent
        consumer = torch.cuda.current_stream(self._device)
        consumer.wait_event(event)
        for tensor in tensors:
            # Or the side stream could reuse its memory while the step that reads it is still queued.
            tensor.record_stream(consumer)
        return self._with_function(batch)

    def close(self) -> None:
        with self._lock:
            _await_copies(self._copies)
        self._pool.clear()


def _await_copies(copies: deque[tuple[Any, list[Array]]]) -> None:
    while copies:
        copies[0][0].synchronize()
        copies.popleft()
