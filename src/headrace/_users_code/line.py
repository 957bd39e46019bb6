"""When the tasks of one iteration run users' code: only while the consumer waits, and in one fixed order.

The code has numbered stops, in the order in which a row meets them, and each task holds a ticket. Each time that the
consumer asks for a job is a round. In it, each stop serves the job that is its lead ahead. So the built-in ops after
a stop have until the next round, and run beside the consumer's step.

Nothing waits in a circle, as long as tasks start in order and each part of a round's jobs has a thread. A task that
waits for its turn keeps its thread, so there are more threads than cores, and the line hands the cores out.
"""

import math
import threading
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from operator import attrgetter
from typing import NamedTuple

from headrace._order.request import Cancelled


class Place(NamedTuple):
    """Turns are given in the order of these."""

    round: int
    stop: int
    job: int
    part: int


@dataclass(eq=False)
class Ticket:
    line: "Line"
    place: Place
    """Of its next turn. It has passed the stops before that one."""
    woken: threading.Condition
    needs_core: bool
    has_core: bool = False

    def begin(self) -> None:
        self.line.wait_for_core(self)

    def hand_back(self) -> None:
        self.line.close(self)


class Line:
    """After the stops on samples comes one more, for code on batches and for rows that a recovery computes again.

    Args:
        on_samples: The user's object at each stop. One may stand at several.
        leads: For each stop, the last included. None is greater than the one before it.
    """

    def __init__(
        self, on_samples: Sequence[object], leads: Sequence[int], cores: int, stopped: threading.Event
    ) -> None:
        self._on_samples, self._leads, self._stopped = [*map(id, on_samples)], leads, stopped
        self.shares_floor = True
        """Whether it also takes turns with other loaders."""
        self._busy_seconds: defaultdict[str, float] = defaultdict(float)
        # Reentrant, because the garbage collector may stop an iteration in any thread.
        self._lock = threading.RLock()
        self._round_is_over = threading.Condition(self._lock)
        self._round = -1
        self._open: set[Ticket] = set()
        self._waiting: set[Ticket] = set()
        self._running: Ticket | None = None
        self._running_since = 0.0
        self._free_cores = cores
        self._without_core: set[Ticket] = set()
        self._jobs = count()

    def tickets(self, parts: int) -> tuple[list[Ticket], Ticket]:
        """For the next job: one for each part, and one for cutting it into batches."""
        job, last_stop = next(self._jobs), len(self._on_samples)
        of_parts = [self._ticket(0, job, part, needs_core=True) for part in range(parts)]
        of_batches = self._ticket(last_stop, job, parts, needs_core=False)
        with self._lock:
            self._open.update([*of_parts, of_batches])
        return of_parts, of_batches

    def _ticket(self, stop: int, job: int, part: int, needs_core: bool) -> Ticket:
        return Ticket(self, self._place(stop, job, part), threading.Condition(self._lock), needs_core)

    def _place(self, stop: int, job: int, part: int) -> Place:
        """A lead is built up by one job in each round, so a peek runs the code for one job alone."""
        return Place(max(job - self._leads[stop], math.ceil(job / 2)), stop, job, part)

    def run_round(self) -> None:
        """Returns when no code runs, or will before the next round. All jobs of this round must have their tickets."""
        with self._lock:
            self._round += 1
            self._choose_next()
            while self._next_in_round() and not self._stopped.is_set():
                self._round_is_over.wait()

    def enter(self, ticket: Ticket, code: object) -> None:
        """Waits for the ticket's turn. Code with no stop ahead runs where the ticket stands."""
        with self._lock:
            if id(code) in self._on_samples[ticket.place.stop :]:
                self._move(ticket, self._on_samples.index(id(code), ticket.place.stop))
            self._free_core(ticket)
            self._waiting.add(ticket)
            self._choose_next()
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
            stop = ticket.place.stop
            has_passed = self._on_samples[stop : stop + 1] == [id(code)]
            if has_passed:
                self._move(ticket, stop + 1)
            self._choose_next()
            if not (has_passed and self._is_right_before_another(stop)):
                self.wait_for_core(ticket)

    def _is_right_before_another(self, stop: int) -> bool:
        """Waiting for a core between these two would hold the consumer up."""
        return stop + 1 < len(self._on_samples) and self._leads[stop] == self._leads[stop + 1] > 0

    def close(self, ticket: Ticket) -> None:
        with self._lock:
            self._open.discard(ticket)
            self._free_core(ticket)
            self._choose_next()

    def wait_for_core(self, ticket: Ticket) -> None:
        if not ticket.needs_core:
            return
        with self._lock:
            self._without_core.add(ticket)
            self._hand_out_cores()
            while not ticket.has_core and not self._stopped.is_set():
                ticket.woken.wait()

    def take_busy_seconds(self) -> dict[str, float]:
        """The time in turns since the last call, by the code's name."""
        with self._lock:
            taken, self._busy_seconds = self._busy_seconds, defaultdict(float)
        return taken

    def wake_all(self) -> None:
        with self._lock:
            self._round_is_over.notify_all()
            for ticket in self._waiting | self._without_core:
                ticket.woken.notify()

    def _move(self, ticket: Ticket, stop: int) -> None:
        ticket.place = self._place(stop, ticket.place.job, ticket.place.part)

    def _next_in_round(self) -> Ticket | None:
        first = min(self._open, key=attrgetter("place"), default=None)
        return first if first and first.place.round <= self._round else None

    def _choose_next(self) -> None:
        if self._running:
            return
        if (ticket := self._next_in_round()) is None:
            self._round_is_over.notify_all()
        elif ticket in self._waiting:
            self._waiting.remove(ticket)
            self._running, self._running_since = ticket, time.perf_counter()
            ticket.woken.notify()

    def _free_core(self, ticket: Ticket) -> None:
        if ticket.has_core:
            ticket.has_core = False
            self._free_cores += 1
            self._hand_out_cores()

    def _hand_out_cores(self) -> None:
        while self._free_cores and self._without_core:
            ticket = min(self._without_core, key=attrgetter("place.job", "place.part"))
            self._without_core.remove(ticket)
            self._free_cores -= 1
            ticket.has_core = True
            ticket.woken.notify()
