"""What runs in a worker process."""

import math
import os
import signal
import threading
import time

from loky import process_executor

from headrace._engine.backends.parcel import unpacked
from headrace._engine.backends.shared_file import SharedFile
from headrace._engine.backends.task import Task, run_task
from headrace._engine.pool import BufferPool

_WATCH_SECONDS = 0.25


def prepare(parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole group, and is the parent's to handle.
    process_executor._MAX_MEMORY_LEAK_SIZE = math.inf  # loky would take a filling cache for a leak, and restart.
    threading.Thread(target=_end_with, args=(parent,), daemon=True).start()


def _end_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(_WATCH_SECONDS)
    os._exit(1)


class _Worker:
    def __init__(self, plan: SharedFile, sizes: list[int], mailbox: SharedFile) -> None:
        self._work, self._pool = unpacked(plan.mapped(sizes)), BufferPool(max_idle=8)
        self._mailbox, self._descriptor = mailbox, os.open(mailbox.path, os.O_RDWR)

    def run(self, task: Task) -> list[int]:
        return self._mailbox.write(self._descriptor, run_task(self._work, task, self, self._pool.allocate), "a batch")

    # The part of `threading.Event` that a request uses.

    def is_set(self) -> bool:
        return os.pread(self._descriptor, 1, 0) != b"\0"

    def wait(self, seconds: float) -> bool:
        time.sleep(seconds)
        return self.is_set()


_worker: _Worker


def start(plan: SharedFile, sizes: list[int], mailbox: SharedFile) -> None:
    global _worker
    _worker = _Worker(plan, sizes, mailbox)


def run(task: Task) -> list[int]:
    return _worker.run(task)
