"""Consecutive steps, from their request to their batches."""

import threading
import time
from itertools import pairwise
from queue import SimpleQueue

from headrace._core.memory import Array
from headrace._engine.backends.backend import WorkerBackend
from headrace._engine.meter import BATCHING, SHIPPING, Effort, Stopwatch, TimedStage
from headrace._engine.producer import Produced, Producer
from headrace._engine.recovery import Fetched
from headrace._engine.shared_rows import BatchMemory
from headrace._engine.sizing import CostModel, JobSize
from headrace._order.request import Cancelled, Request
from headrace._order.schedule import Rows
from headrace._users_code.floor import FLOOR
from headrace._users_code.line import Line, Ticket


class Job:
    """Each of its parts walks the plan in one thread. The thread that ends the last part cuts the batches."""

    def __init__(
        self,
        producer: Producer,
        costs: CostModel,
        request: Request,
        valid: Array | None,
        size: JobSize,
        line: Line | None = None,
    ) -> None:
        self._producer, self._costs, self._request, self._valid = producer, costs, request, valid
        self._rows = len(request.final_positions)
        self._weight = size.weight
        self.steps = size.steps
        # A worker process gets the whole job, so that functions on whole batches run there too.
        parts = 1 if producer.backend else min(size.parts, self._rows)
        edges = [self._rows * part // parts for part in range(parts + 1)]
        self.parts = [slice(start, stop) for start, stop in pairwise(edges)]
        self.shares_loops = size.width > 0 and not producer.backend
        self.width = max(parts, size.width) if self.shares_loops else parts
        """How many threads it can keep busy."""

        self._lock = threading.Lock()
        self._fetched: dict[int, Fetched] = {}
        """By the part's first row."""
        self._effort = Effort()
        self._result: SimpleQueue[Produced] = SimpleQueue()
        self._tickets: dict[int, Ticket] = {}
        if line:
            of_parts, of_batches = line.tickets(parts)
            self._tickets = {part.start: ticket for part, ticket in zip(self.parts, of_parts, strict=True)}
            self._request = request._replace(ticket=of_batches)

    def wait(self) -> Produced:
        return FLOOR.lend_during(self._result.get)

    def _put(self, produced: Produced) -> None:
        if self._producer.early and (produced.failure is not None or produced.replaced or produced.has_read_files):
            self._producer.early.note_trouble()
        self._result.put(produced)

    def run(self, part: slice) -> None:
        early = self._producer.early
        if early and early.is_early:
            with early.task(self._producer.stamped_root, self._request.rows(part)):
                self._run(part)
        else:
            self._run(part)

    def _run(self, part: slice) -> None:
        if self._producer.backend:
            self._run_on_backend(self._producer.backend)
        elif self._weight or self._tickets:  # Only a stopwatch leaves the wait for a turn out of the costs.
            self._run_timed(part)
        else:
            self._run_untimed()

    def _run_timed(self, part: slice) -> None:
        ticket = self._tickets.get(part.start)
        if ticket:
            ticket.begin()
        stopwatch = Stopwatch(self._weight)
        fetched = self._producer.fetch(self._request_for(part)._replace(stopwatch=stopwatch, ticket=ticket))
        if ticket:
            ticket.hand_back()

        with self._lock:
            self._fetched[part.start] = fetched
            if len(self._fetched) < len(self.parts):
                self._account_for(stopwatch, rows=0, steps=0)
                return
        produced = self._finish([self._fetched.pop(part.start) for part in self.parts], stopwatch)
        self._account_for(stopwatch, self._rows, produced.steps)
        self._hand_in(produced, self._effort)

    def _request_for(self, part: slice) -> Request:
        memory = self._request.memory
        if len(self.parts) > 1 and isinstance(memory, BatchMemory):
            return self._request.rows(part)._replace(memory=memory.part(part))
        return self._request

    def _finish(self, parts: list[Fetched], stopwatch: Stopwatch) -> Produced:
        ticket = self._request.ticket
        if ticket is None:
            return self._producer.finish(self._request, self._valid, parts)
        produced = self._producer.finish(self._request._replace(stopwatch=stopwatch), self._valid, parts)
        ticket.hand_back()
        return produced

    def _run_untimed(self) -> None:
        cpu_before, wall_before = time.thread_time(), time.perf_counter()
        fetched = self._producer.fetch(self._request)
        produced = self._producer.finish(self._request, self._valid, [fetched])
        self._hand_in(produced, Effort(time.thread_time() - cpu_before, time.perf_counter() - wall_before))

    def _hand_in(self, produced: Produced, effort: Effort) -> None:
        self._costs.record(self._rows, effort, produced.size)
        if self._request.gpu:
            self._request.gpu.account_for(produced.steps, effort.cpu, effort.wall)
        self._put(produced)

    def _run_on_backend(self, backend: WorkerBackend) -> None:
        stopwatch, request = Stopwatch(), self._request
        try:
            rows = Rows(request.epochs, request.final_positions, self._valid)
            produced, laps = backend.produce(request, rows, self._producer.allocate_batches)
        except Cancelled:
            return self._put(Produced(failure=Cancelled()))
        except BaseException as failure:
            return self._put(Produced(failure=failure))
        self._producer.hand_over(produced, request)
        stopwatch.absorb(laps)
        self._costs.record(self._rows, stopwatch.effort(), produced.size)
        self._account_for(stopwatch, self._rows, produced.steps, SHIPPING)
        self._put(produced)

    def _account_for(self, stopwatch: Stopwatch, rows: int, steps: int, stage: TimedStage = BATCHING) -> None:
        stopwatch.finish(stage, rows)
        self._effort = self._effort.plus(stopwatch.effort())
        if self._producer.record and self._weight:
            self._producer.record(stopwatch, steps)
