"""The threaded executor: computes an iteration's steps ahead of the consumer, and hands them over in order.

The consumer alone submits jobs, so it bounds what is in flight. Workers never refer to the consumer's
iterator, so dropping that iterator stops them.
"""

import atexit
import os
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable
from itertools import pairwise
from queue import SimpleQueue

from headrace._engine.producer import Produced, Producer
from headrace._engine.recovery import Fetched
from headrace._engine.shared_rows import BatchMemory
from headrace._engine.sizing import CostModel, JobSize
from headrace._order.request import Request
from headrace._order.schedule import Rows

_JOBS_AHEAD = 3
_TASKS_PER_THREAD = 2
# A user's function may block for ever. Its thread is then left behind, and ends when the function does.
_JOIN_SECONDS = 2.0


class _Job:
    """Consecutive steps, in one or more parts. The thread that ends the last part cuts them into batches."""

    def __init__(self, producer: Producer, costs: CostModel, request: Request, rows: Rows, size: JobSize) -> None:
        self._producer, self._costs, self._request, self._valid = producer, costs, request, rows.valid
        count, parts = len(rows.places), min(size.parts, len(rows.places))
        self.steps = size.steps
        self.parts = [slice(*ends) for ends in pairwise(count * part // parts for part in range(parts + 1))]
        self._fetched: dict[int, Fetched] = {}
        self._cpu_seconds = self._wall_seconds = 0.0
        self._lock = threading.Lock()
        self.result: SimpleQueue[Produced] = SimpleQueue()

    def run(self, part: slice) -> None:
        cpu, wall = time.thread_time(), time.perf_counter()
        request = self._request
        if len(self.parts) > 1 and isinstance(request.memory, BatchMemory):
            request = request.rows(part)._replace(memory=request.memory.part(part))
        fetched = self._producer.fetch(request)
        with self._lock:
            self._fetched[part.start] = fetched
            if len(self._fetched) < len(self.parts):
                self._cpu_seconds += time.thread_time() - cpu
                self._wall_seconds += time.perf_counter() - wall
                return
        produced = self._producer.finish(
            self._request, self._valid, [self._fetched.pop(part.start) for part in self.parts]
        )
        cpu, wall = (self._cpu_seconds + time.thread_time() - cpu, self._wall_seconds + time.perf_counter() - wall)
        self._costs.record(len(self._request.places), cpu, wall, produced.size)
        self.result.put(produced)


class ThreadExecutor:
    """Runs one iteration. With no threads, each job runs in the consumer when it is asked for."""

    def __init__(
        self,
        producer: Producer,
        rows: Callable[[int, int], Rows],
        steps: int | None,
        memory_for: Callable[[int], BatchMemory],
        costs: CostModel,
        threads: int,
        prefetch: int | None,
    ) -> None:
        self._producer, self._rows, self._steps, self._memory_for = producer, rows, steps, memory_for
        self._costs, self._max_threads, self._prefetch = costs, threads, prefetch if threads else 0
        self._submitted = 0
        self._jobs: deque[_Job] = deque()
        self._tasks: SimpleQueue[tuple[_Job, slice] | None] = SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._stopped = threading.Event()
        self._process = os.getpid()
        _running.add(self)

    @property
    def threads(self) -> int:
        return len(self._threads)

    def next(self) -> Produced:
        """Waits for the next batches. It must not be called past the last step."""
        if os.getpid() != self._process:
            raise RuntimeError("This iterator's threads did not survive a fork. Call iter(loader) in the child.")
        if not self._jobs and not self._stopped.is_set():
            self._start(self._job_size())
            self._run_ahead(held=0)
        produced = None if self._stopped.is_set() else self._jobs[0].result.get()
        if produced is None or self._stopped.is_set():
            raise RuntimeError("The loader was closed while this iterator was in use.")
        self._jobs.popleft()
        if produced.failure is None:
            self._run_ahead(held=len(produced.batches) - 1)
        if not self._jobs and self._submitted == self._steps:
            self.stop()  # Trainers often take the last batch and never ask for another.
        return produced

    def _run_ahead(self, held: int) -> None:
        """Tops up the jobs in flight. `held` batches are ready but not yet delivered."""
        while self._submitted != self._steps:
            size = self._job_size()
            if self._prefetch is None:
                tasks = sum(len(job.parts) for job in self._jobs)
                is_full = len(self._jobs) >= _JOBS_AHEAD and tasks >= _TASKS_PER_THREAD * self._max_threads
            else:
                is_full = held + sum(job.steps for job in self._jobs) + size.steps > self._prefetch
            if is_full:
                return
            self._start(size)

    def _job_size(self) -> JobSize:
        if not self._producer.plan.is_per_sample:
            return JobSize(1, 1)
        steps, parts = self._costs.job_size(self._producer.batch_size, self._max_threads or 1)
        if self._prefetch is not None and self._max_threads:
            steps = min(steps, max(1, self._prefetch // (self._max_threads + 1)))
        if self._steps is not None:
            steps = min(steps, self._steps - self._submitted)
        return JobSize(steps, parts if self._max_threads else 1)

    def _start(self, size: JobSize) -> None:
        rows = self._rows(self._submitted, size.steps)
        request = self._producer.request(rows, self._memory_for(len(rows.places)), self._stopped)
        job = _Job(self._producer, self._costs, request, rows, size)
        self._jobs.append(job)
        self._submitted += size.steps
        for part in job.parts:
            if not self._max_threads:
                job.run(part)
                continue
            self._tasks.put((job, part))
            if len(self._threads) < self._max_threads:
                self._threads.append(threading.Thread(target=_work, args=[self._tasks], name="headrace", daemon=True))
                self._threads[-1].start()

    def stop(self) -> None:
        """Tasks that have not begun end at once, and loops over users' functions at their next sample."""
        if os.getpid() != self._process:
            return
        self._stopped.set()
        for _ in self._threads:
            self._tasks.put(None)
        deadline = time.monotonic() + _JOIN_SECONDS
        for thread in self._threads:
            # The garbage collector may drop an iterator in one of its own workers.
            if thread is not threading.current_thread() and thread.is_alive():
                thread.join(max(0, deadline - time.monotonic()))
        self._jobs.clear()


def _work(tasks: "SimpleQueue[tuple[_Job, slice] | None]") -> None:
    while task := tasks.get():
        task[0].run(task[1])
        del task  # Or the job's buffers would stay leased while this thread is idle.


_running: "weakref.WeakSet[ThreadExecutor]" = weakref.WeakSet()


@atexit.register
def _stop_all() -> None:
    """A thread that returns from native code into a finalised interpreter can abort the process."""
    for executor in list(_running):
        executor.stop()
