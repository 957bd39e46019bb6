"""Batches as torch tensors: on the CPU in the batch's own memory, and on other devices by a plain copy."""

from collections.abc import Callable
from typing import Any

import numpy as np

from headrace._core.extras import needing_extra
from headrace._core.memory import Array
from headrace._core.ragged import map_arrays
from headrace._engine.target import Target
from headrace._frameworks.label_integers import with_wide_labels
from headrace._order.schedule import Schedule
from headrace._plan.devices import Decode, device_work
from headrace._plan.plan import Plan
from headrace._plan.stages import call_on_batch

with needing_extra("torch", "to_torch()"):
    import torch


def torch_target(
    device: Any,
    on_device: Callable[..., Any] | None,
    memory_format: Any,
    decode: Decode,
    scratch_bytes: float,
    executor: str,
) -> Target:
    device = torch.device("cpu" if device is None else device)
    if memory_format not in (None, torch.contiguous_format, torch.channels_last):
        raise ValueError(f"memory_format must be None or torch.channels_last, not {memory_format!r}.")
    channels_last = memory_format == torch.channels_last
    is_number = isinstance(scratch_bytes, int | float) and not isinstance(scratch_bytes, bool)
    if not is_number or not 0 <= scratch_bytes < 2**62:
        raise ValueError(f"gpu_scratch_bytes must be a number of bytes, such as 512e6; got {scratch_bytes!r}.")
    work = device_work(device.type == "cuda", decode, executor)
    if device.type == "cuda":
        from headrace._frameworks.cuda import CudaTarget

        return CudaTarget(device, on_device, channels_last, work, decode, int(scratch_bytes))
    return TorchTarget(device, on_device, channels_last)


def to_tensor(array: Any) -> Any:
    array = np.asarray(array)
    if array.dtype.kind == "V":  # NumPy's bfloat16 is an extension that torch does not know.
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


class TorchTarget(Target):
    def __init__(self, device: Any, on_device: Callable[..., Any] | None, channels_last: bool) -> None:
        self._device = device
        self._on_device = on_device
        self._channels_last = channels_last
        self._batch_axes = 1
        self._left_to_device: frozenset[str] = frozenset()
        """Columns of uint8 that the device's ops are still to convert."""
        self.calls_function = on_device is not None
        # Some backends, such as Apple's, must be used from one thread only.
        self.receives = self.calls_function or device.type != "cpu"

    def open(self, plan: Plan, schedule: Schedule) -> None:
        self._batch_axes = 1 if plan.batching else 0
        self._left_to_device = frozenset(plan.moved.lookups)

    def retyped(self, columns: dict[str, Any]) -> dict[str, Any]:
        return with_wide_labels(columns, self._batch_axes, self._left_to_device)

    def send(self, batch: dict[str, Any]) -> Any:
        tensors = {name: map_arrays(to_tensor, value) for name, value in self.retyped(batch).items()}
        if self._channels_last:
            return {name: self._laid_out(value) for name, value in tensors.items()}
        return tensors

    def converter(self, column: Array) -> Callable[[Array], Any] | None:
        is_plain = not (self.receives or self._channels_last or column.dtype.kind == "V")
        return torch.from_numpy if is_plain else None

    def _laid_out(self, value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        channels_last = self._channels_last and value.ndim == 4
        return value.contiguous(memory_format=torch.channels_last if channels_last else torch.contiguous_format)

    def receive(self, sent: Any) -> dict[str, Any]:
        moved = {name: value.to(self._device) if hasattr(value, "to") else value for name, value in sent.items()}
        return self._with_function(moved)

    def _with_function(self, batch: dict[str, Any]) -> dict[str, Any]:
        return call_on_batch(self._on_device, batch) if self._on_device else batch
