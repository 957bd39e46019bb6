"""Columns of numbers as programs write them. They need no patterns, which cost ten times as much as parsing."""

import re
from typing import Any

import numpy as np
import pyarrow as pa

from headrace._core.memory import Array

_GLANCED_CELLS = 64
_MOST_INTEGER_DIGITS = 18
# From here on a cell without a point could be an identifier, which a float would round.
_LARGE = 1e15
_MAY_GROUP_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}\.\d{3}([eE].*)?")
_MINUS, _POINT, _ZERO, _NINE = b"-.09"


def plain_numbers(cells: Any, allows_points: bool) -> Array | None:
    """What `numbers.typed_columns` would make of the cells. None leaves the column to it.

    Floats are returned only if their point is certain to be a decimal mark.
    """
    if not len(cells):
        return None
    first_cells = cells[:_GLANCED_CELLS].to_pylist()
    are_floats = any("." in cell and not _MAY_GROUP_THOUSANDS.fullmatch(cell) for cell in first_cells)
    if are_floats and not allows_points:
        return None
    parts = []
    for chunk in filter(len, cells.chunks):
        part = _numbers_in(chunk, are_floats)
        if part is None:
            return None
        parts.append(part)
    return np.concatenate(parts)


def _numbers_in(cells: Any, are_floats: bool) -> Array | None:
    _, offsets, data = cells.buffers()
    bounds = np.frombuffer(offsets, np.int64)[cells.offset :][: len(cells) + 1]
    starts, ends = bounds[:-1], bounds[1:]
    is_filled = starts < ends
    if not is_filled.all():
        if not are_floats or not is_filled.any():
            return None
        starts, ends = starts[is_filled], ends[is_filled]
        cells = cells.filter(is_filled)

    text = np.frombuffer(data, np.uint8)
    digit_starts = starts + (text[starts] == _MINUS)
    lengths = ends - digit_starts
    firsts = text.take(digit_starts, mode="clip")
    seconds = text.take(digit_starts + 1, mode="clip")
    has_leading_zero = (firsts == _ZERO) & (lengths > 1) & (seconds != _POINT)
    if firsts.min() < _ZERO or firsts.max() > _NINE or has_leading_zero.any():
        return None
    if not are_floats and lengths.max() > _MOST_INTEGER_DIGITS:
        return None
    try:
        numbers = cells.cast(pa.float64() if are_floats else pa.int64()).to_numpy()
    except pa.ArrowInvalid:
        return None
    if not are_floats:
        return numbers
    if np.abs(numbers).max() >= _LARGE:
        return None
    with_gaps = np.full(len(is_filled), np.nan)
    with_gaps[is_filled] = numbers
    return with_gaps
