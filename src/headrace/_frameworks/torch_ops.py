"""The last ops of a batch in torch, so that only uint8 crosses the bus. They give the CPU's bits."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from headrace._frameworks.torch import to_tensor
from headrace._gpu.renderer import Rendered
from headrace._ops.endings import Lookup
from headrace._ops.mixing import Mixture

# Mixing computes in float32, on a few images at a time.
_MIXED_VALUES = 2**23


class TorchLookup:
    def __init__(self, lookup: Lookup, device: Any) -> None:
        self._lookup = lookup
        self._changes_values = lookup.table.dtype != np.uint8
        # Each channel's 256 values lie together.
        self._table = to_tensor(lookup.table.T.copy()).flatten().to(device)
        self._starts = 256 * torch.arange(lookup.table.shape[1], dtype=torch.int32).to(device)

    def __call__(self, rows: Any) -> Any:
        """The result may be a strided view."""
        if self._lookup.is_of_views:
            return self._looked_up(rows.flatten(0, 1)).unflatten(0, rows.shape[:2])
        return self._looked_up(rows)

    def _looked_up(self, rows: Any) -> Any:
        if self._changes_values:
            along = (-1, *[1] * (rows.ndim - 2)) if self._lookup.channels_first else (-1,)
            places = rows + self._starts.view(along)
            rows = self._table.index_select(0, places.flatten()).view(places.shape)
        if not self._lookup.makes_planes:
            return rows
        return rows.unsqueeze(1) if rows.ndim == 3 else rows.permute(0, 3, 1, 2)


def as_tensor(images: Rendered) -> Any:
    """A view of images of one size."""
    form, (height, width) = images.form, images.sizes[0].tolist()
    values = images.bytes.view(getattr(torch, form.dtype.name)).data  # As in `CudaTarget.send_together`.
    if form.is_planar:
        return values.view(len(images), form.channels, height, width)
    if form.has_channels_first:
        return values.view(len(images), height, width, form.channels).permute(0, 3, 1, 2)
    return values.view(len(images), height, width, *form.pixel)


def mix(images: Any, mixture: Mixture) -> None:
    """In place."""
    share, box, partners = mixture
    order = None if partners is None else to_tensor(partners).to(images.device)
    if box is not None:
        own_boxes = images[:, *box]
        images[:, *box] = own_boxes.roll(1, 0) if order is None else own_boxes.index_select(0, order)
        return
    working = torch.promote_types(images.dtype, torch.float32)
    rows = max(1, _MIXED_VALUES // max(1, images[0].numel()))
    others = _those_before(images, rows) if order is None else images.index_select(0, order).split(rows)
    for own, other in zip(images.split(rows), others, strict=True):
        # Two products and a sum, each rounded, as on the CPU.
        blend = other.to(working).mul_(1 - share)
        blend += own.to(working) * share
        own.copy_(blend if images.is_floating_point() else blend.round_())


def _those_before(images: Any, rows: int) -> Iterator[Any]:
    """For each block of rows, a copy of the image before each. The caller may change a block once it has those."""
    before = images[-1:].clone()
    for own in images.split(rows):
        others = torch.cat([before, own[:-1]])
        before = own[-1:].clone()
        yield others
