"""A chunk of rows to produce, with all that its content may depend on."""

import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from headrace._core.memory import HEAP, Array, Memory
from headrace._order.foresight import Foresight
from headrace._order.keys import Purpose, fold, key_of

_FIRST_CYCLE = np.zeros(1, np.int64)


class Cancelled(BaseException):
    """Nobody waits for this chunk any more."""


class Request(NamedTuple):
    """Travels from the end of a chain to its sources. `epochs` and `cycles` may hold one value for all."""

    seed: int
    epochs: Array
    final_positions: Array
    """Each row's final position in its epoch, which keys its random ops."""
    positions: Array
    """Each row's position in the node that is being asked. Order nodes rewrite it; sources see record ids."""
    cycles: Array = _FIRST_CYCLE
    """Which round of the `repeat`s further down the chain each row belongs to."""
    memory: Memory = HEAP
    stopped: threading.Event | None = None
    supplied: Sequence[Any] = ()
    """The items that a stream has read for these rows."""
    foresight: Foresight | None = None
    """Only when reading ahead."""
    slots: Array | None = None
    """Each row's place within its episode, pack or bucket."""
    damaged: tuple[int, ...] = ()
    """For one episode, pack or bucket: the positions of the members that it must do without."""
    stopwatch: Any = None
    """Of the task, if the plan is timed."""
    worker_seeds: Any = None
    """The `WorkerSeeds`, in a worker process, where nothing else draws from global generators meanwhile."""
    ticket: Any = None
    """The task's `Ticket`, if users' code takes turns."""
    gpu: Any = None
    """The job's `GpuJob`, if the plan stages images."""
    views: Any = None
    """Within a zip of views: the columns that have been rendered for its branches."""
    originals: Array | None = None
    """For ops on a batch after `repeat_each`: a number for each row, which copies share. Empty if that is unknown."""

    @property
    def is_for_loader(self) -> bool:
        """Otherwise it is a look at a few samples, with no real seed or epoch."""
        return self.stopped is not None or self.worker_seeds is not None

    def rows(self, rows: slice | Array) -> "Request":
        """A request for some of these rows."""
        return self._replace(
            epochs=self.epochs if len(self.epochs) == 1 else self.epochs[rows],
            final_positions=self.final_positions[rows],
            positions=self.positions[rows],
            cycles=self.cycles if len(self.cycles) == 1 else self.cycles[rows],
            slots=None if self.slots is None else self.slots[rows],
            memory=self.memory.private(),
        )

    def at(self, positions: Array) -> "Request":
        return self._replace(positions=positions)

    def keys(self, purpose: Purpose, ordinal: int) -> Array:
        """A key for each row that depends on its final position, and on nothing about the machinery."""
        keys = fold(fold(key_of(purpose, self.seed, ordinal), self.epochs), self.final_positions)
        return keys if self.slots is None else fold(keys, self.slots)

    def order_keys(self, purpose: Purpose, ordinal: int, seed: int | None = None, varies: bool = True) -> Array:
        """A key for each round through an order's input. `seed` replaces the loader's."""
        keys = key_of(purpose, self.seed if seed is None else seed, ordinal)
        return fold(fold(keys, self.epochs), self.cycles) if varies else keys

    def raise_if_stopped(self) -> None:
        """For loops over users' functions, which may take arbitrarily long."""
        if self.stopped is not None and self.stopped.is_set():
            raise Cancelled


def request_for(positions: Array, seed: int = 0, epoch: int = 0) -> Request:
    return Request(seed, np.array([epoch]), positions, positions)
