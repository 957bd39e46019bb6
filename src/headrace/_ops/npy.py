"""NumPy's `.npy` format. `np.load` is slow for small arrays, and would allocate whatever a header claims."""

import io
import math
from functools import lru_cache
from tokenize import TokenError
from typing import Any, NamedTuple

import numpy as np

from headrace._core.memory import Array

NPY_SIGNATURE = b"\x93NUMPY"
NPZ_SIGNATURE = b"PK\x03\x04"
_LENGTH_START = 8
# NumPy's own limit.
_MAX_HEADER_BYTES = 10_000
_MAX_AXES = 32
_MAX_VALUES = 2**31


class Header(NamedTuple):
    size: int
    """Its own bytes. The values follow."""
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    is_fortran: bool

    @property
    def file_size(self) -> int:
        return self.size + math.prod(self.shape) * self.dtype.itemsize

    def view(self, file: bytes | Array) -> Array:
        values = np.frombuffer(file, self.dtype, math.prod(self.shape), self.size)
        return values.reshape(self.shape, order="F" if self.is_fortran else "C")


def header_of(file: bytes | memoryview) -> Header:
    """Raises ValueError, also for an array that is pickled."""
    if file[: len(NPY_SIGNATURE)] != NPY_SIGNATURE or len(file) < _LENGTH_START:
        raise ValueError("the bytes are not in NumPy's .npy or .npz format")
    version = file[len(NPY_SIGNATURE)]
    if version not in (1, 2, 3):
        raise ValueError(f"version {version} of the .npy format is unknown")
    text_start = _LENGTH_START + (2 if version == 1 else 4)
    text_bytes = int.from_bytes(file[_LENGTH_START:text_start], "little")
    if text_bytes > _MAX_HEADER_BYTES:
        raise ValueError(f"the .npy header is above the limit of {_MAX_HEADER_BYTES:,} bytes")
    return _parsed(bytes(file[: text_start + text_bytes]), version)


@lru_cache(maxsize=4096)  # Parsing costs many times as much as reading a small array.
def _parsed(header: bytes, version: int) -> Header:
    read = np.lib.format.read_array_header_1_0 if version == 1 else np.lib.format.read_array_header_2_0
    try:
        shape, is_fortran, dtype = read(io.BytesIO(header[_LENGTH_START:]))
    except (ValueError, TypeError, SyntaxError, LookupError, RecursionError, MemoryError, TokenError, Warning):
        raise ValueError("the .npy header is damaged") from None
    if dtype.hasobject:
        raise ValueError("the array holds pickled objects, which are never loaded")
    is_too_large = len(shape) > _MAX_AXES or math.prod(filter(None, shape)) > _MAX_VALUES
    if min(shape, default=0) < 0 or is_too_large:
        raise ValueError(f"the array's shape {shape!s:.100} is invalid or over 2 GiB")
    return Header(len(header), dtype, tuple(map(int, shape)), is_fortran)
