"""Advice from a loader's figures. Each change is tried on the model, which gives its gain."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from headrace._diagnosis.caching import cache_points
from headrace._diagnosis.costs import Cost
from headrace._diagnosis.model import Model, Setting
from headrace._diagnosis.words import milliseconds
from headrace._engine.meter import READS, RUNS_PYTHON, Figures
from headrace._engine.turns import what_ends_turns
from headrace._storage.bounded import size_text

_WORTHWHILE_GAIN = 1.1
_MOST_ADVICE = 3
_MOST_THREADS = 64
# Copies and hand-offs, as a factor on the CPU time.
_COST_OF_PROCESSES = 1.08


@dataclass(frozen=True)
class Advice:
    """A change that should make training faster. A `Report` and a `Diagnosis` each hold up to three.

    They hold none if the loop was too short to judge by.

    Example:
        >>> loader = hr.from_arrays({"x": np.ones((20_000, 8))}).batch(10).to_numpy("x")
        >>> total = sum(batch.sum() for batch in loader)
        >>> best = loader.report().advice[0]
        >>> print(f"Expect {best.gain:.1f}x. {best.text}")
        Expect ...x. ...
    """

    kind: str
    """A word for programs: `"cache"`, `"storage"`, `"gil"`, `"processes"`, `"turns"`, `"function"`, `"iterable"`,
    `"threads"`, `"prefetch"` or `"cores"`. It is `"none"` if no change would gain a tenth."""
    text: str
    """The change, in sentences."""
    gain: float
    """How many times as many steps a second are expected after the change."""

    def __str__(self) -> str:
        # So far from the figures, costs that were too small to see take over.
        gain = "over 10x" if self.gain > 10 else f"{self.gain:.1f}x"
        return self.text if self.kind == "none" else f"{self.text} Expected gain: {gain}."


def advise(figures: Figures, setting: Setting, step_alone: float | None = None) -> tuple[Advice, ...]:
    """The best first. Nothing, if too few batches were seen. `step_alone` is the step's time without a loader."""
    if figures.pace.batches < 2 or not figures.steps or figures.pace.elapsed <= 0:
        return ()
    model = Model(figures, setting, step_alone)
    found = [*_on_waits(model), *_on_functions(model), *_on_processes(model), *_on_caches(model), *_on_options(model)]
    worthwhile = sorted(
        (advice for advice in found if advice.gain >= _WORTHWHILE_GAIN), key=lambda a: -round(a.gain, 1)
    )
    return tuple(worthwhile[:_MOST_ADVICE]) or (_last_resort(model),)


def _on_waits(model: Model) -> Iterator[Advice]:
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


def _on_functions(model: Model) -> Iterator[Advice]:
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


def _on_processes(model: Model) -> Iterator[Advice]:
    if model.waits_for_turns:
        name = model.name_of_dearest(model.in_turns(model.costs))
        cpu = (model.total.cpu + model.other_cpu) * _COST_OF_PROCESSES
        period = max(model.step, cpu / model.cores, sum(model.total) / model.setting.threads)
        yield Advice("turns", f"The calls of {name} take turns. {what_ends_turns(name)}", model.period / period)
    if model.holds_gil:
        text = f'Pass executor="processes", which runs Python on all {model.setting.cores} cores.'
        cpu = (model.total.cpu + model.other_cpu) * _COST_OF_PROCESSES
        yield Advice("processes", text, model.period / max(model.step, cpu / model.cores))


def _on_caches(model: Model) -> Iterator[Advice]:
    points = [(model.gain(point.costs), point) for point in cache_points(model.figures, model.costs)]
    for gain, point in points:
        if point.exists and model.setting.are_caches_full:
            text = f"cache() is full, and all would take {size_text(point.size)}. Raise max_bytes, or give it a path."
            yield Advice("cache", text, gain)
        elif point.exists and model.setting.has_processes:
            yield Advice("cache", "cache() lacks samples. Give it a folder with room, which the workers share.", gain)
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
    if point.follows_python:
        text += " Do so only if your code before it draws nothing at random."
    yield Advice("cache", text, gain)


def _on_options(model: Model) -> Iterator[Advice]:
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


def _last_resort(model: Model) -> Advice:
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
