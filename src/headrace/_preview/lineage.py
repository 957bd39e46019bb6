"""What a chain says about each column that it delivers: its role, and how to get its pixels back."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from headrace._core.axes import PLANES, Axes
from headrace._core.schema import Feature
from headrace._ops import op_traits
from headrace._ops.convert_boxes import role_after
from headrace._ops.op import BuiltInOp
from headrace._ops.roles import Boxes, Declared, Follower, Image
from headrace._ops.step import Step
from headrace._plan.batching import Batching
from headrace._plan.episodes import SIDES, Episodes
from headrace._plan.flattening import FlatMap, Unbatch
from headrace._plan.nodes import Apply, Node, Read
from headrace._plan.stacked_views import MakeViews
from headrace._plan.stages import Map, MapRows, Rename, Select
from headrace._plan.streamed import ReadStream
from headrace._plan.transform import Transform
from headrace._plan.unindexed import UnindexedStream
from headrace.transforms import ChannelsFirst, DecodeImage, DecodeVideo, Normalize, ToDtype, Torchvision

_WHITE = {"uint8": 255.0, "uint16": 65535.0}


@dataclass(frozen=True)
class Traits:
    role: Declared | None = None
    """As it was declared, or `Image()` after a decoding."""
    partners: tuple[str, ...] = ()
    """The columns that shared the transform in which it got its role."""
    normalized: tuple[tuple[tuple[float, ...], tuple[float, ...]], ...] = ()
    """The means and stds of each `Normalize`, in order."""
    white: float | None = None
    """The value of full brightness once those are undone. None if only the data can tell."""
    channels_first: bool = False
    axes: Axes | None = None
    """As the column's feature names them."""
    is_label: bool = False
    """Whether the dataset's classes name its values."""
    is_soft: bool = False
    views: int = 0
    """How many views its first axis counts, if it is a stack of them."""
    is_upright: bool = False
    """Whether its files are meant as their EXIF orientation turns them."""


Lineage: TypeAlias = dict[str, Traits]


def lineage(node: Node, batching: Batching | None = None) -> Lineage:
    known = _of_node(node)
    for name, feature in node.features.items():
        if feature.axes is not None and feature.axes != PLANES:
            known[name] = replace(known.get(name, Traits()), axes=feature.axes, channels_first=feature.channels_first)
    if batching and batching.collate:
        known = _in_doubt(known)
    for function in batching.functions if batching else ():
        if isinstance(function, Transform):
            labels = function.names[-1]
            known[labels] = replace(known.get(labels, Traits()), is_soft=True)
        else:
            known = _in_doubt(known)
    return known


def _of_node(node: Node) -> Lineage:
    if isinstance(node, ReadStream) and isinstance(node.stream, UnindexedStream):
        return _of_node(node.stream.upstream)
    if not node.inputs:
        return {"label": Traits(is_label=True)} | (_of_source(node) if isinstance(node, Read) else {})
    inputs = [_of_node(below) for below in node.inputs]
    if isinstance(node, Episodes):
        sides = zip(SIDES, inputs, strict=True)
        return {n: t for side, known in sides for n, t in _renamed(known, {n: side + n for n in known}).items()}
    known = _merged(inputs)
    stage = node.stage if isinstance(node, Apply) else None
    if isinstance(stage, Transform):
        for step in stage.steps:
            known |= _after_step(step, stage.names, known)
    if isinstance(stage, MakeViews):
        return _after_views(stage, known)
    if isinstance(stage, Unbatch):
        return {name: replace(traits, views=0) if name in stage.parts else traits for name, traits in known.items()}
    if isinstance(stage, FlatMap):
        return _without_stacks(known)
    if isinstance(stage, Select):
        return {name: known[name] for name in stage.names if name in known}
    if isinstance(stage, Rename):
        return _renamed(known, dict(stage.new_names))
    return _in_doubt(known) if isinstance(stage, Map | MapRows) else known


def _of_source(read: Read) -> Lineage:
    scenes: tuple[Mapping[str, Declared], ...] = (read.source.roles or {},)
    is_upright = read.source.describes_upright_images
    if (stored := read.source.stored_roles) and not stored.doubts:
        scenes = stored.scenes
        is_upright = stored.describes_upright_images
    return {name: Traits(role, tuple(scene), is_upright=is_upright) for scene in scenes for name, role in scene.items()}


