"""LitData's serializers, as fields."""

import json
import struct
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from headrace._core.blobs import Blobs
from headrace._core.columns import Column
from headrace._core.memory import Array, Memory
from headrace._core.ragged import ragged_from
from headrace._core.schema import Feature, as_dtype
from headrace._sources.chunked import fields
from headrace._sources.chunked.fields import ArrayHeader, Field
from headrace._sources.shapes import MAX_RANK

# By their numbers in LitData. torch has two names for most of its dtypes.
_TORCH_DTYPES = (
    *("float32", "float32", "float64", "float64", "complex64", "complex64", "complex128", "complex128"),
    *("float16", "float16", "bfloat16", "uint8", "int8", "int16", "int16", "int32", "int32", "int64", "int64"),
    *("bool", "uint16"),
)
_NUMPY_DTYPES = (
    *("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64", "float16", "float32", "float64"),
    *("complex64", "complex128", "bool"),
)
_VECTOR_DTYPES = {"no_header_tensor": _TORCH_DTYPES, "no_header_numpy": _NUMPY_DTYPES}
_FILES = ("bytes", "jpeg", "image", "video", "audio", "tiff", "tifffile", "nifti", "mesh", "pdf", "file")
_LISTED_NUMBERS = {"int": np.dtype("int64"), "float": np.dtype("float64"), "bool": np.dtype(bool)}


def _array_header(byte_order: str, dtypes: tuple[str, ...], value: bytes) -> ArrayHeader:
    """The number of the dtype, the rank and the sizes."""
    code, rank = struct.unpack_from(f"{byte_order}II", value)
    if code >= len(dtypes):
        raise ValueError(f"its dtype has the number {code}, which is not that of plain numbers")
    if rank > MAX_RANK:
        raise ValueError(f"it has {rank:,} axes, and the limit is {MAX_RANK}")
    shape = struct.unpack_from(f"{byte_order}{rank}I", value, 8)
    return ArrayHeader(as_dtype(dtypes[code]), shape, 8 + 4 * rank)


class _NestedReader:
    """LitData's own encoding of JSON values, in which a byte says what follows."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self.position = 0

    def _take(self, count: int) -> bytes:
        start = self.position
        self.position += count
        if self.position > len(self._data):
            raise ValueError("its bytes are cut short or damaged")
        return self._data[start : self.position]

    def _count(self) -> int:
        return int.from_bytes(self._take(4), "little")

    def _text(self) -> str:
        return self._take(self._count()).decode()

    def _json(self) -> Any:
        return json.loads(self._take(self._count()))

    def _texts(self) -> list[str]:
        return [self._text() for _ in range(self._count())]

    def _numbers(self, dtype: str) -> list[Any]:
        return np.frombuffer(self._take(8 * self._count()), dtype).tolist()

    def _booleans(self) -> list[bool]:
        return [bool(byte) for byte in self._take(self._count())]

    def _dict(self) -> dict[str, Any]:
        return {self._text(): self.value() for _ in range(self._count())}

    def _dicts(self) -> list[dict[str, Any]]:
        count = self._count()
        keys = self._texts()
        if not keys:  # Or the rows would take no bytes, however many they are.
            raise ValueError("a list of dicts in it has no keys")
        return [{key: self.value() for key in keys} for _ in range(count)]

    def value(self) -> Any:
        match self._take(1)[0]:
            case 0:
                return self._json()
            case 1:
                return self._texts()
            case 2:
                return self._numbers("<i8")
            case 3:
                return self._numbers("<f8")
            case 4:
                return self._booleans()
            case 5:
                return self._dict()
            case 6:
                return self._dicts()
            case 7 | 17:
                return self._text()
            case 8 | 18:
                return int.from_bytes(self._take(8), "little", signed=True)
            case 9 | 19:
                return struct.unpack("<d", self._take(8))[0]
            case 10 | 20:
                return bool(self._take(1)[0])
            case 11 | 16:
                return None
            case tag:
                raise ValueError(f"a value in it has the unknown tag {tag}")


def nested_value(data: bytes) -> Any:
    if data[0] > ord(" "):  # Earlier versions wrote JSON as text.
        return json.loads(data)
    reader = _NestedReader(data)
    value = reader.value()
    if reader.position < len(data):
        raise ValueError("bytes follow the end of its value")
    return value


def _listed_numbers(dtype: np.dtype[Any], data: bytes) -> Array:
    numbers = np.array(nested_value(data))
    if numbers.ndim != 1 or (numbers.size and numbers.dtype != dtype):
        raise ValueError(f"it is not a list of {dtype} values, as index.json says it is")
    return numbers.astype(dtype, copy=False)


def _ragged(parse: Callable[[bytes], Array], values: Blobs, memory: Memory) -> Column:
    return ragged_from(fields.each_value(parse, values))


_FIELDS = {
    **dict.fromkeys(_FILES, fields.BYTES),
    "str": fields.TEXT,
    "text": fields.TEXT,
    "bool": fields.BOOLEAN,
    "int": fields.fixed("int64"),
    "float": fields.fixed("float64"),
    "pil": fields.RAW_IMAGE,
    "jpeg_array": fields.image_lists(),
    "numpy": fields.arrays(partial(_array_header, "<", _NUMPY_DTYPES)),
    "tensor": fields.arrays(partial(_array_header, ">", _TORCH_DTYPES)),
    "json": fields.parsed_by(nested_value, fields.OBJECT),
    "pickle": fields.PICKLED,
    "graph": fields.PICKLED,  # Its structure is a pickle, even where its tensors are not.
}


def vector_dtype(serializer: str) -> np.dtype[Any] | None:
    """If it is that of arrays of plain numbers with one axis, as in `no_header_tensor:18`."""
    kind, _, code = serializer.partition(":")
    dtypes = _VECTOR_DTYPES.get(kind, ())
    return as_dtype(dtypes[int(code)]) if dtypes and 0 <= int(code) < len(dtypes) else None


def field_of(serializer: str, described: Any) -> Field:
    """`described` is what the index's `types` say of the field, or None."""
    if (dtype := vector_dtype(serializer)) is not None:
        return fields.vectors(dtype, vary=False)
    is_list = serializer == "json" and isinstance(described, dict) and described.get("type") == "list"
    if is_list and isinstance(described["value"], str) and described["value"] in _LISTED_NUMBERS:
        dtype = _LISTED_NUMBERS[described["value"]]
        return Field(Feature(dtype, (None,)), partial(_ragged, partial(_listed_numbers, dtype)))
    field = _FIELDS.get(serializer.partition(":")[0])
    return field or fields.refused(f"has the serializer {serializer!r}, which is not supported")
