"""Tells the columns of numbers from those of text, and reads them. What could be read in two ways is refused."""

from collections.abc import Mapping, Set
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from headrace._core.memory import Array
from headrace._sources.csv.notation import GROUP_MARKS, INTEGER, NO_VALUE, OTHER_MARK, Spelling, number_pattern
from headrace._sources.csv.plain_numbers import plain_numbers

_MISSING = pa.array(sorted(NO_VALUE), pa.large_string())
_BOOLEANS = pa.array(["false", "true"], pa.large_string())
_GLANCED_CELLS = 64


class BadCell(Exception):
    """`value` is the cell as it is written."""

    def __init__(self, value: str, cause: str) -> None:
        super().__init__(value, cause)
        self.value = value
        self.cause = cause


def _all_match(cells: Any, pattern: str) -> bool:
    return bool(pc.all(pc.match_substring_regex(cells, f"^({pattern})$"), min_count=0).as_py())


def _any_holds(cells: Any, text: str) -> bool:
    return bool(pc.any(pc.match_substring(cells, text)).as_py())


def _bare(cells: Any) -> Any:
    """In lower case, with no spaces around it, and null where it stands for no value."""
    bare = pc.replace_substring(pc.ascii_lower(pc.utf8_trim_whitespace(cells)), "\u2212", "-")
    return pc.if_else(pc.is_in(bare, _MISSING), None, bare)


class _Candidate(NamedTuple):
    """A column that may hold numbers or booleans. Each of its distinct cells is looked at once."""

    written: Any
    bare: Any
    indices: Array
    """For each row, its distinct cell."""
    decimals: str
    """The decimal marks with which all cells are numbers."""

    @classmethod
    def of(cls, cells: Any) -> "_Candidate":
        encoded = cells.combine_chunks().dictionary_encode()
        bare = _bare(encoded.dictionary)
        is_plain = _all_match(bare, r"-?(0|[1-9]\d{0,14})")
        decimals = ".," if is_plain else "".join(mark for mark in ".," if _all_match(bare, number_pattern(mark)))
        return cls(encoded.dictionary, bare, encoded.indices.to_numpy(), decimals)

    def first_with(self, text: str) -> str:
        return self.written.filter(pc.match_substring(self.written, text))[0].as_py()


class Typed(NamedTuple):
    columns: dict[str, Any]
    """NumPy's arrays for numbers and booleans. Text stays as it is."""
    shown_marks: Set[str]
    """The decimal marks of the columns that can be read with only one of them."""


def is_without_values(cells: Any) -> bool:
    """Whether there are only gaps."""
    return all(_bare(part).null_count == len(part) for part in (cells[:_GLANCED_CELLS], cells))


def typed_columns(
    columns: Mapping[str, Any],
    dtypes: Mapping[str, Any],
    decimal: str | None,
    separators: set[str],
    marks_elsewhere: Set[str] = frozenset(),
) -> Typed:
    """Raises `BadColumn`. `marks_elsewhere` are the decimal marks that another split has shown."""
    typed = dict(columns)
    candidates = {}
    shown_marks = set(marks_elsewhere)
    for name, cells in columns.items():
        if name in dtypes:
            if str(dtypes[name]) != "str":
                candidates[name] = _Candidate.of(cells)
        elif (numbers := plain_numbers(cells, allows_points=decimal != ",")) is not None:
            typed[name] = numbers
            if numbers.dtype.kind == "f":
                shown_marks.add(".")
        elif _may_be_numbers(cells):
            candidates[name] = _Candidate.of(cells)
    shown_marks.update(candidate.decimals for candidate in candidates.values() if len(candidate.decimals) == 1)

    marks = _Marks(decimal, separators, shown_marks)
    for name, candidate in candidates.items():
        try:
            values = _declared(candidate, dtypes[name], marks) if name in dtypes else _inferred(candidate, marks)
        except BadCell as error:
            raise BadColumn(name, pc.index(columns[name], error.value).as_py(), error) from None
        if values is not None:
            typed[name] = values[candidate.indices]
    return Typed(typed, shown_marks)


class BadColumn(Exception):
    def __init__(self, column: str, row: int, cell: BadCell) -> None:
        super().__init__(column, row, cell)
        self.column = column
        self.row = row
        self.cause = f"{cell.value!r:.100} {cell.cause}"


