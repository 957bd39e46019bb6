"""`shuffle`: a keyed permutation of the whole input, or one that keeps reads local."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from headrace._core.memory import Array
from headrace._order.blocks import Blocks
from headrace._order.foresight import Foresight, Spans
from headrace._order.keys import Purpose, permute
from headrace._order.lanes import MOST_LANES, SEATS, Lanes, lanes_for
from headrace._order.layouts import Input
from headrace._order.order import Order, require_finite
from headrace._order.request import Request

NEVER = 2**53 - 1
"""An epoch or a cycle that no run reaches. JSON holds it exactly."""


class LanesFrom(NamedTuple):
    """A run that resumed a state of version 1 keeps the order of that version until this epoch or this cycle."""

    epoch: int = 0
    cycle: int = NEVER

    def covers(self, request: Request) -> Array:
        """Whether each row is past the order of version 1. It may be one value for all rows."""
        return (request.epochs >= self.epoch) | (request.cycles >= self.cycle)


@dataclass(frozen=True, eq=False)
class Shuffle(Order):
    window: int | None
    seed: int | None
    reshuffle: bool
    ordinal: int = 0
    """Tells apart the shuffles of one chain that share the loader's seed."""
    lanes_from: LanesFrom = field(default_factory=LanesFrom)
    scatters = True

    def length(self, available: int | None) -> int:
        return require_finite(available, "shuffle()")

    def bound(self, below: Input) -> "Shuffle":
        """A copy, so that reading ahead tells apart two uses of one shuffle in a chain."""
        return replace(self)

    def _keys(self, request: Request) -> Array:
        return request.order_keys(Purpose.SHUFFLE, self.ordinal, self.seed, self.reshuffle)

    @property
    def _keeps_blocks(self) -> bool:
        """A fixed order never changes with a release: parts may have been cut from it, and results stored by it."""
        return not self.reshuffle

    def has_lanes(self, length: int) -> bool:
        return self.window is not None and self.window < length and not self._keeps_blocks

    def _in_lanes(self, request: Request) -> bool | Array:
        """Whether each row has the order of version 2. It is one value if all rows agree."""
        if self._keeps_blocks:
            return False
        if self.lanes_from.epoch == 0:
            return True
        in_lanes = self.lanes_from.covers(request)
        return bool(in_lanes[0]) if in_lanes.all() or not in_lanes.any() else in_lanes

    def places(self, length: int, epoch: int) -> int:
        """How many places of the input it draws on at a time, in this epoch."""
        if self.window is None or self.window >= length:
            return length
        if self.has_lanes(length) and epoch >= self.lanes_from.epoch:
            return lanes_for(self.window, length).places
        return Blocks(self.window, length).places

    def are_all_in_lanes(self, request: Request) -> bool:
        return self._in_lanes(request) is True

    def seats(self, request: Request) -> Array:
        """Of the rows' lanes. Rows without a lane share one seat, which leaves them in the order of their positions."""
        return np.where(self._in_lanes(request), SEATS[request.positions % MOST_LANES], 0)

    def map(self, request: Request, available: int | None) -> Request:
        length = self.length(available)
        keys, positions = self._keys(request), request.positions
        if self.window is None or self.window >= length:
            return request.at(permute(keys, positions, length))
        in_lanes = self._in_lanes(request)
        if in_lanes is False:
            return request.at(Blocks(self.window, length).records(keys, positions))
        records = lanes_for(self.window, length).records(keys, positions)
        if in_lanes is not True:
            records = np.where(in_lanes, records, Blocks(self.window, length).records(keys, positions))
        return request.at(records)

    def map_with_neighbours(self, request: Request, available: int | None) -> Request:
        """Whole pieces or blocks, which are the same on every rank, apart from those that were just foreseen."""
        length = self.length(available)
        if self.window is None or self.window >= length:
            return self.map(request, available)
        foresight = request.foresight or Foresight()
        in_lanes = np.broadcast_to(self._in_lanes(request), len(request.positions))
        parts = []
        if len(rows := np.flatnonzero(~in_lanes)):
            chosen, spans = self._new_blocks(Blocks(self.window, length), request.rows(rows), foresight)
            parts.append((rows[chosen], spans))
        if len(rows := np.flatnonzero(in_lanes)):
            chosen, spans = self._new_pieces(lanes_for(self.window, length), request.rows(rows), foresight)
            parts.append((rows[chosen], spans))
        if not parts:
            return request

        asking_rows, records = [], []
        for rows, spans in parts:
            span_of_record, in_spans = spans.expanded()
            asking_rows.append(rows[span_of_record])
            records.append(in_spans % length)
        return request.rows(np.concatenate(asking_rows)).at(np.concatenate(records))

    def _new_blocks(self, blocks: Blocks, request: Request, foresight: Foresight) -> tuple[Array, Spans]:
        """Returns the first row of each block that the stride before did not meet, and that block."""
        spans = blocks.spans(self._keys(request), request.positions)
        rows = spans.first_of_each()
        earlier_ends = foresight.latest_blocks.get(self, ())
        foresight.latest_blocks[self] = spans.ends[rows]
        rows = rows[~np.isin(spans.ends[rows], earlier_ends)]
        return rows, spans.chosen(rows)

    def _new_pieces(self, lanes: Lanes, request: Request, foresight: Foresight) -> tuple[Array, Spans]:
        """Returns the first row of each span that was not asked for yet, and that span."""
        keys, positions = self._keys(request), request.positions
        spans = lanes.spans(keys, positions, foresight.pieces)
        is_own = lanes.are_dealt_to(positions, foresight.rank, foresight.ranks)

        own_rows = np.flatnonzero(is_own)
        own_rows = own_rows[spans.chosen(own_rows).first_of_each()]
        their_lanes, their_ends = lanes.lanes_of(positions[own_rows]), spans.ends[own_rows]
        latest_ends = foresight.latest_in_lanes.setdefault(self, np.full(lanes.places, -1))
        new_rows = own_rows[their_ends != latest_ends[their_lanes]]
        latest_ends[their_lanes] = their_ends

        # Where a step does not divide evenly, a rank gets a few rows of another's lanes. It takes no neighbours there.
        stray_rows = np.flatnonzero(~is_own)
        if len(stray_rows):
            strays = self.map(request.rows(stray_rows), lanes.length).positions
            spans.starts[stray_rows], spans.ends[stray_rows] = strays, strays + 1
        rows = np.union1d(new_rows, stray_rows)
        return rows, spans.chosen(rows)

    def __str__(self) -> str:
        return self.stored_call()

    def identity(self) -> str:
        return f"{self.stored_call()}#{self.ordinal}"

    def stored_call(self) -> str:
        """The identity without the ordinal, which the only shuffle of a stream does not need."""
        arguments = []
        if self.window is not None:
            arguments.append(f"window={self.window}")
        if self.seed is not None:
            arguments.append(f"seed={self.seed}")
        if not self.reshuffle:
            arguments.append("reshuffle=False")
        return f"shuffle({', '.join(arguments)})"
