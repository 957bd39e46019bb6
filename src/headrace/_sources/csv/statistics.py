"""Finds the rows such as `Mean` and `Max` at an end of a table. Besides a word, it takes numbers that agree."""

import re
from collections.abc import Callable, Mapping, Sequence
from itertools import product
from typing import Any, Literal, NamedTuple

import numpy as np

from headrace._core.memory import Array
from headrace._sources.csv import summary_words as words
from headrace._sources.csv.amounts import Amounts, readings_of

End = Literal["first", "last"]

# pandas' `describe` makes eight.
_MOST_ROWS = 12
_MOST_UNKNOWN_ROWS = 3
_LONGEST_LABEL = 50
_FEWEST_NUMBERS = 4
# Every record of a column of flags has its maximum or its minimum.
_FEWEST_DISTINCT_NUMBERS = 3
_FLOAT_ERROR = 1e-9
# How closely a row must hit its statistic, as a share of the column's range.
_LARGEST_ROUNDING_WITH_NO_WORD = 0.001
_LARGEST_ROUNDING_BEHIND_UNKNOWN_ROWS = 0.05
_NO_WORD = ""
_FILLER = re.compile(r"^(grand|overall|column) | values?$| \(.*\)$|[\s.:]")
_PERCENTILE = re.compile(r"\d\d?%")


def _bare(cell: str) -> str:
    return _FILLER.sub("", cell)


class _Statistic(NamedTuple):
    values_of: Callable[[Array], Sequence[Any]]
    """The values that its word may stand for."""
    is_firm: bool = False
    """Whether it shows a row of statistics even if rows with unknown words lie further out."""


def _called(names: Sequence[str], statistic: _Statistic) -> dict[str, _Statistic]:
    return dict.fromkeys(map(_bare, names), statistic)


# Subtotals are not searched for `means` and `media`, which are common in English, nor for the short `n` and `sd`.
_STATISTICS = {
    **_called(words.OF_SUMS, _Statistic(lambda numbers: [numbers.sum()])),
    **_called((*words.OF_MEANS, "means", "media"), _Statistic(lambda numbers: [numbers.mean()], is_firm=True)),
    **_called((*words.OF_COUNTS, "n"), _Statistic(lambda numbers: [len(numbers)])),
    **_called(words.OF_MAXIMA, _Statistic(lambda numbers: [numbers.max()])),
    **_called(words.OF_MINIMA, _Statistic(lambda numbers: [numbers.min()])),
    **_called(words.OF_MEDIANS, _Statistic(lambda numbers: [np.median(numbers)])),
    **_called((*words.OF_DEVIATIONS, "sd"), _Statistic(lambda x: [x.std(ddof=1), x.std()], is_firm=True)),
    **_called(words.OF_VARIANCES, _Statistic(lambda x: [x.var(ddof=1), x.var()], is_firm=True)),
    _NO_WORD: _Statistic(lambda numbers: [numbers.mean()]),
}
# Their numbers are not checked, so they count only beside one of the above.
_OTHER_STATISTICS = {"mode", "range", "sem", "standarderror", "iqr", "skewness", "kurtosis"}


class StatisticRows(NamedTuple):
    rows: int
    """How many rows lie at this end, up to the innermost statistic."""
    label: str
    """Of one whose numbers agree. It is empty for means that have no word."""


class _Row(NamedTuple):
    label: str
    word: str | None
    """The label without its fillers. None if the row names no statistic."""
    is_note: bool


