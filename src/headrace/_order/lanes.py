"""The order of `shuffle(window=)` since version 2. Saved states depend on all of it.

The input is cut into equal *regions* of neighbouring records, one for each *lane*. Position `p` belongs to lane
`p % lanes`, so a batch draws on as many places as it can. A lane is a virtual machine: real machines take whole lanes,
and so download only those regions.

A lane goes through its region in shuffled *runs*, through a run in consecutive *pieces*, and through a piece in random
order. The current pieces of all lanes make up the window. A cache with little room downloads a piece at a time, and a
larger one a run at a time. The order is the same either way.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from headrace._core.memory import Array
from headrace._order.foresight import Spans
from headrace._order.keys import fold, integers_below, permute, uniform

MOST_LANES = 256
MOST_PIECES_IN_RUN = 8
# More lanes mix better, but make the pieces smaller, and each piece may cost a request.
SMALLEST_WINDOW_FOR_LANES = {256: 6144, 128: 3072}
_USUAL_LANES = 64
_RUNS_PER_WINDOW = 32
# A batch spans several windows that are smaller than this, and longer runs would give it fewer places.
_SMALLEST_WINDOW_FOR_RUNS = 128

SEATS = np.array([int(f"{lane:08b}"[::-1], 2) for lane in range(MOST_LANES)], np.uint8)
"""The order in which lanes are dealt to ranks: by their numbers with the bits reversed.

Any consecutive positions are then spread evenly over the seats. For example, the even positions fill the first half
of the seats, so the first of two machines gets the even lanes in every step, whatever the batch size.
"""

# Each use of a round's key folds in a number of its own.
_FOR_REGIONS, _FOR_RUNS, _FOR_PIECES, _FOR_TURN = (np.array([number]) for number in range(4))


class _Piece(NamedTuple):
    """The piece that each of some positions lies in."""

    region: Array
    number: Array
    """How many pieces the lane has given before."""
    head: Array
    """The pieces before the region's first whole run. Regions differ in this, so their runs do not end together."""
    within: Array
    """How many records of the piece the lane has given before."""


