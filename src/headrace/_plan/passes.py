"""The fixed passes that lower a chain. Only the first, `number`, can change what a sample is."""

from dataclasses import replace
from itertools import count
from typing import Any

from headrace._ops import op_traits
from headrace._order.order import Order
from headrace._order.shuffle import Shuffle
from headrace._plan.cache_node import Cache
from headrace._plan.episodes import Episodes
from headrace._plan.flattening import Flattened
from headrace._plan.keyed_orders import with_keyed_orders
from headrace._plan.mask_drawing import with_masks_drawn_last
from headrace._plan.members import MadeOfMembers
from headrace._plan.nodes import Apply, Node, Read, Reorder
from headrace._plan.sounds import with_clips_in_decoders
from headrace._plan.stacked_views import MakeViews
from headrace._plan.stages import Keep, Rename, Select, Stage, Wanted
from headrace._plan.streamed import stream_of
from headrace._plan.transform import Transform


def number(root: Node) -> Node:
    """Gives each shuffle, each draw of rows and each random op its ordinal, counting from the sources.

    A dataset that is used twice in one chain keeps its ordinals, so that its two uses stay aligned. Only if
    both use the same column of a random op, as for two views of an image, does the second draw anew.
    """
    shuffle_ordinals, draw_ordinals, source_ordinals = count(), count(), count(1 << 57)
    # Ops after a filter or a pack that is not indexed stay apart from those before it.
    first_op = (stream.depth if (stream := stream_of(root)) else 0) << 32
    op_ordinals, torch_ordinals = count(first_op), count((1 << 56) + first_op)
    draws: dict[Any, Any] = {}
    shuffles: dict[Shuffle, Shuffle] = {}
    stages: dict[Stage, tuple[Stage, Wanted]] = {}

    def number_order(order: Order, is_selected_from: bool) -> Order:
        if not isinstance(order, Shuffle) or order.seed is not None:
            return order
        if is_selected_from and not order.reshuffle:
            return replace(order, seed=0)  # Or two loaders with different seeds would get overlapping parts.
        if order not in shuffles:
            shuffles[order] = replace(order, ordinal=next(shuffle_ordinals))
        return shuffles[order]

    def number_stage(stage: Stage, wanted: Wanted) -> Stage:
        if isinstance(stage, Transform):
            wanted = frozenset(name for name in stage.names if wanted is None or name in wanted)
        numbered, used = stages.get(stage, (None, None))
        if numbered is None or used is None or wanted is None or used & wanted:
            numbered = stage.numbered(op_ordinals).with_seeds_for_torch(torch_ordinals)
            stages[stage] = numbered, wanted
        else:
            stages[stage] = numbered, used | wanted
        return stages[stage][0]

    def visit(node: Node, is_selected_from: bool, wanted: Wanted) -> Node:
        node = with_numbered_inputs(node, is_selected_from, wanted)
        if node.draws is None or node.draws.seed is not None:
            return node
        if node.draws not in draws:
            draws[node.draws] = replace(node.draws, ordinal=next(draw_ordinals))
        return node.with_draws(draws[node.draws])

    def with_numbered_inputs(node: Node, is_selected_from: bool, wanted: Wanted) -> Node:
        if isinstance(node, Read):
            source = node.source.numbered(source_ordinals)
            return node if source is node.source else Read(source, node.columns)
        if isinstance(node, Reorder):
            below = visit(node.below, is_selected_from or node.order.selects, wanted)
            return Reorder(below, number_order(node.order, is_selected_from))
        if isinstance(node, Apply):
            below = visit(node.below, is_selected_from, node.stage.pruned(wanted)[1])
            return Apply(below, number_stage(node.stage, wanted))
        if isinstance(node, MadeOfMembers):  # Their columns are not those of their inputs.
            is_selected_from, wanted = is_selected_from or isinstance(node, Episodes), None
        return node.over([visit(below, is_selected_from, wanted) for below in node.inputs])

    return with_masks_drawn_last(find_drafts(with_keyed_orders(visit(root, False, None))))


