"""Data sets of HDF5. They are read by the name of their file, so the user may close it, and workers can open it."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from headrace._core.blobs import Blobs
from headrace._core.columns import Column
from headrace._core.memory import Array
from headrace._core.schema import Feature, is_numeric
from headrace._order.request import Request
from headrace._sources.lazy.chunked import ChunkedColumn, StoredArray
from headrace._sources.lazy.column import LazyColumn
from headrace._sources.lazy.hdf5_access import open_local
from headrace._sources.sharded import Ranges
from headrace._storage.file import File, local_file
from headrace._storage.files import Files

# Where rows are not stored in chunks, or are of unknown size, a block has at most so many.
_MOST_LOOSE_ROWS = 16


def hdf5_column(dataset: Any, budget: float) -> LazyColumn | None:
    """None if it has to be loaded now, as it could not be opened again or may still be written to."""
    feature = feature_of(dataset)
    file = _file_on_disk(dataset)
    if feature is None or file is None:
        return None
    if is_one_plain_stretch(dataset):
        files = Files([file], len(dataset))
        return ContiguousColumn(file, files, dataset.id.get_offset(), dataset.dtype, dataset.shape)
    chunk_rows = chunk_rows_of(dataset, feature)
    opened = partial(opened_array, file, dataset.name, _locking_of(dataset.file))
    return ChunkedColumn(StoredArray(opened, len(dataset), feature, chunk_rows, f"{file.key} {dataset.name}"), budget)


def chunk_rows_of(dataset: Any, feature: Feature) -> int:
    chunk_rows = dataset.chunks[0] if dataset.chunks else _MOST_LOOSE_ROWS
    if dataset.dtype.kind != "O":
        return chunk_rows
    return 1 if is_numeric(feature) else min(chunk_rows, _MOST_LOOSE_ROWS)  # Its chunks hold only where each row lies.


def feature_of(dataset: Any) -> Feature | None:
    import h5py

    dtype = dataset.dtype
    if dtype.kind in "biufc":
        return Feature(dtype, dataset.shape[1:])
    if dataset.ndim != 1:
        return None
    if h5py.check_string_dtype(dtype):
        return Feature(str if holds_text(dataset) else bytes)
    item = h5py.check_vlen_dtype(dtype)
    is_of_numbers = isinstance(item, np.dtype) and item.kind in "biufc"
    return Feature(item, (None,)) if is_of_numbers else None


def holds_text(dataset: Any) -> bool:
    """h5py marks the strings that it made from bytes as ASCII, whatever they hold."""
    import h5py

    strings = h5py.check_string_dtype(dataset.dtype)
    return strings is not None and strings.encoding == "utf-8" and dataset.ndim == 1


def _file_on_disk(dataset: Any) -> File | None:
    owner = dataset.file
    is_settled = owner.mode == "r" and not owner.swmr_mode
    if not is_settled or owner.driver != "sec2" or dataset.name is None:
        return None
    path = os.path.abspath(owner.filename)
    # The working directory may have changed since the file was opened, or the file may have been replaced.
    is_same = os.path.exists(path) and os.path.samestat(os.stat(path), os.fstat(owner.id.get_vfd_handle()))
    # Through an external link, a data set's name is the one in the file that holds it.
    return local_file(path) if is_same and owner.get(dataset.name) == dataset else None


def is_one_plain_stretch(dataset: Any) -> bool:
    import h5py

    if dataset.dtype.kind not in "biufc" or dataset.chunks or dataset.is_virtual or dataset.external:
        return False
    is_written = dataset.id.get_storage_size() == dataset.nbytes and dataset.id.get_offset() is not None
    return is_written and dataset.id.get_type() == h5py.h5t.py_create(dataset.dtype, logical=True)


def _locking_of(owner: Any) -> bool | str | None:
    """HDF5 refuses to open a file again in another way than the user has."""
    uses_locks, ignores_lack = owner.id.get_access_plist().get_file_locking()
    if uses_locks and ignores_lack:
        return "best-effort"
    return None if ignores_lack else bool(uses_locks)


@contextmanager
def opened_array(file: File, name: str, locking: bool | str | None) -> Iterator[Any]:
    with open_local(file, locking) as owner:
        yield giving_text(owner[name])


def giving_text(dataset: Any) -> Any:
    """Slicing the result gives strings if the data set holds text."""
    return dataset.asstr() if holds_text(dataset) else dataset


class ContiguousColumn(LazyColumn):
    """Rows that lie end to end in a file. The core reads them, with no call of h5py."""

    files: Files

    def __init__(self, file: File, files: Files, start: int, dtype: np.dtype[Any], shape: tuple[int, ...]) -> None:
        self.length = shape[0]
        self.feature = Feature(dtype, shape[1:])
        self.version = f"{file.key} {start}"
        self.files = files
        self._start = start
        self._row_shape = shape[1:]
        self._row_bytes = math.prod(self._row_shape) * dtype.itemsize
        self._is_swapped = not dtype.isnative

    def ranges(self, ids: Array, fits: bool) -> Ranges:
        return np.zeros_like(ids), self._start + ids * self._row_bytes, np.full_like(ids, self._row_bytes)

    def fetch(self, request: Request) -> Column:
        ids = request.positions
        column = request.memory.column((len(ids), *self._row_shape), self.feature.dtype)
        offsets = self._start + ids * self._row_bytes
        self.files.read(np.zeros_like(ids), offsets, Blobs.rows_of(column), request.stopped)
        return column.byteswap(inplace=True) if self._is_swapped else column
