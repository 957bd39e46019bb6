"""What in a plan depends on the loader's seed and on the epoch."""

from typing import Any

from headrace._ops import op_traits
from headrace._ops.torchvision import Torchvision
from headrace._order.shuffle import Shuffle
from headrace._plan.nodes import Apply, Node, Read, Reorder
from headrace._plan.plan import Plan
from headrace._plan.stacked_views import MakeViews
from headrace._plan.stages import Stage
from headrace._plan.transform import Transform
from headrace._plan.unindexed import UnindexedStream
from headrace._sources.sequence import SequenceSource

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
    if plan.batching and any(wants_rng or wants_epoch for wants_rng, wants_epoch in plan.batching.asks):
        return True
    if any(getattr(order, "reshuffle", True) for order in _random_orders(plan)):
        return True
    return isinstance(plan.stream, UnindexedStream) and changes_each_epoch(plan.stream.upstream_plan)


def require_epochs_for_functions(plan: Plan) -> None:
    """For a loader with `steps_per_epoch`. It counts passes over the data, which only an indexed end marks."""
    on_batches = plan.batching is not None and any(wants_epoch for _, wants_epoch in plan.batching.asks)
    if plan.root.length is None and (on_batches or any(stage.wants_epoch for stage in _stages(plan))):
        raise ValueError(
            "A function asks for the epoch, which would always be 0: with steps_per_epoch, it counts passes over the "
            "data, and here the data is endless or has no index. Leave out repeat(), since steps_per_epoch goes on "
            "past the end by itself, and put the function before any step that drops the index."
        )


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
    if isinstance(stage, MakeViews):
        return any(map(_has_keyed_draws, stage.transforms))
    if not isinstance(stage, Transform) or stage.wants_epoch:
        return bool(stage.random_part)
    seeded = [op for op in stage.ops if isinstance(op, Torchvision) and op_traits.is_seeded(op)]
    if any(_surely_draws(op_traits.wrapped(op)) for op in seeded):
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
