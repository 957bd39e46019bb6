"""Refuses ways of dividing a dataset whose parts would overlap."""

from headrace._order.repeat import Repeat
from headrace._order.shuffle import Shuffle
from headrace._plan.combining import Concat
from headrace._plan.nodes import Node, Reorder


def require_stable_order(chain: Node, method: str) -> None:
    orders = [node.order for node in chain.walk() if isinstance(node, Reorder)]
    if any(isinstance(order, Shuffle) and order.reshuffle for order in orders):
        raise ValueError(
            f"{method}() after shuffle() would keep other samples each epoch, so training and validation parts "
            f"would leak into each other. Split first and shuffle afterwards: "
            f"train, validation = dataset.split(0.9, 0.1), then train.shuffle(). To resume, use Loader.seek()."
        )


def require_distinct_records(chain: Node) -> None:
    orders = [node.order for node in chain.walk() if isinstance(node, Reorder)]
    doubled = any(isinstance(node, Concat) and len(set(node.inputs)) < len(node.inputs) for node in chain.walk())
    if doubled or any(isinstance(order, Repeat) and order.count != 1 for order in orders):
        raise ValueError("split() of repeated data would put copies of one sample in several parts. Split first.")
