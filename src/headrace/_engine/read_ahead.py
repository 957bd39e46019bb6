"""Starts the downloads of the rows that are coming, and says when a shuffle cannot work within the cache."""

import math
import threading
import warnings
from typing import Any

from headrace._core.memory import Array
from headrace._engine.position import Run
from headrace._order import split
from headrace._order.request import Request
from headrace._order.shuffle import BLOCKS_PER_WINDOW, Shuffle
from headrace._plan.nodes import Node, Reorder
from headrace._storage.bounded import LIMIT_VARIABLE, BoundedCache, size_text
from headrace._storage.demand import FITTING_SHARE, CacheDemand

_AHEAD_BYTES = 256 * 2**20
_AHEAD_SHARE = 1 / 8
_AHEAD_ROWS = 2**16
# Small files cost a request each, and Python's time for it.
_FIRST_STRIDE_ROWS = 256
# The window that is being read and the next are in the cache together, beside what is read ahead.
_WINDOW_SHARE = 0.4


class ReadAhead:
    """It plans in the consumer's thread, before any job asks for those rows, and never waits."""

    def __init__(self, root: Node, run: Run, seed: int, stopped: threading.Event) -> None:
        self._root, self._run, self._seed, self._stopped = root, run, seed, stopped
        demand = root.cache_demand()
        limit = BoundedCache().limit(demand.is_local)
        for node in root.walk():
            if isinstance(node, Reorder) and isinstance(node.order, Shuffle):
                _check_shuffle(node.order, node.below, limit)
            elif isinstance(node, Reorder) and isinstance(node.order, split.SplitPart):
                _check_split(node.below, limit)
        self._fits = demand.fits(limit)
        row_bytes = max(node.cache_demand().size / (node.length or 1) for node in root.walk() if not node.inputs)
        rows = min(_AHEAD_ROWS, min(_AHEAD_BYTES, _AHEAD_SHARE * limit) / row_bytes)
        batch_records = run.schedule.batch_size * root.records_per_row
        self._longest_stride = max(1, int(rows / 2 / batch_records))
        self._stride = min(self._longest_stride, math.ceil(_FIRST_STRIDE_ROWS / batch_records))
        self._foreseen = 0
        self._blocks: dict[Any, Array] = {}

    def keep_ahead_of(self, steps: int) -> None:
        """It goes in long strides, so that neighbouring records are asked for together."""
        while self._foreseen < steps + self._stride // 2 and (
            self._run.steps is None or self._foreseen < self._run.steps
        ):
            if self._root.cache_demand().is_here:
                self._foreseen += self._longest_stride
                return
            stride = self._stride if self._run.steps is None else min(self._stride, self._run.steps - self._foreseen)
            epochs, places, _ = self._run.schedule.rows(self._run.start, self._foreseen, stride)
            request = Request(self._seed, epochs, places, places, stopped=self._stopped, foreseen=self._blocks)
            self._root.start_downloads(request, self._fits)
            self._foreseen += stride
            if self._foreseen >= steps + self._stride // 2:
                self._stride = min(2 * self._stride, self._longest_stride)
                return


def _check_shuffle(shuffle: Shuffle, below: Node, limit: int) -> None:
    demand, length = below.cache_demand(), min(below.length or 0, below.record_count)
    if demand.size <= FITTING_SHARE * limit:
        return
    cache = f"the cache holds {size_text(limit)}"
    window = min(shuffle.window or length, length)
    fitting = int(_WINDOW_SHARE * limit / demand.size * length)
    if (needed := _window_bytes(demand, window, length)) <= FITTING_SHARE * limit:
        return
    if _window_bytes(demand, fitting, length) > limit:
        raise ValueError(
            f"{shuffle} needs {size_text(needed)} at once, because compressed shards and row groups are read whole, "
            f"but {cache}. Raise {LIMIT_VARIABLE}, or run `headrace convert`, or read shards with stream=True."
        )
    fix = f"Use shuffle(window={max(fitting, 1)}), or raise {LIMIT_VARIABLE}."
    if window < length or demand.unit:
        raise ValueError(f"{shuffle} needs {size_text(needed)} at once, but {cache}. {fix}")
    warnings.warn(
        f"{shuffle} draws from {size_text(demand.size)}, but {cache}. It would thrash, so each sample costs a request "
        f"in every epoch. {fix}",
        stacklevel=6,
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


def _window_bytes(demand: CacheDemand, window: int, length: int) -> float:
    return min(demand.size, demand.size * window / length + demand.unit * min(window, BLOCKS_PER_WINDOW))
