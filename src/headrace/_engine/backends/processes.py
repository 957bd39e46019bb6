"""`executor="processes"`. Each thread of the engine borrows an idle worker, sends it a task, and waits."""

import os
import queue
import threading
import time
import weakref
from contextlib import suppress

from headrace._core.machine import available_cpus, memory_state
from headrace._core.memory import Allocate, Array
from headrace._engine.backends.backend import POLL_SECONDS, WorkerBackend, WorkerDied
from headrace._engine.backends.child import Child, kill
from headrace._engine.backends.messages import Result, Task
from headrace._engine.backends.parcel import unpacked
from headrace._engine.backends.shared_file import SharedFile, has_shared_files, lack_of_memory
from headrace._engine.backends.task import Work
from headrace._order.request import Cancelled

# How long a worker may go on with a task that was given up. It is then ended, and another takes its place.
_GRACE_SECONDS = 5.0


class Processes(WorkerBackend):
    def __init__(self, work: Work, count: int) -> None:
        if not has_shared_files():
            raise RuntimeError('executor="processes" needs Linux, with glibc 2.27 or newer. Use "threads" or "ray".')
        super().__init__(work)
        self._count = count
        self._crew: _Crew | None = None

    def open(self) -> None:
        if self._crew is None or not self._crew.is_usable:
            self._crew = _Crew(self._parcel(), self._count)
            weakref.finalize(self, self._crew.dismiss)  # It also runs when the program ends.

    def cores(self) -> int:
        return available_cpus()

    def capacity(self) -> int:
        return self._count

    def _call(self, task: Task, stopped: threading.Event, allocate: Allocate) -> Result:
        crew = self._crew
        if crew is None:
            raise Cancelled
        worker = crew.borrow(stopped)
        try:
            return worker.call(task, stopped, allocate)
        finally:
            crew.give_back(worker)

    def close(self) -> None:
        crew = self._crew
        self._crew = None
        if crew is not None:
            crew.dismiss()


class _Crew:
    """The workers that have one copy of the dataset."""

    def __init__(self, parts: list[Array], count: int) -> None:
        size = sum(map(len, parts))
        if size > memory_state()[0]:
            raise lack_of_memory(size, "the dataset")
        plan = SharedFile.new()
        plan_sizes = plan.write(parts, "the dataset")
        self._owner = os.getpid()
        self._workers = [_Worker(plan, plan_sizes) for _ in range(count)]
        self._idle: queue.LifoQueue[_Worker] = queue.LifoQueue()  # The latest is the likeliest to have started.
        for worker in self._workers:
            self._idle.put(worker)

    @property
    def is_usable(self) -> bool:
        """A forked process must leave its parent's workers alone."""
        return bool(self._workers) and self._owner == os.getpid()

    def borrow(self, stopped: threading.Event) -> "_Worker":
        while self._workers and not stopped.is_set():
            with suppress(queue.Empty):
                return self._idle.get(timeout=POLL_SECONDS)
        raise Cancelled

    def give_back(self, worker: "_Worker") -> None:
        idle = self._idle
        if not worker.is_dismissed:
            idle.put(worker)

    def dismiss(self) -> None:
        """Any thread may call it, while others wait for tasks. The shared files close when the last has let go."""
        if not self.is_usable:
            return
        workers = self._workers
        self._workers = []
        for worker in workers:
            worker.is_dismissed = True
        self._idle = queue.LifoQueue()
        kill([child for worker in workers if (child := worker.child)])


class _Worker:
    """Runs one task at a time, so a death tells whose task it was. Its process starts with the first task."""

    def __init__(self, plan: SharedFile, plan_sizes: list[int]) -> None:
        self.child: Child | None = None
        self.is_dismissed = False
        self._plan = plan
        self._plan_sizes = plan_sizes
        self._mailbox = SharedFile.new()
        self._is_starting = False
        self._given_up_at: float | None = None
        """Set while the child still owes the reply to a task that nobody wants."""

    def call(self, task: Task, stopped: threading.Event, allocate: Allocate) -> Result:
        try:
            child = self._ready_child(stopped)
            reply = self._reply_to(task, child, stopped)
        except Cancelled:
            raise
        except BaseException:  # It has died, or a message may have been cut short.
            self._kill()
            raise
        if isinstance(reply, BaseException):
            raise reply
        return unpacked(self._mailbox.copied(reply, allocate))

    def _reply_to(self, task: Task, child: Child, stopped: threading.Event) -> list[int] | BaseException:
        self._mailbox.set_cancelled(False)
        child.send(task)
        try:
            child.wait_for_reply(stopped)
        except Cancelled:
            self._mailbox.set_cancelled(True)
            self._given_up_at = time.monotonic()
            raise
        return child.take_reply()

    def _ready_child(self, stopped: threading.Event) -> Child:
        """One that has loaded the dataset, and owes no reply."""
        self._drop_unwanted_reply(stopped)
        child = self.child
        if child is None and not self.is_dismissed:
            child = self.child = Child(self._plan, self._plan_sizes, self._mailbox, _GRACE_SECONDS)
            self._is_starting = True
        if child is None or self.is_dismissed:  # A dismissal may have missed the child that was being started.
            self._kill()
            raise Cancelled
        if self._is_starting:
            child.wait_for_reply(stopped)
            if error := child.take_reply():
                raise error
            self._is_starting = False
        return child

    def _drop_unwanted_reply(self, stopped: threading.Event) -> None:
        if self.child is None or self._given_up_at is None:
            return
        try:
            self.child.wait_for_reply(stopped, self._given_up_at + _GRACE_SECONDS)
            self.child.take_reply()
        except WorkerDied:
            self._kill()
        self._given_up_at = None

    def _kill(self) -> None:
        if self.child is not None:
            kill([self.child])
        self.child = None
        self._given_up_at = None
