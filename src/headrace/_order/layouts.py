"""What an operator derives from the order of a whole epoch."""

import os
import threading
from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from headrace._core.columns import rows_by_group
from headrace._core.memory import Array
from headrace._order.keys import fold
from headrace._order.request import Request

Layout = TypeVar("Layout")

# The keyed kernels hold the GIL, so a long epoch is gone through in steps.
_STEP = 2**18
# A chunk may span two epochs. Of small data it may span many rounds of a repeat.
_FEWEST_KEPT, _MOST_KEPT, _KEPT_POSITIONS = 2, 1025, 2**24


def room_for_layouts(length: int) -> int:
    return min(max(_KEPT_POSITIONS // max(length, 1), _FEWEST_KEPT), _MOST_KEPT)


class Input(NamedTuple):
    """What lies below an operator."""

    length: int
    records: Callable[[Request], Array]
    varies: bool
    """Whether its order depends on the seed or the epoch."""


class Layouts(Generic[Layout]):
    """Puts a value for each record in an epoch's order, and remembers what `arrange` makes of that."""

    def __init__(self, below: Input, by_record: Array, arrange: Callable[[Array], Layout]) -> None:
        self._below = below
        self._by_record = by_record
        self._arrange = arrange
        self._room = room_for_layouts(below.length)
        self._kept: dict[tuple[int, int, int], Layout] = {}
        self._locks: dict[int, threading.Lock] = {}  # By process, as a fork may inherit one that is held.

    def __reduce__(self) -> tuple[Any, ...]:
        return Layouts, (self._below, self._by_record, self._arrange)

    def of(self, request: Request) -> list[tuple[Array | slice, Layout]]:
        """The request's rows, in groups that share a layout."""
        rounds = fold(request.epochs, request.cycles)
        if not self._below.varies or (rounds == rounds[0]).all():
            return [(slice(None), self._of_first_row(request))]
        _, round_of_row = np.unique(rounds, return_inverse=True)
        _, rows_by_round = rows_by_group(round_of_row)
        return [(rows, self._of_first_row(request.rows(rows[:1]))) for rows in rows_by_round]

    def _of_first_row(self, request: Request) -> Layout:
        key = (0, 0, 0)
        if self._below.varies:
            key = (request.seed, int(request.epochs[0]), int(request.cycles[0]))
        with self._locks.setdefault(os.getpid(), threading.Lock()):
            if key not in self._kept:
                if len(self._kept) == self._room:
                    oldest = next(iter(self._kept))
                    del self._kept[oldest]
                self._kept[key] = self._arrange(self._in_order(request.rows(slice(1))))
            return self._kept[key]

    def _in_order(self, row: Request) -> Array:
        values = np.empty(self._below.length, self._by_record.dtype)
        for start in range(0, len(values), _STEP):
            row.raise_if_stopped()
            positions = np.arange(start, min(start + _STEP, len(values)))
            request = Request(row.seed, row.epochs, positions, positions, row.cycles, stopped=row.stopped)
            values[start : start + _STEP] = self._by_record.take(self._below.records(request))
        return values
