"""What processes and Ray share: a task is a pure function of its positions, so one that is lost is just sent again."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from headrace._core.memory import Allocate, Array
from headrace._engine.backends.messages import Result, Task
from headrace._engine.meter import Laps
from headrace._engine.producer import Produced
from headrace._order.request import Request
from headrace._order.schedule import Rows

if TYPE_CHECKING:  # It needs cloudpickle, which only the extras bring.
    from headrace._engine.backends.task import Work

POLL_SECONDS = 0.05
_ATTEMPTS = 2
_FRUITLESS_SEARCHES = 2
_MOST_FATAL_ROWS = 16


class WorkerDied(Exception):
    """Says how."""


class WorkerBackend(ABC):
    """It belongs to one loader, and lasts from one iteration to the next."""

    shares_downloads = True
    """Whether its workers use this machine's cache folder."""

    def __init__(self, work: "Work") -> None:
        self._work = work
        self.shares_state = False
        """Whether a script can change what its workers' code reads, as through a mapped file or a `Manager`."""

    def _parcel(self) -> list[Array]:
        return self._work.parcel(self._note_sharing)

    def _note_sharing(self) -> None:
        self.shares_state = True

    @abstractmethod
    def open(self) -> None:
        """Called before each iteration."""

    @abstractmethod
    def cores(self) -> int: ...

    @abstractmethod
    def capacity(self) -> int:
        """How many tasks should be under way now."""

    @abstractmethod
    def _call(self, task: Task, stopped: threading.Event, allocate: Allocate) -> Result:
        """Raises `WorkerDied`, or `Cancelled` once `stopped` is set."""

    @abstractmethod
    def close(self) -> None:
        """It can be opened again."""

    def produce(self, request: Request, rows: Rows, allocate: Allocate) -> tuple[Produced, Laps]:
        assert request.stopped is not None
        items = [item._replace(structure=None) for item in request.supplied]
        task = Task(request.seed, rows, items)
        call = partial(self._call, stopped=request.stopped, allocate=allocate)
        fruitless_searches = 0
        while isinstance(outcome := _tried(call, task), WorkerDied):
            if _death_at(slice(0), call, task):
                raise RuntimeError(f"The workers die before they compute anything ({outcome}).")
            row = _suspect(call, task)
            if death := _death_at(slice(row, row + 1), call, task):
                fatal = request.rows(slice(row, row + 1))
                where = (int(fatal.epochs[0]), int(fatal.final_positions[0]))
                task = task._replace(fatal={**task.fatal, where: str(death)})
            else:
                fruitless_searches += 1
            if fruitless_searches == _FRUITLESS_SEARCHES or len(task.fatal) > _MOST_FATAL_ROWS:
                first, last = rows.final_positions[[0, -1]]
                raise RuntimeError(
                    f"Positions {first:,} to {last:,} kill their worker again and again ({outcome}), though not "
                    f"because of one record. It may run out of memory, or crash in a function on batches."
                )
        return outcome.restored(), outcome.laps


def _tried(call: Callable[[Task], Result], task: Task, attempts: int = _ATTEMPTS) -> Result | WorkerDied:
    try:
        return call(task)
    except WorkerDied as death:
        if attempts > 1:
            return _tried(call, task, attempts - 1)
        return death.with_traceback(None)


def _death_at(rows: slice, call: Callable[[Task], Result], task: Task, attempts: int = _ATTEMPTS) -> WorkerDied | None:
    """Computes only these rows of the task, to see whether a worker survives them."""
    outcome = _tried(call, task._replace(probe=rows), attempts)
    return outcome if isinstance(outcome, WorkerDied) else None


def _suspect(call: Callable[[Task], Result], task: Task) -> int:
    """The first row that kills, if one does. Each death costs a new worker, so it halves."""
    start, end = 0, len(task.rows.final_positions)
    while end - start > 1:
        middle = (start + end) // 2
        if _death_at(slice(start, middle), call, task, attempts=1):
            end = middle
        else:
            start = middle
    return start
