"""`filter`, where a scan has settled which records stay."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from headrace._core.memory import Array
from headrace._order.layouts import Input, Layouts
from headrace._order.order import Order, hash_of
from headrace._order.request import Request


@dataclass(frozen=True, eq=False)
class Survivors(Order):
    """It keeps records and not positions, so a shuffle before it cannot change which."""

    name: str
    is_kept: Array = field(repr=False)
    count: int
    layouts: Layouts[Array] | None = field(default=None, repr=False)
    arguments: tuple[Any, ...] = field(default=(), repr=False)
    """Of the call, if it judged packs. Those may have to be judged again."""
    scatters = True

    def bound(self, below: Input) -> "Survivors":
        return replace(self, layouts=Layouts(below, self.is_kept, np.flatnonzero))

    def length(self, available: int | None) -> int:
        return self.count

    def map(self, request: Request, available: int | None) -> Request:
        assert self.layouts
        positions = np.empty_like(request.positions)
        for rows, kept in self.layouts.of(request):
            positions[rows] = kept[request.positions[rows]]
        return request.at(positions)

    def __str__(self) -> str:
        return self.name

    def identity(self) -> str:
        return f"filter({hash_of(np.packbits(self.is_kept))})"
