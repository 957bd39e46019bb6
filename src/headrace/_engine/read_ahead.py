"""Starts the downloads of the rows that are coming, and says when a shuffle cannot work within the cache."""

import math
import threading
from dataclasses import replace

from headrace._core.callers import warn_caller
from headrace._engine.position import Run
from headrace._order import split
from headrace._order.foresight import Foresight
from headrace._order.lanes import MOST_PIECES_IN_RUN, SMALLEST_WINDOW_FOR_LANES
from headrace._order.request import Request
from headrace._order.shuffle import Shuffle
from headrace._order.strata import ChosenPart
from headrace._plan.nodes import Node, Reorder
from headrace._storage.bounded import LIMIT_VARIABLE, MEAN_ENTRY_OVERHEAD, BoundedCache, size_text
from headrace._storage.demand import FITTING_SHARE

_AHEAD_BYTES = 256 * 2**20
_AHEAD_SHARE = 1 / 8
_AHEAD_ROWS = 2**16
# Small files cost a request each, and Python's time for it.
_FIRST_STRIDE_ROWS = 256
# The window that is being read and the next are in the cache together, beside what is read ahead.
_WINDOW_SHARE = 0.4
# The same with what entries take beyond their bytes, which counts only in a cache of a few megabytes.
_ENTRIES_SHARE = 0.5
# The pieces must leave room for what entries take beyond their bytes. Evicting one in use would thrash.
_PIECES_SHARE = 0.7
# Each rank of a machine reads ahead into its cache, and their number is not always known.
_USUAL_RANKS_ON_MACHINE = 8
# Asking for more records than this at once would keep the consumer waiting, and their pieces are long enough.
_MOST_RECORDS_ASKED = 2**20


class ReadAhead:
    """It plans in the consumer's thread, before any job asks for those rows, and never waits."""

    def __init__(self, root: Node, run: Run, seed: int, stopped: threading.Event) -> None:
        self._root, self._run, self._seed, self._stopped = root, run, seed, stopped
        schedule = run.schedule
        demand = root.cache_demand()
        limit = BoundedCache().limit(demand.is_local)
        orders = [node for node in root.walk() if isinstance(node, Reorder)]
        for node in orders:
            if isinstance(node.order, Shuffle):
                _check_shuffle(node.order, node.below, limit, run.start.epoch)
            elif isinstance(node.order, split.SplitPart | ChosenPart):
                _check_split(node.below, limit)

        is_dealt = schedule.seating is not None
        # The blocks of storage would bring the regions of other machines too.
        self._takes_blocks = demand.fits(limit) and not is_dealt
        self._foresight = Foresight(rank=schedule.rank, ranks=schedule.world_size) if is_dealt else Foresight()
        ahead_bytes = min(_AHEAD_BYTES, _AHEAD_SHARE * limit)
        room = _PIECES_SHARE * limit - ahead_bytes * min(schedule.world_size, _USUAL_RANKS_ON_MACHINE)
        self._pieces = 1 if self._takes_blocks else _pieces_at_once(orders, math.inf if demand.fits(limit) else room)

        sources = [node for node in root.walk() if not node.inputs]
        row_bytes = max(source.cache_demand().size / (source.length or 1) for source in sources)
        if not demand.fits(limit) and not demand.unit:
            row_bytes += MEAN_ENTRY_OVERHEAD * _entries_for_a_record(orders, run.start.epoch)
        ahead_rows = min(_AHEAD_ROWS, ahead_bytes / row_bytes)
        batch_records = schedule.batch_size * root.records_per_row
        self._longest_stride = max(1, int(ahead_rows / 2 / batch_records))
        self._stride = min(self._longest_stride, math.ceil(_FIRST_STRIDE_ROWS / batch_records))
        self._foreseen = 0

    def keep_ahead_of(self, steps: int) -> None:
        """It goes in long strides, so that neighbouring records are asked for together."""
        while self._is_behind(steps) and not self._is_at_end():
            if self._root.cache_demand().is_here:
                self._foreseen += self._longest_stride
                return
            self._take_stride()
            if not self._is_behind(steps):
                self._stride = min(2 * self._stride, self._longest_stride)
                return

    def _is_behind(self, steps: int) -> bool:
        return self._foreseen < steps + self._stride // 2

    def _is_at_end(self) -> bool:
        return self._run.steps is not None and self._foreseen >= self._run.steps

    def _take_stride(self) -> None:
        run = self._run
        stride = self._stride if run.steps is None else min(self._stride, run.steps - self._foreseen)
        epochs, positions, _ = run.schedule.rows(run.start, self._foreseen, stride)
        request = Request(self._seed, epochs, positions, positions, stopped=self._stopped, foresight=self._foresight)
        self._root.start_downloads(request, self._takes_blocks)
        self._foreseen += stride
        # The first stride takes single pieces, so that the first batch waits for no more than one window.
        self._foresight.pieces = self._pieces


