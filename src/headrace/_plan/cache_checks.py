"""Computes a few samples of a cache once more, as nothing else shows that users' code is random or has changed."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from headrace._core.columns import Columns
from headrace._core.errors import blaming_rows
from headrace._core.memory import HEAP, Array
from headrace._order.request import Request
from headrace._plan.nodes import Node
from headrace._sample_cache.checking import SpotChecks, differing_column
from headrace._sample_cache.store import Found, Store
from headrace._users_code.calling import turn_in_line
from headrace._users_code.generators import other_draws


class CodeChecks:
    """A failed check is no `RowError`, since `on_error` must not take it for one damaged record.

    Args:
        suspects: The user's code before the cache, for messages.
    """

    def __init__(self, suspects: str, computed: SpotChecks | None = None) -> None:
        self._suspects = suspects
        self._computed = computed or SpotChecks()
        self._stored = SpotChecks()
        self._checked_writers: set[str] = set()

    def for_loader(self) -> "CodeChecks":
        """Code that has repeated itself is trusted. What is stored is checked again, as the code's data may change."""
        return CodeChecks(self._suspects, self._computed)

    def fetch_repeatably(self, below: Node, request: Request) -> Columns:
        count = len(request.positions)
        alone = {row: _computed_alone(below, request, row) for row in self._computed.due(count)}
        columns = below.fetch(request)
        for row, first in alone.items():
            second = {name: column[row : row + 1] for name, column in columns.items()}
            if place := _where_they_differ(first, second, below, request, row):
                raise ValueError(
                    f"cache() would repeat one result of {self._suspects} in every epoch: {place} came out differently "
                    f"when it was computed twice. Cache before code that is random or depends on other samples. "
                    f"To keep the first results anyway, pass cache(check=False)."
                )
        self._computed.passed(count)
        return columns

    def require_as_stored(self, below: Node, request: Request, store: Store, found: Found) -> None:
        """Each writer is checked, as chains that started together may have filled one file."""
        if not found.writers:
            return
        foreign = np.concatenate(list(found.writers.values()))
        due = set(foreign[self._stored.due(len(foreign))].tolist())
        for writer, indices in found.writers.items():
            if writer not in self._checked_writers:
                due.add(int(indices[0]))
        for index in sorted(due):
            stored = store.read(found.starts[index : index + 1], None, (), HEAP)
            row = int(found.rows[index])
            if place := _where_they_differ(stored, _computed_alone(below, request, row), below, request, row):
                raise ValueError(
                    f"The cache {store} holds other samples than {self._suspects} gives now: {place} differs. "
                    f"If that code or its data has changed, or another dataset shares the folder, pass another "
                    f"version=. If it is random, cache before it, or keep the stored results with cache(check=False)."
                )
        self._stored.passed(len(foreign))
        self._checked_writers.update(found.writers)


def _where_they_differ(first: Columns, second: Columns, below: Node, request: Request, row: int) -> str | None:
    if (column := differing_column(first, second)) is None:
        return None
    origins = below.origins(request.rows(slice(row, row + 1)), None)
    return f"the column {column!r} of {origins[0]}"


def _computed_alone(below: Node, request: Request, row: int) -> Columns:
    rows = np.array([row])
    extra = request.rows(rows)._replace(slots=_other_slots(request, rows), stopwatch=None, ticket=None)
    with blaming_rows(rows), _taking_no_draws(request):
        return below.fetch(extra)


@contextmanager
def _taking_no_draws(request: Request) -> Iterator[None]:
    """Restoring a generator that another thread uses meanwhile would make that thread repeat its draws."""
    if request.ticket:
        with turn_in_line(request, None, "the check of cache()"), other_draws():
            yield
    elif threading.current_thread() is threading.main_thread():
        with other_draws():
            yield
    else:
        yield


def _other_slots(request: Request, rows: Array) -> Array:
    """They give the same records other keys, or code that is seeded by its position would seem to repeat itself."""
    return np.ones_like(rows) if request.slots is None else request.slots[rows] + 1
