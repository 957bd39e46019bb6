"""How much work goes into one task, from what earlier tasks cost. Batches never depend on it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from headrace._engine.meter import Effort
from headrace._plan.plan import Plan
from headrace._plan.users_code import on_samples

# A task should dwarf its fixed cost: a hand-off between threads, and the Python around each native call.
_GROUP_CPU_SECONDS = 0.008
_SMALLEST_PART_SECONDS = 0.002
# And end soon enough that stopping is prompt, and no core idles long behind the last part of a batch.
_LONGEST_TASK_SECONDS = 0.04
# A kept batch keeps its whole group alive.
_GROUP_BYTES = 8 * 2**20
# Batches too large for that can still be cheap, as crops from a cache are. A few of them share a task.
_FEW_STEPS, _FEW_STEPS_BYTES = 4, 32 * 2**20
_MAX_GROUP_STEPS = 256
# Groups of twice the bytes halve the Python, but need fresh pages. That pays only in a loader that has made this much.
_BYTES_BEFORE_LARGER_GROUPS = 2**30
# The steps of the chain before a filter, a pack or a bucket are single samples.
_MAX_CHUNK_STEPS = 2048
# Sending a task to another process costs milliseconds.
_PATIENCE_WITH_PROCESSES = 12
_EXACTLY_TIMED_JOBS, _CPU_SECONDS_BETWEEN_TIMINGS, _MOST_UNTIMED_JOBS = 256, 0.004, 31
_SMOOTHING = 0.25
# Walking the plan costs about this much for each column in each node, however few the rows are.
_SECONDS_FOR_A_COLUMN = 10e-6
# With so many, the walk may be most of a batch's time. Splitting would then make rows look dearer, and so go on.
_COLUMNS_OF_A_WIDE_PLAN = 256
# A task should take this many times as long as its walk.
_WALKS_IN_A_TASK = 4
# Up to this share of a batch's time may lie outside the shared loops. The jobs before and after it fill that gap.
_MOST_UNSHARED = 0.15


class JobSize(NamedTuple):
    """Light batches are grouped into one task; a heavy one shares its loops, and may be split into parts."""

    steps: int
    parts: int
    weight: int = 1
    """How many jobs its stages' times stand for. With 0 they are not timed."""
    width: int = 0
    """How many threads it can keep busy by sharing its native loops. With 0 it does not share them."""


@dataclass
class WaitsForTurns:
    """In seconds, over the life of a loader in which users' code takes turns."""

    elapsed: float = 0.0
    waited: float = 0.0
    """By the consumer."""
    in_turns: dict[str, float] = field(default_factory=dict)
    was_told: bool = False

    def add(self, elapsed: float, waited: float, in_turns: Mapping[str, float]) -> None:
        self.elapsed += elapsed
        self.waited += waited
        for name, seconds in in_turns.items():
            self.in_turns[name] = self.in_turns.get(name, 0.0) + seconds


class _RowCost(NamedTuple):
    """In seconds, summed over threads, and in bytes."""

    cpu: float
    wall: float
    unshared_cpu: float
    unshared_wall: float
    size: float


