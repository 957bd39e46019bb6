"""The node of `cache`. It stores by record, so the order above and below it stays free."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from headrace._core.columns import Columns, in_groups
from headrace._core.errors import Origin, blaming_rows
from headrace._core.memory import Array, Memory
from headrace._core.schema import Schema
from headrace._order.keys import fold
from headrace._order.request import Request
from headrace._plan.cache_checks import CodeChecks
from headrace._plan.nodes import Node
from headrace._plan.stages import Wanted
from headrace._sample_cache.store import Store


@dataclass(eq=False)
class Cache(Node):
    below: Node
    store: Store = field(repr=False)
    version: str | None
    checks: CodeChecks | None = field(default=None, repr=False)
    wanted: Wanted = None
    lent: frozenset[str] = frozenset()
    """The columns that may be read-only views of the store."""
    identity: object = field(default_factory=object, repr=False)
    """The copies that the passes make of one `cache()` share it."""

    def __post_init__(self) -> None:
        self.inputs, self.length, self.classes = (self.below,), self.below.length, self.below.classes
        self.schema = None if self.below.schema is None else self._only_wanted(self.below.schema)

    @property
    def features(self) -> Schema:
        return self._only_wanted(self.below.features)

    def _only_wanted(self, columns: Any) -> Any:
        return {name: column for name, column in columns.items() if self.wanted is None or name in self.wanted}

    def fetch(self, request: Request) -> Columns:
        if self.wanted is not None and not self.wanted:
            return {}
        store = self.store.successor or self.store
        self.store = store
        ids = self.below.records(request)
        starts = store.starts[ids]
        if starts.min() > 0:
            return store.read(starts, self.wanted, self.lent, request.memory)

        stamps = np.zeros_like(ids)
        if store.outlives_sources:
            # Taken before any file is read, so that a change in between makes the record stale, and not wrong.
            unknown = np.flatnonzero(starts == 0)
            with blaming_rows(unknown):
                stamps[unknown] = fold(self.below.stamps(request.rows(unknown)), ids[unknown])
                self._look_up(store, request.rows(unknown), ids[unknown], stamps[unknown])
            starts[unknown] = store.starts[ids[unknown]]

        def fetch_rows(are_stored: int, rows: Array | slice, part: Request) -> Columns:
            if are_stored:
                return store.read(starts[rows], self.wanted, self.lent, part.memory)
            # Whole images, which only a crop is taken from, should not get a place in the batch's memory.
            asked = part._replace(memory=Memory(part.memory.scratch)) if self.lent else part
            columns = self.checks.fetch_repeatably(self.below, asked) if self.checks else self.below.fetch(asked)
            store.add(ids[rows], stamps[rows], columns, part.memory)
            return self._only_wanted(columns)

        are_stored = starts > 0
        if (are_stored == are_stored[0]).all():
            return fetch_rows(are_stored[0], slice(None), request)
        return in_groups(are_stored, lambda group, rows: fetch_rows(group, rows, request.rows(rows)), request.memory)

    def _look_up(self, store: Store, request: Request, ids: Array, stamps: Array) -> None:
        found = store.find(ids, stamps, for_crops=bool(self.lent))
        if self.checks:
            self.checks.require_as_stored(self.below, request, store, found)
        store.starts[ids[found.rows]] = found.starts  # Only now, or other threads would read them unchecked.

    def start_downloads(self, request: Request, fits: bool) -> None:
        is_stored = self.store.lists(self.below.records(request))
        other_rows = np.flatnonzero(~is_stored)
        if len(other_rows):
            self.below.start_downloads(request.rows(other_rows), fits)

    def origins(self, request: Request, column: str | None) -> list[Origin]:
        return self.below.origins(request, column)

    def over(self, inputs: Sequence[Node]) -> Node:
        return replace(self, below=inputs[0])

    def pruned(self, wanted: Wanted) -> Node:
        """Records are stored whole, so that loaders of different columns share them."""
        checks = self.checks and self.checks.for_loader()
        return replace(self, below=self.below.pruned(None), store=self.store.for_loader(), checks=checks, wanted=wanted)

    def lending(self, names: frozenset[str]) -> "Cache":
        return replace(self, lent=frozenset(name for name in names if name in self.features or self.schema is None))

    def __str__(self) -> str:
        return "cache"
