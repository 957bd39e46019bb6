"""Pillow's raw pixels, as both formats store them, become files, so that `DecodeImage` takes every column of images."""

import io
import struct
import zlib

import numpy as np

_HEADER = struct.Struct("<III")
"""The width, the height, and the length of the mode's name. That name and the pixels follow."""
# The bits of a pixel, the bits of a sample, and PNG's colour type. The writers drop a palette, which leaves indices.
_AS_PNG = {
    "1": (1, 1, 0),
    "L": (8, 8, 0),
    "P": (8, 8, 0),
    "LA": (16, 8, 4),
    "RGB": (24, 8, 2),
    "RGBA": (32, 8, 6),
    "I;16": (16, 16, 0),
    "I;16L": (16, 16, 0),
    "I;16B": (16, 16, 0),
}
_AS_TIFF = {"CMYK": 32, "I": 32, "F": 32}
_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"


def image_file(value: bytes) -> bytes:
    """An uncompressed PNG, or a TIFF for the modes that PNG lacks. Raises ValueError or `struct.error`."""
    width, height, mode_size = _HEADER.unpack_from(value)
    pixels_at = _HEADER.size + mode_size
    mode = value[_HEADER.size : pixels_at].decode("latin-1")
    if mode not in _AS_PNG and mode not in _AS_TIFF:
        raise ValueError(f"it is an image in Pillow's mode {mode!r:.20}, which is not supported")
    pixel_bits = _AS_PNG[mode][0] if mode in _AS_PNG else _AS_TIFF[mode]
    row_bytes = (width * pixel_bits + 7) // 8
    if not (width and height) or len(value) - pixels_at != height * row_bytes:
        raise ValueError(f"its bytes do not make a {mode} image of {width} x {height} pixels")
    rows = np.frombuffer(value, np.uint8, offset=pixels_at).reshape(height, row_bytes)
    if mode in _AS_TIFF:
        return _tiff(mode, width, height, value[pixels_at:])
    if mode in ("I;16", "I;16L"):
        rows = rows.view("<u2").astype(">u2").view(np.uint8)
    return _png(mode, width, rows)


def _png(mode: str, width: int, rows: np.ndarray[tuple[int, ...], np.dtype[np.uint8]]) -> bytes:
    height, row_bytes = rows.shape
    filtered = np.zeros((height, 1 + row_bytes), np.uint8)  # Each row starts with its filter, which is none.
    filtered[:, 1:] = rows
    _, sample_bits, colour_type = _AS_PNG[mode]
    header = struct.pack(">IIBBBBB", width, height, sample_bits, colour_type, 0, 0, 0)
    content = zlib.compress(filtered.data, level=0)
    return b"".join([_PNG_SIGNATURE, *_chunk(b"IHDR", header), *_chunk(b"IDAT", content), *_chunk(b"IEND", b"")])


def _chunk(kind: bytes, content: bytes) -> tuple[bytes, ...]:
    checksum = zlib.crc32(content, zlib.crc32(kind))
    return len(content).to_bytes(4), kind, content, checksum.to_bytes(4)


def _tiff(mode: str, width: int, height: int, pixels: bytes) -> bytes:
    from PIL import Image

    file = io.BytesIO()
    Image.frombytes(mode, (width, height), pixels).save(file, "TIFF")
    return file.getvalue()
