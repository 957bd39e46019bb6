"""The pass that tells shuffles and mixtures what `shard` and `mix(count=)` need of them.

The first version of the order had no such pass. A state that was saved then must finish its epoch without it, so
the nodes of `shard` and `mix` hold the first epoch in which it applies, and states hold that number too.
"""

from collections.abc import Callable
from dataclasses import replace

from headrace._order.keying import KeyedShuffle, Keying
from headrace._order.repeat import Repeat
from headrace._order.schedule import Cursor, Schedule
from headrace._order.selection import Shard
from headrace._order.shuffle import NEVER, Shuffle
from headrace._plan.mix import Mix
from headrace._plan.nodes import Node, Reorder
from headrace._plan.streamed import over_stream, stream_of
from headrace._plan.unindexed import UnindexedStream
from headrace._sources.stream import Tapes, epoch_of_round

# A prime, so that the epochs of an endless repeat do not start at the same place of an input.
_ROUNDS_WITHOUT_END = 1_000_003
_MOST_ROUNDS = 2**31 - 1
_PLAIN = Keying()


def with_keyed_orders(node: Node, keying: Keying = _PLAIN, rounds: int = 1) -> Node:
    """Takes a numbered chain. `rounds` is how often one epoch goes through this node."""
    if isinstance(node, Mix):
        return _keyed_mix(node, keying, rounds)
    if not isinstance(node, Reorder):
        inputs = tuple(with_keyed_orders(below, keying, rounds) for below in node.inputs)
        return node if inputs == node.inputs else node.over(inputs)

    order = node.order
    if isinstance(order, Shard):
        keying = replace(keying, ignores_seed=True, first_epoch=max(keying.first_epoch, order.first_epoch))
    elif isinstance(order, Repeat):
        rounds = rounds * (order.count or _ROUNDS_WITHOUT_END) % _MOST_ROUNDS
    elif isinstance(order, Shuffle) and keying != _PLAIN:
        order = KeyedShuffle.of(order, keying)
    below = with_keyed_orders(node.below, keying, rounds)
    return node if below is node.below and order is node.order else Reorder(below, order)


def _keyed_mix(node: Mix, keying: Keying, rounds: int) -> Node:
    keying = replace(keying, first_epoch=max(keying.first_epoch, node.first_epoch))
    mixture = replace(node.draws, keying=keying, rounds_per_epoch=rounds)
    if mixture.count:
        # The inputs' rounds are now counted through all epochs.
        keying, rounds = replace(keying, ignores_epoch=True), 0
    inputs = [with_keyed_orders(below, keying, rounds) for below in node.inputs]
    return node.over(inputs).with_draws(mixture)


def first_keyed_epoch(chain: Node) -> int | None:
    """For a saved state. None if the pass changes nothing in this chain."""
    if isinstance(stream := stream_of(chain), UnindexedStream):
        return first_keyed_epoch(stream.upstream)
    for node in chain.walk():
        if isinstance(node, Mix) and node.draws.count:
            return node.first_epoch
        if isinstance(node, Reorder) and isinstance(node.order, Shard) and _follows_loaders_seed(node.below):
            return node.order.first_epoch
    return None


def _follows_loaders_seed(chain: Node) -> bool:
    orders = [node.order for node in chain.walk() if isinstance(node, Reorder)]
    if any(isinstance(order, Shuffle) and order.seed is None and order.reshuffle for order in orders):
        return True
    return any(isinstance(node, Mix) for node in chain.walk())


def keyed_from(chain: Node, epoch: int) -> Node:
    """The same chain, with the first version of the order before this epoch."""
    if isinstance(stream_of(chain), UnindexedStream):
        return with_upstream_changed(chain, lambda upstream: keyed_from(upstream, epoch))
    inputs = [keyed_from(below, epoch) for below in chain.inputs]
    if isinstance(chain, Mix):
        return Mix(inputs, chain.draws, chain.tells_source, epoch)
    if isinstance(chain, Reorder) and isinstance(chain.order, Shard):
        return Reorder(inputs[0], replace(chain.order, first_epoch=epoch))
    return chain.over(inputs)


def with_upstream_changed(chain: Node, change: Callable[[Node], Node]) -> Node:
    """For a chain over an unindexed filter, pack or bucket. It changes the chain that this stream reads."""
    stream = stream_of(chain)
    assert isinstance(stream, UnindexedStream)
    upstream = change(stream.upstream)
    return over_stream(chain, replace(stream, iterable=upstream, _tapes=Tapes()))


def first_epoch_after(chain: Node, schedule: Schedule, cursor: Cursor) -> int:
    """The first epoch of the chain's order that the loader's epoch at this cursor does not reach."""
    if schedule.steps_per_epoch is not None:
        if schedule.length is None:
            return NEVER
        end = schedule.start_of(cursor.epoch + 1, cursor).stream_start
        return -(-end // schedule.length)
    epoch = cursor.epoch + 1
    while isinstance(stream := stream_of(chain), UnindexedStream):
        for name, count in reversed(stream.edits):
            if name == "repeat":
                epoch = epoch_of_round(epoch, 0, count)
        chain = stream.upstream
    return min(epoch, NEVER)
