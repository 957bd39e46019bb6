"""Where batches go: the interface between the engine and a framework."""

from collections.abc import Callable
from typing import Any

import numpy as np

from headrace._memory import Allocate, Array
from headrace._order.schedule import Schedule
from headrace._plan.plan import Plan


class Target:
    """Each framework has a subclass."""

    runs_trailing_ops = False
    """Whether it does the plan's `device_ops` itself."""
    calls_function = False
    """Whether `receive` runs a user's function, which may use any column and make new ones."""
    receives = False
    """Whether it has work to do in the consumer's thread."""
    allocate_columns: Allocate | None = None
    """Memory that batches should be written into, if not the loader's own."""

    def open(self, plan: Plan, schedule: Schedule) -> None:
        """Called in the consumer's thread, before each iteration."""

    def send(self, batch: dict[str, Any]) -> Any:
        """Called in a worker, ahead of the step. Returns the batch, or if `receives`, anything."""
        return batch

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
