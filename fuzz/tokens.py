"""The headers of token files. The first byte chooses a dtype, and whether the rest is Megatron's index."""

import io
import struct
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import headrace as hr
from fuzz.checks import clear_errors, read_some, written

_DTYPES = (None, "uint16", "int32", "uint64")
_IS_INDEX = 4
_TOKENS = np.arange(300, 340, dtype=np.uint16)


def seeds() -> Iterator[bytes]:
    for array in (_TOKENS, _TOKENS.reshape(4, 10).astype(">i4")):
        np.save(stored := io.BytesIO(), array)
        yield b"\0" + stored.getvalue()
    yield b"\0" + _TOKENS.tobytes()
    yield b"\0" + struct.pack("<7sQBQ", b"LITPKDS", 1, 8, 40) + _TOKENS.tobytes()
    yield b"\0" + struct.pack("<3I", 20240520, 1, 40).ljust(1024, b"\0") + _TOKENS.tobytes()
    yield bytes([_IS_INDEX]) + struct.pack("<9sQBQQ2i2q3q", b"MMIDIDX", 1, 8, 2, 3, 30, 10, 0, 60, 0, 1, 2)


def run(data: bytes, folder: Path) -> None:
    flags = sum(data[:1])
    if flags & _IS_INDEX:
        path = written(folder / "tokens/indexed.bin", _TOKENS.tobytes())
        written(path.with_suffix(".idx"), data[1:])
    else:
        path = written(folder / "tokens/a.bin", data[1:])
    with clear_errors(folder):
        read_some(hr.read_tokens(path, 4, dtype=_DTYPES[flags % len(_DTYPES)]), folder)
