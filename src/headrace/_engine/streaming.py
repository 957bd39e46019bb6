"""The executor for streams: one thread reads ahead, and the workers transform what it read.

A stream that takes turns is read by the consumer itself, a fixed number of steps ahead.
"""

import threading
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from queue import SimpleQueue
from typing import NamedTuple

import numpy as np

from headrace._engine.job import Job
from headrace._engine.meter import Stopwatch, TimedStage
from headrace._engine.position import NEVER_A_PEEK, ONLY_A_PEEK, Run
from headrace._engine.producer import Produced, Producer
from headrace._engine.sizing import CostModel, JobSize
from headrace._engine.stalls import StallWatch
from headrace._engine.turns import Turns
from headrace._engine.workers import Workers
from headrace._order.request import Cancelled, Request
from headrace._order.schedule import Rows
from headrace._plan.nodes import Apply
from headrace._plan.unindexed import UnindexedStream
from headrace._plan.users_code import is_read_in_turns
from headrace._sources.chunks import row_numbers
from headrace._sources.reading import Bookmark
from headrace._sources.stream import Stream
from headrace._sources.tape import Item, Tape
from headrace._users_code.floor import FLOOR

_STEPS_AHEAD = 4
# However much room they take on a device.
_FEWEST_AHEAD = 3
# The most samples in a job of the chain before a filter, a pack or a bucket. An iterable's come one by one.
_GROUP_OF_ITEMS, _GROUP_IN_CHUNKS = 64, 1024
_GROUP_BYTES = 8 * 2**20


def request_for_items(
    producer: Producer, items: Sequence[Item], epoch: int, stopped: threading.Event | None
) -> Request:
    rows = row_numbers(items)
    positions = np.arange(rows.start, rows.stop)
    return producer.request(Rows(np.array([epoch]), positions, None), stopped)._replace(supplied=items)


def _station_of(stream: Stream | None, has_own_thread: bool) -> TimedStage | None:
    """The chain before an unindexed stream times itself, so waiting for it, or running it, must not count again."""
    if not isinstance(stream, UnindexedStream):
        return TimedStage(str(stream), "iterable", "iterable", takes_turns=bool(stream and not stream.concurrent))
    if not has_own_thread:
        return None
    return TimedStage(f"gathering for {stream.upstream}", "gathering", f"gathering {stream.depth}")


class _Steps(NamedTuple):
    job: Job
    last_items: Sequence[Item]

    def produced(self) -> Produced:
        produced = self.job.wait()
        produced.last_items = self.last_items
        return produced


