"""Converts images for torchvision's transforms, and back."""

import random
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torchvision import tv_tensors

from headrace._core.memory import Array
from headrace._ops.roles import Boxes, Keypoints, Mask, Masks, Role
from headrace._ops.roles import Image as Picture
from headrace._users_code.torch_draws import OwnDraws

_XYXY = tv_tensors.BoundingBoxFormat.XYXY


def seeded(op: Any, seed: int, globally: bool) -> Any:
    """The transform for one sample. Both ways give the same draws, and seeding `globally` is the faster."""
    if globally:
        torch.default_generator.manual_seed(seed)  # `torch.manual_seed` would seed every device too.
        random.seed(seed)  # Version 1 of `RandomChoice` uses it.
        return op

    def with_own_draws(*images: Any) -> Any:
        with OwnDraws(seed):
            return op(*images)

    return with_own_draws


def call_to_make_tensors(op: Any, images: Sequence[Array], as_pil: bool) -> list[Array]:
    if as_pil:
        images = [Image.fromarray(image[..., 0] if image.shape[2:] == (1,) else image) for image in images]  # type: ignore[misc]
    return [result.numpy() for result in _call(op, images)]


def call_on_tensors(op: Any, values: Sequence[Any], channels_first: Sequence[bool], roles: Sequence[Role]) -> list[Any]:
    """Boxes are corners in pixels, and keypoints are rows of (x, y). The values that follow boxes pass through."""
    tensors = {}
    for index, (value, first, role) in enumerate(zip(values, channels_first, roles, strict=True)):
        if isinstance(role, Picture | Mask):
            if np.ndim(value) < 2:
                raise ValueError(f"torchvision's transforms take images or clips, but the shape is {np.shape(value)}")
            # Of several plain tensors, torchvision would transform only the first.
            kind = tv_tensors.Mask if isinstance(role, Mask) else tv_tensors.Image
            tensors[index] = picture = kind(torch.from_numpy(value if first else _to_planes(value)))
    for index, role in enumerate(roles):
        if isinstance(role, Boxes):
            tensors[index] = _boxes(values[index], picture.shape[-2:])
        elif isinstance(role, Keypoints):
            tensors[index] = tv_tensors.KeyPoints(torch.from_numpy(values[index]), canvas_size=picture.shape[-2:])
        elif isinstance(role, Masks) and len(values[index]):
            tensors[index] = tv_tensors.Mask(torch.from_numpy(values[index]))

    results = list(values)
    for index, result in zip(tensors, _call(op, list(tensors.values())), strict=True):
        if isinstance(roles[index], Boxes):
            results[index] = _corners(result, len(values[index]))
            continue
        if isinstance(roles[index], Keypoints | Masks):
            if len(result) != len(values[index]):
                raise ValueError("the transform must keep all masks and keypoints; they are dropped with their boxes")
            results[index] = result.numpy()
            continue
        if isinstance(result, tuple | list):
            raise TypeError("the transform returns several images. Wrap it in a function that stacks them")
        array = result.numpy() if isinstance(result, torch.Tensor) else _to_planes(np.asarray(result))
        if channels_first[index]:
            results[index] = array
        elif values[index].ndim == 2 and len(array) == 1:  # It had no channel axis, and needs none.
            results[index] = array[0]
        else:
            results[index] = np.moveaxis(array, -3, -1)
    return results


def _boxes(corners: Array, size: Any) -> Any:
    return tv_tensors.BoundingBoxes(torch.from_numpy(corners), format="XYXY", canvas_size=size, clamping_mode=None)


def _corners(boxes: Any, count: int) -> Array:
    if len(boxes) != count or getattr(boxes, "format", _XYXY) != _XYXY:
        raise ValueError("the transform must keep the number and format of the boxes; hr.Boxes sees to both")
    return boxes.numpy()


def _to_planes(image: Array) -> Array:
    """The frames of a clip stay its first axis."""
    return np.moveaxis(np.atleast_3d(image), -1, -3)


def _call(op: Any, images: Sequence[Any]) -> Sequence[Any]:
    results = op(*images)
    return [results] if len(images) == 1 else results
