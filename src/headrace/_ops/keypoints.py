"""The keypoints of a chunk."""

from typing import Any

import numpy as np

from headrace._core.columns import Column, RaggedRow, is_numbers, type_name
from headrace._core.errors import RowError
from headrace._core.memory import Array
from headrace._core.ragged import Ragged, offsets_from, ragged_from
from headrace._core.schema import Feature, is_fixed, is_numeric, is_ragged
from headrace._ops.roles import Keypoints, Roles

_FORMS = "keypoints must be n x k x 2 or k x 2, or have a 3 in place of the 2 for their visibility"
# A point on an edge stays inside, whatever the rounding of the ops before.
_SLACK = 1e-3
# Points a little past an edge are common. Ones this far past are in pixels.
_IMPLAUSIBLE_SHARE = 3
_HALF_A_PIXEL = 0.5
# A triangle in shares of an image's size. It turns the other way round once the image is mirrored.
_PROBES = np.array([[0.5, 0.5], [0.6, 0.5], [0.5, 0.6]])


def keypoints_feature(feature: Feature, may_change_count: bool) -> Feature:
    shape = feature.shape
    is_text = feature.dtype is not None and not is_numeric(feature) and str(feature.dtype) != "object"
    if is_text or (shape is not None and (len(shape) not in (2, 3) or shape[-1] not in (2, 3, None))):
        raise TypeError(f"With hr.Keypoints(), {_FORMS}, but the column is {feature}. Reshape flat lists first.")
    if shape is not None and may_change_count:
        shape = (None, *shape[1:])
    return Feature("float32", shape)


def require_flip_pairs(op: object, roles: Roles) -> None:
    """For an op that may mirror the image."""
    if any(isinstance(role, Keypoints) and role.flip_pairs is None for role in roles.each):
        raise ValueError(
            f"{op} turns left into right, so it must know which keypoints trade places. Pass "
            f"hr.Keypoints(flip_pairs=[(1, 2), ...]), or flip_pairs=() if none do."
        )


def corner_offset(role: Keypoints) -> float:
    """What makes points count from the image's corner, as boxes do.

    In pixels they count from the centre of the first pixel, as in COCO, torchvision v2 and albumentations.
    """
    return 0 if role.normalized else _HALF_A_PIXEL


