"""Batches on a CUDA device, ahead of the step.

A worker copies each batch from pinned memory on one side stream, does its last ops there, and records an event. The
consumer makes its own stream wait for that event, so its thread never waits for the device.
"""

import threading
import weakref
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

from headrace._core.machine import available_cpus
from headrace._core.memory import Array
from headrace._core.ragged import map_arrays
from headrace._engine.meter import Meter
from headrace._engine.target import GpuWork
from headrace._frameworks.cuda_device import CudaDevice, SideStream
from headrace._frameworks.cuda_trial import trusted_kernels
from headrace._frameworks.torch import TorchTarget, to_tensor
from headrace._frameworks.torch_ops import TorchLookup, as_tensor, mix
from headrace._frameworks.torch_sounds import TorchSoundEnding
from headrace._gpu.balance import Balance
from headrace._gpu.job import GpuJob, Sharing
from headrace._gpu.renderer import Rendered, Renderer
from headrace._ops.device_stacks import DeviceStacks
from headrace._ops.endings import Lookup
from headrace._ops.mixing import Unmixed
from headrace._order.schedule import Schedule
from headrace._plan.devices import Decode, DeviceWork
from headrace._plan.plan import Plan


@dataclass
class _Shipment:
    """What was sent with one event: one batch, or several light ones."""

    tensors: list[Any]
    event: Any
    waiting_stream: Any = None


def require_device(device: Any) -> None:
    if not torch.cuda.is_available():
        cause = "no GPU is visible (see nvidia-smi)" if torch.version.cuda else "this torch was built without CUDA"
        raise RuntimeError(f"device={str(device)!r} was asked for, but {cause}. Leave device out to use the CPU.")
    if (device.index or 0) >= torch.cuda.device_count():
        raise RuntimeError(f"There is no {device}: only {torch.cuda.device_count()} GPUs are visible.")


class CudaTarget(TorchTarget):
    most_bytes_ahead = 2**29

    def __init__(
        self,
        device: Any,
        on_device: Callable[..., Any] | None,
        channels_last: bool,
        work: DeviceWork,
        decode: Decode,
        scratch_bytes: int,
    ) -> None:
        require_device(device)
        super().__init__(device, on_device, channels_last)
        self._arguments = device, on_device, channels_last, work, decode, scratch_bytes
        self.device_work = work
        self.decode = decode
        self._scratch_bytes = scratch_bytes
        self._side: Any = None
        self._lookups: dict[str, Callable[[Any], Any]] = {}
        self._renderer: Renderer | None = None
        self._balance: Balance | None = None
        # A copy reads its host memory after `send` has returned, so that memory stays leased until its event.
        self._copies: deque[tuple[Any, list[Array]]] = deque()
        self._lock = threading.Lock()
        weakref.finalize(self, _await_copies, self._copies).atexit = False

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._arguments

    def open(self, plan: Plan, schedule: Schedule) -> None:
        super().open(plan, schedule)
        if self._side is None:
            # Only now, as trainers choose the current device after they have made their loaders.
            if self._device.index is None:
                self._device = torch.device(self._device.type, torch.cuda.current_device())
            self._side = SideStream(self._device)
            self.allocate_columns = self._side.pool.allocate
        if plan.moved.staged and self._renderer is None:
            kernels = trusted_kernels(self._device.index)
            if kernels is None:
                self.device_work = DeviceWork.LOOKUPS
                return
            self._renderer = Renderer(CudaDevice(self._side, kernels), self._scratch_bytes)
        with self._side.current():
            for name in plan.moved.lookups.keys() - self._lookups.keys():
                ending = plan.moved.lookups[name]
                if isinstance(ending, Lookup):
                    self._lookups[name] = TorchLookup(ending, self._device)
                else:
                    self._lookups[name] = TorchSoundEnding(ending, self._device)

    def gpu_jobs(self, meter: Meter, threads: int) -> Callable[[], GpuWork]:
        assert self._renderer is not None
        if self._balance is None and self.decode != "gpu":
            self._balance = Balance(available_cpus(), threads)
        sharing = Sharing(self._renderer, self._balance, meter.step_seconds, self._channels_last, meter.record_gpu)
        return partial(GpuJob, sharing)

    def send(self, batch: dict[str, Any]) -> tuple[dict[str, Any], _Shipment]:
        sources: list[Array] = []
        tensors: list[Any] = []

        def finished(tensor: Any) -> Any:
            tensors.append(self._laid_out(tensor))
            return tensors[-1]

        def copied(array: Array, lookup: Callable[[Any], Any] | None) -> Any:
            sources.append(self._pinned(array))
            tensor = to_tensor(sources[-1]).to(self._device, non_blocking=True)
            return finished(lookup(tensor) if lookup else tensor)

        def sent(name: str, column: Any) -> Any:
            if isinstance(column, Unmixed):
                images = sent(name, column.images)
                for mixture in column.mixtures:
                    mix(images, mixture)
                return images
            if isinstance(column, DeviceStacks) and isinstance(column.views, Rendered):
                return finished(as_tensor(column.views).unflatten(0, (len(column), column.count)))
            if isinstance(column, Rendered):
                return finished(as_tensor(column))
            return map_arrays(copied, column, self._lookups.get(name))

        with self._side.current():
            try:
                batch = {name: sent(name, column) for name, column in self.retyped(batch).items()}
            finally:
                event = self._side.stream.record_event()
                self._hold(event, sources)
        return batch, _Shipment(tensors, event)

    def send_together(self, columns: dict[str, Array], size: int) -> list[Any]:
        """Each call into torch holds the GIL, which a small model's training loop needs all the time."""
        whole, shipment = self.send(columns)
        # With `.data`, autograd does not take a change of one batch for a change of its neighbours.
        parts_by_column = [[part.data for part in tensor.split(size)] for tensor in whole.values()]
        batches = [dict(zip(whole, parts, strict=True)) for parts in zip(*parts_by_column, strict=True)]
        return [(batch, shipment) for batch in batches]

    def _pinned(self, array: Array) -> Array:
        """What a function or collation made is not in pooled memory, and is copied there."""
        if self._side.pool.holds(array):
            return array
        staged = self._side.pool.allocate(array.nbytes).view(array.dtype).reshape(array.shape)
        np.copyto(staged, array)
        return staged

    def _hold(self, event: Any, sources: list[Array]) -> None:
        with self._lock:
            self._copies.append((event, sources))
            while self._copies and self._copies[0][0].query():
                self._copies.popleft()

    def receive(self, sent: tuple[dict[str, Any], _Shipment]) -> dict[str, Any]:
        batch, shipment = sent
        consumer = torch.cuda.current_stream(self._device)
        if shipment.waiting_stream is None or consumer != shipment.waiting_stream:
            consumer.wait_event(shipment.event)
            for tensor in shipment.tensors:
                # Or the side stream could reuse its memory while the step that reads it is still queued.
                tensor.record_stream(consumer)
            shipment.waiting_stream = consumer
        return self._with_function(batch)

    def close(self) -> None:
        with self._lock:
            _await_copies(self._copies)
        if self._renderer:
            self._renderer.release()
        if self._side:
            self._side.release_idle_memory()


def _await_copies(copies: deque[tuple[Any, list[Array]]]) -> None:
    while copies:
        oldest_event, _ = copies[0]
        oldest_event.synchronize()
        copies.popleft()
