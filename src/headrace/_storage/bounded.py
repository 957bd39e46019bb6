"""The part of the cache folder that has a size limit: downloads, and what is inflated or decoded from files.

Processes share a count of its bytes, under a lock, and reserve room before they write. An entry is written as a
locked draft and then renamed, so it is made once, and appears whole. The system frees the locks of a process that
is killed. Any entry may be deleted at any time, so readers must be ready to make it again.

Each entry has a seal beside it, which notes its checksum. The seal's time tells when the entry was last used.
"""

import errno
import fcntl
import heapq
import os
import re
import shutil
import threading
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from headrace._storage import privacy, seals
from headrace._storage.cache import cache_folder

LIMIT_VARIABLE = "HEADRACE_CACHE_LIMIT"
_DRAFT = ".draft"
_PAGE = 4096
MEAN_ENTRY_OVERHEAD = _PAGE + _PAGE // 2
"""What an entry takes beyond its bytes: its seal, and the rest of its last page."""
_PIECE_BYTES = 2**20
_SMALL_ENTRY_BYTES = 2**18
_REMEMBERED_VICTIMS = 100_000
_POLL_SECONDS = 0.005
# Two drafts that both grow could wait for each other's room for ever.
_PATIENCE_SECONDS = 3

_victims: dict[Path, list[tuple[int, str]]] = {}


class _Turn:
    """The threads of a process open and publish drafts one at a time.

    Each takes a dozen brief system calls. Threads that made them side by side would pass the GIL on at every one,
    which costs more than the calls. Its holder never waits for a download or for room.
    """

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.lock = threading.RLock()


_turn = _Turn()
os.register_at_fork(after_in_child=_turn.reset)


class CacheTooSmall(OSError):
    def __init__(self, what: str, limit: int) -> None:
        message = f"{what} does not fit the cache, whose limit is {size_text(limit)}. Raise {LIMIT_VARIABLE}"
        super().__init__(errno.ENOSPC, message)


def parse_size(text: str, name: str) -> int:
    match = re.fullmatch(r"\s*(\d+\.?\d*(?:e\+?\d+)?)\s*(?:([kmgt])(i?))?b?\s*", text, re.IGNORECASE)
    if not match:
        raise ValueError(f"{name} must be a size such as 50GB or 512MiB; got {text!r}.")
    return int(float(match[1]) * (1024 if match[3] else 1000) ** " kmgt".index((match[2] or " ").lower()))


