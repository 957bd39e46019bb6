"""Which integers are labels, and the types in which each framework's losses, `one_hot` and embeddings all take them.

Pixels, masks and samples of sound keep their width, as it says what their range is and saves the bus.
"""

import re
from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np

from headrace._core.memory import Array
from headrace._core.ragged import Ragged

Widths: TypeAlias = Mapping[np.dtype[Any], np.dtype[Any]]
"""The type that labels get, by the one that they have."""


def _widths(narrow: str, wide: str) -> dict[np.dtype[Any], np.dtype[Any]]:
    return {np.dtype(name): np.dtype(wide) for name in narrow.split()}


FOR_TORCH = _widths("int8 uint8 int16 uint16 int32 uint32 uint64", "int64")
# JAX counts the classes in the labels' own type, where they would wrap around.
FOR_JAX = _widths("int8 uint8 int16 uint16", "int32")
FOR_TENSORFLOW = FOR_JAX | _widths("uint32 uint64", "int64")

# As in `label`, `fine_labels`, `objects/category` and `input_ids`.
_LABELS_NAME = re.compile(r"(.*[^a-z])?(labels?|targets?|class(es)?|category|categories|tags|tokens?|ids|y)")
# Kernels ask for lengths and offsets in int32, and torch indexes by a mask of uint8 as it does by booleans.
_OTHER_NAME = re.compile(r"(.*[^a-z])?(masks?|valid|lengths?|lens?|seq_?lens?(_[qk]v?)?|offsets?|indptr)")


def with_wide_labels(
    columns: dict[str, Any], batch_axes: int, exempt: Collection[str] = (), widths: Widths = FOR_TORCH
) -> dict[str, Any]:
    widened: dict[str, Any] = {}
    for name, column in columns.items():
        is_ragged = isinstance(column, Ragged)
        values = column.values if is_ragged else column
        if not isinstance(values, np.ndarray | np.generic) or values.dtype not in widths or name in exempt:
            continue
        sample_axes = values.ndim if is_ragged else values.ndim - batch_axes
        if holds_labels(name, values.dtype, sample_axes):
            wide = _widened(name, values, widths[values.dtype])
            widened[name] = Ragged(wide, column.offsets) if is_ragged else wide
    return columns | widened if widened else columns


@lru_cache(maxsize=4096)
def holds_labels(name: str, dtype: np.dtype[Any], sample_axes: int) -> bool:
    """Single integers do, unless they are named as something else. Lists do if they are named as labels or tokens."""
    lower = str(name).lower()
    may_be_hashes = dtype == np.uint64
    if sample_axes <= 0 and not may_be_hashes:
        return not _OTHER_NAME.fullmatch(lower)
    return sample_axes <= 1 and bool(_LABELS_NAME.fullmatch(lower))


def _widened(name: str, values: Any, dtype: np.dtype[Any]) -> Array:
    if values.dtype == np.uint64 and values.max(initial=0) > np.iinfo(np.int64).max:
        raise ValueError(
            f"The column {name!r} holds {values.max()}, which no label can be. If these are no labels, "
            "give the column another name with rename_columns."
        )
    return values.astype(dtype)
