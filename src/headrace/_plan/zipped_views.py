"""Lowers a zip whose inputs read the same records in the same order, so that it reads and decodes them once.

Each such input is cut in three. The rows below all its stages are fetched once for all. The stages that only note
recipes move into a `Views` node. The stages after those, such as functions of the user's, stay nodes of their own.
"""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from headrace._core.columns import Columns
from headrace._core.errors import Origin, RowError
from headrace._core.memory import Array
from headrace._core.schema import Schema
from headrace._ops import op_traits
from headrace._ops.pixels import Pixels
from headrace._ops.roles import Image
from headrace._order.request import Request
from headrace._plan.combining import Zip, side_by_side
from headrace._plan.nodes import Apply, Node
from headrace._plan.one_call import in_one_call
from headrace._plan.rehearsal import noted
from headrace._plan.same_rows import one_for_both
from headrace._plan.stages import Keep, Rename, Select, Stage, Wanted
from headrace._plan.transform import Transform
from headrace._plan.views import View, Views


class ZipOfViews(Node):
    """Its inputs are the `Views` nodes, and then a branch for each input of the `plain` zip."""

    def __init__(self, plain: Node, inputs: Sequence[Node]) -> None:
        self.plain = plain
        self.inputs = tuple(inputs)
        self.length, self.schema, self.classes = plain.length, plain.schema, plain.classes
        self._views = self.inputs[: -len(plain.inputs)]
        self._branches = self.inputs[-len(plain.inputs) :]

    @property
    def features(self) -> Schema:
        return self.plain.features

    def fetch(self, request: Request) -> Columns:
        rendered: Columns | None = None
        with suppress(RowError):
            rendered = side_by_side([node.fetch(request) for node in self._views])
        if rendered is None:
            # Only the views on their own can tell which fails first, and in which column. No user's code has run yet.
            return self.plain.fetch(request)
        request = request._replace(views=rendered)
        return side_by_side([branch.fetch(request) for branch in self._branches])

    def origins(self, request: Request, column: str | None) -> list[Origin]:
        return self.plain.origins(request, column)

    def pruned(self, wanted: Wanted) -> Node:
        return self.plain.pruned(wanted)

    @property
    def record_count(self) -> int:
        return self.plain.record_count

    def records(self, request: Request) -> Array:
        return self.plain.records(request)

    def stamps(self, request: Request) -> Array:
        return self.plain.stamps(request)

    def over(self, inputs: Sequence[Node]) -> Node:
        return ZipOfViews(self.plain, inputs)

    def __str__(self) -> str:
        return str(self.plain)


class TakeView(Node):
    """The start of a branch of a `ZipOfViews`. It takes its view's columns out of the request."""

    def __init__(self, view: View, replaced: Node) -> None:
        self.view = view
        self.inputs, self.length, self.schema, self.classes = (), replaced.length, view.results, replaced.classes
        self._keys = {name: view.key_of(name) for name in view.results}
        self._replaced = replaced

    def fetch(self, request: Request) -> Columns:
        return {name: request.views[key] for name, key in self._keys.items()}

    def origins(self, request: Request, column: str | None) -> list[Origin]:
        return self._replaced.origins(request, column)

    def over(self, inputs: Sequence[Node]) -> Node:
        return self

    def __str__(self) -> str:
        return f"view {self.view.number}"


def with_shared_views(node: Node) -> Node:
    """It changes no sample, and runs last, as the other passes know only the plain zip."""
    inputs = tuple([with_shared_views(below) for below in node.inputs])
    if inputs != node.inputs:
        node = node.over(inputs)
    return _lowered(node) if isinstance(node, Zip) else node


@dataclass
class _Group:
    """Inputs of a zip that read the same records."""

    rows: Node
    """With the columns of them all."""
    indices: list[int]


