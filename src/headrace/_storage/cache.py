"""The cache folder: things derived from a source file, which can always be made again."""

import errno
import fcntl
import hashlib
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple

from headrace._storage import privacy

DISK_IS_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_INDEX_KIND = re.compile(r"[a-z_-]+-indexes-v\d+")
_EDGE_BYTES = 4096
# HEADRACE_CACHE may name a folder that holds other things too.
_KINDS = re.compile(r"(data|tfrecord|tar|tar-dotted|jsonl|idx|kernels|lengths)-v\d+")


class Stamp(NamedTuple):
    """Changes whenever a file does, even if its size is kept and its time is set back."""

    size: int
    modified_ns: int
    changed_ns: int
    edges_crc: int


def stamp_of(path: str) -> Stamp:
    with open(path, "rb", buffering=0) as file:
        status = os.fstat(file.fileno())
        head = file.read(_EDGE_BYTES)
        file.seek(max(0, status.st_size - _EDGE_BYTES))
        edges_crc = zlib.crc32(head + file.read(_EDGE_BYTES))
    return Stamp(status.st_size, status.st_mtime_ns, status.st_ctime_ns, edges_crc)


def cache_folder() -> Path:
    if chosen := os.environ.get("HEADRACE_CACHE"):
        return Path(chosen).expanduser().absolute()
    import platformdirs

    return platformdirs.user_cache_path("headrace")


def holds_entries(folder: Path) -> bool:
    """Whether it is one of Headrace's folders in the cache folder."""
    is_ours = _KINDS.fullmatch(folder.name) or _INDEX_KIND.fullmatch(folder.name)
    return bool(is_ours) and folder.parent == cache_folder()


def index_kind(format: str) -> str:
    """The folder of a format's indexes."""
    listed = f"{format}-v1"
    return listed if _KINDS.fullmatch(listed) else f"{format}-indexes-v1"


def entry_for(source: str, kind: str) -> Path:
    """The stem of a source's entries. It ignores the source's version, so a new entry replaces the old."""
    place = source if "://" in source else os.path.realpath(source)
    return cache_folder() / kind / hashlib.sha256(os.fsencode(place)).hexdigest()[:32]


@contextmanager
def building(entry: Path) -> Iterator[None]:
    """Lets one process at a time build an entry. The system frees the lock if that process is killed."""
    if holds_entries(entry.parent):
        privacy.make_folder(entry.parent)
    else:
        entry.parent.mkdir(parents=True, exist_ok=True)
    with open(entry.with_suffix(".lock"), "ab", buffering=0) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            yield
        finally:
            fcntl.flock(lock, fcntl.LOCK_UN)  # Closing would not do, if a fork has the descriptor too.


@contextmanager
def written_whole(path: Path, is_cache: bool = False) -> Iterator[BinaryIO]:
    """A file that appears only when it is complete. The draft's name is fixed, so writers must take turns.

    It gets the usual permissions, unless it is a cache. Any entry of the cache folder is one.
    """
    draft = path.with_name(path.name + ".draft")
    mode = privacy.file_mode() if is_cache or holds_entries(path.parent) else 0o666
    try:
        draft.unlink(missing_ok=True)  # One that a killed process left would keep its permissions.
        with open(draft, "wb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            yield file
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def cache_failure(source: str, error: OSError) -> str:
    advice = "Set HEADRACE_CACHE to a writable folder with enough room."
    if error.errno == errno.EACCES:
        advice += f" A cache is private to its user, unless it is made with {privacy.SHARING_VARIABLE}=1."
    return f"While preparing {source}, the cache folder {cache_folder()} could not be written ({error}). {advice}"
