"""`DecodeTensor`."""

import math
from typing import Any

import numpy as np

from headrace import _native
from headrace._core.blobs import Blobs
from headrace._core.columns import Column, column_from
from headrace._core.errors import RowError
from headrace._core.memory import Array, Memory
from headrace._core.schema import Feature, fits
from headrace._ops.inputs import as_blobs, require_bytes
from headrace._ops.op import BuiltInOp, Chunk, Pending
from headrace._ops.roles import Image, Mask

_MAX_TENSOR_BYTES = 2**31
_LIST_BYTES = 64
_VARINT, _FIXED64, _FIXED32 = 0, 1, 5
_STRING, _BFLOAT16, _STRING_FIELD = 7, 14, 8
# The columns of `_native.tensor_headers`. The sizes of the axes follow them.
_CODE, _START, _LENGTH, _RANK, _SIZES = range(5)
# TensorFlow's code: the dtype, and the field, wire type and dtype of values that are not stored as raw bytes.
_TENSOR_TYPES = {
    1: ("float32", 5, _FIXED32, "uint32"),
    2: ("float64", 6, _FIXED64, "uint64"),
    3: ("int32", 7, _VARINT, "uint32"),
    4: ("uint8", 7, _VARINT, "uint8"),
    5: ("int16", 7, _VARINT, "uint16"),
    6: ("int8", 7, _VARINT, "uint8"),
    8: ("complex64", 9, _FIXED32, "uint32"),
    9: ("int64", 10, _VARINT, "uint64"),
    10: ("bool", 11, _VARINT, "bool"),
    _BFLOAT16: ("uint16", 13, _VARINT, "uint16"),
    17: ("uint16", 7, _VARINT, "uint16"),
    18: ("complex128", 12, _FIXED64, "uint64"),
    19: ("float16", 13, _VARINT, "uint16"),
    22: ("uint32", 16, _VARINT, "uint32"),
    23: ("uint64", 17, _VARINT, "uint64"),
}
TENSOR_CODES = {"bfloat16": _BFLOAT16} | {kind[0]: code for code, kind in _TENSOR_TYPES.items() if code != _BFLOAT16}


class DecodeTensor(BuiltInOp):
    """Reads an array from the bytes that `tf.io.serialize_tensor` wrote, without TensorFlow.

    bfloat16 is widened to float32, and strings come as lists.

    Args:
        dtype: The type to expect. A tensor of another type is an error, and is not converted. By default any type is
            taken.
        shape: The shape to expect, with None for a size that may vary. A tensor of another shape is an error. By
            default any shape is taken.

    Example:
        These are the bytes of `tf.io.serialize_tensor(np.uint8([7, 9]))`.

        >>> records = hr.from_arrays({"x": [bytes.fromhex("08041204120208022202 0709")]})
        >>> records.transform("x", T.DecodeTensor("uint8", (2,)))[0]["x"].tolist()
        [7, 9]
    """

    _acts_on = (Image, Mask)

    def __init__(self, dtype: Any = None, shape: Any = None) -> None:
        is_bfloat16 = str(getattr(dtype, "name", dtype)).endswith("bfloat16")
        self._expected = Feature("float32" if is_bfloat16 else dtype, shape)

    def output(self, feature: Feature) -> Feature:
        require_bytes(self, feature)
        return self._expected

    def _run_column(self, column: Pending, feature: Feature, chunk: Chunk) -> Column:
        tensors = as_blobs(column)
        memory = chunk.request.memory
        headers = _native.tensor_headers(tensors.arrays).reshape(len(tensors), -1)
        contents = Blobs(tensors.buffer, headers[:, _START].copy(), headers[:, _LENGTH].copy())
        headers[:, _START] = 0  # So that tensors of one dtype and shape have equal headers.
        has_raw_content = (headers[:, _LENGTH] != 0) & (headers[:, _CODE] != _STRING)
        if has_raw_content[0] and (headers == headers[0]).all():
            return self._from_contents(0, contents, headers[0], memory.for_chance_shape(len(tensors)))
        values = []
        for row, header in enumerate(headers):
            if has_raw_content[row]:
                values.append(self._from_contents(row, contents[row : row + 1], header, memory.private())[0])
            else:
                values.append(self._from_fields(row, tensors.view(row).tobytes(), header))
        return column_from(values, memory)

    def _from_contents(self, row: int, contents: Blobs, header: Array, memory: Memory) -> Array:
        code, shape = self._checked(row, header)
        dtype = np.dtype(_TENSOR_TYPES[code][0])
        if header[_LENGTH] != math.prod(shape) * dtype.itemsize:
            raise RowError(row, f"the tensor has {header[_LENGTH]:,} bytes, which is not {dtype} of shape {shape}")
        return _widened(contents.copy_to(memory.column((len(contents), *shape), dtype)), code)

    def _from_fields(self, row: int, message: bytes, header: Array) -> Any:
        code, shape = self._checked(row, header)
        blank = b"" if code == _STRING else 0
        try:
            if code == _STRING:
                values = np.array(_native.repeated_bytes(message, _STRING_FIELD), object)
            else:
                dtype, field, wire, bits = _TENSOR_TYPES[code]
                values = _native.repeated_numbers(message, field, wire).astype(bits).view(dtype)
        except ValueError as error:
            raise RowError(row, str(error)) from None
        size = math.prod(shape)
        if len(values) > size or _bytes_taken(code, shape, values.itemsize) > _MAX_TENSOR_BYTES:
            raise RowError(row, f"a tensor of shape {shape} with {len(values)} values is invalid or over 2 GiB")
        # As in TensorFlow, the last value stands for all that follow.
        filled = np.empty(size, values.dtype)
        filled[: len(values)] = values
        filled[len(values) :] = values[-1] if len(values) else blank
        if code == _STRING:
            return filled.reshape(shape).tolist()
        return _widened(filled, code).reshape(shape)

    def _checked(self, row: int, header: Array) -> tuple[int, tuple[int, ...]]:
        code = int(header[_CODE])
        shape = tuple(header[_SIZES : _SIZES + header[_RANK]].tolist())
        if code != _STRING and code not in _TENSOR_TYPES:
            raise RowError(row, f"the bytes are not a serialized tensor of a known dtype (code {code})")
        if min(shape, default=0) < 0 or math.prod(filter(None, shape)) > _MAX_TENSOR_BYTES:
            raise RowError(row, f"the tensor's shape {shape} is invalid or over 2 GiB")
        if code == _STRING:
            dtype = "bytes"
        elif code == _BFLOAT16:
            dtype = "float32"
        else:
            dtype = _TENSOR_TYPES[code][0]
        expected = self._expected
        if (expected.dtype is not None and str(expected.dtype) != dtype) or not fits(shape, expected.shape):
            raise RowError(row, f"the tensor is {dtype} of shape {shape}, which does not fit {self}")
        return code, shape


def _bytes_taken(code: int, shape: tuple[int, ...], item_bytes: int) -> int:
    """Strings arrive as nested lists, which take memory even if they are empty."""
    lists = sum(math.prod(shape[:axis]) for axis in range(len(shape))) if code == _STRING else 0
    return math.prod(shape) * (4 if code == _BFLOAT16 else item_bytes) + lists * _LIST_BYTES


def _widened(values: Array, code: int) -> Array:
    return (values.astype(np.uint32) << 16).view(np.float32) if code == _BFLOAT16 else values
