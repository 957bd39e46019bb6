"""`split`: parts that depend on one seed alone.

Each block of neighbouring records gives every part its share, drawn at random. So a part is computed, not
stored; its records stay near their stored order, which keeps reads local; and data sorted by class is split
about evenly within each class.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np

from headrace._core.memory import Array
from headrace._order.keys import Purpose, key_of, permute_within_blocks
from headrace._order.order import Order
from headrace._order.request import Request

BLOCK = 1024


@dataclass(frozen=True)
class SplitPart(Order):
    sizes: tuple[int, ...]
    part: int
    seed: int
    selects = scatters = True

    def length(self, available: int | None) -> int:
        return self.sizes[self.part]

    def map(self, request: Request, available: int | None) -> Request:
        # A part takes evenly spaced slots of those that the parts before it left free.
        size, free = self.sizes[self.part], sum(self.sizes[self.part :])
        slots = _scale(request.positions, free, size, offset=free - 1)
        for earlier in reversed(self.sizes[: self.part]):
            slots = _scale(slots, free + earlier, free, offset=0)
            free += earlier
        return request.at(permute_within_blocks(key_of(Purpose.SPLIT, self.seed), slots, BLOCK, free))

    def __str__(self) -> str:
        return f"split({', '.join(map(str, self.sizes))}, seed={self.seed})[{self.part}]"

    def identity(self) -> str:
        return f"split({', '.join(map(str, self.sizes))}, seed={self.seed})[{self.part}]"


def part_sizes(shares: Sequence[float], length: int) -> tuple[int, ...]:
    """Takes fractions that add up to 1, or counts that add up to the length."""
    if any(map(np.ndim, shares)):
        raise TypeError(f"split() takes each fraction as its own argument, as in split(0.9, 0.1); got {shares[0]!r}.")
    if all(isinstance(share, int | np.integer) and share >= 0 for share in shares) and sum(shares) == length:
        return tuple(map(int, shares))
    if not shares or min(shares) < 0 or not math.isclose(sum(shares), 1, abs_tol=1e-6):
        raise ValueError(
            f"split() takes fractions that add up to 1, as in split(0.9, 0.1), or counts that add up to "
            f"{length}; got {tuple(shares)}."
        )
    ends = [min(round(total * length), length) for total in accumulate(shares[:-1])]
    return tuple(end - start for start, end in pairwise([0, *ends, length]))


def _scale(values: Array, numerator: int, denominator: int, offset: int) -> Array:
    exact = values if numerator**2 < 2**62 else values.astype(object)  # Python's integers cannot overflow.
    return ((exact * numerator + offset) // denominator).astype(np.int64)
