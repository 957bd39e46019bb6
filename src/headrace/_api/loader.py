"""`Loader`: a dataset with a position. Its `Runner` computes the batches."""

import copy
from collections import deque
from collections.abc import Generator, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

from headrace._api import plain_packs
from headrace._api.safeguards.guard import Safeguards
from headrace._api.sampler import Sampler
from headrace._core.callers import is_for_own_use
from headrace._core.errors import whole_number
from headrace._core.private_errors import hiding_private_classes
from headrace._engine.iteration import Iteration
from headrace._engine.meter import Meter
from headrace._engine.mixture_state import with_saved_mixture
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
from headrace._plan.older_buckets import count_streamed_buckets, with_streamed_buckets
from headrace._plan.plan import Plan
from headrace._plan.randomness import require_epochs_for_functions
from headrace._plan.streamed import stream_of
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
    """Delivers a dataset's batches one epoch at a time, and has a position that can be saved and restored.

    `Dataset.to_numpy`, `to_torch` and `to_jax` make one. Make it once, before the loop over epochs. Each `for` loop
    over it is the next epoch, with a new shuffle and new random draws. A peek with `next(iter(loader))` does not use up
    an epoch, up to three times in a row. `len(loader)` is the number of steps in a whole epoch.

    A batch is yours to keep or change. Threads start with the first batch and stop by themselves. A loader is also a
    context manager, which calls `close` at the end of the `with` block.

    Example:
        >>> loader = hr.from_arrays({"x": np.arange(6)}).shuffle().batch(2).to_numpy("x")
        >>> for epoch in range(2):
        ...     print(len(loader), sum(batch.sum() for batch in loader))
        3 15
        3 15
    """

    batch_sampler: None = None
    """Always None. Lightning reads this from anything that has a `sampler`."""
    _has_next_epoch = True
    """False if nothing could iterate it a second time."""
    _stored_name = "Loader"

    def __init__(self, dataset: "Dataset", options: Options, target: Target) -> None:
        self._dataset = dataset
        self._given_chain = dataset._node
        self._older_end: Cursor | None = None
        """The end of the epoch of a state whose buckets had no index, while the loader goes on without one."""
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
        """The dataset as it was before `batch`, so that its `len` counts samples, as in PyTorch.

        After `bucket` or `batch(by=)`, it is the dataset of the batches.
        """
        return self._dataset._unbatched()

    @property
    def batch_size(self) -> int | None:
        """The size of one rank's batches. It is None without `batch`, and after `bucket` or `batch(by=)`."""
        stream, batching = self._plan.stream, self._plan.batching
        if stream and stream.batched:
            return getattr(stream.iterable, "batch_size", None)
        return batching.size if batching and not batching.is_nested else None

    @property
    def sampler(self) -> Sampler:
        """A `Sampler`, for scripts that call `loader.sampler.set_epoch(epoch)` or `len(loader.sampler)`."""
        return Sampler(self)

    def __len__(self) -> int:
        """The number of steps in a whole epoch, also after a position within one was restored."""
        if (steps := self._steps()) is None:
            raise TypeError("This loader is endless, or its iterable has no len(). Pass steps_per_epoch.")
        return steps

    def __bool__(self) -> bool:
        return self._steps() != 0

    def _steps(self, start: Cursor | None = None) -> int | None:
        """Those of a whole epoch, or those that follow `start`."""
        if self._older_end is not None:
            return self._steps_with_older_buckets(self._older_end, start)
        schedule = self._schedule()
        if stream := self._plan.stream:
            schedule = replace(schedule, length=stream.length)
        return schedule.steps_left(start or Cursor(0))

    def _steps_with_older_buckets(self, end: Cursor, start: Cursor | None) -> int:
        """Trainers take one length for all epochs, and may have read it before the state was loaded."""
        indexed_steps = self._given_chain.length or 0
        cursor = start or self._next_start()
        steps_left = (end.delivered if cursor.epoch == end.epoch else indexed_steps) - cursor.delivered
        return steps_left if start else max(steps_left, indexed_steps)

    def _next_start(self) -> Cursor:
        return self._position.next_start(self._schedule())

    def _next_schedule(self) -> Schedule:
        return self._schedule().starting_at(self._next_start())

    def __iter__(self) -> Iterator[Any]:
        """Begins the next epoch, or the rest of a restored one. Nothing starts before the first `next`."""
        schedule = self._schedule(to_iterate=True)
        if self._safeguards:
            self._safeguards.require_steps(schedule)
        return self._iterate()

    def _iterate(self, peek_steps: int = 1) -> Generator[Any, None, None]:
        self._leave_older_buckets()
        position, safeguards = self._position, self._safeguards
        tally = self._runner.accounts.tally
        receives = self._output.target.receives
        schedule = self._schedule(to_iterate=True)
        run = position.begin(schedule, peek_steps)
        if safeguards:
            safeguards.on_begin(run, position, self._seed)
        pacer = self._meter.begin()
        with hiding_private_classes():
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
        except (ValueError, OSError):
            with hiding_private_classes():
                raise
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
        """Returns the position after the last delivered batch, for a checkpoint.

        It is a small dict that can be saved as JSON, and it is the same on every rank.

        Example:
            >>> import json
            >>> loader = hr.from_arrays({"x": np.arange(6)}).shuffle().batch(2).to_numpy()
            >>> batch = next(iter(loader))
            >>> saved = json.dumps(loader.state_dict())
            >>> json.loads(saved)["epoch"]
            0
        """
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
        """Makes the next iteration go on from a saved position, with the state's seed.

        With an index, no skipped sample is read. The batch size, the number of ranks and the transforms may differ from
        those of the saved run. So may the weights of a mixture, which may also have more datasets. A state from other
        data, or from another order of it, is refused.

        Args:
            state: What `state_dict` has returned.

        Example:
            >>> batches = hr.from_arrays({"x": np.arange(6)}).batch(2)
            >>> interrupted, resumed = batches.to_numpy("x"), batches.to_numpy("x")
            >>> next(iter(interrupted)).tolist()
            [0, 1]
            >>> resumed.load_state_dict(interrupted.state_dict())
            >>> [batch.tolist() for batch in resumed]
            [[2, 3], [4, 5]]
        """
        self._take_form_of(state)
        schedule = self._schedule()
        seed, cursor, bookmarks = decode_state(self._plan, schedule, state)
        self._older_end = self._end_of_older_buckets(seed, cursor.epoch)
        if self._older_end is not None and cursor.delivered >= self._older_end.delivered:
            self._older_end = None
            self._take_chain(self._given_chain)
            schedule = self._schedule()
            cursor = cursor._replace(delivered=schedule.length or 0)
            bookmarks = []
        if self._options.remainder is not None:  # Only the default has changed since the first release.
            cursor = cursor._replace(wraps=False)
        chain = chain_for_state(self._dataset._node, schedule, cursor, state)
        chain = with_saved_mixture(chain, state, schedule, cursor, bookmarks, self._options.on_error)
        if steps := (self._given_chain.length if self._older_end else self._steps()):
            lightning.recount_batches(steps, self._steps(cursor) or 0)
        self._position.restore(cursor)
        if self._safeguards:
            self._safeguards.on_restore()
        self._bookmarks = deque(bookmarks, _KEPT_BOOKMARKS)
        self._take_chain(chain)
        if seed != self._seed:
            self._seed = seed
            self._runner.drop_tape()

    def _take_form_of(self, state: Mapping[str, Any]) -> None:
        """Takes the chain as it was given, or an older form of it, whichever the state was saved from."""
        fingerprint = state.get("fingerprint") if isinstance(state, Mapping) else None
        if fingerprint in (None, self._plan.fingerprint):
            return
        for form_of in (lambda chain: chain, with_streamed_buckets, plain_packs.for_older_state):
            chain = form_of(self._given_chain)
            if chain is not None and Plan(chain, None).fingerprint == fingerprint:
                _require_fitting_options(Plan(chain, self._dataset._batching), self._options)
                self._take_chain(chain)
                return

    def _end_of_older_buckets(self, seed: int, epoch: int) -> Cursor | None:
        """With steps_per_epoch there is none, as the stream goes on through all epochs."""
        has_lost_index = self._plan.stream is not None and stream_of(self._given_chain) is None
        if not has_lost_index or self._options.steps_per_epoch is not None:
            return None
        batches = count_streamed_buckets(self._given_chain, self._dataset._node, seed, epoch)
        return None if batches is None else Cursor(epoch, batches)

    def _leave_older_buckets(self) -> None:
        if self._older_end is not None and (start := self._next_start()).epoch != self._older_end.epoch:
            self._older_end = None
            self._take_chain(self._given_chain)
            self._bookmarks.clear()
            self._position.move_to(start)

    def _take_chain(self, chain: "Node") -> None:
        if chain is not self._dataset._node:
            self._dataset = self._dataset._with_chain(chain)
            self._make_plan()
            self._runner.drop_tape()

    def set_epoch(self, epoch: int) -> None:
        """Chooses the epoch of the next iteration. A loader counts its epochs itself, so most loops need no call.

        A position that was restored within that epoch is kept. If the loader was made with the option `epoch`, the call
        does nothing.

        Args:
            epoch: The number of the epoch, from 0.

        Example:
            >>> loader = hr.from_arrays({"x": np.arange(100)}).shuffle().batch(50).to_numpy("x")
            >>> first_epoch = [batch.tolist() for batch in loader]
            >>> loader.set_epoch(0)
            >>> [batch.tolist() for batch in loader] == first_epoch
            True
        """
        self._position.set_epoch(self._schedule(), whole_number("epoch", epoch))
        self._leave_older_buckets()

    def seek(self, step: int) -> None:
        """Makes the next iteration begin at a step of the epoch that was last run, set or restored.

        Args:
            step: The number of steps to pass over. Steps past the end of that epoch carry into later epochs.

        Example:
            >>> loader = hr.from_arrays({"x": np.arange(6)}).batch(2).to_numpy("x")
            >>> loader.seek(2)
            >>> [batch.tolist() for batch in loader]
            [[4, 5]]
        """
        self._position.seek(self._schedule(), whole_number("step", step))

    def report(self) -> "Report":
        """Returns a `Report` of how long the loop has waited so far, where the time went, and what a change would gain.

        A loader always measures, so nothing has to be turned on.

        Example:
            >>> loader = hr.from_arrays({"x": np.arange(6)}).batch(2).to_numpy()
            >>> batches = list(loader)
            >>> print(loader.report())
            3 batches on ... threads; waited ... s for them, ... of the loop's time...
        """
        from headrace._diagnosis.report import report_of

        backend = next(iter(self._backends.values()), None)
        tally, threads = self._runner.accounts.tally, self._runner.threads
        return report_of(tally, self._meter.snapshot(), self._plan.root, self._options, threads, backend)

    def explain(self) -> str:
        """Returns the plan that this loader runs as text, like `Dataset.explain`, and what the GPU has done so far.

        Example:
            >>> print(hr.from_arrays({"x": np.arange(10)}).batch(4).to_numpy().explain())
            from_arrays(x): 10 records; reads x
            batch(4): 3 batches on one rank
            ...
        """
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
        """Stops any iteration with its threads and worker processes, and frees idle memory.

        Delivered batches stay valid, and the loader can be iterated again.

        Example:
            >>> loader = hr.from_arrays({"x": np.arange(6)}).batch(2).to_numpy("x")
            >>> batch = next(iter(loader))
            >>> loader.close()
            >>> batch.tolist()
            [0, 1]
        """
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
    if options.steps_per_epoch:
        require_epochs_for_functions(plan)
    if plan.stream is None:
        return
    if options.masks or options.remainder == "wrap":
        raise ValueError(f"A loader cannot wrap, mask or pad without an index, {plan.stream.lack_of_index}")
    if options.on_error == "replace" and not plan.stream.rests_on_index:
        raise ValueError("An iterable has no other samples to draw from, so it cannot wrap, mask or replace.")
