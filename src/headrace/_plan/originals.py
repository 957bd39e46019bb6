"""Tells `MixUp` and `CutMix` which rows of a batch are copies that `repeat_each` has made."""

import numpy as np

from headrace._core.memory import Array
from headrace._order.repeat_each import RepeatEach
from headrace._order.request import Request
from headrace._plan.combining import Zip
from headrace._plan.members import MadeOfMembers
from headrace._plan.nodes import Node, Reorder
from headrace._plan.streamed import ReadStream
from headrace._plan.unindexed import UnindexedStream


class Originals:
    """For a numbered chain with `repeat_each`."""

    def __init__(self, chain: Node) -> None:
        self._chain = chain
        # The records of these nodes are their own rows, in which copies no longer show.
        hiding = [node for node in chain.walk() if isinstance(node, Zip | MadeOfMembers | ReadStream)]
        self._are_traceable = not any(map(repeats_each, hiding))

    def of_rows(self, request: Request) -> Array:
        """A number for each row, which copies share. Empty if the chain cannot tell."""
        return self._chain.records(request) if self._are_traceable else np.empty(0, np.int64)


def repeats_each(node: Node) -> bool:
    if isinstance(node, ReadStream):
        return isinstance(node.stream, UnindexedStream) and repeats_each(node.stream.upstream)
    if isinstance(node, Reorder) and isinstance(node.order, RepeatEach) and node.order.count > 1:
        return True
    return any(map(repeats_each, node.inputs))
