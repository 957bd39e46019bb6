"""Finds the mixture whose weights may change when a run resumes, and the row at which they can.

That is a mixture whose rows reach the loader in their own order, so that a saved position tells which were read.
"""

from collections.abc import Callable
from contextlib import closing
from typing import Any

from headrace._order.mixture import Mixture, Place
from headrace._order.selection import Take
from headrace._plan import passes
from headrace._plan.cache_node import Cache
from headrace._plan.keyed_orders import with_upstream_changed
from headrace._plan.mix import Mix
from headrace._plan.nodes import Apply, Node, Reorder
from headrace._plan.older_packs import walk_through_streams
from headrace._plan.streamed import stream_of
from headrace._plan.unindexed import Regrouped, UnindexedStream
from headrace._plan.windows import Window
from headrace._sources.stream import Edit, epoch_of_round
from headrace._sources.tape import Mark

FindWindowEnd = Callable[[Regrouped, int, Mark], Mark]
"""Takes the epoch, and the mark at which a window begins."""


def has_mix(chain: Node) -> bool:
    return any(isinstance(node, Mix) for node in walk_through_streams(chain))


def last_mix(chain: Node) -> Mix | None:
    """None if the chain has no mixture whose weights may change."""
    node = _indexed_part(chain)
    while isinstance(node, Apply | Cache) or (isinstance(node, Reorder) and isinstance(node.order, Take)):
        node = node.below
    return node if isinstance(node, Mix) else None


def _indexed_part(chain: Node) -> Node:
    while isinstance(stream := stream_of(chain), UnindexedStream):
        chain = stream.upstream
    return chain


def numbered_mixture(chain: Node) -> Mixture:
    """That of the last mix, as a loader runs it."""
    mix = last_mix(passes.number(_indexed_part(chain)))
    assert mix is not None
    return mix.draws


def with_mixture(chain: Node, mixture: Mixture) -> Node:
    """Puts it into the last mix, which keeps as many of its inputs as the mixture has weights."""
    if stream_of(chain):
        return with_upstream_changed(chain, lambda upstream: with_mixture(upstream, mixture))
    if isinstance(chain, Mix):
        return chain.over(chain.inputs[: len(mixture.weights)]).with_draws(mixture)
    return chain.over([with_mixture(chain.inputs[0], mixture)])


def place_at_mark(stream: UnindexedStream, epoch: int, mark: Mark, is_continuous: bool, end_of: FindWindowEnd) -> Place:
    """The row of the mixture that follows a stream's mark. `end_of` says how much of a window that is begun counts."""
    edits: list[Edit] = [*stream.edits, ("repeat", None)] if is_continuous else list(stream.edits)
    for name, amount in reversed(edits):
        done, mark = _split(mark)
        if name == "repeat":
            epoch = epoch_of_round(epoch, done, amount)
    if isinstance(stream, Regrouped):
        given_groups, mark = _split(mark)
        if given_groups:
            mark = end_of(stream, epoch, mark)

    samples, inner_mark = _split(mark)
    inner = stream_of(stream.upstream)
    if isinstance(inner, UnindexedStream):
        return place_at_mark(inner, epoch, inner_mark, False, end_of)
    return Place(epoch, samples)


def _split(mark: Mark) -> tuple[int, Mark]:
    return (mark[0], mark[1:]) if mark else (0, ())


def read_to_window_end(stream: Any, epoch: int, start: Mark) -> Mark:
    """The stream must be ready to read."""
    with closing(stream._inputs(epoch, start)) as chunks:
        samples = Window(stream.grouping, chunks).completed()
        return samples.mark_at(len(samples) - 1)
