"""What an executor does differently if users' code takes turns."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

from headrace._engine.producer import Produced, Producer
from headrace._engine.sizing import CostModel, JobSize
from headrace._engine.workers import Workers
from headrace._plan.users_code import (
    calls_depend_on_parts,
    has_work_to_share,
    is_read_in_turns,
    names_taking_turns,
    runs_in_turns,
    stops_of,
)
from headrace._users_code.floor import FLOOR
from headrace._users_code.generators import keeping_seeds_inside
from headrace._users_code.line import Line

# A job for each sample would cost more than most samples do.
_RECORDS_IN_A_JOB = 16
_RECORDS_IN_A_CHUNK = 2048
_MOST_BYTES_IN_A_JOB = 8 * 2**20
_LONGEST_LEAD = 3
_SECONDS_WORTH_A_MESSAGE = 1.0
_MUCH_WAITING = 0.2
"""Of the loop's time."""
_MUCH_IN_TURNS = 0.7
"""Of its waiting."""

_outermost: "ContextVar[Turns | None]" = ContextVar("outermost", default=None)
"""Set while a filter, a pack or a bucket reads the loader inside it."""


class Turns:
    """For one iteration. The code runs only while the consumer waits, and no timing affects which calls that are."""

    def __init__(self, producer: Producer, costs: CostModel, threads: int, prefetch: int | None) -> None:
        self._producer, self._costs, self._threads = producer, costs, threads
        self._has_set_prefetch = prefetch is not None
        longest_lead = _LONGEST_LEAD if prefetch is None else min(_LONGEST_LEAD, prefetch)
        self._stops, self._leads = stops_of(producer.plan, longest_lead)
        self.has_line = threads > 0 and _has_turns_in_tasks(producer)
        """With no threads, the consumer runs each job itself, and only their sizes must be fixed."""
        self.line: Line | None = None
        self._has_work_to_share = has_work_to_share(producer.plan)
        # Rows are fetched again a part at a time.
        self._are_parts_fixed = self.has_line and (producer.replaces or calls_depend_on_parts(producer.plan))
        self._records_in_a_step = max(producer.batch_size * producer.plan.root.records_per_row, 1)
        self._outer = _outermost.get()
        self._in_turns: defaultdict[str, float] = defaultdict(float)
        self._answers = self._first_bytes = 0
        self._answered_at = time.perf_counter()

    @classmethod
    def of(cls, producer: Producer, costs: CostModel, threads: int, prefetch: int | None) -> "Turns | None":
        """None if no such code runs in this process."""
        is_read = is_read_in_turns(producer.plan.stream, costs.crosses_processes)
        if is_read or _has_turns_in_tasks(producer):
            return cls(producer, costs, threads, prefetch)
        return None

    def start(self, workers: Workers) -> None:
        if self.has_line:
            self.line = Line(self._stops, self._leads, self._threads, workers.stopped)
            workers.spare = self.lead * self._threads
            workers.wake_on_stop(self.line.wake_all)

    @property
    def lead(self) -> int:
        """How many jobs ahead of the consumer the first piece of code runs."""
        return self._leads[0] if self.has_line else 0

    def jobs_due(self, lead: int) -> int:
        """How many must be under way now, with the one that the consumer asks for. The line builds a lead up alike."""
        return 1 + min(lead, self._answers)

    def steps_in_job(self) -> int:
        """The size of the first step counts, as it is the same in every run. The time that steps take is not."""
        producer = self._producer
        if not self._answers or self._has_set_prefetch or (producer.plan.batching and not self._threads):
            return 1
        records = self._records_in_a_step
        fitting = _MOST_BYTES_IN_A_JOB // max(self._first_bytes, 1)
        steps = max(min(math.ceil(_RECORDS_IN_A_JOB / records), fitting), 1)
        if not self._outer:
            return steps
        # The jobs ahead of a filter should hold what the next batches need.
        for_a_batch = math.ceil(self._outer._producer.batch_size / records)
        steps = max(steps, for_a_batch)
        if self._outer._has_set_prefetch or not self._threads:
            return steps
        # Small samples go in longer chunks. Those grow with each job, so that a peek calls the code little.
        return max(steps, min(self._answers * steps, fitting, int(_RECORDS_IN_A_CHUNK / records)))

    def size_for(self, rows: int) -> JobSize:
        """Of a job of one step. Costs decide the parts only where those leave the order of the calls alone."""
        if not self._has_work_to_share:
            return JobSize(1, 1)
        size = self._costs.job_size(rows, self._threads or 1)
        parts = self._threads if self._are_parts_fixed else min(size.parts, self._threads)
        return JobSize(1, parts, width=size.width)

    def run_round(self) -> None:
        if self.line:
            with keeping_seeds_inside():
                self.line.run_round()
            self._add_turns(self.line.take_busy_seconds())

    def _add_turns(self, seconds_by_name: Mapping[str, float]) -> None:
        for name, seconds in seconds_by_name.items():
            self._in_turns[name] += seconds

    @contextmanager
    def reading_stream(self) -> Iterator[None]:
        """The loader inside a filter, a pack or a bucket times its own turns."""
        stream, began_at = self._producer.plan.stream, time.perf_counter()
        if not (stream and stream.depth):
            yield
            self._in_turns[str(stream)] += time.perf_counter() - began_at
            return
        token = _outermost.set(self._outer or self)
        try:
            yield
        finally:
            _outermost.reset(token)

    def timed(self, wait: Callable[[], Produced]) -> Produced:
        """Waits for the consumer's next job."""
        asked_at, waits = time.perf_counter(), self._costs.waits_for_turns
        produced = FLOOR.lend_during(wait)
        now, in_turns, self._in_turns = time.perf_counter(), self._in_turns, defaultdict(float)
        if not self._answers:
            self._first_bytes = produced.size
        self._answers += 1
        if self._outer:
            self._outer._add_turns(in_turns)
        elif self._answers > 1 and not waits.was_told:  # The first job may open files and import modules.
            waits.add(now - self._answered_at, now - asked_at, in_turns)
            if self._are_turns_the_limit():
                self._tell()
        self._answered_at = now
        return produced

    def _are_turns_the_limit(self) -> bool:
        waits = self._costs.waits_for_turns
        if not self._threads or waits.waited <= max(_SECONDS_WORTH_A_MESSAGE, _MUCH_WAITING * waits.elapsed):
            return False
        return sum(waits.in_turns.values()) > _MUCH_IN_TURNS * waits.waited

    def _tell(self) -> None:
        import logging  # Slow to import, and rarely needed.

        waits = self._costs.waits_for_turns
        waits.was_told = True
        name = max(waits.in_turns, key=waits.in_turns.__getitem__)
        logging.getLogger("headrace").warning(
            "The loop waits for %s, whose calls take turns with it. %s", name, what_ends_turns(name)
        )


def _has_turns_in_tasks(producer: Producer) -> bool:
    """A stand-in for a damaged record goes through the chain before a filter too."""
    if producer.backend:
        return False
    return runs_in_turns(producer.plan) or (producer.replaces and bool(names_taking_turns(producer.plan)))


def what_ends_turns(name: str) -> str:
    if name.startswith("from_iterable"):
        return "If it shares nothing with the loop or with other loaders, pass concurrent=True to from_iterable."
    processes = 'Pass executor="processes" to the loader'
    if name.startswith("collate"):
        return f"{processes}."
    return f"{processes}, or, if the code is safe on several threads, concurrent=True where you add it to the chain."
