"""Makes the values that users get from the bytes of samples. An empty sample is how Deep Lake stores None."""

import base64
import json
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from headrace._core.blobs import Blobs
from headrace._core.columns import Column
from headrace._core.errors import RowError
from headrace._core.memory import Array, Memory
from headrace._core.ragged import Ragged, offsets_from
from headrace._core.schema import Feature, Shape, fits, is_fixed, is_ragged
from headrace._sources.deeplake.headers import NO_AXIS


def each_row(function: Callable[..., Any], *columns: Any) -> list[Any]:
    values = []
    try:
        for arguments in zip(*columns, strict=True):
            values.append(function(*arguments))
    except ValueError as error:
        raise RowError(len(values), str(error)) from None
    return values


def text_of(content: bytes) -> str:
    try:
        return content.decode()
    except UnicodeDecodeError as error:
        raise ValueError(f"it is not valid UTF-8: {error}") from None


def json_of(content: bytes) -> Any:
    if not content:
        return None
    try:
        return json.loads(content, object_hook=_restored if b"_hub_custom_type" in content else None)
    except (ValueError, RecursionError, KeyError, TypeError, SyntaxError, OverflowError) as error:
        raise ValueError(f"it is not valid JSON: {error}") from None


def _restored(value: dict[str, Any]) -> Any:
    """Deep Lake 3 wraps arrays, bytes and encoded files that lie within JSON."""
    kind = value.get("_hub_custom_type")
    if kind in ("bytes", "Sample"):
        return base64.b64decode(value["data"])
    if kind == "ndarray":  # NumPy refuses to make objects from a buffer.
        return np.frombuffer(base64.b64decode(value["data"]), str(value["dtype"])).reshape(value["shape"]).copy()
    return value


def polygons_of(content: bytes, shape: Array, dtype: np.dtype[Any]) -> list[Array]:
    """The count of polygons, the count of each one's points, and then all points."""
    if not content:
        return []
    count = int.from_bytes(content[:2], "little")
    coordinates = int(shape[shape != NO_AXIS][-1:].sum())
    try:
        lengths = np.frombuffer(content, "<u2", count, 2)
        points = np.frombuffer(content[2 + 2 * count :], dtype).reshape(int(lengths.sum()), coordinates)
    except ValueError:
        raise ValueError("its polygons do not have the points that it counts") from None
    return np.split(points.copy(), lengths.cumsum()[:-1]) if count else []


def arrays_of(contents: Blobs, shapes: Array | None, feature: Feature, memory: Memory) -> Column:
    """`shapes` has a row for each sample, unless the feature's shape is fixed."""
    if shapes is None:
        return _fixed_arrays(contents, feature, memory)
    item_bytes = feature.dtype.itemsize
    sizes = np.where(shapes == NO_AXIS, 1, shapes).prod(axis=1, dtype=float) * item_bytes
    _require_sizes(contents.lengths, sizes)

    if is_ragged(feature) and feature.shape:
        inner: Any = feature.shape[1:]
        are_empty = contents.lengths == 0
        if (are_empty | ((shapes[:, 0] != NO_AXIS) & (shapes[:, 1:] == inner).all(axis=1))).all():
            lengths = np.where(are_empty, 0, shapes[:, 0])
            values = contents.copy_to(np.empty((int(lengths.sum()), *inner), feature.dtype))
            return Ragged(values, offsets_from(lengths))
    elif contents.lengths.all() and (shapes == shapes[0]).all():
        shape = each_row(_fitted, shapes[:1].tolist(), [feature.shape])[0]
        rows = len(contents)
        return contents.copy_to(memory.for_chance_shape(rows).column((rows, *shape), feature.dtype))

    def array_of(content: bytes, shape: list[int]) -> Array:
        if not content:
            return _empty(shape, feature)
        return np.frombuffer(content, feature.dtype).reshape(_fitted(shape, feature.shape)).copy()

    return each_row(array_of, contents.tolist(), shapes.tolist())


def _fixed_arrays(contents: Blobs, feature: Feature, memory: Memory) -> Column:
    """A missing float is NaN, and any other missing value is None."""
    assert is_fixed(feature)
    shape: Any = feature.shape
    size = math.prod(shape) * feature.dtype.itemsize
    _require_sizes(contents.lengths, size)
    are_present = contents.lengths == size
    if are_present.all():
        return contents.copy_to(memory.column((len(contents), *shape), feature.dtype))
    present = contents.copy_to(np.empty((int(are_present.sum()), *shape), feature.dtype))
    if feature.dtype.kind == "f" and not shape:
        numbers = np.full(len(contents), np.nan, feature.dtype)
        numbers[are_present] = present
        return numbers
    values = iter(present)
    return [next(values) if is_present else None for is_present in are_present.tolist()]


def _require_sizes(lengths: Array, sizes: Array | int) -> None:
    are_wrong = (lengths != sizes) & (lengths != 0)
    if are_wrong.any():
        row = int(are_wrong.argmax())
        raise RowError(row, f"it has {lengths[row]:,} bytes, which do not fit its shape")


def _fitted(stored: list[int], declared: Shape | None) -> tuple[int, ...]:
    """A grey image may lack its axis of channels, and a single box the axis that counts boxes."""
    shape = tuple(size for size in stored if size != NO_AXIS)
    for candidate in (shape, (*shape, 1), (1, *shape)):
        if fits(candidate, declared):
            return candidate
    raise ValueError(f"it has the shape {shape}, which does not fit its column's {declared}")


def _empty(stored: list[int], feature: Feature) -> Array:
    shape = tuple(size for size in stored if size != NO_AXIS)
    if 0 not in shape or math.prod(filter(None, shape)) >= 2**31 or not fits(shape, feature.shape):
        shape = tuple(size or 0 for size in feature.shape or (0,))
    return np.empty(shape, feature.dtype)


def widened(column: Column, memory: Memory) -> Column:
    """The same integers as int64."""
    if isinstance(column, list):
        return each_row(lambda value: None if value is None else _as_int64(value), column)
    if isinstance(column, Ragged):
        if column.values.dtype == np.uint64:
            each_row(_as_int64, column)
        return Ragged(column.values.astype(np.int64), column.offsets)
    assert isinstance(column, np.ndarray)
    if column.dtype == np.uint64 and column.max(initial=0) >= 2**63:
        each_row(_as_int64, column)
    wide = memory.column(column.shape, np.int64)
    wide[...] = column
    return wide


def _as_int64(numbers: Array) -> Array:
    if numbers.dtype == np.uint64 and numbers.max(initial=0) >= 2**63:
        raise ValueError(f"the label {numbers.max()} does not fit int64")
    return numbers.astype(np.int64)
