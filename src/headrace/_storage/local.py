"""Reads local files without the GIL, and without keeping a descriptor open."""

import os
from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from headrace import _native
from headrace._blobs import Blobs
from headrace._errors import RowError
from headrace._memory import Array, Memory

MAX_FILE_BYTES = 2**31
# Above this a system call is a small part of a read, and is kinder than page faults to network storage.
_SMALL_RANGE_BYTES = 32 * 1024
# Linux allows a process 65,530 mappings.
_MAX_MAPPED_FILES = 10_000


class FileVersion(NamedTuple):
    path: str
    size: int
    modified_ns: int


def current_version(path: str) -> FileVersion:
    status = os.stat(path)
    return FileVersion(path, status.st_size, status.st_mtime_ns)


class LocalFiles:
    """Byte ranges of files that must stay as they were. `ranges` is how many a full pass reads."""

    def __init__(self, files: Sequence[FileVersion], ranges: int) -> None:
        self._arguments = files, ranges
        total = sum(file.size for file in files)
        # A mapping reads far around each fault, which pays only if the pages stay cached.
        fits_in_memory = total < os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2
        self._files = _native.FileSet(
            Blobs.of([os.fsencode(file.path) for file in files]).arrays,
            [file.size for file in files],
            [file.modified_ns for file in files],
            fits_in_memory and total < ranges * _SMALL_RANGE_BYTES and len(files) <= _MAX_MAPPED_FILES,
        )

    def read(self, files: Array, offsets: Array, into: Blobs) -> Blobs:
        """Fills row `i` of `into` from `offsets[i]` in file number `files[i]`."""
        self._files.read(files, offsets, into.arrays)
        return into

    def __reduce__(self) -> tuple[Any, ...]:
        return LocalFiles, self._arguments


def file_stamps(paths: Sequence[str]) -> Array:
    """A hash for each file of its path, its size and its times. Setting the time back does not fool it."""
    encoded = Blobs.of([os.fsencode(path) for path in paths]).arrays
    fields = _native.file_stamps(encoded).reshape(-1, 3).T.copy()
    return reduce(_native.fold, fields, _native.checksums(encoded).astype(np.int64))


def read_whole_files(paths: Sequence[str], memory: Memory) -> Blobs:
    encoded = Blobs.of([os.fsencode(path) for path in paths]).arrays
    sizes = _native.file_sizes(encoded)
    if sizes.max() > MAX_FILE_BYTES:
        raise RowError(int(sizes.argmax()), f"the file has {sizes.max():,} bytes, and the limit is 2 GiB")
    contents = Blobs.empty(sizes, memory)
    _native.read_files(encoded, contents.arrays)
    return contents
