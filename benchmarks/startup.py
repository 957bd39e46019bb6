"""How long an import takes, and the first batch from data that is already indexed. Each in a new process."""

import compileall
import importlib
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import fashion_mnist
import photos
from harness import Contender, in_new_process

# The contenders are built with these parts of `headrace bench`, which a user's program does not import.
_HELPERS = {"torch": "headrace._cli.bench.loaders.ours", "tensorflow": "headrace._cli.bench.loaders.tf_data"}


def import_seconds(statement: str) -> float:
    code = f"import time; start = time.perf_counter(); {statement}; print(time.perf_counter() - start)"
    return float(subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout)


def first_batch_seconds(framework: str, contender: Contender) -> float:
    """From building the pipeline to holding a batch. Importing and starting the framework are not counted."""
    dir(importlib.import_module("headrace"))  # Loads all of it.
    module = importlib.import_module(framework)
    module.zeros(1)
    importlib.import_module(_HELPERS[framework])
    start = time.perf_counter()
    batches = iter(contender())
    next(batches)
    return time.perf_counter() - start


def compare(title: str, measures: Mapping[str, Callable[[], float]], rounds: int) -> None:
    for measure in measures.values():  # Builds the index, and fills the page cache.
        measure()
    seconds = [[measure() for measure in measures.values()] for _ in range(rounds)]
    medians = [statistics.median(column) for column in zip(*seconds, strict=True)]
    print(f"\n{title}\n\n| | Milliseconds | Ratio to the first row |\n|---|--:|--:|")
    for name, median in zip(measures, medians, strict=True):
        print(f"| {name} | {1000 * median:,.0f} | {median / medians[0]:.3f} |", flush=True)


def run(shards: list[str], photo_folder: Path, rounds: int) -> None:
    # pip compiles the packages that it installs, but not an editable one.
    compileall.compile_dir(Path(importlib.import_module("headrace").__file__).parent, quiet=1)
    statements = ("import torch", "import headrace", "from headrace import *", "import numpy")
    compare("Import", {f"`{statement}`": partial(import_seconds, statement) for statement in statements}, rounds)
    workloads = {
        "Fashion-MNIST TFRecords": fashion_mnist.tfrecord_contenders(shards),
        "photos": photos.contenders(photo_folder),
    }
    for workload, contenders in workloads.items():
        measures = {
            name: partial(in_new_process, first_batch_seconds, "torch" if name == "Headrace" else "tensorflow", build)
            for name, build in contenders.items()
        }
        compare(f"First batch of {workload}", measures, rounds)
