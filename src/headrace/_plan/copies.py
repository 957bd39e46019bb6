"""Finds out whether a chain has one record at several positions."""

from collections.abc import Hashable

import numpy as np

from headrace._core.errors import RowError
from headrace._core.memory import Array
from headrace._core.ragged import offsets_from
from headrace._order.classes import Classes
from headrace._order.repeat import Repeat
from headrace._order.repeat_each import RepeatEach
from headrace._order.request import request_for
from headrace._order.selection import Subset, Take
from headrace._plan import passes
from headrace._plan.combining import Zip
from headrace._plan.flattening import FlatMap, Flattened
from headrace._plan.members import MadeOfMembers
from headrace._plan.nodes import Apply, Node, Read, Reorder
from headrace._plan.stacked_views import MakeViews
from headrace._sources.sampling import spread
from headrace._sources.source import UnknownRow
from headrace._sources.users_source import UsersSource

_STAMPED_RECORDS = 4


def repeats_records(chain: Node) -> bool:
    if has_untraced_copies(chain):
        return True
    records = _records_if_copied(chain)
    return records is not None and _has_duplicates(records)


def repeats_records_in_a_class(chain: Node, classes: Classes) -> bool:
    """Copies under different labels, such as rotations that count as new classes, are different examples."""
    if (records := _records_if_copied(chain)) is None:
        return False
    in_class_order = records[classes.in_class_order(np.arange(classes.length))]
    return any(map(_has_duplicates, np.split(in_class_order, classes.sizes.cumsum()[:-1])))


def shares_records(chain: Node, positions: Array | slice) -> bool:
    """Whether a record at these positions is at one of the others too."""
    if has_untraced_copies(chain):
        return True
    if (records := _records_if_copied(chain)) is None:
        return False
    return bool(np.isin(records[positions], np.delete(records, positions)).any())


def has_untraced_copies(chain: Node) -> bool:
    """Those of a repeat or a draw, and those within the rows of a zip or a pack."""
    for node in chain.walk():
        if node.draws is not None:
            return True
        if isinstance(node, Reorder) and isinstance(node.order, Repeat | RepeatEach) and node.order.count != 1:
            return True
        if isinstance(node, Flattened) and node.count > 1 and _may_make_copies(node):
            return True
    return any(repeats_records(below) for holder in _holders(chain) for below in holder.inputs)


def _may_make_copies(node: Flattened) -> bool:
    """Views and the results of a function may show the same data. The rows of a stored array do not.

    Nor is an item of a random clip or crop always the same part of its sample: next epoch, it may be its neighbour's.
    """
    stages = [inner.stage for inner in node.walk() if isinstance(inner, Apply)]
    return any(isinstance(stage, MakeViews | FlatMap) or stage.random_part for stage in stages)


def _records_if_copied(chain: Node) -> Array | None:
    """A number for each position, which copies share. None if there can be none, which spares the pass over all."""
    holders = _holders(chain)
    firsts = offsets_from([holder.record_count for holder in holders])[:-1]
    shared_firsts = firsts[_first_with_same_data(holders)]
    orders = [node.order for node in chain.walk() if isinstance(node, Reorder)]
    picks_twice = any(isinstance(order, Subset) and _has_duplicates(order.indices) for order in orders)
    if not chain.length or (not picks_twice and (shared_firsts == firsts).all()):
        return None
    # A selection fixes the seed of a shuffle before it, so the order is found as the part will see it.
    numbered = passes.number(Reorder(chain, Take(chain.length)))
    records = numbered.records(request_for(np.arange(chain.length)))
    owners = firsts.searchsorted(records, side="right") - 1
    return records - firsts[owners] + shared_firsts[owners]


def _holders(node: Node) -> list[Node]:
    """The nodes that number their own records, in the order in which `Node.records` counts through them."""
    if not node.inputs or isinstance(node, Zip | MadeOfMembers | Flattened):
        return [node]
    return [holder for below in node.inputs for holder in _holders(below)]


def _first_with_same_data(holders: list[Node]) -> list[int]:
    """One source may have been opened twice. To find that out takes reads, so only those that look alike are asked."""
    alike: dict[Hashable, list[int]] = {}
    for index, holder in enumerate(holders):
        alike.setdefault(_outline(holder), []).append(index)
    firsts = list(range(len(holders)))
    for indices in alike.values():
        seen: dict[Hashable, int] = {}
        for index in indices if len(indices) > 1 else ():
            firsts[index] = seen.setdefault(_content(holders[index]), index)
    return firsts


def _outline(holder: Node) -> Hashable:
    if not isinstance(holder, Read):
        return id(holder)
    source = holder.source
    if isinstance(source, UsersSource):
        return source.kind, str(source), source.length
    return id(source) if source.is_users_code else (type(source), str(source), source.length)


def _content(holder: Node) -> Hashable:
    """Folders with the same names in them have one fingerprint, but the stamps of their files differ."""
    if not isinstance(holder, Read) or holder.source.is_users_code or not holder.length:
        return None
    try:
        stamps = holder.stamps(request_for(spread(holder.length, _STAMPED_RECORDS))).tobytes()
    except (RowError, UnknownRow):  # The loader will name the damaged record.
        stamps = b""
    return holder.source.fingerprint, stamps


def _has_duplicates(numbers: Array) -> bool:
    ordered = np.sort(numbers)
    return bool((ordered[1:] == ordered[:-1]).any())
