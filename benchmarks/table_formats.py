"""Arrow, CSV, HDF5 and Zarr, beside the loaders of their own libraries. All are shuffled, and give NumPy batches."""

import os
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from harness import Contender, Epochs, first_epochs, in_new_process, print_rates, race

import headrace as hr
from headrace._core.machine import available_cpus

ROWS, WIDTH, BATCH, CHUNK_ROWS = 32_768, 256, 256, 1024
CSV_WIDTH = 8
# Zarr decodes each chunk that a batch touches, so an epoch of many rows would take minutes.
ZARR_ROWS = 8192
PHOTOS, PHOTO_BATCH, SIZE = 512, 64, 224

os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1", HF_DATASETS_DISABLE_PROGRESS_BARS="1")


def shuffled_batches(count: int) -> list[np.ndarray]:
    """Each is sorted, which h5py needs and the others gain by."""
    order = np.random.default_rng().permutation(count)
    return [np.sort(order[start : start + BATCH]) for start in range(0, count, BATCH)]


def write_rows(folder: Path) -> None:
    import datasets
    import h5py
    import pandas
    import pyarrow as pa
    import zarr

    rng = np.random.default_rng(0)
    x, labels = rng.integers(0, 64, (ROWS, WIDTH)).astype(np.float32), rng.integers(0, 10, ROWS)
    table = pa.table({"x": pa.FixedSizeListArray.from_arrays(x.ravel(), WIDTH), "label": labels})
    datasets.Dataset(table).save_to_disk(folder / "rows")
    frame = pandas.DataFrame(x[:, :CSV_WIDTH] / 4, columns=[f"x{number}" for number in range(CSV_WIDTH)])
    frame.assign(label=labels).to_csv(folder / "rows.csv", index=False)
    with h5py.File(folder / "rows.h5", "w") as file:
        file["contiguous"], file["label"] = x, labels
        file.create_dataset("gzip", data=x[:ZARR_ROWS], chunks=(CHUNK_ROWS, WIDTH), compression="gzip")
    group = zarr.open_group(folder / "rows.zarr")
    group.create_array("x", data=x[:ZARR_ROWS], chunks=(CHUNK_ROWS, WIDTH))
    group.create_array("label", data=labels[:ZARR_ROWS])


def write_photos(photos: Path, folder: Path) -> None:
    import datasets

    samples = hr.read_images(photos).repeat().take(PHOTOS).batch(PHOTOS).to_numpy(("image", "label"))
    images, labels = next(iter(samples))
    features = datasets.Features({"image": datasets.Image(), "label": datasets.Value("int64")})
    columns = {"image": [{"bytes": image, "path": None} for image in images], "label": labels}
    datasets.Dataset.from_dict(columns, features).save_to_disk(folder / "photos")


def loader_of(dataset: hr.Dataset) -> Any:
    return dataset.shuffle().batch(BATCH).to_numpy(("x", "label"), seed=0)


def our_arrow(folder: Path) -> Any:
    return loader_of(hr.read_arrow(folder / "rows"))


def their_arrow(folder: Path) -> Epochs:
    """One call for each batch, which is faster than `shuffle().iter()` and than a DataLoader's workers."""
    import datasets

    dataset = datasets.load_from_disk(folder / "rows").with_format("numpy")

    def epoch() -> Iterator[tuple[Any, Any]]:
        for rows in shuffled_batches(len(dataset)):
            batch = dataset[rows]
            yield batch["x"], batch["label"]

    return Epochs(epoch)


def our_csv(folder: Path) -> Epochs:
    """Both contenders parse the file once, and give a column for each of the file's."""
    loader = hr.read_csv(folder / "rows.csv").shuffle().batch(BATCH).to_numpy(seed=0)
    return Epochs(lambda: ((batch["x0"], batch["label"]) for batch in loader))


def their_csv(folder: Path) -> Epochs:
    import pandas

    frame = pandas.read_csv(folder / "rows.csv")

    def epoch() -> Iterator[tuple[Any, Any]]:
        for rows in shuffled_batches(len(frame)):
            batch = {name: column.to_numpy() for name, column in frame.take(rows).items()}
            yield batch["x0"], batch["label"]

    return Epochs(epoch)


