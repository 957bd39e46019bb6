"""Deep Lake's data sets, read by Headrace and by Deep Lake: small rows, photos, and an epoch from a slow store.

Deep Lake 4 must be importable. For Deep Lake 3, set DEEPLAKE3_PYTHON to the Python of its environment.
Both call home, so everything runs in a network namespace that has only loopback.
"""

import json
import os
import pickle
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.util import find_spec
from itertools import cycle, islice
from pathlib import Path
from typing import Any
from urllib.request import urlopen

import deep_lake_writer
import fashion_mnist
import numpy as np
from deep_lake_writer import BATCH, SIDE, cropped, decoded, timed_epoch
from harness import Epochs, in_new_process, print_rates, race
from slow_server import SlowServer

from headrace._core.machine import available_cpus

LATENCY = 0.02
ROWS, PHOTOS = 10_000, 512
PATIENCE_SECONDS = 10
_ONLY_LOOPBACK = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def our_rows(path: str, options: Any = None) -> Any:
    import headrace as hr

    dataset = hr.read_deeplake(path, storage_options=options).shuffle()
    return dataset.batch(BATCH).to_numpy(("image", "label"), seed=0)


def shuffled_batches(count: int) -> list[list[int]]:
    order = np.random.permutation(count).tolist()
    return [order[start : start + BATCH] for start in range(0, count, BATCH)]


def their_query(path: str, credentials: Any = None) -> Epochs:
    import deeplake

    dataset = deeplake.open_read_only(path, credentials)

    def epoch() -> Iterator[Any]:
        view = dataset.query("SELECT * ORDER BY RANDOM()")
        for batch in view.batches(BATCH):
            yield batch["image"], batch["label"]

    return Epochs(epoch)


def their_indexing(path: str) -> Epochs:
    import deeplake

    dataset = deeplake.open_read_only(path)
    images, labels = dataset["image"], dataset["label"]
    return Epochs(lambda: ((images[rows], labels[rows]) for rows in shuffled_batches(len(dataset))))


def their_version_3(python: str, path: str, kind: str) -> Epochs:
    """A process for each core, as Deep Lake 3 holds the GIL."""
    cores = available_cpus()
    processes: list[Any] = []
    for part in range(cores):
        command = [python, deep_lake_writer.__file__, "read", path, kind, str(part), str(cores)]
        pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        processes.append(subprocess.Popen(command, env=without_our_packages(), **pipes))

    def epoch() -> Iterator[Any]:
        for process in processes:
            process.stdin.write(b"\n")
            process.stdin.flush()
        for process in processes:
            yield from pickle.load(process.stdout)

    return Epochs(epoch)


def without_our_packages() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}


def our_photos(path: str) -> Any:
    import headrace as hr
    import headrace.transforms as T

    dataset = hr.read_deeplake(path).shuffle().transform("image", T.DecodeImage(), T.RandomResizedCrop(SIDE))
    return dataset.batch(BATCH).to_numpy(("image", "label"))


def their_photos(path: str, decodes_itself: bool) -> Epochs:
    """A thread for each core. Deep Lake and OpenCV both work without the GIL."""
    import deeplake

    dataset = deeplake.open_read_only(path)
    images, labels = dataset["image"], dataset["label"]
    pool = ThreadPoolExecutor(available_cpus())

    def photo(row: int) -> Any:
        return cropped(images[row] if decodes_itself else decoded(images.get_bytes(row)))

    def batch(rows: list[int]) -> Any:
        return np.stack([photo(row) for row in rows]), labels[rows]

    return Epochs(lambda: pool.map(batch, shuffled_batches(len(dataset))))


def run_writer(python: str, *arguments: str | Path) -> None:
    environment = None if python == sys.executable else without_our_packages()
    command = [python, deep_lake_writer.__file__, *arguments]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, env=environment)


