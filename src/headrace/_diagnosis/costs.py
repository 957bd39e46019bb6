"""What each stage costs a step."""

from typing import NamedTuple

from headrace._engine.meter import READS, RUNS_PYTHON, Figures

_MAY_WAIT = (*READS, *RUNS_PYTHON, "iterable", "cache")


class Cost(NamedTuple):
    """In seconds of one thread."""

    cpu: float = 0
    wait: float = 0

    def __add__(self, other: "Cost") -> "Cost":  # type: ignore[override]
        return Cost(self.cpu + other.cpu, self.wait + other.wait)


def costs_of(figures: Figures) -> dict[str, Cost]:
    """A native stage has nothing to wait for but a core."""
    costs = {}
    for key, spent in figures.spent.items():
        wait = max(0, spent.wall - spent.cpu) if figures.stations[key].kind in _MAY_WAIT else 0
        costs[key] = Cost(spent.cpu / figures.steps, wait / figures.steps)
    return costs
