"""What Pillow would silently leave out of a TIFF, or misread."""

import io
from typing import Any

from PIL import ExifTags, TiffImagePlugin

from headrace._ops.samples import Samples

_TAGS = ExifTags.Base
_WHITE_IS_ZERO, _BLACK_IS_ZERO = 0, 1
_UNSPECIFIED_BAND = 0
_SIGNED, _BAND_BY_BAND, _UNCOMPRESSED = 2, 2, 1
_PREVIEW_OR_MASK = 0b101
_MAX_PREVIEWS = 64
_YOURSELF = "decode it in a function of yours, such as with tifffile"


def samples_of_tiff(image: Any, file: bytes, mode: str) -> Samples:
    """Raises ValueError unless Pillow gives all that `mode` asks for."""
    tags = image.tag_v2
    bits = tags.get(_TAGS.BitsPerSample, (1,))[0]
    colours = tags.get(_TAGS.PhotometricInterpretation, _WHITE_IS_ZERO)
    is_gray = colours in (_WHITE_IS_ZERO, _BLACK_IS_ZERO)
    if _has_more_pages(file, tags.next):
        raise ValueError(f"the TIFF has several pages, and all but the first would be lost; {_YOURSELF}")
    if _UNSPECIFIED_BAND in tags.get(_TAGS.ExtraSamples, ()):  # Such as infrared. No mode has room for it.
        bands = tags.get(_TAGS.SamplesPerPixel)
        raise ValueError(
            f"the TIFF has {bands} bands, and those that are not colour or alpha would be lost; {_YOURSELF}"
        )
    if _SIGNED in tags.get(_TAGS.SampleFormat, ()) and not (mode == "INDEX" and bits > 8):
        raise ValueError(f"its signed {bits}-bit samples have no known range; {_YOURSELF}")
    # Pillow takes each of these planes for plain bytes.
    is_in_raw_planes = (
        tags.get(_TAGS.PlanarConfiguration) == _BAND_BY_BAND and tags.get(_TAGS.Compression, 1) == _UNCOMPRESSED
    )
    if is_in_raw_planes and (bits not in (1, 8) or colours == _WHITE_IS_ZERO):
        raise ValueError(f"its {bits}-bit samples are stored band by band, which cannot be read; {_YOURSELF}")
    if is_gray and bits in (2, 4):
        return Samples(bits, factor=255 // (2**bits - 1))
    if is_gray and bits in (12, 16):
        return Samples(bits, is_inverted=colours == _WHITE_IS_ZERO and _TAGS.PhotometricInterpretation in tags)
    return Samples(bits)


def _has_more_pages(file: bytes, offset: int) -> bool:
    """Smaller copies of the picture, as in a pyramid, are no pages. `offset` is that of the second directory."""
    is_big = 43 in file[2:4]
    content = io.BytesIO(file)
    for _ in range(_MAX_PREVIEWS):
        if not offset:
            return False
        directory = TiffImagePlugin.ImageFileDirectory_v2(file[: 16 if is_big else 8])
        content.seek(offset)
        directory.load(content)
        if _TAGS.ImageWidth not in directory:  # Some writers leave rubbish where the chain should end.
            return False
        if not directory.get(_TAGS.NewSubfileType, 0) & _PREVIEW_OR_MASK:
            return True
        offset = directory.next
    return True
