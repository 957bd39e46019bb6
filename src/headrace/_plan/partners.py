"""The node that brings each sample the partners of its mosaic."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from headrace._core.columns import Columns, take
from headrace._core.errors import Origin, require_columns
from headrace._core.memory import Array
from headrace._core.schema import Schema
from headrace._ops.mosaic import TILES, Quartets
from headrace._ops.op import rendered
from headrace._order.keys import Purpose, fold, integers_below, uniform
from headrace._order.request import Request
from headrace._plan.members import Members
from headrace._plan.nodes import Apply, Node, Reorder
from headrace._plan.stages import Wanted
from headrace._plan.transform import Transform

# Apart from the ordinals of ops and sources.
_FIRST_ORDINAL = 1 << 58


class WithPartners(Node):
    """Gives the columns `names` as `Quartets`, which only the `Mosaic` right after it takes.

    The partners are any rows of its input, drawn by the sample's key, so they do not depend on what shares its chunk.
    """

    stored_name = "mosaic"

    def __init__(self, below: Node, names: Sequence[str]) -> None:
        self.below = below
        self.names = tuple(names)
        self.inputs, self.length, self.schema, self.classes = (below,), below.length, below.schema, below.classes
        self._ordinal = _FIRST_ORDINAL + sum(isinstance(node, WithPartners) for node in below.walk())
        self._group_size = TILES if names else 1

    @property
    def features(self) -> Schema:
        return self.below.features

    @property
    def records_per_row(self) -> float:
        return self._group_size * self.below.records_per_row

    def _members(self, request: Request) -> Members:
        # With its own position among the keys, a sample that replaces a damaged one gets other partners.
        keys = fold(request.keys(Purpose.AUGMENT, self._ordinal), request.positions)
        positions = integers_below(uniform(keys, TILES), self.length or 0)
        positions[:, 0] = request.positions
        sizes = np.full(len(positions), self._group_size)
        return Members(self.below, request, positions[:, : self._group_size].ravel(), sizes)

    def fetch(self, request: Request) -> Columns:
        members = self._members(request)
        own_rows = np.arange(len(request.positions)) * self._group_size
        results: dict[str, Any] = {}
        with members.blamed():
            columns = members.fetch()
            require_columns(self.names, columns)
            for name, column in columns.items():
                if name in self.names:
                    results[name] = Quartets(column, members.blamed)
                else:
                    results[name] = take(rendered(column), own_rows, request.memory)
        return results

    def origins(self, request: Request, column: str | None) -> list[Origin]:
        return self.below.origins(request, column)

    def stamps(self, request: Request) -> Array:
        return self._members(request).stamps(len(request.positions))

    def start_downloads(self, request: Request, fits: bool) -> None:
        self.below.start_downloads(self._members(request).request, fits)

    def pruned(self, wanted: Wanted) -> Node:
        """Without its mosaic it stays, alone, so that the other columns keep their draws."""
        is_used = wanted is None or not wanted.isdisjoint(self.names)
        return WithPartners(self.below.pruned(wanted), self.names if is_used else ())

    def over(self, inputs: Sequence[Node]) -> Node:
        return WithPartners(inputs[0], self.names)

    def __str__(self) -> str:
        return "Mosaic's draw of partners"


def with_partners(chain: Node, names: Sequence[str]) -> Node:
    return WithPartners(_leaving_recipes(chain, frozenset(names)), names)


def _leaving_recipes(node: Node, names: frozenset[str]) -> Node:
    """Lets the last transform hand on its images undecoded, so that the mosaic's crops reach the decoder."""
    if isinstance(node, Reorder):
        return node.over([_leaving_recipes(node.below, names)])
    if isinstance(node, Apply) and isinstance(node.stage, Transform):
        if names.isdisjoint(node.stage.names):
            return node.over([_leaving_recipes(node.below, names)])
        return Apply(node.below, replace(node.stage, unrendered=node.stage.unrendered | names))
    return node