class PointSet:
    """A sample has instances of k points each, or one list of points. Sizes are rows of (height, width).

    Inside, all points are in pixels from the image's corner.
    """

    def __init__(self, column: Column, role: Keypoints, sizes: Array) -> None:
        self._role = role
        self._sizes = sizes
        self._given = column
        points = _as_points(column)
        self.counts: Array = points.lengths
        self._values = np.array(points.values, float)
        self._flat = self._values.reshape(-1, self._values.shape[-1])  # A view, with a row for each point.

        # The points of a group are those that `flip_pairs` counts.
        self._group_rows = np.arange(len(points))
        self._group_sizes = self.counts
        if self.has_instances:
            self._group_rows = self._group_rows.repeat(self.counts)
            self._group_sizes = np.full(len(self._group_rows), self._values.shape[1])
        self._rows = self._group_rows.repeat(self._group_sizes)
        self._require_sound_points()
        if role.normalized:
            self._flat[:, :2] *= self._extents()
        self._flat[:, :2] += corner_offset(role)

    @property
    def has_instances(self) -> bool:
        return self._values.ndim == 3

    def _require_sound_points(self) -> None:
        self._require_none(np.isinf(self._flat).any(axis=1), "is infinite")
        if self._role.normalized:
            self._require_none((self._flat[:, :2] > _IMPLAUSIBLE_SHARE).any(axis=1), "is not normalized")
        if self._role.flip_pairs:
            highest = max(map(max, self._role.flip_pairs))
            is_short = (self._group_sizes > 0) & (self._group_sizes <= highest)
            if is_short.any():
                group = is_short.argmax()
                cause = f"flip_pairs names point {highest}, but there are only {self._group_sizes[group]}"
                raise RowError(self._group_rows[group], cause)

    def _require_none(self, faulty: Any, fault: str) -> None:
        if faulty.any():
            first = faulty.argmax()
            raise RowError(self._rows[first], f"the point {self._flat[first].tolist()} {fault}")

    def _for_each_point(self, by_row: Array) -> Array:
        return by_row if len(by_row) == 1 else by_row[self._rows]

    def _extents(self) -> Array:
        return self._for_each_point(self._sizes)[:, ::-1]

    def move(self, matrices: Array, sizes: Array) -> None:
        """Takes a 3 x 3 matrix for each row, and the sizes afterwards."""
        own = self._for_each_point(matrices)
        xs, ys = self._flat[:, :1], self._flat[:, 1:2]
        places = own[:, :2, 0] * xs + own[:, :2, 1] * ys + own[:, :2, 2]
        self._place(places, sizes, np.linalg.det(matrices) < 0)

    def split_by_row(self) -> list[Array]:
        """For another library to move: each row's (x, y) from the centre of the first pixel, and then three probes."""
        counts = np.bincount(self._rows, minlength=len(self.counts))
        sizes = np.broadcast_to(self._sizes, (len(counts), 2))
        rows = zip(Ragged(self._flat[:, :2], offsets_from(counts)), sizes, strict=True)
        return [np.vstack([places, _PROBES * size[::-1]]) - _HALF_A_PIXEL for places, size in rows]

    def replace(self, rows: Any, sizes: Array, may_be_mirrored: bool) -> None:
        """Takes what has become of `split_by_row`."""
        places = np.concatenate([row[: -len(_PROBES)] for row in rows]).astype(float) + _HALF_A_PIXEL
        probes = np.array([row[-len(_PROBES) :] for row in rows], float)
        is_turned_over = np.linalg.det(probes[:, 1:] - probes[:, :1]) < 0
        self._place(places, sizes, is_turned_over & may_be_mirrored)

    def _place(self, places: Array, sizes: Array, is_mirrored: Array) -> None:
        self._sizes = sizes
        self._flat[:, :2] = places
        if self._flat.shape[1] == 3:
            is_inside = ((places >= -_SLACK) & (places <= self._extents() + _SLACK)).all(axis=1)
            self._flat[~is_inside, 2] = 0
        if self._role.flip_pairs:
            self._swap_sides(is_mirrored)

    def _swap_sides(self, is_mirrored: Array) -> None:
        is_mirrored = np.broadcast_to(is_mirrored, len(self.counts))
        swaps = is_mirrored[self._group_rows] & (self._group_sizes > 0)
        starts = offsets_from(self._group_sizes)[:-1][swaps]
        pairs = starts[:, None, None] + np.array(self._role.flip_pairs)
        self._flat[pairs] = self._flat[pairs[..., ::-1]]

    def hide(self, rows: Array) -> None:
        """Takes whether each row is out of view."""
        if self._flat.shape[1] == 3:
            self._flat[rows[self._rows]] = 0

    def column(self, kept: Array | None, feature: Feature) -> Column:
        """The instances that are kept, in the form that the result's feature asks for."""
        flat = self._flat.copy()
        if self._role.normalized:
            flat[:, :2] /= self._extents()
        flat[:, :2] -= corner_offset(self._role)
        if flat.shape[1] == 3:
            flat[flat[:, 2] == 0] = 0
        values = flat.astype(np.float32).reshape(self._values.shape)
        offsets = offsets_from(self.counts)
        if kept is not None:
            values = values[kept]
            offsets = offsets_from(kept)[offsets]
        if is_fixed(feature):
            return values.reshape(len(self.counts), -1, *values.shape[1:])
        points = Ragged(values, offsets)
        if is_ragged(feature) and len(values):
            return points
        # An empty sample must not take its shape from the others of its chunk.
        given: list[Any] = list(self._given)
        rows = [new if len(old) else _no_points(old, feature) for new, old in zip(points, given, strict=True)]
        is_by_instance = self.has_instances or kept is not None
        return [row.view(RaggedRow) if is_by_instance or not len(row) else row for row in rows]


def _no_points(given: Any, feature: Feature) -> Array:
    shape = (0, *(feature.shape or ())[1:]) if is_ragged(feature) else np.shape(given)
    return np.empty(shape, np.float32)  # type: ignore[arg-type]


def _as_points(column: Any) -> Ragged:
    if isinstance(column, Ragged) and is_numbers(column.values) and _is_shape_of_points(column.values.shape):
        return column
    rows = []
    model = None
    for row, points in enumerate(column):
        if isinstance(points, list) and not points:
            points = np.empty(0)
        if not is_numbers(points):
            raise RowError(row, f"{_FORMS}, but the value is {type_name(points)}")
        if points.shape[:1] != (0,):
            if not _is_shape_of_points(points.shape):
                raise RowError(row, f"{_FORMS}, but the shape is {points.shape}")
            model = points if model is None else model
            if points.shape[1:] != model.shape[1:]:
                raise RowError(row, f"the keypoints are {points.shape}, but another sample's are {model.shape}")
        rows.append(points)
    if model is None:
        return Ragged(np.empty((0, 2)), np.zeros(len(rows) + 1, np.int64))
    return ragged_from(rows)


def _is_shape_of_points(shape: tuple[int, ...]) -> bool:
    return len(shape) in (2, 3) and shape[-1] in (2, 3)
