"""Image formats other than JPEG and PNG."""

import io
from typing import Any

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from headrace._memory import Array

# Not all that Pillow knows: it opens EPS, for one, by running Ghostscript on it.
_FORMATS = ("WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF", "JPEG2000")


def decode(file: bytes, mode: str, dtype: np.dtype[Any], upright: bool) -> Array:
    Image.init()
    try:
        image: Image.Image = Image.open(io.BytesIO(file), formats=[f for f in _FORMATS if f in Image.OPEN])
    except UnidentifiedImageError:
        raise ValueError(f"it is in no known format: {len(file):,} bytes that start with {file[:16]!r}") from None
    _require_unaltered(image, mode, dtype)
    if upright:
        ImageOps.exif_transpose(image, in_place=True)
    if mode == "INDEX":
        return _indices(image, dtype)
    if image.mode.startswith(("I", "F")):  # Pillow's own conversion clips these to 255.
        return _from_deep_gray(np.asarray(image), mode, dtype)
    if image.mode == "P":
        image = image.convert("RGBA")
    colours = np.asarray(image.convert("L" if mode == "GRAY" else mode))
    return colours if dtype == np.uint8 else colours * np.uint16(257)


def _require_unaltered(image: Any, mode: str, dtype: np.dtype[Any]) -> None:
    """Refuses the cases in which Pillow would silently rescale the values that were asked for."""
    codec, *_, details = image.tile[0] if image.tile else ("", "")
    largest = details[1] if codec.startswith("ppm") and isinstance(details, tuple) else None
    if mode == "INDEX" and largest not in (None, 255, 65535):
        raise ValueError(f"its values would be rescaled from a largest value of {largest}; save it as PNG")
    is_deep = (largest or 0) > 255 or ";16" in str(details)
    if dtype == np.uint16 and is_deep and not image.mode.startswith("I"):
        raise ValueError("only 8 of its 16 bits of colour can be read; save it as PNG")
    if mode != "INDEX" and (image.mode == "F" or (image.mode == "I" and image.format != "PPM")):
        raise ValueError("its 32-bit samples have no known range; decode it in a function of yours")


def _indices(image: Image.Image, dtype: np.dtype[Any]) -> Array:
    indices = np.asarray(image)
    if indices.ndim != 2 or indices.dtype.kind == "f":
        raise ValueError("only palette and grey images have indices; decode this one as RGB or GRAY")
    if indices.min() < 0 or indices.max() > np.iinfo(dtype).max:
        raise ValueError(f"its indices do not fit {dtype}")
    return indices.astype(dtype)


def _from_deep_gray(gray: Array, mode: str, dtype: np.dtype[Any]) -> Array:
    gray = (gray if dtype == np.uint16 else np.rint(gray / 257)).astype(dtype)
    opaque = np.full_like(gray, np.iinfo(dtype).max)
    return np.dstack({"GRAY": [gray], "RGB": [gray] * 3, "RGBA": [gray, gray, gray, opaque]}[mode])
