"""The node of `hr.mix`."""

from collections.abc import Sequence
from typing import Any

from headrace._core.columns import Columns
from headrace._core.memory import Array
from headrace._core.schema import Feature, Schema
from headrace._order.mixture import Mixture
from headrace._order.repeat import Repeat
from headrace._order.request import Request
from headrace._plan.combining import Union, common_classes, common_schema
from headrace._plan.nodes import Node, Reorder
from headrace._plan.stages import Wanted

_SOURCE_ID = "source_id"


class Mix(Union):
    """Its inputs are endless."""

    draws: Mixture

    def __init__(self, inputs: Sequence[Node], mixture: Mixture, tells_source: bool, first_epoch: int = 0) -> None:
        self.inputs = tuple(inputs)
        self.draws = mixture
        self.length = mixture.count
        self.tells_source = tells_source
        self.first_epoch = first_epoch
        """From which an epoch goes on where the one before it stopped. See `keyed_orders.py`."""
        self.stored_name = "mix with source_id" if tells_source else "mix"
        used = [node for node in inputs if node.length != 0]
        self._own: Schema = {_SOURCE_ID: Feature("int64")} if tells_source else {}
        schema = common_schema("mix", used)
        self.schema = None if schema is None else {**schema, **self._own}
        if any(name in node.features for node in used for name in self._own):
            raise ValueError(f"The datasets have a column {_SOURCE_ID!r} already. Rename it, or pass source_id=False.")
        self.classes = common_classes(used) if all(node.classes is not None for node in used) else None

    @classmethod
    def of(cls, nodes: Sequence[Node], mixture: Mixture, tells_source: bool) -> "Mix":
        for number, (node, weight) in enumerate(zip(nodes, mixture.weights, strict=True)):
            if node.length == 0 and weight:
                raise ValueError(f"Dataset {number} of the mix is empty. Leave it out, or give it the weight 0.")
        endless = [Reorder(node, Repeat(None)) if node.length else node for node in nodes]
        return cls(endless, mixture, tells_source)

    @property
    def features(self) -> Schema:
        return {**super().features, **self._own}

    def _routed(self, request: Request) -> tuple[Array, Request]:
        return self.draws.route(request)

    def _with_owners(self, columns: Columns, owners: Array) -> Columns:
        return {**columns, _SOURCE_ID: owners} if self.tells_source else columns

    def pruned(self, wanted: Wanted) -> Node:
        return super().pruned(wanted and wanted.difference(self._own))

    def over(self, inputs: Sequence[Node]) -> Node:
        return Mix(inputs, self.draws, self.tells_source, self.first_epoch)

    def with_draws(self, draws: Any) -> Node:
        return Mix(self.inputs, draws, self.tells_source, self.first_epoch)

    def __str__(self) -> str:
        return "mix with source_id" if self.tells_source else "mix"
