"""Reading from a store that adds 20 ms to each request: cold, on the next run, and with more data."""

import os
import shutil
import statistics
import subprocess
import sys
import threading
import time
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from urllib.request import urlopen

import fashion_mnist
import numpy as np
from harness import in_new_process, race
from memory import drain, peak_during
from slow_server import SlowServer

from headrace._cli.bench.figures import median_ratio

LATENCY = 0.02
WINDOW_SHARE_OF_CACHE = 0.4
RECORD_BYTES, RECORDS, SHARD_RECORDS, CACHE_LIMIT = 100_000, 2000, 250, 50_000_000
WINDOW = int(WINDOW_SHARE_OF_CACHE * CACHE_LIMIT / RECORD_BYTES)
REQUESTS, REQUEST_BYTES = 2000, 10_000

Options = dict[str, str] | None


class Timing(NamedTuple):
    opening: float
    epoch: float
    label_sum: int


def use_cache(cache: Path, limit: int | None = None) -> None:
    os.environ["HEADRACE_CACHE"] = str(cache)
    os.environ["HEADRACE_CACHE_LIMIT"] = f"{(limit or 10**9) // 1000}kB"


def write_sidecar(folder: Path) -> None:
    subprocess.run([sys.executable, "-m", "headrace", "index", folder], check=True, capture_output=True)


def file_sizes(folder: Path) -> dict[str, int]:
    """Files may vanish meanwhile."""
    sizes = {}
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                sizes[os.path.join(parent, name)] = os.stat(os.path.join(parent, name)).st_size
    return sizes


def size_of(folder: Path) -> int:
    """It looks twice, because one walk can count both an evicted file and the file that took its room."""
    first, second = file_sizes(folder), file_sizes(folder)
    return sum(min(size, second.get(path, 0)) for path, size in first.items())


@contextmanager
def largest_sizes(folders: list[Path], interval: float) -> Iterator[list[int]]:
    largest, done = [0] * len(folders), threading.Event()

    def watch() -> None:
        while not done.wait(interval):
            largest[:] = map(max, largest, map(size_of, folders))

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield largest
    finally:
        done.set()
        watcher.join()


def small_records(source: str, options: Options, cache: Path) -> Any:
    import headrace as hr
    import headrace.transforms as T

    use_cache(cache)
    dataset = hr.read_tfrecord(source, storage_options=options).shuffle()
    dataset = dataset.transform("image", T.DecodeRaw("uint8", (28, 28, 1)), T.Normalize())
    return dataset.batch(fashion_mnist.BATCH).to_torch(("image", "label"))


def download(url: str, folder: Path) -> None:
    with urlopen(url) as response, (folder / url.rpartition("/")[2]).open("wb") as file:
        shutil.copyfileobj(response, file, 1 << 20)


def first_epoch(source: str, options: Options, cache: Path, downloads: list[str]) -> Timing:
    """The downloads go into the folder `source`, and count as opening."""
    import obstore  # noqa: F401
    import torch  # noqa: F401

    import headrace as hr
    import headrace._storage.stores.s3
    import headrace.transforms as T

    dir(hr), dir(T)  # Loads all of them.
    start = time.perf_counter()
    if downloads:
        with ThreadPoolExecutor(len(downloads)) as pool:
            list(pool.map(partial(download, folder=Path(source)), downloads))
    loader, labels = small_records(source, options, cache), []
    opened = end = time.perf_counter()
    for _, batch_labels in loader:
        labels.append(batch_labels)
        end = time.perf_counter()
    return Timing(opened - start, end - opened, sum(int(batch.sum()) for batch in labels))


def cold_and_next_runs(server: SlowServer, shards: list[str], scratch: Path, rounds: int) -> None:
    for bucket in ("plain", "indexed"):
        (server.folder / bucket).mkdir()
        for shard in shards:
            shutil.copy(shard, server.folder / bucket)
    write_sidecar(server.folder / "indexed")
    names, local = [Path(shard).name for shard in shards], scratch / "downloaded"
    urls = [f"{server.url}/plain/{name}" for name in names]
    sources = {"no sidecar": "s3://plain/", "sidecar": "s3://indexed/"}
    cold, warm = {"Parallel download, then local": (str(local), None, scratch / "local", urls)}, {}
    warm["Local"] = (str(local), None, scratch / "local", [])
    for name, source in sources.items():
        cold[f"Remote, {name}"] = warm[f"Remote, {name}"] = (source, server.s3_options, scratch / name, [])
    tables = {"First epoch with an empty cache": cold, "First epoch of the next run": warm}

    runs: dict[tuple[str, str], list[tuple[Timing, int, int]]] = {}
    for _ in range(rounds):
        shutil.rmtree(scratch, ignore_errors=True)
        local.mkdir(parents=True)
        for title, contenders in tables.items():
            for name, arguments in contenders.items():
                server.served.clear()
                timing = in_new_process(first_epoch, *arguments)
                data = sum(request.size for request in server.served if Path(request.path).name in names)
                runs.setdefault((title, name), []).append((timing, len(server.served), data))
    if len({timing.label_sum for results in runs.values() for timing, _, _ in results}) > 1:
        raise RuntimeError("The contenders do different work.")

    totals = {key: [timing.opening + timing.epoch for timing, _, _ in results] for key, results in runs.items()}
    for title, contenders in tables.items():
        print(f"\n{title}: Fashion-MNIST TFRecords, shuffled\n")
        print("| Source | Most requests | Most data, MB | Opening, ms | Epoch, ms | Both, ms | Against the first row |")
        print("|---|--:|--:|--:|--:|--:|--:|")
        for name in contenders:
            timings, requests, data = zip(*runs[title, name], strict=True)
            parts = ([timing.opening for timing in timings], [timing.epoch for timing in timings], totals[title, name])
            times = " | ".join(f"{1000 * statistics.median(part):.0f}" for part in parts)
            ratio = median_ratio(totals[title, name], totals[title, next(iter(contenders))])
            print(f"| {name} | {max(requests)} | {max(data) / 1e6:.1f} | {times} | {ratio:.2f}x |", flush=True)

    # One epoch is too short to tell 10% from noise, so these take many turns.
    server.served.clear()
    rates = race({name: partial(small_records, *arguments[:3]) for name, arguments in warm.items()}, 6 * rounds, 0.1)
    data = sum(request.size for request in server.served if Path(request.path).name in names)
    print(f"\nLater epochs of the next run, with {data:,} bytes of data fetched\n")
    print("| Source | Samples a second | Time against local |\n|---|--:|--:|")
    for name, values in rates.items():
        print(
            f"| {name} | {statistics.median(values):,.0f} | {median_ratio(rates['Local'], values):.2f}x |", flush=True
        )


