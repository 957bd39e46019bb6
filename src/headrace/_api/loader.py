"""`Loader`: a dataset with a position. Its `Runner` computes the batches."""

import copy
from collections import deque
from collections.abc import Generator, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

from headrace._api.safeguards.guard import Safeguards
from headrace._api.sampler import Sampler
from headrace._core.callers import is_for_own_use
from headrace._core.errors import whole_number
from headrace._engine.iteration import Iteration
from headrace._engine.meter import Meter
from headrace._engine.one_pass import schedule_of
from headrace._engine.options import Options
from headrace._engine.position import ONLY_A_PEEK, Position, Run
from headrace._engine.producer import VALID, Output
from headrace._engine.runner import Runner
from headrace._engine.state import chain_for_state, decode_state, encode_state
from headrace._engine.target import Target
from headrace._frameworks import lightning
from headrace._frameworks.ranks import rank_for
from headrace._order.schedule import Cursor, Schedule
from headrace._plan.explain import explain
from headrace._plan.plan import Plan
from headrace._sources.reading import Bookmark
from headrace._sources.tape import USED_UP, Item

if TYPE_CHECKING:
    from headrace._api.dataset import Dataset
    from headrace._diagnosis.report import Report
    from headrace._engine.backends.backend import WorkerBackend
    from headrace._plan.nodes import Node

# A trainer that reads ahead asks for the state of some steps ago.
_KEPT_BOOKMARKS = 64


