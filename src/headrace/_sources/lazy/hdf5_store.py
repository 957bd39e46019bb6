"""The arrays of an HDF5 file that is read by its path or URL."""

import concurrent.futures
import re
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from headrace._core.memory import Array
from headrace._core.schema import Feature
from headrace._sources.lazy.choice import memory_for_chunks, refusal_of
from headrace._sources.lazy.chunked import ChunkedColumn, StoredArray
from headrace._sources.lazy.column import LazyColumn
from headrace._sources.lazy.hdf5 import (
    ContiguousColumn,
    chunk_rows_of,
    feature_of,
    giving_text,
    is_one_plain_stretch,
    opened_array,
)
from headrace._sources.lazy.hdf5_access import with_open_file
from headrace._sources.lazy.store import Member, Store
from headrace._sources.other_formats import other_format
from headrace._sources.sharded import Ranges
from headrace._storage.file import File
from headrace._storage.files import Files
from headrace._storage.sequential import head_of

_OPENED_AT_ONCE = 16
_ENCODED_START = re.compile(
    rb"\xff\xd8\xff|\x89PNG|GIF8|II\*\0|MM\0\*|RIFF|fLaC|OggS|ID3[\x02-\x04]|....ftyp|\x1a\x45\xdf\xa3", re.DOTALL
)


def hdf5_stores(files: Sequence[File]) -> list[Store]:
    budget = memory_for_chunks() / len(files)
    # Looked up only here: importing this class fails in a thread that outlives the main one.
    with concurrent.futures.ThreadPoolExecutor(_OPENED_AT_ONCE) as pool:
        return list(pool.map(partial(_store_of, budget=budget), files))


def _store_of(file: File, budget: float) -> Store:
    try:
        members = with_open_file(file, Files([file], 0, exact=True), partial(_members_of, file, budget))
    except (OSError, RuntimeError, KeyError) as error:  # These are h5py's for damage.
        if getattr(error, "errno", None) or isinstance(error, FileNotFoundError | PermissionError):
            raise
        advice = other_format(file, head_of(file))
        cause = error if advice is None or "read_hdf5" in advice else advice
        raise ValueError(f"{file} is damaged, or cannot be opened as HDF5. {cause}.") from None
    return Store(str(file), members)


def _members_of(file: File, budget: float, owner: Any) -> dict[str, Member]:
    """Links are not followed, so no other file is opened."""
    import h5py

    paths: list[str] = []
    owner.visit(paths.append)
    everything = {path: owner[path] for path in paths}
    arrays = {path: item for path, item in everything.items() if isinstance(item, h5py.Dataset) and item.shape}
    files = Files([file], sum(array.shape[0] for array in arrays.values()))
    all_bytes = max(1, sum(map(_weight_of, arrays.values())))
    members = {}
    for path, array in arrays.items():
        if refusal := _refusal_of(array):
            members[path] = Member(array.shape, None, refusal)
        else:
            members[path] = Member(array.shape, _column_of(array, file, files, budget * _weight_of(array) / all_bytes))
    return members


def _weight_of(array: Any) -> int:
    """Its claim on the memory for chunks. Values of varying lengths could be as large as anything in the file."""
    return array.file.id.get_filesize() if array.dtype.kind == "O" else array.nbytes


def _refusal_of(array: Any) -> str | None:
    if array.is_virtual or array.external:
        return "has its rows in other files. To follow it there, open the file with h5py and pass it to from_arrays"
    if refusal := refusal_of(array):
        return refusal
    if not feature_of(array):
        return f"has the type {array.dtype} with the shape {array.shape}, not numbers or text"
    return None


def _column_of(array: Any, file: File, files: Files, budget: float) -> LazyColumn:
    if is_one_plain_stretch(array):
        return ContiguousColumn(file, files, array.id.get_offset(), array.dtype, array.shape)
    feature = feature_of(array)
    assert feature is not None
    opened = partial(opened_array, file, array.name, None)
    stored = StoredArray(opened, array.shape[0], feature, chunk_rows_of(array, feature), f"{file.key} {array.name}")
    if _holds_encoded_files(array):
        stored = stored._replace(feature=Feature(bytes))
    if not file.is_in_place:
        remote = _RemoteArray(file, files, array.name)
        stored = stored._replace(opened=partial(nullcontext, remote), files=files, ranges=remote.ranges)
    return ChunkedColumn(stored, budget)


def _holds_encoded_files(array: Any) -> bool:
    """HDF5's strings end at a zero byte, so images and sound are stored as rows of uint8 that vary in length."""
    import h5py

    if h5py.check_vlen_dtype(array.dtype) is None or not array.shape[0]:
        return False
    return feature_of(array) == Feature("uint8", (None,)) and bool(_ENCODED_START.match(array[0].tobytes()))


@dataclass(frozen=True)
class _RemoteArray:
    file: File
    files: Files
    name: str

    def __getitem__(self, rows: slice) -> Any:
        return with_open_file(self.file, self.files, lambda owner: giving_text(owner[self.name])[rows])

    def ranges(self, ids: Array, fits: bool) -> Ranges:
        """The index of the chunks is spread over the file, so only the whole file can be asked for ahead."""
        return np.array([0]), np.array([0]), np.array([self.file.size if fits else 0])