def rows_of_statistics(columns: Mapping[str, Any], cells: Sequence[list[str]], end: End) -> StatisticRows | None:
    """`cells` are those of the rows near this end, in lower case, with the outermost row first."""
    rows = [_row_of(row) for row in cells]
    row_words = [row.word for row in rows]
    for count in range(min(_MOST_ROWS, len(rows)), 0, -1):
        unknown_rows = sum(row.word is None and not row.is_note for row in rows[:count])
        innermost = row_words[count - 1]
        is_class = row_words.count(innermost) > 1
        if innermost is None or is_class or unknown_rows > _MOST_UNKNOWN_ROWS:
            continue
        # The innermost row that can be checked decides.
        place = next((place for place in reversed(range(count)) if row_words[place] in _STATISTICS), None)
        if place is None or row_words.count(row_words[place]) > 1:
            continue
        word = str(row_words[place])
        if unknown_rows and not _STATISTICS[word].is_firm:
            continue
        if _agrees(_split(columns, place, count, end), word, _largest_rounding(word, unknown_rows)):
            return StatisticRows(count, rows[place].label)
    return None


def _row_of(cells: list[str]) -> _Row:
    """The word may follow other cells, as under a column of ids."""
    cells = [cell[:_LONGEST_LABEL] for cell in cells]
    is_note = not any(map(str.isdigit, "".join(cells[1:])))
    for cell in cells:
        word = _bare(cell)
        if word and (word in _STATISTICS or word in _OTHER_STATISTICS):
            return _Row(cell, word, is_note)
    first = cells[0]
    return _Row(first, first if not first or _PERCENTILE.fullmatch(first) else None, is_note)


def _largest_rounding(word: str, unknown_rows: int) -> float:
    if word == _NO_WORD:
        return _LARGEST_ROUNDING_WITH_NO_WORD
    return _LARGEST_ROUNDING_BEHIND_UNKNOWN_ROWS if unknown_rows else np.inf


def _split(columns: Mapping[str, Any], place: int, count: int, end: End) -> list[tuple[Any, Any]]:
    """Each column's cell at this distance from the end, and its cells without the `count` outermost."""
    if end == "first":
        return [(cells[place : place + 1], cells[count:]) for cells in columns.values()]
    return [(cells[len(cells) - 1 - place :][:1], cells[: len(cells) - count]) for cells in columns.values()]


def _agrees(columns: Sequence[tuple[Any, Any]], word: str, largest_rounding: float) -> bool:
    """Whether the single cells are that statistic of the others, in most columns that can tell."""
    verdicts = []
    for cell, others in columns:
        stated = [reading for reading in readings_of(cell) if not np.isnan(reading.values[0])]
        if not stated or len(others) < _FEWEST_NUMBERS:
            continue
        if telling := [pair for pair in product(stated, readings_of(others)) if _can_tell(*pair)]:
            verdicts.append(any(_fits(word, *pair, largest_rounding) for pair in telling))
    if word == _NO_WORD:
        return bool(verdicts) and all(verdicts)
    return sum(verdicts) > len(verdicts) / 2


def _numbers_of(amounts: Amounts) -> Array:
    return amounts.values[~np.isnan(amounts.values)]


def _can_tell(stated: Amounts, others: Amounts) -> bool:
    (value,) = stated.values
    numbers = _numbers_of(others)
    if len(numbers) < _FEWEST_NUMBERS:
        return False
    # A column of ids counts on through the rows of statistics.
    is_next_id = value % 1 == 0 and (0 < value - numbers[-1] <= _MOST_ROWS or 0 < numbers[0] - value <= _MOST_ROWS)
    if is_next_id and (np.diff(numbers) == 1).all():
        return False
    distinct = np.unique(numbers)
    return len(distinct) >= _FEWEST_DISTINCT_NUMBERS or (len(distinct) > 1 and value % 1 != 0 and value not in distinct)


def _fits(word: str, stated: Amounts, others: Amounts, largest_rounding: float) -> bool:
    (value,) = stated.values
    numbers = _numbers_of(others)
    # A spreadsheet computes with digits that it does not save. Whole numbers are taken to have had none.
    rounding = stated.step / 2 + (others.step / 2 if others.step < 1 else 0)
    if rounding > largest_rounding * np.ptp(numbers):
        return False
    tolerance = rounding + _FLOAT_ERROR * abs(value)
    return any(abs(value - computed) <= tolerance for computed in _STATISTICS[word].values_of(numbers))
