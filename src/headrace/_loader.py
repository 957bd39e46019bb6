"""`Loader`: a dataset with a position."""

import time
import weakref
from collections.abc import Callable, Generator, Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, Self

from headrace._cpus import available_cpus
from headrace._engine.options import Options
from headrace._engine.pool import BufferPool
from headrace._engine.position import Position
from headrace._engine.producer import VALID, Output, Producer
from headrace._engine.report import Report, Tally
from headrace._engine.shared_rows import BatchMemory
from headrace._engine.sizing import CostModel
from headrace._engine.state import decode_state, encode_state
from headrace._engine.threads import ThreadExecutor
from headrace._errors import whole_number
from headrace._frameworks.ranks import detect_rank
from headrace._order.schedule import Cursor, Schedule
from headrace._plan.plan import Plan

if TYPE_CHECKING:
    from headrace._dataset import Dataset

# Beyond this, the Python between native calls saturates the GIL.
_MAX_DEFAULT_THREADS = 64


class Loader:
    """Iterates over a dataset, one epoch at a time. `Dataset.to_numpy` and `Dataset.to_torch` make one."""

    def __init__(self, dataset: "Dataset", options: Options, convert: Callable[[Any], Any] | None = None) -> None:
        self._dataset, self._options, self._seed = dataset, options, options.seed
        wanted = [name for name in options.names if not (options.masks and name == VALID)]
        self._plan = Plan(dataset._node, dataset._batching, wanted)
        self._output = Output(options.columns, convert, options.masks)
        self._threads = min(available_cpus(), _MAX_DEFAULT_THREADS) if options.threads is None else options.threads
        self._costs = CostModel()
        self._position = Position(options.epoch)
        self._tally = Tally(options.on_error, options.max_errors)
        self._start_empty()
        if options.steps_per_epoch and self._plan.root.length == 0:
            raise ValueError("steps_per_epoch cannot be filled from an empty dataset.")

    @property
    def dataset(self) -> "Dataset":
        """The chain before `batch`, so that its `len` counts samples, as in PyTorch."""
        return self._dataset._unbatched()

    @property
    def batch_size(self) -> int | None:
        """For one rank. None if the dataset is not batched."""
        return self._plan.batching.size if self._plan.batching else None

    @property
    def sampler(self) -> "Sampler":
        return Sampler(self)

    def __len__(self) -> int:
        """The steps in a whole epoch."""
        steps = self._schedule().steps_left(Cursor(0))
        if steps is None:
            raise TypeError("An endless loader has no len(). Pass steps_per_epoch, or give repeat() a count.")
        return steps

    def __bool__(self) -> bool:
        return self._schedule().steps_left(Cursor(0)) != 0

    def __iter__(self) -> Iterator[Any]:
        """Nothing starts, and no position is taken, before the first `next`."""
        self._schedule(to_iterate=True)
        return self._iterate()

    def _iterate(self) -> Generator[Any, None, None]:
        position, tally = self._position, self._tally
        run = position.begin(self._schedule(to_iterate=True))
        executor = ThreadExecutor(
            Producer(self._plan, self._seed, self._options.on_error, self._output),
            partial(run.schedule.rows, run.start),
            run.steps,
            partial(BatchMemory, self._pool.allocate),
            self._costs,
            self._threads,
            self._options.prefetch,
        )
        self._executors.add(executor)
        no_longer_a_peek = 1 if run.steps == 1 else 2
        try:
            while run.delivered != run.steps:
                asked = time.perf_counter()
                produced = executor.next()
                tally.waited_seconds += time.perf_counter() - asked
                tally.threads = executor.threads
                for step in range(len(produced.batches)):
                    if step in produced.replaced:
                        tally.count_damage(produced.replaced[step])
                    tally.batches += 1
                    run.delivered += 1
                    position.latest = run
                    if run.delivered == no_longer_a_peek:
                        position.commit(run)
                    yield produced.batches.popleft()
                if produced.failure is not None:
                    raise produced.failure
        finally:
            executor.stop()

    def state_dict(self) -> dict[str, Any]:
        """Where delivery stopped, as a small JSON-able dict that is the same on every rank."""
        schedule = self._schedule()
        return encode_state(self._plan, schedule, self._seed, self._position.stopped(schedule))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next iteration go on from there, with the state's seed. Batch size and ranks may differ."""
        seed, cursor = decode_state(self._plan, self._schedule(), state)
        self._position.move_to(cursor)
        self._seed = seed

    def set_epoch(self, epoch: int) -> None:
        """Chooses the next iteration's epoch. A position restored within that epoch is kept."""
        self._position.set_epoch(self._schedule(), whole_number("epoch", epoch))

    def seek(self, step: int) -> None:
        """Makes the next iteration begin at this step of the current epoch. Steps past its end carry over."""
        self._position.seek(self._schedule(), whole_number("step", step))

    def report(self) -> Report:
        return self._tally.report()

    def close(self) -> None:
        """Stops any iteration and frees idle memory. Delivered batches stay valid."""
        for executor in list(self._executors):
            executor.stop()
        self._pool.clear()

    def __getstate__(self) -> dict[str, Any]:
        """A copy, as for a spawned process, has the position but no threads and no memory."""
        return {name: value for name, value in vars(self).items() if name not in ("_pool", "_executors")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._start_empty()

    def _start_empty(self) -> None:
        self._pool = BufferPool(max_idle=16 + 4 * self._threads)
        self._executors: weakref.WeakSet[ThreadExecutor] = weakref.WeakSet()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<headrace.Loader of {self._plan.description}>"

    def _schedule(self, to_iterate: bool = False) -> Schedule:
        """Made on each use, as a loader is often built before its process group."""
        options, batching = self._options, self._plan.batching
        if isinstance(options.rank, int) and options.world_size:
            rank, world_size = options.rank, options.world_size
        else:
            rank, world_size = detect_rank()
        if options.rank is None:
            if to_iterate and world_size > 1:
                raise RuntimeError(
                    f"This is one of {world_size} processes, and each would get the same batches. Pass "
                    f'rank="auto" to share the data out, or rank=0, world_size=1 for all of it on each.'
                )
            rank, world_size = 0, 1
        if options.world_size not in (None, world_size):
            raise ValueError(f"world_size={options.world_size} was given, but {world_size} processes were found.")
        remainder = options.remainder or ("wrap" if world_size > 1 else "short")
        return Schedule(
            self._plan.root.length,
            self.batch_size or 1,
            "drop" if batching and batching.drop_last else remainder,
            rank,
            world_size,
            options.steps_per_epoch,
        )


class Sampler:
    """What training scripts expect of `loader.sampler`."""

    def __init__(self, loader: Loader) -> None:
        self._loader = loader

    def set_epoch(self, epoch: int) -> None:
        self._loader.set_epoch(epoch)

    def __len__(self) -> int:
        """The samples that this rank gets in an epoch."""
        schedule, padded = self._loader._schedule(), len(self._loader) * (self._loader.batch_size or 1)
        is_short = schedule.remainder == "short" and schedule.steps_per_epoch is None
        return min(padded, schedule.length or 0) if is_short else padded
