"""Class numbers, which a tar holds as text, parsed for a whole chunk at once."""

import numpy as np

from headrace._core.blobs import Blobs
from headrace._core.memory import Array

# Any number of so many digits fits int64.
_MOST_DIGITS = 18
_POWERS_OF_TEN = 10 ** np.arange(_MOST_DIGITS, dtype=np.int64)


def plain_integers(texts: Blobs) -> Array | None:
    """None unless each text is digits, with at most a minus before them and a line end after them."""
    if not len(texts) or texts.lengths.min() == 0:
        return None
    buffer = texts.buffer
    ends = texts.starts + texts.lengths
    ends -= buffer[ends - 1] == ord("\n")
    ends -= buffer[ends - 1] == ord("\r")
    is_negative = buffer[texts.starts] == ord("-")
    digit_counts = ends - texts.starts - is_negative
    width = int(digit_counts.max())
    if digit_counts.min() < 1 or width > _MOST_DIGITS:
        return None

    # Column k has each number's k-th digit from the right.
    places = np.arange(width)
    digits = buffer.take(ends[:, None] - 1 - places, mode="clip") - np.uint8(ord("0"))
    digits[places >= digit_counts[:, None]] = 0
    if digits.max() > 9:  # A byte below "0" has wrapped around.
        return None
    numbers = digits @ _POWERS_OF_TEN[:width]
    return np.where(is_negative, -numbers, numbers)
