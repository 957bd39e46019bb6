"""IDX. The first byte chooses a compression."""

import math
import struct
from collections.abc import Iterator
from pathlib import Path

import headrace as hr
from fuzz.checks import clear_errors, read_some, written
from fuzz.encoding import PACKERS, packed


def seeds() -> Iterator[bytes]:
    shapes = (5,), (3, 2, 2), (0, 4, 4), (2, 0, 9), (2, *[1] * 31), (2, 3)
    for (code, width), shape in zip({8: 1, 9: 1, 11: 2, 12: 4, 13: 4, 14: 8}.items(), shapes, strict=True):
        content = struct.pack(f">2xBB{len(shape)}I", code, len(shape), *shape) + bytes(range(math.prod(shape) * width))
        yield b"\0" + content
        yield bytes([code % len(PACKERS)]) + content
        yield b"\0" + PACKERS[code % len(PACKERS)](content)


def run(data: bytes, folder: Path) -> None:
    path = written(folder / "idx/a.idx", packed(sum(data[:1]), data[1:]))
    with clear_errors(folder):
        read_some(hr.read_idx({"x": path}), folder)
