"""`repeat_each`."""

from dataclasses import dataclass

import numpy as np

from headrace._order.order import Order
from headrace._order.request import Request

# A power of two, so that every odd stride goes through all samples of a run.
_RUN = 8


@dataclass(frozen=True)
class RepeatEach(Order):
    """Goes through each run of eight samples `count` times, before the next run.

    The copies of a sample are thus near enough to share a step. Each round has another odd stride, which gives a
    sample other neighbours and keeps its copies an even distance apart. So they are never neighbours, and
    seldom the two ends of a batch. Headrace's `MixUp` and `CutMix` do not rely on that, but other code may.
    """

    count: int

    def length(self, available: int | None) -> int | None:
        return None if available is None else available * self.count

    def map(self, request: Request, available: int | None) -> Request:
        runs, within_run = np.divmod(request.positions, _RUN * self.count)
        rounds, places = np.divmod(within_run, _RUN)
        strides = 2 * rounds + 1
        positions = runs * _RUN + places * strides % _RUN
        if available is None or available % _RUN == 0:
            return request.at(positions)

        # The samples that fill no run go round in their order. One alone joins the run before it.
        rest = available % _RUN
        if rest == 1 and available > _RUN:
            rest += _RUN
        first_of_rest = available - rest
        within_rest = request.positions - first_of_rest * self.count
        return request.at(np.where(within_rest < 0, positions, first_of_rest + within_rest % rest))

    def __str__(self) -> str:
        return f"repeat_each({self.count})"

    def identity(self) -> str:
        return f"repeat_each({self.count})"
