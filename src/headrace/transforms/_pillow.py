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


def _indices(image: Image.Image, dtype: np.dtype[Any]) -> Array:
    indices = np.asarray(image)
    if indices.ndim != 2 or indices.dtype.kind == "f":
        raise ValueError("only palette and grey images have indices; decode this one as RGB or GRAY")
    if indices.min() < 0 or indices.max() > np.iinfo(dtype).max:
        raise ValueError(f"its indices do not fit {dtype}")
    return indices.astype(dtype)


def _from_deep_gray(gray: Array, mode: str, dtype: np.dtype[Any]) -> Array:
    if gray.dtype.kind == "f" or gray.min() < 0 or gray.max() > 65535:
        raise ValueError(f"its samples are {gray.dtype} with no known range; decode it in a function of yours")
    gray = (gray if dtype == np.uint16 else np.rint(gray / 257)).astype(dtype)
    opaque = np.full_like(gray, np.iinfo(dtype).max)
    return np.dstack({"GRAY": [gray], "RGB": [gray] * 3, "RGBA": [gray, gray, gray, opaque]}[mode])
