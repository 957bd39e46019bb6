"""Lets a run that resumed a state from before packs were blended finish that epoch with the packs of plain best-fit.

Each `Packing` of the chain holds the first epoch that it blends, and every later state of the run holds that too.
"""

from collections.abc import Iterator
from dataclasses import replace

from headrace._order.schedule import Cursor, Schedule
from headrace._order.shuffle import NEVER
from headrace._plan.keyed_orders import first_epoch_after
from headrace._plan.mix import Mix
from headrace._plan.nodes import Node, Reorder
from headrace._plan.packed import Packed, PackedStream
from headrace._plan.packing import Packing
from headrace._plan.streamed import ReadStream
from headrace._plan.unindexed import UnindexedStream
from headrace._sources.stream import Tapes


def first_blended_epoch(chain: Node) -> int | None:
    """None if the chain has no pack."""
    for node in walk_through_streams(chain):
        if isinstance(node, Packed):
            return node.grouping.first_blended_epoch
        if isinstance(node, ReadStream) and isinstance(node.stream, PackedStream):
            return node.stream.grouping.first_blended_epoch
    return None


def first_epoch_to_blend(chain: Node, schedule: Schedule, cursor: Cursor) -> int:
    """For an older state at this cursor."""
    for node in walk_through_streams(chain):
        if _needs_lasting_packs(node) and first_blended_epoch(node) is not None:
            return NEVER
    return first_epoch_after(chain, schedule, cursor)


def _needs_lasting_packs(node: Node) -> bool:
    """A part would get the sequences of another part. An epoch of `mix(count=)` ends within a round of its inputs."""
    if isinstance(node, Reorder):
        return node.order.selects
    if isinstance(node, ReadStream):
        return any(name != "repeat" for name, _ in node.stream.edits)
    return isinstance(node, Mix) and node.length is not None


def blended_from(chain: Node, epoch: int) -> Node:
    """The same chain, with the packs of plain best-fit before this epoch."""

    def changed(packing: Packing) -> Packing:
        return replace(packing, first_blended_epoch=epoch)

    if isinstance(chain, ReadStream) and isinstance(chain.stream, UnindexedStream):
        stream = replace(chain.stream, iterable=blended_from(chain.stream.upstream, epoch), _tapes=Tapes())
        if isinstance(stream, PackedStream):
            stream = replace(stream, grouping=changed(stream.grouping))
        return ReadStream(stream)
    rebuilt = chain.over([blended_from(below, epoch) for below in chain.inputs])
    return rebuilt.with_packing(changed(rebuilt.grouping)) if isinstance(rebuilt, Packed) else rebuilt


def walk_through_streams(chain: Node) -> Iterator[Node]:
    """Also the nodes before a filter, a pack or a bucket with no index."""
    for node in chain.walk():
        if isinstance(node, ReadStream) and isinstance(node.stream, UnindexedStream):
            yield from walk_through_streams(node.stream.upstream)
        yield node
