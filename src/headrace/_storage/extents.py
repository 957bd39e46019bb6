"""Which bytes of a remote or compressed file are in the cache, and getting more of them there.

An entry is a whole file, or an extent: any range of it, in `<key>/<start>-<end>`. Extents follow the records
and no grid, so that a cache far smaller than the data downloads nothing that is not read.
"""

import os
import threading
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache, partial
from operator import attrgetter
from typing import Any, NamedTuple

from headrace._storage import seals
from headrace._storage.bounded import LIMIT_VARIABLE, BoundedCache, CacheTooSmall, has_size
from headrace._storage.cache import DISK_IS_FULL, cache_failure
from headrace._storage.file import File
from headrace._storage.remote import RangesIgnored
from headrace._storage.transfers import Transfer


class Extent(NamedTuple):
    start: int
    end: int
    holder: Any
    """The path that has its bytes, or the transfer that is bringing them."""


class Extents:
    """Sorted, with none inside another."""

    def __init__(self, extents: Iterable[Extent]) -> None:
        self.each: list[Extent] = []
        longest_first = sorted(extents, key=attrgetter("end"), reverse=True)
        reached = -1
        for extent in sorted(longest_first, key=attrgetter("start")):
            if extent.end > reached:
                self.each.append(extent)
                reached = extent.end
        self._starts = [extent.start for extent in self.each]

    def plus(self, others: Iterable[Extent]) -> "Extents":
        """A copy with a few more, made without sorting again."""
        joined = Extents(())
        each = joined.each = self.each.copy()
        starts = joined._starts = self._starts.copy()
        for extent in others:
            after = bisect_right(starts, extent.start)
            if after and each[after - 1].end >= extent.end:
                continue
            first_inside = bisect_left(starts, extent.start)
            while after < len(each) and each[after].end <= extent.end:
                after += 1
            each[first_inside:after] = [extent]
            starts[first_inside:after] = [extent.start]
        return joined

    def parts(self, start: int, end: int) -> Iterator[Extent]:
        """The extents that hold this range, in order, and between them its gaps, which have no holder."""
        while start < end:
            index = bisect_right(self._starts, start)
            if index and self.each[index - 1].end > start:
                part = self.each[index - 1]
            else:
                part = Extent(start, min([end, *self._starts[index : index + 1]]), None)
            yield part
            start = part.end

    def covering(self, start: int, end: int) -> list[Extent] | None:
        parts = []
        for part in self.parts(start, end):
            if part.holder is None:
                return None
            parts.append(part)
        return parts


def whole_entry(cache: BoundedCache, file: File) -> str:
    if file.packed:  # Its versions share a stem.
        return cache.entry(file._replace(version="", size=0, packed=None).key, f".{file.key}.inflated")
    return cache.entry(file.key, ".whole")


def stored_extents(cache: BoundedCache, file: File) -> list[Extent]:
    """They are yet to be verified. One without a seal cannot be, so it is left out, and is fetched ahead again."""
    if file.is_in_place:
        return [Extent(0, file.size, file.path)]
    whole = whole_entry(cache, file)
    if os.access(whole + seals.SUFFIX, os.F_OK) and has_size(whole, file.size):
        return [Extent(0, file.size, whole)]
    if file.packed:
        return []
    folder = cache.entry(file.key, "")
    try:
        names = set(os.listdir(folder))
    except (FileNotFoundError, NotADirectoryError):
        return []
    sealed = [name for name in names if name + seals.SUFFIX in names]
    return list(filter(None, map(partial(_extent_named, folder), sealed)))


@lru_cache(maxsize=2**14)  # A folder is listed again for each round of requests.
def _extent_named(folder: str, name: str) -> Extent | None:
    start, _, end = name.partition("-")
    if not (start.isdigit() and end.isdigit()):
        return None
    return Extent(int(start), int(end), f"{folder}/{name}")


class _UnderWay:
    """This process's transfers, by the entry of their whole file, so that readers of one file share them."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._lock = threading.Lock()
        self._extents: dict[str, list[Extent]] = {}

    def of(self, entry: str) -> list[Extent]:
        with self._lock:
            return [extent for extent in self._extents.get(entry, ()) if _is_alive(extent)]

    def add(self, entry: str, extent: Extent) -> None:
        with self._lock:
            self._extents.setdefault(entry, []).append(extent)

    def tidy(self) -> None:
        with self._lock:
            alive = {entry: list(filter(_is_alive, extents)) for entry, extents in self._extents.items()}
            self._extents = {entry: extents for entry, extents in alive.items() if extents}


def _is_alive(extent: Extent) -> bool:
    return not (extent.holder.is_done or extent.holder.is_stopped)


under_way = _UnderWay()
os.register_at_fork(after_in_child=under_way.reset)


def bring(
    cache: BoundedCache,
    file: File,
    gap: Extent,
    stopped: threading.Event | None,
    may_take_all: bool,
    on_arrival: Callable[[Extent], None] | None = None,
) -> Extent:
    """Its transfer is yet to be started. `may_take_all` is for a server that ignores ranges."""

    def work(transfer: Transfer) -> None:
        stored = _fill(cache, file, gap.start, gap.end, may_take_all, transfer)
        if on_arrival:
            on_arrival(stored)

    extent = Extent(gap.start, gap.end, Transfer(work, stopped))
    under_way.add(whole_entry(cache, file), extent)
    return extent


def _fill(cache: BoundedCache, file: File, start: int, end: int, may_take_all: bool, transfer: Transfer) -> Extent:
    """Returns the extent that then holds the range."""
    whole = whole_entry(cache, file)
    if file.packed:
        from headrace._storage.sequential import inflate_into_cache  # It reads the packed file through extents.

        inflate_into_cache(file.packed, file, file.size, lambda _: transfer.pause())
        return Extent(0, file.size, whole)

    def download(write: Callable[[Any], None]) -> None:
        assert file.remote
        file.remote.download(file, start, end, write, transfer)

    def make(entry: str) -> None:
        try:
            cache.make(entry, end - start, download, transfer.pause)
        except OSError as error:
            if error.errno not in DISK_IS_FULL or isinstance(error, CacheTooSmall):
                raise
            raise OSError(error.errno, cache_failure(str(file), error)) from None

    if (start, end) == (0, file.size):
        make(whole)
    elif not (os.access(whole, os.F_OK) and cache.verified(whole, file.size)):
        part = cache.entry(file.key, f"/{start}-{end}")
        try:
            make(part)
            return Extent(start, end, part)
        except RangesIgnored as error:
            if not may_take_all:
                advice = f"whole files would thrash the cache. Pass stream=True, or raise {LIMIT_VARIABLE}"
                raise RangesIgnored(error.errno, f"{error.strerror}, and {advice}") from None
            _fill(cache, file, 0, file.size, False, transfer)
    return Extent(0, file.size, whole)
