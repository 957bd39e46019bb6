"""Adds an order to a chain. Where the chain has no index, its stream takes the order instead."""

from headrace._order.order import Order
from headrace._order.repeat import Repeat
from headrace._order.selection import Skip, Take
from headrace._order.shuffle import Shuffle
from headrace._plan.grouped import require_few_layouts
from headrace._plan.nodes import Node, Reorder
from headrace._plan.streamed import over_stream, stream_of


def shuffled(chain: Node, shuffle: Shuffle) -> Node:
    require_few_layouts(chain, chain.length or 0)
    if stream := stream_of(chain):
        return over_stream(chain, stream.shuffled(shuffle))
    return Reorder(chain, shuffle)


def reordered(chain: Node, order: Order) -> Node:
    stream = stream_of(chain)
    if stream and isinstance(order, Take | Skip | Repeat):
        return over_stream(chain, stream.edited(order.stored_name, order.count))
    return Reorder(chain, order)
