"""Finds the rows such as `Mean` and `Max` at an end of a table. Besides a word, it takes numbers that agree."""

from collections.abc import Callable, Mapping, Sequence
from itertools import product
from typing import Any, Literal

import numpy as np

from headrace._core.memory import Array
from headrace._sources.csv import summary_words as words
from headrace._sources.csv.amounts import Amounts, readings_of

End = Literal["first", "last"]
Statistic = Callable[[Array], Sequence[Any]]
"""The values that a word may stand for."""

# pandas' `describe` makes eight.
_MOST_ROWS = 12
_FEWEST_NUMBERS = 4
# Every record of a column of flags has its maximum or its minimum.
_FEWEST_DISTINCT_NUMBERS = 3
_FLOAT_ERROR = 1e-9
# A row with no word must hit the mean so closely, as a share of the column's range.
_LARGEST_ROUNDING_WITH_NO_WORD = 0.001
_NO_WORD = ""

_STATISTICS: dict[str, Statistic] = {
    **dict.fromkeys(words.OF_SUMS, lambda numbers: [numbers.sum()]),
    # Subtotals are not searched for `media`, which is a common class in English, nor for the short `n` and `sd`.
    **dict.fromkeys((*words.OF_MEANS, "media", _NO_WORD), lambda numbers: [numbers.mean()]),
    **dict.fromkeys((*words.OF_COUNTS, "n"), lambda numbers: [len(numbers)]),
    **dict.fromkeys(words.OF_MAXIMA, lambda numbers: [numbers.max()]),
    **dict.fromkeys(words.OF_MINIMA, lambda numbers: [numbers.min()]),
    **dict.fromkeys(words.OF_MEDIANS, lambda numbers: [np.median(numbers)]),
    **dict.fromkeys((*words.OF_DEVIATIONS, "sd"), lambda numbers: [numbers.std(ddof=1), numbers.std()]),
    **dict.fromkeys(words.OF_VARIANCES, lambda numbers: [numbers.var(ddof=1), numbers.var()]),
    "25%": lambda numbers: [np.percentile(numbers, 25)],
    "75%": lambda numbers: [np.percentile(numbers, 75)],
}


def rows_of_statistics(columns: Mapping[str, Any], rows: Sequence[list[str]], end: End) -> int:
    """How many rows lie at this end, up to the innermost statistic.

    `rows` are the cells of the rows near it, in lower case, with the outermost first.
    """
    labels = [_label_of(row) for row in rows]
    candidates = 0
    for row, label in zip(rows[:_MOST_ROWS], labels, strict=False):
        is_note = not any(row[1:])
        if label not in _STATISTICS and not is_note:
            break
        candidates += 1
    for count in range(candidates, 0, -1):
        label = labels[count - 1]
        is_class = label in labels[count:] or labels[:count].count(label) > 1
        if label in _STATISTICS and not is_class and _agrees(columns, label, count, end):
            return count
    return 0


def _label_of(row: list[str]) -> str:
    """The word may follow empty cells, as under a column of ids."""
    first = next((cell for cell in row if cell), "")
    word = first.removeprefix("grand ").rstrip(" .:")
    return word if word in _STATISTICS and word else row[0]


def _agrees(columns: Mapping[str, Any], label: str, count: int, end: End) -> bool:
    """Whether the innermost of `count` rows has that statistic of the other rows, in most columns that can tell."""
    verdicts = []
    for cells in columns.values():
        if end == "last":
            cell, others = cells[len(cells) - count :][:1], cells[: len(cells) - count]
        else:
            cell, others = cells[count - 1 : count], cells[count:]
        stated = [reading for reading in readings_of(cell) if not np.isnan(reading.values[0])]
        if not stated or len(others) < _FEWEST_NUMBERS:
            continue
        if telling := [reading for reading in readings_of(others) if _can_tell(reading)]:
            verdicts.append(any(_fits(label, *pair) for pair in product(stated, telling)))
    if label == _NO_WORD:
        return bool(verdicts) and all(verdicts)
    return sum(verdicts) > len(verdicts) / 2


def _numbers_of(amounts: Amounts) -> Array:
    return amounts.values[~np.isnan(amounts.values)]


def _can_tell(amounts: Amounts) -> bool:
    numbers = _numbers_of(amounts)
    return len(numbers) >= _FEWEST_NUMBERS and len(np.unique(numbers)) >= _FEWEST_DISTINCT_NUMBERS


def _fits(label: str, stated: Amounts, others: Amounts) -> bool:
    (value,) = stated.values
    numbers = _numbers_of(others)
    # A spreadsheet computes with digits that it does not save. Whole numbers are taken to have had none.
    rounding = stated.step / 2 + (others.step / 2 if others.step < 1 else 0)
    if label == _NO_WORD and rounding > _LARGEST_ROUNDING_WITH_NO_WORD * np.ptp(numbers):
        return False
    tolerance = rounding + _FLOAT_ERROR * abs(value)
    return any(abs(value - computed) <= tolerance for computed in _STATISTICS[label](numbers))
