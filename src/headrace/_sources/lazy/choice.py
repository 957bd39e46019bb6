"""Which arrays `from_arrays` leaves in their stores."""

from collections.abc import Mapping
from contextlib import nullcontext
from functools import partial
from typing import Any

from headrace._core.machine import memory_state, ranks_on_node
from headrace._core.schema import Feature
from headrace._sources.lazy.chunked import ChunkedColumn, StoredArray
from headrace._sources.lazy.column import LazyColumn
from headrace._sources.lazy.hdf5 import hdf5_column, holds_text
from headrace._sources.refused import IS_PICKLED
from headrace._sources.sampling import feature_for
from headrace._sources.shapes import is_within_limits
from headrace._sources.tables import is_instance_of

# Loading so little takes no time, and labels in memory can be scanned at once.
_SMALLEST_LAZY_BYTES = 2**22
_SHARE_OF_FREE_MEMORY = 1 / 4


def lazy_columns(arrays: Mapping[str, Any]) -> dict[str, LazyColumn]:
    """Raises ValueError for an array that must not be read at all."""
    stored = {name: array for name, array in arrays.items() if _is_hdf5(array) or _is_zarr(array)}
    for name, array in stored.items():
        if refusal := refusal_of(array):
            raise ValueError(f"The column {name!r} {refusal}. Leave it out.")
    large = {name: array for name, array in stored.items() if _is_large(array)}
    if not large:
        return {}
    budget = memory_for_chunks() / len(large)
    columns = {}
    for name, array in large.items():
        column = hdf5_column(array, budget) if _is_hdf5(array) else _zarr_column(array, budget)
        if column is not None:
            columns[name] = column
    return columns


def memory_for_chunks() -> float:
    """The bytes that all arrays of one dataset may keep."""
    free_bytes, _ = memory_state()
    return _SHARE_OF_FREE_MEMORY * free_bytes / ranks_on_node()


def is_hdf5_text(array: Any) -> bool:
    return _is_hdf5(array) and holds_text(array)


def _is_hdf5(array: Any) -> bool:
    return is_instance_of(array, "h5py", "Dataset")


def _is_zarr(array: Any) -> bool:
    return is_instance_of(array, "zarr", "Array")


def _is_large(array: Any) -> bool:
    """The size of objects and of text is not known before they are read."""
    if not array.shape or not array.size:
        return False
    return array.dtype.kind in "OT" or array.size * array.dtype.itemsize >= _SMALLEST_LAZY_BYTES


def refusal_of(array: Any) -> str | None:
    """Why an array must not be read at all. It completes "The column ..."."""
    if array.shape and not is_within_limits(array.shape[1:], array.dtype.itemsize):
        return f"has rows of the shape {array.shape[1:]}, above the limit of 2 GiB"
    if _is_zarr(array):
        codecs = [*(array.filters or ()), *(getattr(array, "compressors", None) or ())]
        is_pickled = any(getattr(codec, "codec_id", None) == "pickle" for codec in codecs)
    else:  # As PyTables and pandas mark theirs.
        is_pickled = array.dtype.kind == "O" and array.attrs.get("PSEUDOATOM") in (b"object", "object")
    return IS_PICKLED if is_pickled else None


def _zarr_column(array: Any, budget: float) -> LazyColumn | None:
    stored = stored_zarr(array)
    return None if stored is None else ChunkedColumn(stored, budget)


def stored_zarr(array: Any) -> StoredArray | None:
    """None unless each row is numbers, bytes or a text."""
    kind = array.dtype.kind
    if kind in "biufc":
        feature = Feature(array.dtype, array.shape[1:])
    elif kind in "STU" and array.ndim == 1:
        feature = Feature(bytes if kind == "S" else str)
    elif kind == "O" and array.ndim == 1:
        feature = feature_for(array[:1].tolist())
        if feature not in (Feature(bytes), Feature(str)):
            return None
    else:
        return None
    return StoredArray(partial(nullcontext, array), array.shape[0], feature, array.chunks[0])
