"""Finds the rows of units, totals or notes that spreadsheets have below their header and at their end."""

import re
from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from headrace._sources.csv.notation import NO_VALUE
from headrace._sources.csv.numbers import BadColumn, typed_columns
from headrace._sources.csv.statistics import End, rows_of_statistics
from headrace._sources.csv.summary_words import OF_PLAIN_SUMS, OF_TABLES

MOST_ODD_ROWS = 3
_COMPARED_ROWS = 32
_COMPARED_COLUMNS = 64
_FEWEST_COMPARED_ROWS = 2
# Fewer numbers add up to the next one by chance, as 0, 1 and 2 do.
_FEWEST_SUMMANDS = 4
_NUMBER = re.compile(r"[-+\u2212]?[.,]?\d[\d.,'\u2019\u00a0\u202f]*(e[-+]?\d+)?|[-+]?inf(inity)?")
_PLAIN_WORDS = "|".join((*OF_TABLES, *OF_PLAIN_SUMS, "average"))
_TOTAL = re.compile(rf"((grand|sub)[- ]?)?({_PLAIN_WORDS})( général| general| geral)?:?")


class OddRows(NamedTuple):
    rows: int
    cause: str
    """Of the outermost."""


def odd_rows(columns: Mapping[str, Any], end: End, decimal: str | None, separator: str) -> OddRows | None:
    """The rows at one end of a table that are unlike those next to them. None if there are none."""
    compared = dict(islice(columns.items(), _COMPARED_COLUMNS))
    if end == "last":
        window = [cells[-_COMPARED_ROWS:].to_pylist()[::-1] for cells in compared.values()]
    else:
        window = [cells[:_COMPARED_ROWS].to_pylist() for cells in compared.values()]
    rows = [[cell.strip().lower() for cell in row] for row in zip(*window, strict=True)]
    statistics = rows_of_statistics(compared, rows, end)
    known_count = statistics.rows if statistics else 0
    for count in range(min(MOST_ODD_ROWS, len(rows) - _FEWEST_COMPARED_ROWS), known_count, -1):
        body = _Body(list(compared), rows[count:])
        causes = [body.oddity_of(row) for row in rows[:count]]
        if count == 1 and not causes[0] and body.numbers_in(rows[0]):
            summed = {body.names[column]: compared[body.names[column]] for column in body.numbers_in(rows[0])}
            if all(_ends_with_sum({name: cells}, end, decimal, separator) for name, cells in summed.items()):
                return OddRows(1, "its numbers are the sums of their columns")
        if all(causes):
            return OddRows(count, causes[0])
    if statistics is None:
        return None
    example = repr(statistics.label) if statistics.label else "their means"
    return OddRows(statistics.rows, f"that end has statistics of the other rows, such as {example}")


class _Body:
    """Rows that are taken for records."""

    def __init__(self, names: list[str], rows: Sequence[list[str]]) -> None:
        self.names = names
        self._columns = [set(cells) for cells in zip(*rows, strict=True)]
        self._numeric = [column for column, cells in enumerate(self._columns) if _are_numbers(cells)]

    def numbers_in(self, row: list[str]) -> list[int]:
        """The columns of numbers in which this row has one too."""
        return [column for column in self._numeric if _NUMBER.fullmatch(row[column])]

    def oddity_of(self, row: list[str]) -> str:
        """Why it seems to be no record, or an empty text."""
        if self.numbers_in(row):
            for cell, cells in zip(row, self._columns, strict=True):
                if _TOTAL.fullmatch(cell) and cell not in cells:
                    return f"it says {cell!r}"
            return ""
        for column in self._numeric:
            if row[column] not in NO_VALUE:
                return f"it has {row[column]!r:.50} among the numbers of {self.names[column]!r}"
        is_body_full = all("" not in cells for cells in self._columns)
        if len(row) > 2 and is_body_full and not any(row[1:]):
            return "only its first cell is filled"
        return ""


def _are_numbers(cells: set[str]) -> bool:
    filled = cells - NO_VALUE
    return bool(filled) and all(map(_NUMBER.fullmatch, filled))


def _ends_with_sum(column: dict[str, Any], end: End, decimal: str | None, separator: str) -> bool:
    try:
        (numbers,) = typed_columns(column, {}, decimal, {separator}).columns.values()
    except BadColumn:
        return False
    if not isinstance(numbers, np.ndarray):
        return False
    total, others = (numbers[-1], numbers[:-1]) if end == "last" else (numbers[0], numbers[1:])
    summands = others[np.isfinite(others) & (others != 0)].astype(np.float64)
    # Values around zero, such as 1 and -1, often have one of themselves for their sum.
    is_telling = len(summands) >= _FEWEST_SUMMANDS and abs(total) > np.abs(summands).max()
    return bool(is_telling and np.isclose(total, summands.sum(), rtol=1e-9, atol=0))
