"""Finds the columns of encoded images, and shrinks them."""

import io
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from PIL import Image

import headrace as hr
import headrace.transforms as T
from headrace._api.formats.format import Format
from headrace._preview.encoded import is_image, open_image
from headrace._sources.sampling import spread
from headrace._storage.names import IMAGE_SUFFIXES

_LOOKED_AT = 8
_QUALITY = 95
# Photos have far more colours than this, and masks fewer.
_MOST_COLOURS_OF_A_MASK = 1024


def image_columns(dataset: hr.Dataset, format: Format) -> list[str]:
    """Those of one image or a list of them: by a tar's extension, or by what a few samples hold."""
    if format.images_are_files:
        return ["image"]
    names = [name for name, f in dataset.schema.items() if f.dtype == "bytes" and len(f.shape or ()) < 2]
    if not (names and len(dataset)):
        return []
    samples = list(few_samples(dataset, names, _LOOKED_AT))
    counts = {name: sum(is_image(sample.get(name)) for sample in samples) for name in names}
    return [name for name in names if 4 * counts[name] > len(samples) or f".{name}".lower().endswith(IMAGE_SUFFIXES)]


def few_samples(dataset: hr.Dataset, columns: list[str], count: int) -> Iterator[dict[str, object]]:
    return readable(dataset.select_columns(columns).subset(spread(len(dataset), count), allow_overlap=True))


def readable(dataset: hr.Dataset) -> Iterator[dict[str, object]]:
    for index in range(len(dataset)):
        with suppress(hr.RecordError):
            yield dataset[index]


class Shrink(T.Op):
    """Smaller images keep their bytes. JPEGs stay JPEGs, and the rest become PNGs."""

    def __init__(self, max_side: int) -> None:
        self._max_side = max_side

    def output(self, feature: hr.Feature) -> hr.Feature:
        return feature

    def apply(self, value: Any, parameters: None) -> Any:
        if isinstance(value, list):
            return [self.apply(frame, None) for frame in value]
        image = open_image(value)
        if (longest := max(image.size)) <= self._max_side:
            return value
        width, height = (max(1, round(side * self._max_side / longest)) for side in image.size)
        is_photo = image.format in ("JPEG", "MPO")
        resampling = Image.Resampling.BICUBIC if is_photo or not _may_be_mask(image) else Image.Resampling.NEAREST
        pixels = image.convert("RGB") if image.mode == "CMYK" else image
        smaller = pixels.resize((width, height), resampling)
        file = io.BytesIO()
        if is_photo:
            smaller.save(file, "JPEG", quality=_QUALITY, exif=image.getexif())
        else:
            smaller.save(file, "PNG")
        return file.getvalue()


def _may_be_mask(image: Image.Image) -> bool:
    """Its values may then stand for classes, which must not be blended."""
    return image.mode not in ("RGB", "RGBA", "CMYK") or image.getcolors(_MOST_COLOURS_OF_A_MASK) is not None
