"""What the engine itself costs: Python calls under the GIL, wide tables, and the wait at the start of an epoch."""

import itertools
import statistics
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import headrace as hr
import headrace.transforms as T

BATCH = 256
THREADS = (1, 16, 64)
COLUMNS = 1000


def calls_during(work: Callable[[], None]) -> int:
    """Of Python functions and of built-in ones, in this thread and in all that start meanwhile."""
    calls = itertools.count()

    def note(frame: Any, event: str, argument: Any) -> None:
        if event in ("call", "c_call"):
            next(calls)

    threading.setprofile(note)
    sys.setprofile(note)
    try:
        work()
    finally:
        sys.setprofile(None)
        threading.setprofile(None)
    return next(calls)


def calls_a_sample(dataset: hr.Dataset, batches: int, **options: Any) -> float:
    """Of a whole epoch of a new loader, with the starting of its threads. An earlier one has imported all it needs."""
    epoch = dataset.batch(BATCH).take(batches)
    next(iter(epoch.to_numpy(seed=0)))
    with epoch.to_numpy(seed=0, **options) as loader:
        return calls_during(lambda: all(loader)) / (batches * BATCH)


def print_calls(photos: Path) -> None:
    files = hr.read_images(photos).select_columns("image", "label").shuffle().repeat()
    crops = files.transform("image", T.DecodeImage(), T.RandomResizedCrop(224), T.RandomHorizontalFlip())
    chains = {
        "Photos": crops,
        "With `ColorJitter`": crops.transform("image", T.ColorJitter(0.4, 0.4, 0.4, 0.1)),
        "With `RandAugment`": crops.transform("image", T.RandAugment()),
    }
    print(f"\nPython calls a photo, in all threads, batch {BATCH}\n")
    print(f"| Chain | {' | '.join(f'`threads={threads}`' for threads in THREADS)} |\n|---|{'--:|' * len(THREADS)}")
    for name, chain in chains.items():
        counts = [calls_a_sample(chain, 24, threads=threads) for threads in THREADS]
        print(f"| {name} | {' | '.join(f'{count:.1f}' for count in counts)} |", flush=True)

    numbers = hr.from_arrays({"x": np.zeros((10**5, 8), np.float32), "label": np.arange(10**5)}).shuffle()
    for concurrent in (False, True):
        kept = numbers.filter(lambda sample: True, concurrent=concurrent)
        beyond = calls_a_sample(kept, 100) - 1
        print(f"\nA filter with no index and {concurrent=} adds {beyond:.1f} calls a sample to its function's own.")


def print_wide_tables(rounds: int) -> None:
    table = hr.from_arrays({f"column{index}": np.zeros(20_000, np.float32) for index in range(COLUMNS)})
    batches = table.shuffle().batch(BATCH)

    def cpu_seconds(threads: int | None) -> float:
        start = time.process_time()
        with batches.to_numpy(seed=0, threads=threads) as loader:
            all(loader)
        return time.process_time() - start

    pairs = [(cpu_seconds(None), cpu_seconds(0)) for _ in range(rounds)]
    ratio = statistics.median(default / alone for default, alone in pairs)
    print(f"\nWith {COLUMNS:,} columns, the default threads take {ratio:.2f} times the CPU time of threads=0.")


def print_first_waits(photos: Path, rounds: int) -> None:
    """The step sleeps for twice as long as a batch takes on one core."""
    files = hr.read_images(photos).repeat(4).shuffle()
    batches = files.transform("image", T.DecodeImage(), T.RandomResizedCrop(224)).batch(64, drop_last=True)
    start = time.perf_counter()
    steps = sum(1 for _ in batches.to_numpy(seed=0, threads=0))
    work = (time.perf_counter() - start) / steps

    loader, first, later = batches.to_numpy(seed=0), [], []
    for epoch in range(1 + rounds):
        loader.set_epoch(epoch)
        asked = time.perf_counter()
        for step, _ in enumerate(loader):
            if epoch:
                (later if step else first).append(time.perf_counter() - asked)
            time.sleep(2 * work)
            asked = time.perf_counter()
    print(
        f"\nA batch takes {1000 * work:.0f} ms on one core. Under a slower step, the loop waits "
        f"{1000 * statistics.median(first):.2f} ms for an epoch's first batch, and "
        f"{1000 * statistics.median(later):.2f} ms for any other."
    )


def run(photos: Path, rounds: int) -> None:
    print_calls(photos)
    print_wide_tables(rounds)
    print_first_waits(photos, rounds)
