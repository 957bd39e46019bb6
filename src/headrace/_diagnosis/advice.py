"""Advice from a loader's figures. Each change is tried on a small model of what bounds the time of a step."""

import math
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from headrace._diagnosis.caching import cache_points
from headrace._diagnosis.costs import Cost, costs_of
from headrace._diagnosis.words import milliseconds
from headrace._engine.meter import READS, RUNS_PYTHON, SHIPPING, Figures
from headrace._storage.bounded import size_text

_WORTHWHILE_GAIN = 1.1
_MOST_ADVICE = 3
_MOST_THREADS = 64
# The share of the cores, or of the GIL, from which they count as used up.
_SATURATED = 0.8
# Copies and hand-offs, as a factor on the CPU time.
_COST_OF_PROCESSES = 1.08


@dataclass(frozen=True)
class Advice:
    kind: str
    """A word for programs. docs/tuning.md lists them."""
    text: str
    gain: float
    """How many times as many steps a second are expected after the change."""

    def __str__(self) -> str:
        # So far from the figures, costs that were too small to see take over.
        gain = "over 10x" if self.gain > 10 else f"{self.gain:.1f}x"
        return self.text if self.kind == "none" else f"{self.text} Expected gain: {gain}."


class Setting(NamedTuple):
    threads: int
    prefetch: int | None
    cores: int
    free_memory: int
    are_caches_full: bool
    has_processes: bool = False


def advise(figures: Figures, setting: Setting, step_alone: float | None = None) -> tuple[Advice, ...]:
    """The best first. Nothing, if too few batches were seen. `step_alone` is the step's time without a loader."""
    if figures.pace.batches < 2 or not figures.steps or figures.pace.elapsed <= 0:
        return ()
    model = _Model(figures, setting, step_alone)
    found = [*_on_waits(model), *_on_functions(model), *_on_processes(model), *_on_caches(model), *_on_options(model)]
    worthwhile = sorted(
        (advice for advice in found if advice.gain >= _WORTHWHILE_GAIN), key=lambda a: -round(a.gain, 1)
    )
    return tuple(worthwhile[:_MOST_ADVICE]) or (_last_resort(model),)


class _Model:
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
        # Standing still says nothing about storage while a core or the GIL is what threads wait for.
        is_queueing = self.holds_gil or (self.is_saturated and setting.threads > 0)
        self.costs = {key: cost._replace(wait=0) if is_queueing else cost for key, cost in costs.items()}
        self.total = sum(self.costs.values(), Cost())
        self.other_cpu = max(0.0, all_cpu - self.total.cpu)
        self.step = self._step_alone(python.cpu) if step_alone is None else step_alone
        self._slack = 1.0
        self.unhindered_period = self.period_with(self.costs)
        self._slack = min(max(self.period / self.unhindered_period, 0.8), 1.5)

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
        kinds = {key: self.figures.stations[key].kind for key in costs}
        python = sum(cost.cpu for key, cost in costs.items() if kinds[key] in RUNS_PYTHON) * self.holds_gil
        iterable = sum(cost.cpu + cost.wait for key, cost in costs.items() if kinds[key] == "iterable")
        on_cores = (total.cpu + self.other_cpu) / (cores or self.cores)
        on_threads = (total.cpu + total.wait - iterable) / threads
        return max(self.step, self._slack * max(on_cores, on_threads, python, iterable), 1e-9)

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


def _on_waits(model: _Model) -> Iterator[Advice]:
    reads = model.of_kind(*READS)
    if model.is_much(wait := sum(cost.wait for cost in reads.values())) and reads:
        text = (
            f"Storage is the limit: {model.name_of_dearest(reads)} waits {milliseconds(wait)} for each batch. Copy the "
            f"data to a local disk, or cache() it."
        )
        yield Advice("storage", text, model.gain({key: cost._replace(wait=0) for key, cost in reads.items()}))
    if iterables := model.of_kind("iterable"):
        seconds = sum(map(sum, iterables.values()))
        text = (
            f"{model.name_of_dearest(iterables)} takes {milliseconds(seconds)} for each batch, in one thread. Read the "
            f"data with an indexed source, or move the iterable's work into transform()."
        )
        spread = model.period / max(model.step, (model.total.cpu + model.other_cpu) / model.setting.cores, 1e-9)
        yield Advice("iterable", text, min(spread, model.gain(dict.fromkeys(iterables, Cost()))))


