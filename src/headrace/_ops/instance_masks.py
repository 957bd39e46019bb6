"""The instance masks of a chunk. Ops only note their moves in the records, and the last op draws them."""

from typing import Any

import numpy as np

from headrace import _native
from headrace._core.blobs import Blobs
from headrace._core.columns import Column, RaggedRow, is_numbers, type_name
from headrace._core.errors import RowError
from headrace._core.memory import Array, Memory
from headrace._core.ragged import Ragged, offsets_from
from headrace._core.schema import Feature, is_numeric

MOST_BYTES_OF_MASKS = 1 << 32
"""For one sample."""
_FORMS = "masks must be an array of n x height x width, or what hr.Masks.encode makes of polygons and run lengths"


def masks_size(feature: Feature) -> tuple[int | None, int | None]:
    """The height and the width, where the feature tells them. Raises if it cannot be that of masks."""
    if feature.dtype is None or str(feature.dtype) == "object" or feature == Feature(bytes):
        return None, None
    if not is_numeric(feature) or (feature.shape is not None and len(feature.shape) != 3):
        raise TypeError(f"With hr.Masks(), {_FORMS}, but the column is {feature}.")
    _, height, width = feature.shape or (None, None, None)
    return height, width


def masks_feature(height: int | None, width: int | None) -> Feature:
    return Feature("uint8", (None, height, width))


class MaskSet:
    """Sizes are rows of (height, width) in pixels. One row may stand for all."""

    def __init__(self, column: Column, sizes: Array) -> None:
        self._records = _as_records(column)
        self._sizes = sizes
        self._moves: list[Array] = []
        self.counts: Array = _native.count_masks(self._records.arrays, np.ascontiguousarray(sizes))

    def move(self, matrices: Array, sizes: Array) -> None:
        """Takes a 3 x 3 matrix for each row, and the sizes afterwards."""
        move = np.empty((len(self._records), 8))
        move[:, :6] = matrices.reshape(-1, 9)[:, :6]
        move[:, 6:] = self._sizes
        self._moves.append(move)
        self._sizes = sizes

    def column(self, kept: Array | None) -> Blobs:
        """The records of the instances that are kept, with their moves."""
        if kept is None:
            kept = np.ones(self.counts.sum(), bool)
        moves = np.stack(self._moves, axis=1) if self._moves else np.empty((len(self._records), 0, 8))
        return Blobs.end_to_end(*_native.move_masks(self._records.arrays, moves, kept))


def drawn_masks(records: Blobs, sizes: Array, feature: Feature, memory: Memory) -> Column:
    """A `Ragged` if the feature has one size for all samples, and otherwise a list."""
    sizes = np.ascontiguousarray(np.broadcast_to(sizes, (len(records), 2)))
    counts = _native.count_masks(records.arrays, sizes)
    lengths = counts * sizes.prod(axis=1, dtype=float)
    if lengths.max() > MOST_BYTES_OF_MASKS:
        row = int(lengths.argmax())
        height, width = sizes[row]
        cause = f"{counts[row]} masks of {height} x {width} are above the limit of {MOST_BYTES_OF_MASKS:,} bytes"
        raise RowError(row, cause)

    places = Blobs.empty(lengths.astype(np.int64), memory)
    _native.draw_masks(records.arrays, sizes, places.arrays)
    if None not in masks_size(feature):
        return Ragged(places.buffer.reshape(counts.sum(), *sizes[0]), offsets_from(counts))
    # Images may have one size without the feature knowing it. Their masks then still make a `Ragged` batch.
    rows = [places.view(row).reshape(count, *sizes[row]) for row, count in enumerate(counts.tolist())]
    return [row.view(RaggedRow) for row in rows]


def _as_records(column: Column) -> Blobs:
    if isinstance(column, Blobs):
        return column
    records = []
    for row, masks in enumerate(column):
        try:
            records.append(masks if isinstance(masks, bytes) else _records_of_array(masks))
        except ValueError as error:
            raise RowError(row, str(error)) from None
    return Blobs.of(records)


def _records_of_array(masks: Any) -> bytes | Array:
    is_sequence = isinstance(masks, list) or (is_numbers(masks) and masks.ndim > 0)
    if is_sequence and len(masks) == 0:
        return b""
    if not is_numbers(masks):
        raise ValueError(f"{_FORMS}, but the value is {type_name(masks)}")
    if masks.ndim != 3:
        raise ValueError(f"{_FORMS}, but the shape is {masks.shape}")
    if masks.dtype not in (np.uint8, np.bool_):
        fits_bytes = (masks >= 0) & (masks <= 255) & (masks == np.floor(masks))
        if not fits_bytes.all():
            raise ValueError(
                f"{_FORMS}. Its values must be whole and from 0 to 255, but one is {masks[~fits_bytes][0]}"
            )
    return _native.runs_of_masks(np.ascontiguousarray(masks, np.uint8))
