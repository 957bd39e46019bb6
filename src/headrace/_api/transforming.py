"""Builds the nodes of `Dataset.transform`. An op that moves an image also gets the masks and boxes of its scene."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from headrace._api import box_checks as box_checks
from headrace._api import detection_steps as detection_steps
from headrace._api import function_checks as function_checks
from headrace._api.added_columns import require_room_for_added_columns
from headrace._api.arguments import column_names
from headrace._core.schema import UNKNOWN, Feature
from headrace._ops import op_traits
from headrace._ops.albumentations import Albumentations
from headrace._ops.boxes import NOT_AN_IMAGE
from headrace._ops.layouts import doubt_about_axes, may_be_a_grey_clip
from headrace._ops.mosaic import Mosaic
from headrace._ops.motion import may_drop_boxes, moves_pixels, only_stretches
from headrace._ops.naming_axes import NameAxes
from headrace._ops.op import Function, Op, works_on_batches
from headrace._ops.roles import (
    Boxes,
    Declared,
    Image,
    Keypoints,
    Mask,
    Masks,
    checks_units,
    declared_roles,
    with_columns,
    with_trusted_units,
)
from headrace._ops.values import Normalize
from headrace._ops.wrapping import as_op
from headrace._plan.batching import Batching, with_ops_on_batches
from headrace._plan.episodes import on_each_example
from headrace._plan.nodes import Apply, Node
from headrace._plan.scenes import Scene, Scenes, columns_of, scenes_of
from headrace._plan.transform import Transform
from headrace._plan.view_columns import stacks_of_views

if TYPE_CHECKING:
    from headrace._api.dataset import Dataset


def with_ops(
    dataset: "Dataset",
    columns: str | Sequence[str] | Mapping[str, Declared],
    given_ops: Sequence[Any],
    *,
    alone: bool,
    concurrent: bool,
) -> tuple[Node, Batching | None]:
    """Ops on whole batches join the batching, and all others join the chain."""
    chain, batching = dataset._node, dataset._batching
    listed, roles = declared_roles(columns) if isinstance(columns, Mapping) else (columns, None)
    if isinstance(columns, Op) or callable(columns) or not given_ops:
        raise TypeError("transform takes a column and then at least one op, as in transform('image', op).")
    names = column_names("transform", [listed])
    ops = tuple(map(as_op, given_ops))
    if any(map(works_on_batches, ops)):
        ops = tuple(as_op(op, concurrent) for op in ops)
        return chain, with_ops_on_batches(batching, names, roles, ops, chain)
    if batching and not batching.only_stacks:
        dataset._require_samples("transform", "since it works on single samples")
    declared = dict(columns) if isinstance(columns, Mapping) else None
    return transformed(dataset, names, declared, ops, alone=alone, concurrent=concurrent), batching


def transformed(
    dataset: "Dataset",
    names: tuple[str, ...],
    declared: Scene | None,
    ops: Sequence[Op],
    *,
    alone: bool,
    concurrent: bool,
) -> Node:
    """Neighbouring ops that get the same columns and roles share a node."""
    before = dataset
    shared: list[Op] = []
    latest: object = None
    for given in ops:
        op = detection_steps.fitted_to_sources(dataset._node, given)
        _require_single_images(dataset._node, names, op)
        detection_steps.require_fitting_place(dataset._node, declared, op)
        require_room_for_added_columns(dataset, op)
        scene = _scene_for(dataset, names, declared, op, alone)
        if scene is None and moves_pixels(op):
            _require_images(names, dataset._node.features)
        if scene is not None and may_drop_boxes(op):
            box_checks.require_all_followers(dataset, scene)
        if declared is None and not alone and isinstance(op, Function):
            known = scenes_of(dataset._node).around(names)
            function_checks.require_nothing_left_behind(dataset._node, names, op, known)
        if isinstance(op, Mosaic):
            dataset, latest = dataset._with_chain(detection_steps.before_mosaic(dataset._node, names, scene)), None
        if _outline(scene) != latest:
            before, shared, latest = dataset, [], _outline(scene)
        shared.append(as_op(op, concurrent))
        dataset = dataset._with_chain(_applied(before._node, names, scene, shared))
        declared = detection_steps.declared_after(op, declared)
    return dataset._node


def with_named_axes(chain: Node, axes_by_column: Mapping[str, str | Sequence[str]]) -> Node:
    if not axes_by_column:
        raise TypeError("with_axes takes columns with their axes, as in with_axes(video='time height width channel').")
    for name, axes in axes_by_column.items():
        chain = _applied(chain, (name,), None, [NameAxes(axes)])
    return chain


def _require_single_images(chain: Node, names: tuple[str, ...], op: Op) -> None:
    """An op on images would take the axis of views for the height, or miss channels that come first."""
    has_planes = any(chain.features.get(name, UNKNOWN).channels_first for name in names)
    minds_axes = moves_pixels(op) or op_traits.fuses_as(op) in ("change", "erase", "layout", "choice")
    if not (minds_axes or (has_planes and isinstance(op, Normalize))):
        return
    stacks = stacks_of_views(chain)
    for name in names:
        if name in stacks:
            raise TypeError(
                f"{op} takes single images, but the column {name!r} holds several views. Put the op into the list "
                f"that views() gets, or call unbatch() first."
            )


def _require_images(names: tuple[str, ...], features: Mapping[str, Feature]) -> None:
    """For columns without roles, which an op is to move."""
    for name in names:
        feature = features.get(name, UNKNOWN)
        if feature.axes is not None:
            continue
        if box_checks.looks_like_boxes(name, feature):
            raise TypeError(f"Column {name!r}: {NOT_AN_IMAGE}.")
        if doubt := doubt_about_axes(feature.shape or ()):
            raise TypeError(f"Column {name!r}: {doubt}.")


def _outline(scene: Scene | None) -> list[object]:
    """Equal scenes may still differ in the order of their columns, and in whether boxes are checked."""
    return [(name, role, isinstance(role, Boxes) and checks_units(role)) for name, role in (scene or {}).items()]


def _applied(chain: Node, names: tuple[str, ...], scene: Scene | None, ops: Sequence[Op]) -> Node:
    roles = None
    if scene is not None:
        listed, roles = declared_roles(scene)
        names = tuple(listed)
    in_episodes = on_each_example(chain, names, roles, ops)
    return in_episodes or Apply(chain, Transform.of(names, roles, ops, chain.features))


def _scene_for(dataset: "Dataset", names: tuple[str, ...], declared: Scene | None, op: Op, alone: bool) -> Scene | None:
    """The columns that the op gets, with their roles. None stands for the named ones, as plain images."""
    scenes = scenes_of(dataset._node)
    if (moves_pixels(op) or detection_steps.changes_only_annotations(op)) and not alone:
        if scenes.around(names).keys() - (declared or {}).keys():  # The op will go by roles that were given earlier.
            scenes = scenes_of(dataset._node, function_checks.doubts_after_map)
        if dataset._node.schema is None and columns_of(scenes.around(names)) - {*names}:
            scenes = scenes.within(dataset.schema)  # A function may have dropped some.
    known = scenes.around(names)
    if declared is not None:
        scene = _declared_again(declared, known)
        _require_no_early_moves(scene, scenes)
        if alone or not moves_pixels(op) or not any(isinstance(role, Image) for role in scene.values()):
            return scene
        return _whole_scene(scene, known, scenes.doubts)
    if known and detection_steps.changes_only_annotations(op):
        return _whole_scene({}, known, scenes.doubts)
    if not moves_pixels(op):
        return _roles_for_values(names, known, op, dataset._node.features)
    if alone:
        return _roles_on_their_own(names, known)
    if not known:
        return None
    has_only_images = all(isinstance(role, Image) for role in known.values())
    if has_only_images and only_stretches(op) and not known.keys() <= {*names}:
        return _roles_on_their_own(names, known)  # All of them still show the same area.
    _require_a_leading_image(names, known, op)
    new: Scene = {name: Image() for name in names if name not in columns_of(known)}
    return _whole_scene(new, known, scenes.doubts)


def _declared_again(declared: Scene, known: Scene) -> Scene:
    """Boxes that an op has moved are not suspected of being normalized again."""
    scene = dict(declared)
    for name, role in declared.items():
        earlier = known.get(name)
        if isinstance(role, Boxes) and isinstance(earlier, Boxes) and not (checks_units(earlier) or earlier.normalized):
            scene[name] = with_trusted_units(role)
    return scene


def _whole_scene(given: Scene, known: Scene, doubts: Mapping[str, str]) -> Scene:
    for name in known:
        if name in doubts and name not in given:
            raise ValueError(
                f"{name!r} must move with the images, but its role is in doubt: {doubts[name]}. Give this transform() "
                f"a mapping with the role that it has now, or pass alone=True to leave it as it is."
            )
    scene = dict(given) if known.keys() <= given.keys() else known | given
    for name, role in given.items():
        if isinstance(role, Boxes) and isinstance(earlier := known.get(name), Boxes):
            follow = [column for column in earlier.follow if column not in (*role.follow, *role.unrelated, *scene)]
            scene[name] = with_columns(role, [*role.follow, *follow], [*role.unrelated, *earlier.unrelated])
    return scene


def _roles_on_their_own(names: tuple[str, ...], known: Scene) -> Scene | None:
    """The op's sizes then count these columns' own pixels."""
    roles = {name: known.get(name, Image()) for name in names if name in known or name not in columns_of(known)}
    if len(roles) > 1 and all(isinstance(role, Image) for role in roles.values()):
        return None  # They need not be of one size.
    return {name: replace(role, scale=1) if isinstance(role, Image | Mask) else role for name, role in roles.items()}


def _roles_for_values(names: tuple[str, ...], known: Scene, op: Op, features: Mapping[str, Feature]) -> Scene | None:
    """An op on values gets only the named columns. Beside an image, it spares masks and boxes their colours."""
    if not known.keys() >= {*names}:
        return None
    images = [name for name in names if isinstance(known[name], Image)]
    changes_colours = op_traits.fuses_as(op) in ("change", "erase") or isinstance(op, Normalize | Albumentations)
    if images and len(images) < len(names):
        return {name: known[name] for name in names} if changes_colours else None
    needs_axes = op_traits.fuses_as(op) in ("change", "erase", "layout")
    if images and needs_axes and any(may_be_a_grey_clip(features.get(name, UNKNOWN)) for name in images):
        return {name: known[name] for name in names}
    return None


def _require_a_leading_image(names: tuple[str, ...], known: Scene, op: Op) -> None:
    """Otherwise it is unclear whose pixels the op's sizes count, and whether the others are meant to move."""
    others = [name for name, role in known.items() if isinstance(role, Image | Mask) and name not in names]
    if others and not any(known.get(name) == Image() for name in names):
        raise ValueError(
            f"{op} would move {', '.join(map(repr, names))} apart from {others[0]!r}, which shows the same area. "
            f"Name {others[0]!r} too, or pass alone=True if that is meant."
        )


def _require_no_early_moves(scene: Scene, scenes: Scenes) -> None:
    """Refuses to join masks or boxes to images that were moved without them."""
    for move in scenes.early_moves:
        moved = [name for name in scene if name in move.names and not isinstance(scene[name], Boxes)]
        joined_before = scenes.around(moved)
        for name, role in scene.items():
            if moved and name not in move.names and name not in joined_before and _is_left_behind(role, move.op):
                raise ValueError(
                    f"{move.op} has moved {moved[0]!r} without {name!r}, so they no longer fit. Give that transform() "
                    f"these roles too, or alone=True if {name!r} was made for the moved image."
                )


def _is_left_behind(role: Declared, op: Op) -> bool:
    """A picture may have been given the same op in a transform of its own, but not the same draw."""
    if isinstance(role, Boxes | Keypoints):
        return not (role.normalized and only_stretches(op))
    if isinstance(role, Masks):
        return True
    return isinstance(role, Mask) and op_traits.may_draw(op)
