"""What in a plan depends on the loader's seed and on the epoch."""

from typing import Any

from headrace._order.shuffle import Shuffle
from headrace._plan.derived import Derived
from headrace._plan.nodes import Apply, Reorder
from headrace._plan.plan import Plan
from headrace._plan.transform import Transform


def order_follows_seed(plan: Plan) -> bool:
    """Whether loaders with different seeds may have different records at one position."""
    if any(order.seed is None for order in _random_orders(plan)):
        return True
    if isinstance(plan.stream, Derived):  # A filter or a pack may go by what a random op gave.
        upstream = plan.stream.iterable._plan
        return order_follows_seed(upstream) or bool(_random_ops(upstream))
    return False


def changes_each_epoch(plan: Plan) -> bool:
    if _random_ops(plan) or any(getattr(order, "reshuffle", True) for order in _random_orders(plan)):
        return True
    return isinstance(plan.stream, Derived) and changes_each_epoch(plan.stream.iterable._plan)


def _random_orders(plan: Plan) -> list[Any]:
    """The shuffles and the draws of rows. Each has a `seed`, which is None if it takes the loader's."""
    nodes = plan._numbered.walk()
    orders = [node.draws for node in nodes if node.draws is not None]
    orders += [node.order for node in nodes if isinstance(node, Reorder) and isinstance(node.order, Shuffle)]
    if plan.stream and plan.stream.shards and plan.stream.shards.shuffle:
        orders.append(plan.stream.shards.shuffle)
    return orders


def _random_ops(plan: Plan) -> list[object]:
    stages = [node.stage for node in plan._numbered.walk() if isinstance(node, Apply)]
    if plan.batching:
        stages += [function for function in plan.batching.functions if isinstance(function, Transform)]
    return [stage.random_part for stage in stages if stage.random_part]