def _may_be_numbers(cells: Any) -> bool:
    return _all_match(_bare(cells[:_GLANCED_CELLS]), rf"[-+.,e\d{GROUP_MARKS}]+|[-+]?inf(inity)?|true|false")


class _Marks(NamedTuple):
    """What is known of the table's decimal mark."""

    given: str | None
    separators: set[str]
    shown: set[str]
    """The marks of the columns that can be read with only one of them."""

    def for_column(self, candidate: _Candidate) -> str | None:
        """None if the column is text."""
        if self.given:
            return self.given if self.given in candidate.decimals else None
        if not candidate.decimals:
            return None
        has_points = _any_holds(candidate.bare, ".")
        has_commas = _any_holds(candidate.bare, ",")
        spelling = Spelling(candidate.decimals, has_points, has_commas)
        if decimal := spelling.decimal_mark(self.separators, self.shown):
            return decimal
        cause = (
            "can be read in several ways. Pass decimal=',' if the comma is the decimal mark, decimal='.' if the point "
            "is, or name the column in dtypes= with 'str' if it is text"
        )
        raise BadCell(candidate.first_with("," if has_commas else "."), cause)


def _plain(bare: Any, decimal: str) -> Any:
    """As pyarrow parses them."""
    for mark in (OTHER_MARK[decimal], "+", *GROUP_MARKS):
        if _any_holds(bare, mark):
            bare = pc.replace_substring(bare, mark, "")
    return pc.replace_substring(bare, ",", ".") if decimal == "," else bare


def _as_numpy(cells: Any, dtype: Any) -> Array:
    return cells.cast(pa.from_numpy_dtype(dtype)).to_numpy(zero_copy_only=False)


def _are_booleans(bare: Any) -> bool:
    return bool(pc.all(pc.is_in(bare, _BOOLEANS)).as_py())


def _inferred(candidate: _Candidate, marks: _Marks) -> Array | None:
    """A value for each distinct cell, or None for text."""
    bare = candidate.bare
    if bare.null_count == len(bare):
        return None
    if not bare.null_count and _all_match(bare, INTEGER):
        return _as_numpy(bare, np.int64)
    if _are_booleans(bare):
        return _as_numpy(bare, np.bool_)
    decimal = marks.for_column(candidate)
    if decimal is None:
        return None
    plain = _plain(bare, decimal)
    are_integers = not plain.null_count and _all_match(plain, INTEGER)
    values = _as_numpy(plain, np.int64 if are_integers else np.float64)
    # Such as the hash `12e4567`.
    has_overflowed = np.isinf(values).sum() > pc.sum(pc.match_substring(bare, "inf")).as_py()
    return None if has_overflowed else values


def _declared(candidate: _Candidate, dtype: np.dtype[Any], marks: _Marks) -> Array:
    bare = candidate.bare
    if dtype.kind != "b":
        decimals = "".join(mark for mark in ".," if _all_match(bare, number_pattern(mark, is_declared=True)))
        decimal = marks.for_column(candidate._replace(decimals=decimals))
        if decimal is None:
            pattern = number_pattern(marks.given or ("," if marks.separators == {";"} else "."), is_declared=True)
            is_other = pc.invert(pc.match_substring_regex(bare, f"^({pattern})$"))
            raise BadCell(candidate.written.filter(is_other)[0].as_py(), f"is no number, but the column is {dtype}")
        bare = _plain(bare, decimal)
    if dtype.kind in "iu":  # pandas writes `3.0` in a column that had a gap.
        bare = pc.replace_substring_regex(bare, r"\.0*$", "")
    values = _fitted(bare, dtype)
    if values is not None:
        return values
    # Halving finds the first cell that does not fit.
    start, stop = 0, len(bare)
    while stop - start > 1:
        middle = (start + stop) // 2
        start, stop = (start, middle) if _fitted(bare[start:middle], dtype) is None else (middle, stop)
    raise BadCell(candidate.written[start].as_py(), f"does not fit {dtype}")


def _fitted(plain: Any, dtype: np.dtype[Any]) -> Array | None:
    """None if a cell does not fit the dtype. Floats may round."""
    if dtype.kind != "f" and plain.null_count:
        return None
    try:
        if dtype.kind != "f":
            return _as_numpy(plain, dtype)
        exact = _as_numpy(plain, np.float64)
    except pa.ArrowInvalid:
        return None
    with np.errstate(over="ignore"):
        rounded = exact.astype(dtype)
    return rounded if np.array_equal(np.isinf(rounded), np.isinf(exact)) else None
