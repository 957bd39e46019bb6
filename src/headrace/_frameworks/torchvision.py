"""Converts images for torchvision's transforms, and back."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torchvision import tv_tensors

from headrace._memory import Array


def call_to_make_tensors(op: Any, images: Sequence[Array], as_pil: bool) -> list[Array]:
    if as_pil:
        images = [Image.fromarray(image[..., 0] if image.shape[2:] == (1,) else image) for image in images]  # type: ignore[misc]
    return [result.numpy() for result in _call(op, images)]


def call_on_tensors(op: Any, images: Sequence[Array], channels_first: Sequence[bool]) -> list[Array]:
    planes = [image if first else _to_planes(image) for image, first in zip(images, channels_first, strict=True)]
    # Of several plain tensors, torchvision would transform only the first.
    tensors = [tv_tensors.Image(torch.from_numpy(image)) for image in planes]
    results = []
    for result, image, first in zip(_call(op, tensors), images, channels_first, strict=True):
        array = result.numpy() if isinstance(result, torch.Tensor) else _to_planes(np.asarray(result))
        results.append(array if first else array[0] if image.ndim == 2 else np.moveaxis(array, -3, -1))
    return results


def _to_planes(image: Array) -> Array:
    return np.moveaxis(np.atleast_3d(image), -1, 0)


def _call(op: Any, images: Sequence[Any]) -> Sequence[Any]:
    results = op(*images)
    return [results] if len(images) == 1 else results
