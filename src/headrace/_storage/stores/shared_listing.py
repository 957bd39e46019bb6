"""Lets the processes of a machine share one long listing, without ever using a stale part of it.

The first process lists, and holds a lock on a file meanwhile. It writes the pages there, each with the time at which
it was asked for, and removes the file's name before it lets go. So only the processes that were already waiting can
read the pages, and no later run can. A waiting process takes the pages that were asked for after its own call began,
and lists the keys before those by itself. It thus sees every object that a listing of its own would have seen.

Nobody waits for a process that is not listing that very folder, and the system frees the lock of one that is killed.
"""

import fcntl
import hashlib
import json
import os
import socket
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import BinaryIO, NamedTuple

from headrace._storage import privacy
from headrace._storage.cache import cache_folder
from headrace._storage.stores.store import Entry
from headrace._storage.transfers import Transfer

_POLL_SECONDS = 0.02
# The lister may be suspended, or wait for a throttled store. Then the others go on alone.
_SILENCE_SECONDS = 10.0


class TimedPage(NamedTuple):
    asked_ns: int
    """By the monotonic clock, which all processes of a machine share."""
    entries: list[Entry]


def shared_listing(name: str, first: TimedPage, later: Iterator[TimedPage], transfer: Transfer) -> list[Entry]:
    """All entries of a listing. `name` tells it from any other, and `later` asks for a page at each step."""
    try:
        path, file = _opened(name)
    except OSError:  # Listing needs no cache folder.
        return _joined([first, *later])
    with file:
        if not _lock(file, transfer):
            return _joined([first, *later])
        try:
            if _is_named(file, path):
                return _list_for_all(path, file, first, later)
            shared = _pages_in(file)
        finally:
            fcntl.flock(file, fcntl.LOCK_UN)  # Closing would not do, if a fork has the descriptor too.
    return _completed(first, later, shared)


def _opened(name: str) -> tuple[Path, BinaryIO]:
    folder = cache_folder() / "listings-v1"
    privacy.make_folder(folder)
    # Machines may share a cache folder, but not a clock.
    path = folder / hashlib.sha256(os.fsencode(f"{socket.gethostname()}\n{name}")).hexdigest()[:32]
    return path, open(os.open(path, os.O_RDWR | os.O_CREAT, privacy.file_mode()), "r+b", buffering=0)


def _is_named(file: BinaryIO, path: Path) -> bool:
    """The count of links would not tell, since NFS gives an open file another name in place of a removed one."""
    try:
        return os.path.samestat(os.fstat(file.fileno()), path.stat())
    except OSError:
        return False


def _lock(file: BinaryIO, transfer: Transfer) -> bool:
    """False if the file's holder has stopped adding pages, or if the file system has no locks."""
    size, grew_at = 0, time.monotonic()
    while time.monotonic() - grew_at < _SILENCE_SECONDS:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        except BlockingIOError:
            transfer.pause(_POLL_SECONDS)
        except OSError:
            return False
        new_size = os.fstat(file.fileno()).st_size
        if new_size != size:
            size, grew_at = new_size, time.monotonic()
    return False


def _list_for_all(path: Path, file: BinaryIO, first: TimedPage, later: Iterator[TimedPage]) -> list[Entry]:
    """The file gets a line for each page, and then a line with their number."""
    pages = [first]
    try:
        file.truncate(0)  # A lister that was killed may have left some.
        _add_line(file, first)
        for page in later:
            pages.append(page)
            _add_line(file, page)
        _add_line(file, len(pages))
    finally:
        path.unlink(missing_ok=True)
    return _joined(pages)


def _add_line(file: BinaryIO, value: object) -> None:
    with suppress(OSError):  # On a full disk the others find the file incomplete, and list by themselves.
        file.write(json.dumps(value).encode() + b"\n")


def _pages_in(file: BinaryIO) -> list[TimedPage]:
    """None at all, unless the listing is complete."""
    try:
        *pages, count = map(json.loads, file.read().splitlines())
    except ValueError:
        return []
    if count != len(pages):
        return []
    return [TimedPage(asked_ns, [Entry(*fields) for fields in entries]) for asked_ns, entries in pages]


def _completed(first: TimedPage, later: Iterator[TimedPage], shared: list[TimedPage]) -> list[Entry]:
    fresh = _joined([page for page in shared if page.asked_ns >= first.asked_ns])
    is_sorted = all(before.key < after.key for before, after in pairwise(_joined(shared)))
    own = list(first.entries)
    if not fresh or not is_sorted:
        return own + _joined(list(later))
    # The fresh pages hold every key from their first one on.
    while not own or own[-1].key < fresh[0].key:
        page = next(later, None)
        if page is None:
            return own
        own += page.entries
    return own + [entry for entry in fresh if entry.key > own[-1].key]


def _joined(pages: list[TimedPage]) -> list[Entry]:
    return [entry for page in pages for entry in page.entries]
