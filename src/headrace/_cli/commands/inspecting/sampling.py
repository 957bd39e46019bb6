"""Reads a bounded sample of the records, and counts the classes."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

import headrace as hr
from headrace._api.formats.found import Found
from headrace._api.formats.overview import SCANNED_BYTES, Overview
from headrace._cli.commands.images import readable
from headrace._core.memory import Array

_RECORDS, _FEWEST_RECORDS = 64, 4
_LABELS, _ALL_LABELS = 10_000, 2_000_000
_SAMPLED_BYTES = 32 * 10**6
_PLACES = 4
_CHUNK = 8192
_LABEL_NAME = re.compile(r"(.*[/_.])?(label|cls|class|category|target)s?(_id)?", re.IGNORECASE)


class Balance(NamedTuple):
    column: str
    counts: Counter[Any]
    is_complete: bool
    unit: str = "record"
    """What has a class."""


def _ids(found: Found, opened: Overview, wanted: int, most_bytes: int) -> Array:
    """Drawn at random, as even steps could fall in with a pattern. They are in runs where each place costs much."""
    length, rng = len(opened.dataset), np.random.default_rng(0)
    affordable = most_bytes * (opened.records or 0) // opened.size if opened.records and opened.size else wanted
    count = min(length, wanted, max(affordable, _FEWEST_RECORDS))
    is_costly = found.format.reads_in_blocks or any(file.remote for file in found.files)
    if count == length or not (is_costly and opened.size > SCANNED_BYTES):
        return np.sort(rng.choice(length, count, replace=False))
    run = max(1, count // _PLACES)
    starts = np.linspace(0, length - run, _PLACES).astype(np.int64)
    return np.unique(starts[:, None] + np.arange(run))


def sampled(found: Found, opened: Overview) -> tuple[list[dict[str, Any]], Array]:
    """The sound ones among some records, and the numbers of all those."""
    ids = _ids(found, opened, _RECORDS, _SAMPLED_BYTES)
    samples = list(readable(opened.dataset.subset(ids))) if len(ids) else []
    return samples, ids


def class_balance(found: Found, opened: Overview, samples: list[dict[str, Any]]) -> Balance | None:
    if opened.class_counts is not None:
        if "label" not in opened.dataset.schema and "labels" in opened.dataset.schema:
            return Balance("labels", Counter(opened.class_counts), True, "object")
        return Balance("label", Counter(opened.class_counts), True)
    if not (column := _label_column(samples)):
        return None
    labels = opened.dataset.select_columns(column)
    # A folder's labels are in its listing, and other formats read whole records for them.
    if not found.format.records_are_files and (opened.size > SCANNED_BYTES or len(labels) > _ALL_LABELS):
        labels = labels.subset(_ids(found, opened, _LABELS, SCANNED_BYTES // 4))
    counts: Counter[Any] = Counter()
    for start in range(0, len(labels), _CHUNK):
        counts.update(_values(labels.skip(start).take(_CHUNK), column))
    return Balance(column, counts, len(labels) == opened.records and not opened.part)


def _label_column(samples: list[dict[str, Any]]) -> str | None:
    values = {name: value for sample in samples for name, value in sample.items()}
    single = [name for name, value in values.items() if isinstance(value, np.integer | np.bool_ | int | str | bytes)]
    named = [name for name in single if _LABEL_NAME.fullmatch(name) and len(str(values[name])) < 200]
    return min(named, key=lambda name: (name != "label", len(name)), default=None)


def _values(chunk: hr.Dataset, column: str) -> Iterable[Any]:
    try:
        values = chunk.batch(_CHUNK)[0].get(column, [])
    except hr.RecordError:  # Some are damaged, or lack the column.
        values = [sample[column] for sample in readable(chunk) if column in sample]
    if isinstance(values, np.ndarray):
        return values.tolist()
    plain = (value.item() if isinstance(value, np.generic) else value for value in values)
    return (value for value in plain if isinstance(value, int | str | bytes))
