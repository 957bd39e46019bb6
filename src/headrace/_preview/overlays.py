"""Masks, boxes and keypoints, drawn over an image once it has its size on the sheet."""

import colorsys
import zlib
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from PIL import Image, ImageDraw

from headrace._core.memory import Array
from headrace._preview.text import LINE_HEIGHT, width_of, write

Colour = tuple[int, int, int]

_GOLDEN_RATIO = 0.618034  # Steps of it keep the hues of neighbouring classes far apart.
_LUMA = (0.3, 0.59, 0.11)
_STRIPE = 4
_MOST_BOXES = 300
_MOST_POINTS = 5000
_POINT_RADIUS = 2
_HIDDEN = 1
"""COCO's visibility for a point that is labelled, but covered by something."""


def colour_of(key: Any) -> Colour:
    number = key if isinstance(key, int) else zlib.crc32(ascii(key).encode())
    red, green, blue = colorsys.hsv_to_rgb(number * _GOLDEN_RATIO % 1, (0.9, 0.6)[number // 5 % 2], 1)
    return round(255 * red), round(255 * green), round(255 * blue)


def stripes(size: tuple[int, int]) -> Array:
    """Black and white, which no class is."""
    diagonals = np.indices(size[::-1]).sum(axis=0) // _STRIPE % 2
    return (255 * diagonals)[..., None].repeat(3, axis=2).astype(np.uint8)


def _at_size(values: Array, image: Image.Image) -> Array:
    """The value under the centre of each of the image's pixels."""
    height, width = values.shape[:2]
    rows = ((np.arange(image.height) + 0.5) * height / image.height).astype(int)
    columns = ((np.arange(image.width) + 0.5) * width / image.width).astype(int)
    return values[np.ix_(rows, columns)]


@dataclass(frozen=True)
class MaskOverlay:
    values: Array
    """Class numbers as height x width, or colours as height x width x 3."""
    ignored: tuple[float, ...]

    def draw(self, image: Image.Image) -> None:
        values = colours = _at_size(self.values, image)
        if values.ndim == 2:
            classes, places = np.unique(values, return_inverse=True)
            colours = np.array([colour_of(int(number)) for number in classes])[places.reshape(values.shape)]
            colours = np.where(np.isin(values, self.ignored)[..., None], stripes(image.size), colours)
        is_marked = np.atleast_3d(values).any(axis=2)
        opacity = Image.fromarray((128 * is_marked).astype(np.uint8))
        image.paste(Image.fromarray(colours.astype(np.uint8)), mask=opacity)


@dataclass(frozen=True)
class InstanceOverlay:
    """Each instance has a colour of its own. Their outlines come last, so that overlaps show."""

    masks: Array
    """n x height x width."""

    def draw(self, image: Image.Image) -> None:
        shapes = [_at_size(mask, image) != 0 for mask in self.masks[:_MOST_BOXES]]
        for number, shape in enumerate(shapes):
            image.paste(colour_of(number), mask=Image.fromarray(shape * np.uint8(110)))
        for number, shape in enumerate(shapes):
            framed = np.pad(shape, 1)
            is_inner = framed[:-2, 1:-1] & framed[2:, 1:-1] & framed[1:-1, :-2] & framed[1:-1, 2:]
            image.paste(colour_of(number), mask=Image.fromarray(shape & ~is_inner))


@dataclass(frozen=True)
class PointOverlay:
    """A point's colour goes by its number, so that a wrong flip shows. A hidden point is a ring."""

    places: Array
    """Rows of x and y, as shares of the image's size."""
    numbers: Array
    visibilities: Array

    def draw(self, image: Image.Image) -> None:
        draw = ImageDraw.Draw(image)
        centres = np.floor(self.places[:_MOST_POINTS].clip(-1, 2) * image.size).tolist()
        for (x, y), number, visibility in zip(centres, self.numbers.tolist(), self.visibilities, strict=False):
            bounds = (x - _POINT_RADIUS, y - _POINT_RADIUS, x + _POINT_RADIUS, y + _POINT_RADIUS)
            fill = "black" if visibility == _HIDDEN else colour_of(number)
            draw.ellipse(bounds, fill=fill, outline=colour_of(number))


@dataclass(frozen=True)
class BoxOverlay:
    corners: Array
    """Left, top, right and bottom, as shares of the image's size."""
    keys: list[Any]
    """Boxes with one key have one colour."""
    labels: list[str]

    def draw(self, image: Image.Image) -> None:
        draw, size = ImageDraw.Draw(image), np.array(image.size)
        starts = np.rint(self.corners[:, :2].clip(-1, 2) * size)
        ends = np.maximum(np.rint(self.corners[:, 2:].clip(-1, 2) * size) - 1, starts)
        boxes = list(zip(np.hstack([starts, ends]).tolist(), self.keys, self.labels, strict=True))[:_MOST_BOXES]
        for box, key, _ in boxes:
            draw.rectangle(box, outline=colour_of(key), width=2)
        for (left, top, *_), key, label in boxes:
            if label:
                width = min(width_of(label) + 4, image.width // 2)
                left = max(0, min(left, image.width - width))
                top = top - LINE_HEIGHT if top >= LINE_HEIGHT else max(top, 0)
                draw.rectangle((left, top, left + width - 1, top + LINE_HEIGHT - 1), colour_of(key))
                is_dark = np.dot(colour_of(key), _LUMA) < 128
                write(draw, (left + 2, top), label, width - 3, "white" if is_dark else "black")


Overlay: TypeAlias = MaskOverlay | InstanceOverlay | PointOverlay | BoxOverlay
