"""Refuses ways of dividing a dataset whose parts would overlap."""

from headrace._order.repeat import Repeat
from headrace._order.shuffle import Shuffle
from headrace._plan.combining import Concat
from headrace._plan.derived import Derived
from headrace._plan.episodes import Episodes
from headrace._plan.nodes import Apply, Node, Reorder
from headrace._plan.streamed import stream_of


def require_stable_order(chain: Node, method: str) -> None:
    if culprit := _changing_part(chain, False):
        raise ValueError(
            f"{method}() after {culprit} would keep other samples each epoch, so training and validation parts "
            f"would leak into each other. Split first and shuffle afterwards: "
            f"train, validation = dataset.split(0.9, 0.1), then train.shuffle(). To resume, use Loader.seek()."
        )


def _changing_part(chain: Node, content_matters: bool) -> object:
    """Episodes and endless mixtures are streams of draws, which nobody takes for parts."""
    for node in chain.walk():
        if isinstance(node, Reorder) and isinstance(node.order, Shuffle) and node.order.reshuffle:
            return "shuffle()"
        if node.draws is not None and node.length is not None and not isinstance(node, Episodes):
            return node
        if content_matters and isinstance(node, Apply) and (random := node.stage.random_part):
            return random
    return isinstance(stream := stream_of(chain), Derived) and _changing_part(stream.upstream, True)


def repeats_records(chain: Node) -> bool:
    return any(
        node.draws is not None
        or (isinstance(node, Concat) and len(set(node.inputs)) < len(node.inputs))
        or (isinstance(node, Reorder) and isinstance(node.order, Repeat) and node.order.count != 1)
        for node in chain.walk()
    )


def require_distinct_records(chain: Node) -> None:
    if repeats_records(chain):
        raise ValueError("split() of repeated data would put copies of one sample in several parts. Split first.")