def _on_functions(model: _Model) -> Iterator[Advice]:
    if not (functions := model.of_kind(*RUNS_PYTHON)):
        return
    key = max(functions, key=lambda key: functions[key].cpu)
    name, cost = model.figures.stations[key].name, functions[key]
    if model.holds_gil or model.is_much(cost.cpu):
        fault = "holds the GIL, so it gets one core," if model.holds_gil else "is Python,"
        text = (
            f"{name} {fault} and takes {milliseconds(cost.cpu)} for each batch. Use a built-in op in its place, or "
            f"NumPy on whole batches with map_batches()."
        )
        yield Advice("gil" if model.holds_gil else "function", text, model.gain({key: cost._replace(cpu=0)}))


def _on_processes(model: _Model) -> Iterator[Advice]:
    if model.holds_gil:
        text = f'Pass executor="processes", which runs Python on all {model.setting.cores} cores.'
        cpu = (model.total.cpu + model.other_cpu) * _COST_OF_PROCESSES
        yield Advice("processes", text, model.period / max(model.step, cpu / model.cores))


def _on_caches(model: _Model) -> Iterator[Advice]:
    points = [(model.gain(point.costs), point) for point in cache_points(model.figures, model.costs)]
    for gain, point in points:
        if point.exists and model.setting.are_caches_full:
            text = f"cache() is full, and all would take {size_text(point.size)}. Raise max_bytes, or give it a path."
            yield Advice("cache", text, gain)
        elif point.exists:
            yield Advice("cache", "cache() is still filling. Later epochs will be faster, with no change.", gain)
    if not (points := [(gain, point) for gain, point in points if not point.exists]):
        return
    fitting = [(gain, point) for gain, point in points if point.size <= model.setting.free_memory / 2]
    points = fitting if any(gain >= _WORTHWHILE_GAIN for gain, _ in fitting) else points
    best = max(gain for gain, _ in points)
    gain, point = min(((gain, point) for gain, point in points if gain >= 0.9 * best), key=lambda pair: pair[1].size)
    call, place = ("cache()", "of memory") if points is fitting else ("cache(folder)", "on a fast local disk")
    text = f"Put {call} after {point.after}. It takes {size_text(point.size)} {place}, and helps from the second epoch."
    yield Advice("cache", text, gain)


def _on_options(model: _Model) -> Iterator[Advice]:
    setting, pace, total = model.setting, model.figures.pace, model.total
    if model.is_crowded_out:
        text = f"Other processes leave this one only {model.cores:.1f} of its {setting.cores} cores."
        yield Advice("cores", text, model.gain({}, cores=setting.cores))
    elif setting.threads < setting.cores:
        text = f"threads={setting.threads} leaves some of the {setting.cores} cores idle. Leave threads out."
        yield Advice("threads", text, model.gain({}, setting.cores))
    elif model.is_much(total.wait):
        needed = sum(total) / max(model.step, (total.cpu + model.other_cpu) / setting.cores, 1e-9)
        threads = min(math.ceil(1.25 * needed), _MOST_THREADS)
        text = f"The threads mostly wait. If that is latency and not bandwidth, pass threads={threads}."
        yield Advice("threads", text, model.gain({}, threads))
    if setting.prefetch is not None and setting.threads and pace.waited > 0.1 * pace.elapsed:
        text = f"prefetch={setting.prefetch} keeps the threads from working ahead. Leave it out."
        yield Advice("prefetch", text, model.period / model.unhindered_period)


def _last_resort(model: _Model) -> Advice:
    pace, cores = model.figures.pace, model.setting.cores
    if (
        model.is_saturated
        and not model.is_crowded_out
        and (gain := model.gain({}, 2 * cores, 2 * cores)) >= _WORTHWHILE_GAIN
    ):
        text = (
            f"The {cores} cores are all busy, most of all with {model.name_of_dearest(model.costs)}. Use {2 * cores}."
        )
        return Advice("cores", text, gain)
    if pace.waited <= 0.1 * pace.elapsed:
        return Advice("none", "Nothing to gain: the loader is ahead of the step.", 1.0)
    return Advice(
        "none", "The loop waits for the loader, but no change that was tried on these figures gains a tenth.", 1.0
    )
