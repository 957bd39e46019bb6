"""The sampler against Meta-Dataset's published formulas, which `reference_sizes` follows step by step."""

import math
from collections import Counter
from itertools import permutations

import numpy as np
import pytest
from scipy import stats
from support import SHARED, needs_shared

import headrace as hr
from headrace._order.hierarchy import Hierarchy
from headrace._sources.meta_dataset.spec import parse_spec

# The seeds are fixed, so a test passes always or never.
ALPHA = 0.001


class Counted(hr.Source):
    """Classes of given sizes, one after another, with no files."""

    schema = {"id": hr.Feature("int64"), "label": hr.Feature("int64")}  # noqa: RUF012
    fingerprint = "counted"

    def __init__(self, sizes, hierarchy=None, first=0):
        self.ends, self.hierarchy, self.first = np.cumsum(sizes), hierarchy, first
        self.length = int(self.ends[-1])

    def read(self, ids, columns):
        return {"id": ids, "label": self.first + self.ends.searchsorted(ids, side="right")}


def dataset_of(source):
    """Only built-in sources have a hierarchy, so it is set on the adapter."""
    dataset = hr.from_source(source)
    dataset._node.source.hierarchy = source.hierarchy
    return dataset


def drawn(source, count, columns, **options):
    return list(dataset_of(source).episodes(count, **options).to_numpy(columns))


def real(name, split):
    classes = parse_spec((SHARED / "corpus/meta-dataset" / name / "dataset_spec.json").read_bytes()).classes
    labels = classes.splits[split]
    return Counted(classes.counts[labels.start : labels.stop], classes.hierarchies.get(split), labels.start)


