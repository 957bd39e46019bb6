"""Where batches go: the interface between the engine and a framework."""

import math
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from headrace._core.columns import Columns
from headrace._core.memory import Allocate, Array
from headrace._engine.meter import Meter
from headrace._order.schedule import Schedule
from headrace._plan.devices import DeviceWork
from headrace._plan.plan import Plan


class GpuWork(Protocol):
    """What the engine does with a job's `GpuJob`."""

    def render(self, columns: Columns) -> tuple[Columns, Array]:
        """Renders the staged columns. The rows that it returns must be fetched again, after `keep_to_cpu`."""

    def keep_to_cpu(self) -> None: ...

    def account_for(self, steps: int, cpu_seconds: float, wall_seconds: float) -> None: ...


class Target:
    """Each framework has a subclass."""

    device_work = DeviceWork.NOTHING
    """What it does in the CPU's place. `open` may find that it can do less, and the plan is then made again."""
    decode = "auto"
    """As the user gave it."""
    most_bytes_ahead = math.inf
    """For batches that wait on a device, beyond the few that always may."""
    calls_function = False
    """Whether `receive` runs a user's function, which may use any column and make new ones."""
    receives = False
    """Whether it has work to do in the consumer's thread."""
    allocate_columns: Allocate | None = None
    """Memory that batches should be written into, if not the loader's own."""

    @property
    def placement(self) -> object:
        """Whatever `open` has found out that decides where batches go, or in what form."""
        return None

    def open(self, plan: Plan, schedule: Schedule) -> None:
        """Called in the consumer's thread, before each iteration."""

    def gpu_jobs(self, meter: Meter, threads: int) -> Callable[[], GpuWork]:
        """Called after `open`, if the plan stages images."""
        raise NotImplementedError

    def retyped(self, columns: dict[str, Any]) -> dict[str, Any]:
        """In the dtypes that `send` gives them. They may hold the rows of several batches."""
        return columns

    def send(self, batch: dict[str, Any]) -> Any:
        """Called in a worker, ahead of the step. Returns the batch, or if `receives`, anything."""
        return batch

    def send_together(self, columns: dict[str, Array], size: int) -> list[Any] | None:
        """As `send` for each `size` rows of plain arrays, if that is cheaper for all at once."""
        return None

    def converter(self, column: Array) -> Callable[[Array], Any] | None:
        """The one call that `send` comes down to for slices of this column, if there is one."""
        return None

    def receive(self, sent: Any) -> dict[str, Any]:
        """Called in the consumer's thread, as the batch is delivered. It must not wait for a device."""
        return sent

    def close(self) -> None:
        """Frees idle memory."""


class NumpyTarget(Target):
    def converter(self, column: Array) -> Callable[[Array], Any]:
        return np.asanyarray
