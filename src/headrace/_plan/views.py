"""The node that fetches its rows once and renders several views of them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from headrace._core.blobs import Blobs
from headrace._core.columns import Column, Columns, detached, take
from headrace._core.errors import Origin
from headrace._core.memory import Memory
from headrace._core.schema import Feature, Schema
from headrace._ops import op_traits
from headrace._ops.pixels import Pixels
from headrace._ops.shared_decoding import rendered_together
from headrace._order.request import Request
from headrace._plan.nodes import Node
from headrace._plan.stages import Stage
from headrace._plan.transform import Transform

_Opened: TypeAlias = dict[object, tuple[Columns, Columns]]
"""The inputs and the results of the stages that have opened files for a chunk."""


class View(NamedTuple):
    number: int
    columns: tuple[str, ...]
    """Those of the input that it starts from."""
    stages: tuple[Stage, ...]
    """They hold no code of the user's. The recipes that they leave `unrendered` are rendered together."""
    results: Schema

    def key_of(self, name: str) -> str:
        """The views may use the same names, so the node's columns begin with the view's number."""
        return f"{self.number}/{name}"


class _Part(NamedTuple):
    stage: Stage
    opening: object = None
    """If the stage only opens files: a value that is equal for all stages that open them in the same way."""


class Views(Node):
    def __init__(self, below: Node, views: Sequence[View]) -> None:
        self.below = below
        self.views = tuple(views)
        self.inputs, self.length, self.classes = (below,), below.length, below.classes
        schema: dict[str, Feature] = {}
        for view in views:
            schema |= {view.key_of(name): feature for name, feature in view.results.items()}
        self.schema = schema
        self._parts = [_parts_of(view.stages) for view in views]

    def fetch(self, request: Request) -> Columns:
        fetched = self.below.fetch(request)
        opened: _Opened = {}
        results: dict[str, Any] = {}
        for view, parts in zip(self.views, self._parts, strict=True):
            columns = {name: fetched[name] for name in view.columns}
            for part in parts:
                columns = _run_once(part, columns, request, opened)
            results |= {view.key_of(name): column for name, column in columns.items()}

        recipes = {key: column for key, column in results.items() if isinstance(column, Pixels)}
        results.update(zip(recipes, rendered_together(list(recipes.values())), strict=True))
        return _without_aliases(results, request.memory)

    def origins(self, request: Request, column: str | None) -> list[Origin]:
        return self.below.origins(request, None)

    def over(self, inputs: Sequence[Node]) -> Node:
        return Views(inputs[0], self.views)

    def __str__(self) -> str:
        return f"{len(self.views)} views"


def _parts_of(stages: Sequence[Stage]) -> list[_Part]:
    """Cuts the reading and decoding of files off the start of each transform, so that the views can share them."""
    parts = []
    for stage in stages:
        if not isinstance(stage, Transform):
            parts.append(_Part(stage))
            continue
        steps = list(stage.steps)
        for single in stage.one_op_each():
            step = single.steps[0]
            settings = op_traits.settings_of_opening(step.op)
            if settings is None:
                break
            drafts = tuple(name in (op_traits.drafted(step.op) or ()) for name in stage.names)
            opening = replace(single, unrendered=frozenset(stage.names))
            parts.append(_Part(opening, (settings, step.roles, drafts)))
            del steps[0]
        # Even without steps, it renders the columns that are not to stay recipes.
        parts.append(_Part(replace(stage, steps=tuple(steps))))
    return parts


def _run_once(part: _Part, columns: Columns, request: Request, opened: _Opened) -> Columns:
    """Reuses the result if an earlier view has opened the same files in the same way."""
    stage = part.stage
    if part.opening is None or not isinstance(stage, Transform):
        return stage.run(columns, None, request)
    key = (part.opening, *[id(columns[name]) for name in stage.names])
    if key not in opened:
        own = {name: columns[name] for name in stage.names}
        opened[key] = own, stage.run(own, None, request)  # The inputs are kept, so that their ids stay theirs.
    _, results = opened[key]
    return columns | dict(zip(stage.names, results.values(), strict=True))


def _without_aliases(columns: Columns, memory: Memory) -> Columns:
    """A column that passed unchanged through two views is copied, as users may change either in place."""
    seen: set[int] = set()
    separate: Columns = {}
    for name, column in columns.items():
        separate[name] = _copy(column, memory) if id(column) in seen else column
        seen.add(id(column))
    return separate


def _copy(column: Column, memory: Memory) -> Column:
    if isinstance(column, Blobs):  # Users get these as bytes objects.
        return column
    if isinstance(column, list):
        return [detached(value) for value in column]
    return take(column, np.arange(len(column)), memory)
