"""Lets a run that resumed a state of version 1 finish that epoch with the windowed shuffle of version 1.

The chain's windowed shuffles hold where their lanes begin, and every later state of the run holds that too.
"""

from dataclasses import replace

from headrace._order.repeat import Repeat
from headrace._order.schedule import Cursor, Schedule
from headrace._order.shuffle import NEVER, LanesFrom, Shuffle
from headrace._plan.cache_node import Cache
from headrace._plan.keyed_orders import first_epoch_after, with_upstream_changed
from headrace._plan.nodes import Apply, Node, Reorder
from headrace._plan.streamed import stream_of
from headrace._plan.unindexed import UnindexedStream


def lanes_from(chain: Node) -> LanesFrom | None:
    """None if the chain has no shuffle whose order differs between the versions."""
    if isinstance(stream := stream_of(chain), UnindexedStream):
        return lanes_from(stream.upstream)
    shuffles = filter(None, map(_shuffle_with_lanes, chain.walk()))
    return next((shuffle.lanes_from for shuffle in shuffles), None)


def with_lanes_from(chain: Node, start: LanesFrom) -> Node:
    if isinstance(stream_of(chain), UnindexedStream):
        return with_upstream_changed(chain, lambda upstream: with_lanes_from(upstream, start))
    # A shuffle that is used twice must stay one object, or its uses would get different ordinals.
    shuffles = filter(None, map(_shuffle_with_lanes, chain.walk()))
    changed = {shuffle: replace(shuffle, lanes_from=start) for shuffle in shuffles}

    def rebuilt(node: Node) -> Node:
        inputs = [rebuilt(below) for below in node.inputs]
        if shuffle := _shuffle_with_lanes(node):
            return Reorder(inputs[0], changed[shuffle])
        return node.over(inputs)

    return rebuilt(chain)


def lanes_after_epoch(chain: Node, schedule: Schedule, cursor: Cursor) -> LanesFrom:
    """The first round of the chain's shuffles that the loader's epoch at this cursor does not reach."""
    period = _period_of_endless_repeat(chain)
    if schedule.steps_per_epoch is None or period is None:
        return LanesFrom(first_epoch_after(chain, schedule, cursor))
    # The whole run is then one epoch of the order, and only the cycles advance.
    end = schedule.start_of(cursor.epoch + 1, cursor).stream_start
    return LanesFrom(NEVER, -(-end // period))


def _period_of_endless_repeat(chain: Node) -> int | None:
    """If that repeat is the chain's last order, and alone numbers the cycles."""
    while isinstance(chain, Apply | Cache):
        chain = chain.inputs[0]
    if not (isinstance(chain, Reorder) and chain.order == Repeat(None)):
        return None
    orders = [node.order for node in chain.below.walk() if isinstance(node, Reorder)]
    return None if any(isinstance(order, Repeat) for order in orders) else chain.below.length


def _shuffle_with_lanes(node: Node) -> Shuffle | None:
    if isinstance(node, Reorder) and isinstance(node.order, Shuffle) and node.order.has_lanes(node.length or 0):
        return node.order
    return None