def _after_views(stage: MakeViews, known: Lineage) -> Lineage:
    after = {name: traits for name, traits in known.items() if name not in stage.names}
    for stack in stage.stacks:
        own = dict(known)
        for name, role in stage.declared.items():
            own[name] = replace(known.get(name, Traits()), role=role, partners=tuple(stage.declared))
        for transform in stack.kinds[0].transforms:
            for step in transform.steps:
                own |= _after_step(step, transform.names, own)
        stacked = {name: replace(own.get(name, Traits()), views=stack.count) for name in stack.new_names}
        after |= _renamed(stacked, dict(stack.new_names))
    return after


def _merged(inputs: list[Lineage]) -> Lineage:
    """Constants on which the inputs of a mixture disagree are of no use."""
    merged: Lineage = {}
    for known in inputs:
        for name, traits in known.items():
            first = merged.setdefault(name, traits)
            if (first.normalized, first.white) != (traits.normalized, traits.white):
                merged[name] = replace(first, normalized=(), white=None)
    return merged


def _in_doubt(known: Lineage) -> Lineage:
    """A function of the user's may have changed any value."""
    return {name: replace(traits, white=None, axes=None) for name, traits in _without_stacks(known).items()}


def _without_stacks(known: Lineage) -> Lineage:
    """A function may have cut the stacks of views or not, so nothing tells which image an annotation belongs to."""
    kept = [name for name, traits in known.items() if not traits.views or isinstance(traits.role, Image | None)]
    return {name: replace(known[name], views=0) for name in kept}


def _renamed(known: Lineage, new_names: dict[str, str]) -> Lineage:
    def moved(names: Any) -> tuple[str, ...]:
        return tuple(new_names.get(name, name) for name in names)

    renamed = {}
    for name in sorted(known, key=new_names.__contains__):  # A new name wins over a column that is gone.
        role = known[name].role
        role = replace(role, follow=moved(role.follow)) if isinstance(role, Boxes) else role
        renamed[new_names.get(name, name)] = replace(known[name], role=role, partners=moved(known[name].partners))
    return renamed


def _after_step(step: Step, names: tuple[str, ...], known: Lineage) -> Lineage:
    changed = {}
    for name, role, feature in zip(names, step.roles.each, step.inputs, strict=True):
        if isinstance(role, Follower):
            continue
        traits = known.get(name, Traits())
        if step.roles.are_declared:
            traits = replace(traits, role=role_after(step.op, role), partners=names)
        if isinstance(step.op, ChannelsFirst):
            traits = replace(traits, channels_first=True)
        changed[name] = _after_op(step.op, feature, traits) if isinstance(role, Image) else traits
    return changed


def _after_op(op: Any, feature: Feature, traits: Traits) -> Traits:
    stored_white = _WHITE.get(str(feature.dtype))
    if stored_white:
        traits = replace(traits, normalized=(), white=stored_white)
    if isinstance(op, DecodeImage | DecodeVideo):
        return Traits(traits.role or Image(), traits.partners)
    if isinstance(op, Normalize):
        return _normalized(replace(traits, white=1.0) if stored_white else traits, *op_traits.mean_and_std(op))
    if isinstance(op, ToDtype):
        return replace(traits, white=1.0) if op_traits.scales(op) and stored_white else traits
    if isinstance(op, Torchvision):
        for inner in _torchvision_steps(op_traits.wrapped(op)):
            traits = _normalized(traits, inner.mean, inner.std) if type(inner).__name__ == "Normalize" else traits
    is_understood = isinstance(op, BuiltInOp) and not isinstance(op, Torchvision) and not op_traits.inner_ops(op)
    return traits if is_understood else replace(traits, white=None)


def _normalized(traits: Traits, mean: Any, std: Any) -> Traits:
    constants = tuple(np.ravel(mean).tolist()), tuple(np.ravel(std).tolist())
    return replace(traits, normalized=(*traits.normalized, constants))


def _torchvision_steps(op: Any) -> Iterator[Any]:
    if type(op).__name__ == "Compose":
        for inner in op.transforms:
            yield from _torchvision_steps(inner)
    else:
        yield op
