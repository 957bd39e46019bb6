"""`executor="processes"`. loky starts each worker afresh, without a fork, so CUDA in this process does no harm."""

import math
import multiprocessing.util
import os
import queue
import re
import threading
import time
import weakref
from concurrent import futures
from contextlib import suppress
from functools import cache
from typing import Any

import loky

from headrace._core.machine import available_cpus, memory_state
from headrace._core.memory import Allocate
from headrace._engine.backends import process_worker
from headrace._engine.backends.backend import POLL_SECONDS, WorkerBackend, WorkerDied
from headrace._engine.backends.parcel import unpacked
from headrace._engine.backends.shared_file import SharedFile, lack_of_memory
from headrace._engine.backends.task import Result, Task, Work
from headrace._order.request import Cancelled

# Each worker has one core, so libraries must not start a thread for every core in each.
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "RAYON_NUM_THREADS")
# How long a task that was given up may still keep its worker from the next.
_GRACE_SECONDS = 5.0


class Processes(WorkerBackend):
    def __init__(self, work: Work, count: int) -> None:
        if not hasattr(os, "memfd_create"):
            raise RuntimeError('executor="processes" needs Linux. Use "threads" or "ray".')
        super().__init__(work)
        self._count = count
        self._crew: _Crew | None = None

    def open(self) -> None:
        if multiprocessing.current_process().daemon:
            raise RuntimeError('A daemon process, such as a DataLoader\'s worker, cannot start workers. Use "threads".')
        if self._crew is None or self._crew.process != os.getpid():
            self._crew = _Crew(self._work, self._count)
            weakref.finalize(self, self._crew.dismiss, wait=False)

    def cores(self) -> int:
        return available_cpus()

    def capacity(self) -> int:
        return self._count

    def _call(self, task: Task, stopped: threading.Event, allocate: Allocate) -> Result:
        if (crew := self._crew) is None:
            raise Cancelled
        worker = crew.take(stopped)
        try:
            return worker.call(task, stopped, allocate)
        finally:
            crew.idle.put(worker)

    def close(self) -> None:
        if crew := self._crew:
            self._crew = None
            crew.dismiss()


class _Crew:
    def __init__(self, work: Work, count: int) -> None:
        parts = work.parcel()
        if (size := sum(map(len, parts))) > memory_state()[0]:
            raise lack_of_memory(size, "the dataset")
        self.process, plan = os.getpid(), _OwnFile()
        sizes = plan.file.write(plan.file.descriptor, parts, "the dataset")
        self._workers = [_Worker(plan, sizes) for _ in range(count)]
        self.idle: queue.LifoQueue[_Worker] = queue.LifoQueue()
        for worker in self._workers:
            self.idle.put(worker)
        _crews.add(self)

    def take(self, stopped: threading.Event) -> "_Worker":
        while not stopped.is_set():
            if not self._workers:
                raise RuntimeError("The workers were stopped, as the main thread has ended. Join this thread in it.")
            with suppress(queue.Empty):
                return self.idle.get(timeout=POLL_SECONDS)
        raise Cancelled

    def dismiss(self, wait: bool = True) -> None:
        if self.process == os.getpid():
            workers, self._workers, self.idle = self._workers, [], queue.LifoQueue()
            for worker in workers:
                worker.is_dismissed = True
                worker.kill(wait)


class _OwnFile:
    def __init__(self) -> None:
        self.file = SharedFile.new()
        weakref.finalize(self, os.close, self.file.descriptor).atexit = False


class _Worker:
    """A pool of one, since a death breaks a whole pool, and would leave open whose task it was."""

    def __init__(self, plan: _OwnFile, sizes: list[int]) -> None:
        self._plan, self._sizes, self._mailbox = plan, sizes, _OwnFile()
        self._pool: Any = None
        self._starting: futures.Future[None] | None = None
        self._running: futures.Future[list[int]] | None = None
        self._given_up_at = 0.0
        self.is_dismissed = False

    def call(self, task: Task, stopped: threading.Event, allocate: Allocate) -> Result:
        mailbox = self._mailbox.file
        try:
            if self._running and not _ends(self._running, stopped, self._given_up_at + _GRACE_SECONDS):
                self.kill()
            pool = self._started(stopped)
            mailbox.set_cancelled(False)
            self._running = running = pool.submit(process_worker.run, task)
            try:
                _ends(running, stopped)
            except Cancelled:
                mailbox.set_cancelled(True)
                self._given_up_at = time.monotonic()
                raise
            self._running = None
            return unpacked(mailbox.copied(running.result(), allocate))
        except loky.process_executor.TerminatedWorkerError as error:
            self.kill()
            codes = re.search(r"exit codes of the workers are \{(.+?)\}", str(error))
            raise WorkerDied(f"it ended with {codes[1]}" if codes else "it ended") from None

    def _started(self, stopped: threading.Event) -> Any:
        if self.is_dismissed:
            raise Cancelled
        if (pool := self._pool) is None:
            environment = {name: "1" for name in _THREAD_VARIABLES if name not in os.environ}
            try:
                pool = loky.ProcessPoolExecutor(
                    1, initializer=process_worker.prepare, initargs=(os.getpid(),), env=environment
                )
                self._starting = pool.submit(process_worker.start, self._plan.file, self._sizes, self._mailbox.file)
            except (OSError, UnboundLocalError) as error:  # loky trips over its own clean-up when it gets no pipe.
                cause = error if isinstance(error, OSError) else error.__context__ or error
                cause.add_note("A worker process needs a few descriptors, and some kilobytes in /dev/shm.")
                raise cause from None
            self._pool = pool
            _dismiss_at_exit()
        if starting := self._starting:
            _ends(starting, stopped)
            starting.result()
            self._starting = None
            _unlink_semaphores(pool)
        return pool

    def kill(self, wait: bool = True) -> None:
        pool, self._pool, self._starting, self._running = self._pool, None, None, None
        if pool is not None:
            tasks = pool._call_queue
            pool.shutdown(wait, kill_workers=True)
            if wait and tasks is not None:
                tasks._reader.close()  # Or the thread that writes a large task would wait for a reader for ever.


def _ends(future: "futures.Future[Any]", stopped: threading.Event, deadline: float = math.inf) -> bool:
    while not future.done():
        if stopped.is_set():
            raise Cancelled
        if time.monotonic() > deadline:
            return False
        futures.wait([future], POLL_SECONDS)
    return True


def _unlink_semaphores(pool: Any) -> None:
    """The worker has opened them. Their names would stay in /dev/shm if loky's tracker were killed along with us."""
    holders = [pool, pool._call_queue, pool._result_queue, *pool._processes.values()]
    values = [value for holder in holders if holder is not None for value in list(vars(holder).values())]
    names = [(value._semlock.name,) for value in values if isinstance(value, loky.backend.synchronize.SemLock)]
    for finalizer in list(multiprocessing.util._finalizer_registry.values()):  # type: ignore[attr-defined]
        if finalizer._callback is loky.backend.synchronize.SemLock._cleanup and finalizer._args in names:
            finalizer()  # It also tells the tracker, and runs only once.


_crews: "weakref.WeakSet[_Crew]" = weakref.WeakSet()


@cache
def _dismiss_at_exit() -> None:
    """Registered after loky's own hook, so it runs before that waits for tasks that nobody wants."""
    threading._register_atexit(_dismiss_all)  # type: ignore[attr-defined]


def _dismiss_all() -> None:
    for crew in list(_crews):
        crew.dismiss()
