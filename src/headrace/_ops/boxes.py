"""The boxes of a chunk, and the values that follow them."""

from itertools import compress
from typing import Any

import numpy as np

from headrace._core.columns import Column, is_numbers, type_name
from headrace._core.errors import RowError
from headrace._core.memory import Array
from headrace._core.ragged import Ragged, offsets_from, ragged_from
from headrace._core.schema import Feature, is_numeric
from headrace._ops.roles import Boxes, checks_units

# Each takes a box in its format to (left, top, right, bottom), as `box @ matrix`.
TO_CORNERS = {
    "xyxy": np.eye(4),
    "yxyx": np.eye(4)[[1, 0, 3, 2]],
    "xywh": np.array([[1, 0, 1, 0], [0, 1, 0, 1], [0, 0, 1, 0], [0, 0, 0, 1]]),
    "cxcywh": np.array([[1, 0, 1, 0], [0, 1, 0, 1], [-0.5, 0, 0.5, 0], [0, -0.5, 0, 0.5]]),
}
_FROM_CORNERS = {format: np.linalg.inv(matrix) for format, matrix in TO_CORNERS.items()}
# Boxes a little past an edge are common. Ones this far past are in pixels.
_IMPLAUSIBLE_SHARE = 3
# In pixels, boxes that end before this would all lie in the image's corner.
_IMPLAUSIBLE_END = 1.5
NOT_AN_IMAGE = (
    "it looks like boxes or points, but would be moved as an image. Give each column its role, as in "
    "transform({'image': hr.Image(), 'boxes': hr.Boxes()}, ...). If it is an image, give it hr.Image()"
)
_FOUR_NUMBERS = "boxes must be numbers, four for each box"
_NOT_MOVED = (
    "Values that follow boxes are not moved, so they cannot be masks or keypoints. Give the column the role "
    "hr.Masks() or hr.Keypoints()."
)


def boxes_feature(feature: Feature) -> Feature:
    is_text = feature.dtype is not None and not is_numeric(feature)
    if is_text or (feature.shape is not None and feature.shape[1:] not in ((), (4,), (None,))):
        raise TypeError(f"Boxes must be numbers, four for each box, but the column is {feature}.")
    return Feature("float32", (None, 4))


def follower_feature(feature: Feature) -> Feature:
    if len(feature.shape or ()) > 2:
        raise TypeError(_NOT_MOVED)
    return Feature(feature.dtype, (None,) if feature.shape is None else (None, *feature.shape[1:]))


