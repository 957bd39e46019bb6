"""`repeat`."""

from dataclasses import dataclass

import numpy as np

from headrace._order.order import Order, require_finite
from headrace._order.request import Request

# Stands in for the count of an endless repeat when the cycles of nested repeats are numbered.
_MANY_CYCLES = 2**40 + 15


@dataclass(frozen=True)
class Repeat(Order):
    count: int | None
    stored_name = "repeat"

    def length(self, available: int | None) -> int | None:
        period = require_finite(available, "repeat()")
        if self.count is None and period == 0:
            raise ValueError("An empty dataset cannot be repeated without end.")
        return None if self.count is None else period * self.count

    def map(self, request: Request, available: int | None) -> Request:
        cycles, positions = np.divmod(request.positions, require_finite(available, "repeat()"))
        # The first cycle keeps the number 0, so it has the order that the chain has without `repeat`.
        cycles += request.cycles * (self.count or _MANY_CYCLES)
        return request._replace(positions=positions, cycles=cycles)

    def __str__(self) -> str:
        return f"repeat({'' if self.count is None else self.count})"

    def identity(self) -> str:
        return f"{self.stored_name}({'' if self.count is None else self.count})"
