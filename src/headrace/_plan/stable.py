"""Finds the form of a chain that one scan can speak for, whatever the seed and the epoch."""

from types import UnionType

from headrace._order.shuffle import Shuffle
from headrace._plan.cache_node import Cache
from headrace._plan.combining import Concat, Zip
from headrace._plan.grouped import Grouped
from headrace._plan.nodes import Apply, Node, Reorder
from headrace._plan.stages import Keep, Map, MapRows, Select
from headrace._plan.streamed import stream_of
from headrace._plan.transform import Transform


def unshuffled(chain: Node) -> Node | None:
    """The same samples without the shuffles that only reorder them. None if other epochs have other samples."""
    if stream_of(chain) or chain.length is None:
        return None
    return _unshuffled(chain, is_selected_from=False, order_matters=False)


def _unshuffled(node: Node, is_selected_from: bool, order_matters: bool) -> Node | None:
    """`is_selected_from`: a later step keeps only some positions. `order_matters`: one pairs or groups them."""
    if node.draws is not None:
        return None
    if isinstance(node, Reorder) and isinstance(shuffle := node.order, Shuffle):
        if not (is_selected_from or order_matters):
            return _unshuffled(node.below, is_selected_from=False, order_matters=False)
        if shuffle.reshuffle or (shuffle.seed is None and not is_selected_from):  # See `passes.number`.
            return None
    is_selected_from |= isinstance(node, Reorder) and node.order.selects
    order_matters |= isinstance(node, Zip | Grouped)
    inputs = [stable for below in node.inputs if (stable := _unshuffled(below, is_selected_from, order_matters))]
    return node.over(inputs) if len(inputs) == len(node.inputs) else None


def for_scanning(chain: Node, columns: tuple[str, ...]) -> Node | None:
    """Only what these columns need. None if they are random."""
    plain = _without_idle_draws(_without(Cache, chain).pruned(frozenset(columns)), frozenset())
    stages = [node.stage for node in plain.walk() if isinstance(node, Apply)]
    if any(stage.random_part for stage in stages):
        return None
    # A cache computes whole records. That is a waste, unless a function of the user's does so anyway.
    return chain if any(isinstance(stage, Map | MapRows) for stage in stages) else plain


def _without_idle_draws(node: Node, measured: frozenset[str]) -> Node:
    """Drops flips and the like before an op that only measures images. Only the sizes of `measured` are used later."""
    stage = node.stage if isinstance(node, Apply) else None
    if isinstance(stage, Transform):
        if not stage.only_measures and not measured.issuperset(stage.names):
            return node.over([_without_idle_draws(node.inputs[0], measured.difference(stage.names))])
        lean = stage.for_sizes()
        if lean is None:
            return _without_idle_draws(node.inputs[0], measured)
        # A function of the user's may choose a size by the pixels.
        if lean.users_code:
            return node
        return Apply(_without_idle_draws(node.inputs[0], measured.union(stage.names)), lean)
    if not isinstance(node, Reorder | Concat) and not isinstance(stage, Select | Keep):
        measured = frozenset()
    return node.over([_without_idle_draws(below, measured) for below in node.inputs])


def order_alone(chain: Node) -> Node:
    """The samples as they are stored."""
    return _without(Apply | Cache, chain)


def _without(kinds: type | UnionType, node: Node) -> Node:
    inputs = [_without(kinds, below) for below in node.inputs]
    return inputs[0] if isinstance(node, kinds) else node.over(inputs)
