"""Columns in flight, and moving between them and single samples.

A column is an array with a row per sample, a `Ragged`, `Blobs`, a `DeviceColumn`, `LentArrays`, or a list of anything
else. Which of these it is may depend on the chunk; what users get is decided for each batch, in `_plan.collation`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NoReturn, Self, TypeAlias

import numpy as np

from headrace import _native
from headrace._core.blobs import Blobs, bytes_of
from headrace._core.errors import RowError, blaming_column, blaming_rows
from headrace._core.memory import Array, Memory
from headrace._core.ragged import Ragged, concatenate, offsets_from, ragged_from
from headrace._core.schema import UNKNOWN, Feature, Schema, kind_of, no_rows
from headrace._core.sounds import SoundRow


class DeviceColumn(ABC):
    """Images that only a GPU will hold. The plan makes one only where nothing later looks at its values."""

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        raise NotImplementedError

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def __getitem__(self, rows: slice | Array) -> Self: ...

    def __iter__(self) -> NoReturn:
        raise TypeError("The host has no values of a column that the GPU renders.")

    @property
    @abstractmethod
    def shapes(self) -> Array:
        """A row for each image."""

    @property
    @abstractmethod
    def nbytes(self) -> int:
        """On the device."""


class LentArrays:
    """Arrays of one dtype and rank that lie in a cache's buffer. A row becomes a Python object only if asked for."""

    def __init__(self, blobs: Blobs, shapes: Array, dtype: np.dtype[Any]) -> None:
        self.blobs, self.shapes, self.dtype = blobs, shapes, dtype

    def __len__(self) -> int:
        return len(self.blobs)

    def __getitem__(self, rows: Any) -> Any:
        if isinstance(rows, int | np.integer):
            return self.blobs.view(int(rows)).view(self.dtype).reshape(self.shapes[rows])
        return LentArrays(self.blobs[rows], self.shapes[rows], self.dtype)

    def __iter__(self) -> Iterator[Array]:
        rows = zip(self.shapes.tolist(), self.blobs.starts.tolist(), strict=True)
        return (np.ndarray(shape, self.dtype, self.blobs.buffer, start) for shape, start in rows)

    @property
    def nbytes(self) -> int:
        return int(self.blobs.lengths.sum())


Column: TypeAlias = Array | Ragged | Blobs | DeviceColumn | LentArrays | list[Any]
Columns: TypeAlias = dict[str, Column]


class _Missing:
    def __repr__(self) -> str:
        return "MISSING"


MISSING = _Missing()
"""Stands for a column that only other samples of the chunk have, so that each batch is judged alone."""


def type_name(value: Any) -> str:
    """For a message about a value of a column, which may have a private class."""
    if value is MISSING:
        return "missing"
    return "ndarray" if isinstance(value, np.ndarray) else type(value).__name__


class RaggedRow(np.ndarray[Any, Any]):
    """A row of a `Ragged` that passed through a function. Its batch stays ragged, even if the rows agree."""


def is_numbers(value: Any) -> bool:
    return isinstance(value, np.ndarray | np.generic) and kind_of(value.dtype) in "biufc"


def as_numpy(value: Any) -> Any:
    """Turns Python numbers, lists of them, tensors and PIL images into NumPy. The rest stays as it is."""
    if isinstance(value, np.ndarray | np.generic | bytes | str):
        return value
    array_like = hasattr(value, "__array__") or hasattr(value, "__array_interface__")
    if not array_like and not isinstance(value, int | float | complex | list | tuple):
        return value
    try:
        array = np.asarray(value) if array_like else exact_array(value)
    except ValueError:  # Nested lists of different lengths.
        return value
    return array[()] if is_numbers(array) else value


def exact_array(values: Any) -> Array:
    """Like `np.asarray`, except that integers on both sides of 2**63 are not rounded to floats."""
    array = np.asarray(values)
    if array.dtype != np.float64 or not (array >= 2**63).any():
        return array
    objects = np.array(values, object)
    if not all(isinstance(value, int | np.integer) for value in objects.flat):
        return array
    return objects.astype(np.uint64) if array.min() >= 0 else objects


def detached(value: Any) -> Any:
    """A copy that shares nothing changeable with a value that users' code may keep or reuse."""
    if isinstance(value, np.ndarray):
        return value.copy()
    if isinstance(value, Ragged):
        return Ragged(detached(value.values), detached(value.offsets))
    if type(value) in (list, tuple, set):
        return type(value)(map(detached, value))
    if type(value) is dict:
        return {key: detached(item) for key, item in value.items()}
    return value.clone() if hasattr(value, "__dlpack__") and hasattr(value, "clone") else value


def have_one_layout(values: Sequence[Any]) -> bool:
    first = values[0]
    if type(first) is SoundRow or type(values[-1]) is SoundRow:  # One array would lose the rate of each.
        return False
    return all(
        is_numbers(v) and type(v) is not RaggedRow and v.shape == first.shape and v.dtype == first.dtype for v in values
    )


def column_from(values: Sequence[Any], memory: Memory, feature: Feature = UNKNOWN) -> Column:
    """Makes a column of one value per sample."""
    converted = []
    for row, value in enumerate(values):
        try:
            converted.append(no_rows(feature) if isinstance(value, list | tuple) and not value else as_numpy(value))
        except Exception as error:  # A lazy PIL image is decoded only here.
            raise RowError(row, error) from None
    if not have_one_layout(converted):
        return [v.astype(v.dtype.newbyteorder("=")) if is_numbers(v) and not v.dtype.isnative else v for v in converted]
    first = converted[0]
    rows = len(converted)
    column = memory.for_chance_shape(rows).column((rows, *first.shape), first.dtype.newbyteorder("="))
    for row, value in enumerate(converted):
        column[row] = value
    return column


