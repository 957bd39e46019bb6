"""`Loader`: a dataset with a position."""

import copy
import weakref
from collections import deque
from collections.abc import Generator, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from headrace._api.safeguards.guard import Safeguards
from headrace._core.callers import is_for_own_use, warn_caller
from headrace._core.errors import whole_number
from headrace._core.machine import available_cpus
from headrace._engine.meter import Meter
from headrace._engine.options import Options
from headrace._engine.pool import BufferPool
from headrace._engine.position import NEVER_A_PEEK, ONLY_A_PEEK, Position, Run
from headrace._engine.producer import VALID, Output, Producer
from headrace._engine.recovery import origins_at
from headrace._engine.sizing import CostModel
from headrace._engine.state import chain_for_state, decode_state, encode_state
from headrace._engine.streaming import StreamExecutor
from headrace._engine.tally import Tally
from headrace._engine.target import Target
from headrace._engine.threads import ThreadExecutor
from headrace._engine.timed import timed
from headrace._engine.workers import Executor
from headrace._frameworks import lightning
from headrace._frameworks.ranks import detect_rank, rank_for
from headrace._order.schedule import Cursor, Schedule
from headrace._plan.explain import explain
from headrace._plan.plan import Plan
from headrace._plan.sharding import filling_at_end, first_shards
from headrace._sources.reading import Bookmark, Reading
from headrace._sources.tape import USED_UP, Item, Mark, Tape

if TYPE_CHECKING:
    from headrace._api.dataset import Dataset
    from headrace._diagnosis.report import Report
    from headrace._engine.backends.backend import WorkerBackend
    from headrace._plan.nodes import Node

# Beyond this, the Python between native calls saturates the GIL.
_MAX_DEFAULT_THREADS = 64
# A trainer that reads ahead asks for the state of some steps ago.
_KEPT_BOOKMARKS = 64
_OF_THIS_PROCESS = ("_pool", "_executors", "_tape", "_latest_item", "_meter", "_backends")


class _Accounts(NamedTuple):
    tally: Tally
    meter: Meter
    backends: "dict[Node, WorkerBackend]"
    """By chain. The loaders inside a filter or a pack last for an epoch, and their workers should last longer."""


