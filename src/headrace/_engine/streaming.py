"""The executor for streams: one thread reads ahead, and the workers transform what it read."""

import threading
from itertools import count
from queue import SimpleQueue
from typing import NamedTuple

import numpy as np

from headrace._engine.position import ONLY_A_PEEK, Run
from headrace._engine.producer import Produced, Producer
from headrace._engine.sizing import CostModel, JobSize
from headrace._engine.workers import Job, Workers
from headrace._order.request import Request
from headrace._order.schedule import Rows
from headrace._plan.nodes import Apply
from headrace._sources.tape import Item, Tape

_STEPS_AHEAD = 4


def request_for_items(producer: Producer, items: list[Item], epoch: int, stopped: threading.Event | None) -> Request:
    places = np.arange(items[0].first_row, items[-1].first_row + items[-1].rows)
    return producer.request(Rows(np.array([epoch]), places, None), stopped)._replace(supplied=items)


class _Step(NamedTuple):
    job: Job
    last_item: Item

    def produced(self) -> Produced:
        produced = self.job.result.get()
        produced.last_item = self.last_item
        return produced


class StreamExecutor:
    """`first` is the number of the tape's item at which the run starts."""

    def __init__(
        self, producer: Producer, run: Run, costs: CostModel, threads: int, prefetch: int | None, tape: Tape, first: int
    ) -> None:
        self._producer, self._run, self._costs, self._tape, self._first = producer, run, costs, tape, first
        transforms = any(isinstance(node, Apply) for node in producer.plan.root.walk())
        self.workers = Workers(threads if transforms else 0)
        self._reads_ahead = threads > 0 and prefetch != 0
        self._room = threading.Semaphore(prefetch or max(_STEPS_AHEAD, self.workers.limit))
        self._ready: SimpleQueue[_Step | Produced] = SimpleQueue()
        self._delivered = 0
        if self._reads_ahead:
            self.workers.start_thread(self._read_ahead, wake=self._room.release)

    def next(self) -> Produced:
        self.workers.require_running()
        step = self._ready.get() if self._reads_ahead else self._read(self._delivered)
        self.workers.require_running()
        produced = step.produced() if isinstance(step, _Step) else step
        self._room.release()
        self._delivered += len(produced.batches)
        is_over = (produced.has_ended or self._delivered == self._run.steps) and self._run.peek_steps != ONLY_A_PEEK
        if is_over or self._delivered > self._run.peek_steps:  # A peek leaves its items on the tape.
            self._tape.release(self._first + self._delivered * self._run.schedule.global_batch)
        return produced

    def _read_ahead(self) -> None:
        for step in count() if self._run.steps is None else range(self._run.steps):
            self._room.acquire()
            read = Produced(has_ended=True) if self.workers.stopped.is_set() else self._read(step)
            self._ready.put(read)
            if not isinstance(read, _Step):
                return

    def _read(self, step: int) -> _Step | Produced:
        schedule = self._run.schedule
        start, ours = self._first + step * schedule.global_batch, schedule.rank * schedule.batch_size
        try:
            # To the end of the last rank's share, so that all ranks have the same mark, and fail alike.
            of_all_ranks = self._tape.read(start, schedule.global_batch, self.workers.stopped)
        except BaseException as failure:
            return Produced(failure=failure)
        items = of_all_ranks[ours : ours + schedule.batch_size]
        if not items or (len(items) < schedule.batch_size and schedule.remainder == "drop"):
            return Produced(has_ended=True)
        # A continuous stream numbers its rows through, so it needs no epoch to tell them apart.
        epoch = self._run.start.epoch if schedule.steps_per_epoch is None else 0
        request = request_for_items(self._producer, items, epoch, self.workers.stopped)
        job = Job(self._producer, self._costs, request, None, JobSize(1, 1))
        self.workers.submit(job)
        return _Step(job, of_all_ranks[-1])

    def stop(self) -> None:
        if self._tape.stop:
            self._tape.stop()
        self.workers.stop()
