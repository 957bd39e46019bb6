"""The lines that describe one split."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from rich.cells import cell_len

from headrace._cli.commands.inspecting.sampling import Balance
from headrace._cli.commands.inspecting.survey import Survey
from headrace._core.schema import Feature
from headrace._preview.captions import text_of
from headrace._preview.text import printable
from headrace._storage.bounded import size_text

FORMAT_NAMES = {
    "beton": "FFCV",
    "idx": "IDX",
    "images": "image folder",
    "jsonl": "JSON Lines",
    "meta_dataset": "Meta-Dataset",
    "parquet": "Parquet",
    "tar": "WebDataset tar",
    "tfds": "TensorFlow Datasets",
    "tfrecord": "TFRecord",
    "tokens": "token files",
}
_ALL_CLASSES, _EXTREMES = 20, 5
_WIDEST_NAME = 40
_BAR = 24


def table(rows: Sequence[Sequence[str]], right: Sequence[int] = ()) -> Iterator[str]:
    """Indented and aligned. `right` are the columns of numbers."""
    cells = [list(map(printable, row)) for row in rows]
    widths = [min(max(map(cell_len, column)), _WIDEST_NAME) for column in zip(*cells, strict=True)]
    for row in cells:
        pads = (" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True))
        padded = (pad + cell if n in right else cell + pad for n, (cell, pad) in enumerate(zip(row, pads, strict=True)))
        yield f"  {'  '.join(padded)}".rstrip()


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{('es' if noun.endswith('s') else 's') * (number != 1)}"


def size_lines(survey: Survey) -> Iterator[str]:
    data = survey.opened
    if data.records is None:
        records = "not counted, as that takes a scan; `headrace index` makes one"
    elif data.estimated == "records":
        records = f"about {round(data.records, 2 - int(math.log10(data.records or 1))):,}, judged from {data.part}"
    else:
        records = f"{data.records:,}" + (f" windows of {data.keywords['length']:,}" if data.tokens else "")
    size = f", {'about ' * (data.estimated == 'size')}{size_text(data.size)}" * bool(data.size)
    if data.size and data.records and not data.tokens:
        size += f", {size_text(data.size / data.records)} a record"
    rows = [("Tokens", data.tokens)] * bool(data.tokens) + [("Records", records), ("Files", f"{data.files:,}{size}")]
    return table(rows)


def columns_heading(survey: Survey) -> str:
    looked_at, data = len(survey.ids), survey.opened
    where = f" in {data.part}" * bool(data.part)
    return "Columns" + f" (values from a sample of {counted(looked_at, 'record')}{where})" * (looked_at != data.records)


def column_lines(survey: Survey) -> Iterator[str]:
    schema = survey.opened.dataset.schema
    return table([(name, _type_text(schema[name]), content.summary) for name, content in survey.contents.items()])


def _type_text(feature: Feature) -> str:
    sizes = ", ".join("?" if size is None else str(size) for size in feature.shape or ())
    return f"{'any' if feature.dtype is None else feature.dtype}{f' [{sizes}]' * bool(sizes)}"


def classes_heading(balance: Balance) -> str:
    sample = f" (from a sample of {counted(balance.counts.total(), 'record')})"
    return printable(f"Classes in {balance.column!r}") + sample * (not balance.is_complete)


def class_lines(survey: Survey, balance: Balance, has_bars: bool) -> Iterator[str]:
    names, counts = survey.opened.classes if balance.column == "label" else None, dict(balance.counts)
    if names and balance.is_complete and survey.opened.class_counts is None:
        counts = dict.fromkeys(range(len(names)), 0) | counts
    if not counts:
        return
    sizes, total = sorted(counts.values()), sum(counts.values()) or 1
    spread = f"{sizes[0]:,} to {sizes[-1]:,} records each, median {sizes[len(sizes) // 2]:,}"
    found = counted(len(counts), "class") + f" of {len(names or ()):,}" * (len(names or ()) > len(counts))
    yield f"  {found}, {counted(sizes[0], 'record') + ' each' if sizes[0] == sizes[-1] else spread}"

    def row(label: Any) -> list[str]:
        name, count = text_of(label, names), counts[label]
        bar = "\N{FULL BLOCK}" * math.ceil(_BAR * count / (sizes[-1] or 1)) * has_bars
        name = name if len(name) <= _WIDEST_NAME else name[: _WIDEST_NAME - 3] + "..."
        return [name, f"{count:,}", f"{count / total:.1%}", bar]

    labels = sorted(counts, key=lambda label: (type(label).__name__, label))
    if len(labels) <= _ALL_CLASSES:
        rows = list(map(row, labels))
    else:
        labels.sort(key=lambda label: -counts[label])
        between = [f"({len(labels) - 2 * _EXTREMES:,} more)", "", "", ""]
        rows = [*map(row, labels[:_EXTREMES]), between, *map(row, labels[-_EXTREMES:])]
    yield from table(rows, right=(1, 2))
