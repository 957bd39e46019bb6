"""Zip archives and folders of NumPy files, shuffled, beside a DataLoader over `zipfile` or `np.load`."""

import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from harness import print_rates, race
from photos import BATCH, SIZE, listing

from headrace._core.machine import available_cpus

SMALL_ROWS, SMALL_BATCH, SMALL_SHAPE, CLASSES = 10_000, 256, (28, 28), 10
PHOTOS = 640
Samples = list[tuple[str, int]]
"""Each file's path from its folder or in its zip, and its label."""


def write_small_rows(folder: Path) -> dict[str, Samples]:
    """The same rows in a folder of `.npy`, one of `.npz`, and a deflated zip of their raw bytes."""
    rng = np.random.default_rng(0)
    samples: dict[str, Samples] = {"npy": [], "npz": [], "raw": []}
    with zipfile.ZipFile(folder / "small.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for number in range(SMALL_ROWS):
            label = number % CLASSES
            # Half of the pixels are background, as in Fashion-MNIST.
            pixels = rng.integers(0, 256, SMALL_SHAPE, np.uint8) * (np.arange(SMALL_SHAPE[1]) >= SMALL_SHAPE[1] // 2)
            for suffix, save in (("npy", np.save), ("npz", np.savez)):
                (folder / suffix / str(label)).mkdir(parents=True, exist_ok=True)
                save(folder / suffix / f"{label}/{number}.{suffix}", pixels)
            archive.writestr(f"{label}/{number}.raw", pixels.tobytes())
            for suffix, listed in samples.items():
                listed.append((f"{label}/{number}.{suffix}", label))
    return samples


def write_photos(photos: Path, path: Path) -> Samples:
    """Stored, as archives of JPEGs mostly are."""
    paths, labels, _ = listing(photos)
    samples = []
    with zipfile.ZipFile(path, "w") as archive:
        for number in range(PHOTOS):
            index = number * len(paths) // PHOTOS
            samples.append((f"{labels[index]:05}/{number}.jpg", labels[index]))
            archive.write(paths[index], samples[-1][0])
    used = {label: rank for rank, label in enumerate(sorted({label for _, label in samples}))}
    return [(name, used[label]) for name, label in samples]


def headrace_small(path: Path, suffix: str) -> Any:
    import headrace as hr
    import headrace.transforms as T

    decode = T.DecodeRaw("uint8", SMALL_SHAPE) if suffix == "raw" else T.DecodeNpy()
    rows = hr.read_folder(path, suffix).shuffle().transform("file", decode)
    return rows.batch(SMALL_BATCH).to_torch(("file", "label"))


def headrace_photos(path: Path) -> Any:
    import headrace as hr
    from headrace._cli.bench.loaders.ours import random_crops

    return random_crops(hr.read_images(path).shuffle(), "image", SIZE).batch(BATCH).to_torch(("image", "label"))


class UsualDataset:
    """A zip is opened once in each worker, as workers cannot share its file position."""

    def __init__(self, path: Path, samples: Samples, decode: Callable[[Any], Any]) -> None:
        self._path, self._samples, self._decode = path, samples, decode
        self._is_zip = path.suffix == ".zip"
        self._archive: zipfile.ZipFile | None = None

    def __len__(self) -> int:
        return len(self._samples)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        name, label = self._samples[index]
        if not self._is_zip:
            return self._decode(f"{self._path}/{name}"), label
        if self._archive is None:
            self._archive = zipfile.ZipFile(self._path)
        return self._decode(self._archive.read(name)), label


def raw_pixels(content: bytes) -> np.ndarray:
    return np.frombuffer(bytearray(content), np.uint8).reshape(SMALL_SHAPE)


def only_array(path: str) -> np.ndarray:
    with np.load(path) as arrays:
        return arrays["arr_0"]


def cropped_photo(transform: Callable[[Any], Any], content: bytes) -> Any:
    """torchvision's decoder and its resize of uint8 tensors are faster than Pillow's."""
    import torch
    from torchvision.io import ImageReadMode, decode_image

    return transform(decode_image(torch.frombuffer(bytearray(content), dtype=torch.uint8), ImageReadMode.RGB))


def data_loader(path: Path, samples: Samples, decode: Callable[[Any], Any] | None, workers: int) -> Any:
    """Without `decode`, the files are photos."""
    import torch

    batch = SMALL_BATCH
    if decode is None:
        from torchvision.transforms import v2

        transform = v2.Compose([v2.RandomResizedCrop(SIZE), v2.RandomHorizontalFlip()])
        decode, batch = partial(cropped_photo, transform), BATCH
    options = {"persistent_workers": True, "multiprocessing_context": "fork"} if workers else {}
    dataset = UsualDataset(path, samples, decode)
    return torch.utils.data.DataLoader(dataset, batch, shuffle=True, num_workers=workers, **options)


def run(photos: Path, folder: Path, rounds: int, seconds: float) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    workers = available_cpus()
    samples = write_small_rows(folder)
    small_races = [
        ("Small rows in a deflated zip", folder / "small.zip", "raw", raw_pixels),
        ("Small rows in `.npy` files", folder / "npy", "npy", np.load),
        ("Small rows in `.npz` files", folder / "npz", "npz", only_array),
    ]
    for title, path, suffix, decode in small_races:
        contenders = {
            "Headrace": partial(headrace_small, path, suffix),
            "DataLoader, no workers": partial(data_loader, path, samples[suffix], decode, 0),
            f"DataLoader, {workers} workers": partial(data_loader, path, samples[suffix], decode, workers),
        }
        print_rates(title, race(contenders, rounds, seconds / 2))

    path = folder / "photos.zip"
    contenders = {
        "Headrace": partial(headrace_photos, path),
        f"DataLoader, {workers} workers": partial(data_loader, path, write_photos(photos, path), None, workers),
    }
    print_rates("Photos in a zip", race(contenders, rounds, seconds))
