"""Pictures that hold something other than one sample: a tile of one, or all the samples of a chunk."""

import io
import math

import numpy as np

from headrace._core.memory import Array

# The formats of images that Deep Lake can write, and that Pillow reads without another program.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM", "JPEG2000", "DIB", "PCX", "SGI", "TGA")


def _pixels_of(encoded: bytes, most_pixels: int) -> Array:
    from PIL import Image  # Most programs never need Pillow, which is slow to import.

    try:
        with Image.open(io.BytesIO(encoded), formats=_FORMATS) as image:
            if image.width * image.height > most_pixels:
                raise ValueError(f"it is {image.width} by {image.height} pixels, more than its header says")
            return np.asarray(image)
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise ValueError(f"its picture cannot be decoded: {error}") from None


def decoded_tile(encoded: bytes, shape: tuple[int, ...]) -> Array:
    pixels = _pixels_of(encoded, math.prod(shape))
    if pixels.size != math.prod(shape) or pixels.shape[:2] != shape[:2]:
        raise ValueError(f"a tile has the shape {pixels.shape}, and should have {shape}")
    return pixels.reshape(shape)


def as_png(pixels: Array) -> bytes:
    """Without compression, since it is decoded again at once."""
    from PIL import Image

    if pixels.ndim == 3 and pixels.shape[2] == 1:
        pixels = pixels[:, :, 0]
    encoded = io.BytesIO()
    try:
        Image.fromarray(pixels).save(encoded, "PNG", compress_level=0)
    except (TypeError, OSError):
        raise ValueError(f"its tiles make {pixels.dtype} of shape {pixels.shape}, which is no image") from None
    return encoded.getvalue()


def side_by_side(encoded: bytes, shapes: Array) -> list[Array]:
    """The samples of a chunk that is one picture. They stand in a row, along its top edge."""
    if shapes.shape[1] not in (2, 3):
        raise ValueError("its samples are no images")
    heights, widths = shapes[:, 0].tolist(), shapes[:, 1].tolist()
    if not encoded and not any(widths):
        return [np.empty(0, np.uint8)] * len(shapes)
    canvas = _pixels_of(encoded, max(heights) * sum(widths))
    samples = []
    left = 0
    for height, width in zip(heights, widths, strict=True):
        samples.append(canvas[:height, left : left + width])
        left += width
    return samples
