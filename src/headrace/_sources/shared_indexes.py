"""Lets the processes of a machine share the pages of a large index. docs/formats.md describes the entry.

Each process makes the arrays as it would alone, and then swaps them for a mapping of an equal file in the cache
folder. The file is compared with the arrays, so nothing in it has to be trusted.
"""

import fcntl
import hashlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from headrace._core.memory import Array
from headrace._storage import cache
from headrace._storage.file import File

SUFFIX = ".joined"
SMALLEST_SHARED_BYTES = 4 * 2**20
"""Less is not worth a file."""
_ALIGNMENT = 64
_HASHED_VALUES = 4096
_COMPARED_VALUES = 2**18


def shared(arrays: Sequence[Array], shards: Sequence[File]) -> Sequence[Array]:
    """Read-only arrays with the same values. If these flat arrays are small, or the cache fails, they are returned."""
    if sum(array.nbytes for array in arrays) < SMALLEST_SHARED_BYTES:
        return arrays
    stem = cache.entry_for(shards[0].path, cache.index_kind("joined"))
    path = stem.with_name(f"{stem.name}.{_sampled_hash(arrays)}{SUFFIX}")
    with suppress(OSError):  # Sharing only saves memory.
        if mapped := _mapped(path, arrays):
            return mapped
        with cache.building(stem):
            if mapped := _mapped(path, arrays):  # Another process held the lock, and wrote it.
                return mapped
            for earlier in stem.parent.glob(f"{stem.name}.*{SUFFIX}"):
                remove_unless_mapped(earlier)
            _write(path, arrays)
            return _mapped(path, arrays) or arrays
    return arrays


def remove_unless_mapped(path: Path) -> bool:
    """A job that maps the file may yet send its name to a new worker process."""
    try:
        with path.open("r+b") as file:  # NFS gives an exclusive lock only to a writer.
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            path.unlink()
    except OSError:
        return False
    return True


def _sampled_hash(arrays: Sequence[Array]) -> str:
    """It only has to keep different data apart in most cases."""
    digest = hashlib.sha256()
    for array in arrays:
        step = max(1, len(array) // _HASHED_VALUES)
        digest.update(f"{array.dtype.str} {len(array)}".encode())
        digest.update(array[::-step].tobytes())
    return digest.hexdigest()[:16]


def _padding_after(array: Array) -> int:
    return -array.nbytes % _ALIGNMENT


def _write(path: Path, arrays: Sequence[Array]) -> None:
    with cache.written_whole(path) as file:
        for array in arrays:
            file.write(array.data)
            file.write(bytes(_padding_after(array)))


def _mapped(path: Path, arrays: Sequence[Array]) -> list[Array] | None:
    """None unless the file holds exactly these arrays."""
    try:
        with open(path, "rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH)  # The mapping keeps the lock for as long as it lives.
            if path.stat().st_size != sum(array.nbytes + _padding_after(array) for array in arrays):
                return None
            content = np.memmap(file, np.uint8, "r")
    except (FileNotFoundError, ValueError):
        return None
    views, start = [], 0
    for array in arrays:
        views.append(np.ndarray(array.shape, array.dtype, content, start))
        start += array.nbytes + _padding_after(array)
    return views if all(map(_are_equal, views, arrays)) else None


def _are_equal(first: Array, second: Array) -> bool:
    """In pieces, so that the comparison needs no large array of its own."""
    pieces = (slice(start, start + _COMPARED_VALUES) for start in range(0, len(first), _COMPARED_VALUES))
    return all(np.array_equal(first[piece], second[piece]) for piece in pieces)
