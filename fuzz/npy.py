"""NumPy's `.npy` and `.npz` files."""

import io
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import headrace as hr
import headrace.transforms as T
from fuzz.checks import read_some


def seeds() -> Iterator[bytes]:
    for array in (np.uint8(3), np.arange(6, dtype=">i2"), np.ones((2, 3), np.float32).T, np.zeros((0, 2), bool)):
        for save in (np.save, np.savez, np.savez_compressed):
            file = io.BytesIO()
            save(file, array)
            yield file.getvalue()


def run(data: bytes, folder: Path) -> None:
    read_some(hr.from_arrays({"x": [data, data]}).transform("x", T.DecodeNpy()), folder)
