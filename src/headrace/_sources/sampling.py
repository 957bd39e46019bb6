"""Looking at a fixed few of many records, for schemas and fingerprints."""

import hashlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from headrace._core.columns import as_numpy, is_numbers
from headrace._core.memory import Array
from headrace._core.schema import UNKNOWN, Feature, common_feature, feature_of
from headrace._order.keys import integers_below, uniform

_HASHED_VALUES = 256


def spread(length: int, count: int) -> Array:
    """Up to `count` evenly spaced indices, with the first and the last among them."""
    count = min(count, length)
    return np.arange(count) * (length - 1) // max(count - 1, 1)


def one_from_each_stretch(length: int, count: int) -> Array:
    """A fixed draw from each of `count` equal stretches. Even spacing could fall in step with a pattern in the data."""
    bounds = np.arange(count + 1) * length // count
    return bounds[:-1] + integers_below(uniform(np.arange(count), 1)[:, 0], np.diff(bounds))


def digest(values: Iterable[Any]) -> str:
    """Hashes what is the same in every process and on every mount. Saved states depend on its result."""
    hashed = hashlib.sha256()
    for value in map(as_numpy, values):
        if is_numbers(value):
            hashed.update(f"{value.dtype.name}{value.shape}".encode())
            hashed.update(value.flat[spread(value.size, _HASHED_VALUES)].astype(value.dtype.name).tobytes())
        elif isinstance(value, list | tuple):
            hashed.update(digest(value[:_HASHED_VALUES]).encode())
        elif isinstance(value, bytes):
            hashed.update(b"%d:" % len(value) + value[: 4 * _HASHED_VALUES])
        elif isinstance(value, str):  # It may be a path, of which only the last part is stable.
            hashed.update(value.rpartition("/")[2].encode(errors="backslashreplace") + b"\0")
    return hashed.hexdigest()


def feature_for(values: Iterable[Any]) -> Feature:
    """What describes all these samples' values."""
    common: Feature | None = None
    saw_empty_list = False
    for value in values:
        if isinstance(value, list | tuple) and not value:  # It tells neither dtype nor inner shape.
            saw_empty_list = True
            continue
        feature = feature_of(as_numpy(value))
        common = feature if common is None else common_feature(common, feature)
        if common is None:
            return UNKNOWN
    if common is not None and common.shape and saw_empty_list:
        return Feature(common.dtype, (None, *common.shape[1:]))
    return common or UNKNOWN
