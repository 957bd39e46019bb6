"""What runs in a worker process. It answers its `Setup`, and then each task, with one reply: a value or an error."""

import multiprocessing
import os
import pickle
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from multiprocessing import resource_tracker
from multiprocessing.connection import Connection
from typing import Any, NamedTuple, NoReturn

import cloudpickle

from headrace._engine.backends.parcel import unpacked
from headrace._engine.backends.shared_file import SharedFile
from headrace._engine.backends.task import Work, portable, run_task
from headrace._engine.pool import BufferPool

_WATCH_SECONDS = 0.25


class Setup(NamedTuple):
    parent: int
    plan_descriptor: int
    plan_sizes: list[int]
    mailbox_descriptor: int
    grace_seconds: float
    """How long it may go on with a task that was given up."""
    argv: list[str]
    authkey: bytes
    """With the parent's key, the proxies of a `multiprocessing.Manager` work here too."""


def serve(connection: Connection) -> NoReturn:
    try:
        setup: Setup = connection.recv()
        _resemble_parent(setup)
        for descriptor in (connection.fileno(), setup.plan_descriptor, setup.mailbox_descriptor):
            os.set_inheritable(descriptor, False)
        worker = _Worker(setup)
        threading.Thread(target=worker.watch, daemon=True).start()
        _reply(connection, worker.load)
        while True:
            _reply(connection, partial(worker.run, connection.recv_bytes()))
    except (EOFError, OSError):  # The parent has ended.
        os._exit(1)


def _reply(connection: Connection, compute: Callable[[], Any]) -> None:
    try:
        reply = compute()
    except BaseException as error:
        reply = portable(error)
    with suppress(OSError, ValueError):  # The output may be closed.
        print(end="", flush=True)  # A worker ends by being killed, which would lose what users' code has printed.
    connection.send_bytes(cloudpickle.dumps(reply))


def _resemble_parent(setup: Setup) -> None:
    sys.argv = setup.argv
    multiprocessing.current_process().authkey = setup.authkey
    # Python removes each `SharedMemory` that a process has opened when that process ends, even if another one made it.
    resource_tracker.register = partial(_unless_shared_memory, resource_tracker.register)
    resource_tracker.unregister = partial(_unless_shared_memory, resource_tracker.unregister)


def _unless_shared_memory(track: Callable[[Any, str], None], name: Any, kind: str) -> None:
    if kind != "shared_memory":
        track(name, kind)


class _Worker:
    _work: Work

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._mailbox = SharedFile(setup.mailbox_descriptor)
        self._pool = BufferPool(max_idle=8)
        self._running: object | None = None
        """Stands for the task that is under way."""

    def load(self) -> None:
        plan = SharedFile(self._setup.plan_descriptor)
        self._work = unpacked(plan.mapped(self._setup.plan_sizes))

    def run(self, pickled_task: bytes) -> list[int]:
        """Leaves the result in the mailbox, and returns the sizes of its parts."""
        self._running = object()
        try:
            stopped = _Stopped(self._mailbox)
            parts = run_task(self._work, pickle.loads(pickled_task), stopped, self._pool.allocate)
            return self._mailbox.write(parts, "a batch")
        finally:
            self._running = None

    def watch(self) -> NoReturn:
        """Ends the process when its parent has ended, or when a task that nobody wants does not stop."""
        unwanted = None
        deadline = 0.0
        while os.getppid() == self._setup.parent:
            running = self._running
            if running is not None and self._mailbox.is_cancelled():
                if running is not unwanted:
                    unwanted = running
                    deadline = time.monotonic() + self._setup.grace_seconds
                elif time.monotonic() > deadline:
                    break
            time.sleep(_WATCH_SECONDS)
        os._exit(1)


class _Stopped:
    """The part of `threading.Event` that a request uses."""

    def __init__(self, mailbox: SharedFile) -> None:
        self.is_set = mailbox.is_cancelled

    def wait(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while not self.is_set() and (left := deadline - time.monotonic()) > 0:
            time.sleep(min(left, _WATCH_SECONDS))
        return self.is_set()
