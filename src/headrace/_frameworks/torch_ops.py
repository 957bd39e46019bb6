"""Trailing `Normalize`, `ToDtype` and `ChannelsFirst` in torch, so that only uint8 crosses the bus."""

from collections.abc import Sequence
from typing import Any

import torch

from headrace.transforms._op import Rescale, ToPlanes


class DeviceOps:
    def __init__(self, steps: Sequence[Rescale | ToPlanes]) -> None:
        self._steps = steps
        self._constants: dict[Rescale, tuple[Any, Any]] = {}

    def __call__(self, rows: Any) -> Any:
        """The result may be a strided view."""
        for step in self._steps:
            if isinstance(step, Rescale):
                rows = self._rescaled(rows, step)
            else:
                rows = rows.unsqueeze(1) if rows.ndim == 3 else rows.permute(0, 3, 1, 2)
        return rows

    def _rescaled(self, rows: Any, step: Rescale) -> Any:
        dtype = getattr(torch, step.dtype)
        if step.scale == (1,) and step.shift == (0,):
            return rows.to(dtype)
        if step not in self._constants:
            shape = (-1, *[1] * (rows.ndim - 2)) if step.channels_first else (-1,)
            working = torch.promote_types(dtype, torch.float32)
            scale, shift = (torch.tensor(v, dtype=working, device=rows.device) for v in (step.scale, step.shift))
            self._constants[step] = scale.view(shape), shift.view(shape)
        scale, shift = self._constants[step]
        return torch.addcmul(shift, rows, scale).to(dtype)  # One kernel converts, multiplies and adds.