class Lanes:
    """The window must be smaller than the length."""

    def __init__(self, window: int, length: int) -> None:
        self.length = length
        self.places = lane_count(window)
        """How many places of the input it draws on at a time."""
        self._piece_size = window // self.places
        self._pieces_in_run = self.places // _RUNS_PER_WINDOW if window >= _SMALLEST_WINDOW_FOR_RUNS else 1
        self._region_size = length // self.places
        self._whole_pieces, self._short_piece_size = divmod(self._region_size, self._piece_size)
        self._shuffled_runs = (self._whole_pieces - self._pieces_in_run + 1) // self._pieces_in_run
        """The whole runs that every region has after its head. The head stays first, and the rest stays last."""
        self._in_regions = self._region_size * self.places
        """The few records after these come last, each in its own place."""

    def lanes_of(self, positions: Array) -> Array:
        return positions & (self.places - 1)

    def records(self, keys: Array, positions: Array) -> Array:
        piece = self._piece_of(keys, positions)
        starts = self._start_of(keys, piece)
        records = self._turned(keys, positions, starts + self._shuffled_within(keys, piece, starts))
        return _modulo(records, self.length)

    def spans(self, keys: Array, positions: Array, pieces: int) -> Spans:
        """From the piece of each position to the end of its group of `pieces` pieces, which is a power of two."""
        piece = self._piece_of(keys, positions)
        group = min(pieces, self._pieces_in_run)
        pieces_left = group - (piece.number - piece.head) % group
        sizes = np.minimum(pieces_left * self._piece_size, self._region_size - piece.number * self._piece_size)
        starts = self._turned(keys, positions, self._start_of(keys, piece))
        return Spans(starts, starts + np.where(positions < self._in_regions, sizes, 1))

    def are_dealt_to(self, positions: Array, rank: int, ranks: int) -> Array:
        """Whether the lanes of these positions have seats in this rank's even share of all seats."""
        first_seats = SEATS[self.lanes_of(positions)].astype(np.int64)
        end_seats = first_seats + MOST_LANES // self.places
        return (first_seats * ranks < MOST_LANES * (rank + 1)) & (end_seats * ranks > MOST_LANES * rank)

    def _piece_of(self, keys: Array, positions: Array) -> _Piece:
        regions = permute(fold(keys, _FOR_REGIONS), self.lanes_of(positions), self.places)
        given = np.minimum(positions // self.places, self._region_size - 1)
        numbers = given // self._piece_size
        heads = regions & (self._pieces_in_run - 1)
        return _Piece(regions, numbers, heads, given - numbers * self._piece_size)

    def _start_of(self, keys: Array, piece: _Piece) -> Array:
        """The first record of each piece, once the runs of its region are shuffled."""
        numbers = piece.number
        if self._shuffled_runs > 1:
            runs = (numbers - piece.head) // self._pieces_in_run
            moved = _permuted(fold(keys, _FOR_RUNS), piece.region, runs, self._shuffled_runs)
            is_shuffled = (runs >= 0) & (runs < self._shuffled_runs)
            numbers = np.where(is_shuffled, numbers + (moved - runs) * self._pieces_in_run, numbers)
        return piece.region * self._region_size + numbers * self._piece_size

    def _shuffled_within(self, keys: Array, piece: _Piece, starts: Array) -> Array:
        key = fold(keys, _FOR_PIECES)
        within = _permuted(key, starts, piece.within, self._piece_size)
        is_short = piece.number == self._whole_pieces
        if is_short.any():
            return np.where(is_short, _permuted(key, starts, piece.within, self._short_piece_size), within)
        return within

    def _turned(self, keys: Array, positions: Array, records: Array) -> Array:
        """Turning the whole input cuts it in other places each epoch. The result may wrap around."""
        turn = integers_below(uniform(fold(keys, _FOR_TURN), 1)[:, 0], self.length)
        return np.where(positions < self._in_regions, records, positions) + turn


def by_seat(first: int, steps: int, step_rows: int, wanted: Array) -> Array:
    """Steps of consecutive positions begin at `first`. Returns the rows that are at the `wanted` places, once each step
    is sorted by seat. Rows and places count from `first`. It costs no more for a step of a thousand ranks than of two.
    """
    step_starts = step_rows * np.arange(steps)[:, None]
    lanes = SEATS.astype(np.int64)  # Reversing the bits twice undoes it, so these are also the lanes of the seats.
    first_rows = (lanes - (first + step_starts)) % MOST_LANES
    counts = ((step_rows - first_rows + MOST_LANES - 1) // MOST_LANES).ravel()
    ends = counts.cumsum()
    seats = ends.searchsorted(wanted, side="right")
    earlier_in_seat = wanted - (ends[seats] - counts[seats])
    return (step_starts + first_rows).ravel()[seats] + MOST_LANES * earlier_in_seat


@lru_cache(maxsize=64)
def lanes_for(window: int, length: int) -> Lanes:
    return Lanes(window, length)


def lane_count(window: int) -> int:
    """A power of two."""
    for count, smallest_window in SMALLEST_WINDOW_FOR_LANES.items():
        if window >= smallest_window:
            return count
    return min(_USUAL_LANES, 2 ** (window.bit_length() - 1))


def _permuted(key: Array, groups: Array, indices: Array, size: int) -> Array:
    """Permutes the indices within each group. One permutation for each group would cost far more than a sample does.

    So the groups share one, and each enters it at a keyed offset.
    """
    offsets = fold(key, groups) & (2**61 - 1)  # Not negative, and with room to add an index.
    return permute(key, _modulo(indices + offsets, size), size)


def _modulo(values: Array, divisor: int) -> Array:
    """NumPy divides by a single number several times faster than it takes a remainder."""
    return values - values // divisor * divisor
