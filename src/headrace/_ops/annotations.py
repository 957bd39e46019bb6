"""The columns of a scene that are no pictures: boxes, instance masks, keypoints, and the values that follow boxes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from headrace._core.errors import RowError, blaming_column
from headrace._core.memory import Array
from headrace._core.schema import Feature, is_numeric
from headrace._ops.boxes import BoxSet, boxes_feature, follower_feature
from headrace._ops.instance_masks import MaskSet, drawn_masks, masks_feature, masks_size
from headrace._ops.keypoints import PointSet, keypoints_feature
from headrace._ops.layouts import parts_of
from headrace._ops.op import Chunk, Pending, rendered
from headrace._ops.roles import Boxes, Follower, Keypoints, Masks, Roles


class Annotations:
    """Sizes are rows of (height, width) in pixels at a scale of 1."""

    def __init__(self, columns: list[Pending], chunk: Chunk, sizes: Array) -> None:
        self._columns = columns
        self._chunk = chunk
        self._given_sizes = sizes
        self.box_sets = box_sets_in(columns, chunk, sizes)
        self._mask_sets: dict[int, MaskSet] = {}
        self._point_sets: dict[int, PointSet] = {}
        for index, role in enumerate(chunk.roles.each):
            with blaming_column(chunk.names[index]):
                if isinstance(role, Masks):
                    self._mask_sets[index] = MaskSet(rendered(columns[index]), sizes)
                elif isinstance(role, Keypoints):
                    self._point_sets[index] = PointSet(rendered(columns[index]), role, sizes)

    def move(self, matrices: Array, sizes: Array) -> None:
        for sets in (self.box_sets, self._mask_sets, self._point_sets):
            for each in sets.values():
                each.move(matrices, sizes)

    def for_each_row(self) -> dict[int, Any]:
        """By index, for another library to move: boxes as corners in pixels, drawn masks, and bare points."""
        rows: dict[int, Any] = {index: box_set.split_by_row() for index, box_set in self.box_sets.items()}
        rows |= {index: point_set.split_by_row() for index, point_set in self._point_sets.items()}
        for index, mask_set in self._mask_sets.items():
            rows[index] = self._drawn(index, mask_set.column(None), self._given_sizes)
        return rows

    def replaced(self, moved: Sequence[Any], sizes: Array, may_be_mirrored: bool) -> dict[int, Pending]:
        """Takes all columns after the other library has moved `for_each_row`. Returns the annotations, by index."""
        for index, box_set in self.box_sets.items():
            box_set.replace(np.concatenate(list(moved[index])), sizes, were_cut=True)
        for index, point_set in self._point_sets.items():
            point_set.replace(moved[index], sizes, may_be_mirrored)
        for index in self._mask_sets:
            with blaming_column(self._chunk.names[index]):
                self._mask_sets[index] = MaskSet(moved[index], sizes)
        results = self.columns()
        for index in self._mask_sets:
            results[index] = self._drawn(index, results[index], sizes)
        return results

    def _drawn(self, index: int, records: Any, sizes: Array) -> Pending:
        with blaming_column(self._chunk.names[index]):
            return drawn_masks(records, sizes, masks_feature(None, None), self._chunk.request.memory)

    def hide(self, rows: Array) -> None:
        """Takes whether each row is out of view. Those rows lose their boxes."""
        for box_set in self.box_sets.values():
            box_set.drop(rows[box_set.rows])
        for point_set in self._point_sets.values():
            point_set.hide(rows)

    def columns(self) -> dict[int, Pending]:
        """By index. Masks are records, which are not drawn yet."""
        chunk = self._chunk
        results = box_columns(self.box_sets, self._columns, chunk)
        for index, mask_set in self._mask_sets.items():
            results[index] = mask_set.column(self._kept(index, mask_set.counts))
        for index, point_set in self._point_sets.items():
            follows = point_set.has_instances or index in chunk.roles.named_followers
            kept = self._kept(index, point_set.counts) if follows else None
            results[index] = point_set.column(kept, moved_keypoints(chunk.features[index], chunk.roles, index))
        return results

    def _kept(self, index: int, counts: Array) -> Array | None:
        """Whether each instance of a column is left. None if it belongs to no boxes."""
        chunk = self._chunk
        owner = chunk.roles.owner_of(index)
        if owner is None:
            return None
        box_set = self.box_sets[owner]
        differs = counts != box_set.given_counts
        if differs.any():
            row = differs.argmax()
            cause = (
                f"it has {counts[row]} instances, but {chunk.names[owner]!r} has {box_set.given_counts[row]} boxes. "
                f"If it does not belong to them, name it in hr.Boxes(unrelated=[...])"
            )
            raise RowError(row, cause, chunk.names[index])
        return box_set.kept


def moved_annotation(feature: Feature, roles: Roles, index: int) -> Feature:
    """Of a column that is no picture, after a move to any size."""
    role = roles.each[index]
    if isinstance(role, Boxes):
        return boxes_feature(feature)
    if isinstance(role, Keypoints):
        return moved_keypoints(feature, roles, index)
    if isinstance(role, Masks):
        masks_size(feature)  # It raises if the column cannot hold masks.
        return masks_feature(None, None)
    return follower_feature(feature)


def moved_keypoints(feature: Feature, roles: Roles, index: int) -> Feature:
    has_instances = len(feature.shape or ()) == 3
    follows = roles.owner_of(index) is not None and (has_instances or index in roles.named_followers)
    return keypoints_feature(feature, may_change_count=follows)


def with_mask_sizes(features: Sequence[Feature], roles: Roles) -> tuple[Feature, ...]:
    """Drawn masks have the size of the scene's pictures, where that is known."""
    first, zoom = next(iter(roles.zooms.items()))
    picture = features[first]
    if not is_numeric(picture) or picture.channels_first:
        return tuple(features)
    size = [side * roles.cell // zoom for side in parts_of(picture).size if side]
    if len(size) != 2:
        return tuple(features)

    results = list(features)
    for index, role in enumerate(roles.each):
        if isinstance(role, Masks) and features[index].dtype == np.uint8 and len(features[index].shape or ()) == 3:
            results[index] = masks_feature(*size)
    return tuple(results)


def box_sets_in(columns: list[Pending], chunk: Chunk, sizes: Array) -> dict[int, BoxSet]:
    box_sets = {}
    for index, role in enumerate(chunk.roles.each):
        if isinstance(role, Boxes):
            with blaming_column(chunk.names[index]):
                box_sets[index] = BoxSet(rendered(columns[index]), role, sizes)
    return box_sets


def box_columns(box_sets: Mapping[int, BoxSet], columns: list[Pending], chunk: Chunk) -> dict[int, Pending]:
    """The boxes that are left, and what is left of their followers."""
    results: dict[int, Pending] = {index: box_set.column() for index, box_set in box_sets.items()}
    for index, role in enumerate(chunk.roles.each):
        if isinstance(role, Follower):
            with blaming_column(chunk.names[index]):
                results[index] = box_sets[role.boxes].follower(rendered(columns[index]))
    return results
