"""Recognises image files among bytes, and opens them."""

import io

from PIL import Image

_SIGNATURES = (b"\xff\xd8\xff", b"\x89PNG", b"GIF8", b"P5\n", b"P6 ", b"P6\n", b"II*\0", b"MM\0*", b"\0\0\0\x0cjP  ")
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF", "JPEG2000")
# Pillow's decoders raise all of these for damaged files.
UNREADABLE = (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError)


def is_image(data: object) -> bool:
    """Whether it is an image file, or a list of them."""
    if isinstance(data, list):
        return bool(data) and is_image(data[0])
    if not isinstance(data, bytes):
        return False
    is_bmp = data.startswith(b"BM") and int.from_bytes(data[2:6], "little") == len(data)
    return data.startswith(_SIGNATURES) or is_bmp or data[8:12] == b"WEBP" or data[4:12] == b"ftypavif"


def open_image(data: bytes) -> Image.Image:
    """Reads only the header. Formats that would start another program, such as EPS, are left out."""
    Image.init()
    return Image.open(io.BytesIO(data), formats=[format for format in _FORMATS if format in Image.OPEN])
