"""Joins the tiles of a sample that Deep Lake 3 found too large for one chunk."""

import itertools
import math

import numpy as np

from headrace._core.memory import Array
from headrace._sources.deeplake.layout import Kind, SampleType, Tiling
from headrace._sources.deeplake.pictures import as_png, decoded_tile


def tile_count(shape: tuple[int, ...], tile_shape: tuple[int, ...]) -> int:
    return math.prod(-(-size // step) for size, step in zip(shape, tile_shape, strict=True))


def joined(tiling: Tiling, contents: list[bytes], sample_type: SampleType) -> bytes:
    """Raw numbers, or a PNG file if the tiles are encoded. A tile that was never written is zeros."""
    whole = np.zeros(tiling.shape, sample_type.dtype)
    steps = zip(tiling.shape, tiling.tile_shape, strict=True)
    cuts = [[slice(start, start + step) for start in range(0, size, step)] for size, step in steps]
    for place, content in zip(itertools.product(*cuts), contents, strict=True):
        if content:
            whole[place] = _tile(content, whole[place].shape, sample_type)
    return as_png(whole) if sample_type.kind is Kind.ENCODED else whole.tobytes()


def _tile(content: bytes, shape: tuple[int, ...], sample_type: SampleType) -> Array:
    if sample_type.kind is Kind.ENCODED:
        return decoded_tile(content, shape)
    if len(content) != math.prod(shape) * sample_type.dtype.itemsize:
        raise ValueError(f"a tile has {len(content):,} bytes, which do not fit its shape {shape}")
    return np.frombuffer(content, sample_type.dtype).reshape(shape)
