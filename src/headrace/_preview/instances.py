"""Makes overlays of a sample's instance masks and keypoints."""

from typing import Any

import numpy as np

from headrace._core.blobs import Blobs
from headrace._core.errors import RowError
from headrace._core.memory import HEAP, Array
from headrace._ops.instance_masks import drawn_masks, masks_feature
from headrace._preview.overlays import InstanceOverlay, PointOverlay

_VISIBLE = 2


def instance_overlay(name: str, masks: Any, extent: Array, pad: Any) -> InstanceOverlay:
    """`extent` is the image's width and height, at which masks that no op has drawn are drawn here."""
    if isinstance(masks, bytes):
        sizes = np.rint(extent[None, ::-1]).astype(np.int64)
        try:
            (masks,) = drawn_masks(Blobs.of([masks]), sizes, masks_feature(None, None), HEAP)
        except RowError as error:
            raise ValueError(f"The masks in {name!r} cannot be drawn: {error.cause}.") from None
    masks = np.asarray(masks)
    if not masks.size:
        return InstanceOverlay(np.empty((0, 1, 1)))
    if masks.ndim != 3:
        raise ValueError(f"The masks in {name!r} have the shape {masks.shape}, and not n x height x width.")
    return InstanceOverlay(np.where(masks == pad, 0, masks) if pad else masks)


def point_overlay(name: str, keypoints: Any, extent: Array, pad: Any, offset: float) -> PointOverlay:
    """`extent` is the image's width and height, in the units of the points. `offset` is their `corner_offset`."""
    points = np.asarray(keypoints, float)
    if not points.size:
        points = np.empty((0, 2))
    if points.ndim not in (2, 3) or points.shape[-1] not in (2, 3):
        raise ValueError(f"The keypoints in {name!r} have the shape {points.shape}, and not two or three numbers each.")
    numbers = np.broadcast_to(np.arange(points.shape[-2]), points.shape[:-1]).ravel()
    points = points.reshape(-1, points.shape[-1])
    visibilities = points[:, 2] if points.shape[1] == 3 else np.full(len(points), _VISIBLE)
    is_shown = np.isfinite(points).all(axis=1) & (points != pad).any(axis=1) & (visibilities > 0)
    return PointOverlay((points[is_shown, :2] + offset) / extent, numbers[is_shown], visibilities[is_shown])