def write_large_records(folder: Path, copies: int) -> None:
    """Further copies are links: other objects to a reader, with no more to write."""
    import headrace as hr

    rng, first = np.random.default_rng(0), folder.with_name(f"{folder.name}-first")
    records = hr.from_sequence([{"data": rng.bytes(RECORD_BYTES), "label": number} for number in range(RECORDS)])
    records.write_tfrecord(first, shard_bytes=SHARD_RECORDS * RECORD_BYTES)
    folder.mkdir()
    for shard in first.glob("*.tfrecord*"):
        for copy in range(copies):
            os.link(shard, folder / f"{copy}-{shard.name}")
    write_sidecar(folder)


def windowed_epoch(source: str, options: Options, cache: Path) -> int:
    """Returns the peak of anonymous memory."""
    import headrace as hr

    def epoch() -> None:
        dataset = hr.read_tfrecord(source, storage_options=options).shuffle(window=WINDOW, seed=0)
        drain(dataset.batch(64).to_numpy())

    use_cache(cache, CACHE_LIMIT)
    return peak_during(epoch)


def more_data(server: SlowServer, scratch: Path) -> None:
    print(f"\nOne epoch of {RECORD_BYTES // 1000} kB records, with a window of {WINDOW}\n")
    print("| Data, MB | Downloaded | Peak memory, MB | Largest cache, MB | Limit, MB |\n|--:|--:|--:|--:|--:|")
    for copies in (1, 10):
        bucket, cache = f"large-{copies}", scratch / str(copies)
        in_new_process(write_large_records, server.folder / bucket, copies)
        server.served.clear()
        with largest_sizes([cache / "data-v1"], 0.005) as largest:
            peak = in_new_process(windowed_epoch, f"s3://{bucket}/", server.s3_options, cache)
        size = size_of(server.folder / bucket)
        cells = " | ".join(f"{value / 1e6:.1f}" for value in (peak, largest[0], CACHE_LIMIT))
        print(f"| {size / 1e6:,.0f} | {server.bytes_sent / size:.2f}x | {cells} |", flush=True)


def cpu_seconds_of_an_epoch(reader: str, source: str, options: Options, cache: Path, limit: int) -> float:
    """Of all threads of this process. The server runs in another."""
    import headrace as hr

    use_cache(cache, limit)
    warnings.simplefilter("ignore")  # A full shuffle of data that exceeds the cache is what is measured.
    if reader == "files":
        dataset = hr.read_files({"data": source}, storage_options=options)
    else:
        dataset = hr.read_tfrecord(source, storage_options=options)
    loader = dataset.shuffle().take(REQUESTS).batch(64).to_numpy()
    start = time.process_time()
    drain(loader)
    return time.process_time() - start


def write_small_objects(folder: Path) -> None:
    import headrace as hr

    rng = np.random.default_rng(0)
    (folder / "files").mkdir(parents=True)
    for number in range(REQUESTS):
        (folder / "files" / f"{number}.bin").write_bytes(rng.bytes(REQUEST_BYTES))
    records = hr.from_sequence([{"data": rng.bytes(REQUEST_BYTES)} for _ in range(10 * REQUESTS)])
    records.write_tfrecord(folder / "records", shard_bytes=REQUESTS * REQUEST_BYTES)


def cpu_time_of_a_request(server: SlowServer, scratch: Path, rounds: int) -> None:
    print(f"\nCPU time of an epoch of {REQUESTS:,} samples of {REQUEST_BYTES // 1000} kB, over its requests\n")
    print("| Samples | Requests | CPU time for a request, ms |\n|---|--:|--:|")
    in_new_process(write_small_objects, server.folder / "small")
    # The cache holds all of the files, and half of the records.
    limit = 5 * REQUESTS * REQUEST_BYTES
    for reader, name in {"files": "Files", "records": "Records that exceed the cache, fully shuffled"}.items():
        costs = []
        for _ in range(rounds):
            shutil.rmtree(scratch, ignore_errors=True)
            server.served.clear()
            source = f"s3://small/{reader}"
            seconds = in_new_process(cpu_seconds_of_an_epoch, reader, source, server.s3_options, scratch, limit)
            costs.append(seconds / len(server.served))
        print(f"| {name} | {len(server.served):,} | {1000 * statistics.median(costs):.2f} |", flush=True)


def run(shards: list[str], folder: Path, rounds: int) -> None:
    (folder / "store").mkdir(parents=True)
    with SlowServer(folder / "store", LATENCY) as server:
        cold_and_next_runs(server, shards, folder / "small", rounds)
        cpu_time_of_a_request(server, folder / "requests", rounds)
        more_data(server, folder / "large")
