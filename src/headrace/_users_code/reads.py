"""Notices whether users' code reads files, by any library. Linux counts each thread's calls of `read` and its kin.

Which files those are cannot be known, and so neither can whether they change.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass


@dataclass
class Reads:
    happened: bool = False


class _Watch(threading.local):
    reads: Reads | None = None


_watch = _Watch()


@contextmanager
def watching_reads() -> Iterator[Reads]:
    """Covers the calls of users' code that this thread makes meanwhile."""
    earlier, reads = _watch.reads, Reads()
    _watch.reads = reads
    try:
        yield reads
    finally:
        _watch.reads = earlier


def count_before_call() -> int | None:
    return _count() if _watch.reads else None


def note_reads_since(before: int | None) -> None:
    """Where the system does not count, the code is taken to have read."""
    if reads := _watch.reads:
        # The first look at the count was a read too.
        reads.happened |= before is None or _count() != before + 1


def _count() -> int | None:
    try:
        with open("/proc/thread-self/io", "rb", buffering=0) as counters:
            words = counters.read(4096).split()
    except OSError:
        return None
    return int(words[words.index(b"syscr:") + 1])
