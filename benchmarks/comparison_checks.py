"""Shows that loaders with random crops of their own do the same work.

Each also loads a probe: JPEGs as large as the photos, whose red is the column, whose green is the row and whose blue is
the label. Every sample then tells which crop it is, and whether it was flipped.
"""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

_CLASSES, _BLUE_STEP, _PROBES = 4, 64, 128


class Look(NamedTuple):
    form: str
    colour: list[float]
    """The mean of each channel."""

    def difference_from(self, ours: "Look") -> str | None:
        if self.form != ours.form:
            return f"its batches are {self.form}, and Headrace's are {ours.form}"
        if not np.allclose(self.colour, ours.colour, rtol=0.1):
            return f"its mean colour is {np.round(self.colour, 2)}, and Headrace's is {np.round(ours.colour, 2)}"
        return None


class Crops(NamedTuple):
    area: float
    """The mean share of the photo."""
    area_spread: float
    flipped: float
    mislabelled: float

    def difference_from(self, ours: "Crops") -> str | None:
        if self.mislabelled:
            return f"{self.mislabelled:.0%} of its samples have the label or the colours of another"
        if not np.allclose(self, ours, atol=0.1):
            return f"its crops are not distributed as Headrace's: {self} against {ours}"
        return None


def write_probe(photos: list[Path], destination: Path) -> Path:
    for number, photo in enumerate(photos[:: -(-len(photos) // _PROBES)]):
        with Image.open(photo) as opened:
            width, height = opened.size
        label = number % _CLASSES
        channels = np.linspace(0, 255, width), np.linspace(0, 255, height)[:, None], (label + 0.5) * _BLUE_STEP
        (destination / str(label)).mkdir(parents=True, exist_ok=True)
        pixels = np.dstack(np.broadcast_arrays(*channels)).round().astype(np.uint8)
        Image.fromarray(pixels).save(destination / str(label) / f"{number}.jpg", quality=95)
    return destination


def look_of(batches: Iterator[Any], count: int) -> Look:
    forms, colours = set(), []
    for images, labels in _arrays(batches, count):
        forms.add(f"{images.dtype} of shape {images.shape} with {len(labels)} labels")
        colours.append(images[:, ::3, ::3].mean((0, 1, 2), float))
    return Look(" or ".join(sorted(forms)), np.mean(colours, 0).tolist())


def crops_of(batches: Iterator[Any], count: int) -> Crops:
    rows = []
    for images, labels in _arrays(batches, count):
        across = images[:, :, -1, 0].mean(1) - images[:, :, 0, 0].mean(1)
        down = images[:, -1, :, 1].mean(1) - images[:, 0, :, 1].mean(1)
        blue = images[:, images.shape[1] // 2, :, 2].mean(1)
        rows.append([abs(across) * down / 255**2, across < 0, blue // _BLUE_STEP != labels])
    area, flipped, mislabelled = np.hstack(rows)
    return Crops(*map(float, (area.mean(), area.std(), flipped.mean(), mislabelled.mean())))


def _arrays(batches: Iterator[Any], count: int) -> Iterator[tuple[Any, Any]]:
    for images, labels in islice(batches, count):
        images = np.asarray(images)
        yield np.moveaxis(images, 1, -1) if images.shape[1] == 3 else images, np.asarray(labels).ravel()
