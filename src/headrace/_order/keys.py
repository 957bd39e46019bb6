"""Keys for randomness. Saved states depend on every value here, and golden tests pin them."""

from enum import IntEnum
from functools import lru_cache

import numpy as np

from headrace import _native
from headrace._core.memory import Array

fold = _native.fold
permute = _native.permute


class Purpose(IntEnum):
    """Keeps the uses of one seed apart."""

    SHUFFLE = 1
    SPLIT = 2
    AUGMENT = 3
    REPLACE = 4
    STREAM = 5
    EPISODE = 6
    MIX = 7
    RESAMPLE = 8


@lru_cache(maxsize=256)
def key_of(*values: int) -> Array:
    """One key, as an array of one, hashed from each value in turn."""
    key = np.zeros(1, np.int64)
    for value in values:
        key = fold(key, np.array([value % 2**64], np.uint64).view(np.int64))
    return key


def uniform(keys: Array, count: int) -> Array:
    """`count` numbers in [0, 1) for each key."""
    return _native.uniform(keys, count).reshape(len(keys), count)


def integers_below(draws: Array, bounds: Array | int) -> Array:
    """Turns draws from `uniform` into whole numbers in [0, bounds)."""
    return (draws * bounds).astype(np.int64)


def generators(keys: Array) -> list["np.random.Generator"]:
    return [np.random.Generator(np.random.PCG64(key)) for key in keys.view(np.uint64).tolist()]


def permute_within_blocks(keys: Array, positions: Array, block: int, length: int) -> Array:
    """Permutes each run of `block` positions by a key of its own. The last run may be shorter."""
    blocks, within = np.divmod(positions, block)
    keys = fold(keys, blocks)
    permuted = permute(keys, within, block)
    in_last = blocks == length // block
    if in_last.any():
        permuted[in_last] = permute(keys[in_last], within[in_last], length % block)
    return blocks * block + permuted
