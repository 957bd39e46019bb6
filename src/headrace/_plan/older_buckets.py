"""Lets a state from before a shuffled `bucket(max_tokens=)` had an index go on with the stream that it counted in."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from headrace._order.request import request_for
from headrace._plan.bucketing import Bucketing
from headrace._plan.grouped import Grouped
from headrace._plan.measuring import MeasureLengths
from headrace._plan.nodes import Apply, Node, Reorder
from headrace._plan.plan import Plan
from headrace._plan.reordering import reordered
from headrace._plan.streamed import ReadStream, stream_of
from headrace._plan.unindexed import Regrouped
from headrace._sources.stream import Edit, epoch_of_round


def with_streamed_buckets(node: Node) -> Node | None:
    """None if the chain has no such older form."""
    if isinstance(node, Grouped) and isinstance(node.grouping, Bucketing) and node.grouping.spans_epoch:
        bucketing = replace(node.grouping, spans_epoch=False)
        measured = Apply(node.below, MeasureLengths(bucketing.measured, bucketing))
        return ReadStream(Regrouped(measured, False, None, grouping=bucketing))
    below = with_streamed_buckets(node.inputs[0]) if isinstance(node, Apply | Reorder) else None
    if below is None:
        return None
    return reordered(below, node.order) if isinstance(node, Reorder) else node.over([below])


def count_streamed_buckets(chain: Node, older: Node, seed: int, epoch: int) -> int | None:
    """The batches in an epoch of the chain's older form, or None if it has no end. The index has all the lengths."""
    indexed = next(node for node in reversed(chain.walk()) if isinstance(node, Grouped))
    stream = stream_of(older)
    assert isinstance(stream, Regrouped)
    samples = Plan(indexed.below, None).numbered
    positions = np.arange(samples.length or 0)

    def count(edits: Sequence[Edit], epoch: int) -> float:
        if not edits:
            records = samples.records(request_for(positions, seed, epoch))
            return len(stream.grouping.groups(indexed._lengths[records]))
        *earlier, (name, amount) = edits
        if amount is None:
            return math.inf
        if name == "repeat":
            return sum(count(earlier, epoch_of_round(epoch, round, amount)) for round in range(amount))
        return min(count(earlier, epoch), amount) if name == "take" else max(count(earlier, epoch) - amount, 0)

    batches = count(stream.edits, epoch) if len(positions) else 0
    return None if batches == math.inf else int(batches)
