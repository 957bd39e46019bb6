"""`ConvertBoxes`."""

from dataclasses import replace
from typing import Any

import numpy as np

from headrace._core.errors import blaming_column
from headrace._core.memory import Array
from headrace._core.schema import Feature
from headrace._ops.boxes import BoxSet, boxes_feature
from headrace._ops.inputs import require_numbers, require_numbers_in
from headrace._ops.layouts import has_channels_first, is_clip
from headrace._ops.op import BuiltInOp, Chunk, Pending, rendered
from headrace._ops.pixels import Pixels
from headrace._ops.roles import Boxes, Roles, checks_units


class ConvertBoxes(BuiltInOp):
    """Changes the format or the unit of boxes.

    The column's role changes too, so later ops and `preview` stay right. In later calls of `transform`, name only the
    image, as a role that declares the old format is refused.

    Args:
        format: The new format: `"xyxy"`, `"xywh"`, `"cxcywh"` or `"yxyx"`. `hr.Boxes` explains them.
        normalized: True for shares of the image's size, and False for pixels. By default the unit stays.
        unpadded: Whether shares are meant to stay those of the image without a batch's padding, as for `hr.Boxes`.

    Example:
        >>> scenes = hr.from_arrays({"image": np.zeros((1, 20, 40, 3), np.uint8), "boxes": [[[0, 0, 20, 20]]]})
        >>> roles = {"image": hr.Image(), "boxes": hr.Boxes("xyxy")}
        >>> scenes.transform(roles, T.ConvertBoxes("cxcywh", normalized=True))[0]["boxes"].tolist()
        [[0.25, 0.5, 0.5, 1.0]]
    """

    _fuses_as = "annotations"
    _acts_on = (Boxes,)

    def __init__(self, format: Any, *, normalized: bool | None = None, unpadded: bool = False) -> None:
        self._format = Boxes(format).format
        self._normalized = normalized
        self._unpadded = bool(unpadded)

    def _role_after(self, role: Boxes) -> Boxes:
        normalized = self._normalized
        if normalized is None and not checks_units(role):
            normalized = role.normalized
        return replace(role, format=self._format, normalized=normalized, unpadded=role.unpadded or self._unpadded)

    def _changes_units(self, role: Any) -> bool:
        return isinstance(role, Boxes) and self._role_after(role).normalized != role.normalized

    def _require_roles(self, roles: Roles) -> None:
        if not roles.has(Boxes):
            raise TypeError(f"{self} needs a column with the role hr.Boxes(), beside its hr.Image().")

    def _output_as(self, feature: Feature, roles: Roles, index: int) -> Feature:
        if index == next(iter(roles.zooms)) and any(map(self._changes_units, roles.each)):
            require_numbers(self, feature)
        return boxes_feature(feature) if isinstance(roles.each[index], Boxes) else feature

    def _run(self, columns: list[Pending], chunk: Chunk) -> list[Pending]:
        results = list(columns)
        for index, role in enumerate(chunk.roles.each):
            if isinstance(role, Boxes):
                sizes = _image_sizes(columns, chunk) if self._changes_units(role) else np.ones((1, 2))
                with blaming_column(chunk.names[index]):
                    results[index] = BoxSet(rendered(columns[index]), role, sizes).column(self._role_after(role))
        return results


def role_after(op: object, role: Any) -> Any:
    """The role that a column has once the op has run."""
    return op._role_after(role) if isinstance(op, ConvertBoxes) and isinstance(role, Boxes) else role


def _image_sizes(columns: list[Pending], chunk: Chunk) -> Array:
    """In pixels at a scale of 1. The channels may have come first by now."""
    index, zoom = next(iter(chunk.roles.zooms.items()))
    images = columns[index]
    if isinstance(images, Pixels):
        return images.sizes * chunk.roles.cell / zoom
    sizes = []
    for row, image in enumerate(images):
        with blaming_column(chunk.names[index]):
            require_numbers_in(row, image)
        sizes.append(_height_and_width(np.shape(image), chunk.features[index]))
    return np.array(sizes) * chunk.roles.cell / zoom


def _height_and_width(shape: tuple[int, ...], feature: Feature) -> tuple[int, ...]:
    if has_channels_first(shape, feature):
        return shape[-2:]
    return shape[1:3] if is_clip(feature) else shape[:2]