def size_text(size: float) -> str:
    size = float(f"{size:.3g}")  # First, as rounding may reach the next unit.
    power = min(4, (len(str(int(size))) - 1) // 3)
    return f"{size / 1000**power:.3g} {('bytes', 'kB', 'MB', 'GB', 'TB')[power]}"


class BoundedCache:
    def __init__(self) -> None:
        self.folder = cache_folder() / "data-v1"
        self._folder_text = str(self.folder)
        self._given_limit = os.environ.get(LIMIT_VARIABLE)
        self._ledger = f"{self.folder}/usage"
        self._limits: dict[bool, int] = {}
        self._has_folder = False
        self._file_mode = privacy.file_mode()

    def limit(self, for_local_files: bool = False) -> int:
        """By default half of the room on its disk. Local compressed files cannot be read in parts, and may take all."""
        if for_local_files not in self._limits:
            self._limits[for_local_files] = self._find_limit(for_local_files)
        return self._limits[for_local_files]

    def _find_limit(self, for_local_files: bool) -> int:
        if self._given_limit:
            return parse_size(self._given_limit, LIMIT_VARIABLE)
        existing, used = next(folder for folder in (self.folder, *self.folder.parents) if folder.exists()), 0
        with suppress(OSError):
            used = int.from_bytes((self.folder / "usage").read_bytes(), "little")
        return (shutil.disk_usage(existing).free + used) // (1 if for_local_files else 2)

    def entry(self, key: str, suffix: str) -> str:
        return f"{self._folder_text}/{key[:2]}/{key[2:]}{suffix}"

    def make(
        self,
        path: str,
        size: int | None,
        fill: Callable[[Callable[[Any], None]], None],
        pause: Callable[[float], None] = time.sleep,
        for_local_files: bool = False,
        reserves: bool = True,
    ) -> None:
        """Calls `fill(write)`, unless a sound entry is there or another process makes it meanwhile.

        Without `reserves`, the size is only a claim, so room is taken as the entry grows.
        """
        limit = self.limit(for_local_files)
        while True:
            with _turn.lock:
                is_there = os.access(path, os.F_OK)
                draft = None if is_there else self._claimed(path, limit, pause)
            if is_there:
                if self.verified(path, size):  # It may read the whole entry, so not in a turn.
                    return
                draft = self._claimed(path, limit, pause)
            if draft:
                return draft.become(size, fill, reserves)
            pause(_POLL_SECONDS)

    def _claimed(self, path: str, limit: int, pause: Callable[[float], None]) -> "PartialFile | None":
        """None if another thread or process is making the entry."""
        descriptor = self._created(path + _DRAFT)
        draft = None
        try:
            if status := _locked_status(descriptor, path + _DRAFT):
                draft = PartialFile(self, path, descriptor, status.st_size, limit, pause)
            return draft
        finally:
            if draft is None:
                _unlock_and_close(descriptor)

    def verified(self, path: str, size: int | None) -> os.stat_result | None:
        """The entry's status, if it is as it was written. It is read only if its seal is broken."""
        try:
            status = os.stat(path)
            if size not in (status.st_size, None):
                return None
            if seals.was_just_sealed(path, status):
                return status
            seal = seals.seal_of(path)
            if seal is None:
                return None
            if seal.holds_for(status):
                return status
            if _checksum_of(path) != seal.note:
                return None
        except (FileNotFoundError, NotADirectoryError):
            return None
        with suppress(OSError):  # It may be another user's. Then it is read again next time.
            seals.seal(path, status, seal.note)
        return status

    def discard(self, path: str) -> None:
        with self.counting() as ledger, suppress(FileNotFoundError):
            ledger.remove(path)

    def _created(self, path: str) -> int:
        if not self._has_folder:
            privacy.make_folder(self.folder)
            self._has_folder = True
        while True:
            try:
                return os.open(path, os.O_RDWR | os.O_CREAT, self._file_mode)
            except FileNotFoundError:
                if not os.access(self._folder_text, os.F_OK):  # It has been deleted by hand.
                    privacy.make_folder(self.folder)
                # An eviction may remove an empty folder at any time.
                with suppress(FileNotFoundError, FileExistsError):
                    os.makedirs(os.path.dirname(path))

    def remove_other_versions(self, path: str) -> None:
        stem, _, suffix = os.path.basename(path).split(".")
        with self.counting() as ledger:
            for other in Path(path).parent.glob(f"{stem}.*.{suffix}"):
                ledger.remove(str(other))

    def counting(self) -> "_Ledger":
        """For a `with` block, during which no other thread or process adds or removes entries."""
        return _Ledger(self.folder, self._created(self._ledger))


class _Ledger:
    def __init__(self, folder: Path, descriptor: int) -> None:
        self._folder = folder
        self._descriptor = descriptor
        self._stored = b""
        self.used = 0

    def __enter__(self) -> Self:
        try:
            fcntl.flock(self._descriptor, fcntl.LOCK_EX)
            self._stored = os.pread(self._descriptor, 8, 0)
            self.used = int.from_bytes(self._stored, "little")
            if not self._stored:
                self.recount()
        except BaseException:
            _unlock_and_close(self._descriptor)
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        try:
            counted = max(self.used, 0).to_bytes(8, "little")
            if counted != self._stored:
                os.pwrite(self._descriptor, counted, 0)
        finally:
            _unlock_and_close(self._descriptor)

    def recount(self) -> None:
        """Also corrects the count, after a kill or after entries were deleted by hand."""

        def counted() -> Iterator[tuple[int, str]]:
            for entry, status in entries_in(self._folder):
                if entry.endswith(seals.SUFFIX):
                    _remove_if_orphan(entry)
                elif entry != usage_file:
                    self.used += _on_disk(status.st_size)
                    yield _last_used_ns(entry), entry

        self.used = 0
        usage_file = str(self._folder / "usage")
        _victims[self._folder] = heapq.nsmallest(_REMEMBERED_VICTIMS, counted())[::-1]

    def make_room(self, wanted: int, limit: int) -> bool:
        """Evicts what was used longest ago. False if only drafts are left."""
        for is_recounted in (False, True):
            if is_recounted:
                self.recount()
            victims = _victims.setdefault(self._folder, [])
            while self.used + wanted > limit and victims:
                self._evict(*victims.pop())
            if self.used + wanted <= limit:
                return True
        return False

    def _evict(self, last_used_ns: int, path: str) -> None:
        with suppress(FileNotFoundError):
            if path.endswith(_DRAFT):
                descriptor = os.open(path, os.O_RDWR)
                try:
                    if _locked_status(descriptor, path):  # Its writer is gone.
                        self.remove(path)
                finally:
                    _unlock_and_close(descriptor)
            elif _last_used_ns(path) == last_used_ns:
                self.remove(path)

    def remove(self, path: str) -> None:
        size = os.stat(path).st_size
        os.unlink(path)
        with suppress(FileNotFoundError):
            os.unlink(path + seals.SUFFIX)
        self.used -= _on_disk(size)
        with suppress(OSError):
            os.rmdir(os.path.dirname(path))


class PartialFile:
    """A locked draft. `size` is what a killed process may have left in it."""

    def __init__(
        self, cache: BoundedCache, path: str, descriptor: int, size: int, limit: int, pause: Callable[[float], None]
    ) -> None:
        self._cache = cache
        self._path = path
        self._is_replacing = os.access(path, os.F_OK)
        self._descriptor = descriptor
        self._is_open = True
        self._limit = limit
        self._pause = pause
        self._reserved = size
        self._written = 0
        self._checksum = 0

    def become(self, size: int | None, fill: Callable[[Callable[[Any], None]], None], reserves: bool) -> None:
        """Turns into the entry, or goes away. Either way its lock is freed."""
        try:
            if self._is_replacing:
                if self._cache.verified(self._path, size):  # Another process has just made it.
                    self._discard()
                    return
                self._cache.discard(self._path)
            if reserves and size and size <= _SMALL_ENTRY_BYTES and not self._reserved:
                self._fill_small(fill)
            else:
                self._reserve((size or 0) if reserves else 0)
                fill(self._write)
                self._finish()
        except BaseException:
            if self._is_open:  # Once its lock is free, the draft's name may be another writer's.
                self._discard()
            raise
        finally:
            self._close()

    def _close(self) -> None:
        if self._is_open:
            self._is_open = False
            _unlock_and_close(self._descriptor)

    def _fill_small(self, fill: Callable[[Callable[[Any], None]], None]) -> None:
        """It is gathered in memory, so that one turn at the ledger both finds room and publishes."""
        content = bytearray()
        fill(content.extend)
        room = _on_disk(len(content))
        with _turn.lock, self._cache.counting() as ledger:
            if room <= self._limit and ledger.make_room(room, self._limit):
                ledger.used += room
                self._reserved = len(content)
                self._write(content)
                self._publish()
                self._close()
                return
        self._write(content)  # It waits for room.
        self._finish()

    def _finish(self) -> None:
        self._reserve(self._written)
        with self._cache.counting():
            self._publish()

    def _publish(self) -> None:
        """With the ledger's lock, or a recount could miss the file under both names."""
        seals.backdate(self._descriptor)
        seals.rename_and_seal(self._path + _DRAFT, self._path, self._descriptor, self._checksum)

    def _discard(self) -> None:
        with suppress(OSError), self._cache.counting() as ledger:
            ledger.remove(self._path + _DRAFT)

    def _write(self, data: Any) -> None:
        view = memoryview(data).cast("B")
        self._checksum = zlib.crc32(view, self._checksum)
        if self._written + len(view) > self._reserved:
            self._reserve(self._written + len(view))
        while view:
            count = os.pwrite(self._descriptor, view, self._written)
            self._written, view = self._written + count, view[count:]

    def _reserve(self, size: int) -> None:
        """The draft takes that size at once, so that a recount sees it."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while size != self._reserved:
            if _on_disk(size) > self._limit or (self._reserved and time.monotonic() > deadline):
                raise CacheTooSmall(f"an entry of {size_text(size)} or more", self._limit)
            growth = _on_disk(size) - _on_disk(self._reserved)
            with self._cache.counting() as ledger:
                if growth <= 0 or ledger.make_room(growth, self._limit):
                    os.ftruncate(self._descriptor, size)
                    ledger.used, self._reserved = ledger.used + growth, size
                    return
            self._pause(_POLL_SECONDS)


def _checksum_of(path: str) -> int:
    checksum = 0
    with open(path, "rb", buffering=0) as file:
        while piece := file.read(_PIECE_BYTES):
            checksum = zlib.crc32(piece, checksum)
    return checksum


def _locked_status(descriptor: int, path: str) -> os.stat_result | None:
    """Takes the file's lock. None if that is not free, or if the file no longer has that name."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        status = os.fstat(descriptor)
        return status if os.path.samestat(status, os.stat(path)) else None
    except (BlockingIOError, FileNotFoundError):
        return None


def _unlock_and_close(descriptor: int) -> None:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_UN)  # Closing would not do, if a fork has the descriptor too.
    finally:
        os.close(descriptor)


