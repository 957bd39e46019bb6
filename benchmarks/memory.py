"""Memory over many epochs, and for each record. It counts anonymous pages, so mapped files are left out. Linux only."""

import os
import re
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import fashion_mnist
import photos
from harness import Contender, in_new_process

EPOCHS = 20
RECORDS = (600_000, 6_000_000)
_SHARD_RECORDS = 100_000


def anonymous_bytes() -> int:
    return 1024 * int(re.findall(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def peak_during(work: Callable[[], Any]) -> int:
    peak, done = [anonymous_bytes()], threading.Event()

    def watch() -> None:
        while not done.wait(0.002):
            peak[0] = max(peak[0], anonymous_bytes())

    watcher = threading.Thread(target=watch)
    watcher.start()
    work()
    done.set()
    watcher.join()
    return max(peak[0], anonymous_bytes())


def drain(batches: Any) -> None:
    for _ in batches:
        pass


def peak_of_each_epoch(contender: Contender) -> list[int]:
    epochs = contender()
    return [peak_during(partial(drain, epochs)) for _ in range(EPOCHS)]


def write_small_records(folder: Path, count: int) -> str:
    folder.mkdir()
    fashion_mnist.write_examples(folder / "0", ((number.to_bytes(16), number) for number in range(_SHARD_RECORDS)))
    for shard in range(1, count // _SHARD_RECORDS):
        os.link(folder / "0", folder / str(shard))
    return str(folder)


def growth_for_one_epoch(folder: str) -> int:
    """Everything that Headrace adds at its peak: indexing, the schema, a shuffled epoch, batches in flight."""
    import headrace as hr
    import headrace.transforms as T

    def epoch() -> None:
        drain(hr.read_tfrecord(folder).shuffle().transform("image", T.DecodeRaw("uint8", 16), T.Normalize()).batch(64))

    dir(hr)  # Loads all of it.
    before = anonymous_bytes()
    return peak_during(epoch) - before


def run(shards: list[str], photo_folder: Path, folder: Path) -> None:
    print(f"\nPeak memory in each of {EPOCHS} epochs, in MB, framework included\n")
    print("| Workload | Loader | Epoch 2 | Epoch 10 | Epoch 20 |\n|---|---|--:|--:|--:|")
    workloads = {"TFRecords": fashion_mnist.tfrecord_contenders(shards), "Photos": photos.contenders(photo_folder)}
    for workload, contenders in workloads.items():
        for name, contender in list(contenders.items())[:2]:
            peaks = in_new_process(peak_of_each_epoch, contender)
            print(f"| {workload} | {name} | {' | '.join(f'{peaks[e] / 1e6:.0f}' for e in (1, 9, 19))} |", flush=True)

    print("\nPeak growth for one shuffled epoch of TFRecords, with batches in flight\n")
    print("| Records | Index | MB | Bytes a record |\n|--:|---|--:|--:|")
    for count in RECORDS:
        records = in_new_process(write_small_records, folder / str(count), count)
        for index in ("built", "loaded"):
            growth = in_new_process(growth_for_one_epoch, records)
            print(f"| {count:,} | {index} | {growth / 1e6:.1f} | {growth / count:.1f} |", flush=True)
