"""The start of the next epoch, which is computed while the training loop finishes this one."""

import os
from typing import Any, NamedTuple

from headrace._engine.early_work import EarlyWork
from headrace._engine.position import Run
from headrace._engine.workers import Executor, Workers
from headrace._order.schedule import Cursor, Schedule
from headrace._plan.nodes import Apply, Node, Read
from headrace._plan.plan import Plan
from headrace._plan.transform import Transform
from headrace._plan.unindexed import UnindexedStream
from headrace._plan.users_code import on_batches, on_samples, takes_turns_here
from headrace._sources.arrays import ArraySource
from headrace._sources.sequence import SequenceSource
from headrace._users_code.known_safe import is_safe_sequence
from headrace._users_code.watching import visible_state


class Terms(NamedTuple):
    """All that decides an iteration's batches, apart from the plan and the data."""

    schedule: Schedule
    start: Cursor
    seed: int
    placement: Any

    @classmethod
    def of(cls, run: Run, seed: int, placement: Any) -> "Terms":
        return cls(run.schedule, run.start, seed, placement)


def allows_head_start(plan: Plan, has_processes: bool) -> bool:
    """Whether every change that a script might make between epochs is either noticed, or of no effect."""
    if plan.stream and not plan.stream.rests_on_index:  # Starting a pass over an iterable has side effects.
        return False
    if takes_turns_here(plan, has_processes):  # A script may reseed such code.
        return False
    nodes = [node for part in _plans_in(plan) for node in part.root.walk()]
    if not has_processes:
        return not any(map(_hides_changes, nodes))
    has_users_code = any(on_samples(part) or on_batches(part) for part in _plans_in(plan))
    # To stamp the files of `ReadFile`, this process would work their paths out with the workers' code.
    return not (has_users_code and any(map(_reads_files, nodes)))


def _plans_in(plan: Plan) -> list[Plan]:
    """Itself, and those before its filters, packs and buckets."""
    return [plan, *_plans_in(plan.stream.upstream_plan)] if isinstance(plan.stream, UnindexedStream) else [plan]


def _reads_files(node: Node) -> bool:
    return isinstance(node, Apply) and isinstance(node.stage, Transform) and node.stage.reads_files


def _hides_changes(node: Node) -> bool:
    """Stamps see neither into Python objects, nor into the files behind a data set of torchvision's."""
    if not (isinstance(node, Read) and isinstance(node.source, ArraySource | SequenceSource)):
        return False
    if isinstance(node.source, SequenceSource) and node.source.is_users_code:
        return is_safe_sequence(node.source.items)
    return any(feature.dtype is None or feature.dtype == "object" for feature in node.features.values())


def watched_code(plan: Plan, has_processes: bool) -> list[object]:
    """The user's objects that run in this process. Worker processes have copies of theirs."""
    plans = _plans_in(plan)
    if has_processes:
        plans.pop()  # They run the chain up to the first filter, pack or bucket.
    return [code.owner for part in plans for code in (*on_samples(part), *on_batches(part))]


class HeadStart:
    """No thread refers to it, so it stops its executor when its loader is dropped.

    Args:
        code_state: What `visible_state` gave for `code` before any of the work began.
    """

    def __init__(
        self, executor: Executor, plan: Plan, terms: Terms, early: EarlyWork, code: list[object], code_state: list[Any]
    ) -> None:
        self.executor = executor
        self._plan = plan
        self._terms = terms
        self._early = early
        self._code = code
        self._code_state = code_state
        self._process = os.getpid()
        self._is_settled = False

    def has(self, workers: Workers) -> bool:
        return self.executor.workers is workers

    def accept(self, plan: Plan, terms: Terms) -> bool:
        """Whether its executor gives the batches that a new one would. If not, the executor is stopped."""
        is_alive = os.getpid() == self._process and not self.executor.workers.stopped.is_set()
        is_foreseen = is_alive and plan is self._plan and terms == self._terms
        has_users_code = bool(watched_code(plan, has_processes=False))
        if is_foreseen and visible_state(self._code) == self._code_state and self._early.accept(has_users_code):
            self._is_settled = True
            return True
        self.discard()
        return False

    def discard(self) -> None:
        if not self._is_settled:
            self._is_settled = self._early.is_void = True
            self.executor.stop()

    def __del__(self) -> None:
        self.discard()
