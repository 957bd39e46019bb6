"""Where a loader is: where its delivery stopped, and where its next iteration begins."""

from dataclasses import dataclass

from headrace._order.schedule import Cursor, Schedule

ONLY_A_PEEK = 2**62
"""As `peek_steps`: the run is a peek even if it takes the whole epoch."""
NEVER_A_PEEK = 0
"""As `peek_steps`: the run feeds a filter, a pack or a bucket."""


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


class Position:
    def __init__(self, pinned_epoch: int | None) -> None:
        self._pinned_epoch = pinned_epoch
        self._next: Cursor | None = None
        self._current: Cursor | None = None
        self._keeps_finished_epoch = False
        self.latest: Run | None = None
        """The iteration that delivered last, unless the position was set since."""

    def _upcoming(self, schedule: Schedule) -> Cursor:
        return self._next or schedule.start_of(self._pinned_epoch or 0)

    def _following(self, schedule: Schedule, cursor: Cursor) -> Cursor:
        return schedule.start_of(cursor.epoch + (self._pinned_epoch is None), cursor)

    def stopped(self, schedule: Schedule) -> Cursor:
        run = self.latest
        return self._upcoming(schedule) if run is None else run.schedule.after(run.start, run.delivered)

    def begin(self, schedule: Schedule, peek_steps: int) -> Run:
        """Changes nothing that a peek could spoil."""
        start = self._upcoming(schedule)
        if schedule.is_at_end(start):  # Restored at the end of an epoch.
            if self._keeps_finished_epoch:
                self._keeps_finished_epoch = False
            else:
                start = self._following(schedule, start)
        return Run(schedule, start, schedule.steps_left(start), peek_steps, self._keeps_finished_epoch)

    def after(self, schedule: Schedule, run: Run | None, steps: int) -> Cursor:
        """Where a run is after some steps, or the next run starts. An epoch's end is the next one's start."""
        cursor = self._upcoming(schedule) if run is None else run.schedule.after(run.start, steps)
        return self._following(schedule, cursor) if schedule.is_at_end(cursor) else cursor

    def commit(self, run: Run) -> None:
        """The run is more than a peek, so the next one starts a new epoch."""
        self._current, self._next = run.start, self._following(run.schedule, run.start)
        self._keeps_finished_epoch = False

    def move_to(self, cursor: Cursor) -> None:
        if self._pinned_epoch not in (None, cursor.epoch):
            raise ValueError(f"This loader is pinned to epoch {self._pinned_epoch}, not {cursor.epoch}.")
        self._current = self._next = cursor
        self._keeps_finished_epoch, self.latest = False, None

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
        epochs, step = divmod(step, steps) if steps else (0, step if steps is None else 0)
        epoch = current.epoch + (epochs if self._pinned_epoch is None else 0)
        self.move_to(schedule.after(schedule.start_of(epoch, current), step))
