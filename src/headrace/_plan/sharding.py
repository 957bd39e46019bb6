"""Finds the `shard` of a chain, with which a program divides the data among its machines by itself."""

from headrace._order.selection import Shard
from headrace._plan.cache_node import Cache
from headrace._plan.nodes import Apply, Node, Reorder
from headrace._plan.streamed import stream_of
from headrace._plan.unindexed import UnindexedStream


def first_shards(chain: Node) -> list[tuple[Node, Shard]]:
    """Each `shard` that follows no other, with the chain that it cuts."""
    if isinstance(stream := stream_of(chain), UnindexedStream):
        return first_shards(stream.upstream)
    earlier = [found for below in chain.inputs for found in first_shards(below)]
    if not earlier and isinstance(chain, Reorder) and isinstance(chain.order, Shard):
        return [(chain.below, chain.order)]
    return earlier


def filling_at_end(chain: Node) -> int:
    """How many of the chain's last samples are there only to make a shard as long as the others."""
    while isinstance(chain, Apply | Cache):
        chain = chain.inputs[0]
    if isinstance(chain, Reorder) and isinstance(chain.order, Shard):
        return chain.order.filling(chain.below.length or 0)
    return 0
