"""What a worker is sent once, and how it runs a task."""

import copy
import pickle
import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from headrace._core.columns import Columns
from headrace._core.errors import Origin, RowError
from headrace._core.memory import Allocate, Array
from headrace._core.private_errors import without_private_class
from headrace._engine.backends.messages import Result, Task, errors_of
from headrace._engine.backends.parcel import packed
from headrace._engine.meter import BATCHING, Stopwatch
from headrace._engine.producer import Output, Produced, Producer
from headrace._engine.timed import timed
from headrace._order.request import Request
from headrace._plan.nodes import Node
from headrace._plan.plan import Plan
from headrace._plan.streamed import over_stream
from headrace._plan.users_code import on_batches, on_samples
from headrace._sources.stream import Tapes
from headrace._users_code.calling import on_the_floor
from headrace._users_code.floor import Speaker
from headrace._users_code.lazy_files import undo_opening
from headrace._users_code.reads import watching_reads
from headrace._users_code.worker_seeds import WorkerSeeds


class Work(NamedTuple):
    plan: Plan
    on_error: str
    has_valid: bool
    seeds: WorkerSeeds | None = None
    """Each worker gets its own with the parcel, if the plan holds users' code."""

    def parcel(self, note_sharing: Callable[[], None]) -> list[Array]:
        """Calls `note_sharing` if users' code may read something that the workers share with this process."""
        plan = copy.copy(self.plan)
        if (stream := plan.stream) and not stream.shards:  # Its items come with the tasks.
            plan.stream = replace(stream, iterable=_Named(stream.iterable), _tapes=Tapes())
            plan.root = timed(over_stream(plan.root, plan.stream))
            plan.chain = plan.numbered = plan.root  # These would still hold the iterable.
        pack = partial(packed, names_mapped_files=True)
        owners = [code.owner for code in (*on_samples(plan), *on_batches(plan))]
        with on_the_floor(Speaker("sending the dataset", None)):  # Another loader may be using those files.
            undo_opening(owners, pack)
        try:
            if not owners:
                return pack(self._replace(plan=plan))
            return pack(self._replace(plan=plan, seeds=WorkerSeeds()), note_sharing=note_sharing)
        except Exception as error:
            raise TypeError(
                f"The dataset cannot be sent to workers: {error}. Open files, locks and connections must be made "
                f'inside your function, and not held by it. Or use executor="threads".'
            ) from error


class _Named:
    """Stands in for an iterable in messages."""

    def __init__(self, iterable: Any) -> None:
        self.__name__ = getattr(iterable, "__name__", type(iterable).__name__)


def run_task(work: Work, task: Task, stopped: Any, allocate: Allocate) -> list[Array]:
    """Returns the parcel of a `Result`."""
    if work.seeds:
        work.seeds.find_held_generators()
    plan = copy.copy(work.plan)
    if task.fatal:
        plan.root = _Spared(plan.root, task.fatal)
    producer = Producer(plan, task.seed, work.on_error, Output(has_valid=work.has_valid), allocate)
    request = producer.request(task.rows, stopped)._replace(supplied=task.supplied, worker_seeds=work.seeds)
    if task.probe is not None:
        producer.fetch(request.rows(task.probe))
        return packed(Result(Produced(), [], []))
    stopwatch = Stopwatch()
    with watching_reads() as reads:
        fetched = producer.fetch(request._replace(stopwatch=stopwatch))
        produced = producer.finish(request, task.rows.valid, [fetched])
    produced.has_read_files = reads.happened
    stopwatch.finish(BATCHING, len(request.final_positions))
    causes = [error.__cause__ and portable(error.__cause__) for error in errors_of(produced)]
    if produced.failure is not None:
        produced.failure = portable(produced.failure)
    try:
        return packed(Result(produced, stopwatch.laps, causes))
    except Exception as error:
        failure = TypeError(f"A batch cannot be sent back from its worker: {error}.")
        return packed(Result(Produced(failure=failure), stopwatch.laps, [None]))


def portable(error: BaseException) -> BaseException:
    """With its traceback as a note. Many exceptions with arguments of their own do not survive pickling."""
    try:
        copied = pickle.loads(cloudpickle.dumps(error))
    except Exception:
        copied = None
    if copied is None or str(copied) != str(error):
        copied = RuntimeError(f"{type(without_private_class(error)).__name__}: {error}")
    if not hasattr(error, "record") and error.__traceback__:
        copied.add_note(f"In the worker:\n{''.join(traceback.format_tb(error.__traceback__)).rstrip()}")
    return copied


class _Spared(Node):
    """Fails at the fatal positions without computing them, so that they are named or replaced like any damage."""

    def __init__(self, below: Node, fatal: Mapping[tuple[int, int], str]) -> None:
        self._below = below
        self._fatal = fatal
        self._features = below.features
        self.inputs = (below,)
        self.length = below.length
        self.schema = below.schema
        self.classes = below.classes

    @property
    def features(self) -> Any:
        return self._features

    def fetch(self, request: Request) -> Columns:
        for row, where in enumerate(np.broadcast(request.epochs, request.positions)):
            if how := self._fatal.get(where):
                raise RowError(row, f"it kills its worker again and again ({how})")
        return self._below.fetch(request)

    def origins(self, request: Request, column: str | None) -> list[Origin]:
        return self._below.origins(request, column)

    def over(self, inputs: Sequence[Node]) -> Node:
        return _Spared(inputs[0], self._fatal)

    def __str__(self) -> str:
        return str(self._below)