def reference_sizes(rng, sizes, most_queries, most_support, most_contributed, log_weights):
    queries = min(most_queries, min(size // 2 for size in sizes))
    left, beta = [size - queries for size in sizes], rng.random()
    total = min(most_support, sum(math.floor(beta * min(most_contributed, rest) + 1) for rest in left))
    weights = [size * math.exp(rng.uniform(*log_weights)) for size in sizes]
    shares = [weight / sum(weights) for weight in weights]
    return [min(math.floor(p * (total - len(sizes))) + 1, rest) for p, rest in zip(shares, left, strict=True)], queries


def is_uniform(values, outcomes):
    counts = Counter(values)
    return counts.keys() == set(outcomes) and stats.chisquare(list(counts.values())).pvalue > ALPHA


@pytest.mark.parametrize(
    ("limits", "arguments"),
    [
        ({}, (10, 500, 100, (math.log(0.5), math.log(2)))),
        (
            {"max_num_query": 4, "max_support_set_size": 90, "max_support_size_contrib_per_class": 15}
            | {"min_log_weight": -2, "max_log_weight": 1.5},
            (4, 90, 15, (-2, 1.5)),
        ),
    ],
)
def test_variable_sizes_follow_the_formulas(limits, arguments):
    rng, sizes = np.random.default_rng(0), np.array([3, 6, 11, 19, 25, 40, 60, 120, 200, 440, 900, 1300])
    ours, theirs = [], []
    for ids, support, query in drawn(Counted(sizes), 3000, ("class_ids", "support_label", "query_label"), **limits):
        assert len(set(np.bincount(query))) == 1
        assert np.bincount(query)[0] == reference_sizes(rng, sizes[ids], *arguments)[1]
        ours.append(np.bincount(support))
        theirs.append(reference_sizes(rng, rng.choice(sizes, rng.integers(5, 13), replace=False), *arguments)[0])
    for statistic in (len, sum, max, np.median, np.std, lambda shots: shots[0]):
        assert stats.ks_2samp([*map(statistic, ours)], [*map(statistic, theirs)], method="asymp").pvalue > ALPHA


def test_without_random_weights_the_shots_are_exactly_those_of_the_formulas():
    sizes = np.array([7, 30, 50, 400, 1000])
    betas = [type("Fixed", (), {"random": lambda beta=n / 4000: beta, "uniform": lambda *_: 0}) for n in range(4000)]
    possible = {tuple(reference_sizes(beta, sizes, 10, 500, 100, (0, 0))[0]) for beta in betas}
    episodes = drawn(Counted(sizes), 300, ("class_ids", "support_label"), min_log_weight=0, max_log_weight=0)
    seen = {tuple(np.bincount(ids[labels]).tolist()) for ids, labels in episodes}
    assert seen <= possible
    assert len(seen) > 100


def test_a_range_of_shots_is_drawn_once_for_each_episode():
    episodes = drawn(Counted([7, 30, 30]), 900, ("class_ids", "support_label", "query_label"), ways=2, shots=(2, 5))
    assert all(len(set(np.bincount(support))) == 1 for _, support, _ in episodes)
    assert is_uniform([len(support) // 2 for _, support, _ in episodes], range(2, 6))
    assert all(len(query) == (4 if 0 in ids else 20) for ids, _, query in episodes)


def test_ways_and_classes_are_uniform_whatever_the_classes_sizes():
    episodes = drawn(Counted([2, 500, 4, 90, 3, 7] * 3), 2000, "class_ids", min_ways=2, max_ways_upper_bound=7)
    assert is_uniform(map(len, episodes), range(2, 8))
    assert is_uniform([int(ids[-1]) for ids in episodes], range(18))
    pairs = drawn(Counted([2, 500, 4, 90]), 1200, "class_ids", ways=2)
    assert is_uniform([tuple(ids.tolist()) for ids in pairs], permutations(range(4), 2))


@pytest.mark.parametrize("size", [20, 300, 200_000])
def test_examples_are_uniform_over_the_whole_class_from_the_first_episode_on(size):
    """With a shuffle buffer, the first episodes see only the start of a file, and neighbours meet."""
    episodes = drawn(Counted([size]), 2000, ("support_id", "query_id"), ways=1, shots=2, queries=1)
    support, query = (np.array(side) for side in zip(*episodes, strict=True))
    for ids in (support[:, 0], support[:, 1], query[:, 0]):
        assert is_uniform((ids * 10 // size).tolist(), range(10))
    gaps = (query[:, 0] - support[:, 0]) % size - 1
    assert stats.kstest((gaps + np.random.default_rng(0).random(2000)) / (size - 1), "uniform").pvalue > ALPHA


def test_superclasses_are_uniform_whatever_their_sizes_and_are_ignored_by_chance():
    source = Counted([4] * 45, Hierarchy({"small": np.arange(5), "large": np.arange(5, 45)}, False))
    episodes = drawn(source, 2000, "class_ids", max_ways_upper_bound=9)
    assert is_uniform([frozenset(ids < 5) for ids in episodes], [frozenset([True]), frozenset([False])])
    assert is_uniform([len(ids) for ids in episodes if ids[0] >= 5], range(5, 10))
    episodes = drawn(source, 2000, "class_ids", ignore_hierarchy_probability=0.3)
    assert stats.binomtest(sum(ids.max() < 5 for ids in episodes), 2000, 0.7 / 2).pvalue > ALPHA


def test_a_node_of_a_graph_gives_all_its_leaves_or_a_uniform_subset():
    leaves = {"few": [0, 1], "a": [4, 2, 3], "twin": [4, 2, 3], "wide": range(5, 11), "root": range(11)}
    source = Counted([4] * 11, Hierarchy({name: np.array(ids) for name, ids in leaves.items()}, True))
    episodes = drawn(source, 1800, "class_ids", min_ways=3, max_ways_upper_bound=4, max_spanned_leaves=10)
    wide = [frozenset(ids.tolist()) for ids in episodes if ids.tolist() != [4, 2, 3]]
    assert stats.binomtest(len(wide), 1800, 1 / 3).pvalue > ALPHA
    assert is_uniform(wide, map(frozenset, permutations(range(5, 11), 4)))


def test_small_classes_are_dropped_before_nodes_are_judged():
    source = Counted([9, 9, 2, 9, 9, 9], Hierarchy({"a": np.arange(3), "b": np.arange(2, 6)}, True))
    episodes = drawn(source, 20, "class_ids", min_ways=3, min_examples_in_class=3)
    assert {tuple(ids) for ids in episodes} == {(3, 4, 5)}


@needs_shared
@pytest.mark.parametrize(
    ("name", "split", "nodes", "reached"),
    [
        ("ilsvrc_2012", "train", 113, 712),
        ("ilsvrc_2012", "valid", 18, 158),
        ("ilsvrc_2012", "test", 15, 130),
        ("ilsvrc_2012_v2", "train", 145, 994),
        ("omniglot", "train", 25, 883),
        ("omniglot", "test", 20, 659),
    ],
)
def test_the_check_values_of_the_published_specs(name, split, nodes, reached):
    episodes = dataset_of(real(name, split)).episodes(100)
    assert f"from {reached} classes in {nodes} related groups" in episodes.explain()
    for ids, support, query in episodes.to_numpy(("class_ids", "support_label", "query_label")):
        assert 5 <= len(ids) <= 50
        assert len(ids) <= len(support) <= 500
        assert len(query) == 10 * len(ids)


@needs_shared
def test_the_small_classes_of_fungi_shrink_the_queries():
    episodes = drawn(real("fungi", "train"), 300, ("class_ids", "query_label"))
    assert {len(query) // len(ids) for ids, query in episodes} == set(range(3, 11))
