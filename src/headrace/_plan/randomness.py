"""What in a plan depends on the loader's seed and on the epoch."""

from typing import Any

from headrace._ops import op_traits
from headrace._ops.torchvision import Torchvision
from headrace._order.shuffle import Shuffle
from headrace._plan.nodes import Apply, Node, Read, Reorder
from headrace._plan.plan import Plan
from headrace._plan.stages import Stage
from headrace._plan.transform import Transform
from headrace._plan.unindexed import UnindexedStream
from headrace._sources.sequence import SequenceSource
from headrace._users_code.known_safe import is_all_torchvisions

# Those of torchvision whose names do not begin with "Rand".
_OTHER_RANDOM_TRANSFORMS = {
    *("AugMix", "AutoAugment", "ColorJitter", "ElasticTransform", "GaussianBlur", "GaussianNoise", "ScaleJitter"),
    "TrivialAugmentWide",
}


def order_follows_seed(plan: Plan) -> bool:
    """Whether loaders with different seeds may have different records at one position."""
    if any(order.seed is None for order in _random_orders(plan)):
        return True
    if isinstance(plan.stream, UnindexedStream):  # A filter or a pack may go by what a random op gave.
        upstream = plan.stream.upstream_plan
        return order_follows_seed(upstream) or any(stage.random_part for stage in _stages(upstream))
    return False


def changes_each_epoch(plan: Plan) -> bool:
    if any(map(_has_keyed_draws, _stages(plan))) or any(map(_is_source_with_keyed_draws, plan.numbered.walk())):
        return True
    if any(getattr(order, "reshuffle", True) for order in _random_orders(plan)):
        return True
    return isinstance(plan.stream, UnindexedStream) and changes_each_epoch(plan.stream.upstream_plan)


def _random_orders(plan: Plan) -> list[Any]:
    """The shuffles and the draws of rows. Each has a `seed`, which is None if it takes the loader's."""
    nodes = plan.numbered.walk()
    orders = [node.draws for node in nodes if node.draws is not None]
    orders += [node.order for node in nodes if isinstance(node, Reorder) and isinstance(node.order, Shuffle)]
    if plan.stream and plan.stream.shards and plan.stream.shards.shuffle:
        orders.append(plan.stream.shards.shuffle)
    return orders


def _stages(plan: Plan) -> list[Stage]:
    stages = [node.stage for node in plan.numbered.walk() if isinstance(node, Apply)]
    if plan.batching:
        stages += [function for function in plan.batching.functions if isinstance(function, Transform)]
    return stages


def _has_keyed_draws(stage: Stage) -> bool:
    """`Stage.random_part` also names whatever might draw."""
    if not isinstance(stage, Transform):
        return bool(stage.random_part)
    wrapped = [op_traits.wrapped(op) for op in stage.ops if isinstance(op, Torchvision)]
    if any(is_all_torchvisions(transform) and _surely_draws(transform) for transform in wrapped):
        return True
    return any(op_traits.is_random(op) for op in stage.ops)


def _is_source_with_keyed_draws(node: Node) -> bool:
    source = node.source if isinstance(node, Read) else None
    return isinstance(source, SequenceSource) and source.has_keyed_draws and _surely_draws(source.items)


def _surely_draws(holder: Any) -> bool:
    """Whether this transform or data set of torchvision's is, or holds, a random transform."""
    name = type(holder).__name__
    if name.startswith("Rand") or name in _OTHER_RANDOM_TRANSFORMS:
        return True
    for attribute in ("transform", "transforms", "dataset", "datasets"):
        inner = getattr(holder, attribute, None)
        if inner is not None and any(map(_surely_draws, inner if isinstance(inner, list | tuple) else [inner])):
            return True
    return hasattr(holder, "children") and any(map(_surely_draws, holder.children()))
