"""TensorProto, through `DecodeTensor`. An input is one or more tensors, joined as the records of `example`."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from fuzz.checks import clear_errors
from fuzz.encoding import field, tensor
from fuzz.example import _BETWEEN, blobs_of
from headrace._ops.decode_tensor import _TENSOR_TYPES, DecodeTensor
from headrace._order.request import request_for
from headrace._sources.tfrecord.coded import by_op


def seeds() -> Iterator[bytes]:
    for code, (dtype, number, _, _) in _TENSOR_TYPES.items():
        raw, listed = field(4, bytes(6 * np.dtype(dtype).itemsize)), field(number, b"\x01" * 16)
        yield _BETWEEN.join([tensor(code, (2, 3), raw)] * 2)
        yield _BETWEEN.join([tensor(code, (4, 5), listed), tensor(code, (6,), raw)])
    for shape in ((), (2, 1), (300, 0)):
        yield tensor(7, shape, field(8, b"text") * all(shape))


def run(data: bytes, folder: Path) -> None:
    tensors = blobs_of(data)
    with clear_errors(folder):
        assert len(by_op(DecodeTensor(), request_for(np.arange(len(tensors))), tensors)) == len(tensors)
