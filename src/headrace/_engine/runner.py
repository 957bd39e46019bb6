"""`Runner`: the machinery that computes a plan's batches. It lives across epochs, and knows no position."""

import copy
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from headrace._core.machine import available_cpus
from headrace._engine.accounts import Accounts
from headrace._engine.early_work import EarlyWork
from headrace._engine.head_start import HeadStart, Terms, allows_head_start, watched_code
from headrace._engine.iteration import Iteration
from headrace._engine.meter import Meter
from headrace._engine.options import Options
from headrace._engine.pool import BufferPool
from headrace._engine.position import ONLY_A_PEEK, Run
from headrace._engine.producer import Output, Producer
from headrace._engine.sizing import CostModel
from headrace._engine.streaming import StreamExecutor
from headrace._engine.tally import Tally
from headrace._engine.threads import ThreadExecutor
from headrace._engine.timed import timed
from headrace._engine.upstream import Upstream
from headrace._engine.workers import Executor, Workers
from headrace._plan.plan import Plan
from headrace._plan.unindexed import UnindexedStream
from headrace._sources.reading import Bookmark, Reading
from headrace._sources.stream import Stream
from headrace._sources.tape import Tape
from headrace._users_code.watching import visible_state

if TYPE_CHECKING:
    from headrace._engine.backends.backend import WorkerBackend

# Beyond this, the Python between native calls saturates the GIL.
_MAX_DEFAULT_THREADS = 64
# After this many head starts in a row were of no use, the script evidently does not go from one epoch to the next.
_MOST_WASTED_HEAD_STARTS = 3
_OF_THIS_PROCESS = ("accounts", "pool", "_iterations", "_tape", "_head_start")


