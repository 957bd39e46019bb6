"""What an executor does differently if users' code takes turns."""

import math
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from headrace._engine.producer import Produced, Producer
from headrace._engine.sizing import CostModel, JobSize
from headrace._plan.users_code import on_batches, on_samples
from headrace._users_code.line import Line

if TYPE_CHECKING:
    from headrace._engine.workers import Workers

# A job for each sample would cost more than most samples do.
_RECORDS_IN_A_FIXED_JOB = 16
_SECONDS_WORTH_A_MESSAGE = 1.0
# Shares of the loop's time.
_MUCH_WAITING, _MUCH_IN_TURNS = 0.2, 0.7


class Turns:
    """For one iteration.

    The first job runs alone, and shows whether the code draws from a global generator. If it does, the draws must not
    depend on timing. Jobs then have fixed sizes, and nothing runs during the consumer's first step, which shows whether
    the consumer uses the same generator. If so, the code runs only while the consumer waits.
    """

    def __init__(self, line: Line, producer: Producer, costs: CostModel, workers: "Workers") -> None:
        self.line, self._producer, self._workers = line, producer, workers
        self._waits = costs.waits_for_turns
        self.may_run_ahead = False
        self._answers = 0
        self._answered_at = time.perf_counter()
        self._shared_generators: set[str] = set()
        workers.wake_on_stop(line.wake_all)

    @classmethod
    def of(cls, producer: Producer, costs: CostModel, workers: "Workers") -> "Turns | None":
        """None if the plan has no such code, or if it runs in other processes."""
        samples, batches = (
            [code.owner for code in found if not code.concurrent]
            for found in (on_samples(producer.plan), on_batches(producer.plan))
        )
        if producer.outside or not (samples or batches):
            return None
        return cls(Line(samples, batches, producer.replaces, workers.stopped), producer, costs, workers)

    def job_size(self, cheapest: JobSize) -> JobSize:
        """Takes the size that measured costs suggest."""
        threads, rows = self._workers.limit or 1, self._producer.batch_size
        steps, parts = cheapest.steps, min(cheapest.parts, threads)
        if self.line.keeps_one_order:
            records = rows * self._producer.plan.root.records_per_row
            steps = math.ceil(_RECORDS_IN_A_FIXED_JOB / records) if self._answers else 1
            if self.line.order_depends_on_parts:
                parts = threads
        return JobSize(steps, parts, cheapest.weight)

    def consumer_asks(self) -> None:
        if self._answers == 1 and not self.may_run_ahead:
            self._shared_generators = self.line.draws.drawn_by_others()
            self.may_run_ahead = not self._shared_generators

    def timed(self, wait: Callable[[], Produced]) -> Produced:
        """Waits for the consumer's next job."""
        asked_at = time.perf_counter()
        produced = wait()
        now = time.perf_counter()
        self._answers += 1
        if self._answers == 1:  # Its time says little, as it may open files and import modules.
            self.line.draws.first_job_ends()
            self.may_run_ahead = not self.line.draws.may_draw
            self.line.take_busy_seconds()
        elif self._workers.limit > 1 and not self._waits.was_told:
            self._waits.add(now - self._answered_at, now - asked_at, self.line.take_busy_seconds())
            self._tell_if_turns_are_the_limit()
        self._answered_at = now
        return produced

    def was_left_early(self) -> None:
        if self.may_run_ahead and self._workers.are_in_this_process:
            self.line.draws.forget_draws_ahead()
            self.may_run_ahead = False

    def _tell_if_turns_are_the_limit(self) -> None:
        waits = self._waits
        if waits.waited < max(_SECONDS_WORTH_A_MESSAGE, _MUCH_WAITING * waits.elapsed):
            return
        # Code that cannot run ahead holds the loop up for as long as it runs.
        if sum(waits.in_turns.values()) < _MUCH_IN_TURNS * (waits.waited if self._shared_generators else waits.elapsed):
            return
        import logging  # Slow to import, and rarely needed.

        waits.was_told = True
        name = max(waits.in_turns, key=waits.in_turns.__getitem__)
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
