"""The executor for indexed data: computes steps ahead of the consumer, and hands them over in order.

The consumer alone submits jobs, so it bounds what is in flight.
"""

from collections import deque

from headrace._engine.job import Job
from headrace._engine.position import Run
from headrace._engine.producer import Produced, Producer
from headrace._engine.read_ahead import ReadAhead
from headrace._engine.sizing import CostModel, JobSize
from headrace._engine.turns import Turns
from headrace._engine.workers import Workers
from headrace._sources.reading import Bookmark

_JOBS_AHEAD = 3
_TASKS_PER_THREAD = 2
# Groups of light batches are made so fast that the GIL lets only a few threads work on them.
_MOST_BYTES_IN_GROUPS = 256 * 2**20


class ThreadExecutor:
    """It may be given the `workers` of the epoch before its own."""

    def __init__(
        self,
        producer: Producer,
        run: Run,
        costs: CostModel,
        threads: int,
        prefetch: int | None,
        workers: Workers | None = None,
    ) -> None:
        self._producer, self._run, self._costs = producer, run, costs
        self._prefetch = prefetch if threads else 0
        self._submitted = 0
        costs.take_plan(producer.plan)
        self._jobs: deque[Job] = deque()
        self.workers = workers or Workers(threads)
        self._turns = Turns.of(producer, costs, threads, prefetch)
        if self._turns:
            self._turns.start(self.workers)
        downloads_here = producer.backend is None or producer.backend.shares_downloads
        self._lacks_read_ahead = bool(producer.plan.cache_demand.size) and downloads_here
        self._read_ahead: ReadAhead | None = None

    def next(self) -> Produced:
        producer = self._producer
        self.workers.require_running()
        # An epoch that may never be asked for downloads only the rows that it computes.
        if self._lacks_read_ahead and not (producer.early and producer.early.is_early):
            self._lacks_read_ahead = False
            self._read_ahead = ReadAhead(producer.plan.root, self._run, producer.seed, self.workers.stopped)
        if producer.backend:  # Nodes may have joined.
            self.workers.limit = producer.backend.capacity()
        if not self._jobs:
            self._start(self._job_size())
            if not self._turns:  # With turns, the first job sets the size of the others.
                self._run_ahead(held=0)
        produced = self._turns.timed(self._wait_for_round) if self._turns else self._jobs.popleft().wait()
        self.workers.require_running()
        if produced.failure is None:
            self._run_ahead(held=produced.steps - 1)
        return produced

    @property
    def has_begun_all(self) -> bool:
        return self._submitted == self._run.steps

    @property
    def has_given_all(self) -> bool:
        return self.has_begun_all and not self._jobs

    def room_for_next_run(self, held: int) -> int:
        if self._prefetch is not None:
            return self._prefetch - held - sum(job.steps for job in self._jobs)
        jobs_at_once = self.workers.limit if self._producer.backend else 0  # A worker process takes a whole job.
        return max(_JOBS_AHEAD, jobs_at_once) - len(self._jobs)

    def bookmarks_at_end(self) -> list[Bookmark]:
        return []

    def work_ahead(self, steps: int) -> None:
        """A job takes one step only, so that little is wasted if the run is never asked for."""
        while self._submitted < min(steps, _JOBS_AHEAD + self.workers.limit) and not self.has_begun_all:
            self._start(self._job_size()._replace(steps=1))

    def _wait_for_round(self) -> Produced:
        assert self._turns
        while len(self._jobs) < self._turns.jobs_due(self._turns.lead) and self._submitted != self._run.steps:
            self._start(self._job_size())
        job = self._jobs.popleft()
        self._turns.run_round()
        return job.wait()

    def _run_ahead(self, held: int) -> None:
        """Tops up the jobs in flight. `held` batches are ready but not yet delivered."""
        while self._submitted != self._run.steps:
            size = self._job_size()
            if self._prefetch is None:
                width = sum(job.width for job in self._jobs)
                are_all_busy = width >= _TASKS_PER_THREAD * self.workers.limit
                is_full = len(self._jobs) >= _JOBS_AHEAD and (are_all_busy or self._is_memory_full(size))
            else:
                is_full = held + sum(job.steps for job in self._jobs) + size.steps > self._prefetch
            if is_full:
                return
            self._start(size)

    def _is_memory_full(self, size: JobSize) -> bool:
        rows = sum(job.steps for job in self._jobs) * self._producer.batch_size
        most_bytes = self._producer.most_bytes_ahead
        if size.steps > 1 and not self._producer.backend:
            most_bytes = min(most_bytes, _MOST_BYTES_IN_GROUPS)
        return self._costs.bytes_for(rows) >= most_bytes

    def _job_size(self) -> JobSize:
        threads = self.workers.limit
        if not self._producer.plan.is_per_sample:
            return JobSize(1, 1, width=min(threads, 1))
        if self._turns:
            steps = self._turns.steps_in_job()
            size = self._turns.size_for(steps * self._producer.batch_size)
        else:
            size = self._costs.job_size(self._producer.batch_size, threads or 1)
            steps = size.steps
        if self._prefetch is not None and threads:
            steps = min(steps, max(1, self._prefetch // (threads + 1)))
        if self._run.steps is not None:
            steps = min(steps, self._run.steps - self._submitted)
        return JobSize(steps, size.parts, width=size.width) if threads else JobSize(steps, 1)

    def _start(self, size: JobSize) -> None:
        if self._read_ahead:
            self._read_ahead.keep_ahead_of(self._submitted + size.steps)
        rows = self._run.schedule.rows(self._run.start, self._submitted, size.steps)
        if size.parts == 1 and not size.width and not self._producer.backend:
            size = JobSize(size.steps, 1, self._costs.next_weight(len(rows.final_positions)))
        request, line = self._producer.request(rows, self.workers.stopped), self._turns.line if self._turns else None
        job = Job(self._producer, self._costs, request, rows.valid, size, line)
        self._jobs.append(job)
        self._submitted += size.steps
        self.workers.submit(job)

    def stop(self) -> None:
        self.workers.stop()
        self._jobs.clear()
