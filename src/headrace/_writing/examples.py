"""Columns as the features of an Example, each in the plainest encoding that loses nothing. See docs/formats.md."""

import json
import threading
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from headrace._core.axes import PLANES
from headrace._core.blobs import Blobs
from headrace._core.columns import MISSING, Column, Columns, RaggedRow, is_numbers
from headrace._core.errors import RowError
from headrace._core.memory import HEAP, Array
from headrace._core.schema import Feature, Schema, Shape, common_feature, is_fixed, is_numeric, is_ragged
from headrace._core.sounds import refuse_own_rates
from headrace._ops.decode_tensor import TENSOR_CODES
from headrace._order.request import Request
from headrace._plan.stages import Stage
from headrace._sample_cache.values import native_bytes, value_bytes
from headrace._writing import wire
from headrace._writing.wire import Pieces

RECORD = "record"
_BYTES_LIST, _FLOAT_LIST, _INT64_LIST = 1, 2, 3
_TENSOR_SHAPE, _TENSOR_CONTENT = 2, 4
# Grouping costs a copy, which a few large columns would not earn back.
_FEWEST_GROUPED_COLUMNS = 8


def _encoding(name: str, feature: Feature, is_declared: bool) -> str:
    """The shape of a column that is not declared has been seen in only a few samples."""
    if feature.dtype is None:
        raise TypeError(f"The column {name!r} varies in dtype or rank. Declare it with map(fn, features=...).")
    shape = feature.shape
    is_listable = shape is not None and (len(shape) < 2 or (is_declared and (is_fixed(feature) or is_ragged(feature))))
    if not is_numeric(feature):
        return "list" if str(feature.dtype) != "object" and is_listable else "json"
    if feature.dtype == np.uint8 and shape and is_declared and is_fixed(feature) and 0 not in shape:
        return "raw"
    is_exact = feature.dtype.kind in "biu" or feature.dtype in (np.float16, np.float32)
    if is_exact and is_listable and 0 not in (shape or ()):
        return "list"
    is_always_one_size = shape is not None and is_fixed(feature) and (is_declared or not shape)
    return "raw" if is_always_one_size and 0 not in (shape or ()) else "tensor"


