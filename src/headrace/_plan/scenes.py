"""What a chain remembers of roles: which columns show one scene, and which were moved before they had a role."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeAlias

from headrace._ops.convert_boxes import ConvertBoxes, role_after
from headrace._ops.motion import moves_pixels
from headrace._ops.op import BuiltInOp, Op
from headrace._ops.roles import Boxes, Declared, Follower, with_columns, with_trusted_units
from headrace._ops.step import Step
from headrace._ops.stored_roles import StoredRoles
from headrace._plan.episodes import SIDES, Episodes
from headrace._plan.flattening import FlatMap, FlattenedStream
from headrace._plan.nodes import Apply, Node, Read
from headrace._plan.stacked_views import MakeViews
from headrace._plan.stages import Map, MapRows, Rename, Select
from headrace._plan.streamed import ReadStream
from headrace._plan.transform import Transform
from headrace._plan.unindexed import Filtered

Scene: TypeAlias = dict[str, Declared]
"""Columns that show the same area. The columns that follow boxes are named in their role."""


class EarlyMove(NamedTuple):
    """An op that moved these columns, to which no role was given."""

    names: frozenset[str]
    op: Op


@dataclass(frozen=True)
class Scenes:
    each: tuple[Scene, ...] = ()
    doubts: Mapping[str, str] = field(default_factory=dict)
    """Why a column's role may no longer hold."""
    early_moves: tuple[EarlyMove, ...] = ()
    converted: frozenset[str] = frozenset()
    """The boxes whose format `ConvertBoxes` has set, with no code of the user's since."""

    def around(self, names: Iterable[str]) -> Scene:
        """All columns that share a scene with one of these."""
        given = set(names)
        return {name: role for scene in self.each if given & columns_of(scene) for name, role in scene.items()}

    def with_scene(self, scene: Scene) -> "Scenes":
        """It joins the scenes that it shares a column with."""
        others = tuple(other for other in self.each if columns_of(other).isdisjoint(scene))
        doubts = {name: doubt for name, doubt in self.doubts.items() if name not in scene}
        return replace(self, each=(*others, self.around(scene) | scene), doubts=doubts)

    def renamed(self, new_name: Callable[[str], str | None]) -> "Scenes":
        """A column whose new name is None is gone."""

        def new_names(names: Iterable[str]) -> list[str]:
            return [new for name in names if (new := new_name(name)) is not None]

        def under_new_names(mapping: Mapping[str, Any]) -> dict[str, Any]:
            return {new: value for name, value in mapping.items() if (new := new_name(name)) is not None}

        def new_role(role: Declared) -> Declared:
            if isinstance(role, Boxes):
                return with_columns(role, new_names(role.follow), new_names(role.unrelated))
            return role

        each = []
        for scene in self.each:
            each.append({new: new_role(role) for new, role in under_new_names(scene).items()})
        doubts = under_new_names(self.doubts)
        moves = [EarlyMove(frozenset(new_names(move.names)), move.op) for move in self.early_moves]
        return Scenes(tuple(filter(None, each)), doubts, tuple(moves), frozenset(new_names(self.converted)))

    def within(self, names: Iterable[str]) -> "Scenes":
        kept = set(names)
        return self.renamed(lambda name: name if name in kept else None)


def columns_of(scene: Scene) -> set[str]:
    followers = [name for role in scene.values() if isinstance(role, Boxes) for name in role.follow]
    return {*scene, *followers}


def scenes_of(node: Node, doubts_after_map: Callable[[Apply, Scenes], Mapping[str, str]] | None = None) -> Scenes:
    """After a function whose columns are not declared, it may name columns that are gone.

    Without `doubts_after_map`, which runs the user's code, a `map` is taken to keep all roles.
    """
    if isinstance(node, ReadStream) and isinstance(node.stream, Filtered | FlattenedStream):
        return scenes_of(node.stream.upstream, doubts_after_map)
    if isinstance(node, Read) and node.source.roles:
        return Scenes((dict(node.source.roles),)).within(node.columns)
    if stored := stored_roles_of(node):
        scenes = Scenes(stored.scenes, stored.doubts)
        return scenes if node.schema is None else scenes.within(node.schema)
    inputs = [scenes_of(below, doubts_after_map) for below in node.inputs]
    if isinstance(node, Episodes):
        return _joined([_with_prefix(scenes, prefix) for prefix, scenes in zip(SIDES, inputs, strict=True)])
    scenes = _joined(inputs)
    if not isinstance(node, Apply):
        return scenes
    stage = node.stage
    if isinstance(stage, Transform):
        for step in stage.steps:
            scenes = _after_step(scenes, stage.names, step)
    elif isinstance(stage, MakeViews):
        scenes = _after_views(scenes, stage)
    elif isinstance(stage, FlatMap):
        scenes = replace(scenes, early_moves=())
        scenes = scenes if stage.features is None else scenes.within(stage.features)
    elif isinstance(stage, Select):
        scenes = scenes.within(stage.names)
    elif isinstance(stage, Rename):
        scenes = _after_renaming(scenes, stage.new_names)
    elif isinstance(stage, Map | MapRows):  # It may have made masks or boxes that fit the images as they are now.
        scenes = replace(scenes, early_moves=(), converted=frozenset())
        if doubts_after_map and any(len(scene) > 1 for scene in scenes.each):
            scenes = replace(scenes, doubts={**scenes.doubts, **doubts_after_map(node, scenes)})
        scenes = scenes if node.schema is None else scenes.within(node.schema)
    return scenes


