"""Photos from a CSV of paths, `.npy` files, HDF5 and Zarr, with a random resized crop, beside each one's library.

The peers read with that library and crop with OpenCV, in a DataLoader's workers and in threads.
"""

import random
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from deep_lake_writer import BATCH, SIDE, cropped, decoded
from harness import Contender, Epochs, in_new_process, print_rates, race
from photos import listing

from headrace._core.machine import available_cpus

PHOTOS = 1024
STORED_SIDE = 256
"""Of the photos that are stored as pixels."""

Reader = Callable[[int], np.ndarray]
"""Gives the pixels of a row."""


def write_photos(photos: Path, folder: Path) -> None:
    """The label of a row is its number."""
    import cv2
    import h5py
    import pandas
    import zarr

    distinct, _, _ = listing(photos)
    paths = [str(Path(distinct[row % len(distinct)]).resolve()) for row in range(PHOTOS)]
    files = [np.fromfile(path, np.uint8) for path in paths]
    pixels = np.stack([cv2.resize(decoded(file.tobytes()), (STORED_SIDE, STORED_SIDE)) for file in files])
    labels = np.arange(PHOTOS)

    pandas.DataFrame({"image": paths, "label": labels}).to_csv(folder / "paths.csv", index=False)
    (folder / "npy").mkdir()
    for row, photo in enumerate(pixels):
        np.save(folder / f"npy/{row}.npy", photo)
    with h5py.File(folder / "pixels.h5", "w") as store:
        store["image"], store["label"] = pixels, labels
    with h5py.File(folder / "jpegs.h5", "w") as store:
        store["label"] = labels
        images = store.create_dataset("image", (PHOTOS,), h5py.vlen_dtype(np.uint8))
        for row, file in enumerate(files):
            images[row] = file
    group = zarr.open_group(folder / "pixels.zarr")
    # A chunk for each photo suits shuffled reading best.
    group.create_array("image", data=pixels, chunks=(1, *pixels.shape[1:]))
    group.create_array("label", data=labels)


def headrace(path: Path) -> Any:
    import headrace as hr
    import headrace.transforms as T

    if path.name == "npy":
        dataset = hr.from_arrays({"image": [f"{path}/{row}.npy" for row in range(PHOTOS)], "label": np.arange(PHOTOS)})
    else:
        dataset = hr.read(path)
    decoding = {
        "paths.csv": [T.ReadFile(), T.DecodeImage()],
        "npy": [T.ReadFile(), T.DecodeNpy()],
        "jpegs.h5": [T.DecodeImage()],
    }
    ops = [*decoding.get(path.name, []), T.RandomResizedCrop(SIDE), T.RandomHorizontalFlip()]
    return dataset.shuffle().transform("image", *ops).batch(BATCH).to_numpy(("image", "label"))


def csv_reader(path: Path) -> Reader:
    import pandas

    paths = pandas.read_csv(path)["image"].tolist()
    return lambda row: decoded(np.fromfile(paths[row], np.uint8))


def npy_reader(path: Path) -> Reader:
    return lambda row: np.load(f"{path}/{row}.npy")


def hdf5_pixel_reader(path: Path) -> Reader:
    import h5py

    return h5py.File(path)["image"].__getitem__


def hdf5_jpeg_reader(path: Path) -> Reader:
    read = hdf5_pixel_reader(path)
    return lambda row: decoded(read(row))


def zarr_reader(path: Path) -> Reader:
    import zarr

    return zarr.open_group(path, mode="r")["image"].__getitem__


class Batches:
    """It is indexed by the rows of a batch, which spares a DataLoader its collation."""

    def __init__(self, open_reader: Callable[[], Reader]) -> None:
        self._open_reader = open_reader

    @cached_property
    def _read(self) -> Reader:
        """Each worker opens its own, as workers cannot share an open store."""
        return self._open_reader()

    def __getitem__(self, rows: list[int]) -> tuple[np.ndarray, np.ndarray]:
        import cv2

        crops = (cropped(self._read(row)) for row in rows)
        return np.stack([cv2.flip(crop, 1) if random.getrandbits(1) else crop for crop in crops]), np.array(rows)


def shuffled_batches() -> Any:
    from torch.utils.data import BatchSampler, RandomSampler

    return BatchSampler(RandomSampler(range(PHOTOS)), BATCH, drop_last=False)


def in_workers(batches: Batches) -> Any:
    from torch.utils.data import DataLoader

    options = {"num_workers": available_cpus(), "persistent_workers": True, "multiprocessing_context": "fork"}
    return DataLoader(batches, None, sampler=shuffled_batches(), **options)


def in_threads(batches: Batches) -> Epochs:
    pool, order = ThreadPoolExecutor(available_cpus()), shuffled_batches()
    return Epochs(lambda: pool.map(batches.__getitem__, order))


RACES = {
    "a CSV of paths": ("paths.csv", "pandas", csv_reader),
    "`.npy` files of pixels": ("npy", "`np.load`", npy_reader),
    "HDF5 of JPEGs": ("jpegs.h5", "h5py", hdf5_jpeg_reader),
    "HDF5 of pixels": ("pixels.h5", "h5py", hdf5_pixel_reader),
    "Zarr of pixels": ("pixels.zarr", "Zarr", zarr_reader),
}


def run(photos: Path, folder: Path, rounds: int, seconds: float) -> None:
    if lacking := [name for name in ("cv2", "h5py", "pandas", "torch", "zarr") if not find_spec(name)]:
        print(f"\nStored photos are left out, as these are not installed: {', '.join(lacking)}.")
        return
    folder.mkdir(parents=True, exist_ok=True)
    in_new_process(write_photos, photos, folder)
    for title, (name, peer, reader) in RACES.items():
        batches = Batches(partial(reader, folder / name))
        contenders: dict[str, Contender] = {
            "Headrace": partial(headrace, folder / name),
            f"{peer} and OpenCV, {available_cpus()} workers": partial(in_workers, batches),
            f"{peer} and OpenCV, {available_cpus()} threads": partial(in_threads, batches),
        }
        print_rates(f"Photos from {title}", race(contenders, rounds, seconds / 2))
