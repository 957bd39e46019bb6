"""What a loader shares with the runners of the chains before its filters, packs and buckets."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from headrace._core.errors import RecordError
from headrace._engine.early_work import EarlyWork
from headrace._engine.meter import Meter, Stopwatch
from headrace._engine.tally import Tally
from headrace._plan.nodes import Node

if TYPE_CHECKING:
    from headrace._engine.backends.backend import WorkerBackend


@dataclass(frozen=True)
class Accounts:
    tally: Tally
    meter: Meter = field(default_factory=Meter)
    backends: "dict[Node, WorkerBackend]" = field(default_factory=dict)
    """By chain. The runner before a filter lasts for one epoch, and its worker processes should last longer."""
    early: EarlyWork | None = None
    """Set for an iteration that was begun before it was asked for."""

    def record_upstream(self, stopwatch: Stopwatch, steps: int) -> None:
        """The steps of the chain before a filter are not the loader's."""
        self.meter.record(stopwatch, 0)

    def count_damage(self, errors: list[RecordError]) -> None:
        if not (self.early and self.early.is_void):
            self.tally.count_damage(errors)
