"""Arrow's arrays as our columns."""

import math
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute

from headrace._core.blobs import Blobs
from headrace._core.columns import Column
from headrace._core.errors import RowError
from headrace._core.memory import Array, Memory
from headrace._core.ragged import Ragged, offsets_from
from headrace._core.schema import Feature, Shape, is_numeric
from headrace._sources.parquet.leaves import OBJECT, Leaf, is_list, plain_type, without_views
from headrace._sources.source import NullValue


def leaf_array(table: Any, leaf: Leaf) -> Any:
    """One array. It has the leaf's type, so that those of all files can be put together, unless it holds objects."""
    column = table.column(0)
    for name in leaf.path[1:]:
        column = pyarrow.compute.struct_field(column, [name])
    kind = plain_type(column.type) if leaf.feature == OBJECT else leaf.kind
    kind = without_views(kind)
    if column.num_chunks == 1:
        return _as_type(column.chunk(0), kind)
    return column.cast(kind).combine_chunks()


def _as_type(array: Any, kind: Any) -> Any:
    """Lists are always cast, as two that compare equal may name their items differently."""
    return array if array.type == kind and not pa.types.is_nested(kind) else array.cast(kind)


def column_of(array: Any, leaf: Leaf, memory: Memory) -> Column:
    """A null float is NaN and a null list is empty. A single number of another kind, or text, is None.

    Any other null is an error.
    """
    feature = leaf.feature
    if is_numeric(feature):
        return _column_of_numbers(array, leaf, memory)
    if feature != Feature(bytes):
        return objects_of(array)
    if array.null_count:
        cause = "it is null. If it is a file of a Hugging Face data set, save that with its files embedded"
        raise NullValue(_nulls(array).argmax(), cause)
    _, offsets, data = _as_type(array, pa.large_binary()).buffers()
    bounds = np.frombuffer(offsets, np.int64)[array.offset :][: len(array) + 1]
    return Blobs(np.frombuffer(data or b"", np.uint8), bounds[:-1].copy(), np.diff(bounds))


def objects_of(array: Any) -> list[Any]:
    try:
        return array.to_pylist()
    except (OverflowError, ValueError):
        return [_object_at(array, row) for row in range(len(array))]


def _object_at(array: Any, row: int) -> Any:
    """A time that Python cannot hold, such as one after the year 9999, is given as NumPy's, in UTC."""
    try:
        return array[row].as_py()
    except (OverflowError, ValueError) as error:
        if not (pa.types.is_timestamp(array.type) or pa.types.is_date(array.type) or pa.types.is_duration(array.type)):
            raise RowError(row, f"it cannot be made a Python value ({error})") from None
        return array.slice(row, 1).to_numpy(zero_copy_only=False)[0]


def _column_of_numbers(array: Any, leaf: Leaf, memory: Memory) -> Column:
    feature = leaf.feature
    if array.null_count and feature.shape == () and feature.dtype.kind != "f":
        return [None if value is None else feature.dtype.type(value) for value in array.to_pylist()]
    stored_numbers = _numbers(array, _stored_shape(leaf), np.arange(len(array)))
    numbers = _permuted(stored_numbers, leaf.permutation)
    if isinstance(numbers, Ragged):
        return numbers
    column = memory.column(numbers.shape, feature.dtype)
    column[...] = numbers
    return column


def _stored_shape(leaf: Leaf) -> Shape:
    """The axes of a tensor may be stored in another order. Those of the lists around it come first."""
    shape = leaf.feature.shape or ()
    stored_shape = list(shape)
    outer_axes = len(shape) - len(leaf.permutation)
    for axis, stored_axis in enumerate(leaf.permutation):
        stored_shape[outer_axes + stored_axis] = shape[outer_axes + axis]
    return tuple(stored_shape)


def _permuted(numbers: Any, permutation: tuple[int, ...]) -> Any:
    if not permutation:
        return numbers
    if isinstance(numbers, Ragged):
        return Ragged(_permuted(numbers.values, permutation), numbers.offsets)
    outer = numbers.ndim - len(permutation)
    return np.ascontiguousarray(numbers.transpose(*range(outer), *(outer + axis for axis in permutation)))


def _nulls(array: Any) -> Array:
    return array.is_null().to_numpy(zero_copy_only=False)


def _numbers(array: Any, shape: Shape, rows: Array) -> Any:
    """`rows` has the row of each value, for errors."""
    array = _as_type(array, plain_type(array.type))
    may_be_null = shape[:1] == (None,) or pa.types.is_floating(array.type)
    if array.null_count and not may_be_null:
        cause = "it is null or holds a null, which its array cannot. Leave the column out, or pass on_error"
        raise NullValue(rows[_nulls(array).argmax()], cause)
    if not is_list(array.type):
        return np.array(array.to_numpy(zero_copy_only=False))
    lengths = pyarrow.compute.list_value_length(array).fill_null(0).to_numpy()
    if shape[:1] == (None,):
        return Ragged(_numbers(array.flatten(), shape[1:], np.repeat(rows, lengths)), offsets_from(lengths))
    # The innermost list holds all the axes that are left, which for a flat tensor are several.
    is_innermost = not is_list(plain_type(array.type.value_type))
    expected = math.prod(shape) if is_innermost else shape[0]  # type: ignore[arg-type]
    if (differs := lengths != expected).any():
        cause = f"a list in it has {lengths[differs.argmax()]} values, and its shape needs {expected}"
        raise RowError(rows[differs.argmax()], cause)
    values = _numbers(array.flatten(), () if is_innermost else shape[1:], np.repeat(rows, lengths))
    return values.reshape(len(array), *shape)
