"""One column's decoded row groups in memory, joined so that a shuffled batch takes its rows in one call."""

import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from headrace._core.columns import rows_by_group
from headrace._core.memory import Array

# Taking rows from one more array costs about as much time as copying so many bytes.
_BYTES_WORTH_A_CALL = 2**18
_NOT_HELD = -1


class Rows(NamedTuple):
    """The rows of a request, for all columns."""

    all: Array
    """0, 1, 2 and so on."""
    ids: Any
    """As an array of Arrow's."""
    groups: Array
    within: Array
    """The number of each row in its row group."""


class Piece(NamedTuple):
    values: Any
    rows: Array
    """The rows of the request that have these values, in their order."""


class _Layout(NamedTuple):
    """Row `i` of the group `g` is `arrays[array_of[g]][starts[g] + i]`. Joining makes a new layout."""

    arrays: list[Any]
    array_of: Array
    starts: Array
    is_whole: bool = False
    """Whether one array has all rows in their order."""


class HeldColumn:
    """Joining copies the column, so it is done once the calls that it would have saved have cost as much."""

    def __init__(self, group_count: int) -> None:
        self._layout = _Layout([], np.full(group_count, _NOT_HELD), np.zeros(group_count, np.int64))
        self._lock = threading.Lock()
        self._bytes = 0
        self._spare_calls = 0
        self._can_join = True
        self.numbers: Array | None = None
        """All rows, once they are in one array, if they are plain numbers. NumPy's calls cost less than Arrow's."""

    def has(self, group: int) -> bool:
        return bool(self._layout.array_of[group] != _NOT_HELD)

    def add(self, group: int, array: Any) -> None:
        with self._lock:
            layout = self._layout
            layout.arrays.append(array)
            layout.array_of[group] = len(layout.arrays) - 1  # Last, as readers take no lock.
            self._bytes += array.nbytes
            if len(layout.array_of) == 1:
                self._use(layout._replace(is_whole=True))

    def _use(self, layout: _Layout) -> None:
        self._layout = layout
        array = layout.arrays[0]
        are_numbers = pa.types.is_integer(array.type) or pa.types.is_floating(array.type)
        if layout.is_whole and are_numbers and not array.null_count:
            self.numbers = array.to_numpy()

    def take(self, rows: Rows, load: Callable[[int, int], bool]) -> list[Piece] | None:
        """`load(group, row)` adds a group that the row needs. If `load` returns False, the result is None."""
        layout = self._layout
        if layout.is_whole:
            return [Piece(layout.arrays[0].take(rows.ids), rows.all)]
        lacking = np.flatnonzero(layout.array_of[rows.groups] == _NOT_HELD)
        if len(lacking):
            _, firsts = np.unique(rows.groups[lacking], return_index=True)
            # In the order of the rows, which differs between batches, so that threads decode different groups.
            for row in np.sort(lacking[firsts]).tolist():
                if not load(int(rows.groups[row]), row):
                    return None
            layout = self._layout

        numbers = layout.array_of[rows.groups]
        places = layout.starts[rows.groups] + rows.within
        if (numbers == numbers[0]).all():
            return [Piece(layout.arrays[numbers[0]].take(pa.array(places)), rows.all)]
        _, parts = rows_by_group(numbers)
        if self._joins_after(len(parts) - 1):
            return self.take(rows, load)
        return [Piece(layout.arrays[numbers[part[0]]].take(pa.array(places[part])), part) for part in parts]

    def _joins_after(self, spare_calls: int) -> bool:
        with self._lock:
            self._spare_calls += spare_calls
            if not self._can_join or self._spare_calls * _BYTES_WORTH_A_CALL < self._bytes:
                return False
            self._spare_calls = 0
            joined = _joined(self._layout)
            if joined is None:
                self._can_join = False
                return False
            self._use(joined)
            return True


def _joined(layout: _Layout) -> _Layout | None:
    """None if the arrays differ in type, as those of objects may, or if one array of their type cannot hold them."""
    if len(layout.arrays) < 2:  # Another thread has just joined them.
        return layout
    groups = np.flatnonzero(layout.array_of != _NOT_HELD)
    numbers, starts = layout.array_of[groups], layout.starts[groups]
    # An array holds its groups in their order, so each group ends where the array's next one starts.
    ends = np.empty_like(starts)
    for members in rows_by_group(numbers)[1]:
        ends[members] = np.append(starts[members[1:]], len(layout.arrays[numbers[members[0]]]))
    # Neighbours in one array are copied as one run.
    run_firsts = np.flatnonzero(np.diff(numbers, prepend=_NOT_HELD))
    run_lasts = np.append(run_firsts[1:], len(groups)) - 1
    runs = zip(numbers[run_firsts].tolist(), starts[run_firsts].tolist(), ends[run_lasts].tolist(), strict=True)
    try:
        array = pa.concat_arrays([layout.arrays[number][start:end] for number, start, end in runs])
    except pa.ArrowException:
        return None
    array_of, new_starts = np.full_like(layout.array_of, _NOT_HELD), np.zeros_like(layout.starts)
    array_of[groups] = 0
    lengths = ends - starts
    new_starts[groups] = lengths.cumsum() - lengths
    return _Layout([array], array_of, new_starts, is_whole=len(groups) == len(array_of))
