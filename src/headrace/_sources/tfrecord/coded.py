"""Columns that take more than parsing, because an Example has no shapes and only three types."""

import json
import math
import zlib
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from headrace._core.blobs import Blobs
from headrace._core.columns import Column, Columns, column_from
from headrace._core.errors import RowError, blaming_column
from headrace._core.schema import Feature, Schema, is_numeric, kind_of
from headrace._ops import op_traits
from headrace._ops.decode_raw import DecodeRaw
from headrace._ops.decode_tensor import DecodeTensor
from headrace._ops.op import BuiltInOp
from headrace._order.request import Request
from headrace._sample_cache.values import value_from
from headrace._sources.shapes import is_within_limits
from headrace._sources.tfrecord.examples import ExampleParser


class Coded(NamedTuple):
    feature: Feature
    stored: Schema
    """The features of the Example that hold it."""
    decode: Callable[..., Column] | None = None
    """Takes the request, and a column for each stored feature."""
    raw: DecodeRaw | None = None
    """The op, if that is all that `decode` does."""
    escapes_text: bool = False
    """Whether its writer allows any bytes in text. Those that are not UTF-8 then become surrogate escapes."""


def plain(name: str, feature: Feature) -> Coded:
    return Coded(feature, {name: feature})


def by_op(op: BuiltInOp, request: Request, column: Column) -> Column:
    return op_traits.applied_to(op, column, request)


def by_row(function: Callable[..., Any], request: Request, *columns: Column) -> Column:
    return column_from(_each_row(function, *columns), request.memory)


def _each_row(function: Callable[..., Any], *columns: Column) -> list[Any]:
    values = []
    for row, parts in enumerate(zip(*columns, strict=True)):
        try:
            values.append(function(*parts))
        except (ValueError, TypeError, LookupError, zlib.error, RecursionError) as error:
            raise RowError(row, str(error)) from None
    return values


def from_sidecar(name: str, described: Mapping[str, Any]) -> Coded:
    """The encodings are listed in docs/formats.md."""
    feature = Feature(
        described["dtype"],
        described["shape"],
        channels_first=described["channels_first"],
        axes=described.get("axes"),
        sample_rate=described.get("sample_rate"),
    )
    encoding = described["encoding"]
    if encoding in ("list", "raw") and not is_within_limits(feature.shape, 1):  # type: ignore[arg-type]
        raise ValueError(f"The shape of {name!r} is above the limit.")
    if feature.dtype is None or (is_numeric(feature) and kind_of(feature.dtype) not in "biufc" and encoding != "json"):
        raise ValueError(f"{name!r} has no dtype that can be read.")
    if encoding == "list":
        return Coded(feature, {name: Feature(feature.dtype, feature.shape)}, escapes_text=True)
    if encoding == "raw":
        op = DecodeRaw(feature.dtype, feature.shape)
        return Coded(feature, {name: Feature(bytes)}, partial(by_op, op), op)
    decoders: dict[str, Callable[[], Callable[..., Column]]] = {
        "tensor": lambda: partial(_from_tensors, feature),
        "json": lambda: _from_json,
    }
    return Coded(feature, {name: Feature(bytes)}, decoders[encoding]())


def _from_tensors(feature: Feature, request: Request, column: Column) -> Column:
    tensors: Any = by_op(DecodeTensor(), request, column)
    if str(feature.dtype) != "bfloat16":
        return tensors
    return column_from([tensor.astype(feature.dtype) for tensor in tensors], request.memory)  # They were widened.


def _from_json(request: Request, column: Any) -> Column:
    return _each_row(lambda data: value_from(data) if b"\n" in data else json.loads(data), column)


def shaped(values: Any, shape: Sequence[int | None]) -> Any:
    """Works out one unknown size, even if there are no values."""
    known = math.prod(size for size in shape if size is not None)
    return values.reshape([values.size // max(known, 1) if size is None else size for size in shape])


class CodedParser:
    def __init__(self, columns: Mapping[str, Coded], inferred: bool = False) -> None:
        self.columns, self.schema = columns, {name: coded.feature for name, coded in columns.items()}
        self._is_plain = all(coded.decode is None for coded in columns.values())
        stored = {key: feature for coded in columns.values() for key, feature in coded.stored.items()}
        escaped = {key for coded in columns.values() if coded.escapes_text for key in coded.stored}
        self.examples = ExampleParser(stored, inferred, escaped)

    def parse(self, records: Blobs, columns: Sequence[str], request: Request) -> Columns:
        if self._is_plain:
            return self.examples.parse(records, columns, request.memory)
        keys = [key for name in columns for key in self.columns[name].stored]
        stored, parsed = self.examples.parse(records, keys, request.memory), {}
        for name in columns:
            coded = self.columns[name]
            with blaming_column(name):
                parsed[name] = coded.decode(request, *map(stored.get, coded.stored)) if coded.decode else stored[name]
        return parsed
