"""`take`, `skip`, `shard` and `subset`."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from headrace._core.memory import Array
from headrace._order.order import Order, require_finite
from headrace._order.request import Request


@dataclass(frozen=True)
class Take(Order):
    count: int
    selects = True
    stored_name = "take"

    def length(self, available: int | None) -> int:
        return self.count if available is None else min(self.count, available)

    def map(self, request: Request, available: int | None) -> Request:
        return request

    def __str__(self) -> str:
        return f"take({self.count})"

    def identity(self) -> str:
        return f"{self.stored_name}({self.count})"


@dataclass(frozen=True)
class Skip(Order):
    count: int
    selects = True
    stored_name = "skip"

    def length(self, available: int | None) -> int | None:
        return None if available is None else max(0, available - self.count)

    def map(self, request: Request, available: int | None) -> Request:
        return request.at(request.positions + self.count)

    def __str__(self) -> str:
        return f"skip({self.count})"

    def identity(self) -> str:
        return f"{self.stored_name}({self.count})"


@dataclass(frozen=True)
class Shard(Order):
    index: int
    count: int
    first_epoch: int = 0
    """From which the orders before it ignore the loader's seed. See `_plan/keyed_orders.py`."""
    selects = True

    def length(self, available: int | None) -> int:
        return -(-require_finite(available, "shard()") // self.count)

    def map(self, request: Request, available: int | None) -> Request:
        return request.at((request.positions + self.index * self.length(available)) % (available or 1))

    def filling(self, available: int) -> int:
        """How many of its samples have wrapped around."""
        length = self.length(available)
        return min(max((self.index + 1) * length - available, 0), length)

    def __str__(self) -> str:
        return f"shard({self.index}, {self.count})"

    def identity(self) -> str:
        """The shards keep in step, so one's state fits all."""
        return f"shard({self.count})"


@dataclass(frozen=True, eq=False)
class Subset(Order):
    indices: Array
    selects = scatters = True

    def length(self, available: int | None) -> int:
        return len(self.indices)

    def map(self, request: Request, available: int | None) -> Request:
        return request.at(self.indices[request.positions])

    def __str__(self) -> str:
        return f"subset({len(self.indices):,} indices)"

    def identity(self) -> str:
        return f"subset({hashlib.sha256(self.indices.data).hexdigest()})"


def checked_indices(indices: Any, length: int | None) -> Array:
    """A private copy, as int64, with negative indices counted from the end."""
    array = np.asarray(indices if isinstance(indices, Sequence) or hasattr(indices, "__array__") else list(indices))
    if array.ndim != 1 or (array.size and array.dtype.kind not in "biu"):
        raise TypeError(f"subset takes whole numbers or a mask, not {array.dtype} of shape {array.shape}.")
    if array.dtype.kind == "b":
        if len(array) != length:
            raise ValueError(f"The mask has {len(array)} values, and the dataset {length} samples.")
        return np.flatnonzero(array)
    outside = array < 0 if length is None else (array < -length) | (array >= length)
    if outside.any():
        raise IndexError(f"The index {array[outside.argmax()]} is outside a dataset of length {length}.")
    return array.astype(np.int64) % length if length else array.astype(np.int64)
