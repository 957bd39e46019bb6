"""Draws few-shot episodes, as Meta-Dataset's sampler does. Saved states depend on every draw here."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from headrace import _native
from headrace._core.errors import RowError
from headrace._core.memory import Array
from headrace._core.ragged import numbered_within, offsets_from
from headrace._order.classes import Classes
from headrace._order.keys import Purpose, fold, integers_below, uniform
from headrace._order.order import hash_of
from headrace._order.pools import Pools
from headrace._order.protocol import EpisodeProtocol
from headrace._order.request import Request

_DESCRIPTION, _CHOICE, _WEIGHT, _EXAMPLES = (np.array([part]) for part in range(4))


class Side(NamedTuple):
    """The support or query examples of some episodes, end to end."""

    positions: Array
    labels: Array
    sizes: Array


class Drawn(NamedTuple):
    classes: Array
    ways: Array
    support: Side
    query: Side


@dataclass(frozen=True, eq=False)
class Sampler:
    classes: Classes = field(repr=False)
    pools: Pools = field(repr=False)
    protocol: EpisodeProtocol
    count: int | None
    by: str
    seed: int | None
    reshuffle: bool
    ordinal: int = 0

    def draw(self, request: Request) -> Drawn:
        protocol = self.protocol
        keys = request.order_keys(Purpose.EPISODE, self.ordinal, self.seed, self.reshuffle)
        descriptions = request.positions // protocol.episode_description_switch_frequency
        description_keys = keys
        if protocol.num_unique_descriptions:  # They are drawn once, for all epochs.
            descriptions %= protocol.num_unique_descriptions
            description_keys = request.order_keys(Purpose.EPISODE, self.ordinal, self.seed, False)
        description_keys = fold(fold(description_keys, _DESCRIPTION), descriptions)

        draws = uniform(description_keys, 4)
        classes, ways = self._classes(description_keys, draws)
        firsts, labels = offsets_from(ways)[:-1], numbered_within(ways)
        sizes = self.classes.sizes[classes]
        queries = self._queries(np.minimum.reduceat(sizes, firsts)).repeat(ways)
        if protocol.shot_range:
            least, most = protocol.shot_range
            shots = (least + integers_below(draws[:, 3], most - least + 1)).repeat(ways)
        else:
            weight_keys = fold(fold(description_keys, _WEIGHT).repeat(ways), labels)
            shots = self._variable_shots(sizes, queries, ways, draws[:, 3], uniform(weight_keys, 1)[:, 0])

        counts = shots + queries
        example_keys = fold(fold(fold(keys, _EXAMPLES), request.positions).repeat(ways), labels)
        positions = self._examples(example_keys, classes, counts)
        if request.damaged:
            self._pass_over(request.damaged, positions, example_keys, classes, counts)
        is_support = numbered_within(counts) < shots.repeat(counts)
        support = Side(positions[is_support], labels.repeat(shots), np.add.reduceat(shots, firsts))
        query = Side(positions[~is_support], labels.repeat(queries), queries[firsts] * ways)
        return Drawn(classes, ways, support, query)

    def _classes(self, keys: Array, draws: Array) -> tuple[Array, Array]:
        protocol, pools = self.protocol, self.pools
        is_related = (draws[:, 0] >= protocol.ignore_hierarchy_probability) & (pools.related > 0)
        chosen = is_related * (1 + integers_below(draws[:, 1], pools.related))
        starts = pools.offsets[chosen]
        sizes = pools.offsets[chosen + 1] - starts
        most = np.minimum(sizes, protocol.max_ways_upper_bound)
        ways = protocol.min_ways + integers_below(draws[:, 2], most - protocol.min_ways + 1)
        ways = np.full(len(keys), protocol.ways) if protocol.ways else np.where(is_related & pools.is_graph, most, ways)
        members = _native.first_of_permutations(fold(keys, _CHOICE), ways, sizes)
        if pools.is_graph:  # A node that fits gives all its leaves, in their order.
            members = np.where((is_related & (ways == sizes)).repeat(ways), numbered_within(ways), members)
        return pools.classes[starts.repeat(ways) + members], ways

    def _queries(self, smallest: Array) -> Array:
        protocol = self.protocol
        if protocol.queries:
            return np.full(len(smallest), protocol.queries)
        spare = smallest - protocol.shot_range[1] if protocol.shot_range else smallest // 2
        return np.minimum(spare, protocol.max_num_query)

    def _variable_shots(self, sizes: Array, queries: Array, ways: Array, betas: Array, draws: Array) -> Array:
        """A random total is shared out in proportion to the classes' sizes, each with a random factor."""
        protocol, firsts, left = self.protocol, offsets_from(ways)[:-1], sizes - queries
        offered = integers_below(betas.repeat(ways), np.minimum(left, protocol.max_support_size_contrib_per_class)) + 1
        totals = np.minimum(np.add.reduceat(offered, firsts), protocol.max_support_set_size)
        weights = sizes * np.exp(protocol.min_log_weight + draws * (protocol.max_log_weight - protocol.min_log_weight))
        shares = weights / np.add.reduceat(weights, firsts).repeat(ways)
        return np.minimum(integers_below(shares, (totals - ways).repeat(ways)) + 1, left)

    def _examples(self, keys: Array, classes: Array, counts: Array) -> Array:
        members = _native.first_of_permutations(keys, counts, self.classes.sizes[classes])
        return self.classes.positions(classes.repeat(counts), members)

    def _pass_over(
        self, damaged: tuple[int, ...], positions: Array, keys: Array, classes: Array, counts: Array
    ) -> None:
        """Puts the next sound examples of their class in the places of one episode's damaged ones."""
        for way, drawn in enumerate(np.split(positions, counts.cumsum()[:-1])):
            if len(places := np.flatnonzero(np.isin(drawn, damaged))):
                one = slice(way, way + 1)
                count = np.minimum(counts[one] + len(damaged), self.classes.sizes[classes[one]])
                spare = self._examples(keys[one], classes[one], count)[len(drawn) :]
                if len(spare := spare[~np.isin(spare, damaged)]) < len(places):
                    raise RowError(0, f"the {self.classes.describe(classes[way])} has no sound example to spare")
                drawn[places] = spare[: len(places)]

    @cached_property
    def fixed_sizes(self) -> tuple[int | None, int | None]:
        """Of the support and of the query set, where all episodes agree."""
        ways, shots, sizes = self.protocol.ways, self.protocol.shots, self.classes.sizes[self.pools.reachable]
        if ways is None:
            return None, None
        fewest, most = self._queries(np.sort(sizes)[[0, -ways]]).tolist()
        return ways * shots if isinstance(shots, int) else None, ways * most if fewest == most else None

    @property
    def largest_episode(self) -> int:
        protocol, ways = self.protocol, self.pools.most_ways
        support = ways * protocol.shot_range[1] if protocol.shot_range else protocol.max_support_set_size
        return support + ways * (protocol.queries or protocol.max_num_query)

    def __str__(self) -> str:
        arguments = [] if self.count is None else [str(self.count)]
        arguments += self.protocol.arguments + [f"by={self.by!r}"] * (self.by != "label")
        arguments += ["hierarchy=True"] * (self.pools.related > 0)
        arguments += [f"seed={self.seed}"] * (self.seed is not None) + ["reshuffle=False"] * (not self.reshuffle)
        return f"episodes({', '.join(arguments)})"

    def identity(self) -> str:
        arguments = [] if self.count is None else [str(self.count)]
        arguments += self.protocol.arguments
        if self.by != "label":
            arguments.append(f"by={self.by!r}")
        if self.pools.related > 0:
            arguments.append("hierarchy=True")
        if self.seed is not None:
            arguments.append(f"seed={self.seed}")
        if not self.reshuffle:
            arguments.append("reshuffle=False")
        pools = hash_of(self.pools.classes, self.pools.offsets)
        return f"episodes({', '.join(arguments)})#{self.ordinal} {self.classes.identity} {pools}"
