"""The pass that leaves instance masks undrawn until their last move.

Drawing earlier would change pixels, so it runs before stages are merged or cut, and it marks steps and not stages.
"""

from dataclasses import replace

from headrace._ops import op_traits
from headrace._ops.detection import DrawMasks
from headrace._ops.roles import Masks
from headrace._ops.scene import GeometricOp
from headrace._ops.step import Step
from headrace._plan.nodes import Apply, Node, Reorder
from headrace._plan.partners import WithPartners
from headrace._plan.stacked_views import MakeViews, ViewKind
from headrace._plan.stages import Keep, Rename, Select
from headrace._plan.transform import Transform

_DRAW = DrawMasks()


def with_masks_drawn_last(node: Node, moved_later: frozenset[str] = frozenset()) -> Node:
    """`moved_later` has the masks that a later op moves before anything looks at them."""
    stage = node.stage if isinstance(node, Apply) else None
    if isinstance(stage, Transform):
        marked, moved_later = _marked(stage, moved_later)
        if marked is not stage:
            node = Apply(node.inputs[0], marked)
    elif isinstance(stage, MakeViews) and any(map(_has_masks, stage.transforms)):
        moved_by_all = frozenset(stage.names)
        for stack in stage.stacks:
            for kind in stack.kinds:
                moved_by_all &= _marked_kind(kind)[1]
        moved_later = moved_later.difference(stage.names, stage.new_names).union(moved_by_all)
        node = Apply(node.inputs[0], stage.with_each_kind(lambda kind: _marked_kind(kind)[0]))
    elif isinstance(stage, Rename):
        moved_later = frozenset(map(stage.old_name, moved_later))
    elif not isinstance(node, Reorder | WithPartners) and not isinstance(stage, Select | Keep):
        moved_later = frozenset()
    inputs = tuple(with_masks_drawn_last(below, moved_later) for below in node.inputs)
    return node if inputs == node.inputs else node.over(inputs)


def _has_masks(stage: Transform) -> bool:
    return any(step.roles.has(Masks) for step in stage.steps)


def _marked_kind(kind: ViewKind) -> tuple[ViewKind, frozenset[str]]:
    """Also returns the masks that need not be drawn before the views."""
    moved_later = frozenset[str]()
    transforms_backwards = []
    for transform in reversed(kind.transforms):
        marked, moved_later = _marked(transform, moved_later)
        transforms_backwards.append(marked)
    return replace(kind, transforms=tuple(reversed(transforms_backwards))), moved_later


def _marked(stage: Transform, moved_later: frozenset[str]) -> tuple[Transform, frozenset[str]]:
    """Also returns the masks that need not be drawn before the stage."""
    if not _has_masks(stage):
        return stage, moved_later.difference(stage.names)

    steps_backwards = []
    results = stage.results
    for step in reversed(stage.steps):
        masks = {name for name, role in zip(stage.names, step.roles.each, strict=True) if isinstance(role, Masks)}
        is_choice = op_traits.fuses_as(step.op) == "choice"
        if op_traits.users_code(step.op, False):
            moved_later = moved_later.difference(stage.names)
        elif masks and (is_choice or isinstance(step.op, GeometricOp)):
            is_last_move = isinstance(step.op, DrawMasks) or not masks <= moved_later
            if is_last_move and is_choice:  # Its branches cannot tell which of their ops is the last.
                steps_backwards.append(Step(_DRAW, results, step.roles))
            if is_choice or not is_last_move:
                step = step._replace(roles=replace(step.roles, draws_masks=False))
            moved_later = moved_later.difference(stage.names).union(masks)
        else:
            moved_later = moved_later.difference(set(stage.names) - masks)
        steps_backwards.append(step)
        results = step.inputs
    return replace(stage, steps=tuple(reversed(steps_backwards))), moved_later
