"""How much padding packs and buckets leave of long-tailed lengths, and how fast they are made."""

import statistics
import time
from collections.abc import Iterable
from typing import Any

SEQUENCES, LENGTH, BATCH = 100_000, 2048, 8


def _lengths() -> dict[str, Any]:
    import numpy as np

    rng = np.random.default_rng(0)
    tails = {"log-normal": rng.lognormal(5.3, 1.1, SEQUENCES), "Pareto": 64 * (1 + rng.pareto(1.1, SEQUENCES))}
    return {name: lengths.clip(1, LENGTH).astype(np.int64) for name, lengths in tails.items()}


def _in_arrival_order(lengths: Iterable[int]) -> int:
    """The tokens and padding of a packer that begins a new pack whenever the next sequence does not fit."""
    packs = room = 0
    for length in lengths:
        if length > room:
            packs, room = packs + 1, LENGTH
        room -= length
    return packs * LENGTH


def _epoch(batches: Any, epoch: int) -> tuple[int, float]:
    start = time.perf_counter()
    return sum(tokens.size for tokens in batches.to_numpy("tokens", epoch=epoch)), time.perf_counter() - start


def run() -> None:
    import numpy as np

    import headrace as hr

    print(f"\n{SEQUENCES:,} sequences, packs of {LENGTH:,}\n")
    print("| Lengths | Method | Padding | Million tokens a second |\n|---|---|--:|--:|")
    for name, lengths in _lengths().items():
        total = int(lengths.sum())
        sequences = hr.from_arrays(
            {"tokens": hr.Ragged(np.ones(total, np.int32), np.r_[0, lengths.cumsum()])}
        ).shuffle()
        methods = {
            "`pack`, indexed": sequences.pack(LENGTH).batch(BATCH),
            "`pack`, after a `map`": sequences.map(dict, concurrent=True).pack(LENGTH).batch(BATCH),
            "`bucket(32)`": sequences.bucket(32),
            "`batch(32, pad=0)`": sequences.batch(32, pad=0),
        }
        for method, batches in methods.items():
            sizes, seconds = (
                statistics.median(each) for each in zip(*(_epoch(batches, n) for n in range(3)), strict=True)
            )
            print(f"| {name} | {method} | {1 - total / sizes:.2%} | {total / seconds / 1e6:.0f} |", flush=True)
        print(f"| {name} | Packing in the order of arrival | {1 - total / _in_arrival_order(lengths.tolist()):.2%} | |")
