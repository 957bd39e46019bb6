"""The `metadata.csv` beside images. Reading images needs no pyarrow, so Python's own parser reads it."""

import csv
import io
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

from headrace._sources.csv.notation import GROUP_MARKS, INTEGER, NO_VALUE, OTHER_MARK, Spelling, number_pattern

FILE_NAME = re.compile(r"file[_ ]?name", re.IGNORECASE)

_SEPARATORS = ",;\t|"
_LINES_ABOVE_HEADER = 200
_SUFFIX = re.compile(r"\.\w+\Z")
_INTEGER = re.compile(INTEGER, re.ASCII)
_NUMBERS = {mark: re.compile(number_pattern(mark), re.ASCII) for mark in ".,"}


class BadTable(Exception):
    """Its text names the cause, after `{file}: `."""


def metadata_rows(text: str) -> list[dict[str, Any]]:
    """Without titles, and without the rows whose file_name is empty."""
    lines = io.StringIO(text, newline="").readlines()
    start, separator = _header_in(lines)
    header, *rows = _rows_in(lines, start, separator)
    names = [name for name in header if name]  # pandas writes its index as a column without a name.
    if len(set(names)) < len(names):
        raise BadTable(f"two columns have one name: {header}")
    cells = {name: [row[column] for row in rows] for column, name in enumerate(header) if name}
    columns = _typed(cells, separator)
    return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]


def _reader(lines: Sequence[str], separator: str) -> Any:
    return csv.reader(lines, delimiter=separator, strict=True, skipinitialspace=True)


def _header_in(lines: Sequence[str]) -> tuple[int, str]:
    """The first line that has the cell `file_name`, and its separator."""
    for number, line in enumerate(islice(lines, _LINES_ABOVE_HEADER)):
        for separator in sorted(_SEPARATORS, key=line.count, reverse=True):
            with suppress(csv.Error):
                cells = next(_reader(lines[number : number + _LINES_ABOVE_HEADER], separator))
                if any(FILE_NAME.fullmatch(cell.strip()) for cell in cells):
                    return number, separator
    raise BadTable("its header has no file_name, so the images of its rows are unknown")


def _rows_in(lines: Sequence[str], start: int, separator: str) -> Iterator[list[str]]:
    """The header comes first."""
    reader = _reader(lines[start:], separator)
    try:
        header = [name.strip() for name in next(reader)]
        yield header
        key = next(column for column, name in enumerate(header) if FILE_NAME.fullmatch(name))
        for cells in reader:
            # Units and sums often have no name. No record is lost so, as an image that has no row is an error.
            if not "".join(cells).strip() or (len(cells) == len(header) and not cells[key].strip()):
                continue
            if len(cells) != len(header):
                raise csv.Error(f"it has {len(cells)} cells, and the header has {len(header)}")
            cells[key] = cells[key].strip()
            if not _SUFFIX.search(cells[key]):
                raise csv.Error(
                    f"its file_name {cells[key]!r:.100} has no suffix. Remove the row if it holds totals or a note"
                )
            yield cells
    except csv.Error as error:
        raise BadTable(f"line {start + reader.line_num} cannot be read: {error}") from None


def _typed(columns: Mapping[str, list[str]], separator: str) -> dict[str, list[Any]]:
    """By the rules of `read_csv`, except that cells such as `1,5` stay text where that would ask what they mean."""
    bare = {name: list(map(_bare, cells)) for name, cells in columns.items() if not FILE_NAME.fullmatch(name)}
    spellings = {name: _spelling_of(cells) for name, cells in bare.items()}
    shown = {spelling.decimals for spelling in spellings.values() if len(spelling.decimals) == 1}
    typed: dict[str, list[Any]] = dict(columns)
    for name, cells in bare.items():
        if all(map(_INTEGER.fullmatch, cells)):
            typed[name] = list(map(int, cells))
        elif {"true", "false"}.issuperset(cells):
            typed[name] = [cell == "true" for cell in cells]
        elif spellings[name].decimals and not NO_VALUE.issuperset(cells):
            decimal = spellings[name].decimal_mark({separator}, shown)
            may_be_lists = separator != ";" and not spellings[name].has_points  # Of labels or of coordinates.
            if decimal is not None:
                typed[name] = _numbers(cells, decimal) or columns[name]
            elif not may_be_lists:
                raise _ambiguous(name, cells)
    return typed


def _bare(cell: str) -> str:
    return cell.strip().lower().replace("\u2212", "-")


def _spelling_of(cells: Sequence[str]) -> Spelling:
    values = set(cells) - NO_VALUE
    decimals = "".join(mark for mark, number in _NUMBERS.items() if all(map(number.fullmatch, values)))
    text = "".join(values)
    return Spelling(decimals, "." in text, "," in text)


def _ambiguous(name: str, cells: Sequence[str]) -> BadTable:
    cell = next(cell for cell in cells if "." in cell or "," in cell)
    return BadTable(
        f"{cell!r} in the column {name!r} can be read in several ways. Save the table as metadata.jsonl, or read it "
        "with hr.read_csv, which takes decimal= and dtypes=, and its images with T.ReadFile"
    )


def _numbers(cells: Sequence[str], decimal: str) -> list[int] | list[float] | None:
    """None if one is too large for a number, as the hash `12e4567` is."""
    to_plain = str.maketrans(decimal, ".", OTHER_MARK[decimal] + GROUP_MARKS)
    plain = ["nan" if cell in NO_VALUE else cell.translate(to_plain) for cell in cells]
    if all(map(_INTEGER.fullmatch, plain)):
        return list(map(int, plain))
    floats = list(map(float, plain))
    has_overflowed = sum(map(math.isinf, floats)) > sum("inf" in cell for cell in plain)
    return None if has_overflowed else floats
