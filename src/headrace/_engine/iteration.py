"""One run of a plan, and its hand-over to the next."""

from typing import TYPE_CHECKING

from headrace._engine.position import Run
from headrace._engine.producer import Produced
from headrace._engine.workers import Executor

if TYPE_CHECKING:
    from headrace._engine.head_start import HeadStart
    from headrace._engine.runner import Runner


class Iteration:
    """Once all of its own steps are under way, it spends the room that they leave on the run that should follow.

    Args:
        following: That run, or None if nothing is to be computed for it.
    """

    def __init__(self, runner: "Runner", executor: Executor, run: Run, seed: int, following: Run | None) -> None:
        self.workers = executor.workers
        self._runner = runner
        self._executor = executor
        self._run = run
        self._seed = seed
        self._following = following
        self._head_start: HeadStart | None = None
        self._has_ended = False
        self._has_handed_over = False

    def next(self) -> Produced:
        """Waits for the next batches. It must not be called past the last step."""
        produced = self._executor.next()
        if self._executor.has_begun_all and produced.failure is None:
            self._has_ended = produced.has_ended
            self._work_ahead(held=max(produced.steps - 1, 0))
            if self._executor.has_given_all:  # Trainers often take the last batch and never ask for another.
                self._hand_over()
        return produced

    def finish(self) -> None:
        """The loop has taken its last step, whose length may be the first sign that a head start would pay."""
        self._work_ahead(held=0)
        self._hand_over()

    def _work_ahead(self, held: int) -> None:
        if self._following and self._runner.would_gain_from_head_start():
            self._head_start = self._runner.begin_early(self._following, self._seed, self._executor)
            self._following = None
        if self._head_start and not self._has_handed_over:
            self._head_start.executor.work_ahead(self._executor.room_for_next_run(held))

    def _hand_over(self) -> None:
        if self._has_handed_over:
            return
        if self._head_start:
            self._has_handed_over = True
            self._runner.keep(self._head_start)
        self._stop_executor()

    def _stop_executor(self) -> None:
        are_workers_passed_on = self._has_handed_over and self._head_start and self._head_start.has(self.workers)
        if not are_workers_passed_on:
            self._executor.stop()

    def stop(self) -> None:
        """After `break` or an error nothing runs on, as the program may be about to do anything else."""
        is_complete = self._has_ended or self._run.delivered == self._run.steps
        self._following = None
        if self._head_start and not (is_complete and self._has_handed_over):
            self._head_start.discard()
        self._stop_executor()
