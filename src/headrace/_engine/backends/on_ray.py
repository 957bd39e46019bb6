"""`executor="ray"`. Tasks hold no state, so Ray places them, and nodes may come and go."""

import math
import os
import threading
import time
import uuid
from functools import cache
from typing import Any
from unittest import mock

import ray

from headrace._core.memory import Allocate, Array
from headrace._engine.backends.backend import POLL_SECONDS, WorkerBackend, WorkerDied
from headrace._engine.backends.parcel import packed, parts_in, starts_of, unpacked
from headrace._engine.backends.task import Result, Task, Work, run_task
from headrace._engine.pool import BufferPool
from headrace._order.request import Cancelled

# One travels or waits while another runs.
_TASKS_PER_CPU = 2
_MOST_TASKS = 256
_SECONDS_BETWEEN_COUNTS = 2.0
_KEPT_PLANS = 4
_LARGEST_COPIED = 16 * 2**20


class OnRay(WorkerBackend):
    shares_downloads = False

    def __init__(self, work: Work, tasks: int | None, ranks: int) -> None:
        super().__init__(work)
        self._tasks, self._ranks = tasks, ranks
        self._cpus, self._counted_at = 1, -math.inf
        self._plan: Any = None
        self._session: Any = None
        self._token = ""

    def open(self) -> None:
        if not ray.is_initialized():
            _start_or_join()
        if _first_process() != os.getpid():
            raise RuntimeError("Ray's connection does not survive a fork. Start the child with spawn.")
        context = ray.get_runtime_context()
        if (session := (context.get_node_id(), context.get_job_id())) != self._session:
            self._plan, self._session, self._token = ray.put(self._work.parcel()), session, uuid.uuid4().hex

    def cores(self) -> int:
        """This rank's share of the cluster."""
        if time.monotonic() > self._counted_at + _SECONDS_BETWEEN_COUNTS and ray.is_initialized():
            cpus = ray.cluster_resources().get("CPU", 0)
            self._cpus, self._counted_at = max(1, math.ceil(cpus / self._ranks)), time.monotonic()
        return self._cpus

    def capacity(self) -> int:
        return self._tasks or min(_TASKS_PER_CPU * self.cores(), _MOST_TASKS)

    def _call(self, task: Task, stopped: threading.Event, allocate: Allocate) -> Result:
        if stopped.is_set():
            raise Cancelled
        # Inside a list, the plan is fetched only by a worker that lacks it.
        pending = _remote_run().remote(self._token, [self._plan], packed(task))
        while not ray.wait([pending], timeout=POLL_SECONDS)[0]:
            if stopped.is_set():
                ray.cancel(pending)
                raise Cancelled
        try:
            sent = ray.get(pending)
        except ray.exceptions.RayTaskError as error:
            error.add_note("Each node needs this Headrace, and the modules and files that the dataset uses.")
            raise
        except ray.exceptions.RayError as error:
            raise WorkerDied(type(error).__name__) from None
        # Ray's arrays are read-only, and a kept batch would fill its store.
        sizes = [len(part) for part in sent]
        parts = parts_in(allocate(starts_of(sizes)[-1]), sizes)
        for ours, theirs in zip(parts, sent, strict=True):
            ours[:] = theirs
        return unpacked(parts)

    def close(self) -> None:
        self._plan = self._session = None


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


@cache
def _remote_run() -> Any:
    """Ray's own retries would hide which task kills its worker."""
    return ray.remote(num_cpus=1, max_retries=0)(_run)


def _run(token: str, plan: list[Any], task: list[Array]) -> list[Array]:
    from headrace._engine.backends import on_ray  # Ray sends this function by value, with copies of its globals.

    return on_ray.run_in_worker(token, plan[0], task)


_works: dict[str, Work] = {}
_pool = BufferPool(max_idle=8)


def _writable_if_small(part: Array) -> Array:
    """A function may write to an array that it holds. Large ones stay in Ray's store, which a node's workers share."""
    return part.copy() if len(part) < _LARGEST_COPIED else part


def run_in_worker(token: str, plan: Any, task: list[Array]) -> list[Array]:
    work = _works[token] = _works.pop(token) if token in _works else unpacked([*map(_writable_if_small, ray.get(plan))])
    if len(_works) > _KEPT_PLANS:
        del _works[next(iter(_works))]
    return run_task(work, unpacked([part.copy() for part in task]), None, _pool.allocate)
