"""Deals a step's rows to the ranks by the lanes of a windowed shuffle, so that each machine reads its own regions."""

from dataclasses import dataclass

import numpy as np

from headrace._core.columns import rows_by_group
from headrace._core.launchers import is_all_on_this_machine
from headrace._core.memory import Array
from headrace._order.lanes import MOST_LANES, SEATS
from headrace._order.repeat import Repeat
from headrace._order.repeat_each import RepeatEach
from headrace._order.request import Request
from headrace._order.selection import Skip, Take
from headrace._order.shuffle import LanesFrom, Shuffle
from headrace._plan.combining import Union
from headrace._plan.flattening import Flattened
from headrace._plan.members import MadeOfMembers
from headrace._plan.nodes import Node, Reorder
from headrace._plan.older_windows import lanes_from


@dataclass(frozen=True)
class LaneSeating:
    """The `Seating` of a chain. It follows each position up the tree, as far as the shuffle that gives it a lane."""

    root: Node
    seed: int
    lanes_from: LanesFrom

    def seats(self, epochs: Array, final_positions: Array) -> Array:
        return _seats(self.root, Request(self.seed, epochs, final_positions, final_positions), self.lanes_from)

    def first_in_lanes(self, epochs: Array, final_positions: Array, rows: int) -> int | None:
        node, request = self.root, Request(self.seed, epochs, final_positions, final_positions)
        while not isinstance(node, Union | Flattened) and len(node.inputs) == 1:
            first, last = request.positions.tolist()
            if last - first != rows - 1 or request.epochs[0] != request.epochs[-1]:
                return None
            if isinstance(node, Reorder) and isinstance(node.order, Shuffle):
                return first if node.order.are_all_in_lanes(request) else None
            if isinstance(node, Reorder):
                if not isinstance(node.order, Take | Skip | Repeat):  # Only these keep neighbours together.
                    return None
                request = node._bound.map(request, node.below.length)
            node = node.inputs[0]
        return None


def seating_of(root: Node, seed: int, world_size: int) -> LaneSeating | None:
    """None if the ranks take consecutive slices of a step. Those mix best, as each rank then draws on all lanes."""
    if world_size == 1 or not _has_lanes(root) or is_all_on_this_machine(world_size):
        return None
    return LaneSeating(root, seed, lanes_from(root) or LanesFrom())


def _has_lanes(node: Node) -> bool:
    if isinstance(node, MadeOfMembers):  # One row has members of many lanes.
        return False
    if isinstance(node, Reorder) and isinstance(node.order, Shuffle):
        return node.order.has_lanes(node.length or 0)
    # Dealing by lanes would give one rank all copies of a sample, with too few other samples to keep them apart.
    if isinstance(node, Reorder) and (node.order.is_drawn or isinstance(node.order, RepeatEach)):
        return False
    return any(map(_has_lanes, node.inputs))


def _seats(node: Node, request: Request, start: LanesFrom) -> Array:
    if not _has_lanes(node):  # An input of a mix or a concat. Its rows are spread evenly, as those of lanes are.
        return SEATS[request.positions % MOST_LANES]
    if isinstance(node, Reorder):
        if isinstance(node.order, Shuffle):
            return node.order.seats(request)
        return _seats(node.below, node._bound.map(request, node.below.length), start)
    if isinstance(node, Flattened):
        return _seats(node.below, node.for_wholes(request), start)
    if isinstance(node, Union):
        owners, routed = node._routed(request)
        seats = np.empty(len(owners), SEATS.dtype)
        for rows in rows_by_group(owners)[1]:
            seats[rows] = _seats(node.inputs[owners[rows[0]]], routed.rows(rows), start)
        # In an epoch of version 1, the inputs without lanes must not be dealt either.
        return np.where(start.covers(request), seats, 0)
    return _seats(next(filter(_has_lanes, node.inputs)), request, start)