class Serialize(Stage):
    """Replaces each sample by its framed record, and notes the shapes that it has seen."""

    def __init__(self, observed: Schema, declared: Schema, nested: set[str]) -> None:
        """`nested` names the columns whose samples are a `Ragged` or a list of arrays."""
        self._features, self._lock = dict(observed), threading.Lock()
        self._declared = {name for name, feature in observed.items() if declared.get(name) == feature}
        self._encodings = {
            name: "json" if name in nested else _encoding(name, feature, name in self._declared)
            for name, feature in observed.items()
        }
        self._groups = _grouped(observed, self._encodings)

    def described(self) -> dict[str, Any]:
        columns: dict[str, Any] = {}
        for name, feature in self._features.items():
            columns[name] = {
                "dtype": str(feature.dtype),
                "shape": feature.shape,
                "channels_first": feature.channels_first,
                "encoding": self._encodings[name],
            }
            if feature.axes not in (None, PLANES):
                columns[name]["axes"] = feature.axes
            if isinstance(feature.sample_rate, int):
                columns[name]["sample_rate"] = feature.sample_rate
        return columns

    def output(self, schema: Schema | None) -> Schema:
        return {RECORD: Feature(bytes)}

    def __str__(self) -> str:
        return "serialize"

    def run(self, columns: Columns, schema: Schema | None, request: Request) -> Columns:
        if columns.keys() != self._features.keys():
            raise ValueError(f"Every sample needs the columns {list(self._features)}, but some have {list(columns)}.")
        refuse_own_rates(columns, "write_tfrecord")
        groups = [wire.Features(names, self._messages_of(names, columns)) for names in self._groups]
        return {RECORD: wire.records(list(self._encodings), groups)}

    def _messages_of(self, names: list[str], columns: Columns) -> Pieces:
        rows = len(columns[names[0]])
        try:
            return self._feature_messages(names, _end_to_end([columns[name] for name in names]))
        except RowError as error:
            column, row = divmod(error.row, rows)
            raise RowError(row, error.cause, names[column]) from None

    def _feature_messages(self, names: list[str], column: Column) -> Pieces:
        """`column` holds the rows of all these columns."""
        if isinstance(column, list) and any(lacking := [value is MISSING for value in column]):
            raise RowError(lacking.index(True), "the sample lacks this column. Fill it in with map, or drop it")
        feature, encoding = self._features[names[0]], self._encodings[names[0]]
        if encoding == "json":
            return _one_bytes_value([Blobs.of([_json(row, value) for row, value in enumerate(column)])])
        if not is_numeric(feature):
            return self._strings(names, column)
        shapes, values = _flattened(column, feature)
        self._note(names, shapes)
        counts = shapes.prod(axis=1)
        if encoding == "list" and feature.dtype.kind != "f":
            return wire.field(_INT64_LIST, wire.field(1, [wire.by_row(wire.varints(values), counts)]))
        values = values.astype(np.float32) if encoding == "list" else values
        content = [Blobs.end_to_end(native_bytes(values), counts * values.itemsize)]
        if encoding == "list":
            return wire.field(_FLOAT_LIST, wire.field(1, content))
        return _one_bytes_value(content if encoding == "raw" else _tensor(feature, shapes, content))

    def _strings(self, names: list[str], column: Column) -> Pieces:
        feature = self._features[names[0]]
        if isinstance(column, Blobs) and feature == Feature(bytes):
            return _one_bytes_value([column])
        kind = bytes if feature.dtype == "bytes" else str
        rows = []
        for row, value in enumerate(column):
            array = np.array(value, object)
            has_other_rank = array.size and array.ndim != len(feature.shape or ())
            if has_other_rank or not all(isinstance(item, kind) for item in array.flat):
                raise RowError(row, f"{value!r:.60} does not fit {feature}")
            rows.append(array)
        self._note(names, np.array([_shape_of(array, feature) for array in rows], np.int64))
        values = [v if kind is bytes else v.encode(errors="surrogateescape") for array in rows for v in array.flat]
        listed = wire.joined(wire.field(1, [Blobs.of(values)])) if values else Blobs.of([])
        return wire.field(_BYTES_LIST, [wire.by_row(listed, np.array([array.size for array in rows]))])

    def _note(self, names: list[str], shapes: Array) -> None:
        """`shapes` has a row for each value of these columns."""
        by_column = shapes.reshape(len(names), len(shapes) // len(names), shapes.shape[1])
        firsts = by_column[:, 0]
        are_equal = (by_column == firsts[:, None]).all(axis=1)
        seen = firsts.astype(object)
        seen[~are_equal] = None
        for name, sizes in zip(names, seen.tolist(), strict=True):
            if tuple(sizes) != self._features[name].shape:
                self._widen(name, tuple(sizes))

    def _widen(self, name: str, seen: Shape) -> None:
        with self._lock:
            feature = self._features[name]
            wider = common_feature(feature, replace(feature, shape=seen))
            if wider is None or (name in self._declared and wider.shape != feature.shape):
                raise ValueError(f"The column {name!r} is {feature}, but a sample has the shape {seen}.")
            self._features[name] = wider


def _grouped(features: Schema, encodings: dict[str, str]) -> list[list[str]]:
    """Encoding takes dozens of NumPy calls however few the rows are, so a wide table's alike columns share them."""
    alike: dict[object, list[str]] = {}
    for name, feature in features.items():
        is_flat = feature.shape is not None and len(feature.shape) < 2
        kind = (encodings[name], str(feature.dtype), feature.shape) if is_flat else name
        alike.setdefault(kind, []).append(name)
    groups = []
    for names in alike.values():
        groups += [names] if len(names) >= _FEWEST_GROUPED_COLUMNS else [[name] for name in names]
    return groups


def _end_to_end(columns: list[Any]) -> Column:
    first = columns[0]
    if len(columns) == 1:
        return first
    if all(isinstance(column, Blobs) for column in columns):
        return Blobs.concatenate(columns, HEAP)
    are_arrays = all(isinstance(column, np.ndarray) for column in columns)
    if are_arrays and all(column.dtype == first.dtype and column.shape == first.shape for column in columns):
        return np.concatenate(columns)
    return [value for column in columns for value in column]


def _shape_of(array: Array, feature: Feature) -> tuple[int, ...]:
    """An empty list has no rank of its own."""
    shape = feature.shape or ()
    return (0, *(size or 0 for size in shape[1:])) if array.shape == (0,) and len(shape) > 1 else array.shape


def _flattened(column: Any, feature: Feature) -> tuple[Array, Array]:
    """Each row's shape, and all values end to end."""
    if is_numbers(column) and column.dtype == feature.dtype and column[0].shape != (0,):
        return np.broadcast_to(np.array(column.shape[1:], np.int64), (len(column), column.ndim - 1)), column.reshape(-1)
    rows = list(_checked_rows(column, feature))
    shapes = np.array([_shape_of(row, feature) for row in rows], np.int64)
    return shapes, np.concatenate([row.reshape(-1).astype(feature.dtype) for row in rows])


def _checked_rows(column: Any, feature: Feature) -> Iterator[Array]:
    for row, value in enumerate(column):
        if not is_numbers(value):
            raise RowError(row, f"{value!r:.60} does not fit {feature}")
        if value.shape != (0,) and (value.dtype != feature.dtype or value.ndim != len(feature.shape or ())):
            raise RowError(row, f"it is {value.dtype} of shape {value.shape}, which does not fit {feature}")
        yield value.view(np.ndarray) if type(value) is RaggedRow else value


def _one_bytes_value(content: Pieces) -> Pieces:
    return wire.field(_BYTES_LIST, wire.field(1, content))


def _tensor(feature: Feature, shapes: Array, content: Pieces) -> Pieces:
    """As `tf.io.serialize_tensor` writes it."""
    rows, first_varint = len(shapes), b"\x08"
    sizes = [wire.field(2, [wire.constant(first_varint, rows), wire.varints(axis)]) for axis in shapes.T]
    shape = wire.field(_TENSOR_SHAPE, [wire.constant(b"", rows), *(piece for size in sizes for piece in size)])
    dtype = wire.constant(first_varint + bytes([TENSOR_CODES[feature.dtype.name]]), rows)
    return [dtype, *shape, *wire.field(_TENSOR_CONTENT, content)]


def _json(row: int, value: Any) -> bytes:
    """Plain JSON if that gives the value back. Otherwise a line of JSON that describes raw parts after it."""
    with suppress(TypeError, ValueError):
        if repr(json.loads(text := json.dumps(value))) == repr(value):
            return text.encode()
    try:
        return value_bytes(value)
    except TypeError as error:
        raise RowError(row, f"it cannot be written: {error}. Convert it, or leave the column out") from None
