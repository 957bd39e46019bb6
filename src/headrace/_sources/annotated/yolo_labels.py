"""Turns YOLO's label files into a table. A line is a class, and then a box, a polygon, or a box with keypoints."""

import math
import struct
from array import array
from collections.abc import Iterable

import numpy as np

from headrace._core.blobs import Blobs
from headrace._core.ragged import offsets_from
from headrace._ops.mask_records import POLYGONS_IN_SHARES, record_of
from headrace._sources.annotated.table import Table
from headrace._sources.annotated.yolo_layout import Description

_NO_MASK = record_of([], normalized=True)
# Shapes a little past an edge are common. Numbers beyond these are in pixels.
_LEAST_SHARE, _MOST_SHARE = -0.5, 1.5
_MOST_LABEL = 2**31


def parse_labels(files: Iterable[tuple[str, str]], description: Description, masks: bool, keypoints: bool) -> Table:
    """Takes the name and the text of each image's label file."""
    objects = _Objects(description, masks)
    counts, mask_ends = [], [0]
    for name, text in files:
        before = len(objects.labels)
        for number, line in enumerate(text.splitlines(), 1):
            try:
                objects.add(line.split())
            except ValueError as error:
                raise ValueError(f"In {name}, line {number} {error}: {line.strip()!r:.80}.") from None
        counts.append(len(objects.labels) - before)
        mask_ends.append(len(objects.masks))

    columns = {"boxes": np.array(objects.boxes, np.float32).reshape(-1, 4), "labels": np.array(objects.labels)}
    if keypoints and description.keypoint_shape:
        columns["keypoints"] = np.array(objects.keypoints, np.float32).reshape(-1, description.keypoint_shape[0], 3)
    blobs = {}
    if masks:
        if objects.labels and len(objects.masks) == len(objects.labels) * len(_NO_MASK):
            raise ValueError("masks=True needs polygons, but the label files have only boxes.")
        blobs["masks"] = Blobs.end_to_end(np.frombuffer(objects.masks, np.uint8), np.diff(mask_ends))
    return Table(description.classes, description.flip_pairs, offsets_from(counts), columns, {}, blobs)


class _Objects:
    """The objects of all lines so far. An error is a clause that says what is wrong with a line."""

    def __init__(self, description: Description, keeps_masks: bool) -> None:
        self._description, self._keeps_masks = description, keeps_masks
        self.labels, self.boxes, self.keypoints = array("q"), array("f"), array("f")
        self.masks = bytearray()

    def add(self, words: list[str]) -> None:
        if not words:
            return
        try:
            label, *numbers = map(float, words)
        except ValueError:
            raise ValueError("must be numbers with spaces between them, and points for decimals") from None
        if not math.isfinite(label + sum(numbers)):
            raise ValueError("has a number that is not finite")
        self._add_label(label)
        if self._description.keypoint_shape:
            self._add_pose(numbers, *self._description.keypoint_shape)
        elif len(numbers) == 4:
            self._add_box(numbers)
        elif len(numbers) >= 6 and len(numbers) % 2 == 0:
            self._add_polygon(numbers)
        else:
            raise ValueError(
                f"has {len(numbers)} numbers after its class, but a box has 4, a polygon has 3 pairs or more, and "
                f"keypoints need kpt_shape in data.yaml"
            )

    def _add_label(self, label: float) -> None:
        classes = self._description.classes
        if not (label.is_integer() and 0 <= label < _MOST_LABEL):
            raise ValueError("must start with the number of a class")
        if classes is not None and label >= len(classes):
            raise ValueError(f"has the class {int(label)}, but the {len(classes)} classes count from 0")
        self.labels.append(int(label))

    def _add_box(self, box: list[float]) -> None:
        _require_shares(box)
        if box[2] < 0 or box[3] < 0:
            raise ValueError("has a box with a negative size")
        self.boxes.extend(box)
        if self._keeps_masks:
            self.masks += _NO_MASK

    def _add_polygon(self, numbers: list[float]) -> None:
        xs, ys = numbers[::2], numbers[1::2]
        left, top, right, bottom = min(xs), min(ys), max(xs), max(ys)
        _require_shares([left, top, right, bottom])
        self.boxes.extend([(left + right) / 2, (top + bottom) / 2, right - left, bottom - top])
        if self._keeps_masks:
            self.masks += struct.pack(f"<3I{len(numbers)}f", POLYGONS_IN_SHARES, 1 + len(numbers), len(xs), *numbers)

    def _add_pose(self, numbers: list[float], points: int, width: int) -> None:
        if len(numbers) != 4 + points * width:
            raise ValueError(f"has {len(numbers)} numbers after its class, but kpt_shape asks for {4 + points * width}")
        self._add_box(numbers[:4])
        for start in range(4, len(numbers), width):
            x, y = numbers[start : start + 2]
            # Without a visibility, a negative coordinate marks a missing point.
            visibility = numbers[start + 2] if width == 3 else float(x >= 0 and y >= 0)
            if visibility > 0:
                _require_shares([x, y])
            self.keypoints.extend([x, y, visibility] if visibility > 0 else [0, 0, 0])


def _require_shares(numbers: list[float]) -> None:
    if min(numbers) < _LEAST_SHARE or max(numbers) > _MOST_SHARE:
        raise ValueError("must be in shares of the image's size, from 0 to 1")
