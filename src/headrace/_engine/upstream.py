"""Runs the chain before a filter, a pack or a bucket with no index, and hands its samples over in chunks."""

import weakref
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from headrace._core.columns import columns_from
from headrace._core.memory import HEAP
from headrace._engine.accounts import Accounts
from headrace._engine.position import NEVER_A_PEEK, ONLY_A_PEEK, Run
from headrace._engine.producer import Produced
from headrace._engine.recovery import origins_at
from headrace._order.request import Cancelled
from headrace._order.schedule import Cursor, Schedule
from headrace._plan.nodes import Node
from headrace._plan.plan import Plan
from headrace._plan.unindexed import counting_mark
from headrace._sources.chunks import Chunk, FindOrigins, Stretch, no_origins
from headrace._sources.reading import Bookmark
from headrace._sources.tape import Item, Mark

if TYPE_CHECKING:
    from headrace._engine.runner import Runner


class Upstream:
    """For one reading of the stream. A mark holds the number of samples read, followed by the inner stream's mark.

    Args:
        is_a_look: Whether the items of a generator must stay unspent.
    """

    def __init__(self, new_runner: Callable[[Plan], "Runner"], seed: int, accounts: Accounts, is_a_look: bool) -> None:
        self._new_runner = new_runner
        self._seed = seed
        self._accounts = accounts
        self._peek_steps = ONLY_A_PEEK if is_a_look else NEVER_A_PEEK
        self._runners: weakref.WeakSet[Runner] = weakref.WeakSet()
        self._is_stopped = False

    def chunks(self, plan: Plan, epoch: int, mark: Mark) -> Iterator[Chunk]:
        first = mark[0] if mark else 0
        inner_mark = mark[1:]
        bookmarks = [Bookmark(epoch, first, inner_mark)] if inner_mark else []
        run = Run.at(Schedule(plan.root.length, 1, "short"), Cursor(epoch, first), self._peek_steps)
        runner = self._new_runner(plan)
        self._runners.add(runner)
        iteration = runner.start(run, self._seed, bookmarks)
        try:
            while run.delivered != run.steps:
                if self._is_stopped:
                    raise Cancelled
                produced = iteration.next()
                if produced.steps:
                    chunk = self._chunk_of(produced, plan, epoch, first + run.delivered)
                    run.delivered += produced.steps
                    yield from self._counting_damage(chunk, produced) if produced.replaced else (chunk,)
                produced.raise_failure()
                if produced.has_ended:
                    return
        finally:
            iteration.stop()

    def _chunk_of(self, produced: Produced, plan: Plan, epoch: int, position: int) -> Chunk:
        columns = produced.columns
        if columns is None:  # Worker processes send single samples.
            columns = columns_from(produced.batches, HEAP, plan.root.features, partial(_holds_objects, plan))
        inner_mark_at: Callable[[int], Mark] = _no_mark
        origins_of: Callable[[int], FindOrigins | None] = no_origins
        if plan.stream is None:
            origins_of = partial(_origins_in_chain, plan.root, self._seed, epoch, position)
        elif plan.stream.depth:
            inner = _without_columns(produced.last_items)
            inner_mark_at, origins_of = inner.mark_at, inner.origins_at
        return Chunk(columns, np.arange(produced.steps), partial(counting_mark, position, inner_mark_at), origins_of)

    def _counting_damage(self, chunk: Chunk, produced: Produced) -> Iterator[Chunk]:
        """One damaged record too many is an error, which must come after the samples before that record."""
        start = 0
        for step in sorted(produced.replaced):
            if step >= produced.steps:
                break
            if step > start:
                yield chunk.between(start, step)
            self._accounts.count_damage(produced.replaced[step])
            start = step
        yield chunk.between(start)

    def stop(self) -> None:
        self._is_stopped = True
        for runner in list(self._runners):
            runner.stop()


def _holds_objects(plan: Plan, name: str) -> bool:
    if feature := plan.root.features.get(name):
        return bool(feature.dtype == "object")
    return bool(plan.stream and plan.stream.holds_objects(name))


def _without_columns(items: Sequence[Item]) -> Stretch:
    assert isinstance(items, Stretch)
    return items.without_columns()


def _no_mark(index: int) -> Mark:
    return ()


def _origins_in_chain(root: Node, seed: int, epoch: int, first_position: int, index: int) -> FindOrigins:
    return partial(origins_at, root, seed, epoch, first_position + index)