class StreamExecutor:
    """`first` is the number of the tape's item at which the run starts."""

    def __init__(
        self, producer: Producer, run: Run, costs: CostModel, threads: int, prefetch: int | None, tape: Tape, first: int
    ) -> None:
        self._producer, self._run, self._costs, self._tape, self._first = producer, run, costs, tape, first
        costs.take_plan(producer.plan)
        self._turns = Turns.of(producer, costs, threads, prefetch)
        transforms = any(isinstance(node, Apply) for node in producer.plan.root.walk())
        has_tasks = transforms or producer.backend or (self._turns and self._turns.has_line)
        self.workers = Workers(threads if has_tasks else 0)
        if self._turns:
            self._turns.start(self.workers)
        self._is_read_in_turns = is_read_in_turns(producer.plan.stream, costs.crosses_processes)
        self._reads_ahead = threads > 0 and prefetch != 0 and not self._is_read_in_turns
        self._lead = self._lead_of_reading(prefetch) if threads else 0
        self._taken: deque[_Steps | Produced] = deque()
        """The reads that the consumer has made, or taken from the reader, and has not delivered yet."""
        self._taken_steps = 0
        self._room = threading.Semaphore(0)
        self._most_ahead = prefetch or max(_STEPS_AHEAD, self.workers.limit)
        self._has_set_prefetch = prefetch is not None
        self._allowed = 0
        """The reads that were allowed, and whose batches the consumer does not have yet."""
        self._ready: SimpleQueue[_Steps | Produced] = SimpleQueue()
        self._delivered = self._reads = self._read_steps = self._first_sample_bytes = 0
        self._station = _station_of(producer.plan.stream, self._reads_ahead)
        # A job for each sample would cost more than most samples do.
        self._groups_samples = run.peek_steps == NEVER_A_PEEK and producer.plan.is_per_sample
        self._has_reader = self._has_read_to_end = self._has_ended = False
        self._rows = 1
        self._last_read: Sequence[Item] = ()
        self._stall_watch: StallWatch | None = None

    def _lead_of_reading(self, prefetch: int | None) -> int:
        """How many reads the consumer must have beyond the one that it delivers."""
        if not self._turns:
            return 0
        if not self._is_read_in_turns:
            return self._turns.lead
        if not (self.workers.limit or self._producer.sends_to_device):  # Nothing would go on beside the step.
            return 0
        # A worker process takes a whole job, and threads share one.
        lead = self.workers.limit if self._producer.backend else self._turns.lead + 1
        return lead if prefetch is None else min(lead, prefetch)

    def next(self) -> Produced:
        self.workers.require_running()
        self._start_reader()  # Only now is there a caller who will stop it.
        produced = self._turns.timed(self._wait) if self._turns else self._wait()
        if not self._delivered:
            self._first_sample_bytes = produced.size
        self._allowed -= 1
        self._allow_reads(at_least=0)
        self._delivered += produced.steps
        self._has_ended = produced.has_ended
        is_over = self.has_given_all and self._run.peek_steps != ONLY_A_PEEK
        if is_over or self._delivered > self._run.peek_steps:  # A peek leaves its items on the tape.
            self._tape.release(self._first + self._delivered * self._run.schedule.global_batch)
        return produced

    def _start_reader(self) -> None:
        if self._reads_ahead and not self._has_reader:
            self._has_reader = True
            self.workers.start_thread(self._read_ahead, wake=self._room.release)

    @property
    def has_begun_all(self) -> bool:
        return self._has_read_to_end or self._read_steps == self._run.steps

    @property
    def has_given_all(self) -> bool:
        return self._has_ended or self._delivered == self._run.steps

    def room_for_next_run(self, held: int) -> int:
        return self._most_ahead - held - (self._read_steps - self._delivered)

    def bookmarks_at_end(self) -> list[Bookmark]:
        if self._run.schedule.steps_per_epoch is None or not self._last_read:
            return []
        item = self._last_read[-1]
        return [Bookmark(0, item.first_row + 1, item.mark)]

    def work_ahead(self, steps: int) -> None:
        self._start_reader()
        self._allow(min(steps, _FEWEST_AHEAD))

    def _wait(self) -> Produced:
        due = self._turns.jobs_due(self._lead) if self._turns else 1
        self._allow_reads(at_least=due)
        if not self._taken:
            self._take()
        while len(self._taken) < due and self._has_more_to_take():
            self._take_ahead()
        step = self._taken.popleft()
        if self._turns:
            self._turns.run_round()
        return step.produced() if isinstance(step, _Steps) else step

    def _has_more_to_take(self) -> bool:
        return isinstance(self._taken[-1], _Steps) and self._taken_steps != self._run.steps

    def _take_ahead(self) -> None:
        self._stall_watch = self._stall_watch or StallWatch(str(self._producer.plan.stream), self.workers)
        with self._stall_watch.reading_ahead():
            self._take()

    def _take(self) -> None:
        if self._reads_ahead:
            read = FLOOR.lend_during(self._ready.get)
        elif self._turns and self._is_read_in_turns:
            with self._turns.reading_stream():
                read = self._read()
        else:
            read = self._read()
        self.workers.require_running()
        if isinstance(read, _Steps):
            self._taken_steps += len(read.last_items)
        elif isinstance(read.failure, KeyboardInterrupt):  # It does not wait for its step.
            raise read.failure
        self._taken.append(read)

    def _allow_reads(self, at_least: int) -> None:
        wanted = self._most_ahead
        if not self._has_set_prefetch and (step_bytes := self._costs.bytes_for(self._rows)):
            wanted = int(min(wanted, max(_FEWEST_AHEAD, self._producer.most_bytes_ahead / step_bytes)))
        self._allow(max(wanted, at_least))

    def _allow(self, reads: int) -> None:
        if reads > self._allowed:
            self._room.release(reads - self._allowed)
            self._allowed = reads

    def _read_ahead(self) -> None:
        while self._read_steps != self._run.steps:
            self._room.acquire()
            read = Produced(has_ended=True) if self.workers.stopped.is_set() else self._read()
            self._ready.put(read)
            if not isinstance(read, _Steps):
                return

    def _read(self) -> _Steps | Produced:
        schedule = self._run.schedule
        start = self._first + self._read_steps * schedule.global_batch
        ours = schedule.rank * schedule.batch_size
        weight = 1 if self._producer.backend else self._costs.next_weight(self._rows)
        stopwatch = Stopwatch(weight) if weight and self._station else None
        try:
            # To the end of the last rank's share, so that all ranks have the same mark, and fail alike.
            of_all_ranks = self._tape.read(start, schedule.global_batch, self.workers.stopped)
        except BaseException as failure:
            if self._producer.early:
                self._producer.early.note_trouble()
            return Produced(failure=failure)
        items = of_all_ranks[ours : ours + schedule.batch_size]
        last_items = of_all_ranks[-1:]
        if not items or (len(items) < schedule.batch_size and schedule.remainder == "drop"):
            self._has_read_to_end = True
            return Produced(has_ended=True)
        if self._groups_samples:
            with suppress(Exception, Cancelled):  # The tape raises it again at its own step.
                items = last_items = self._tape.read(start, self._group_size(), self.workers.stopped)
        self._last_read = last_items
        self._reads += 1
        self._read_steps += len(last_items)
        self._rows = len(row_numbers(items)) or 1
        if stopwatch and self._station and self._producer.record:
            stopwatch.lap(self._station, self._rows)
            self._producer.record(stopwatch, 0)
        # A continuous stream numbers its rows through, so it needs no epoch to tell them apart.
        epoch = self._run.start.epoch if schedule.steps_per_epoch is None else 0
        request = request_for_items(self._producer, items, epoch, self.workers.stopped)
        line = self._turns.line if self._turns else None
        job = Job(self._producer, self._costs, request, None, self._job_size(weight), line)
        self.workers.submit(job)
        return _Steps(job, last_items)

    def _group_size(self) -> int:
        """It grows from one sample, so that the first comes at once. With turns, no measurement may decide it."""
        most = _GROUP_OF_ITEMS
        # Only this far on is the first result sure to be in, however the threads are timed.
        knows_sample_size = self._reads > max(self._most_ahead, self._lead + 1) and self._first_sample_bytes
        if knows_sample_size and isinstance(self._producer.plan.stream, UnindexedStream):
            most = min(max(most, _GROUP_BYTES // self._first_sample_bytes), _GROUP_IN_CHUNKS)
        return min(1 + self._read_steps, most)

    def _job_size(self, weight: int) -> JobSize:
        if not (self.workers.limit and self._producer.plan.is_per_sample):
            return JobSize(1, 1, weight)
        if self._turns:  # Few jobs overlap then, so the cores must be used within each.
            size = self._turns.size_for(self._rows)
        else:
            size = JobSize(1, 1, width=self._costs.job_size(self._rows, self.workers.limit).width)
        # Only a stopwatch sees the time of other threads.
        return size._replace(weight=1 if size.parts > 1 or size.width else weight)

    def stop(self) -> None:
        if self._tape.stop:
            self._tape.stop()
        self.workers.stop()
