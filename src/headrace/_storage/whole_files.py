"""Many files that are each one value, such as a folder of images."""

import os
import threading
from collections.abc import Iterable
from functools import reduce

import numpy as np

from headrace import _native
from headrace._core.blobs import Blobs
from headrace._core.errors import RowError
from headrace._core.memory import Array, Memory
from headrace._order.request import Request
from headrace._storage import extents
from headrace._storage.bounded import MEAN_ENTRY_OVERHEAD, BoundedCache, has_size, touch
from headrace._storage.demand import CacheDemand
from headrace._storage.extents import Extent
from headrace._storage.file import File
from headrace._storage.files import Files, FilesAtHand, block_bytes
from headrace._storage.transfers import finished_in_order

MAX_FILE_BYTES = 2**31


def read_whole_files(paths: Blobs, memory: Memory) -> Blobs:
    contents = Blobs.empty(_within_limit(_native.file_sizes(paths.arrays)), memory)
    _native.read_files(paths.arrays, contents.arrays)
    return contents


def file_stamps(paths: Blobs) -> Array:
    """A hash for each file of its path, its size and its times. Setting the time back does not fool it."""
    fields = _native.file_stamps(paths.arrays).reshape(-1, 3).T.copy()
    return reduce(_native.fold, fields, _native.checksums(paths.arrays).astype(np.int64))


def _within_limit(sizes: Array) -> Array:
    if sizes.max() > MAX_FILE_BYTES:
        raise RowError(int(sizes.argmax()), f"the file has {sizes.max():,} bytes, and the limit is 2 GiB")
    return sizes


class WholeFiles:
    """Local ones. Each method takes the records' ids and their paths."""

    @property
    def cache_demand(self) -> CacheDemand:
        return CacheDemand()

    def read(self, request: Request, paths: Blobs) -> Blobs:
        return read_whole_files(paths, request.memory)

    def start_downloads(self, request: Request, paths: Blobs, fits: bool = True) -> None:
        """`fits` is whether all that is read stays cached."""

    def sizes(self, ids: Array, paths: Blobs) -> list[int]:
        return [os.path.getsize(path) if os.path.isfile(path) else 0 for path in paths.as_paths()]

    def stamps(self, ids: Array, paths: Blobs) -> Array:
        return file_stamps(paths)


def _has_odd_key(file: File) -> bool:
    return file.path.count("//") > 1 or "/./" in file.path


def _start_whole_downloads(cache: BoundedCache, files: list[File], stopped: threading.Event | None) -> None:
    """The short way, for files that take one request each."""
    extents.under_way.tidy()
    new = []
    for file in files:
        entry = extents.whole_entry(cache, file)
        if not file.size or extents.under_way.of(entry) or (touch(entry) and has_size(entry, file.size)):
            continue
        new.append(extents.bring(cache, file, Extent(0, file.size, None), stopped, may_take_all=True))
    for extent in new:
        extent.holder.start()


class WholeObjects(WholeFiles):
    """Remote ones, with the sizes and versions that they were listed with."""

    def __init__(self, files: Iterable[File]) -> None:
        listed = list(files)
        self._remote = listed[0].remote
        self._sizes = np.array([file.size for file in listed], np.int64)
        self._odd_files = {number: file for number, file in enumerate(listed) if _has_odd_key(file)}
        """Their paths, as on a disk, are not their URLs."""
        self._versions = Blobs.of([file.version.encode() for file in listed])
        cached_bytes = float(self._sizes.sum()) + MEAN_ENTRY_OVERHEAD * len(listed)
        self._demand = CacheDemand(cached_bytes, is_local=False, is_here=False)

    @property
    def cache_demand(self) -> CacheDemand:
        return self._demand

    def _files(self, ids: Array, paths: Blobs) -> list[File]:
        rows = zip(paths.as_paths(), self._sizes[ids].tolist(), self._versions[ids], strict=True)
        files = [File(path, size, version.decode(), self._remote) for path, size, version in rows]
        if not self._odd_files:
            return files
        return [self._odd_files.get(number, file) for number, file in zip(ids.tolist(), files, strict=True)]

    def read(self, request: Request, paths: Blobs) -> Blobs:
        ids = request.positions
        into = Blobs.empty(_within_limit(self._sizes[ids]), request.memory)
        files = self._files(ids, paths)
        if self._read_cached(files, into, request):
            return into
        return Files(files, 0).read(np.arange(len(ids)), np.zeros_like(ids), into, request.stopped)

    def _read_cached(self, files: list[File], into: Blobs, request: Request) -> bool:
        """The short way, for files that reading ahead has brought whole, or is bringing. False if one is not."""
        cache = BoundedCache()
        entries = [extents.whole_entry(cache, file) for file in files]
        coming = [extent.holder for entry in entries for extent in extents.under_way.of(entry)]
        if any(transfer.failure for transfer in finished_in_order(coming, request.stopped)):
            return False
        modified_ns = []
        for file, entry in zip(files, entries, strict=True):
            status = cache.verified(entry, file.size)
            if status is None:
                return False
            modified_ns.append(status.st_mtime_ns)
        file_set = _native.FileSet(Blobs.of_paths(entries).arrays, into.lengths.tolist(), modified_ns, False)
        try:
            FilesAtHand(file_set).read(np.arange(len(files)), np.zeros(len(files), np.int64), into)
        except RowError:  # An entry has just been evicted.
            return False
        return True

    def start_downloads(self, request: Request, paths: Blobs, fits: bool = True) -> None:
        cache = BoundedCache()
        block = block_bytes(cache.limit())
        files = self._files(request.positions, paths)
        if all(file.size <= block for file in files):
            _start_whole_downloads(cache, files, request.stopped)
            return
        sizes = self._sizes[request.positions]
        lengths = np.where(sizes > MAX_FILE_BYTES, 0, sizes)
        Files(files, 0).start_downloads(np.arange(len(files)), np.zeros_like(sizes), lengths, request.stopped, True)

    def sizes(self, ids: Array, paths: Blobs) -> list[int]:
        return self._sizes[ids].tolist()

    def stamps(self, ids: Array, paths: Blobs) -> Array:
        return np.array([int(file.key[:15], 16) for file in self._files(ids, paths)])
