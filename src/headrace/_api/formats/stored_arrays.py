"""HDF5 files and Zarr folders."""

import warnings

from headrace._api.dataset import Dataset
from headrace._api.formats.format import Format, Keywords
from headrace._api.formats.found import Found
from headrace._api.formats.overview import Overview, overview_of_all
from headrace._api.formats.place import Place
from headrace._api.readers.stored_arrays import open_zarr, read_hdf5, read_zarr
from headrace._core.extras import needing_extra
from headrace._sources.lazy.hdf5_store import hdf5_stores
from headrace._sources.lazy.store import NeedsNames, Store, splits_of
from headrace._sources.other_formats import HDF5_SIGNATURE
from headrace._storage import urls
from headrace._storage.finding import located
from headrace._storage.names import format_named
from headrace._storage.sequential import head_of
from headrace._storage.wildcards import matches

_ZARR_METADATA = ("zarr.json", ".zgroup", ".zarray")


def _hdf5_by_guess(place: Place) -> Found | None:
    """The weights of a model often lie beside other data in such a file, so any other format counts first."""
    if place.is_folder:
        is_hdf5 = place.has_names_below(HDF5)
    else:
        first = place.files[0] if place.files else None
        is_hdf5 = bool(first and (format_named(first.name) == HDF5.name or head_of(first).startswith(HDF5_SIGNATURE)))
    if not is_hdf5:
        return None
    found = place.shards(HDF5)
    if found.splits:
        return found
    with needing_extra("hdf5", "read_hdf5"):
        import h5py  # noqa: F401
    try:
        (store,) = hdf5_stores(found.files[:1])
    except ValueError:  # It is for the reader to name the damage.
        return found
    return _with_splits_of(store, found)


def _zarr_by_layout(place: Place) -> Found | None:
    if not any(map(place.holds, _ZARR_METADATA)):
        return None
    return _with_splits_of(open_zarr(place.first, place.storage), place.found(ZARR))


def _with_splits_of(store: Store, found: Found) -> Found:
    return found._replace(splits={name: found._replace(chosen=name) for name in splits_of(store)})


def _select_split(found: Found, split: str) -> Found:
    """The reader checks the name."""
    return found._replace(splits={}, chosen=split)


def _read_what_fits(found: Found) -> tuple[Dataset, Keywords]:
    """A look may leave arrays out. The commands that copy or check the data may not."""
    try:
        return found.read()
    except NeedsNames as error:
        if "names" in found.keywords():
            raise
        warnings.warn(str(error), stacklevel=2)
        return found.read(names=error.names)[0], {"names": error.names}


def _hdf5_overview(found: Found) -> Overview:
    return overview_of_all(found, *_read_what_fits(found))


def _zarr_overview(found: Found) -> Overview:
    root = located(found.paths[0]).rstrip("/")
    paths = [urls.inside(root, path) for path, _ in matches(found.storage.tree(root), ["**"])]
    return overview_of_all(found._replace(files=found.storage.files(paths)), *_read_what_fits(found))


HDF5 = Format(
    "hdf5",
    "HDF5",
    read_hdf5,
    by_guess=_hdf5_by_guess,
    is_sharded=False,
    select_split=_select_split,
    overview=_hdf5_overview,
    reads_in_blocks=True,
)

ZARR = Format(
    "zarr",
    "Zarr",
    read_zarr,
    by_layout=_zarr_by_layout,
    marks=_ZARR_METADATA,
    is_sharded=False,
    select_split=_select_split,
    overview=_zarr_overview,
    reads_in_blocks=True,
)