def copy_of(values: Any, memory: Memory, feature: Feature = UNKNOWN) -> Column:
    """Makes a column of one that users' code returned, and may keep or reuse."""
    if is_numbers(values) or isinstance(values, Ragged):
        return take(values, np.arange(len(values)), memory)
    return column_from([detached(value) for value in values], memory, feature)


def columns_from(
    samples: Sequence[Mapping[str, Any]],
    memory: Memory,
    known: Schema,
    holds_objects: Callable[[str], bool] = lambda name: False,
) -> Columns:
    """Objects stay as they are, even if they look like numbers."""
    columns: Columns = {}
    for name in _all_names(samples):
        with blaming_column(name):
            values = [sample.get(name, MISSING) for sample in samples]
            columns[name] = values if holds_objects(name) else column_from(values, memory, known.get(name, UNKNOWN))
    return columns


def samples_from(columns: Columns, rows: int) -> list[dict[str, Any]]:
    samples: list[dict[str, Any]] = [{} for _ in range(rows)]
    for name, column in columns.items():
        for sample, value in zip(samples, column, strict=True):
            if value is not MISSING:
                sample[name] = np.asarray(value) if type(value) is RaggedRow else value
    return samples


def join(chunks: Sequence[Columns], sizes: Sequence[int], memory: Memory) -> Columns:
    """Puts chunks end to end, without a copy where they were written side by side."""
    if len(chunks) == 1:
        return chunks[0]
    sized = list(zip(chunks, sizes, strict=True))
    return {
        name: _join_column([chunk[name] if name in chunk else [MISSING] * size for chunk, size in sized], memory)
        for name in _all_names(chunks)
    }


def approximate_bytes(column: Any) -> int:
    if isinstance(column, list):
        return len(column) * max(map(approximate_bytes, column[:4]), default=0)
    if isinstance(column, bytes | str):
        return len(column)
    if isinstance(column, Blobs):
        return column.buffer.nbytes
    data = column.values if isinstance(column, Ragged) else column
    return getattr(data, "nbytes", 8)


def rows_by_group(groups: Array) -> tuple[Array, list[Array]]:
    """The rows in the order of their group numbers, and the same rows cut into groups."""
    order = groups.argsort(kind="stable")
    return order, np.split(order, np.flatnonzero(np.diff(groups[order])) + 1)


def in_groups(groups: Array, compute: Callable[[int, Array], Columns], memory: Memory) -> Columns:
    """Calls `compute(group, rows)` for each group number that the rows have, and puts the rows back in order."""
    order, parts = rows_by_group(groups)
    chunks = []
    for rows in parts:
        with blaming_rows(rows):
            chunks.append(compute(int(groups[rows[0]]), rows))
    grouped = join(chunks, [len(rows) for rows in parts], memory.private())
    back = order.argsort()
    return {name: take(column, back, memory) for name, column in grouped.items()}


def _all_names(mappings: Sequence[Mapping[str, Any]]) -> dict[str, None]:
    return dict.fromkeys(name for mapping in mappings for name in mapping)


def take(column: Column, rows: Array, memory: Memory) -> Column:
    """The given rows of a column. Numbers are copied."""
    if isinstance(column, Blobs | DeviceColumn | LentArrays):
        return column[rows]
    if isinstance(column, Ragged):
        return _take_ragged(column, rows)
    if isinstance(column, list):
        return [column[row] for row in rows.tolist()]
    taken = memory.column((len(rows), *column.shape[1:]), column.dtype.newbyteorder("="))
    if column.flags.c_contiguous and column.dtype.isnative:
        _native.gather_rows(bytes_of(column), rows, bytes_of(taken))
    else:
        taken[...] = column[rows]
    return taken


def _take_ragged(column: Ragged, rows: Array) -> Ragged:
    values = column.values
    if not (isinstance(values, np.ndarray) and is_numbers(values) and values.flags.c_contiguous and values.size):
        return ragged_from([column[row] for row in rows.tolist()])
    offsets = np.asarray(column.offsets, np.int64)
    step = values.nbytes // len(values)  # The bytes of one value.
    starts = offsets[rows]
    lengths = offsets[rows + 1] - starts
    taken = Ragged(np.empty((lengths.sum(), *values.shape[1:]), values.dtype), offsets_from(lengths))
    Blobs(bytes_of(values), starts * step, lengths * step).copy_to(taken.values)
    return taken


def _have_one_width(parts: list[Ragged]) -> bool:
    """The instance masks of two datasets may differ in size."""
    values = [part.values for part in parts if isinstance(part.values, np.ndarray) and part.values.ndim > 2]
    return len({each.shape[1:] for each in values}) <= 1


def _join_column(parts: list[Any], memory: Memory) -> Column:
    if all(isinstance(part, Blobs) for part in parts):
        return Blobs.concatenate(parts, memory)
    if isinstance(parts[0], DeviceColumn):
        return parts[0].joined(parts)
    if all(isinstance(part, Ragged) for part in parts) and _have_one_width(parts):
        return concatenate(parts)
    if not all(isinstance(part, np.ndarray) for part in parts) or not have_one_layout([p[0] for p in parts]):
        return [value for part in parts for value in part]
    whole = memory.reunite(parts)
    if whole is None:
        whole = memory.private().column((sum(map(len, parts)), *parts[0].shape[1:]), parts[0].dtype)
        np.concatenate(parts, out=whole)
    return whole
