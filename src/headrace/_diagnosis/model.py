"""What bounds the time of a step, from a loader's figures: the step itself, the cores, the threads or the GIL."""

import sys
from collections.abc import Mapping
from operator import mul
from typing import NamedTuple

from headrace._diagnosis.costs import Cost, costs_of
from headrace._engine.meter import RUNS_PYTHON, SHIPPING, Figures

# The share of the cores, or of the GIL, from which they count as used up.
_SATURATED = 0.8


class Setting(NamedTuple):
    threads: int
    prefetch: int | None
    cores: int
    free_memory: int
    are_caches_full: bool
    has_processes: bool = False


class Model:
    """All times are for one step."""

    def __init__(self, figures: Figures, setting: Setting, step_alone: float | None) -> None:
        self.figures, self.setting, pace = figures, setting, figures.pace
        self.period, costs = pace.elapsed / pace.batches, costs_of(figures)
        elsewhere = sum(cost.cpu for key, cost in costs.items() if key != SHIPPING.key) * setting.has_processes
        all_cpu = pace.process_cpu / pace.batches + elsewhere
        queued = sum(spent.queued for spent in figures.spent.values()) / figures.steps
        is_alone = all_cpu >= _SATURATED * setting.cores * self.period
        self.is_crowded_out = (
            not is_alone and queued > 0.5 * sum(costs.values(), Cost()).wait and queued > 0.3 * all_cpu
        )
        self.is_saturated = is_alone or self.is_crowded_out
        self.cores = max(all_cpu / self.period, 0.01) if self.is_crowded_out else setting.cores
        """Those that it really gets."""
        python = sum((cost for key, cost in costs.items() if figures.stations[key].kind in RUNS_PYTHON), Cost())
        # Threads that queue for the GIL stand still, though together they keep about one core busy.
        is_parallel = min(setting.threads, setting.cores) > 1 and not setting.has_processes
        self.holds_gil = is_parallel and python.wait > 0.3 * python.cpu and 0.6 < python.cpu / self.period < 1.2
        turns = sum(sum(self.in_turns(costs).values(), Cost())) if setting.threads else 0
        self.waits_for_turns = turns > max(0.6 * pace.waited / pace.batches, 0.2 * self.period)
        """Whether the loop waits much, and mostly for code that takes turns."""
        self.holds_gil &= not self.waits_for_turns
        # Standing still says nothing about storage while a core or the GIL is what threads wait for.
        is_queueing = self.holds_gil or (self.is_saturated and setting.threads > 0)
        self.costs = {key: cost._replace(wait=0) if is_queueing else cost for key, cost in costs.items()}
        self.total = sum(self.costs.values(), Cost())
        self.other_cpu = max(0.0, all_cpu - self.total.cpu)
        self.step = self._step_alone(python.cpu) if step_alone is None else step_alone
        bounds = self._bounds(self.costs, setting.threads or 1, self.cores)
        self.unhindered_period = max(self.step, *bounds, 1e-9)
        # What the figures leave unexplained goes with the bound that holds now, and ends with it.
        slack = min(max(self.period / self.unhindered_period, 0.8), 1.5)
        self._slacks = [slack if bound >= 0.9 * max(bounds) else 1 for bound in bounds]

    def _step_alone(self, python_cpu: float) -> float:
        pace = self.figures.pace
        step, own_cpu = pace.stepped / pace.batches, pace.step_cpu / pace.batches
        if self.holds_gil:  # It had to queue too: at least once, and at most whenever the function ran.
            return max(own_cpu, step - (sys.getswitchinterval() if pace.waited > pace.stepped else python_cpu))
        if self.is_saturated and self.setting.threads and self.other_cpu > 0.3 * step:
            return min(step, max(own_cpu, self.other_cpu / self.setting.cores))
        return step

    def period_with(self, costs: Mapping[str, Cost], threads: int | None = None, cores: int | None = None) -> float:
        threads, total = self.setting.threads if threads is None else threads, sum(costs.values(), Cost())
        if not threads:
            return self.step + total.cpu + total.wait
        bounds = self._bounds(costs, threads, cores or self.cores)
        return max(self.step, *map(mul, self._slacks, bounds), 1e-9)

    def _bounds(self, costs: Mapping[str, Cost], threads: int, cores: float) -> tuple[float, ...]:
        """Set by the cores, the threads, the GIL, an iterable's one thread, and code that takes turns with the step."""
        total, kinds = sum(costs.values(), Cost()), {key: self.figures.stations[key].kind for key in costs}
        python = sum(cost.cpu for key, cost in costs.items() if kinds[key] in RUNS_PYTHON) * self.holds_gil
        iterable = sum(cost.cpu + cost.wait for key, cost in costs.items() if kinds[key] == "iterable")
        turns = sum(sum(self.in_turns(costs).values(), Cost()))
        of_cores, of_threads = (total.cpu + self.other_cpu) / cores, (total.cpu + total.wait - iterable) / threads
        return of_cores, of_threads, python, iterable, self.step + turns if turns else 0

    def in_turns(self, costs: Mapping[str, Cost]) -> dict[str, Cost]:
        """An iterable is read here, even if the rest runs in worker processes."""
        stations, is_all_here = self.figures.stations, not self.setting.has_processes
        return {
            key: cost
            for key, cost in costs.items()
            if stations[key].takes_turns and (is_all_here or stations[key].kind == "iterable")
        }

    def gain(self, changed: Mapping[str, Cost], threads: int | None = None, cores: int | None = None) -> float:
        """Against the model's own time for things as they are, so that what it cannot explain is no gain."""
        now = min(self.period, max(self.period_with(self.costs), self.figures.pace.stepped / self.figures.pace.batches))
        return now / self.period_with({**self.costs, **changed}, threads, cores)

    def of_kind(self, *kinds: str) -> dict[str, Cost]:
        return {key: cost for key, cost in self.costs.items() if self.figures.stations[key].kind in kinds}

    def name_of_dearest(self, costs: Mapping[str, Cost]) -> str:
        return self.figures.stations[max(costs, key=lambda key: sum(costs[key]))].name

    def is_much(self, seconds: float) -> bool:
        return seconds >= 0.25 * sum(self.total)
