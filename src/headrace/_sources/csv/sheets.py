"""The cells of several CSV files, as text and without the rows that are no records."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from headrace._sources.csv.cells import cells_of
from headrace._sources.csv.layout import Dialect, layout_of
from headrace._sources.csv.odd_rows import MOST_ODD_ROWS, odd_rows
from headrace._sources.csv.statistics import End
from headrace._sources.csv.subtotals import Subtotals, subtotals_in
from headrace._sources.csv.text import room_for_text, utf8_content
from headrace._sources.partitions import partitions_of
from headrace._storage.file import File


class CsvOptions(NamedTuple):
    dialect: Dialect
    encoding: str
    decimal: str | None
    dtypes: Mapping[str, Any]
    label: str | None
    classes: Sequence[str] | None
    skip_first: int | None
    skip_last: int | None
    skip_subtotals: bool | None


class Sheet(NamedTuple):
    separator: str
    columns: dict[str, Any]

    @property
    def rows(self) -> int:
        return len(next(iter(self.columns.values()), ()))


def sheets_of(files: Sequence[File], options: CsvOptions) -> list[Sheet]:
    """Folders such as `label=cat` give columns too."""
    room = room_for_text()
    sheets = []
    for file, partition in zip(files, partitions_of(files), strict=True):
        text = utf8_content(file, options.encoding, room)
        room -= len(text)
        layout = layout_of(file, text, options.dialect)
        sheet = Sheet(layout.separator, cells_of(file, text, layout, options.dialect.quoted))
        sheet = _only_records(file, sheet, options)
        for name, value in partition.items():
            cell = pa.scalar("" if value is None else str(value), pa.large_string())
            sheet.columns.setdefault(name, pa.chunked_array([pa.repeat(cell, sheet.rows)]))
        sheets.append(sheet)
    return sheets


def _only_records(file: File, sheet: Sheet, options: CsvOptions) -> Sheet:
    first, last = options.skip_first or 0, options.skip_last or 0
    if first + last > sheet.rows:
        raise ValueError(f"{file} has {sheet.rows} rows, but skip_first and skip_last leave out {first + last}.")
    kept = slice(first, sheet.rows - last)
    sheet = sheet._replace(columns={name: cells[kept] for name, cells in sheet.columns.items()})

    levels = [] if options.skip_subtotals is False else subtotals_in(sheet.columns, bool(options.skip_subtotals))
    if options.skip_subtotals:
        sheet = _without_subtotals(file, sheet, levels)
    elif levels:
        _refuse_subtotals(file, sheet, levels, options)
    _refuse_odd_ends(file, sheet, options)
    return sheet


def _refuse_odd_ends(file: File, sheet: Sheet, options: CsvOptions) -> None:
    counts: dict[End, int | None] = {"first": options.skip_first, "last": options.skip_last}
    for end in (end for end, count in counts.items() if count is None):
        odd = odd_rows(sheet.columns, end, options.decimal, sheet.separator)
        if odd is not None:
            raise ValueError(
                f"The {end} row of {file} seems to hold units, totals or a note, as {odd.cause}. Pass "
                f"skip_{end}={odd.rows} to leave out such rows, or skip_{end}=0 if all are records."
            )


def _refuse_subtotals(file: File, sheet: Sheet, levels: Sequence[Subtotals], options: CsvOptions) -> None:
    """A run of totals at an end of the table is a matter for `skip_first` and `skip_last`."""
    level = min(levels, key=lambda level: level.rows[0])
    row = int(level.rows[0])
    rows = np.unique(np.concatenate([other.rows for other in levels]))
    if (np.diff(rows) == 1).all():
        _refuse_odd_ends(file, sheet, options)
        distance = row if level.are_on_top else sheet.rows - 1 - row
        skipped = options.skip_first if level.are_on_top else options.skip_last
        if distance < MOST_ODD_ROWS and skipped == 0:
            return
    raise ValueError(
        f"{_label_of(file, sheet, level.column, row)}, and its numbers are that summary of the rows "
        f"{'below' if level.are_on_top else 'above'} it, so it seems to be a subtotal. Pass skip_subtotals=True to "
        "leave out such rows, or skip_subtotals=False if all are records."
    )


def _without_subtotals(file: File, sheet: Sheet, levels: Sequence[Subtotals]) -> Sheet:
    is_record = np.ones(sheet.rows, np.bool_)
    for level in levels:
        is_record[level.rows] = False
    for level in levels:
        doubtful_rows = level.doubtful_rows[is_record[level.doubtful_rows]]
        if len(doubtful_rows):
            raise ValueError(
                f"{_label_of(file, sheet, level.column, int(doubtful_rows[0]))}, as subtotals do, but its numbers do "
                "not fit its group, so it may be a record. Remove the subtotals from the file, or pass "
                "skip_subtotals=False and drop them with filter."
            )
    return sheet._replace(columns={name: cells.filter(is_record) for name, cells in sheet.columns.items()})


def _label_of(file: File, sheet: Sheet, column: str, row: int) -> str:
    return f"Record {row} of {file} says {sheet.columns[column][row].as_py()!r:.100} in the column {column!r}"


def joined(files: Sequence[File], sheets: Sequence[Sheet]) -> dict[str, Any]:
    names = list(sheets[0].columns)
    for file, sheet in zip(files, sheets, strict=True):
        if differing := sheet.columns.keys() ^ set(names):
            raise ValueError(
                f"{files[0]} and {file} differ in the columns {sorted(differing)!s:.200}. Name the one to read, or "
                "read them apart and join them with hr.concat."
            )
    return {
        name: pa.chunked_array([chunk for sheet in sheets for chunk in sheet.columns[name].chunks], pa.large_string())
        for name in names
    }
