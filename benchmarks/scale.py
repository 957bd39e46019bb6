"""What starting and resuming cost on a synthetic source of up to a billion records, for the last of 1,000 ranks."""

import json
import statistics
import time
import tracemalloc
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

import headrace as hr

SIZES = (10**6, 10**9)
RANKS, BATCH = 1000, 64

CHAINS: dict[str, Callable[[hr.Dataset], hr.Dataset]] = {
    "`shuffle()`": lambda data: data.shuffle(),
    "`shuffle(window=)`, a hundredth": lambda data: data.shuffle(window=len(data) // 100),
    "`split`, `shuffle`": lambda data: data.split(0.1, 0.9)[1].shuffle(),
    "`shuffle`, `repeat(100)`": lambda data: data.shuffle().repeat(100),
    "`mix` of two shuffles": lambda data: hr.mix(
        [part.shuffle() for part in data.split(0.5, 0.5)], weights=[0.7, 0.3], count=len(data)
    ),
}


class Numbers(hr.Source):
    """Each record is its own number, so nothing is stored."""

    fingerprint = "numbers"

    def __init__(self, length: int) -> None:
        self.schema, self.length, self.reads = {"id": hr.Feature("int64")}, length, 0

    def read(self, ids: Any, columns: Sequence[str]) -> dict[str, Any]:
        self.reads += len(ids)
        return {"id": ids}


class Cost(NamedTuple):
    records_read: int
    peak_bytes: int


def loader_of(source: Numbers, chain: str) -> hr.Loader:
    """Without threads, so that nothing is read ahead."""
    batches = CHAINS[chain](hr.from_source(source)).batch(BATCH)
    return batches.to_numpy("id", rank=RANKS - 1, world_size=RANKS, threads=0, seed=0, remainder="wrap")


def late_state(size: int, chain: str) -> str:
    """Before the last step of epoch 89."""
    loader = loader_of(Numbers(size), chain)
    loader.seek(90 * len(loader) - 1)
    return json.dumps(loader.state_dict())


def first_batch(source: Numbers, chain: str, state: str | None) -> Any:
    loader = loader_of(source, chain)
    if state:
        loader.load_state_dict(json.loads(state))
    return next(iter(loader))


def cost_of(size: int, chain: str, state: str | None) -> Cost:
    """From building the chain to holding a batch. NumPy's arrays are traced, also those that are never touched."""
    first_batch(Numbers(size), chain, state)  # Loads the modules.
    tracemalloc.start()
    try:
        first_batch(source := Numbers(size), chain, state)
        return Cost(source.reads, tracemalloc.get_traced_memory()[1])
    finally:
        tracemalloc.stop()


def _milliseconds(work: Callable[..., Any], *arguments: Any, rounds: int = 51) -> float:
    times = []
    for _ in range(rounds):
        start = time.perf_counter()
        work(*arguments)
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times)


def _nanoseconds_a_position(size: int, chain: str, rows: int = 4096) -> float:
    """All that a loader does for a sample of the last rank, when reading is free."""
    batches = CHAINS[chain](hr.from_source(Numbers(size))).batch(rows)
    steps = iter(batches.to_numpy("id", rank=RANKS - 1, world_size=RANKS, threads=0, seed=0, steps_per_epoch=10**6))
    start = time.process_time()
    delivered = sum(len(next(steps)) for _ in range(256))
    return 1e9 * (time.process_time() - start) / delivered


def run() -> None:
    print(f"\nTo the first batch of {BATCH} on the last of {RANKS:,} ranks; resuming is at the end of epoch 89\n")
    print("| Chain | Records | Start, ms | Resume, ms | Records read | Peak allocation, kB | Later, ns a sample |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for chain in CHAINS:
        for size in SIZES:
            states = None, late_state(size, chain)
            reads, peak = np.max([cost_of(size, chain, state) for state in states], axis=0)
            times = " | ".join(f"{_milliseconds(first_batch, Numbers(size), chain, state):.2f}" for state in states)
            later = _nanoseconds_a_position(size, chain)
            print(f"| {chain} | {size:,} | {times} | {reads} | {peak / 1e3:.0f} | {later:,.0f} |", flush=True)


if __name__ == "__main__":
    run()
