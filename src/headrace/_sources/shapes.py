"""Which shapes a file may claim for one sample."""

import math
from collections.abc import Sequence

MAX_SAMPLE_BYTES = 2**31
MAX_RANK = 32


def is_within_limits(shape: Sequence[int | None], item_bytes: int) -> bool:
    """A size of zero does not excuse the others: NumPy refuses such an array, though it is empty."""
    return len(shape) <= MAX_RANK and math.prod(filter(None, shape)) * item_bytes <= MAX_SAMPLE_BYTES
