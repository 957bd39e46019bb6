"""Turns what an iterable yields, in any framework and nesting, into named NumPy columns."""

from collections.abc import Mapping
from itertools import count
from typing import Any

import numpy as np

from headrace._core.columns import detached
from headrace._core.ragged import Ragged
from headrace._core.schema import as_dtype
from headrace._core.structure import Structure

_IMMUTABLE_TENSORS = ("tensorflow", "jax", "jaxlib")


def flatten(value: Any, name: str, leaves: dict[str, Any], nests: bool, in_tuple: bool = False) -> Structure:
    """`nests` says that any list of tensors stands for a tuple, as from a DataLoader's default collation."""
    if isinstance(value, Mapping):
        return {key: flatten(part, f"{name}/{key}" if name else str(key), leaves, nests) for key, part in value.items()}
    if _is_tuple(value, is_whole_item=not name, may_nest=nests or in_tuple):
        names = (f"{name}/{index}" if name else f"item_{index}" for index in count())
        return tuple(flatten(part, next(names), leaves, nests, in_tuple=True) for part in value)
    leaves[name or "item"] = value
    return name or "item"


def _is_tuple(value: Any, is_whole_item: bool, may_nest: bool) -> bool:
    """Whether a sequence holds several columns, rather than the values of one."""
    if isinstance(value, tuple):  # A DataLoader gives a tuple for a column of text.
        return is_whole_item or not all(isinstance(part, str | bytes) for part in value)
    if not isinstance(value, list) or not value:
        return False
    if is_whole_item:
        return not all(isinstance(part, int | float | str) for part in value)
    return may_nest and all(
        getattr(part, "ndim", 0) or _is_tuple(part, False, True) or isinstance(part, Mapping) for part in value
    )


def on_host(name: str, value: Any, is_fresh: bool) -> Any:
    """NumPy that views the tensor where that is safe. The one copy is made later, into the batch."""
    if hasattr(value, "row_splits"):  # A tf.RaggedTensor.
        ragged = Ragged(on_host(name, value.values, is_fresh), np.asarray(value.row_splits, np.int64))
        return ragged.tolist() if value.dtype.name == "string" else ragged
    if isinstance(value, np.ndarray | np.generic) or not hasattr(value, "__array__"):
        is_text = isinstance(value, np.ndarray) and value.dtype.kind in "OSTU"
        return value.tolist() if is_text else value if is_fresh else detached(value)
    if str(getattr(value, "dtype", "")) == "torch.bfloat16":  # NumPy's DLPack does not know it.
        return on_host(name, value.float(), True).astype(as_dtype("bfloat16"))
    is_immutable = type(value).__module__.partition(".")[0] in _IMMUTABLE_TENSORS
    try:
        # TensorFlow and JAX give a view too, and also what DLPack cannot: text, bfloat16, arrays on a device.
        array = np.from_dlpack(value) if hasattr(value, "__dlpack__") and not is_immutable else np.asarray(value)
    except (TypeError, RuntimeError, BufferError) as error:
        raise TypeError(f"The column {name!r} must be a plain tensor on the CPU: {error}") from None
    return on_host(name, array[()], is_fresh or is_immutable)


def rows_of(columns: Mapping[str, Any]) -> int:
    rows = {
        name: len(value) if isinstance(value, list | tuple | Ragged) or np.ndim(value) else None
        for name, value in columns.items()
    }
    if len(set(rows.values())) != 1 or not (size := next(iter(rows.values()))):
        raise ValueError(f"With batched=True, all columns need the same number of rows, and some; got {rows}.")
    return size
