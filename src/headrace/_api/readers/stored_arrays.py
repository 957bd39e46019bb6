"""Readers of HDF5 and Zarr."""

import os
from collections.abc import Sequence

from headrace._api.combining import concat
from headrace._api.dataset import Dataset
from headrace._core.extras import needing_extra
from headrace._plan.nodes import Read
from headrace._sources.lazy.hdf5_store import hdf5_stores
from headrace._sources.lazy.store import Store, StoreSource, sources_of
from headrace._storage.finding import Storage, StorageOptions, located
from headrace._storage.paths import PathLike, Paths
from headrace._storage.splits import ALL, NoSuchSplit


def read_hdf5(
    paths: Paths,
    names: Sequence[str] | str | None = None,
    *,
    split: str | None = None,
    storage_options: StorageOptions = None,
) -> Dataset:
    """Reads the arrays of HDF5 files, with a sample for each index of their first axis.

    Each array is a column that is named by its path, such as `obs/rgb`. Single values and attributes are left out. The
    reader needs the extra `hdf5`.

    Args:
        paths: A file, a folder, a glob, a brace range such as `{000..146}`, or a list of them. Each may be a URL.
        names: The arrays to take, such as `"images"` or `["obs/rgb", "action"]`. By default all are taken, and they
            must be equally long.
        split: The split to read, or `"all"`. Splits are told from the names of files, groups or arrays, so `x_train`
            and `x_test` give the column `x`.
        storage_options: The credentials, endpoint and other options of the store, if the data is at a URL.

    Example:
        >>> import h5py
        >>> with h5py.File("digits.h5", "w") as file:
        ...     file["x_train"], file["x_test"] = np.zeros((5, 8)), np.zeros((2, 8))
        >>> hr.read_hdf5("digits.h5", split="test").batch(2)[0]["x"].shape
        (2, 8)
    """
    with needing_extra("hdf5", "read_hdf5"):
        import h5py  # noqa: F401
    listed = _listed(names)
    storage = Storage(storage_options, split, "hdf5")
    paths = paths if isinstance(paths, str | bytes | os.PathLike) else list(paths)
    try:
        files = storage.shards(paths)
        is_split_chosen = True
    except NoSuchSplit:  # It may be inside the files.
        files = storage.reading("hdf5", ALL).shards(paths)
        is_split_chosen = False
    sources = []
    for store in hdf5_stores(files):
        sources += sources_of(store, "read_hdf5", listed, split, is_split_chosen)
    return _joined(sources)


def read_zarr(
    path: PathLike,
    names: Sequence[str] | str | None = None,
    *,
    split: str | None = None,
    storage_options: StorageOptions = None,
) -> Dataset:
    """Reads the arrays of a folder of Zarr 2 or 3, with a sample for each index of their first axis.

    Each array is a column that is named by its path, such as `obs/rgb`. Single values and attributes are left out. The
    reader needs the extra `zarr`.

    Args:
        path: The path or URL of a group. It may also be that of one array, which gives the column `item`.
        names: The arrays to take, such as `"images"` or `["obs/rgb", "action"]`. By default all are taken, and they
            must be equally long.
        split: The split to read, or `"all"`. Splits are told from the names of groups or arrays, so `x_train` and
            `x_test` give the column `x`.
        storage_options: The credentials, endpoint and other options of the store, if the data is at a URL.

    Example:
        >>> import zarr
        >>> zarr.save_group("digits.zarr", image=np.zeros((5, 8)), label=np.arange(5))
        >>> int(hr.read_zarr("digits.zarr")[3]["label"])
        3
    """
    listed = _listed(names)
    store = open_zarr(path, Storage(storage_options, split, "zarr"))
    return _joined(sources_of(store, "read_zarr", listed, split))


def open_zarr(path: PathLike, storage: Storage) -> Store:
    with needing_extra("zarr", "read_zarr"):
        import zarr  # noqa: F401
    from headrace._sources.lazy.zarr_store import zarr_store

    return zarr_store(located(path).rstrip("/"), storage)


def _listed(names: Sequence[str] | str | None) -> list[str] | None:
    if names is None:
        return None
    listed = [names] if isinstance(names, str) else list(names)
    if not listed or not all(isinstance(name, str) for name in listed):
        raise ValueError(f"names must be a list of the arrays to take; got {names!r:.200}.")
    return [name.lstrip("/") for name in listed]


def _joined(sources: Sequence[StoreSource]) -> Dataset:
    datasets = [Dataset(Read(source)) for source in sources]
    return datasets[0] if len(datasets) == 1 else concat(datasets)
