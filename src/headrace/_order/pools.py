"""The sets of classes that episodes draw their ways from, and the checks that every draw will succeed."""

from typing import NamedTuple

import numpy as np

from headrace._core.memory import Array
from headrace._core.ragged import offsets_from
from headrace._order.classes import Classes
from headrace._order.hierarchy import Hierarchy
from headrace._order.protocol import EpisodeProtocol


class Pools(NamedTuple):
    """Pool `i` is `classes[offsets[i]:offsets[i + 1]]`. The first has all classes, and the others are related ones."""

    classes: Array
    offsets: Array
    is_graph: bool
    reachable: Array
    """The classes that can be in an episode."""
    most_ways: int

    @property
    def related(self) -> int:
        return len(self.offsets) - 2


def pools_of(classes: Classes, hierarchy: Hierarchy | None, protocol: EpisodeProtocol) -> Pools:
    is_large = classes.sizes >= protocol.min_examples_in_class
    pools = [np.flatnonzero(is_large)]
    if len(pools[0]) < (protocol.ways or protocol.min_ways):
        needed = f"ways={protocol.ways}" if protocol.ways else f"min_ways={protocol.min_ways}"
        large = "" if is_large.all() else f" with min_examples_in_class={protocol.min_examples_in_class}"
        raise ValueError(f"Episodes with {needed} need more classes than the {len(pools[0]):,} that there are{large}.")
    if hierarchy and protocol.ignore_hierarchy_probability < 1:
        groups = {name: classes.numbers_of(labels) for name, labels in hierarchy.groups.items()}
        groups = {name: numbers[is_large[numbers]] for name, numbers in groups.items()}
        pools += _eligible_nodes(groups, protocol) if hierarchy.is_graph else _superclasses(groups, protocol)
    used = pools if len(pools) == 1 or protocol.ignore_hierarchy_probability else pools[1:]
    reachable = np.unique(np.concatenate(used))
    _require_enough_examples(classes, reachable, protocol)
    most_ways = protocol.ways or min(protocol.max_ways_upper_bound, max(map(len, used)))
    if protocol.shots is None and protocol.max_support_set_size < most_ways:
        raise ValueError(
            f"max_support_set_size={protocol.max_support_set_size} cannot hold an example of each of {most_ways} ways."
        )
    offsets = offsets_from([len(pool) for pool in pools])
    return Pools(np.concatenate(pools), offsets, bool(hierarchy and hierarchy.is_graph), reachable, most_ways)


def _eligible_nodes(groups: dict[str, Array], protocol: EpisodeProtocol) -> list[Array]:
    least, most = protocol.min_ways, protocol.max_spanned_leaves
    if not (eligible := [groups[name] for name in sorted(groups) if least <= len(groups[name]) <= most]):
        raise ValueError(
            f"No node of the class graph has from min_ways={least} to max_spanned_leaves={most} leaves. Change those, "
            f"or pass hierarchy=False."
        )
    return eligible


def _superclasses(groups: dict[str, Array], protocol: EpisodeProtocol) -> list[Array]:
    """One that a filter or a subset has removed altogether is no fault."""
    for name, numbers in groups.items():
        if 0 < len(numbers) < protocol.min_ways:
            raise ValueError(
                f"The superclass {name!r} has {len(numbers)} classes, fewer than min_ways={protocol.min_ways}. Lower "
                f"that, or pass hierarchy=False."
            )
    return [numbers for numbers in groups.values() if len(numbers)]


def _require_enough_examples(classes: Classes, reachable: Array, protocol: EpisodeProtocol) -> None:
    needed = protocol.smallest_class
    if len(small := reachable[classes.sizes[reachable] < needed]):
        others = f" So do {len(small) - 1:,} other classes." if len(small) > 1 else ""
        raise ValueError(
            f"The {classes.describe(small[0])} has {classes.sizes[small[0]]:,} examples, fewer than the {needed:,} of "
            f"its shots and queries.{others} Ask for fewer, or leave such classes out: min_examples_in_class={needed}."
        )