def find_drafts(node: Node, resized: frozenset[str] = frozenset()) -> Node:
    """Tells each draft decode which columns reach a resize. It changes pixels, so it precedes all other passes."""
    stage = node.stage if isinstance(node, Apply) else None
    if isinstance(stage, Transform):
        drafting, resized = stage.drafting(resized)
        if drafting is not stage:
            node = Apply(node.inputs[0], drafting)
    elif isinstance(stage, Rename):
        resized = frozenset(map(stage.old_name, resized))
    elif not isinstance(node, Reorder) and not isinstance(stage, Select | Keep):  # Anything else needs the pixels.
        resized = frozenset()
    inputs = tuple(find_drafts(below, resized) for below in node.inputs)
    return node if inputs == node.inputs else node.over(inputs)


def fuse(node: Node) -> Node:
    """Moves order before content, which changes no sample, and merges the transforms that then meet."""
    inputs = [fuse(below) for below in node.inputs]
    if isinstance(node, Reorder):
        return _reorder_first(inputs[0], node.order)
    if isinstance(node, Apply) and isinstance(node.stage, Transform):
        return _merged(inputs[0], node.stage) or Apply(inputs[0], with_clips_in_decoders(node.stage))
    return node.over(inputs)


def _reorder_first(node: Node, order: Order) -> Node:
    if isinstance(node, Apply):
        return Apply(_reorder_first(node.below, order), node.stage)
    return Reorder(node, order)


def _merged(node: Node, later: Transform) -> Node | None:
    """Finds an earlier transform of the same columns, past any transforms of other columns."""
    if not isinstance(node, Apply) or not isinstance(node.stage, Transform):
        return None
    earlier = node.stage
    if earlier.names == later.names:
        return Apply(node.below, with_clips_in_decoders(earlier.followed_by(later)))
    if not set(earlier.names).isdisjoint(later.names):
        return None
    merged_below = _merged(node.below, later)
    return None if merged_below is None else Apply(merged_below, earlier)


def with_recipes_for_views(node: Node, names: frozenset[str] = frozenset()) -> Node:
    """Lets a column that `views` takes arrive as a recipe, so that only the part which the views show is decoded."""
    stage = node.stage if isinstance(node, Apply) else None
    if isinstance(stage, MakeViews):
        names = frozenset(stage.names if stage.stacks else ())
    elif isinstance(stage, Transform):
        if handed_on := names.intersection(stage.names):
            node = Apply(node.inputs[0], replace(stage, unrendered=stage.unrendered | handed_on))
        names = names.union(stage.names) if stage.only_measures else names.difference(stage.names)
    elif not isinstance(stage, Select | Keep):  # Past a renaming, damage would be blamed on the new name.
        names = frozenset()
    inputs = tuple(with_recipes_for_views(below, names) for below in node.inputs)
    return node if inputs == node.inputs else node.over(inputs)


def lend(node: Node, names: frozenset[str] = frozenset()) -> Node:
    """Tells each cache which columns go straight to an op that only looks at them, so that they need no copy."""
    if isinstance(node, Cache):
        return node.lending(names).over([lend(node.below)])
    stage = node.stage if isinstance(node, Apply) else None
    if isinstance(stage, Transform):
        first_step = stage.steps[0]
        names = names.difference(stage.names)
        if op_traits.only_views_input(first_step.op):
            names = names.union(stage.names[index] for index in first_step.roles.zooms)
    elif isinstance(stage, Rename):
        # An old name may belong to another input of a zip by now.
        old_names = [old for old, new in stage.new_names.items() if new in names]
        names = names.difference(stage.new_names).union(old_names)
    elif isinstance(stage, MakeViews):
        names = names.difference(stage.names, stage.new_names).union(stage.only_looked_at)
    elif isinstance(node, Flattened) or (stage is not None and not isinstance(stage, Select | Keep)):
        names = frozenset()
    return node.over([lend(below, names) for below in node.inputs])
