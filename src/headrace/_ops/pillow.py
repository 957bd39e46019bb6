"""Image formats other than JPEG and PNG."""

import io
import re
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from headrace._core.memory import Array
from headrace._ops.jpeg_2000 import metadata_of_jpeg_2000, samples_of_jpeg_2000
from headrace._ops.samples import Samples
from headrace._ops.tiff import samples_of_tiff

# Not all that Pillow knows: it opens EPS, for one, by running Ghostscript on it.
_FORMATS = ("WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF", "JPEG2000")
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_LFS_POINTER = b"version https://git-lfs"
# For each EXIF orientation, what takes the upright image back to the stored one.
_TURNS_BACK = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}
# As an attribute in either kind of quotes, or as an element.
_XMP_ORIENTATION = re.compile(rb"""tiff:Orientation\s*(?:=\s*["']|>)\s*([1-8])\s*["'<]""")
_XMP_IN_GIF = b"\x21\xff\x0bXMP DataXMP"
_DEEP_AV1 = re.compile(rb"av1C\x81.[\x40-\x7f\xc0-\xff]", re.DOTALL)


def decode(file: bytes, mode: str, dtype: np.dtype[Any], upright: bool) -> Array:
    Image.init()
    try:
        image: Image.Image = Image.open(io.BytesIO(file), formats=[f for f in _FORMATS if f in Image.OPEN])
    except UnidentifiedImageError:
        if file.startswith(_TIFF_SIGNATURES):
            raise ValueError("the TIFF is damaged, or has bands or samples that Pillow cannot read") from None
        if file.startswith(_LFS_POINTER):
            raise ValueError("it is a pointer of Git LFS, and not the image. Run `git lfs pull`") from None
        raise ValueError(f"it is in no known format: {len(file):,} bytes that start with {file[:16]!r}") from None
    _require_unaltered(image, mode, dtype)
    samples = _samples_of(image, file, mode)
    if dtype == np.uint16 and samples.bits > 8 and not image.mode.startswith("I"):
        raise ValueError(f"only 8 of its {samples.bits} bits of colour can be read; save it as PNG")
    if upright:
        _turn_upright(image, file)
    elif image.format == "TIFF":
        image = _as_stored(image)
    if mode == "INDEX":
        return _indices(image, samples, dtype)
    # Pillow's own conversion clips deep samples to 255, and knows no range but that of 8 bits.
    if image.mode.startswith("I") or samples.factor > 1:
        return _from_gray(np.asarray(image), samples, mode, dtype)
    if image.mode == "P":
        image = image.convert("RGBA")
    colours = np.asarray(image.convert("L" if mode == "GRAY" else mode))
    return colours if dtype == np.uint8 else colours * np.uint16(257)


def _samples_of(image: Any, file: bytes, mode: str) -> Samples:
    if image.format == "TIFF":
        return samples_of_tiff(image, file, mode)
    if image.format == "JPEG2000":
        return samples_of_jpeg_2000(image, file, mode)
    if image.format == "AVIF" and (flags := _DEEP_AV1.search(file, 0, max(file.find(b"mdat"), 0))):
        return Samples(12 if flags[0][-1] & 0x20 else 10)
    is_deep = image.mode.startswith("I") or (_largest_in_ppm(image) or 0) > 255
    return Samples(16 if is_deep else 8)


def _largest_in_ppm(image: Any) -> int | None:
    """The largest value that a PPM's header allows, where Pillow rescales the file's values by it."""
    if not image.tile:
        return None
    codec, *_, details = image.tile[0]
    if codec.startswith("ppm") and isinstance(details, tuple):
        return int(details[1])
    return None


def _turn_upright(image: Any, file: bytes) -> None:
    """EXIF counts before XMP. Pillow finds neither in every format, and XMP only in some spellings."""
    if image.format == "JPEG2000":
        image.info.update(metadata_of_jpeg_2000(file))
    xmp = file.partition(_XMP_IN_GIF)[2] if image.format == "GIF" else image.info.get("xmp")
    exif = image.getexif()
    if ExifTags.Base.Orientation not in exif and isinstance(xmp, bytes) and (match := _XMP_ORIENTATION.search(xmp)):
        exif[ExifTags.Base.Orientation] = int(match[1])
    ImageOps.exif_transpose(image, in_place=True)


def _as_stored(tiff: Image.Image) -> Image.Image:
    """Pillow turns a TIFF upright as it loads it, unlike any other format."""
    orientation = tiff.getexif().get(ExifTags.Base.Orientation)
    return tiff.transpose(_TURNS_BACK[orientation]) if orientation in _TURNS_BACK else tiff


def _require_unaltered(image: Any, mode: str, dtype: np.dtype[Any]) -> None:
    """Refuses the cases in which Pillow would silently rescale the values that were asked for."""
    largest = _largest_in_ppm(image)
    if mode == "INDEX" and largest not in (None, 255, 65535):
        raise ValueError(f"its values would be rescaled from a largest value of {largest}; save it as PNG")
    if mode != "INDEX" and (image.mode == "F" or (image.mode == "I" and image.format != "PPM")):
        raise ValueError("its signed or 32-bit samples have no known range; decode it in a function of yours")


def _indices(image: Image.Image, samples: Samples, dtype: np.dtype[Any]) -> Array:
    indices = np.asarray(image)
    if indices.ndim != 2 or indices.dtype.kind == "f":
        raise ValueError("only palette and grey images have indices; decode this one as RGB or GRAY")
    if samples.factor > 1:
        indices = indices // samples.factor
    if indices.min() < 0 or indices.max() > np.iinfo(dtype).max:
        raise ValueError(f"its indices do not fit {dtype}")
    return indices.astype(dtype)


def _from_gray(gray: Array, samples: Samples, mode: str, dtype: np.dtype[Any]) -> Array:
    """Scales the file's range to that of `dtype`."""
    white = 2**samples.bits - 1
    stored = gray // samples.factor
    if samples.is_inverted:
        stored = white - stored
    gray = np.rint(stored * (np.iinfo(dtype).max / white)).astype(dtype)
    opaque = np.full_like(gray, np.iinfo(dtype).max)
    return np.dstack({"GRAY": [gray], "RGB": [gray] * 3, "RGBA": [gray, gray, gray, opaque]}[mode])
