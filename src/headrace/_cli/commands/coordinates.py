"""Finds columns of positions in pixels, which `headrace convert --max-side` would leave outside their image."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

import headrace as hr
from headrace._cli.commands.images import few_samples
from headrace._ops.stored_roles import StoredRoles

_LOOKED_AT = 64
_NAME_OF_POSITIONS = re.compile(
    r"(?<![a-z])((b|bounding)?box(es)?|[xy]_?(min|max)s?|keypoints?|kpts?|kps|joints|landmarks?|polygons?"
    r"|segmentations?)(?![a-z])",
    re.IGNORECASE,
)
# Normalized positions may lie a little outside their image.
_LARGEST_SHARE = 1.5


def require_no_pixel_positions(dataset: hr.Dataset, images: list[str]) -> None:
    """Goes by the names and shapes in a few samples. Normalized positions stay right, and pass."""
    others = [name for name in dataset.schema if name not in images]
    if not others:
        return
    for sample in few_samples(dataset, others, _LOOKED_AT):
        for name, value in sample.items():
            if any(largest > _LARGEST_SHARE for largest in _largest_positions(value, _names_positions(name))):
                raise ValueError(
                    f"The column {name!r} holds positions in pixels, which --max-side would not scale with the images. "
                    f"Leave it out with --columns, or shrink when reading, with T.Resize and hr.Boxes. If your code "
                    f"scales it by the original size, pass --keep-positions."
                )


def roles_after_shrinking(roles: StoredRoles) -> StoredRoles:
    """Annotations in pixels no longer fit their images, so an op must not move them as they are."""
    in_pixels = []
    for scene in roles.scenes:
        positions = {name: role for name, role in scene.items() if isinstance(role, hr.Boxes | hr.Keypoints)}
        in_pixels += [name for name, role in positions.items() if not role.normalized]
        # The role of masks names no unit. They are taken to have that of the boxes and points beside them.
        if not any(role.normalized for role in positions.values()):
            in_pixels += [name for name, role in scene.items() if isinstance(role, hr.Masks)]
    doubts = dict.fromkeys(in_pixels, "`headrace convert --max-side` has shrunk the images without it")
    return roles._replace(doubts={**roles.doubts, **doubts})


def _names_positions(name: object) -> bool:
    """The labels of boxes are often stored beside them, as in `bbox/label`."""
    parts = re.split(r"[/.]", str(name))
    return _NAME_OF_POSITIONS.search(parts[-1]) is not None and not re.search("label|class|id$|3[dD]|^num_", parts[-1])


def _largest_positions(value: Any, is_named_so: bool) -> Iterator[float]:
    if isinstance(value, str | bytes) and value[:1] in ("{", "[", b"{", b"["):
        try:
            value = json.loads(value)
        except (ValueError, RecursionError):
            return
    if isinstance(value, Mapping):
        for name, inner in value.items():
            yield from _largest_positions(inner, is_named_so or _names_positions(name))
    elif isinstance(value, list | hr.Ragged):
        for inner in value:
            yield from _largest_positions(inner, is_named_so)
    elif isinstance(value, np.ndarray | np.number | int | float):
        numbers = np.asarray(value)
        has_shape_of_positions = numbers.ndim == 2 and numbers.shape[1] in (2, 4)  # Points or boxes.
        if (is_named_so or has_shape_of_positions) and numbers.size and numbers.dtype.kind in "iuf":
            yield float(numbers.max())
