"""What an executor does differently if users' code takes turns."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from headrace._engine.producer import Produced, Producer
from headrace._engine.sizing import CostModel, JobSize
from headrace._engine.workers import Workers
from headrace._plan.users_code import names_taking_turns, on_batches, on_samples
from headrace._users_code.line import Line

# A job for each sample would cost more than most samples do.
_RECORDS_IN_A_FIXED_JOB = 16
_SECONDS_WORTH_A_MESSAGE = 1.0
# Shares of the loop's time.
_MUCH_WAITING, _MUCH_IN_TURNS = 0.2, 0.7

_outermost: "ContextVar[Turns | None]" = ContextVar("outermost", default=None)
"""Set while a filter, a pack or a bucket reads the loader inside it."""


class Turns:
    """For one iteration.

    The first job runs alone, and shows whether the code draws from a global generator. If it does, the draws must not
    depend on timing. Jobs then have fixed sizes, and nothing runs during the consumer's first step, which shows whether
    the consumer uses the same generator. If so, the code runs only while the consumer waits.

    The loader inside a filter, a pack or a bucket leaves these findings to the outermost one. If any of their code
    draws, it runs only while it is being read.
    """

    def __init__(self, line: Line, producer: Producer, costs: CostModel, workers: Workers, threads: int) -> None:
        self.line, self._producer, self._workers = line, producer, workers
        self._waits, self._threads = costs.waits_for_turns, threads
        self._outer: Turns | None = None
        self.may_run_ahead = False
        self._answers = 0
        self._answered_at = time.perf_counter()
        self._shared_generators: set[str] = set()
        workers.wake_on_stop(line.wake_all)

    @classmethod
    def of(cls, producer: Producer, costs: CostModel, workers: Workers, threads: int) -> "Turns | None":
        """None if the plan has no such code, or if it runs in other processes."""
        plan = producer.plan
        if producer.outside or not names_taking_turns(plan):
            return None
        samples = [code.owner for code in on_samples(plan) if not code.concurrent]
        has_batch_stop = not all(code.concurrent for code in on_batches(plan))
        line = Line(samples, has_batch_stop, producer.replaces, workers.stopped)
        return cls(line, producer, costs, workers, threads)

    def job_size(self, cheapest: JobSize) -> JobSize:
        """Takes the size that measured costs suggest."""
        threads, rows = self._workers.limit or 1, self._producer.batch_size
        steps, parts = cheapest.steps, min(cheapest.parts, threads)
        if self.line.keeps_one_order:
            records = rows * self._producer.plan.root.records_per_row
            steps = math.ceil(_RECORDS_IN_A_FIXED_JOB / max(records, 1)) if self._answers else 1
            if self.line.order_depends_on_parts:
                parts = threads
        return JobSize(steps, parts, cheapest.weight)

    @contextmanager
    def reading_inner_loader(self) -> Iterator[None]:
        if self.line.draws.may_draw:
            self.line.wait_until_idle()
        token = _outermost.set(self._outer or self)
        try:
            yield
        finally:
            _outermost.reset(token)

    def consumer_asks(self) -> None:
        if outer := _outermost.get():
            self._outer, self.line.draws = outer, outer.line.draws
            self.may_run_ahead = not self.line.draws.may_draw
        elif self._answers == 1 and not self.may_run_ahead:
            self._shared_generators = self.line.draws.drawn_by_others()
            self.may_run_ahead = not self._shared_generators

    def timed(self, wait: Callable[[], Produced]) -> Produced:
        """Waits for the consumer's next job."""
        asked_at = time.perf_counter()
        produced = wait()
        now, in_turns = time.perf_counter(), self.line.take_busy_seconds()
        self._answers += 1
        if self._outer:
            self._outer.line.add_busy_seconds(in_turns)
        elif self._answers == 1:  # Its time says little, as it may open files and import modules.
            self.line.draws.first_job_ends()
            self.may_run_ahead = not self.line.draws.may_draw
        elif not self._waits.was_told:
            self._waits.add(now - self._answered_at, now - asked_at, in_turns)
            if self._are_turns_the_limit():
                self._tell()
        self._answered_at = now
        return produced

    def was_left_early(self) -> None:
        if self.may_run_ahead and not self._outer and self._workers.are_in_this_process:
            self.line.draws.forget_draws_ahead()
            self.may_run_ahead = False

    def _are_turns_the_limit(self) -> bool:
        waits = self._waits
        if self._threads < 2 or waits.waited <= max(_SECONDS_WORTH_A_MESSAGE, _MUCH_WAITING * waits.elapsed):
            return False
        # Code that cannot run ahead has only the time that the consumer waits.
        available = waits.waited if self._shared_generators else waits.elapsed
        return sum(waits.in_turns.values()) > _MUCH_IN_TURNS * available

    def _tell(self) -> None:
        import logging  # Slow to import, and rarely needed.

        self._waits.was_told = True
        name = max(self._waits.in_turns, key=self._waits.in_turns.__getitem__)
        if self._shared_generators:
            libraries = " and ".join(sorted(self._shared_generators))
            message = (
                f"The loop waits for {name}, which takes turns with it, as both draw from the global generator of "
                f'{libraries}. Pass executor="processes" to the loader.'
            )
        else:
            message = f"The loop waits for {name}, whose calls take turns. {what_ends_turns(name)}"
        logging.getLogger("headrace").warning(message)


def what_ends_turns(name: str) -> str:
    processes = 'Pass executor="processes" to the loader'
    if name.startswith("collate"):
        return f"{processes}."
    return f"{processes}, or, if the code is safe on several threads, concurrent=True where you add it to the chain."
