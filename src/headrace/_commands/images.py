"""Finds the columns of encoded images, and shrinks them."""

import io
from collections.abc import Iterator
from contextlib import suppress

from PIL import Image

import headrace as hr
import headrace.transforms as T
from headrace._sources.sampling import spread

_SIGNATURES = (b"\xff\xd8\xff", b"\x89PNG", b"GIF8", b"P6 ", b"II*\0", b"MM\0*")
_LOOKED_AT = 8
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF", "JPEG2000")
_QUALITY = 95


def is_image(data: object) -> bool:
    return isinstance(data, bytes) and (data.startswith(_SIGNATURES) or data[8:12] == b"WEBP")


def image_columns(dataset: hr.Dataset, format: str) -> list[str]:
    if format == "images":
        return ["image"]
    names = [name for name, feature in dataset.schema.items() if feature == hr.Feature(bytes)]
    if not (names and len(dataset)):
        return []
    some = dataset.select_columns(names).subset(spread(len(dataset), _LOOKED_AT))
    samples = list(_readable(some))
    return [name for name in names if 2 * sum(is_image(sample.get(name)) for sample in samples) > len(samples)]


def _readable(dataset: hr.Dataset) -> Iterator[dict[str, object]]:
    for index in range(len(dataset)):
        with suppress(hr.RecordError):
            yield dataset[index]


class Shrink(T.Op):
    """Smaller images keep their bytes. JPEGs stay JPEGs, and the rest become PNGs, so that masks stay exact."""

    def __init__(self, max_side: int) -> None:
        self._max_side = max_side

    def output(self, feature: hr.Feature) -> hr.Feature:
        return feature

    def apply(self, value: bytes, parameters: None) -> bytes:
        Image.init()
        image = Image.open(io.BytesIO(value), formats=[format for format in _FORMATS if format in Image.OPEN])
        if (longest := max(image.size)) <= self._max_side:
            return value
        width, height = (max(1, round(side * self._max_side / longest)) for side in image.size)
        is_photo = image.format in ("JPEG", "MPO")
        # A grey PNG may hold class numbers, which must not be blended.
        may_be_mask = not is_photo and image.mode not in ("RGB", "RGBA", "CMYK")
        resampling = Image.Resampling.NEAREST if may_be_mask else Image.Resampling.BICUBIC
        smaller = (image.convert("RGB") if image.mode == "CMYK" else image).resize((width, height), resampling)
        options = {"quality": _QUALITY, "exif": image.getexif()} if is_photo else {}
        smaller.save(file := io.BytesIO(), "JPEG" if is_photo else "PNG", **options)
        return file.getvalue()