class BoxSet:
    """The boxes of all rows. Sizes are (height, width).

    For each box, `corners` has (left, top, right, bottom) in pixels, `rows` its row, and `kept` whether it is left.
    """

    def __init__(self, column: Column, role: Boxes, sizes: Array) -> None:
        self._role = role
        self._sizes = sizes
        boxes = _as_boxes(column)
        self.given_counts = boxes.lengths
        self.rows = np.repeat(np.arange(len(boxes)), self.given_counts)
        self.kept = np.ones(len(self.rows), bool)
        self._require_none(~np.isfinite(boxes.values).all(axis=1), boxes.values, "is not finite")
        corners = boxes.values @ TO_CORNERS[role.format]
        self.corners = corners
        is_inverted = (corners[:, 2:] < corners[:, :2]).any(axis=1)
        self._require_none(is_inverted, boxes.values, f"ends before it starts, if its format is {role.format!r}")
        if role.normalized:
            self._require_none((corners > _IMPLAUSIBLE_SHARE).any(axis=1), boxes.values, "is not normalized")
            self.corners = corners * self._extents()
        elif checks_units(role):
            self._require_pixels(column, boxes.values)

    def _require_pixels(self, column: Any, boxes: Array) -> None:
        ends = np.zeros(len(self.given_counts))
        np.maximum.at(ends, self.rows, self.corners.max(axis=1))
        for row in np.flatnonzero((ends > 0) & (ends < _IMPLAUSIBLE_END)).tolist():
            if column[row].dtype.kind not in "iu":
                cause = f"the box {boxes[self.rows == row][0].tolist()} looks like shares of the image's size"
                raise RowError(row, f"{cause}. Pass hr.Boxes(normalized=True), or normalized=False if it is in pixels")

    def _require_none(self, faulty: Array, boxes: Array, fault: str) -> None:
        if faulty.any():
            raise RowError(self.rows[faulty.argmax()], f"the box {boxes[faulty.argmax()].tolist()} {fault}")

    def _for_each_box(self, by_row: Array) -> Array:
        return by_row if len(by_row) == 1 else by_row[self.rows]

    def _extents(self) -> Array:
        return self._for_each_box(self._sizes)[:, [1, 0, 1, 0]]

    def split_by_row(self) -> list[Array]:
        return list(Ragged(self.corners, offsets_from(self.given_counts)))

    def move(self, matrices: Array, sizes: Array) -> None:
        """Each box becomes the bounds of its four corners, moved by its row's 3 x 3 matrix for (x, y, 1)."""
        matrices = self._for_each_box(matrices)[..., None]
        xs, ys = self.corners[:, None, [0, 2, 0, 2]], self.corners[:, None, [1, 1, 3, 3]]
        # Boxes x (x, y) x corners.
        moved = matrices[:, :2, 0] * xs + matrices[:, :2, 1] * ys + matrices[:, :2, 2]
        self.replace(np.hstack([moved.min(axis=2), moved.max(axis=2)]), sizes)

    def replace(self, corners: Array, sizes: Array, were_cut: bool = False) -> None:
        """`were_cut` is for boxes that torchvision may have clipped or zeroed already."""
        self._sizes = sizes
        self.corners = corners.clip(0, self._extents())
        shorter_sides = (self.corners[:, 2:] - self.corners[:, :2]).min(axis=1)
        is_cut = (abs(self.corners - corners) > 1e-3).any(axis=1)  # By more than rounding.
        is_cut_too_small = is_cut & (shorter_sides < self._role.min_size)
        is_cut_away = (is_cut | were_cut) & (shorter_sides <= 0)
        self.kept &= ~(is_cut_too_small | is_cut_away)

    def drop(self, boxes: Array) -> None:
        """Takes whether each box is to go."""
        self.kept &= ~boxes

    def column(self, role: Boxes | None = None) -> Ragged:
        """In the format and the unit of `role`, which by default is the one that they came with."""
        role = role or self._role
        corners = self.corners / self._extents() if role.normalized else self.corners
        return self._kept_of((corners @ _FROM_CORNERS[role.format]).astype(np.float32))

    def _kept_of(self, values: Array) -> Ragged:
        counts = np.bincount(self.rows[self.kept], minlength=len(self.given_counts))
        return Ragged(values[self.kept], offsets_from(counts))

    def follower(self, column: Column) -> Column:
        """The values of the boxes that were kept."""
        rows: Any = column if isinstance(column, Ragged) else [_as_sequence(value) for value in column]
        examples = rows[:1] if isinstance(rows, Ragged) else rows
        if any(is_numbers(row) and np.ndim(row) > 2 for row in examples):
            raise TypeError(_NOT_MOVED)
        counts = rows.lengths if isinstance(rows, Ragged) else np.array([len(row) for row in rows])
        if (differs := counts != self.given_counts).any():
            row = differs.argmax()
            raise RowError(row, f"it has {counts[row]} values, but follows {self.given_counts[row]} boxes")
        if isinstance(rows, list) and all(map(is_numbers, rows)):
            rows = ragged_from([np.asarray(row) for row in rows])
        if isinstance(rows, Ragged) and is_numbers(rows.values):
            return self._kept_of(rows.values)
        kept = Ragged(self.kept, offsets_from(counts))
        return [list(compress(row, keeps)) for row, keeps in zip(rows, kept, strict=True)]


def _as_sequence(value: Any) -> Any:
    if is_numbers(value):
        return np.atleast_1d(value)
    return value if isinstance(value, list | tuple | Ragged) else [value]


def _as_boxes(column: Any) -> Ragged:
    """A sample's boxes may be flat, as TFRecords store them."""
    if isinstance(column, Ragged) and is_numbers(column.values) and column.values.shape[1:] == (4,):
        return Ragged(column.values.astype(float), column.offsets)
    rows = []
    for row, boxes in enumerate(column):
        if isinstance(boxes, list) and not boxes:
            boxes = np.empty(0)
        if not is_numbers(boxes):
            raise RowError(row, f"{_FOUR_NUMBERS}, but the value is {type_name(boxes)}")
        is_flat_or_in_rows = boxes.shape[1:] in ((), (4,))
        if boxes.size % 4 or (boxes.size and not is_flat_or_in_rows):
            raise RowError(row, f"{_FOUR_NUMBERS}, but the shape is {boxes.shape}")
        rows.append(np.asarray(boxes, float).reshape(-1, 4))
    return ragged_from(rows)
