"""Columns in flight, and moving between them and single samples.

A column is an array with a row per sample, a `Ragged`, `Blobs`, or a list of anything else. Which of these
it is may depend on the chunk; what users get is decided for each batch, in `_plan.collation`.
"""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from headrace import _native
from headrace._blobs import Blobs, bytes_of
from headrace._errors import RowError, blaming_column
from headrace._memory import Array, Memory
from headrace._ragged import Ragged, concatenate, ragged_from
from headrace._schema import NUMERIC_KINDS, UNKNOWN, Feature, Schema, is_numeric

Column: TypeAlias = Array | Ragged | Blobs | list[Any]
Columns: TypeAlias = dict[str, Column]


def is_numbers(value: Any) -> bool:
    return isinstance(value, np.ndarray | np.generic) and value.dtype.kind in NUMERIC_KINDS


def as_numpy(value: Any) -> Any:
    """Turns Python numbers, lists of them, tensors and PIL images into NumPy. The rest stays as it is."""
    if isinstance(value, np.ndarray | np.generic | bytes | str):
        return value
    array_like = hasattr(value, "__array__") or hasattr(value, "__array_interface__")
    if not array_like and not isinstance(value, int | float | complex | list | tuple):
        return value
    try:
        array = np.asarray(value)
    except ValueError:  # Nested lists of different lengths.
        return value
    return array[()] if is_numbers(array) else value


def have_one_layout(values: Sequence[Any]) -> bool:
    first = values[0]
    return all(is_numbers(v) and v.shape == first.shape and v.dtype == first.dtype for v in values)


def column_from(values: Sequence[Any], memory: Memory, feature: Feature = UNKNOWN) -> Column:
    """Makes a column of one value per sample. It shares no array with the caller."""
    converted = []
    for row, value in enumerate(values):
        try:
            converted.append(_no_values(feature) if isinstance(value, list | tuple) and not value else as_numpy(value))
        except Exception as error:  # A lazy PIL image is decoded only here.
            raise RowError(row, error) from None
    if not have_one_layout(converted):
        return [value.copy() if isinstance(value, np.ndarray) else value for value in converted]
    first, rows = converted[0], len(converted)
    column = memory.for_chance_shape(rows).column((rows, *first.shape), first.dtype.newbyteorder("="))
    for row, value in enumerate(converted):
        column[row] = value
    return column


def _no_values(feature: Feature) -> Any:
    """An empty list has no dtype of its own."""
    if is_numeric(feature) and feature.shape:
        return np.empty((0, *(size or 0 for size in feature.shape[1:])), feature.dtype)
    return np.empty(0) if feature.dtype is None else []


def copy_of(values: Any, memory: Memory, feature: Feature = UNKNOWN) -> Column:
    """Makes a column of one that users' code returned, and may keep or reuse."""
    if is_numbers(values) or isinstance(values, Ragged):
        return take(values, np.arange(len(values)), memory)
    return column_from(values, memory, feature)


def columns_from(samples: Sequence[Mapping[str, Any]], memory: Memory, known: Schema) -> Columns:
    for row, sample in enumerate(samples):
        if sample.keys() != samples[0].keys():
            raise _different_columns(row, sample, samples[0])
    columns = {}
    for name in samples[0]:
        with blaming_column(name):
            columns[name] = column_from([sample[name] for sample in samples], memory, known.get(name, UNKNOWN))
    return columns


def samples_from(columns: Columns, rows: int) -> list[dict[str, Any]]:
    if not columns:
        return [{} for _ in range(rows)]
    return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]


def join(chunks: Sequence[Columns], sizes: Sequence[int], memory: Memory) -> Columns:
    """Puts chunks end to end, without a copy where they were written side by side."""
    if len(chunks) == 1:
        return chunks[0]
    for index, chunk in enumerate(chunks):
        if chunk.keys() != chunks[0].keys():
            raise _different_columns(sum(sizes[:index]), chunk, chunks[0])
    return {name: _join_column([chunk[name] for chunk in chunks], memory) for name in chunks[0]}


def take(column: Column, rows: Array, memory: Memory) -> Column:
    """The given rows of a column. Numbers are copied."""
    if isinstance(column, Blobs):
        return column[rows]
    if isinstance(column, Ragged):
        return ragged_from([column[row] for row in rows.tolist()])
    if isinstance(column, list):
        return [column[row] for row in rows.tolist()]
    taken = memory.column((len(rows), *column.shape[1:]), column.dtype.newbyteorder("="))
    if column.flags.c_contiguous and column.dtype.isnative:
        _native.gather_rows(bytes_of(column), rows, bytes_of(taken))
    else:
        taken[...] = column[rows]
    return taken


def _join_column(parts: list[Any], memory: Memory) -> Column:
    if all(isinstance(part, Blobs) for part in parts):
        return Blobs.concatenate(parts, memory)
    if all(isinstance(part, Ragged) for part in parts):
        return concatenate(parts)
    if not all(isinstance(part, np.ndarray) for part in parts) or not have_one_layout([p[0] for p in parts]):
        return [value for part in parts for value in part]
    whole = memory.reunite(parts)
    if whole is None:
        whole = memory.private().column((sum(map(len, parts)), *parts[0].shape[1:]), parts[0].dtype)
        np.concatenate(parts, out=whole)
    return whole


def _different_columns(row: int, found: Mapping[str, Any], expected: Mapping[str, Any]) -> RowError:
    return RowError(row, f"it has the columns {list(found)}, but the sample before it has {list(expected)}")