class Runner:
    """Owns the threads, the memory, the measurements and the worker processes.

    Args:
        accounts: Those of the loader that it works for, if it runs the chain before a filter, a pack or a bucket.
    """

    def __init__(self, plan: Plan, options: Options, output: Output, accounts: Accounts | None = None) -> None:
        self._options = options
        self._output = output
        self._has_processes = options.executor != "threads"
        self.costs = CostModel(self._has_processes, output.in_chunks)
        self._wasted_head_starts = 0
        self._start_empty(accounts or Accounts(Tally(options.on_error, options.max_errors)))
        self.take_plan(plan)

    @property
    def threads(self) -> int:
        """Found on each use, as a loader is often built before the other ranks on its machine are known."""
        if self._options.threads is not None:
            return self._options.threads
        return min(available_cpus(), _MAX_DEFAULT_THREADS)

    def _start_empty(self, accounts: Accounts) -> None:
        self.accounts = accounts
        self.pool = BufferPool(max_idle=16 + 4 * self.threads)
        self._iterations: weakref.WeakSet[Iteration] = weakref.WeakSet()
        self._head_start: HeadStart | None = None
        self._tape: Tape | None = None
        """The reading of an iterable that a peek, or a continuous stream, goes on with."""

    def take_plan(self, plan: Plan) -> None:
        self._discard_head_start()
        self._untimed_root = plan.root
        self.plan = copy.copy(plan)
        self.plan.root = timed(plan.root)

    def start(self, run: Run, seed: int, bookmarks: Sequence[Bookmark] = (), following: Run | None = None) -> Iteration:
        """The target must be open. `following` is the run that would come next, if it may be begun early."""
        executor = self._accepted_head_start(run, seed) or self._new_executor(run, seed, bookmarks, self.accounts)
        iteration = Iteration(self, executor, run, seed, following)
        self._iterations.add(iteration)
        return iteration

    def _new_executor(
        self, run: Run, seed: int, bookmarks: Sequence[Bookmark], accounts: Accounts, workers: Workers | None = None
    ) -> Executor:
        options = self._options
        record = accounts.record_upstream if self._output.in_chunks else accounts.meter.record
        producer = Producer(self.plan, seed, options.on_error, self._output, self.pool.allocate, record)
        producer.early, producer.stamped_root = accounts.early, self._untimed_root
        producer.backend = self._opened_backend(run.schedule.world_size)
        threads = producer.backend.capacity() if producer.backend else self.threads
        if self.plan.moved.staged:
            producer.new_gpu_job = self._output.target.gpu_jobs(accounts.meter, threads)
            if options.threads is None:  # One of them mostly waits for the device.
                threads += 1
        if self.plan.stream is None:
            return ThreadExecutor(producer, run, self.costs, threads, options.prefetch, workers)
        tape, first = self._tape_for(self.plan.stream, run, seed, bookmarks, accounts)
        return StreamExecutor(producer, run, self.costs, threads, options.prefetch, tape, first)

    def _opened_backend(self, ranks: int) -> "WorkerBackend | None":
        """What follows a filter or a pack with no index stays here, where its samples know their records."""
        if not self._has_processes or isinstance(self.plan.stream, UnindexedStream):
            return None
        backends, chain = self.accounts.backends, self.plan.chain
        if chain not in backends:
            from headrace._engine.backends.choice import backend_for

            backends[chain] = backend_for(self.plan, self._options, self.threads, ranks)
        backends[chain].open()
        return backends[chain]

    def _tape_for(
        self, stream: Stream, run: Run, seed: int, bookmarks: Sequence[Bookmark], accounts: Accounts
    ) -> tuple[Tape, int]:
        """Also returns the number of the tape's item at which the run starts."""
        continuous = run.schedule.steps_per_epoch is not None
        if run.schedule.world_size > 1 and not continuous:
            raise ValueError(
                "To share an iterable out, pass steps_per_epoch, so that all ranks take equally many steps. If "
                "each rank's iterable is its own share already, pass rank=0, world_size=1."
            )
        is_a_look = self._output.in_chunks and run.peek_steps == ONLY_A_PEEK
        reading = Reading(seed, [*bookmarks], _upstream(self._options, seed, accounts, is_a_look))
        _, position = run.schedule.on_stream(run.start)
        tape, first = stream.for_loader(reading).tape(self._tape, run.start.epoch, position, continuous)
        self._tape = None if tape.stop else tape
        return tape, first

    def drop_tape(self) -> None:
        """Lets go of an iterable's own threads and processes. Its next iteration starts a new pass."""
        self._tape = None

    # The head start

    def would_gain_from_head_start(self) -> bool:
        return self._wasted_head_starts < _MOST_WASTED_HEAD_STARTS and self.accounts.meter.has_time_to_spare()

    def begin_early(self, run: Run, seed: int, predecessor: Executor) -> HeadStart | None:
        """None if batches that are computed now could differ, unnoticed, from those computed when they are due."""
        plan, has_processes = self.plan, self._has_processes
        if not self.threads or self._options.prefetch == 0 or not allows_head_start(plan, has_processes):
            return None
        if any(backend.shares_state for backend in list(self.accounts.backends.values())):
            return None
        code = watched_code(plan, has_processes)
        if (code_state := visible_state(code)) is None:
            return None
        early = EarlyWork(self.accounts.meter)
        workers = None if predecessor.workers.stopped.is_set() else predecessor.workers
        accounts = replace(self.accounts, meter=early.meter, early=early)
        executor = self._new_executor(run, seed, predecessor.bookmarks_at_end(), accounts, workers)
        terms = Terms.of(run, seed, self._output.target.placement)
        return HeadStart(executor, plan, terms, early, code, code_state)

    def keep(self, head_start: HeadStart) -> None:
        self._discard_head_start()
        self._head_start = head_start

    def _accepted_head_start(self, run: Run, seed: int) -> Executor | None:
        head_start, self._head_start = self._head_start, None
        if head_start is None:
            return None
        self._opened_backend(run.schedule.world_size)
        if head_start.accept(self.plan, Terms.of(run, seed, self._output.target.placement)):
            self._wasted_head_starts = 0
            return head_start.executor
        self._wasted_head_starts += 1
        return None

    def _discard_head_start(self) -> None:
        head_start, self._head_start = self._head_start, None
        if head_start:
            head_start.discard()

    # Its life

    @contextmanager
    def on_trial(self) -> Iterator[None]:
        """What runs meanwhile leaves no trace in the accounts, or on a tape."""
        kept = self.accounts, self._tape, self._wasted_head_starts
        self._discard_head_start()
        tally = Tally(self._options.on_error, self._options.max_errors)
        self.accounts = Accounts(tally, Meter(), self.accounts.backends)
        self._tape = None
        try:
            yield
        finally:
            self._discard_head_start()
            self.accounts, self._tape, self._wasted_head_starts = kept

    def stop(self) -> None:
        """Stops all its threads, and frees idle memory."""
        for iteration in list(self._iterations):
            iteration.stop()
        self._discard_head_start()
        self.pool.clear()
        self._tape = None

    def close(self) -> None:
        """Also ends the worker processes. It can run again."""
        self.stop()
        for backend in list(self.accounts.backends.values()):
            backend.close()
        self._output.target.close()

    def __getstate__(self) -> tuple[dict[str, Any], Tally]:
        """A copy, as for a spawned process, has no threads and no memory."""
        return {name: value for name, value in vars(self).items() if name not in _OF_THIS_PROCESS}, self.accounts.tally

    def __setstate__(self, state: tuple[dict[str, Any], Tally]) -> None:
        attributes, tally = state
        vars(self).update(attributes)
        self._start_empty(Accounts(tally))


def _upstream(options: Options, seed: int, accounts: Accounts, is_a_look: bool) -> Upstream:
    passed_on = Options(threads=options.threads, on_error=options.on_error, executor=options.executor)
    new_runner = partial(Runner, options=passed_on, output=Output(in_chunks=True), accounts=accounts)
    return Upstream(new_runner, seed, accounts, is_a_look)


def for_a_look(stream: Stream, seed: int = 0, on_error: str = "raise") -> Stream:
    """The stream, ready to give its first items in the calling thread."""
    if not isinstance(stream, UnindexedStream):
        return stream
    upstream = _upstream(Options(threads=0, on_error=on_error), seed, Accounts(Tally(on_error, None)), is_a_look=True)
    return replace(stream, reading=Reading(upstream=upstream))
