"""The node of `pack` and `bucket`, where a scan has found the lengths."""

from collections.abc import Sequence

import numpy as np

from headrace._core.columns import Columns
from headrace._core.errors import RowError
from headrace._core.memory import Array
from headrace._core.ragged import offsets_from
from headrace._core.schema import Schema
from headrace._order.layouts import Layouts, room_for_layouts
from headrace._order.order import hash_of
from headrace._order.repeat import Repeat
from headrace._order.request import Request
from headrace._order.survivors import Survivors
from headrace._plan.grouping import Grouping, Groups
from headrace._plan.members import MadeOfMembers, Members
from headrace._plan.nodes import Node, Reorder
from headrace._plan.stages import Wanted


class Grouped(MadeOfMembers):
    """`lengths` has one for each record."""

    def __init__(self, below: Node, grouping: Grouping, lengths: Array, count: int) -> None:
        self.below, self.grouping, self._lengths, self._count = below, grouping, lengths, count
        self.inputs, self.length, self.classes = (below,), count, below.classes
        self.schema = None if below.schema is None else self.features
        self._layouts = Layouts(below.as_input(), lengths, grouping.groups)

    @property
    def features(self) -> Schema:
        return self.grouping.features(self.below.features)

    def _members(self, request: Request) -> tuple[Members, Array]:
        parts = self._layouts.of(request)
        chosen = [groups.chosen(request.positions[rows]) for rows, groups in parts]
        groups = chosen[0]
        if len(parts) > 1:
            sizes = np.concatenate([np.diff(part.offsets) for part in chosen])
            groups = Groups(np.concatenate([part.members for part in chosen]), offsets_from(sizes))
            groups = groups.chosen(np.concatenate([np.asarray(rows) for rows, _ in parts]).argsort())
        if request.damaged:
            if not len(sound := groups.members[~np.isin(groups.members, request.damaged)]):
                raise RowError(0, "all its samples are damaged")
            groups = Groups(sound, offsets_from([len(sound)]))
        sizes = np.diff(groups.offsets)
        return Members(self.below, request, groups.members, sizes), sizes

    def fetch(self, request: Request) -> Columns:
        members, sizes = self._members(request)
        try:
            with members.blamed(may_be_mended=True):
                return self.grouping.assemble(members.fetch(), sizes, self.below.features, request.memory)
        except RowError as error:
            error.member_is_left_out = True  # A stand-in might not fit.
            raise

    def stamps(self, request: Request) -> Array:
        return self._members(request)[0].stamps(len(request.positions))

    def start_downloads(self, request: Request, fits: bool) -> None:
        self.below.start_downloads(self._members(request)[0].request, fits)

    @property
    def records_per_row(self) -> float:
        return super().records_per_row * (self.below.length or 1) / max(self._count, 1)

    def pruned(self, wanted: Wanted) -> Node:
        return super().pruned(None if wanted is None else wanted.union(self.grouping.needed))

    def over(self, inputs: Sequence[Node]) -> Node:
        return Grouped(inputs[0], self.grouping, self._lengths, self._count)

    def __str__(self) -> str:
        return str(self.grouping)

    def identity(self) -> str:
        return f"{self.grouping.identity()} {hash_of(self._lengths)}"


def require_few_layouts(node: Node, asked: int, rounds: int = 1) -> None:
    """For a shuffle of `asked` positions. Each batch would need the layouts of all the rounds that they span."""
    has_layouts = isinstance(node, Grouped) or (isinstance(node, Reorder) and isinstance(node.order, Survivors))
    if has_layouts and node.varies and rounds > room_for_layouts(node.inputs[0].length or 0):
        raise ValueError(
            f"shuffle() would mix {rounds:,} rounds of {node}, and each has an order of its own to work out. Shuffle "
            f"only once: before it, or here."
        )
    for below in node.inputs:
        if isinstance(node, Reorder) and isinstance(node.order, Repeat) and below.length:
            rounds *= -(-asked // below.length)
        require_few_layouts(below, below.length or asked, rounds)
