"""Threads that run jobs. They never refer to the consumer's iterator, so dropping that iterator stops them."""

import atexit
import os
import sys
import threading
import time
import weakref
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from queue import SimpleQueue
from typing import TYPE_CHECKING, Protocol

from headrace._core.memory import Array
from headrace._engine.meter import BATCHING, SHIPPING, Stopwatch, TimedStage
from headrace._engine.producer import Produced, Producer
from headrace._engine.recovery import Fetched
from headrace._engine.shared_rows import BatchMemory
from headrace._engine.sizing import CostModel, JobSize
from headrace._order.request import Cancelled, Request
from headrace._order.schedule import Rows
from headrace._users_code.floor import FLOOR
from headrace._users_code.line import Line, Ticket

if TYPE_CHECKING:
    from headrace._engine.backends.backend import WorkerBackend

# A user's function may block for ever. Its thread is then left behind, and ends when the function does.
_JOIN_SECONDS = 2.0


class Executor(Protocol):
    """Runs one iteration."""

    workers: "Workers"

    def next(self) -> Produced:
        """Waits for the next batches. It must not be called past the last step."""

    def stop(self) -> None: ...


class Job:
    """Consecutive steps, in one or more parts. The thread that ends the last part cuts them into batches."""

    def __init__(
        self,
        producer: Producer,
        costs: CostModel,
        request: Request,
        valid: Array | None,
        size: JobSize,
        line: Line | None = None,
    ) -> None:
        self._producer, self._costs, self._request, self._valid = producer, costs, request, valid
        rows, parts = (
            len(request.final_positions),
            1 if producer.backend else min(size.parts, len(request.final_positions)),
        )
        self.steps, self._weight = size.steps, size.weight
        self.parts = [slice(*ends) for ends in pairwise(rows * part // parts for part in range(parts + 1))]
        self._fetched: dict[int, Fetched] = {}
        self._cpu_seconds = self._wall_seconds = 0.0
        self._lock = threading.Lock()
        self.result: SimpleQueue[Produced] = SimpleQueue()
        self._tickets: dict[int, Ticket] = {}
        if line:
            of_parts, of_batches = line.tickets(parts)
            self._tickets = {part.start: ticket for part, ticket in zip(self.parts, of_parts, strict=True)}
            self._request = request._replace(ticket=of_batches)

    def wait(self) -> Produced:
        return FLOOR.lend_during(self.result.get)

    def run(self, part: slice) -> None:
        if self._producer.backend:
            return self._run_on_backend(self._producer.backend)
        if not (self._weight or self._tickets):  # Only a stopwatch leaves the wait for a turn out of the costs.
            return self._run_untimed()
        if ticket := self._tickets.get(part.start):
            ticket.begin()
        stopwatch, request = Stopwatch(self._weight), self._request
        if len(self.parts) > 1 and isinstance(request.memory, BatchMemory):
            request = request.rows(part)._replace(memory=request.memory.part(part))
        fetched = self._producer.fetch(request._replace(stopwatch=stopwatch, ticket=ticket))
        if ticket:
            ticket.hand_back()
        with self._lock:
            self._fetched[part.start] = fetched
            if len(self._fetched) < len(self.parts):
                self._account_for(stopwatch, 0, 0)
                return
        parts = [self._fetched.pop(part.start) for part in self.parts]
        produced = self._finish(parts, stopwatch)
        self._account_for(stopwatch, len(self._request.final_positions), len(produced.batches))
        self._hand_in(produced, self._cpu_seconds, self._wall_seconds)

    def _finish(self, parts: list[Fetched], stopwatch: Stopwatch) -> Produced:
        if (ticket := self._request.ticket) is None:
            return self._producer.finish(self._request, self._valid, parts)
        produced = self._producer.finish(self._request._replace(stopwatch=stopwatch), self._valid, parts)
        ticket.hand_back()
        return produced

    def _run_untimed(self) -> None:
        cpu, wall, request = time.thread_time(), time.perf_counter(), self._request
        produced = self._producer.finish(request, self._valid, [self._producer.fetch(request)])
        self._hand_in(produced, time.thread_time() - cpu, time.perf_counter() - wall)

    def _hand_in(self, produced: Produced, cpu_seconds: float, wall_seconds: float) -> None:
        self._costs.record(len(self._request.final_positions), cpu_seconds, wall_seconds, produced.size)
        if self._request.gpu:
            self._request.gpu.account_for(len(produced.batches), cpu_seconds, wall_seconds)
        self.result.put(produced)

    def _run_on_backend(self, backend: "WorkerBackend") -> None:
        """In one part, so that functions on whole batches run there too."""
        stopwatch, request, producer = Stopwatch(), self._request, self._producer
        try:
            rows = Rows(request.epochs, request.final_positions, self._valid)
            produced, laps = backend.produce(request, rows, producer.allocate_batches)
        except Cancelled:
            return self.result.put(Produced(failure=Cancelled()))
        except BaseException as failure:
            return self.result.put(Produced(failure=failure))
        producer.hand_over(produced, request)
        stopwatch.absorb(laps)
        self._costs.record(len(request.final_positions), *stopwatch.seconds(), produced.size)
        self._account_for(stopwatch, len(request.final_positions), len(produced.batches), SHIPPING)
        self.result.put(produced)

    def _account_for(self, stopwatch: Stopwatch, rows: int, steps: int, station: TimedStage = BATCHING) -> None:
        stopwatch.finish(station, rows)
        cpu, wall = stopwatch.seconds()
        self._cpu_seconds, self._wall_seconds = self._cpu_seconds + cpu, self._wall_seconds + wall
        if self._producer.record and self._weight:
            self._producer.record(stopwatch, steps)


class Workers:
    """Starts threads as tasks arrive, up to `limit`. With a limit of 0, whoever submits a job runs it."""

    _is_finalizing = staticmethod(sys.is_finalizing)

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.stopped = threading.Event()
        self.spare = 0
        """Threads beyond the limit, for tasks that wait for their turn."""
        self._working_threads = 0
        self._threads: list[threading.Thread] = []
        self._tasks: SimpleQueue[tuple[Job, slice] | None] = SimpleQueue()
        self._wake_others: list[Callable[[], None]] = []
        self._process = os.getpid()
        _running.add(self)

    @property
    def started(self) -> int:
        """Without the spare ones."""
        return min(self._working_threads, self.limit) if self.spare else self._working_threads

    def submit(self, job: Job) -> None:
        for part in job.parts:
            if not self.limit or self.stopped.is_set():
                job.run(part)
                continue
            self._tasks.put((job, part))
            if self._working_threads < self.limit + self.spare:
                self._working_threads += 1
                self.start_thread(partial(_work, self._tasks))

    def start_thread(self, work: Callable[[], None], wake: Callable[[], None] | None = None) -> None:
        """`wake` must make the thread notice that the workers have stopped."""
        if wake:
            self.wake_on_stop(wake)
        thread = threading.Thread(target=work, name="headrace", daemon=True)
        self._threads.append(thread)
        thread.start()

    def wake_on_stop(self, wake: Callable[[], None]) -> None:
        self._wake_others.append(wake)

    def require_running(self) -> None:
        if os.getpid() != self._process:
            raise RuntimeError("This iterator's threads did not survive a fork. Call iter(loader) in the child.")
        if self.stopped.is_set():
            raise RuntimeError("The loader was closed while this iterator was in use.")

    def stop(self) -> None:
        """Tasks that have not begun end at once, and loops over users' functions at their next sample."""
        # At exit, `_stop_all` came first, and this module's names may be gone.
        if self._is_finalizing() or os.getpid() != self._process:
            return
        self.stopped.set()
        self._tasks.put(None)
        for wake in self._wake_others:
            wake()
        deadline = time.monotonic() + _JOIN_SECONDS
        for thread in self._threads:
            # The garbage collector may drop an iterator in one of its own workers.
            if thread is not threading.current_thread() and thread.is_alive():
                thread.join(max(0, deadline - time.monotonic()))


def _work(tasks: "SimpleQueue[tuple[Job, slice] | None]") -> None:
    while task := tasks.get():
        task[0].run(task[1])
        del task  # Or the job's buffers would stay leased while this thread is idle.
    tasks.put(None)  # For the next thread.


_running: "weakref.WeakSet[Workers]" = weakref.WeakSet()


@atexit.register
def _stop_all() -> None:
    """A thread that returns from native code into a finalised interpreter can abort the process."""
    for workers in list(_running):
        workers.stop()
