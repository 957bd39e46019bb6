"""The private memory that an index takes in each of several processes that read the same data. Linux only."""

import io
import multiprocessing
import tarfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

import headrace as hr
from headrace._cli.bench.processes import workspace
from headrace._sources import shared_indexes

PROCESSES, SHARDS = 4, 8
RECORDS, TAR_RECORDS = 8_000_000, 400_000


def write_shards(folder: Path, records: int, tar_records: int) -> dict[str, Path]:
    """The shards of a format are copies of one."""
    hr.from_arrays({"id": np.arange(records // SHARDS)}).write_tfrecord(folder / "one", shard_bytes=2**40)
    tar_content = io.BytesIO()
    with tarfile.open(fileobj=tar_content, mode="w") as tar:
        for number in range(tar_records // SHARDS):
            tar.addfile(tarfile.TarInfo(f"{number:09}.txt"))
    contents = {
        "tfrecord": next((folder / "one").glob("*.tfrecord")).read_bytes(),
        "jsonl": b'{"id": 1}\n' * (records // SHARDS),
        "tar": tar_content.getvalue(),
    }
    for format, content in contents.items():
        (folder / format).mkdir()
        for number in range(SHARDS):
            (folder / format / f"{number}.{format}").write_bytes(content)
    return {format: folder / format for format in contents}


def private_bytes() -> int:
    """What no file backs, so that no other process can share it."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith("RssAnon:"))


def opening(format: str, folder: Path, shares: bool) -> tuple[int, int, float]:
    """The records, the private bytes that opening them left, and its CPU time."""
    if not shares:
        shared_indexes.SMALLEST_SHARED_BYTES = 2**62
    read: Any = getattr(hr, f"read_{format}")
    before, start = private_bytes(), time.process_time()
    dataset = read(folder)
    seconds = time.process_time() - start
    dataset.shuffle().batch(256)[0]
    return len(dataset), private_bytes() - before, seconds


def run(folder: Path, records: int = RECORDS, tar_records: int = TAR_RECORDS) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    print(f"\nOpening indexed data in {PROCESSES} processes: the most that any of them took\n")
    print("| Format | Records | Index | Private memory | CPU time |\n|---|--:|---|--:|--:|")
    for format, shards in write_shards(folder, records, tar_records).items():
        getattr(hr, f"read_{format}")(shards)  # It fills the cache.
        for shares in (False, True):
            with ProcessPoolExecutor(PROCESSES, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
                results = [pool.submit(opening, format, shards, shares) for _ in range(PROCESSES)]
                count, size, seconds = map(max, zip(*(result.result() for result in results), strict=True))
            index = "mapped" if shares else "a copy each"
            print(f"| {format} | {count:,} | {index} | {size / 1e6:.1f} MB | {seconds:.2f} s |", flush=True)


if __name__ == "__main__":
    with workspace() as folder:
        run(folder)
