"""A race in whole epochs. Contenders have a process each and take turns, so that drift hits all alike."""

import multiprocessing
import statistics
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from headrace._cli.bench.figures import median_ratio
from headrace._cli.bench.processes import Runner

Contender = Callable[[], Iterable[tuple[Any, Any]]]
"""Builds something that yields one epoch of (images, labels) each time that it is iterated."""


class Epochs:
    """Calls `batches` for each epoch."""

    def __init__(self, batches: Contender) -> None:
        self._batches = batches

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        return iter(self._batches())


def first_epochs(contender: Contender) -> Epochs:
    """Opens the data anew for each epoch, so that nothing that was kept in memory helps."""
    warnings.filterwarnings("ignore", "This replays an epoch")
    return Epochs(contender)


class Output(NamedTuple):
    """What shows that contenders do the same work. The epoch that it is taken from also warms them up."""

    exact: Any
    means: list[float]
    tolerance: float = 0.03

    def is_like(self, other: "Output") -> bool:
        ratios = (ours / theirs for ours, theirs in zip(self.means, other.means, strict=True))
        return self.exact == other.exact and all(abs(ratio - 1) <= self.tolerance for ratio in ratios)


Summary = Callable[[Iterable[tuple[Any, Any]]], Output]


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def _one_epoch(epochs: Iterable[tuple[Any, Any]]) -> tuple[float, int]:
    """Until the last batch. Closing a tf.data iterator can wait a second or more for its autotuner's nap."""
    samples, start = 0, time.perf_counter()
    for images, _ in epochs:
        samples, end = samples + images.shape[0], time.perf_counter()
    return end - start, samples


def _output_of(epochs: Iterable[tuple[Any, Any]]) -> Output:
    import numpy as np

    forms, label_sum, pixel_sum, samples = set(), 0, 0.0, 0
    for images, labels in epochs:
        images, labels = np.asarray(images), np.asarray(labels)
        forms.add((images.dtype.name, *sorted(images.shape[1:])))
        label_sum, samples = label_sum + int(labels.sum()), samples + len(labels)
        pixel_sum += float(abs(images).mean(dtype=float)) * len(labels)
    return Output((sorted(forms), samples, label_sum), [pixel_sum / samples])


def _serve(driver: Connection, contender: Contender, seconds: float, summary: Summary) -> None:
    epochs = contender()
    driver.send(summary(epochs))
    while driver.recv():
        elapsed = samples = 0.0
        while elapsed < seconds:
            more_seconds, more_samples = _one_epoch(epochs)
            elapsed, samples = elapsed + more_seconds, samples + more_samples
        driver.send(samples / elapsed)


def race(
    contenders: Mapping[str, Contender], rounds: int, seconds: float, summary: Summary = _output_of
) -> dict[str, list[float]]:
    """Returns each contender's samples a second in each round. A turn is whole epochs for at least `seconds`."""
    with ExitStack() as stack:
        runners, outputs = {}, {}
        for name, contender in contenders.items():
            runners[name] = stack.enter_context(Runner(_serve, contender, seconds, summary))
            outputs[name] = runners[name].receive()
        first = next(iter(outputs.values()))
        for name, output in outputs.items():
            if not output.is_like(first):
                raise RuntimeError(f"{name} does other work than the first contender: {output} against {first}")
        rates: dict[str, list[float]] = {name: [] for name in contenders}
        for _ in range(rounds):
            for name, runner in runners.items():
                runner.send(True)
                rates[name].append(runner.receive())
        for runner in runners.values():
            runner.send(False)
            runner.join()
        return rates


def print_rates(title: str, rates: Mapping[str, list[float]]) -> None:
    """The first contender is compared with each of the others, round by round."""
    ours = next(iter(rates.values()))
    print(f"\n{title}\n\n| Loader | Samples a second | Range | Headrace, times as fast |\n|---|--:|--:|--:|")
    for name, values in rates.items():
        median = statistics.median(values)
        ratio = "" if values is ours else f"{median_ratio(ours, values):.2f}x"
        print(f"| {name} | {median:,.0f} | {min(values):,.0f} to {max(values):,.0f} | {ratio} |", flush=True)
