"""The node of `episodes`. Its two inputs have one order, and differ only in their transforms and columns."""

from collections.abc import Sequence
from typing import Any

from headrace._core.columns import Columns
from headrace._core.memory import Array
from headrace._core.schema import Feature, Schema, feature_of
from headrace._ops.roles import Roles
from headrace._order.episodes import Drawn, Sampler
from headrace._order.request import Request
from headrace._plan.combining import Union
from headrace._plan.members import MadeOfMembers, Members, feature_of_group, nested
from headrace._plan.nodes import Apply, Node, Reorder
from headrace._plan.stages import Keep, Rename, Select, Wanted
from headrace._plan.transform import Transform
from headrace._storage.demand import CacheDemand

SIDES = ("support_", "query_")
_LABEL, _CLASS_IDS = "label", "class_ids"


class Episodes(MadeOfMembers):
    draws: Sampler

    def __init__(self, inputs: Sequence[Node], sampler: Sampler) -> None:
        self.inputs = tuple(inputs)
        self.draws = sampler
        self.length = sampler.count
        self.classes = inputs[0].classes
        self._features: dict[str, Feature] = {}
        for prefix, below, size in zip(SIDES, inputs, sampler.fixed_sizes, strict=True):
            members = {**below.features, _LABEL: Feature("int64")}
            self._features |= {prefix + name: feature_of_group(feature, size) for name, feature in members.items()}
        self._features[_CLASS_IDS] = feature_of_group(feature_of(sampler.classes.labels[0]), sampler.protocol.ways)
        self.schema = None if any(below.schema is None for below in inputs) else self._features

    @property
    def features(self) -> Schema:
        return self._features

    def fetch(self, request: Request) -> Columns:
        drawn = self.draws.draw(request)
        members_by_side = self._members(request, drawn)
        episode: dict[str, Any] = {}
        for index, side in enumerate((drawn.support, drawn.query)):
            prefix, below, members = SIDES[index], self.inputs[index], members_by_side[index]
            has_fixed_size = self.draws.fixed_sizes[index] is not None
            with members.blamed(may_be_mended=True):
                columns = {**members.fetch(), _LABEL: side.labels}
            with members.blamed():
                columns = nested(columns, side.sizes, below.features, has_fixed_size)
            episode |= {prefix + name: column for name, column in columns.items()}
        labels = self.draws.classes.labels[drawn.classes]
        class_ids: Columns = {_CLASS_IDS: labels.tolist() if labels.dtype == object else labels}
        return episode | nested(class_ids, drawn.ways, {}, self.draws.protocol.ways is not None)

    def _members(self, request: Request, drawn: Drawn) -> list[Members]:
        support, query = drawn.support, drawn.query
        first_query_slots = support.sizes.repeat(query.sizes)  # They follow those of the episode's support.
        return [
            Members(self.inputs[0], request, support.positions, support.sizes),
            Members(self.inputs[1], request, query.positions, query.sizes, first_query_slots),
        ]

    def stamps(self, request: Request) -> Array:
        support, query = self._members(request, self.draws.draw(request))
        return support.stamps(len(request.positions)) + query.stamps(len(request.positions))

    def start_downloads(self, request: Request, fits: bool) -> None:
        for below, members in zip(self.inputs, self._members(request, self.draws.draw(request)), strict=True):
            below.start_downloads(members.request, fits)

    def cache_demand(self) -> CacheDemand:
        return max(below.cache_demand() for below in self.inputs)

    @property
    def records_per_row(self) -> float:
        return self.draws.largest_episode * super().records_per_row

    def pruned(self, wanted: Wanted) -> Node:
        if wanted is None:
            return super().pruned(None)
        needed = (frozenset(_of_side(prefix, wanted)) for prefix in SIDES)
        return self.over([below.pruned(names) for below, names in zip(self.inputs, needed, strict=True)])

    def over(self, inputs: Sequence[Node]) -> Node:
        return Episodes(inputs, self.draws)

    def with_draws(self, draws: Any) -> Node:
        return Episodes(self.inputs, draws)

    def __str__(self) -> str:
        return str(self.draws)


def _of_side(prefix: str, names: Any) -> list[str]:
    return [name.removeprefix(prefix) for name in names if name.startswith(prefix) and name != prefix + _LABEL]


def holds_episodes(node: Node) -> bool:
    return any(isinstance(inner, Episodes) for inner in node.walk())


def on_each_example(node: Node, names: Sequence[str], roles: Roles | None, ops: Sequence[Any]) -> Node | None:
    """Moves a transform of these columns into the episodes. None if they are not known to hold examples."""
    if isinstance(node, Episodes):
        sides = [tuple(_of_side(prefix, names)) for prefix in SIDES]
        if sum(map(len, sides)) < len(names):
            return None
        if roles and all(sides):
            raise ValueError("With roles, give the support columns one transform(), and the query columns another.")
        transformed: list[Node] = [
            Apply(below, Transform.of(side, roles, ops, below.features)) if side else below
            for below, side in zip(node.inputs, sides, strict=True)
        ]
        return node.over(transformed)
    if node.schema is not None and not node.schema.keys() >= set(names):
        return None
    if isinstance(node, Apply) and isinstance(node.stage, Rename):
        names = [*map(node.stage.old_name, names)]
    elif not (isinstance(node, Reorder | Union) or (isinstance(node, Apply) and _passes_on(node.stage, names))):
        return None
    inputs = [moved for below in node.inputs if (moved := on_each_example(below, names, roles, ops))]
    return node.over(inputs) if len(inputs) == len(node.inputs) else None


def _passes_on(stage: object, names: Sequence[str]) -> bool:
    return isinstance(stage, Select | Keep) or (isinstance(stage, Transform) and set(stage.names).isdisjoint(names))
