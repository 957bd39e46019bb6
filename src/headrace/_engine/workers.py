"""Threads that run jobs. They never refer to the consumer's iterator, so dropping that iterator stops them."""

import atexit
import os
import sys
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Protocol

from headrace import _native
from headrace._engine.job import Job
from headrace._engine.producer import Produced
from headrace._sources.reading import Bookmark
from headrace._users_code.stopping import StopSignal

# A user's function may block for ever. Its thread is then left behind, and ends when the function does.
_JOIN_SECONDS = 2.0
# A thread with nothing to do for this long ends, and frees its buffers. The next job starts another.
_IDLE_SECONDS = 10.0


class Executor(Protocol):
    """Runs one iteration."""

    workers: "Workers"

    def next(self) -> Produced:
        """Waits for the next batches. It must not be called past the last step."""

    @property
    def has_begun_all(self) -> bool:
        """Whether all steps of its run are under way, or done."""

    @property
    def has_given_all(self) -> bool:
        """Whether `next` has nothing more to return."""

    def room_for_next_run(self, held: int) -> int:
        """How many steps of the next run may be under way now. `held` batches are ready but not yet delivered."""

    def bookmarks_at_end(self) -> list[Bookmark]:
        """From where its stream can go on, once it `has_begun_all`."""

    def work_ahead(self, steps: int) -> None:
        """Begins its first steps, before `next` is called."""

    def stop(self) -> None: ...


class Workers:
    """Starts threads as tasks arrive, up to `limit`. With a limit of 0, whoever submits a job runs it.

    A thread without a task waits inside the core. There it helps with the loops of the others, and never takes the GIL.
    """

    _is_finalizing = staticmethod(sys.is_finalizing)

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.stopped = StopSignal()
        self.spare = 0
        """Threads beyond the limit, for tasks that wait for their turn."""
        self.started = 0
        """The most threads that it has had, without the spare ones."""
        self._threads: set[threading.Thread] = set()
        self._crew = _native.Crew()
        self._tasks: deque[tuple[Job, slice]] = deque()
        self._wake_others: list[Callable[[], None]] = []
        self._process = os.getpid()
        _running.add(self)

    def submit(self, job: Job) -> None:
        if not self.limit or self.stopped.is_set():
            for part in job.parts:
                job.run(part)
            return
        self._tasks.extend([(job, part) for part in job.parts])
        new_threads = self._crew.add_tasks(len(job.parts), job.width, self.limit, self.spare)
        if new_threads:
            self._threads -= {thread for thread in self._threads.copy() if not thread.is_alive()}
        for _ in range(new_threads):
            self.started = min(self.started + 1, self.limit)
            self.start_thread(partial(_work, self._crew, self._tasks))

    def start_thread(self, work: Callable[[], None], wake: Callable[[], None] | None = None) -> None:
        """`wake` must make the thread notice that the workers have stopped."""
        if wake:
            self.wake_on_stop(wake)
        thread = threading.Thread(target=work, name="headrace", daemon=True)
        thread.start()
        self._threads.add(thread)

    def wake_on_stop(self, wake: Callable[[], None]) -> None:
        self._wake_others.append(wake)

    def require_running(self) -> None:
        if os.getpid() != self._process:
            raise RuntimeError("This iterator's threads did not survive a fork. Call iter(loader) in the child.")
        if self.stopped.is_set():
            raise RuntimeError("The loader was closed while this iterator was in use.")

    def stop(self) -> None:
        """Tasks that have not begun end at once, and loops over rows at their next row."""
        # At exit, `_stop_all` came first, and this module's names may be gone.
        if self._is_finalizing() or os.getpid() != self._process:
            return
        self.stopped.set()
        self._crew.stop()
        for wake in self._wake_others:
            wake()
        deadline = time.monotonic() + _JOIN_SECONDS
        for thread in self._threads.copy():
            # The garbage collector may drop an iterator in one of its own workers.
            if thread is not threading.current_thread() and thread.is_alive():
                thread.join(max(0, deadline - time.monotonic()))


def _work(crew: _native.Crew, tasks: deque[tuple[Job, slice]]) -> None:
    while crew.take_task(_IDLE_SECONDS):
        job, part = tasks.popleft()
        crew.share_loops(job.shares_loops)
        job.run(part)
        del job  # Or its buffers would stay leased while this thread is idle.


_running: "weakref.WeakSet[Workers]" = weakref.WeakSet()


@atexit.register
def _stop_all() -> None:
    """A thread that returns from native code into a finalised interpreter can abort the process."""
    for workers in list(_running):
        workers.stop()