class Loader:
    """Iterates over a dataset, one epoch at a time. A dataset's `to_numpy`, `to_torch` and `to_jax` make one."""

    batch_sampler = None
    """Lightning reads this from anything that has a `sampler`."""
    _has_next_epoch = True
    """False if nothing could iterate it a second time."""
    _stored_name = "Loader"

    def __init__(self, dataset: "Dataset", options: Options, target: Target) -> None:
        self._dataset = dataset
        self._options = options
        self._seed = options.seed
        self._output = Output(options.columns, target, options.masks)
        self._device_work = target.device_work
        """What the plan leaves to the device."""
        self._runner = Runner(self._lowered(), options, self._output)
        self._position = Position(options.epoch)
        self._bookmarks: deque[Bookmark] = deque(maxlen=_KEPT_BOOKMARKS)
        self._safeguards = None if is_for_own_use() else Safeguards(self._plan, options)
        _require_fitting_options(self._plan, options)

    @property
    def _plan(self) -> Plan:
        return self._runner.plan

    @property
    def _meter(self) -> Meter:
        return self._runner.accounts.meter

    @property
    def _backends(self) -> "dict[Node, WorkerBackend]":
        return self._runner.accounts.backends

    def _make_plan(self) -> None:
        self._device_work = self._output.target.device_work
        self._runner.take_plan(self._lowered())

    def _lowered(self) -> Plan:
        options, target = self._options, self._output.target
        wanted = [name for name in options.names if not (options.masks and name == VALID)]
        if target.calls_function:  # It may use any column.
            wanted = []
        return Plan(self._dataset._node, self._dataset._batching, wanted, target.device_work)

    @property
    def dataset(self) -> "Dataset":
        """The chain before `batch`, so that its `len` counts samples, as in PyTorch."""
        return self._dataset._unbatched()

    @property
    def batch_size(self) -> int | None:
        """For one rank. None if the dataset is not batched."""
        stream, batching = self._plan.stream, self._plan.batching
        if stream and stream.batched:
            return getattr(stream.iterable, "batch_size", None)
        return batching.size if batching and not batching.is_nested else None

    @property
    def sampler(self) -> Sampler:
        return Sampler(self)

    def __len__(self) -> int:
        """The steps in a whole epoch."""
        if (steps := self._steps()) is None:
            raise TypeError("This loader is endless, or its iterable has no len(). Pass steps_per_epoch.")
        return steps

    def __bool__(self) -> bool:
        return self._steps() != 0

    def _steps(self, start: Cursor | None = None) -> int | None:
        """Those of a whole epoch, or those that follow `start`."""
        schedule = self._schedule()
        if stream := self._plan.stream:
            schedule = replace(schedule, length=stream.length)
        return schedule.steps_left(start or Cursor(0))

    def _next_start(self) -> Cursor:
        return self._position.next_start(self._schedule())

    def _next_schedule(self) -> Schedule:
        return self._schedule().starting_at(self._next_start())

    def __iter__(self) -> Iterator[Any]:
        """Nothing starts, and no position is taken, before the first `next`."""
        schedule = self._schedule(to_iterate=True)
        if self._safeguards:
            self._safeguards.require_steps(schedule)
        return self._iterate()

    def _iterate(self, peek_steps: int = 1) -> Generator[Any, None, None]:
        position, safeguards = self._position, self._safeguards
        tally = self._runner.accounts.tally
        receives = self._output.target.receives
        schedule = self._schedule(to_iterate=True)
        run = position.begin(schedule, peek_steps)
        if safeguards:
            safeguards.on_begin(run, position, self._seed)
        pacer = self._meter.begin()
        iteration = self._start(schedule, run)
        no_longer_a_peek = run.commits_at
        try:
            while run.delivered != run.steps:
                pacer.asks()
                produced = iteration.next()
                pacer.gets(len(produced.batches))
                if not run.delivered and safeguards:
                    safeguards.on_first_batch(run, self._seed)
                tally.threads = iteration.workers.started
                # Light batches come by the ten thousand a second, so this loop makes no call that it can do without.
                for step in range(len(produced.batches)):
                    if step in produced.replaced:
                        tally.count_damage(produced.replaced[step])
                    if receives:
                        produced.batches[0] = produced.batches[0]()
                    tally.batches += 1
                    run.delivered += 1
                    if produced.last_items:
                        self._note_bookmark(run, produced.last_items[step])
                    position.latest = run
                    if run.delivered == no_longer_a_peek:
                        if safeguards:
                            safeguards.on_commit(run, self._seed)
                        position.commit(run)
                    yield produced.batches.popleft()
                produced.raise_failure()
                if produced.has_ended:
                    yield from self._after_end_of_stream(run)
                    return
            pacer.ends()
            iteration.finish()
        finally:
            iteration.stop()
            if run.delivered >= no_longer_a_peek and run.schedule.steps_per_epoch is None:
                self._runner.drop_tape()
            if safeguards and run.delivered == run.steps:  # Trainers often never ask for a batch past the last.
                safeguards.on_whole_epoch(run)

    def _start(self, schedule: Schedule, run: Run) -> Iteration:
        target = self._output.target
        target.open(self._plan, run.schedule)
        while target.device_work != self._device_work:  # The device can do less than the plan left to it.
            self._make_plan()
            target.open(self._plan, run.schedule)
        leads_on = self._has_next_epoch and run.peek_steps != ONLY_A_PEEK and run.steps != 0
        following = self._position.foresee(schedule, run) if leads_on else None
        return self._runner.start(run, self._seed, self._bookmarks, following)

    def _note_bookmark(self, run: Run, item: Item) -> None:
        if item.mark:
            epoch, _ = run.schedule.on_stream(run.start)
            self._bookmarks.append(Bookmark(epoch, item.first_row + 1, item.mark))

    def _after_end_of_stream(self, run: Run) -> Iterator[Any]:
        if run.steps is not None:
            raise RuntimeError(f"The iterable ended after {run.delivered} of this epoch's {run.steps} steps.")
        if self._safeguards and run.delivered:
            self._safeguards.on_whole_epoch(run)
        elif self._safeguards and not run.start.delivered:
            self._safeguards.refuse_empty_epoch(run.schedule)
        if run.peek_steps != ONLY_A_PEEK:
            self._position.commit(run)
        if run.start.delivered and not run.delivered and not run.was_asked_for and run.peek_steps != ONLY_A_PEEK:
            yield from self._iterate(run.peek_steps)  # The state was saved at the end of its epoch.

    def state_dict(self) -> dict[str, Any]:
        """Where delivery stopped, as a small JSON-able dict that is the same on every rank."""
        schedule, run = self._schedule(), self._position.latest
        cursor = self._position.stopped(schedule)
        if run and (untrained := lightning.batches_fetched_ahead()):
            cursor = run.schedule.after(run.start, max(run.delivered - untrained, 0))
        return encode_state(self._plan, schedule, self._seed, cursor, self._bookmarks)

    def _state_after(self, run: Run | None, steps: int) -> dict[str, Any]:
        schedule = self._schedule()
        cursor = self._position.after(schedule, run, steps)
        return encode_state(self._plan, schedule, self._seed, cursor, self._bookmarks)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next iteration go on from there, with the state's seed. Batch size and ranks may differ."""
        schedule = self._schedule()
        seed, cursor, bookmarks = decode_state(self._plan, schedule, state)
        if self._options.remainder is not None:  # Only the default has changed since the first release.
            cursor = cursor._replace(wraps=False)
        if steps := self._steps():
            lightning.recount_batches(steps, self._steps(cursor) or 0)
        self._position.restore(cursor)
        if self._safeguards:
            self._safeguards.on_restore()
        self._bookmarks = deque(bookmarks, _KEPT_BOOKMARKS)
        chain = chain_for_state(self._dataset._node, self._schedule(), cursor, state)
        if chain is not self._dataset._node:
            self._dataset = self._dataset._with_chain(chain)
            self._make_plan()
            self._runner.drop_tape()
        if seed != self._seed:
            self._seed = seed
            self._runner.drop_tape()

    def set_epoch(self, epoch: int) -> None:
        """Chooses the next iteration's epoch. A position restored within that epoch is kept."""
        self._position.set_epoch(self._schedule(), whole_number("epoch", epoch))

    def seek(self, step: int) -> None:
        """Makes the next iteration begin at this step of the current epoch. Steps past its end carry over."""
        self._position.seek(self._schedule(), whole_number("step", step))

    def report(self) -> "Report":
        """Who has waited for whom so far, where the time went, and what a change would gain."""
        from headrace._diagnosis.report import report_of

        backend = next(iter(self._backends.values()), None)
        tally, threads = self._runner.accounts.tally, self._runner.threads
        return report_of(tally, self._meter.snapshot(), self._plan.root, self._options, threads, backend)

    def explain(self) -> str:
        """The plan that this loader runs, and what the GPU's kernels have done of it so far."""
        from headrace._diagnosis.report import gpu_summary

        plan = explain(self._lowered(), self._output.target.decode)
        return "\n".join([plan, *gpu_summary(self._meter.snapshot().total)])

    @contextmanager
    def _on_trial(self) -> Iterator[None]:
        """What is iterated meanwhile leaves no trace in the position or the report."""
        if self._plan.stream and self._plan.stream.is_used_up_by_reading:
            raise ValueError(f"diagnose would take batches that training needs. {USED_UP}")
        kept = self._position, self._bookmarks, self._safeguards
        self._position = copy.copy(self._position)
        self._bookmarks = self._bookmarks.copy()
        self._safeguards = None
        try:
            with self._runner.on_trial():
                yield
        finally:
            self._position, self._bookmarks, self._safeguards = kept

    def close(self) -> None:
        """Stops any iteration and worker process, and frees idle memory. Delivered batches stay valid."""
        self._runner.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<headrace.Loader of {self._plan.description}>"

    def _schedule(self, to_iterate: bool = False) -> Schedule:
        """Made on each use, as a loader is often built before its process group."""
        rank, world_size = rank_for(self._options, to_iterate)
        return schedule_of(self._plan, self._options, self._seed, rank, world_size)


def _require_fitting_options(plan: Plan, options: Options) -> None:
    if options.steps_per_epoch and plan.root.length == 0:
        raise ValueError("steps_per_epoch cannot be filled from an empty dataset.")
    if plan.stream is None:
        return
    if options.masks or options.remainder == "wrap":
        raise ValueError(f"A loader cannot wrap, mask or pad without an index, {plan.stream.lack_of_index}")
    if options.on_error == "replace" and not plan.stream.rests_on_index:
        raise ValueError("An iterable has no other samples to draw from, so it cannot wrap, mask or replace.")