def has_size(path: str, size: int | None) -> bool:
    try:
        return size in (os.stat(path).st_size, None)
    except (FileNotFoundError, NotADirectoryError):
        return False


def touch(path: str) -> bool:
    """Puts an entry last in line for eviction. False if it is gone."""
    try:
        os.utime(path + seals.SUFFIX)
    except OSError as error:  # It may be another user's.
        return not isinstance(error, FileNotFoundError)
    return True


def is_sealed(path: str) -> bool:
    """Whether the entry is known to be sound without reading it."""
    try:
        seal = seals.seal_of(path)
        return seal is not None and seal.holds_for(os.stat(path))
    except FileNotFoundError:
        return False


def _last_used_ns(path: str) -> int:
    """Drafts, and entries without a seal, go first."""
    try:
        return os.stat(path + seals.SUFFIX).st_mtime_ns
    except FileNotFoundError:
        return 0


def _remove_if_orphan(seal: str) -> None:
    if not os.path.exists(seal.removesuffix(seals.SUFFIX)):
        with suppress(OSError):
            os.unlink(seal)


def entries_in(folder: Path) -> Iterator[tuple[str, os.stat_result]]:
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                yield (path := os.path.join(parent, name)), os.stat(path)


def _on_disk(size: int) -> int:
    """Whole pages, and one more for the seal."""
    return (-(-size // _PAGE) + 1) * _PAGE if size else 0
