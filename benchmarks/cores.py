"""One loader with n threads on n cores, against the sum of n one-thread processes that run at once on the same cores.

Those share nothing but the hardware, so they show what the cores can give. Each has a core to itself, and is tried both
with `threads=0`, where the caller computes, and with `threads=1`. The stronger of the two counts.
"""

import os
import statistics
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from fashion_mnist import decoded_records
from photos import BATCH, SIZE

from headrace._cli.bench.figures import median_ratio
from headrace._cli.bench.processes import Runner
from headrace._cli.bench.turns import turn
from headrace._core.machine import available_cpus

COUNTS = (1, 2, 4, 8, 16)
Chain = Callable[[], Any]


def _photos(folder: Path) -> Any:
    import headrace as hr
    from headrace._cli.bench.loaders.ours import random_crops

    return random_crops(hr.read_images(folder).shuffle().repeat(), "image", SIZE)


def _augmented(folder: Path) -> Any:
    import headrace.transforms as T

    return _photos(folder).transform("image", T.RandAugment())


def _records(paths: list[str]) -> Any:
    return decoded_records(paths).repeat()


def _serve(driver: Connection, chain: Chain, cores: list[int], threads: int) -> None:
    os.sched_setaffinity(0, cores)
    # Endless, as with many cores a small epoch is mostly its start and its end.
    batches = iter(chain().select_columns(["image", "label"]).batch(BATCH).to_torch(threads=threads))
    while True:
        driver.send(turn(batches, driver.recv()))


def _together(team: list[Runner], seconds: float) -> float:
    for runner in team:
        runner.send(seconds)
        runner.thaw()
    rate = sum(runner.receive() for runner in team)
    for runner in team:
        runner.freeze()
    return rate


def _race(chain: Chain, cores: list[int], rounds: int, seconds: float) -> list[list[float]]:
    """The rates of the one loader, of the processes with `threads=0`, and of those with `threads=1`."""
    plans = [[(cores, len(cores))], *([([core], threads) for core in cores] for threads in (0, 1))]
    with ExitStack() as stack:
        teams = [[stack.enter_context(Runner(_serve, chain, *member)) for member in plan] for plan in plans]
        turns = [[_together(team, seconds) for team in teams] for _ in range(1 + rounds)]
    return [list(rates) for rates in zip(*turns[1:], strict=True)]  # The first round warms up.


def run(shards: list[str], photos: Path, rounds: int, seconds: float) -> None:
    if not hasattr(os, "sched_setaffinity"):
        print("\nThe benchmark of cores is left out: this system cannot pin a process to cores.")
        return
    cores = sorted(os.sched_getaffinity(0))[: available_cpus()]
    for title, chain in {
        "Photos": partial(_photos, photos),
        "Photos with RandAugment": partial(_augmented, photos),
        "Fashion-MNIST TFRecords": partial(_records, shards),
    }.items():
        print(f"\n{title}, in samples a second\n")
        rate_headings = "One loader | Processes, `threads=0` | Processes, `threads=1`"
        print(f"| Cores | {rate_headings} | One loader, against the faster processes | Range |")
        print("|--:|--:|--:|--:|--:|--:|")
        for count in (count for count in COUNTS if count <= len(cores)):
            ours, *separate = rates = _race(chain, cores[:count], rounds, seconds)
            stronger = max(separate, key=statistics.median)
            shares = [our / their for our, their in zip(ours, stronger, strict=True)]
            medians = " | ".join(f"{statistics.median(values):,.0f}" for values in rates)
            share = f"{median_ratio(ours, stronger):.0%} | {min(shares):.0%} to {max(shares):.0%}"
            print(f"| {count} | {medians} | {share} |", flush=True)
