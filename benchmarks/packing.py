"""How much padding packs and buckets leave of long-tailed lengths, how fast they are made, and how soon."""

import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any
from unittest import mock

SEQUENCES, LENGTH, BATCH = 100_000, 2048, 8
MANY_SEQUENCES = 10_000_000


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


def _seconds_to_first_batch(packs: Callable[[], Any], state: dict[str, Any] | None = None) -> float:
    """From building the chain, as a restarted script does."""
    start = time.perf_counter()
    with packs().batch(BATCH).to_numpy("tokens") as loader:
        if state:
            loader.load_state_dict(state)
        next(iter(loader))
        return time.perf_counter() - start


def _print_starts(name: str, packs: Callable[[], Any]) -> None:
    first = _seconds_to_first_batch(packs)
    loader = packs().batch(BATCH).to_numpy("tokens")
    loader.seek(3 * len(loader) + len(loader) // 2)
    state = loader.state_dict()
    again = statistics.median(_seconds_to_first_batch(packs) for _ in range(5))
    resuming = statistics.median(_seconds_to_first_batch(packs, state) for _ in range(5))
    print(f"| {name} | {first:.2f} | {again:.2f} | {resuming:.2f} |", flush=True)


def starting(count: int = MANY_SEQUENCES) -> None:
    """Tokens are single bytes that are never written, so the arrays take little memory. The files' rows are short."""
    import numpy as np
    import pyarrow
    import pyarrow.parquet

    import headrace as hr

    print(f"\nSeconds to the first batch of an indexed, shuffled pack of {count:,} sequences\n")
    print("| Data | The first time | Starting again | Resuming in epoch 3 |\n|---|--:|--:|--:|")
    lengths = np.random.default_rng(0).lognormal(5.3, 1.1, count).clip(1, LENGTH).astype(np.int64)
    tokens = hr.Ragged(np.zeros(lengths.sum(), np.uint8), np.r_[0, lengths.cumsum()])
    _print_starts("`from_arrays`", lambda: hr.from_arrays({"tokens": tokens}).shuffle().pack(LENGTH))

    lengths = -(-lengths // 64)
    rows = pyarrow.LargeListArray.from_arrays(np.r_[0, lengths.cumsum()], np.zeros(lengths.sum(), np.int16))
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, HEADRACE_CACHE=f"{folder}/cache"):
        path = Path(folder, "tokens.parquet")
        pyarrow.parquet.write_table(pyarrow.table({"tokens": rows, "length": lengths}), path)
        _print_starts(
            "Parquet, with `lengths=`", lambda: hr.read_parquet(path).shuffle().pack(LENGTH // 64, lengths="length")
        )


def run() -> None:
    _padding()
    starting()


def _padding() -> None:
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


if __name__ == "__main__":
    run()
