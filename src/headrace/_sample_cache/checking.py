"""Spot checks of users' code: which samples to compute once more, and whether they came out the same."""

from bisect import bisect_left
from collections.abc import Mapping
from typing import Any

import numpy as np

from headrace._core.columns import Columns, is_numbers, samples_from
from headrace._core.memory import Array
from headrace._core.ragged import Ragged
from headrace._core.schema import kind_of
from headrace._sample_cache.values import value_bytes

WHILE_FILLING = range(64, 64 + 256 * 4, 4)
"""With so many checks, code that is random for one sample in a hundred is found 99 times in a hundred."""

_FIRST_SAMPLES = 8
# Threads and GPUs add floats in any order. Half of the digits must agree, by the bytes of a real number.
_TOLERANCES = {1: 0.25, 2: 0.03, 4: 3e-4, 8: 1e-8, 16: 1e-8}


class SpotChecks:
    """Picks the first few samples, and then one each time their count doubles, for code that seldom differs.

    Args:
        also: The numbers of further samples to pick.
    """

    def __init__(self, also: range = range(0)) -> None:
        self._also = also
        self._met = 0

    def due(self, count: int) -> list[int]:
        """Which of the next `count` rows to check."""
        first = self._met
        early = range(first, _FIRST_SAMPLES)
        doublings = (2**power for power in range((first + count).bit_length()))
        further = self._also[bisect_left(self._also, first) : bisect_left(self._also, first + count)]
        numbers = {number for number in (*early, *doublings, *further) if first <= number < first + count}
        return [number - first for number in sorted(numbers)]

    def passed(self, count: int) -> None:
        """Until this is called, each thread checks for itself. None waits, and none delivers what is unchecked."""
        self._met += count


def differing_column(first: Columns, second: Columns) -> str | None:
    """Each holds one row."""
    (ours,), (theirs,) = samples_from(first, 1), samples_from(second, 1)
    for name in {**ours, **theirs}:
        if name not in ours or name not in theirs or not _are_same(ours[name], theirs[name]):
            return name
    return None


def _are_same(first: Any, second: Any) -> bool:
    if isinstance(first, Mapping) and isinstance(second, Mapping):
        return first.keys() == second.keys() and all(_are_same(first[key], second[key]) for key in first)
    if isinstance(first, list | tuple | Ragged) and isinstance(second, list | tuple | Ragged):
        return len(first) == len(second) and all(map(_are_same, first, second))
    if all(is_numbers(value) or isinstance(value, float) for value in (first, second)):
        return _are_same_numbers(np.asarray(first), np.asarray(second))
    try:
        return value_bytes(first) == value_bytes(second)
    except TypeError:  # The store refuses such a value, and says why.
        return True


def _are_same_numbers(first: Array, second: Array) -> bool:
    if first.shape != second.shape:
        return False
    # A function on batches may widen a single number to the dtype of the other rows.
    if first.ndim and first.size and first.dtype.name != second.dtype.name:
        return False
    inexact = [array.dtype for array in (first, second) if kind_of(array.dtype) in "fc"]
    if not inexact:
        return bool(np.array_equal(first, second))
    real_bytes = min(dtype.itemsize // 2 if dtype.kind == "c" else dtype.itemsize for dtype in inexact)
    wide = np.complex128 if any(dtype.kind == "c" for dtype in inexact) else np.float64
    first, second = first.astype(wide), second.astype(wide)
    largest = np.abs(first[np.isfinite(first)]).max(initial=0)
    return bool(np.allclose(first, second, rtol=0, atol=_TOLERANCES[real_bytes] * largest, equal_nan=True))