class CostModel:
    """CPU time says how much work a row is. Wall time also sees waits for storage, and for the GIL."""

    def __init__(self, crosses_processes: bool = False, in_chunks: bool = False) -> None:
        self._most_steps = _MAX_CHUNK_STEPS if in_chunks else _MAX_GROUP_STEPS
        self.crosses_processes = crosses_processes
        self.waits_for_turns = WaitsForTurns()
        self._patience = _PATIENCE_WITH_PROCESSES if crosses_processes else 1
        self._untimed_jobs = 0
        self._jobs_to_time = _EXACTLY_TIMED_JOBS
        self._per_row: _RowCost | None = None
        self._bytes_made = 0
        self._shortest_task = 0.0
        self._is_wide = False
        self._has_users_code = True
        self._may_wait = True
        """Whether a task may wait for anything but a core, outside the shared loops."""

    def take_plan(self, plan: Plan) -> None:
        """Notes what can be known before anything is measured."""
        columns = sum(len(node.features) for node in plan.root.walk())
        self._shortest_task = _WALKS_IN_A_TASK * _SECONDS_FOR_A_COLUMN * columns
        self._is_wide = columns >= _COLUMNS_OF_A_WIDE_PLAN
        self._has_users_code = bool(on_samples(plan))
        self._may_wait = self._has_users_code or not plan.cache_demand.is_here

    def record(self, rows: int, effort: Effort, size: int) -> None:
        totals = (effort.cpu, effort.wall, effort.cpu - effort.shared_cpu, effort.wall - effort.shared_wall, size)
        self._bytes_made += size
        latest = [max(total, 1e-9) / rows for total in totals]
        earlier = self._per_row or latest
        smoothed = [old + _SMOOTHING * (new - old) for old, new in zip(earlier, latest, strict=True)]
        self._per_row = _RowCost._make(smoothed)

    def bytes_for(self, rows: int) -> float:
        return self._per_row.size * rows if self._per_row else 0

    def next_weight(self, rows: int) -> int:
        """Of very light jobs only some are timed, since that takes as long as a few dozen small samples do."""
        if self._jobs_to_time or self._per_row is None:
            self._jobs_to_time = max(0, self._jobs_to_time - 1)
            return 1
        if self._untimed_jobs:
            self._untimed_jobs -= 1
            return 0
        self._untimed_jobs = int(min(_CPU_SECONDS_BETWEEN_TIMINGS / (self._per_row.cpu * rows), _MOST_UNTIMED_JOBS))
        return 1 + self._untimed_jobs

    def job_size(self, batch_size: int, threads: int) -> JobSize:
        if self._per_row is None:
            width = min(threads, batch_size)
            return JobSize(1, width if self._has_users_code else 1, width=width)
        batch = _RowCost._make([cost * batch_size for cost in self._per_row])
        steps = self._steps_in_a_group(batch)
        if steps >= 1:
            return JobSize(2 ** int(math.log2(steps)), 1)  # Few distinct sizes, so that buffers are reused.
        parts = min(self._parts(batch, threads), batch_size)
        return JobSize(1, parts, width=min(self._width(batch, parts), threads, batch_size))

    def _width(self, batch: _RowCost, parts: int) -> int:
        """While a part is outside the shared loops, it keeps only its own thread busy."""
        unshared = batch.unshared_wall if self._may_wait else batch.unshared_cpu
        return math.ceil(parts * batch.wall / unshared)

    def _steps_in_a_group(self, batch: _RowCost) -> float:
        by_cpu = max(_GROUP_CPU_SECONDS, self._shortest_task) / batch.cpu
        by_wall = max(_LONGEST_TASK_SECONDS, self._shortest_task) / batch.wall
        by_bytes = max(_GROUP_BYTES / batch.size, min(_FEW_STEPS, _FEW_STEPS_BYTES / batch.size))
        if self._bytes_made > _BYTES_BEFORE_LARGER_GROUPS:
            by_bytes *= 2
        return min(self._patience * min(by_cpu, by_wall), by_bytes, self._most_steps)

    def _parts(self, batch: _RowCost, threads: int) -> int:
        """Each part walks the whole plan in Python, so only work outside the shared loops is worth a split."""
        if self._is_wide:
            return threads if self._has_users_code else 1
        # Downloads overlap by themselves, and a wait for them can be stopped. A wait in users' code is like work.
        unshared = batch.unshared_wall if self._has_users_code else batch.unshared_cpu
        for_promptness = math.ceil(unshared / max(_LONGEST_TASK_SECONDS, self._shortest_task))
        if batch.unshared_cpu <= _MOST_UNSHARED * batch.cpu:
            return for_promptness
        for_the_cores = int(batch.unshared_cpu / max(_SMALLEST_PART_SECONDS, self._shortest_task))
        return max(min(for_the_cores, threads), for_promptness)