def write_rows(python: str, count: int | None, folder: Path) -> str:
    images, labels = fashion_mnist.load_arrays(fashion_mnist.FOLDER)
    arrays = folder.with_suffix(".npz")
    np.savez(arrays, image=images[:count], label=labels[:count].astype(np.uint32))
    run_writer(python, "write", arrays, folder)
    arrays.unlink()
    return str(folder)


def race_small_rows(pythons: dict[int, str], folder: Path, rounds: int, seconds: float) -> None:
    for major, python in pythons.items():
        path = write_rows(python, ROWS, folder / f"rows{major}")
        contenders = {"Headrace": partial(our_rows, path)}
        if major == 4:
            contenders["Deep Lake 4, a list of rows"] = partial(their_indexing, path)
            contenders["Deep Lake 4, ORDER BY RANDOM()"] = partial(their_query, path)
        else:
            contenders["Deep Lake 3, a list of rows"] = partial(their_version_3, python, path, "rows")
        title = f"Deep Lake {major}: {ROWS:,} rows of Fashion-MNIST, shuffled"
        print_rates(title, race(contenders, rounds, seconds / 2))


def race_photos(pythons: dict[int, str], photos: Path, folder: Path, rounds: int, seconds: float) -> None:
    from PIL import Image

    paths = sorted(path for path in photos.rglob("*") if path.suffix.lower() in (".jpg", ".jpeg"))
    paths = list(islice(cycle(path for path in paths if Image.open(path).mode == "RGB"), PHOTOS))
    for major, python in pythons.items():
        path = str(folder / f"photos{major}")
        run_writer(python, "write-photos", path, *paths)
        contenders = {"Headrace": partial(our_photos, path)}
        if major == 4:
            contenders["Deep Lake 4 decodes"] = partial(their_photos, path, True)
            contenders["Deep Lake 4's bytes, OpenCV decodes"] = partial(their_photos, path, False)
        else:
            contenders["Deep Lake 3's bytes, OpenCV decodes"] = partial(their_version_3, python, path, "photos")
        title = f"Deep Lake {major}: {len(paths)} photos, with a random resized crop"
        print_rates(title, race(contenders, rounds, seconds / 2))


def download(url: str, names: list[str], into: Path) -> None:
    def fetch(name: str) -> None:
        (into / name).parent.mkdir(parents=True, exist_ok=True)
        with urlopen(f"{url}/{name}") as response, (into / name).open("wb") as file:
            shutil.copyfileobj(response, file, 1 << 20)

    with urlopen(f"{url}?list-type=2") as listing:  # The names of chunks are random, so any download lists first.
        listing.read()
    with ThreadPoolExecutor(32) as pool:
        list(pool.map(fetch, names))


def cold_epochs(url: str, options: Any, bucket: str, names: list[str], scratch: Path, rounds: int) -> Any:
    """Each round has an empty cache and new connections. The first only loads the code, and is left out."""
    seconds: dict[str, list[float]] = {"download": [], "both": [], "ours": []}
    for number in range(rounds + 1):
        local = scratch / f"download{number}"
        os.environ["HEADRACE_CACHE"] = str(scratch / f"cache{number}")
        start = time.perf_counter()
        download(f"{url}/{bucket}", names, local)
        downloading = time.perf_counter() - start
        reading, *work = timed_epoch(partial(our_rows, str(local)))
        ours, *our_work = timed_epoch(partial(our_rows, f"s3://{bucket}", options))
        if work != our_work:
            raise RuntimeError("The contenders do different work.")
        if number:
            seconds["download"].append(downloading)
            seconds["both"].append(downloading + reading)
            seconds["ours"].append(ours)
        shutil.rmtree(scratch)
    return {name: statistics.median(values) for name, values in seconds.items()}, work


def cold_epoch_of_version_4(url: str, credentials: dict[str, str]) -> tuple[float, int, int]:
    import deeplake  # noqa: F401

    credentials = credentials | {"s3_force_path_style": "true"}
    return timed_epoch(partial(their_query, url, credentials), PATIENCE_SECONDS)