def _pieces_at_once(orders: list[Reorder], room: float) -> int:
    """How many pieces of each run the cache has room for. Each doubling halves the requests."""
    window_records, window_bytes = 0, 0.0
    for node in orders:
        if isinstance(node.order, Shuffle) and node.order.window is not None:
            length = _distinct_records(node.below)
            window = min(node.order.window, length)
            window_records += window
            window_bytes += node.below.cache_demand().size * window / max(length, 1)
    pieces = MOST_PIECES_IN_RUN
    while pieces > 1 and (pieces * window_bytes > room or pieces * window_records > _MOST_RECORDS_ASKED):
        pieces //= 2
    return pieces


def _entries_for_a_record(orders: list[Reorder], epoch: int) -> float:
    """Neighbours share an entry. After a full shuffle, each record has its own."""
    entries = 0.0
    for node in orders:
        if isinstance(node.order, Shuffle) and (length := node.below.length):
            window = min(node.order.window or length, length)
            entries = max(entries, node.order.places(length, epoch) / window)
    return entries


def _distinct_records(node: Node) -> int:
    return min(node.length or 0, node.record_count)


def _check_shuffle(shuffle: Shuffle, below: Node, limit: int, epoch: int) -> None:
    demand, length = below.cache_demand(), _distinct_records(below)
    room = FITTING_SHARE * limit
    if demand.size <= room:
        return

    def bytes_at_once(window: int) -> float:
        places = replace(shuffle, window=window).places(below.length or 0, epoch) if window else 0
        # Each place is an entry. One that holds a single record is read once, and need not stay.
        overhead = MEAN_ENTRY_OVERHEAD if window >= 2 * places and not demand.unit else 0
        return min(demand.size, demand.size * window / length + (demand.unit + overhead) * places)

    window = min(shuffle.window or length, length)
    needed = bytes_at_once(window)
    if needed <= room:
        return

    fitting = int(_WINDOW_SHARE * limit / demand.size * length)
    for smallest_window in SMALLEST_WINDOW_FOR_LANES.values():
        if bytes_at_once(fitting) > room:  # Fewer lanes hold fewer whole shards or row groups.
            fitting = min(fitting, smallest_window - 1)
    while not demand.unit and bytes_at_once(fitting) > _ENTRIES_SHARE * limit:
        fitting //= 2
    cache = f"the cache holds {size_text(limit)}"
    if bytes_at_once(fitting) > limit:
        raise ValueError(
            f"{shuffle} needs {size_text(needed)} at once, because compressed shards and row groups are read whole, "
            f"but {cache}. Raise {LIMIT_VARIABLE}, or run `headrace convert`, or read shards with stream=True."
        )
    fix = f"Use shuffle(window={max(fitting, 1)}), or raise {LIMIT_VARIABLE}."
    if window < length or demand.unit:
        raise ValueError(f"{shuffle} needs {size_text(needed)} at once, but {cache}. {fix}")
    warn_caller(
        f"{shuffle} draws from {size_text(demand.size)}, but {cache}. It would thrash, so each sample costs a request "
        f"in every epoch. {fix}"
    )


def _check_split(below: Node, limit: int) -> None:
    """A split shuffles within blocks."""
    demand = below.cache_demand()
    needed = min(demand.size, demand.size * split.BLOCK / max(below.length or 0, 1) + demand.unit)
    if demand.unit and needed > limit:
        raise ValueError(
            f"split() needs {size_text(needed)} at once, because compressed shards and row groups are read whole, but "
            f"the cache holds {size_text(limit)}. Raise {LIMIT_VARIABLE}, or divide the data with take and skip."
        )
