"""Headrace's own PNG row path, whose crops must equal those of the whole image.

An input is a header, a crop and the filtered rows. They are deflated, split into chunks and given checksums here.
"""

import struct
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import headrace as hr
import headrace.transforms as T
from headrace import _native

_HEAD = struct.Struct("<9B")
_CHANNELS = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}
_MODES = ("RGB", "GRAY", "RGBA")


def seeds() -> Iterator[bytes]:
    for colour, channels in _CHANNELS.items():
        rows = b"".join(bytes([y % 5, *range(y, y + 9 * channels)]) for y in range(7))
        yield _HEAD.pack(9, 7, colour, 8, 0, 2, 3, 20, colour) + rows


def _chunk(name: bytes, content: bytes) -> bytes:
    return struct.pack(">I", len(content)) + name + content + struct.pack(">I", zlib.crc32(name + content))


def run(data: bytes, folder: Path) -> None:
    width, height, colour, depth, flags, rows, columns, step, mode = _HEAD.unpack_from(data.ljust(_HEAD.size, b"\0"))
    stream, step = data[_HEAD.size :] if flags & 2 else zlib.compress(data[_HEAD.size :], 1), step + 1
    file = b"\x89PNG\r\n\x1a\n" + _chunk(b"IHDR", struct.pack(">II5B", width, height, depth, colour, 0, 0, flags & 1))
    file += _chunk(b"PLTE", bytes(range(48))) * (colour == 3)
    file += b"".join(_chunk(b"IDAT", stream[at : at + step]) for at in range(0, len(stream), step))
    decoded = hr.from_arrays({"x": [file + _chunk(b"IEND", b"")]}).transform("x", T.DecodeImage(_MODES[mode % 3]))
    rows, columns = 1 + rows % max(height, 1), 1 + columns % max(width, 1)
    crop = T.CenterCrop((rows, columns))
    _native.allow_simd(not flags & 4)
    try:
        cropped, whole = decoded.transform("x", crop)[0]["x"], decoded[0]["x"]
    except hr.RecordError as error:
        if error.__cause__:
            raise
        return
    finally:
        _native.allow_simd(True)
    assert np.array_equal(cropped, hr.from_arrays({"x": [whole]}).transform("x", crop)[0]["x"])
