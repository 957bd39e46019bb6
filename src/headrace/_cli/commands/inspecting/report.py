"""The lines that describe one split."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from rich.cells import cell_len

from headrace._api.formats.overview import Overview
from headrace._cli.commands.inspecting.sampling import Balance
from headrace._cli.commands.inspecting.survey import Survey
from headrace._cli.wording import counted
from headrace._core.schema import Feature
from headrace._preview.captions import text_of
from headrace._preview.text import printable
from headrace._storage.bounded import size_text

_ALL_CLASSES, _EXTREMES = 20, 5
_WIDEST_NAME = 40
_BAR = 24


def table(rows: Sequence[Sequence[str]], right: Sequence[int] = ()) -> Iterator[str]:
    """Indented and aligned. `right` are the columns of numbers."""
    cells = [list(map(printable, row)) for row in rows]
    widths = [min(max(map(cell_len, column)), _WIDEST_NAME) for column in zip(*cells, strict=True)]
    for row in cells:
        padded = []
        for number, (cell, width) in enumerate(zip(row, widths, strict=True)):
            padding = " " * (width - cell_len(cell))
            padded.append(padding + cell if number in right else cell + padding)
        yield f"  {'  '.join(padded)}".rstrip()


def size_lines(survey: Survey) -> Iterator[str]:
    data = survey.opened
    rows = [("Records", _records_text(data)), ("Files", _files_text(data))]
    if data.tokens:
        rows.insert(0, ("Tokens", data.tokens))
    return table(rows)


def _records_text(data: Overview) -> str:
    if data.records is None:
        return "not counted, as that takes a scan; `headrace index` makes one"
    if data.estimated == "records":
        to_three_digits = round(data.records, 2 - int(math.log10(data.records or 1)))
        return f"about {to_three_digits:,}, judged from {data.part}"
    if data.tokens:
        return f"{data.records:,} windows of {data.keywords['length']:,}"
    return f"{data.records:,}"


def _files_text(data: Overview) -> str:
    parts = [f"{data.files:,}"]
    if data.size:
        size = size_text(data.size)
        parts.append(f"about {size}" if data.estimated == "size" else size)
    if data.size and data.records and not data.tokens:
        parts.append(f"{size_text(data.size / data.records)} a record")
    return ", ".join(parts)


def columns_heading(survey: Survey) -> str:
    looked_at, data = len(survey.ids), survey.opened
    if looked_at == data.records:
        return "Columns"
    where = f" in {data.part}" if data.part else ""
    return f"Columns (values from a sample of {counted(looked_at, 'record')}{where})"


def column_lines(survey: Survey) -> Iterator[str]:
    schema = survey.opened.dataset.schema
    return table([(name, _type_text(schema[name]), content.summary) for name, content in survey.contents.items()])


def _type_text(feature: Feature) -> str:
    sizes = ", ".join("?" if size is None else str(size) for size in feature.shape or ())
    dtype = "any" if feature.dtype is None else str(feature.dtype)
    return f"{dtype} [{sizes}]" if sizes else dtype


def classes_heading(balance: Balance) -> str:
    heading = printable(f"Classes in {balance.column!r}")
    if not balance.is_complete:
        heading += f" (from a sample of {counted(balance.counts.total(), 'record')})"
    return heading


def _classes_summary(sizes: list[int], named_classes: int, unit: str) -> str:
    """`sizes` has the records of each class that was found, sorted."""
    found = counted(len(sizes), "class")
    if named_classes > len(sizes):
        found += f" of {named_classes:,}"
    if sizes[0] == sizes[-1]:
        return f"{found}, {counted(sizes[0], unit)} each"
    return f"{found}, {sizes[0]:,} to {sizes[-1]:,} {unit}s each, median {sizes[len(sizes) // 2]:,}"


def class_lines(survey: Survey, balance: Balance, has_bars: bool) -> Iterator[str]:
    names = survey.opened.classes if balance.column == "label" or balance.unit == "object" else None
    counts = dict(balance.counts)
    if names and balance.is_complete and survey.opened.class_counts is None:
        counts = dict.fromkeys(range(len(names)), 0) | counts
    if not counts:
        return
    sizes = sorted(counts.values())
    total = sum(sizes) or 1
    yield f"  {_classes_summary(sizes, len(names or ()), balance.unit)}"

    def row(label: Any) -> list[str]:
        name, count = text_of(label, names), counts[label]
        if len(name) > _WIDEST_NAME:
            name = name[: _WIDEST_NAME - 3] + "..."
        bar_length = math.ceil(_BAR * count / (sizes[-1] or 1)) if has_bars else 0
        return [name, f"{count:,}", f"{count / total:.1%}", "\N{FULL BLOCK}" * bar_length]

    labels = sorted(counts, key=lambda label: (type(label).__name__, label))
    if len(labels) <= _ALL_CLASSES:
        rows = list(map(row, labels))
    else:
        labels.sort(key=lambda label: -counts[label])
        between = [f"({len(labels) - 2 * _EXTREMES:,} more)", "", "", ""]
        rows = [*map(row, labels[:_EXTREMES]), between, *map(row, labels[-_EXTREMES:])]
    yield from table(rows, right=(1, 2))