def stored_roles_of(node: Node) -> StoredRoles | None:
    """For a node that reads what `write_tfrecord` wrote."""
    if isinstance(node, ReadStream) and node.stream.shards:
        return node.stream.shards.stored_roles
    return node.source.stored_roles if isinstance(node, Read) else None


def _after_views(scenes: Scenes, stage: MakeViews) -> Scenes:
    """Each stack is a scene of its own, whose roles hold again after `unbatch`."""
    each = [scenes.renamed(lambda name: None if name in stage.names else name)]
    for stack in stage.stacks:
        own = scenes.with_scene(dict(stage.declared)) if stage.declared else scenes
        for transform in stack.kinds[0].transforms:
            for step in transform.steps:
                own = _after_step(own, transform.names, step)
        each.append(own.renamed(stack.new_names.get))
    return _joined(each)


def _with_prefix(scenes: Scenes, prefix: str) -> Scenes:
    return scenes.renamed(lambda name: prefix + name)


def _joined(inputs: list[Scenes]) -> Scenes:
    joined = Scenes()
    doubts: dict[str, str] = {}
    for scenes in inputs:
        doubts |= scenes.doubts
        for scene in scenes.each:
            known = joined.around(scene)
            differing = [name for name, role in scene.items() if known.get(name, role) != role]
            doubts |= dict.fromkeys(differing, "the datasets that were joined give it different roles")
            joined = joined.with_scene(scene)
    early_moves = tuple(move for scenes in inputs for move in scenes.early_moves)
    converted = frozenset(name for scenes in inputs for name in scenes.converted)
    return Scenes(joined.each, doubts, early_moves, converted)


def _after_renaming(scenes: Scenes, new_names: Mapping[str, str]) -> Scenes:
    """A new name wins over a column of that name that a function has dropped."""
    taken = set(new_names.values())
    return scenes.renamed(lambda name: new_names.get(name, None if name in taken else name))


def _after_step(scenes: Scenes, names: tuple[str, ...], step: Step) -> Scenes:
    moves = moves_pixels(step.op)
    if step.roles.are_declared:
        return _after_declared_step(scenes, names, step)
    if moves:
        return replace(scenes, early_moves=(*scenes.early_moves, EarlyMove(frozenset(names), step.op)))
    if isinstance(step.op, BuiltInOp):
        return scenes
    # Code of the user's may have changed the format of boxes, or fitted these columns to those that were moved.
    known = scenes.around(names)
    doubts = {name: f"{step.op} has changed it since" for name in names if isinstance(known.get(name), Boxes)}
    moves_with_these = tuple(EarlyMove(move.names.union(names), move.op) for move in scenes.early_moves)
    return Scenes(scenes.each, {**scenes.doubts, **doubts}, moves_with_these, scenes.converted.difference(names))


def _after_declared_step(scenes: Scenes, names: tuple[str, ...], step: Step) -> Scenes:
    scene: Scene = {}
    for name, role in zip(names, step.roles.each, strict=True):
        if isinstance(role, Boxes) and moves_pixels(step.op):
            scene[name] = with_trusted_units(role)
        elif not isinstance(role, Follower):
            scene[name] = role_after(step.op, role)

    converted = scenes.converted
    if isinstance(step.op, ConvertBoxes):
        converted = converted.union(name for name, role in scene.items() if isinstance(role, Boxes))
    elif not isinstance(step.op, BuiltInOp):
        converted = converted.difference(names)
    return replace(scenes.with_scene(scene), converted=converted)
