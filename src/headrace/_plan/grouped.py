"""The node of `pack`, `bucket` and `batch(by=)`, where a scan has found what they go by."""

import hashlib
from collections.abc import Sequence

import numpy as np

from headrace._core.columns import Columns
from headrace._core.errors import RowError
from headrace._core.memory import Array
from headrace._core.ragged import offsets_from
from headrace._core.schema import Schema
from headrace._order.layouts import Layouts, room_for_layouts
from headrace._order.repeat import Repeat
from headrace._order.request import Request
from headrace._order.survivors import Survivors
from headrace._plan.by_group import ByGroup
from headrace._plan.grouping import Grouping, Groups
from headrace._plan.members import MadeOfMembers, Members
from headrace._plan.nodes import Node, Reorder
from headrace._plan.stages import Wanted

_HASHED_AT_ONCE = 2**15


class Grouped(MadeOfMembers):
    """`lengths` has one for each record."""

    def __init__(self, below: Node, grouping: Grouping, lengths: Array, count: int) -> None:
        self.below = below
        self.grouping = grouping
        self.inputs = (below,)
        self.length = count
        self.classes = below.classes
        self.schema = None if below.schema is None else self.features
        self._lengths = lengths
        self._count = count
        self._layouts = Layouts(below.as_input(), lengths, grouping.layout)

    @property
    def features(self) -> Schema:
        return self.grouping.features(self.below.features)

    def _groups(self, request: Request) -> Groups:
        """One for each row. The rows may belong to several epochs, each with its own layout."""
        parts = self._layouts.of(request)
        chosen = [layout.chosen(request.positions[rows]) for rows, layout in parts]
        if len(chosen) == 1:
            return chosen[0]
        members = np.concatenate([groups.members for groups in chosen])
        sizes = np.concatenate([np.diff(groups.offsets) for groups in chosen])
        row_of_group = np.concatenate([np.asarray(rows) for rows, _ in parts])
        return Groups(members, offsets_from(sizes)).chosen(row_of_group.argsort())

    def _members(self, request: Request) -> tuple[Members, Array]:
        """Also returns how many each row has."""
        groups = self._groups(request)
        if request.damaged:  # The request then has one row.
            sound = groups.members[~np.isin(groups.members, request.damaged)]
            if not len(sound):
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
        return super().pruned(None if wanted is None else self.grouping.needed_for(wanted))

    def over(self, inputs: Sequence[Node]) -> Node:
        return Grouped(inputs[0], self.grouping, self._lengths, self._count)

    def __str__(self) -> str:
        return str(self.grouping)

    def identity(self) -> str:
        return f"{self.grouping.identity()} {_hash_of_lengths(self._lengths)}"


def only_stacks_groups(node: Node) -> bool:
    """Whether it is a `batch(by=)` that looks at no pixel, so that a device may finish the images afterwards."""
    if not (isinstance(node, Grouped) and isinstance(node.grouping, ByGroup)):
        return False
    return node.grouping.collates and node.grouping.pad is None


def _hash_of_lengths(lengths: Array) -> str:
    """Saved states hold the hash of eight bytes for each length. They are widened in steps, to spare a copy of all."""
    wide = np.int64 if lengths.dtype.kind == "u" else lengths.dtype
    hashed = hashlib.sha256(b"%d:" % len(lengths))
    for start in range(0, len(lengths), _HASHED_AT_ONCE):
        hashed.update(lengths[start : start + _HASHED_AT_ONCE].astype(wide).data)
    return hashed.hexdigest()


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