def their_cold_epoch(major: int, python: str, endpoint: str, bucket: str) -> tuple[float, int, int]:
    url = f"s3://{bucket}"
    credentials = {"aws_access_key_id": "dummy", "aws_secret_access_key": "dummy"}
    credentials |= {"aws_region": "us-east-1", "endpoint_url": endpoint}
    if major == 4:
        return in_new_process(cold_epoch_of_version_4, url, credentials)
    command = [python, deep_lake_writer.__file__, "time-epoch", url, json.dumps(credentials), str(PATIENCE_SECONDS)]
    return json.loads(subprocess.check_output(command, env=without_our_packages()))


def time_the_store(pythons: dict[int, str], folder: Path, rounds: int) -> None:
    (folder / "store/lakes").mkdir(parents=True)
    print(f"\nA shuffled epoch of Fashion-MNIST from S3 with {LATENCY * 1000:.0f} ms of latency, and an empty cache\n")
    titles = "Download, ms | Download and local epoch, ms | Headrace, ms | Times as long as each | Its own loop"
    print(f"| Written by | {titles} |")
    print("|---|--:|--:|--:|--:|--:|")
    with SlowServer(folder / "store", LATENCY) as server:
        for major, python in pythons.items():
            bucket = f"lake{major}"
            lake = Path(write_rows(python, None, server.folder / bucket))
            names = [str(path.relative_to(lake)) for path in lake.rglob("*") if path.is_file()]
            arguments = (server.url, server.s3_options, bucket, names, folder / "scratch", rounds)
            seconds, work = in_new_process(cold_epochs, *arguments)
            (server.folder / "lakes" / bucket).symlink_to(lake)
            elapsed, *their_work = their_cold_epoch(major, python, server.url, f"lakes/{bucket}")
            theirs = f"{elapsed * 1000:,.0f} ms"
            if their_work[0] < work[0]:
                theirs += f" for the first {their_work[0]:,} rows"
            elif their_work != work:
                raise RuntimeError("Deep Lake does other work.")
            times = " | ".join(f"{1000 * value:.0f}" for value in seconds.values())
            ratios = f"{seconds['ours'] / seconds['download']:.2f}x, {seconds['ours'] / seconds['both']:.2f}x"
            print(f"| Deep Lake {major} | {times} | {ratios} | {theirs} |", flush=True)


def run_cut_off(photos: Path, folder: Path, rounds: int, seconds: float) -> None:
    os.environ.update(HOME=str(folder), BUGGER_OFF="true", AWS_EC2_METADATA_DISABLED="true")
    (folder / ".activeloop").mkdir(parents=True)
    (folder / ".activeloop/pypi_version.json").write_text(json.dumps(["3.0.0", time.time()]))  # No update check.
    pythons = {}
    if find_spec("deeplake"):
        pythons[4] = sys.executable
    else:
        print("Deep Lake 4 is not installed.")
    if "DEEPLAKE3_PYTHON" in os.environ:
        pythons[3] = os.environ["DEEPLAKE3_PYTHON"]
    else:
        print("Deep Lake 3 is left out, as DEEPLAKE3_PYTHON is not set.")
    race_small_rows(pythons, folder, rounds, seconds)
    race_photos(pythons, photos, folder, rounds, seconds)
    if pythons:
        time_the_store(pythons, folder, rounds)


def run(photos: Path, folder: Path, rounds: int, seconds: float) -> None:
    if not shutil.which("unshare") or subprocess.run([*_ONLY_LOOPBACK, "true"], check=False).returncode:
        print("Deep Lake is left out: it runs only in a network namespace, which needs `unshare` and `ip`.")
        return
    subprocess.run([*_ONLY_LOOPBACK, sys.executable, __file__, photos, folder, str(rounds), str(seconds)], check=True)


if __name__ == "__main__":
    run_cut_off(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]), float(sys.argv[4]))
