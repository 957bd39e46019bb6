"""`executor="ray"`. Tasks hold no state, so Ray places them, and nodes may come and go."""

import logging
import math
import os
import threading
import time
import uuid
from functools import cache, lru_cache
from typing import Any
from unittest import mock

import ray

from headrace._core.memory import Allocate, Array
from headrace._engine.backends.backend import POLL_SECONDS, WorkerBackend, WorkerDied
from headrace._engine.backends.messages import Result, Task
from headrace._engine.backends.parcel import packed, parts_in, starts_of, unpacked
from headrace._engine.backends.ray_placement import Placement, placement_for, task_options
from headrace._engine.backends.task import Work, run_task
from headrace._engine.pool import BufferPool
from headrace._order.request import Cancelled

# One travels or waits while another runs.
_TASKS_PER_CPU = 2
_MOST_TASKS = 256
_SECONDS_BETWEEN_COUNTS = 2.0
_KEPT_PLANS = 4
_LARGEST_COPIED = 16 * 2**20
_SECONDS_BEFORE_WARNING = 10.0
_MOST_LOSSES = 8

# The task itself may have caused these: its worker crashed, or Ray killed it for the memory that it took.
_DEATHS = (ray.exceptions.WorkerCrashedError, ray.exceptions.OutOfMemoryError)
# A node has left, with the task or its result. No record is to blame for that.
_LOSSES = (ray.exceptions.NodeDiedError, ray.exceptions.ObjectLostError)


class OnRay(WorkerBackend):
    shares_downloads = False

    def __init__(self, work: Work, tasks: int | None, ranks: int) -> None:
        super().__init__(work)
        self._tasks = tasks
        self._ranks = ranks
        self._own_group: Any = None
        self._placement = Placement(1)
        self._placed_at = -math.inf
        self._plan: Any = None
        self._session: Any = None
        self._token = ""
        """Tells this plan from the others that a worker keeps."""
        self._may_lack_cpus = True
        """Until a task has ended, or the user was told."""

    def open(self) -> None:
        if not ray.is_initialized():
            _start_or_join()
        if _first_process() != os.getpid():
            raise RuntimeError("Ray's connection does not survive a fork. Start the child with spawn.")
        context = ray.get_runtime_context()
        session = (context.get_node_id(), context.get_job_id())
        if session != self._session:
            self._plan = ray.put(self._parcel())
            self._session = session
            self._token = uuid.uuid4().hex
            self._own_group = ray.util.get_current_placement_group()  # Ray tells the engine's threads nothing of it.
            self._placed_at = -math.inf

    def _current_placement(self) -> Placement:
        """Nodes and placement groups come and go."""
        if time.monotonic() > self._placed_at + _SECONDS_BETWEEN_COUNTS and ray.is_initialized():
            self._placement = placement_for(self._own_group)
            self._placed_at = time.monotonic()
        return self._placement

    def cores(self) -> int:
        """This rank's share."""
        return max(1, math.ceil(self._current_placement().cpus / self._ranks))

    def capacity(self) -> int:
        return self._tasks or min(_TASKS_PER_CPU * self.cores(), _MOST_TASKS)

    def _call(self, task: Task, stopped: threading.Event, allocate: Allocate) -> Result:
        sent = self._result_of(packed(task), stopped)
        # Ray's arrays are read-only, and a kept batch would fill its store.
        sizes = [len(part) for part in sent]
        parts = parts_in(allocate(starts_of(sizes)[-1]), sizes)
        for ours, theirs in zip(parts, sent, strict=True):
            ours[:] = theirs
        return unpacked(parts)

    def _result_of(self, task: list[Array], stopped: threading.Event) -> list[Array]:
        losses = 0
        while True:
            finished = self._run_to_its_end(task, stopped)
            try:
                return ray.get(finished)
            except ray.exceptions.RayTaskError as error:  # It also has the type of its cause, so it comes first.
                error.add_note("Each node needs this Headrace, and the modules and files that the dataset uses.")
                raise
            except _DEATHS as error:
                raise WorkerDied(type(error).__name__) from None
            except _LOSSES:
                losses += 1
                if losses == _MOST_LOSSES:
                    raise

    def _run_to_its_end(self, task: list[Array], stopped: threading.Event) -> Any:
        """Returns the reference to its result. It moves into the script's group if other groups take the free CPUs."""
        pending = None
        is_in_group = False
        sent_at = time.monotonic()
        while not stopped.is_set():
            placement = self._current_placement()
            if pending is not None and placement.group is not None and not is_in_group:
                ray.cancel(pending)
                pending = None
            if pending is None:
                is_in_group = placement.group is not None
                # Inside a list, the plan is fetched only by a worker that lacks it.
                pending = _remote_run(placement.group).remote(self._token, [self._plan], task)
            if ray.wait([pending], timeout=POLL_SECONDS)[0]:
                self._may_lack_cpus = False
                return pending
            if not is_in_group and time.monotonic() > sent_at + _SECONDS_BEFORE_WARNING:
                self._warn_if_no_cpu_is_free()
        if pending is not None:
            ray.cancel(pending)
        raise Cancelled

    def _warn_if_no_cpu_is_free(self) -> None:
        if not self._may_lack_cpus:
            return
        self._may_lack_cpus = False
        if ray.available_resources().get("CPU", 0) < 1:
            logging.getLogger("headrace").warning(
                "No task has ended on Ray yet, and the cluster has no free CPU. If actors or placement groups hold "
                'them all, the loader waits until one is free. Leave it some, or use executor="processes".'
            )

    def close(self) -> None:
        self._plan = None
        self._session = None


def _start_or_join() -> None:
    """Without a dashboard, a new head's API server only gathers usage figures, so it is not started.

    No option of Ray's does that. Even with reporting off, the server asks the clouds' metadata services where it runs.
    On a TPU's host, Ray would also ask for the chips' type, which these tasks do not use.
    """
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    with (
        mock.patch("ray._private.node.Node.start_api_server"),
        mock.patch("ray._private.accelerators.tpu._get_tpu_metadata", return_value=None, create=True),
    ):
        ray.init(include_dashboard=False)


_first_process = cache(os.getpid)


@lru_cache(maxsize=_KEPT_PLANS)
def _remote_run(group: Any) -> Any:
    """Ray's own retries would hide which task kills its worker."""
    return ray.remote(max_retries=0, **task_options(group))(_run)


def _run(token: str, plan: list[Any], task: list[Array]) -> list[Array]:
    from headrace._engine.backends import on_ray  # Ray sends this function by value, with copies of its globals.

    return on_ray.run_in_worker(token, plan[0], task)


_works: dict[str, Work] = {}
_pool = BufferPool(max_idle=8)


def _writable_if_small(part: Array) -> Array:
    """A function may write to an array that it holds. Large ones stay in Ray's store, which a node's workers share."""
    return part.copy() if len(part) < _LARGEST_COPIED else part


def run_in_worker(token: str, plan: Any, task: list[Array]) -> list[Array]:
    work = _works.pop(token, None)
    if work is None:
        work = unpacked([_writable_if_small(part) for part in ray.get(plan)])
    _works[token] = work  # The latest comes last.
    if len(_works) > _KEPT_PLANS:
        del _works[next(iter(_works))]
    writable_task = unpacked([part.copy() for part in task])
    return run_task(work, writable_task, None, _pool.allocate)
