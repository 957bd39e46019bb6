"""The node of `pack` and `bucket`, where a scan has found the lengths."""

from collections.abc import Sequence

import numpy as np

from headrace._columns import Columns
from headrace._errors import Origin
from headrace._memory import Array
from headrace._order.classes import hash_of
from headrace._order.layouts import Layouts
from headrace._order.request import Request
from headrace._plan.grouping import Grouping, Groups
from headrace._plan.members import Members
from headrace._plan.nodes import Node
from headrace._plan.stages import Wanted
from headrace._ragged import offsets_from
from headrace._schema import Schema


class Grouped(Node):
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
        sizes = np.diff(groups.offsets)
        return Members(self.below, request, groups.members, sizes), sizes

    def fetch(self, request: Request) -> Columns:
        members, sizes = self._members(request)
        with members.blamed():
            return self.grouping.assemble(members.fetch(), sizes, self.below.features, request.memory)

    def foresee(self, request: Request, fits: bool) -> None:
        self.below.foresee(self._members(request)[0].request, fits)

    @property
    def records_per_row(self) -> float:
        return super().records_per_row * (self.below.length or 1) / max(self._count, 1)

    @property
    def record_count(self) -> int:
        return self._count

    def records(self, request: Request) -> Array:
        return request.positions

    def origins(self, request: Request, column: str | None) -> list[Origin]:
        return [Origin(str(self), int(request.positions[0]))]

    def pruned(self, wanted: Wanted) -> Node:
        return super().pruned(None if wanted is None else wanted.union(self.grouping.needed))

    def over(self, inputs: Sequence[Node]) -> Node:
        return Grouped(inputs[0], self.grouping, self._lengths, self._count)

    def __str__(self) -> str:
        return str(self.grouping)

    def identity(self) -> str:
        return f"{self.grouping.identity()} {hash_of(self._lengths)}"
