"""How much work goes into one task, from what earlier tasks cost. Batches never depend on it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

# A task should dwarf its fixed cost: a hand-off between threads, and the Python around each native call.
_GROUP_CPU_SECONDS = 0.008
_SMALLEST_PART_SECONDS = 0.002
# And end soon enough that stopping is prompt, and no core idles long behind the last part of a batch.
_LONGEST_TASK_SECONDS = 0.04
# A kept batch keeps its whole group alive, and a group should stay in the CPU's cache until it is used.
_GROUP_BYTES = 8 * 2**20
# Batches too large for that can still be cheap, as crops from a cache are. A few of them share a task.
_FEW_STEPS, _FEW_STEPS_BYTES = 4, 32 * 2**20
_MAX_GROUP_STEPS = 256
# Sending a task to another process costs milliseconds.
_PATIENCE_WITH_PROCESSES = 12
_EXACTLY_TIMED_JOBS, _CPU_SECONDS_BETWEEN_TIMINGS, _MOST_UNTIMED_JOBS = 256, 0.004, 31
_SMOOTHING = 0.25


class JobSize(NamedTuple):
    """Light batches are grouped into one task; a heavy one is split into parts."""

    steps: int
    parts: int
    weight: int = 1
    """How many jobs its stages' times stand for. With 0 they are not timed."""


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


class CostModel:
    """CPU time says how much work a row is. Wall time also sees waits for storage, and for the GIL."""

    def __init__(self, crosses_processes: bool = False) -> None:
        self.crosses_processes = crosses_processes
        self._patience = _PATIENCE_WITH_PROCESSES if crosses_processes else 1
        self._untimed_jobs, self._jobs_to_time = 0, _EXACTLY_TIMED_JOBS
        self._per_row: tuple[float, ...] | None = None
        self.waits_for_turns = WaitsForTurns()

    def record(self, rows: int, cpu_seconds: float, wall_seconds: float, size: int) -> None:
        latest = (max(cpu_seconds, 1e-9) / rows, max(wall_seconds, 1e-9) / rows, max(size, 1) / rows)
        earlier = self._per_row or latest
        self._per_row = tuple(old + _SMOOTHING * (new - old) for old, new in zip(earlier, latest, strict=True))

    def bytes_for(self, rows: int) -> float:
        return self._per_row[2] * rows if self._per_row else 0

    def next_weight(self, rows: int) -> int:
        """Of very light jobs only some are timed, since that takes as long as a few dozen small samples do."""
        if self._jobs_to_time or self._per_row is None:
            self._jobs_to_time = max(0, self._jobs_to_time - 1)
            return 1
        if self._untimed_jobs:
            self._untimed_jobs -= 1
            return 0
        self._untimed_jobs = int(min(_CPU_SECONDS_BETWEEN_TIMINGS / (self._per_row[0] * rows), _MOST_UNTIMED_JOBS))
        return 1 + self._untimed_jobs

    def job_size(self, batch_size: int, threads: int) -> JobSize:
        if self._per_row is None:
            return JobSize(1, min(threads, batch_size))
        cpu, wall, size = (cost * batch_size for cost in self._per_row)
        by_bytes = max(_GROUP_BYTES / size, min(_FEW_STEPS, _FEW_STEPS_BYTES / size))
        steps = min(
            self._patience * min(_GROUP_CPU_SECONDS / cpu, _LONGEST_TASK_SECONDS / wall), by_bytes, _MAX_GROUP_STEPS
        )
        if steps >= 1:
            return JobSize(2 ** int(math.log2(steps)), 1)  # Few distinct sizes, so that buffers are reused.
        parts = max(min(threads, int(cpu / _SMALLEST_PART_SECONDS)), math.ceil(wall / _LONGEST_TASK_SECONDS))
        return JobSize(1, min(parts, batch_size))
