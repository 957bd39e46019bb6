"""A function that holds the GIL: on threads, in processes, on Ray, and in DataLoader's workers."""

import os
from functools import partial
from pathlib import Path
from typing import Any

import local_ray
from harness import print_rates, race

SAMPLES, BATCH = 4096, 32


def gil_bound(image: Any) -> Any:
    """About half a millisecond of Python."""
    total = 0
    for value in image.ravel()[:8000].tolist():
        total = (total * 31 + value) % 65_521
    return image ^ (total % 2)


def _columns() -> dict[str, Any]:
    import numpy as np

    images = np.random.default_rng(0).integers(0, 256, (SAMPLES, 64, 64, 3), np.uint8)
    return {"image": images, "label": np.arange(SAMPLES) % 10}


def headrace(**options: Any) -> Any:
    import headrace as hr

    dataset = hr.from_arrays(_columns()).shuffle().transform("image", gil_bound, concurrent=True).batch(BATCH)
    return dataset.to_torch(("image", "label"), **options)


def on_ray(home: Path) -> Any:
    os.environ.update(local_ray.environment(home), RAY_ADDRESS="local")
    return headrace(executor="ray")


class Items:
    def __init__(self) -> None:
        self._images, self._labels = _columns().values()

    def __len__(self) -> int:
        return SAMPLES

    def __getitem__(self, index: int) -> Any:
        return gil_bound(self._images[index]), self._labels[index]


def data_loader(workers: int) -> Any:
    from torch.utils.data import DataLoader

    return DataLoader(Items(), BATCH, shuffle=True, num_workers=workers, persistent_workers=True)


def run(folder: Path, cores: int, rounds: int, seconds: float) -> None:
    processes = partial(headrace, executor="processes")
    contenders = {
        "Headrace, processes": processes,
        "Headrace, one thread": partial(headrace, threads=1),
        f"Headrace, {cores} threads": headrace,
        f"DataLoader, {cores} workers": partial(data_loader, cores),
    }
    print_rates("A GIL-bound function", race(contenders, rounds, seconds))
    # Apart, since an idle Ray cluster takes some CPU time from all others.
    contenders = {"Headrace, local Ray": partial(on_ray, folder), "Headrace, processes": processes}
    print_rates("The same on Ray", race(contenders, rounds, seconds))
