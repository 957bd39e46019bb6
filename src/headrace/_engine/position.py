"""Where a loader is: where its delivery stopped, and where its next iteration begins."""

from dataclasses import dataclass, field

from headrace._order.schedule import Cursor, Schedule

ONLY_A_PEEK = 2**62
"""As `peek_steps`: the run is a peek even if it takes the whole epoch."""
NEVER_A_PEEK = 0
"""As `peek_steps`: the run feeds a filter, a pack or a bucket."""
ONE_PEEK_TOO_MANY = -1
"""As `peek_steps`: the run ends its epoch even if it takes only one batch."""

_FREE_PEEKS = 3
# Where peeks cannot start new epochs, this many in a row are taken for a training loop.
_MOST_PEEKS = 10


@dataclass(slots=True)
class Run:
    """One iteration."""

    schedule: Schedule
    start: Cursor
    steps: int | None
    peek_steps: int
    """Up to this many batches, short of the whole epoch, are only a peek."""
    was_asked_for: bool
    """Whether `set_epoch` chose its epoch."""
    delivered: int = 0
    peeks_before: int = 0
    """How many peeks in a row came just before it."""
    may_be_replay: bool = False
    """Whether it is the random epoch that every new loader with the default seed begins with."""
    skipped: list[int] = field(default_factory=list)
    """The steps that were delivered, but kept from the trainer, as all their samples were masked."""

    @classmethod
    def at(cls, schedule: Schedule, start: Cursor, peek_steps: int, was_asked_for: bool = False) -> "Run":
        return cls(schedule.starting_at(start), start, schedule.steps_left(start), peek_steps, was_asked_for)

    @property
    def commits_at(self) -> int:
        """With this many batches it is more than a peek."""
        steps = max(self.peek_steps + 1, 1)
        return steps if self.steps is None or self.peek_steps == ONLY_A_PEEK else min(steps, self.steps)

    @property
    def counts_as_peek(self) -> bool:
        """Whether it has taken as little as a peek does, and a user began it."""
        if self.peek_steps in (ONLY_A_PEEK, NEVER_A_PEEK) or self.delivered == self.steps:
            return False
        return self.delivered <= max(self.peek_steps, 1)


class Position:
    def __init__(self, pinned_epoch: int | None) -> None:
        self._pinned_epoch = pinned_epoch
        self._next: Cursor | None = None
        self._current: Cursor | None = None
        self._keeps_finished_epoch = False
        self._is_restored = False
        self.is_untouched = pinned_epoch is None
        """Whether the next iteration is the first epoch, and nobody has chosen that."""
        self.latest: Run | None = None
        """The iteration that delivered last, unless the position was set since."""

    def _upcoming(self, schedule: Schedule) -> Cursor:
        return self._next or schedule.start_of(self._pinned_epoch or 0)

    def _following(self, schedule: Schedule, cursor: Cursor) -> Cursor:
        return schedule.start_of(cursor.epoch + (self._pinned_epoch is None), cursor)

    def stopped(self, schedule: Schedule) -> Cursor:
        run = self.latest
        return self._upcoming(schedule) if run is None else run.schedule.after(run.start, run.delivered)

    def next_start(self, schedule: Schedule) -> Cursor:
        """Where the next iteration would begin. A state from the end of an epoch leads to the next epoch."""
        start = self._upcoming(schedule)
        is_over = schedule.is_at_end(start) and not self._keeps_finished_epoch
        return self._following(schedule, start) if is_over else start

    def begin(self, schedule: Schedule, peek_steps: int) -> Run:
        """Changes nothing that a peek could spoil."""
        start = self.next_start(schedule)
        if schedule.is_at_end(start):
            self._keeps_finished_epoch = False
        return Run.at(schedule, start, peek_steps, self._keeps_finished_epoch)

    def foresee(self, schedule: Schedule, run: Run) -> Run:
        """The run that follows this one, unless the position is set."""
        return Run.at(schedule, self._following(schedule, run.start), peek_steps=1)

    def limit_peeks(self, run: Run, epochs_differ: bool) -> None:
        """`next(iter(loader))` in a training loop must not give one batch for ever."""
        if self.latest and self.latest.counts_as_peek and self._pinned_epoch is None:
            run.peeks_before = self.latest.peeks_before + 1
        if run.peeks_before < _FREE_PEEKS or run.peek_steps == ONLY_A_PEEK:
            return
        if self._is_restored:
            harm = "would lose the restored position"
        elif run.schedule.world_size > 1:
            harm = "on one rank would put it out of step with the others"
        else:
            run.peek_steps = ONE_PEEK_TOO_MANY
            return
        is_as_under_data_loader = not epochs_differ and not run.start.delivered
        if run.peeks_before >= _MOST_PEEKS and not is_as_under_data_loader:
            raise RuntimeError(
                f"next(iter(loader)) has given the same batch {run.peeks_before} times in a row, and starting a new "
                f"epoch for each peek {harm}. To train, call batches = iter(loader) once and next(batches) in the "
                f"loop. To get one batch again and again, keep it, or make a loader with epoch=0."
            )

    def after(self, schedule: Schedule, run: Run | None, steps: int) -> Cursor:
        """Where a run is after some steps, or the next run starts. An epoch's end is the next one's start."""
        cursor = self._upcoming(schedule) if run is None else run.schedule.after(run.start, steps)
        return self._following(schedule, cursor) if schedule.is_at_end(cursor) else cursor

    def commit(self, run: Run) -> None:
        """The run is more than a peek, so the next one starts a new epoch."""
        self._current, self._next = run.start, self._following(run.schedule, run.start)
        self._keeps_finished_epoch = self._is_restored = self.is_untouched = False

    def restore(self, cursor: Cursor) -> None:
        self.move_to(cursor)
        self._is_restored = True

    def move_to(self, cursor: Cursor) -> None:
        if self._pinned_epoch not in (None, cursor.epoch):
            raise ValueError(f"This loader is pinned to epoch {self._pinned_epoch}, not {cursor.epoch}.")
        self._current = self._next = cursor
        self._keeps_finished_epoch, self.latest = False, None
        self._is_restored, self.is_untouched = cursor.delivered > 0, False

    def set_epoch(self, schedule: Schedule, epoch: int) -> None:
        if self._pinned_epoch is not None:
            return
        upcoming = self._upcoming(schedule)
        known = upcoming if upcoming.epoch <= epoch else self.stopped(schedule)
        self.move_to(upcoming if upcoming.epoch == epoch else schedule.start_of(epoch, known))
        # A script that asks for the epoch that its checkpoint had just finished must not get the next one.
        self._keeps_finished_epoch = True

    def seek(self, schedule: Schedule, step: int) -> None:
        current = self._current or self._upcoming(schedule)
        steps = schedule.steps_left(Cursor(0))
        epochs = 0
        if steps:
            epochs, step = divmod(step, steps)
        elif steps == 0:
            step = 0
        epoch = current.epoch + (epochs if self._pinned_epoch is None else 0)
        self.move_to(schedule.after(schedule.start_of(epoch, current), step))
