"""Keeps work on an epoch that nobody has asked for yet apart, and tells later whether it is still right."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np

from headrace._core.memory import HEAP, Array
from headrace._engine.meter import Meter, Stopwatch
from headrace._order.request import Request
from headrace._plan.nodes import Node
from headrace._users_code.reads import watching_reads


class _HeldMeter(Meter):
    """Holds the workers' figures back from the loader's meter, as a report covers only the epochs that have begun."""

    def __init__(self, meter: Meter) -> None:
        super().__init__()
        self._meter = meter
        self._held: list[Callable[[], None]] | None = []

    def record(self, stopwatch: Stopwatch, steps: int = 0) -> None:
        self._pass_on(partial(self._meter.record, stopwatch, steps))

    def record_gpu(self, images: int, rendered: int, seconds: float) -> None:
        self._pass_on(partial(self._meter.record_gpu, images, rendered, seconds))

    def step_seconds(self) -> float | None:
        return self._meter.step_seconds()

    def _pass_on(self, record: Callable[[], None]) -> None:
        with self._lock:
            if self._held is None:
                record()
            else:
                self._held.append(record)

    def release(self) -> None:
        with self._lock:
            for record in self._held or ():
                record()
            self._held = None


class EarlyWork:
    """Each job stamps its records before it reads them. If the stamps are the same when the epoch is asked for, then
    the job has read what it would read now. Files that users' code reads have no stamps, so such a read voids the work.
    """

    def __init__(self, meter: Meter) -> None:
        self.is_early = True
        self.is_void = False
        """Whether its batches will never be delivered."""
        self.meter = _HeldMeter(meter)
        self._lock = threading.Condition(threading.Lock())
        self._is_asked_for = False
        self._running_tasks = 0
        self._stamped: list[tuple[Node, Request, Array]] = []

    @contextmanager
    def task(self, root: Node, request: Request) -> Iterator[None]:
        """One that begins after the epoch was asked for sees all that the script has changed, and needs no watching."""
        if not self._begin_task(root, request):
            yield
            return
        with watching_reads() as reads:
            try:
                yield
            finally:
                with self._lock:
                    self.is_void |= reads.happened
                    self._running_tasks -= 1
                    self._lock.notify_all()

    def _begin_task(self, root: Node, request: Request) -> bool:
        with self._lock:
            if self._is_asked_for or self.is_void:
                return False
            request = request._replace(memory=HEAP, gpu=None, stopped=None)
            try:
                self._stamped.append((root, request, root.stamps(request)))
            except BaseException:  # The job itself will meet the cause, and the consumer may be waiting for the job.
                self.is_void = True
            self._running_tasks += 1
            return True

    def note_trouble(self) -> None:
        """A failure or a damaged record is met anew in its own epoch, as the script may mend the cause before then."""
        with self._lock:
            if self.is_early:
                self.is_void = True

    def accept(self, has_users_code: bool) -> bool:
        """If the work is still right, it becomes part of the iteration that is beginning."""
        with self._lock:
            self._is_asked_for = True
            if has_users_code:  # Only its end shows whether a task has read files.
                self._lock.wait_for(lambda: self.is_void or not self._running_tasks)
            self.is_void = self.is_void or not all(_is_unchanged(*stamped) for stamped in self._stamped)
            if self.is_void:
                return False
            self.is_early = False
        self._stamped = []
        self.meter.release()
        return True


def _is_unchanged(root: Node, request: Request, earlier: Array) -> bool:
    try:
        return np.array_equal(root.stamps(request), earlier)
    except Exception:  # A new job will meet the cause, and name the record.
        return False
