"""A task and its result. Every loader imports these, so they must need no extra."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from headrace._engine.meter import Laps
from headrace._engine.producer import Produced
from headrace._order.schedule import Rows
from headrace._sources.tape import Item


class Task(NamedTuple):
    seed: int
    rows: Rows
    supplied: Sequence[Item]
    fatal: Mapping[tuple[int, int], str] = {}
    """The epochs and positions that kill a worker, and how."""
    probe: slice | None = None
    """If set, these rows are only computed, to see whether the worker survives that."""


class Result(NamedTuple):
    produced: Produced
    """Its batches are dicts of NumPy values."""
    laps: Laps
    causes: list[BaseException | None]
    """Of its errors, since pickling drops those."""

    def restored(self) -> Produced:
        for error, cause in zip(errors_of(self.produced), self.causes, strict=True):
            error.__cause__ = cause
        return self.produced


def errors_of(produced: Produced) -> list[BaseException]:
    found: list[BaseException] = [error for errors in produced.replaced.values() for error in errors]
    if produced.failure is not None:
        found.append(produced.failure)
    return found