class Loader:
    """Iterates over a dataset, one epoch at a time. A dataset's `to_numpy`, `to_torch` and `to_jax` make one."""

    batch_sampler = None
    """Lightning reads this from anything that has a `sampler`."""
    _tape: Tape | None
    """The reading of an iterable that a peek, or a continuous stream, goes on with."""
    _latest_item: Item | None
    _meter: Meter
    _backends: "dict[Node, WorkerBackend]"
    _outer_accounts: _Accounts | None = None
    """Those of the loader whose filter, pack or bucket this one feeds."""
    _is_a_look = False
    _stored_name = "Loader"

    def __init__(self, dataset: "Dataset", options: Options, target: Target) -> None:
        self._dataset, self._options, self._seed = dataset, options, options.seed
        self._output = Output(options.columns, target, options.masks)
        self._make_plan()
        self._threads = min(available_cpus(), _MAX_DEFAULT_THREADS) if options.threads is None else options.threads
        self._costs = CostModel(options.executor != "threads")
        self._position = Position(options.epoch)
        self._tally = Tally(options.on_error, options.max_errors)
        self._bookmarks: deque[Bookmark] = deque(maxlen=_KEPT_BOOKMARKS)
        self._safeguards = None if is_for_own_use() else Safeguards(self._plan, options)
        self._start_empty()
        if options.steps_per_epoch and self._plan.root.length == 0:
            raise ValueError("steps_per_epoch cannot be filled from an empty dataset.")
        if (stream := self._plan.stream) and (options.masks or options.remainder == "wrap"):
            raise ValueError(f"A loader cannot wrap, mask or pad without an index, {stream.lack_of_index}")
        if stream and options.on_error == "replace" and not stream.rests_on_index:
            raise ValueError("An iterable has no other samples to draw from, so it cannot wrap, mask or replace.")

    def _make_plan(self) -> None:
        self._plan, self._device_work = self._lowered(), self._output.target.device_work
        self._plan.root = timed(self._plan.root)

    def _lowered(self) -> Plan:
        options, target = self._options, self._output.target
        wanted = [name for name in options.names if not (options.masks and name == VALID)]
        wanted = [] if target.calls_function else wanted
        return Plan(self._dataset._node, self._dataset._batching, wanted, target.device_work)

    @property
    def dataset(self) -> "Dataset":
        """The chain before `batch`, so that its `len` counts samples, as in PyTorch."""
        return self._dataset._unbatched()

    @property
    def batch_size(self) -> int | None:
        """For one rank. None if the dataset is not batched."""
        if self._plan.stream and self._plan.stream.batched:
            return getattr(self._plan.stream.iterable, "batch_size", None)
        return self._plan.batching.size if self._plan.batching and not self._plan.batching.is_nested else None

    @property
    def sampler(self) -> "Sampler":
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
        schedule, stream = self._schedule(), self._plan.stream
        return (replace(schedule, length=stream.length) if stream else schedule).steps_left(start or Cursor(0))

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
        position, tally, receives = self._position, self._tally, self._output.target.receives
        run = position.begin(self._schedule(to_iterate=True), peek_steps)
        if safeguards := self._safeguards:
            safeguards.on_begin(run, position, self._seed)
        pacer, accounts = self._meter.begin(), self._outer_accounts or _Accounts(tally, self._meter, self._backends)
        executor = self._executor_for(run, accounts)
        self._executors.add(executor)
        no_longer_a_peek = run.commits_at
        try:
            while run.delivered != run.steps:
                pacer.asks()
                produced = executor.next()
                pacer.gets(len(produced.batches))
                if not run.delivered and safeguards:
                    safeguards.on_first_batch(run, self._seed)
                tally.threads = executor.workers.started
                for step in range(len(produced.batches)):
                    if step in produced.replaced:
                        accounts.tally.count_damage(produced.replaced[step])
                    if receives:
                        produced.batches[0] = produced.batches[0]()
                    tally.batches += 1
                    run.delivered += 1
                    if produced.last_items:
                        self._note(run, produced.last_items[step])
                    position.latest = run
                    if run.delivered == no_longer_a_peek:
                        if safeguards:
                            safeguards.on_commit(run, self._seed)
                        position.commit(run)
                    yield produced.batches.popleft()
                if produced.failure is not None:
                    try:
                        raise produced.failure
                    finally:  # Its traceback holds this frame, and the cycle would keep the workers alive.
                        produced.failure = None
                if produced.has_ended:
                    yield from self._after_end_of_stream(run)
                    return
            pacer.ends()
        finally:
            executor.stop()
            if run.delivered >= no_longer_a_peek and run.schedule.steps_per_epoch is None:
                self._tape = None  # Lets go of the iterable's own threads and processes.
            if safeguards and run.delivered == run.steps:  # Trainers often never ask for a batch past the last.
                safeguards.on_whole_epoch(run)

    def _note(self, run: Run, item: Item) -> None:
        self._latest_item = item
        if item.mark:
            self._bookmarks.append(Bookmark(run.schedule.on_stream(run.start)[0], item.first_row + 1, item.mark))

    def _items(self, epoch: int, mark: Mark, accounts: _Accounts | None) -> Iterator[Item]:
        """For a stream that is derived from this loader's samples. A mark is their count, and then their own mark."""
        first = mark[0] if mark else 0
        self._outer_accounts, self._is_a_look = accounts, accounts is None
        if mark[1:]:
            self._bookmarks.append(Bookmark(epoch, first, mark[1:]))
        self._position.move_to(Cursor(epoch, first))
        self.set_epoch(epoch)
        for position, sample in enumerate(self._iterate(ONLY_A_PEEK if self._is_a_look else NEVER_A_PEEK), first):
            if below := self._latest_item:
                yield Item(sample, None, 1, position, (position + 1, *below.mark), below.origins)
            else:
                origins = partial(origins_at, self._plan.root, self._seed, epoch, position)
                yield Item(sample, None, 1, position, (position + 1,), origins)

    def _executor_for(self, run: Run, accounts: _Accounts) -> Executor:
        target = self._output.target
        target.open(self._plan, run.schedule)
        while target.device_work != self._device_work:
            self._make_plan()
            target.open(self._plan, run.schedule)
        record = accounts.meter.record_upstream if self._outer_accounts else accounts.meter.record
        producer = Producer(self._plan, self._seed, self._options.on_error, self._output, self._pool.allocate, record)
        producer.backend = self._opened_backend(accounts.backends, run.schedule.world_size)
        threads = producer.backend.capacity() if producer.backend else self._threads
        if self._plan.moved.staged:
            producer.new_gpu_job = target.gpu_jobs(accounts.meter, threads)
            threads += self._options.threads is None  # One of them mostly waits for the device.
        if self._plan.stream is None:
            return ThreadExecutor(producer, run, self._costs, threads, self._options.prefetch)
        continuous = run.schedule.steps_per_epoch is not None
        if run.schedule.world_size > 1 and not continuous:
            raise ValueError(
                "To share an iterable out, pass steps_per_epoch, so that all ranks take equally many steps. If "
                "each rank's iterable is its own share already, pass rank=0, world_size=1."
            )
        passed_on = {name: getattr(self._options, name) for name in ("threads", "on_error", "executor")}
        noted_in = None if self._is_a_look else accounts
        reading = Reading(self._seed, passed_on, noted_in, [*self._bookmarks])
        position = run.schedule.on_stream(run.start)[1]
        tape, first = self._plan.stream.for_loader(reading).tape(self._tape, run.start.epoch, position, continuous)
        self._tape = None if tape.stop else tape
        return StreamExecutor(producer, run, self._costs, threads, self._options.prefetch, tape, first)

    def _opened_backend(self, backends: "dict[Node, WorkerBackend]", ranks: int) -> "WorkerBackend | None":
        """What follows a filter or a pack with no index stays here, where its samples know their records."""
        if self._options.executor == "threads" or (self._plan.stream and self._plan.stream.depth):
            return None
        if (chain := self._plan.chain) not in backends:
            from headrace._engine.backends.choice import backend_for

            backends[chain] = backend_for(self._plan, self._options, self._threads, ranks)
        backends[chain].open()
        return backends[chain]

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
        return encode_state(
            self._plan, schedule, self._seed, self._position.after(schedule, run, steps), self._bookmarks
        )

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
            self._dataset, self._tape = self._dataset._with_chain(chain), None
            self._make_plan()
        self._seed, self._tape = seed, self._tape if seed == self._seed else None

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
        return report_of(self._tally, self._meter.snapshot(), self._plan.root, self._options, self._threads, backend)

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
        kept = self._position, self._bookmarks, self._tally, self._meter, self._tape
        self._position, self._bookmarks = copy.copy(self._position), self._bookmarks.copy()
        self._tally, self._meter, self._tape = Tally(self._options.on_error, self._options.max_errors), Meter(), None
        safeguards, self._safeguards = self._safeguards, None
        try:
            yield
        finally:
            self._safeguards = safeguards
            self._position, self._bookmarks, self._tally, self._meter, self._tape = kept

    def close(self) -> None:
        """Stops any iteration and worker process, and frees idle memory. Delivered batches stay valid."""
        for executor in list(self._executors):
            executor.stop()
        for backend in list(self._backends.values()):
            backend.close()
        self._pool.clear()
        self._output.target.close()
        self._tape = None

    def __getstate__(self) -> dict[str, Any]:
        """A copy, as for a spawned process, has the position but no threads and no memory."""
        return {name: value for name, value in vars(self).items() if name not in _OF_THIS_PROCESS}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._start_empty()

    def _start_empty(self) -> None:
        self._pool = BufferPool(max_idle=16 + 4 * self._threads)
        self._executors: weakref.WeakSet[Executor] = weakref.WeakSet()
        self._tape = None
        self._latest_item = None
        self._meter = Meter()
        self._backends = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<headrace.Loader of {self._plan.description}>"

    def _schedule(self, to_iterate: bool = False) -> Schedule:
        """Made on each use, as a loader is often built before its process group."""
        options, batching = self._options, self._plan.batching
        rank, world_size = rank_for(options, to_iterate)
        remainder = "drop" if batching and batching.drop_last else options.remainder or "short"
        return Schedule(
            self._plan.root.length,
            batching.size if batching else 1,
            remainder,
            rank,
            world_size,
            options.steps_per_epoch,
            filling=filling_at_end(self._plan.chain) if remainder in ("short", "mask") else 0,
        )


def iterate_plainly(dataset: "Dataset") -> Iterator[dict[str, Any]]:
    """For `for batch in dataset`."""
    loader = dataset.to_numpy(rank=0, world_size=1)
    if loader._safeguards:
        loader._safeguards.allows_no_samples = True  # Like any collection.
        if (processes := detect_rank()[1]) > 1 and not first_shards(dataset._node):
            warn_caller(
                f"This is one of {processes} processes, and iterating a dataset gives each all of it. To share it out, "
                f'iterate dataset.to_numpy(rank="auto"). For all of it on each, pass rank=0, world_size=1 instead.'
            )
    return iter(loader)


class Sampler:
    """What training scripts expect of `loader.sampler`."""

    def __init__(self, loader: Loader) -> None:
        self._loader = loader

    def set_epoch(self, epoch: int) -> None:
        self._loader.set_epoch(epoch)

    def __len__(self) -> int:
        """The samples that this rank gets in a whole epoch."""
        loader = self._loader
        size, short = loader.batch_size or 1, loader._schedule().short_batch
        return len(loader) * size - (size - short if short else 0)