def stored_arrays(folder: Path, name: str) -> dict[str, Any]:
    """The labels are in memory for both contenders."""
    if name == "zarr":
        import zarr

        group = zarr.open_group(folder / "rows.zarr", mode="r")
        return {"x": group["x"], "label": group["label"][:]}
    import h5py

    file = h5py.File(folder / "rows.h5", rdcc_nbytes=2**28)
    return {"x": file[name], "label": file["label"][: len(file[name])]}


def our_arrays(folder: Path, name: str) -> Any:
    return loader_of(hr.from_arrays(stored_arrays(folder, name)))


def their_arrays(folder: Path, name: str) -> Epochs:
    arrays = stored_arrays(folder, name)
    labels = arrays["label"]
    return Epochs(lambda: ((arrays["x"][rows], labels[rows]) for rows in shuffled_batches(len(labels))))


def our_photos(folder: Path) -> Any:
    from headrace._cli.bench.loaders.ours import random_crops

    crops = random_crops(hr.read_arrow(folder / "photos").shuffle(), "image", SIZE)
    return crops.batch(PHOTO_BATCH).to_numpy(("image", "label"))


def cropped(batch: dict[str, Any]) -> dict[str, Any]:
    """torchvision's decoder and its resize of uint8 tensors are faster than Pillow's."""
    import torch
    from torchvision.io import ImageReadMode, decode_image
    from torchvision.transforms import v2

    crop = v2.Compose([v2.RandomResizedCrop(SIZE), v2.RandomHorizontalFlip()])
    files = (torch.frombuffer(bytearray(image["bytes"]), dtype=torch.uint8) for image in batch["image"])
    return {"image": [crop(decode_image(file, ImageReadMode.RGB)) for file in files], "label": batch["label"]}


def their_photos(folder: Path) -> Epochs:
    import datasets
    import torch

    dataset = datasets.load_from_disk(folder / "photos").cast_column("image", datasets.Image(decode=False))
    loader = torch.utils.data.DataLoader(
        dataset.with_transform(cropped),
        PHOTO_BATCH,
        shuffle=True,
        num_workers=available_cpus(),
        persistent_workers=True,
        multiprocessing_context="fork",
    )
    return Epochs(lambda: ((batch["image"], batch["label"]) for batch in loader))


def races(folder: Path) -> dict[str, dict[str, Contender]]:
    def pair(ours: Callable[..., Any], peer: str, theirs: Callable[..., Any], *more: str) -> dict[str, Contender]:
        return {"Headrace": partial(ours, folder, *more), peer: partial(theirs, folder, *more)}

    return {
        "Small rows from `save_to_disk`": pair(our_arrow, "datasets", their_arrow),
        "Small rows of CSV": pair(our_csv, "pandas", their_csv),
        "Small rows of CSV, opening and a first epoch": {
            name: partial(first_epochs, contender) for name, contender in pair(our_csv, "pandas", their_csv).items()
        },
        "Small rows of contiguous HDF5": pair(our_arrays, "h5py", their_arrays, "contiguous"),
        "Small rows of HDF5 with gzip": pair(our_arrays, "h5py, with a cache for all chunks", their_arrays, "gzip"),
        "Small rows of Zarr": pair(our_arrays, "Zarr", their_arrays, "zarr"),
        "Photos from `save_to_disk`": pair(our_photos, "datasets in a DataLoader", their_photos),
    }


def run(photos: Path, folder: Path, rounds: int, seconds: float) -> None:
    if lacking := [name for name in ("datasets", "h5py", "pandas", "torchvision", "zarr") if not find_spec(name)]:
        print(f"\nThe formats of tables are left out, as these are not installed: {', '.join(lacking)}.")
        return
    folder.mkdir(parents=True, exist_ok=True)
    in_new_process(write_rows, folder)
    in_new_process(write_photos, photos, folder)
    for title, contenders in races(folder).items():
        print_rates(title, race(contenders, rounds, seconds / 2))
