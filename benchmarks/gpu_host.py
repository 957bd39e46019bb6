"""The CPU time of a photo, all of the loader included, when the CPU decodes and when the GPU does.

It needs no GPU. Without one, the device is simulated, and its copies and kernels take no time.
"""

import shutil
import statistics
import time
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from typing import Any

import gpu_feeds

from headrace._cli.bench.figures import median_ratio

BATCH = 256
# Enough copies of a small folder that the files do not stay in the CPU's cache.
SMALLEST_FOLDER_BYTES = 200e6
# Each turn is about as long as the other.
STEPS = {"cpu": 8, "gpu": 64}


def enlarged(photos: Path, folder: Path) -> Path:
    size = sum(path.stat().st_size for path in photos.rglob("*") if path.is_file())
    if size >= SMALLEST_FOLDER_BYTES:
        return photos
    for copy in range(int(SMALLEST_FOLDER_BYTES // size) + 1):
        shutil.copytree(photos, folder / str(copy), copy_function=shutil.copyfile)
    return folder


def until_idle() -> float:
    """Lets a loader finish what it computes ahead, and returns the process's CPU time by then."""
    while True:
        before = time.process_time()
        time.sleep(0.05)
        if (now := time.process_time()) - before < 0.002:
            return now


def microseconds_a_photo(batches: Iterator[Any], steps: int) -> float:
    """The loader is as far ahead at the end as at the start, so it has made as many batches as it has delivered."""
    start = until_idle()
    for _ in islice(batches, steps):
        pass
    return 1e6 * (until_idle() - start) / (steps * BATCH)


def run(photos: Path, folder: Path, rounds: int) -> None:
    import torch

    with ExitStack() as stack:
        device = torch.cuda.get_device_name() if torch.cuda.is_available() else "a simulated device"
        if not torch.cuda.is_available():
            from simulated_cuda import SimulatedCuda

            stack.enter_context(SimulatedCuda(does_work=False).installed())
        photos = enlarged(photos, folder)
        loaders = {decode: gpu_feeds.headrace(photos, BATCH, decode=decode, prefetch=3) for decode in STEPS}
        feeds = {decode: iter(stack.enter_context(loader)) for decode, loader in loaders.items()}
        times: dict[str, list[float]] = {decode: [] for decode in STEPS}
        for _ in range(rounds + 2):
            for decode, batches in feeds.items():
                times[decode].append(microseconds_a_photo(batches, STEPS[decode]))
        share = loaders["gpu"].report().gpu_share

    # The first rounds fill the pools, and check each file once.
    times = {decode: values[2:] for decode, values in times.items()}
    print(f"\nCPU time of a photo, with {device}. The GPU took {share:.1%} of the photos.\n")
    print("| Loader | µs a photo | Range | The CPU's path takes |\n|---|--:|--:|--:|")
    for decode, values in times.items():
        ratio = f"{median_ratio(times['cpu'], values):.1f}x" if decode == "gpu" else ""
        spread = f"{min(values):.0f} to {max(values):.0f}"
        print(f'| `decode="{decode}"` | {statistics.median(values):.0f} | {spread} | {ratio} |', flush=True)
