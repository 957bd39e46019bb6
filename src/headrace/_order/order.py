"""The interface of an order operator."""

import hashlib
from abc import ABC, abstractmethod

import numpy as np

from headrace._core.memory import Array
from headrace._order.layouts import Input
from headrace._order.request import Request


class Order(ABC):
    """Maps positions in its output to positions in its input. A length of None means endless."""

    selects = False
    """Whether it keeps only a part of its input."""
    scatters = False
    """Whether neighbours in its output may be far apart in its input."""
    is_drawn = False
    """Whether it draws with replacement, anew each epoch."""

    def bound(self, below: Input) -> "Order":
        """The order that `map` is called on, which may depend on the records below."""
        return self

    @abstractmethod
    def length(self, available: int | None) -> int | None:
        """The length of the output. Raises if the operator cannot apply to such an input."""

    @abstractmethod
    def map(self, request: Request, available: int | None) -> Request:
        """The request to pass on to the input."""

    def map_with_neighbours(self, request: Request, available: int | None) -> Request:
        """For reading ahead: also the positions that are stored next to these, and soon to be asked for."""
        return self.map(request, available)

    @abstractmethod
    def __str__(self) -> str:
        """The call that made it."""

    @abstractmethod
    def identity(self) -> str:
        """Everything that decides the order. It is part of saved states, so its form must never change."""


def require_finite(available: int | None, operation: str) -> int:
    if available is None:
        raise ValueError(f"{operation} needs a dataset that ends. Call it before repeat(), or use take(n).")
    return available


def hash_of(*arrays: Array) -> str:
    """For the identity of an order."""
    hashed = hashlib.sha256()
    for array in arrays:
        hashed.update(b"%d:" % len(array))
        hashed.update(np.ascontiguousarray(array).data)
    return hashed.hexdigest()
