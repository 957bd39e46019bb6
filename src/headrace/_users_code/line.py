"""The order in which the tasks of one iteration run users' code.

The code has numbered stops, in the order in which a row meets them. Each task holds a ticket, and passes each stop
after all the tasks before it. Between its stops, a task runs built-in ops beside the others.

Nothing waits in a circle, as long as tasks start in the order of their tickets and a job has no more parts than there
are threads. The earliest job then has a thread for each part, and waits for no later job.
"""

import threading
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count

from headrace._order.request import Cancelled
from headrace._users_code.generators import DrawWatch


@dataclass(eq=False)
class Ticket:
    line: "Line"
    job: int
    part: int
    stop: int
    """It has passed the stops before this one."""
    woken: threading.Condition

    def hand_back(self) -> None:
        self.line.close(self)


class Line:
    """`on_samples` has the user's object at each stop, and one may stand at several. All code on batches shares one."""

    def __init__(
        self, on_samples: Sequence[object], has_batch_stop: bool, refetches: bool, stopped: threading.Event
    ) -> None:
        self._on_samples, self._has_batch_stop = [*map(id, on_samples)], has_batch_stop
        self._refetches, self._stopped = refetches, stopped
        self.draws = DrawWatch()
        self.shares_floor = True
        """Whether it also takes turns with other loaders."""
        self._busy_seconds: defaultdict[str, float] = defaultdict(float)
        # Reentrant, because the garbage collector may stop an iteration in any thread.
        self._lock = threading.RLock()
        self._idle = threading.Condition(self._lock)
        self._open: set[Ticket] = set()
        self._waiting: set[Ticket] = set()
        self._running: Ticket | None = None
        self._running_since = 0.0
        self._jobs = count()

    @property
    def has_stops(self) -> bool:
        return bool(self._on_samples) or self._has_batch_stop

    @property
    def keeps_one_order(self) -> bool:
        """Stops that share a generator need one order of all their calls: job by job, and then stop by stop."""
        return self.draws.may_draw

    @property
    def order_depends_on_parts(self) -> bool:
        """Rows are fetched again a part at a time, and a part cannot tell two stops of one object apart."""
        return self._refetches or len(set(self._on_samples)) < len(self._on_samples)

    def tickets(self, parts: int) -> tuple[list[Ticket], Ticket]:
        """For the next job: one for each part, and one for cutting it into batches."""
        job, batch_stop = next(self._jobs), len(self._on_samples)
        of_parts = [Ticket(self, job, part, 0, threading.Condition(self._lock)) for part in range(parts)]
        of_batches = Ticket(self, job, parts, batch_stop, threading.Condition(self._lock))
        with self._lock:
            if self._on_samples:
                self._open.update(of_parts)
            if self._has_batch_stop:
                self._open.add(of_batches)
        return of_parts, of_batches

    def enter(self, ticket: Ticket, code: object) -> None:
        """Waits for the ticket's turn. Code that a recovery calls again gets the next turn that is free."""
        with self._lock:
            if id(code) in self._on_samples[ticket.stop :]:
                ticket.stop = self._on_samples.index(id(code), ticket.stop)
            self._waiting.add(ticket)
            self._choose_next()  # It may have skipped stops at which others wait for it.
            while self._running is not ticket and not self._stopped.is_set():
                ticket.woken.wait()
            if self._stopped.is_set():
                raise Cancelled

    def leave(self, ticket: Ticket, code: object, name: str) -> None:
        """Follows each `enter`, even one that raised."""
        with self._lock:
            self._waiting.discard(ticket)
            if self._running is not ticket:
                return
            self._running = None
            self._busy_seconds[name] += time.perf_counter() - self._running_since
            if self._on_samples[ticket.stop : ticket.stop + 1] == [id(code)]:
                ticket.stop += 1
                # A damaged record may bring the task back, and the draws that it then takes must not be a race.
                may_come_back = self._refetches and self.keeps_one_order
                if ticket.stop == len(self._on_samples) and not may_come_back:
                    self._open.discard(ticket)
            self._choose_next()

    def close(self, ticket: Ticket) -> None:
        with self._lock:
            self._open.discard(ticket)
            self._choose_next()

    def wait_until_idle(self) -> None:
        """Returns when all the jobs so far have had their turns."""
        with self._lock:
            while (self._open or self._running) and not self._stopped.is_set():
                self._idle.wait()

    def take_busy_seconds(self) -> dict[str, float]:
        """The time in turns since the last call, by the code's name."""
        with self._lock:
            taken, self._busy_seconds = self._busy_seconds, defaultdict(float)
        return taken

    def add_busy_seconds(self, seconds_by_name: dict[str, float]) -> None:
        with self._lock:
            for name, seconds in seconds_by_name.items():
                self._busy_seconds[name] += seconds

    def wake_all(self) -> None:
        with self._lock:
            self._idle.notify_all()
            for ticket in self._waiting:
                ticket.woken.notify()

    def _choose_next(self) -> None:
        if self._running:
            return
        for ticket in sorted(self._waiting, key=_rank):
            if not any(self._goes_before(other, ticket) for other in self._open):
                self._waiting.remove(ticket)
                self._running, self._running_since = ticket, time.perf_counter()
                ticket.woken.notify()
                return
            if self.keeps_one_order:
                return
        if not self._open:
            self._idle.notify_all()

    def _goes_before(self, other: Ticket, ticket: Ticket) -> bool:
        if self.keeps_one_order:
            return _rank(other) < _rank(ticket)
        return other.stop <= ticket.stop and (other.job, other.part) < (ticket.job, ticket.part)


def _rank(ticket: Ticket) -> tuple[int, int, int]:
    return ticket.job, ticket.stop, ticket.part
