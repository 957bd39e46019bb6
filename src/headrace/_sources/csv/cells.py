"""The cells of one CSV file, all as text."""

import re
from collections import Counter
from functools import reduce
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from headrace._sources.csv.layout import Layout
from headrace._storage.file import File

MAX_ROW_BYTES = 2**28
_BLOCK_BYTES = 2**24


def cells_of(file: File, text: bytes, layout: Layout, quoted: bool) -> dict[str, Any]:
    """By column, without the empty rows. A column with no name is numbered, or left out if it is empty too."""
    if quoted and b'"' in text:
        _require_sound_quotes(file, text, layout)
    columns = _parsed(file, text, layout, quoted)
    if columns and _has_blank(columns[0]):
        is_filled = pc.invert(reduce(pc.and_, map(_is_blank, columns)))
        columns = [column.filter(is_filled) for column in columns]

    if layout.has_spaces:
        columns = [pc.utf8_ltrim(column, " ") for column in columns]

    named = []
    for number, (name, column) in enumerate(zip(layout.names, columns, strict=True)):
        if name or not pc.all(_is_blank(column), min_count=0).as_py():
            named.append((name or f"column_{number}", column))
    [(commonest, count)] = Counter(name for name, _ in named).most_common(1) or [("", 0)]
    if count > 1:
        raise ValueError(f"{file} has several columns named {commonest!r}. Name them with names= and header_line=.")
    return dict(named)


def _is_blank(cells: Any) -> Any:
    return pc.equal(pc.utf8_trim_whitespace(cells), "")


def _has_blank(cells: Any) -> bool:
    return bool(pc.any(_is_blank(cells)).as_py())


def _line_at(text: bytes, offset: int) -> int:
    return text.count(b"\n", 0, offset) + text.count(b"\r", 0, offset) - text.count(b"\r\n", 0, offset) + 1


def _require_sound_quotes(file: File, text: bytes, layout: Layout) -> None:
    """pyarrow would drop a stray quote, or take all rows up to the next quote for one cell."""
    within_cell = b"[^%s\r\n]" % re.escape(layout.separator.encode())
    literal_quote = b'(?<=%s)"' % within_cell
    quoted_cell = b'"(?:[^"]++|"")*+" *+(?!%s)' % within_cell
    sound = re.compile(b'(?:[^"]++|%s|%s)*+' % (literal_quote, quoted_cell)).match(text, layout.data_start)
    if sound and sound.end() < len(text):
        raise ValueError(
            f"In line {_line_at(text, sound.end()):,} of {file}, a cell starts with a quote but does not end with one. "
            "If quotes are ordinary characters in this file, pass quoted=False."
        )


def _parsed(file: File, text: bytes, layout: Layout, quoted: bool) -> list[Any]:
    if layout.data_start == len(text):
        return [pa.chunked_array([], pa.large_string()) for _ in layout.names]
    numbers = [str(number) for number in range(len(layout.names))]
    misfits = []

    def judge(row: Any) -> str:
        if not row.text.replace(layout.separator, "").strip():
            return "skip"
        misfits.append(row)
        return "error"

    def read(block_bytes: int) -> Any:
        return pyarrow.csv.read_csv(
            pa.BufferReader(pa.py_buffer(text)[layout.data_start :]),
            # pyarrow's own threads cannot be used safely after a fork, and could report a later row first.
            pyarrow.csv.ReadOptions(use_threads=False, block_size=block_bytes, column_names=numbers),
            pyarrow.csv.ParseOptions(
                delimiter=layout.separator,
                quote_char='"' if quoted else False,
                newlines_in_values=quoted,
                invalid_row_handler=judge,
            ),
            pyarrow.csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(numbers, pa.large_string())),
        )

    failure = ""
    for block_bytes in (_BLOCK_BYTES, MAX_ROW_BYTES):  # A row has to fit a block, and small blocks take less memory.
        try:
            return read(block_bytes).columns
        except pa.ArrowInvalid as error:
            failure = str(error)
        if misfits:
            raise _misfit(file, text, layout, misfits[0])
    raise ValueError(f"{file} cannot be read, perhaps as a row is above the limit of 256 MiB: {failure}.")


def _misfit(file: File, text: bytes, layout: Layout, row: Any) -> ValueError:
    whole_row = re.compile(b"(?<![^\r\n])%s(?![^\r\n])" % re.escape(row.text.encode()))
    found = whole_row.search(text, layout.data_start)
    where = f"Line {_line_at(text, found.start()):,}" if found else "A row"
    return ValueError(
        f"{where} of {file} has {row.actual_columns} cells, but there are {row.expected_columns} columns, "
        f"{layout.names!s:.200}: {row.text!r:.200}. Mend it, or if the file was misjudged, pass separator= or "
        "header_line=."
    )
