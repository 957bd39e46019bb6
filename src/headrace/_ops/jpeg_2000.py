"""What Pillow does not tell of a JPEG 2000 file."""

import struct
from collections.abc import Iterator
from typing import Any

from headrace._ops.samples import Samples

_CODESTREAM = b"\xff\x4f\xff\x51"
_COMPONENT_COUNT_AT = 40
_SIGNED = 0x80
_XMP_UUID = bytes.fromhex("be7acfcb97a942e89c71999491e3afac")
_EXIF_UUID = b"JpgTiffExif->JP2"


def samples_of_jpeg_2000(image: Any, file: bytes, mode: str) -> Samples:
    """Raises ValueError if Pillow would alter them for good. It shifts samples to 8 or 16 bits, and white can wrap."""
    depths = _depths(file)
    bits = max((depth & ~_SIGNED) + 1 for depth in depths)
    if mode == "INDEX" and depths[0] & _SIGNED:
        raise ValueError("its samples are signed, so they are no indices")
    room = 16 if image.mode.startswith("I") else 8
    if image.mode in ("L", "I;16") and bits <= room:
        return Samples(bits, factor=2 ** (room - bits))
    if any(depth & ~_SIGNED != 7 for depth in depths):
        raise ValueError(
            f"this JPEG 2000 has {bits}-bit samples that Pillow would alter; save it as PNG, or decode it in a "
            "function of yours, such as with OpenCV"
        )
    return Samples(bits)


def metadata_of_jpeg_2000(file: bytes) -> dict[str, bytes]:
    """Under the keys that Pillow uses for other formats."""
    keys = {_XMP_UUID: "xmp", _EXIF_UUID: "exif"}
    described = ((bytes(content[:16]), content[16:]) for kind, content in _boxes(file) if kind == b"uuid")
    return {keys[uuid]: bytes(content) for uuid, content in described if uuid in keys}


def _depths(file: bytes) -> bytes:
    """A byte for each component, from the codestream's first segment."""
    codestream = next((content for kind, content in _boxes(file) if kind == b"jp2c"), b"")
    if codestream[:4] != _CODESTREAM:
        raise ValueError("this JPEG 2000 has no codestream")
    (count,) = struct.unpack_from(">H", codestream, _COMPONENT_COUNT_AT)
    return bytes(codestream[_COMPONENT_COUNT_AT + 2 :][: 3 * count])[::3]


def _boxes(file: bytes) -> Iterator[tuple[bytes, memoryview]]:
    rest = memoryview(file)
    if file.startswith(_CODESTREAM):
        yield b"jp2c", rest
        return
    while len(rest) >= 16:
        size, kind, long_size = struct.unpack_from(">I4sQ", rest)
        header = 16 if size == 1 else 8
        size = {0: len(rest), 1: long_size}.get(size, size)
        if size < header:
            return
        yield kind, rest[header:size]
        rest = rest[size:]
