"""How the CPU time for tables grows with their columns and with their row groups."""

import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet

import headrace as hr
from headrace._cli.bench.processes import workspace

NARROW, WIDE, WIDE_ROWS = 100, 1000, 2048
FEW_GROUPS, MANY_GROUPS, LONG_ROWS = 3, 300, 300_000
BATCH = 256


def wide_columns(count: int) -> dict[str, np.ndarray]:
    """Integers and floats in turn."""
    rng = np.random.default_rng(0)
    return {
        f"c{number}": rng.random(WIDE_ROWS, np.float32) if number % 2 else rng.integers(0, 1000, WIDE_ROWS)
        for number in range(count)
    }


def epoch_of(dataset: hr.Dataset) -> None:
    with dataset.shuffle().batch(BATCH).to_numpy(seed=0) as loader:
        rows = sum(len(next(iter(batch.values()))) for batch in loader)
    assert rows == len(dataset)


def open_and_read(path: Path) -> None:
    epoch_of(hr.read_parquet(path))


def compare(title: str, small: Callable[[], object], large: Callable[[], object], rounds: int) -> None:
    """The two take turns, after a turn that is not timed."""
    seconds: tuple[list[float], list[float]] = [], []
    for _ in range(rounds + 1):
        for work, times in zip((small, large), seconds, strict=True):
            start = time.process_time()
            work()
            times.append(time.process_time() - start)
    first, second = (statistics.median(times[1:]) for times in seconds)
    print(f"| {title} | {first:.3f} s | {second:.3f} s | {second / first:.1f} |", flush=True)


def compare_widths(folder: Path, rounds: int) -> None:
    reads, writes = [], []
    for count in (NARROW, WIDE):
        columns = wide_columns(count)
        path = folder / f"{count}-columns.parquet"
        pyarrow.parquet.write_table(pa.table(columns), path)
        reads.append(partial(open_and_read, path))
        writes.append(partial(hr.from_arrays(columns).write_tfrecord, folder / f"{count}-columns", overwrite=True))
    compare(f"Parquet, opening and an epoch: {NARROW} and {WIDE:,} columns", *reads, rounds)
    compare(f"`write_tfrecord`: {NARROW} and {WIDE:,} columns", *writes, rounds)


def compare_row_groups(folder: Path, rounds: int) -> None:
    ids = np.arange(LONG_ROWS)
    table = pa.table({"id": ids, "score": ids / 7, "text": [f"row {id}" for id in ids]})
    paths = []
    for count in (FEW_GROUPS, MANY_GROUPS):
        paths.append(folder / f"{count}-groups.parquet")
        pyarrow.parquet.write_table(table, paths[-1], row_group_size=LONG_ROWS // count)
    groups = f"{FEW_GROUPS} and {MANY_GROUPS} row groups"
    compare(f"Parquet, a later epoch: {groups}", *(partial(epoch_of, hr.read_parquet(p)) for p in paths), rounds)
    compare(f"Parquet, opening and an epoch: {groups}", *(partial(open_and_read, p) for p in paths), rounds)


def run(folder: Path, rounds: int = 5) -> None:
    print("\nCPU time for tables, shuffled\n\n| Work | Smaller | Larger | Ratio |\n|---|--:|--:|--:|")
    compare_widths(folder, rounds)
    compare_row_groups(folder, rounds)


if __name__ == "__main__":
    with workspace() as folder:
        run(folder)
