"""A race in turns of a fixed time, which takes no longer on a large data set than on a small one.

Each loader is one endless stream in a process of its own. Between its turns that process and its workers are frozen,
so they take no core from the others and fill no queue. Ending the iterator instead would measure starting it.
"""

import importlib
import multiprocessing
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from headrace._cli.bench.agreement import Batch, digest, disagreement, rows_in
from headrace._cli.bench.peers import Entry
from headrace._cli.bench.processes import Runner, RunnerFailed
from headrace._cli.bench.work import Work
from headrace._core.progress import Progress

_LEAD_IN = 0.25


class Timing(NamedTuple):
    rounds: int = 5
    seconds: float = 1
    timeout: float = 120


@dataclass
class Result:
    entry: Entry
    first_batch_seconds: float = 0
    rates: list[float] = field(default_factory=list)
    failure: str | None = None


def race(entries: Sequence[Entry], work: Work, timing: Timing) -> list[Result]:
    """The first entry is the one that the others must agree with. If it fails, this raises."""
    results = [Result(entry) for entry in entries]
    runners: list[Runner] = []
    with ExitStack() as stack, Progress("Measuring", len(entries) * (timing.rounds + 3)) as progress:

        def ask(number: int, doing: str, order: object) -> Any:
            result, runner, answer = results[number], runners[number], None
            if result.failure is None:
                progress.describe(f"{doing}: {result.entry.name}")
                try:
                    answer = runner.ask(order, timing.timeout + 2 * timing.seconds)
                except RunnerFailed as failure:
                    if number == 0:
                        raise ValueError(f"{result.entry.name} failed: {failure}") from None
                    result.failure = str(failure)
            progress.advance(1)
            return answer

        for number, result in enumerate(results):
            runners.append(stack.enter_context(Runner(_serve, result.entry, is_silent=True)))
            result.first_batch_seconds = ask(number, "Starting", work)
            ask(number, "Warming up", timing.seconds)
        for round in range(timing.rounds):
            for number, result in enumerate(results):
                result.rates.append(ask(number, f"Round {round + 1} of {timing.rounds}", timing.seconds))
        # Last, as a queue would fill meanwhile.
        digests = [ask(number, "Checking", None) for number in range(len(results))]
    for result, theirs in zip(results, digests, strict=True):
        result.failure = result.failure or disagreement(work, digests[0], theirs)
    return results


def turn(batches: Iterator[Batch], seconds: float, clock: Callable[[], float] = time.perf_counter) -> float:
    """Samples a second, after a lead-in that drains what was made ahead.

    Both edges are the first batch past a deadline. Workers that deliver in bursts are thus timed over whole bursts.
    """

    def until(deadline: float) -> tuple[int, float]:
        samples = 0
        while True:
            samples += rows_in(next(batches))
            if (now := clock()) > deadline:
                return samples, now

    _, start = until(clock() + _LEAD_IN * seconds)
    samples, end = until(start + seconds)
    return samples / (end - start)


def prepare_process() -> None:
    """Workers start as they would in a user's script, and no framework takes memory from a job on the GPU."""
    multiprocessing.set_start_method(None, force=True)
    os.environ["CUDA_VISIBLE_DEVICES"] = ""


def _serve(driver: Connection, entry: Entry) -> None:
    prepare_process()
    work = driver.recv()
    build = importlib.import_module(entry.module).batches
    start = time.perf_counter()
    batches = iter(build(work, **entry.options))
    first = next(batches)
    driver.send(time.perf_counter() - start)
    while (seconds := driver.recv()) is not None:
        driver.send(turn(batches, seconds))
    in_order = iter(build(replace(work, is_check=True), **entry.options))
    driver.send(digest(work, first, in_order))
    driver.recv()  # It is killed here, with its iterators open: closing one of tf.data can take seconds.
