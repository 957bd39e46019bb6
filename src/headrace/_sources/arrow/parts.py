"""Opens the splits of a data set as one source, and follows their mappings of indices."""

from collections.abc import Sequence

import numpy as np

from headrace._core.memory import Array
from headrace._order.request import request_for
from headrace._sources.arrow.folders import Part
from headrace._sources.arrow.source import ArrowSource
from headrace._sources.parquet.schema import classes_in_features


def open_parts(parts: Sequence[Part]) -> tuple[ArrowSource, Array | None]:
    """Also returns the records that the data set consists of, unless those are all in their order."""
    files = [file for part in parts for file in part.files]
    if not files:
        raise ValueError("The data set was saved without any rows, so it has no files to read.")
    classes, *other_classes = (classes_in_features(part.features) for part in parts)
    if any(other != classes for other in other_classes):
        raise ValueError("The splits have different classes, so their labels cannot be mixed. Read them apart.")
    source = ArrowSource(files, classes)
    if not any(part.index_files for part in parts):
        return source, None

    records = []
    first_shard = 0
    for part in parts:
        start = source.first_record_of(first_shard)
        first_shard += len(part.files)
        count = source.first_record_of(first_shard) - start
        records.append(start + (_mapped_rows(part, count) if part.index_files else np.arange(count)))
    return source, np.concatenate(records)


def _mapped_rows(part: Part, count: int) -> Array:
    mapping = ArrowSource(part.index_files)
    if not mapping.length:
        return np.empty(0, np.int64)
    columns = mapping.fetch(request_for(np.arange(mapping.length)), list(mapping.schema))
    rows = np.asarray(next(iter(columns.values()), None))
    if len(columns) != 1 or rows.ndim != 1 or rows.dtype.kind not in "iu" or rows.min() < 0 or rows.max() >= count:
        raise ValueError(f"{part.index_files[0]} is no mapping of indices into the {count:,} rows of its data set.")
    return rows.astype(np.int64)
