"""Arrow's columns as ours. Structs are flattened, with `/` between the names."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute

from headrace._blobs import Blobs
from headrace._columns import Column
from headrace._memory import Array, Memory
from headrace._ragged import Ragged, offsets_from
from headrace._schema import Feature
from headrace._sources.source import NullValue

_OBJECT = Feature(object, None)


class Leaf(NamedTuple):
    path: tuple[str, ...]
    feature: Feature


def leaves_of(name: str, kind: Any, path: tuple[str, ...]) -> Iterator[tuple[str, Leaf]]:
    kind = _plain_type(kind)
    if not pa.types.is_struct(kind):
        yield name, Leaf(path, _feature(kind))
    elif {field.name for field in kind} == {"bytes", "path"}:  # How Hugging Face stores an image or a sound.
        yield name, Leaf((*path, "bytes"), Feature(bytes))
    else:
        for field in kind:
            yield from leaves_of(f"{name}/{field.name}", field.type, (*path, field.name))


def _plain_type(kind: Any) -> Any:
    kind = kind.storage_type if isinstance(kind, pa.BaseExtensionType) else kind
    return kind.value_type if pa.types.is_dictionary(kind) else kind


def _is_number(kind: Any) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)


def _is_list(kind: Any) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


def _feature(kind: Any) -> Feature:
    if _is_number(kind):
        return Feature(pa.array([], kind).to_numpy(zero_copy_only=False).dtype)
    if kind in (pa.string(), pa.large_string(), pa.string_view()):
        return Feature(str)
    if kind in (pa.binary(), pa.large_binary(), pa.binary_view()) or pa.types.is_fixed_size_binary(kind):
        return Feature(bytes)
    if _is_list(kind) and (inner := _feature(_plain_type(kind.value_type))).shape is not None:
        size = kind.list_size if pa.types.is_fixed_size_list(kind) and None not in inner.shape else None
        return Feature(inner.dtype, (size, *inner.shape))
    return _OBJECT


def leaf_array(table: Any, leaf: Leaf) -> Any:
    """One array, with offsets wide enough for any number of rows to be put together."""
    column = table.column(0)
    for name in leaf.path[1:]:
        column = pyarrow.compute.struct_field(column, [name])
    kind = _plain_type(column.type)
    if leaf.feature.shape == () and str(leaf.feature.dtype) in ("bytes", "str"):
        kind = pa.large_binary() if leaf.feature.dtype == "bytes" else pa.large_string()
    return column.cast(kind).combine_chunks()


def column_of(array: Any, feature: Feature, memory: Memory) -> Column:
    """A null float is NaN and a null list is empty. Text and objects may be None. Any other null is an error."""
    if isinstance(feature.dtype, np.dtype):
        numbers = _numbers(array, feature.shape or (), np.arange(len(array)))
        if isinstance(numbers, Ragged):
            return numbers
        column = memory.column(numbers.shape, feature.dtype)
        column[...] = numbers
        return column
    if feature != Feature(bytes):
        return array.to_pylist()
    if array.null_count:
        cause = "it is null. If it is a file of a Hugging Face data set, save that with its files embedded"
        raise NullValue(_nulls(array).argmax(), cause)
    _, offsets, data = array.buffers()
    bounds = np.frombuffer(offsets, np.int64)[array.offset :][: len(array) + 1]
    return Blobs(np.frombuffer(data or b"", np.uint8), bounds[:-1].copy(), np.diff(bounds))


def _nulls(array: Any) -> Array:
    return array.is_null().to_numpy(zero_copy_only=False)


def _numbers(array: Any, shape: tuple[int | None, ...], rows: Array) -> Any:
    """`rows` has the row of each value, for errors."""
    array = array.cast(_plain_type(array.type))
    may_be_null = shape[:1] == (None,) or pa.types.is_floating(array.type)
    if array.null_count and not may_be_null:
        cause = "it is null, which only floats, text and lists can be. Leave the column out, or pass on_error"
        raise NullValue(rows[_nulls(array).argmax()], cause)
    if not shape:
        return np.array(array.to_numpy(zero_copy_only=False))
    lengths = pyarrow.compute.list_value_length(array).fill_null(0).to_numpy()
    values = _numbers(array.flatten(), shape[1:], np.repeat(rows, lengths))
    return Ragged(values, offsets_from(lengths)) if shape[0] is None else values.reshape(len(array), *shape)
