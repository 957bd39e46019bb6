"""The records of instance masks, as they are checked, moved and drawn."""

import struct
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import headrace as hr
import headrace.transforms as T
from fuzz.checks import read_some

_HEIGHT, _WIDTH = 6, 8
_ROW_RUNS, _MOVE = 3, 4


def seeds() -> Iterator[bytes]:
    polygons = hr.Masks.encode([[[1, 1, 6, 1, 3, 5], [0, 0, 2, 0, 0, 2]], []])
    runs = hr.Masks.encode([{"size": [_HEIGHT, _WIDTH], "counts": [10, 20, 18]}])
    yield from (polygons, runs, runs + polygons)
    yield hr.Masks.encode([[[0.1, 0.1, 0.9, 0.2, 0.5, 1]]], normalized=True)
    # These two kinds are made only between ops, but a damaged value may have them too.
    yield struct.pack("<8I", _ROW_RUNS, 6, _HEIGHT, _WIDTH, 255, 10, 20, 18)
    move = struct.pack("<2I8d", _MOVE, 16, 1, 0.5, 0, 0, 1, 0, _HEIGHT, _WIDTH)
    yield move + polygons + move + runs


def run(data: bytes, folder: Path) -> None:
    scenes = hr.from_arrays({"image": np.zeros((1, _HEIGHT, _WIDTH, 3), np.uint8), "masks": [data]})
    roles = {"image": hr.Image(), "masks": hr.Masks()}
    read_some(scenes.transform(roles, T.DrawMasks()), folder)
    read_some(scenes.transform(roles, T.Resize(9), T.CenterCrop(7), T.RandomRotation((30, 30))), folder)
