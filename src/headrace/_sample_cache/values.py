"""Any one value as bytes, for what does not fit a plain column: JSON that describes it, then its raw parts."""

import datetime
import json
import os
from collections import OrderedDict, defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from headrace._core.blobs import bytes_of
from headrace._core.columns import MISSING, RaggedRow, is_numbers
from headrace._core.memory import Array
from headrace._core.ragged import Ragged
from headrace._core.schema import as_dtype

_DATES: dict[str, Any] = {"date": datetime.date, "time": datetime.time, "datetime": datetime.datetime}
_SEQUENCES = {"list": list, "tuple": tuple}


def value_bytes(value: Any) -> bytes:
    raw = bytearray()

    def span(data: Any) -> list[int]:
        raw.extend(data)
        return [len(raw) - len(data), len(raw)]

    def describe(value: Any) -> list[Any]:
        if is_numbers(value):
            return [_kind_of_numbers(value), value.dtype.name, value.shape, *span(native_bytes(value).data)]
        if value is None or isinstance(value, bool | int | float | str):
            return ["plain", value]
        if isinstance(value, bytes | bytearray):
            return ["bytes", *span(value)]
        if isinstance(value, list | tuple):
            return ["list" if isinstance(value, list) else "tuple", *map(describe, value)]
        if isinstance(value, np.ndarray) and value.dtype.kind in "SU":
            return ["strings", describe(value.tolist())]
        if type(value) in (dict, OrderedDict, defaultdict):
            return ["dict", *map(describe, value.items())]
        if isinstance(value, Ragged):
            return ["ragged", describe(value.values), describe(value.offsets)]
        if isinstance(value, Path):
            return ["path", os.fspath(value)]
        if type(value) in _DATES.values():
            return [type(value).__name__, value.isoformat()]
        if value is MISSING:
            return ["missing"]
        raise TypeError(f"it holds {type(value).__name__}, and only numbers, text, and lists or dicts of them are kept")

    return json.dumps(describe(value), separators=(",", ":")).encode() + b"\n" + raw


def _kind_of_numbers(value: Any) -> str:
    if type(value) is RaggedRow:
        return "row"
    return "array" if isinstance(value, np.ndarray) else "number"


def value_from(data: bytes) -> Any:
    text, _, raw = data.partition(b"\n")

    def build(description: list[Any]) -> Any:
        kind, *parts = description
        if kind in ("row", "array", "number"):
            dtype, shape, start, stop = parts
            array = np.frombuffer(raw[start:stop], as_dtype(dtype)).reshape(shape).copy()
            if kind == "row":
                return array.view(RaggedRow)
            return array if kind == "array" else array[()]
        if kind in _SEQUENCES:
            return _SEQUENCES[kind](map(build, parts))
        if kind == "dict":
            return dict(map(build, parts))
        if kind in _DATES:
            return _DATES[kind].fromisoformat(parts[0])
        if kind == "strings":
            return np.array(build(parts[0]))
        if kind == "ragged":
            return Ragged(*map(build, parts))
        if kind == "bytes":
            return raw[parts[0] : parts[1]]
        if kind == "path":
            return Path(parts[0])
        return parts[0] if kind == "plain" else MISSING

    return build(json.loads(text))


def native_bytes(numbers: Any) -> Array:
    return bytes_of(np.ascontiguousarray(numbers, numbers.dtype.newbyteorder("=")))
