"""Guards a user's loader against epochs that are empty, replayed, poorly mixed, or not the same on all ranks.

Nothing here runs for each batch. The loaders that Headrace makes for itself have no safeguards.
"""

from typing import Any

from headrace._engine import replays
from headrace._engine.options import Options
from headrace._engine.position import Position, Run
from headrace._engine.sorted_data import warn_if_mixed_poorly
from headrace._frameworks.agreement import Agreement
from headrace._order.schedule import Cursor, Schedule
from headrace._plan.plan import Plan
from headrace._plan.randomness import changes_each_epoch, order_follows_seed


class Safeguards:
    def __init__(self, plan: Plan, options: Options) -> None:
        self.allows_no_samples = False
        self._plan = plan
        self._epochs_differ = changes_each_epoch(plan)
        self._has_default_seed = options.has_default_seed
        self._agreement = Agreement() if options.rank is not None and options.world_size != 1 else None
        self._has_delivered = False

    def require_steps(self, schedule: Schedule) -> None:
        if schedule.steps_left(Cursor(0)) == 0:
            self.refuse_empty_epoch(schedule)

    def refuse_empty_epoch(self, schedule: Schedule) -> None:
        """A training loop over it would seem to succeed."""
        if schedule.remainder == "drop" and schedule.length != 0:
            ranks = f" on each of {schedule.world_size} ranks" if schedule.world_size > 1 else ""
            raise ValueError(
                f"An epoch has no steps: {self._plan.description} has too few samples for one full batch{ranks}, and "
                f'a short one is dropped. Use a smaller batch, or leave out drop_last=True and remainder="drop".'
            )
        if not self.allows_no_samples:
            raise ValueError(
                f"An epoch has no steps, because {self._plan.description} has no samples. Check its files, filters "
                f"and splits. If it may be empty, iterate the dataset itself, or ask `if loader:` first."
            )

    def on_begin(self, run: Run, position: Position, seed: int) -> None:
        self.require_steps(run.schedule)
        # An iterable may shuffle by itself.
        position.limit_peeks(run, self._epochs_differ or self._plan.stream is not None)
        run.may_be_replay = self._has_default_seed and self._epochs_differ and position.is_untouched
        if self._agreement and run.schedule.world_size > 1 and not self._agreement.has_compared_setup:
            self._agreement.compare_setup(run.schedule, self._setup(run.schedule, seed))

    def _setup(self, schedule: Schedule, seed: int) -> dict[str, Any]:
        terms: dict[str, Any] = {
            "data": f"data with the fingerprint {self._plan.fingerprint[:12]}",
            "batch size": schedule.batch_size,
            "number of steps": schedule.steps_left(Cursor(0)),
        }
        if order_follows_seed(self._plan):
            terms["seed"] = seed
        return terms

    def on_first_batch(self, run: Run, seed: int) -> None:
        """The batch is ready, so its records are at hand."""
        if self._has_delivered:
            return
        self._has_delivered = True
        if run.may_be_replay:
            replays.note_start(self._plan, run.schedule.rank)
        warn_if_mixed_poorly(self._plan, run, seed)

    def on_commit(self, run: Run, seed: int) -> None:
        """The run is more than a peek."""
        if self._agreement and run.schedule.world_size > 1 and not self._agreement.has_compared_position:
            position = f"sample {run.start.stream_start + run.start.delivered} of epoch {run.start.epoch}"
            if order_follows_seed(self._plan):
                position += f" with seed {seed}"
            self._agreement.compare_position(run.schedule, position)

    def on_whole_epoch(self, run: Run) -> None:
        if run.may_be_replay:
            replays.note_finish(self._plan, run.schedule.rank)

    def on_move(self, schedule: Schedule, brings_seed: bool = False) -> None:
        """The program has set the position."""
        if self._agreement:
            self._agreement.withdraw_position(schedule, brings_seed)
