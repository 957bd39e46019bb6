"""FFCV's `.beton`. The first byte chooses a compression."""

import struct
from collections.abc import Iterator
from pathlib import Path

import headrace as hr
from fuzz.checks import clear_errors, read_some, written
from fuzz.encoding import packed

_DATA = b'{"a": [1, 2]}\0\0\0'


def _file(kind: int, cell: str, values: tuple[int | None, ...], arguments: bytes = b"") -> bytes:
    """Two rows of one field, as each field adds a kilobyte that mutations would be spent on. None is the pointer."""
    start = 24 + 1041 + 2 * struct.calcsize(cell)
    head = struct.pack("<HHIQQB16s1024s", 2, 1, 2**21, 2, start + len(_DATA), kind, b"x", arguments)
    row = struct.pack(cell, *(start if value is None else value for value in values))
    return head + 2 * row + _DATA + struct.pack("<3Q", 0, start, len(_DATA))


def seeds() -> Iterator[bytes]:
    array = struct.pack("<32QQ", 2, 2, *[0] * 30, 13) + b'[["", "<f4"]]'
    files = [_file(kind, "<q", (7,)) for kind in (0, 1)]
    files += [_file(2, "<BHHq", (mode, 2, 2, None)) for mode in (0, 1)]
    files += [_file(kind, "<qq", (None, len(_DATA))) for kind in (3, 5)]
    files += [_file(kind, "<q", (None,), array) for kind in (4, 6)]
    yield from (b"\0" + file for file in files)
    yield b"\1" + files[-1]
    fields = struct.pack("<B16s1024s", 1, b"x", b"") + struct.pack("<B16s1024s", 2, b"y", b"")
    yield b"\0" + struct.pack("<HHIQQ", 2, 2, 2**21, 1, 2130) + fields + struct.pack("<qBHHq3x", 7, 1, 1, 1, 0)


def run(data: bytes, folder: Path) -> None:
    path = written(folder / "beton/a.beton", packed(sum(data[:1]), data[1:]))
    with clear_errors(folder):
        read_some(hr.read_beton(path), folder)
