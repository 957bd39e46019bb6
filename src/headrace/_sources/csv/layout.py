"""Works out the separator of a CSV file, and which of its first rows is the header."""

import csv
import io
import posixpath
import re
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from typing import Any, NamedTuple

from headrace._storage.file import File

MAX_COLUMNS = 100_000
# Where they fit equally well, the earlier one counts, as commas also occur within numbers and texts.
_SEPARATORS = "\t;|,"
_SAMPLED_LINES = 200
_EXCEL_HINT = re.compile(r'"?sep=(.)"?')
_NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)(e[-+]?\d+)?", re.IGNORECASE | re.ASCII)
_SUFFIX = re.compile(r"\.[a-z]\w{1,3}", re.IGNORECASE)
# So many names that count up from 0 are those that pandas gives to columns without names.
_NUMBERED_COLUMNS = 4
_LINE = re.compile(rb"[^\r\n]*(?:\r\n|\r|\n|\Z)")


class Dialect(NamedTuple):
    """What the user has said about the files."""

    separator: str | None = None
    header_line: int | None = None
    names: tuple[str, ...] | None = None
    quoted: bool = True


class Layout(NamedTuple):
    separator: str
    names: list[str]
    """A column without a name has an empty one."""
    data_start: int
    """The offset of the line after the header."""
    has_spaces: bool = False
    """Whether the header has a space after each separator, so that those of the cells mean nothing either."""


class _Row(NamedTuple):
    cells: list[str]
    first_line: int
    last_line: int
    filled: int
    """How many of the cells are not blank."""


def layout_of(file: File, text: bytes, dialect: Dialect) -> Layout:
    skipped_lines = dialect.header_line - 1 if dialect.header_line else 0
    separator = dialect.separator
    first_line = text[: _end_of_lines(text, 0, 1)].decode().rstrip("\r\n")
    if (hint := _EXCEL_HINT.fullmatch(first_line)) and hint[1].isascii() and hint[1] != '"':
        separator = separator or hint[1]
        skipped_lines = max(skipped_lines, 1)
    start = _end_of_lines(text, 0, skipped_lines)
    sample = text[start : _end_of_lines(text, start, _SAMPLED_LINES)].decode()
    separator = separator or _best_separator(sample, dialect.quoted, file)
    rows = _first_rows(sample, separator, dialect.quoted)
    if dialect.names is not None and dialect.header_line is None:
        return Layout(separator, list(dialect.names), start)
    if not any(row.filled for row in rows):
        raise ValueError(f"{file} has no header: it is empty, or its first row has a cell of over 128 KiB.")

    number = 0 if dialect.header_line else _header_number(rows)
    header = rows[number]
    names = [cell.strip() for cell in header.cells]
    if len(names) > MAX_COLUMNS:
        raise ValueError(f"{file} has {len(names):,} columns, and the limit is {MAX_COLUMNS:,}.")
    if dialect.header_line is None and (value := _value_among(names, rows[number + 1 :])):
        line = skipped_lines + header.first_line
        raise ValueError(
            f"Line {line} of {file} should be its header, but {value!r:.100} looks like a value of its column. If the "
            f"file has no header, pass names=. If this is the header, pass header_line={line}."
        )
    has_spaces = len(names) > 1 and all(cell.startswith(" ") for cell in header.cells[1:])
    return Layout(separator, list(dialect.names or names), _end_of_lines(text, start, header.last_line), has_spaces)


def _end_of_lines(text: bytes, start: int, count: int) -> int:
    end = start
    for line in islice(_LINE.finditer(text, start), count):
        end = line.end()
    return end


def _first_rows(sample: str, separator: str, quoted: bool) -> list[_Row]:
    quoting: Any = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    reader = csv.reader(io.StringIO(sample, newline=""), delimiter=separator, quoting=quoting)
    rows: list[_Row] = []
    lines_before = 0
    try:
        for cells in reader:
            filled = len(cells) - list(map(str.strip, cells)).count("")
            rows.append(_Row(cells, lines_before + 1, reader.line_num, filled))
            lines_before = reader.line_num
    except csv.Error:  # A cell is longer than this reader allows. pyarrow's has no such limit.
        pass
    return rows


def _usual_width(rows: Sequence[_Row]) -> tuple[int, int]:
    """The number of cells that most rows have, and how many rows have it."""
    counts = Counter(len(row.cells) for row in rows if row.filled)
    return max(counts.items(), key=lambda item: (item[1], item[0]), default=(1, 0))


def _best_separator(sample: str, quoted: bool, file: File) -> str:
    """The one that gives the most rows one width. A single column is taken to have that of the file's suffix."""
    fitting_rows = {}
    for separator in filter(sample.__contains__, _SEPARATORS):
        width, count = _usual_width(_first_rows(sample, separator, quoted))
        if width > 1:
            fitting_rows[separator] = count
    if fitting_rows:
        return max(fitting_rows, key=fitting_rows.__getitem__)
    return "\t" if ".tsv" in file.name.lower() else ","


def _header_number(rows: Sequence[_Row]) -> int:
    """Above the header there may be empty rows, titles of one cell, and notes that an empty row sets apart."""
    width, _ = _usual_width(rows)
    filled = [number for number, row in enumerate(rows) if row.filled]
    for number in filled:
        row = rows[number]
        follows_pandas_index = width == len(row.cells) == 2 and not row.cells[0].strip()
        is_title = width > 1 and row.filled == 1 and not follows_pandas_index
        if not is_title and not _is_note(rows[number:], width):
            return number
    return filled[0]


def _is_note(rows: Sequence[_Row], width: int) -> bool:
    """Whether the first row and those after it, up to an empty row, are too short to belong to the table."""
    for row in rows:
        if not row.filled:
            return True
        is_short = len(row.cells) < width - 1 or (row.filled < width and row.filled <= 2 and row.cells[0].strip())
        if not is_short:
            return False
    return False


def _value_among(names: list[str], rows: Sequence[_Row]) -> str | None:
    """A name that suggests that the file has no header, so that its first sample would be lost."""
    numbered = [name for name in names if name.isdecimal()]
    are_numbered = len(numbered) >= _NUMBERED_COLUMNS and numbered == [str(number) for number in range(len(numbered))]
    whole_rows = [row.cells for row in rows if len(row.cells) == len(names)]
    for column, name in enumerate(names):
        if not name or (are_numbered and name.isdecimal()):
            continue
        if _NUMBER.fullmatch(name):
            return name
        values = [cells[column].strip() for cells in whole_rows]
        _, suffix = posixpath.splitext(name)
        is_file_like_others = _SUFFIX.fullmatch(suffix) and any(value.endswith(suffix) for value in values)
        if name in values or is_file_like_others:
            return name
    return None