def _lowered(plain: Zip) -> Node:
    rows_of_each, stages_of_each = zip(*map(_rows_and_stages, plain.inputs), strict=True)
    branches = list(plain.inputs)
    views_nodes = []
    for group in _groups(plain, rows_of_each):
        uses = Counter(name for index in group.indices for name in rows_of_each[index].features)
        if max(uses.values(), default=0) < 2:
            continue
        views = []
        for index in group.indices:
            rows = rows_of_each[index]
            early_stages, late_stages = _cut(stages_of_each[index])
            early = _applied(rows, early_stages)
            views.append(View(index + 1, tuple(rows.features), tuple(early_stages), early.features))
            branches[index] = _applied(TakeView(views[-1], early), late_stages)
        views_nodes.append(Views(group.rows, views))
    return ZipOfViews(plain, [*views_nodes, *branches]) if views_nodes else plain


def _rows_and_stages(node: Node) -> tuple[Node, list[Stage]]:
    stages = []
    while isinstance(node, Apply):
        stages.append(node.stage)
        node = node.below
    return node, stages[::-1]


def _applied(node: Node, stages: Sequence[Stage]) -> Node:
    for stage in stages:
        node = Apply(node, stage)
    return node


def _groups(plain: Zip, rows_of_each: Sequence[Node]) -> list[_Group]:
    groups: list[_Group] = []
    for index, rows in enumerate(rows_of_each):
        # Small records are read faster twice in one call than once in several.
        if rows.schema is None or in_one_call(plain.inputs[index]):
            continue
        for group in groups:
            if both := one_for_both(group.rows, rows):
                group.rows = both
                group.indices.append(index)
                break
        else:
            groups.append(_Group(rows, [index]))
    return groups


def _cut(stages: list[Stage]) -> tuple[list[Stage], list[Stage]]:
    """The stages that go into the `Views` node, and the rest. The first end before any decoded image is rendered."""
    early: list[Stage] = []
    late: list[Stage] = []
    recipes: dict[str, Pixels] = {}  # Of an imaginary image, for each column that has been decoded.
    for index, stage in enumerate(stages):
        if isinstance(stage, Select | Keep):
            recipes = {name: recipe for name, recipe in recipes.items() if name in stage.names}
        elif isinstance(stage, Rename):
            recipes = {stage.new_names.get(name, name): recipe for name, recipe in recipes.items()}
        elif isinstance(stage, Transform) and (count := _noted_steps(stage, recipes)):
            if count < len(stage.steps):
                first_part = Transform(stage.names, stage.steps[:count], stage.steps[count].inputs)
                early.append(replace(first_part, unrendered=frozenset(stage.names)))
                late = [replace(stage, steps=stage.steps[count:]), *stages[index + 1 :]]
                break
            # A column that nothing uses is still rendered, which may show damage.
            used = [name for name in stage.names if stage.wanted is None or name in stage.wanted]
            stage = replace(stage, unrendered=frozenset(used))
        else:
            late = stages[index:]
            break
        early.append(stage)

    if any(recipe.awaits_resize for recipe in recipes.values()):  # A draft must reach its resize as a recipe.
        return [], stages
    return early, late


def _noted_steps(stage: Transform, recipes: dict[str, Pixels]) -> int:
    """How many of its first steps leave the decoded images recipes. It brings `recipes` up to date."""
    if stage.is_for_gpu:
        return 0
    for count, (op, inputs, roles, _) in enumerate(stage.steps):
        if op_traits.users_code(op, False):
            return count
        after = {}
        for name, feature, role in zip(stage.names, inputs, roles.each, strict=True):
            if isinstance(role, Image) and (name in recipes or op_traits.fuses_as(op) == "decode"):
                recipe = noted(op, feature, recipes.get(name))
                if recipe is None:
                    return count
                if name in (op_traits.drafted(op) or ()):
                    recipe = replace(recipe, source=recipe.source._replace(is_draft=True))
                after[name] = recipe
        recipes.update(after)
    return len(stage.steps)
