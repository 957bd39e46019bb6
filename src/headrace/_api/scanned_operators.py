"""Builds the operators that go by the data's labels or lengths. Where one scan settles them, they stay indexed."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from headrace._core.errors import require_columns
from headrace._core.schema import is_numeric
from headrace._engine.lengths import find_groups, find_lengths
from headrace._engine.scan import scan, scan_by_record
from headrace._engine.stored_lengths import Lengths
from headrace._order.classes import Classes
from headrace._order.episodes import Sampler
from headrace._order.hierarchy import Hierarchy
from headrace._order.order import require_finite
from headrace._order.pools import pools_of
from headrace._order.protocol import EpisodeProtocol
from headrace._order.resample import Resample, checked_weights, class_weights
from headrace._order.survivors import Survivors
from headrace._plan.batching import Batching
from headrace._plan.bucketing import Bucketing
from headrace._plan.by_group import ByGroup
from headrace._plan.copies import has_untraced_copies, repeats_records_in_a_class
from headrace._plan.episodes import Episodes
from headrace._plan.grouped import Grouped
from headrace._plan.grouping import Grouping
from headrace._plan.measuring import MEASURE, EvaluateFilter, MeasureLengths
from headrace._plan.nodes import Apply, Node, Read, Reorder, is_windowed
from headrace._plan.packed import Packed, PackedStream
from headrace._plan.packing import Packing
from headrace._plan.stable import for_scanning, order_alone, unshuffled
from headrace._plan.stages import Keep, Rename, Select
from headrace._plan.streamed import ReadStream
from headrace._plan.unindexed import Filtered, Regrouped
from headrace._sources.arrays import ArraySource

if TYPE_CHECKING:
    from headrace._api.dataset import Dataset

_COPIES_IN_EPISODES = "episodes() of repeated data would have one sample twice in an episode. Call it before that."


def filtered(chain: Node, function: Callable[..., Any], names: tuple[str, ...] | None, concurrent: bool) -> Node:
    evaluation = EvaluateFilter(names, function, concurrent)
    judged = Apply(chain, evaluation)
    stable = unshuffled(chain) if names and not evaluation.wants_epoch else None
    cheap = for_scanning(stable, names) if stable and names else None
    if not cheap:
        return ReadStream(Filtered(judged, False, None))
    verdicts, by_record = scan_by_record(Apply(cheap, evaluation), MEASURE, "filter()")
    survivors = Survivors(str(evaluation), by_record.astype(bool), int(verdicts.sum()))
    if any(isinstance(node, Packed) for node in chain.walk()):
        survivors = replace(survivors, arguments=(function, names, concurrent))
    return Reorder(chain, survivors)


def grouped(dataset: "Dataset", grouping: Grouping) -> Node:
    chain = dataset._node
    indexed = grouping
    if isinstance(grouping, Bucketing) and chain.varies and not grouping.has_fixed_count:
        indexed = replace(grouping, spans_epoch=True)
    lengths = _known_lengths(dataset, indexed)
    if lengths is not None:
        node_class = Packed if isinstance(grouping, Packing) else Grouped
        return node_class(chain, indexed, lengths.by_record, lengths.groups)
    measured = Apply(chain, MeasureLengths(grouping.measured, grouping))
    if isinstance(grouping, Packing):
        return ReadStream(PackedStream(measured, False, None, grouping=grouping))
    return ReadStream(Regrouped(measured, False, None, grouping=grouping))


def batched_by_group(dataset: "Dataset", batching: Batching, by: str) -> tuple[Node, Batching]:
    """The node makes the batches, and the batching that is returned delivers one a step."""
    chain = dataset._node
    if not isinstance(by, str):
        raise TypeError(f"by must be a column's name, not {by!r}.")
    dataset._require_index("batch(by=)")
    if chain.length is None:
        raise ValueError("batch(by=) needs a dataset with an end. Call repeat() after it.")
    require_columns([by], dataset.schema or [by])
    stable = unshuffled(chain)
    if not stable:
        raise ValueError(
            "batch(by=) needs the same samples in every epoch, but a shuffle or a draw chooses them here. Use split() "
            "for a part, and hr.concat() with repeat(n) for a mixture."
        )
    cheap = for_scanning(stable, (by,))
    if not cheap:
        raise ValueError(
            f"batch(by=) needs groups that stay the same, but {by!r} may depend on a random function or op. Put those "
            f"after the step that makes {by!r}, and any map() before them, since a map may use every column."
        )
    collates = batching.collate is None
    grouping = ByGroup(batching.size, by, batching.drop_last, batching.pad, batching.padding, collates, dataset.schema)
    found = find_groups(cheap, grouping)
    one_batch_a_step = replace(batching, size=1, is_given=True, is_nested=True, padding=None)
    return Grouped(chain, grouping, found.by_record, found.groups), one_batch_a_step


def _known_lengths(dataset: "Dataset", grouping: Grouping) -> Lengths | None:
    """None unless one cheap scan settles the groups of every epoch."""
    chain = dataset._node
    if chain.varies and not grouping.has_fixed_count:
        return None
    if any(map(is_windowed, chain.walk())):  # A layout of the whole epoch would undo its locality.
        return None
    stable = unshuffled(chain)
    cheap = stable and for_scanning(stable, grouping.measured)
    if not cheap:
        return None
    features = (dataset.schema[name] for name in grouping.measured)
    are_lengths = all(is_numeric(feature) and feature.shape == () for feature in features)
    if not are_lengths and not _is_at_hand(cheap):
        return None
    return find_lengths(cheap, grouping)


def _is_at_hand(chain: Node) -> bool:
    sources = [node.source for node in chain.walk() if isinstance(node, Read)]
    return _only_relabels(chain) and all(isinstance(source, ArraySource) for source in sources)


def _only_relabels(chain: Node) -> bool:
    return all(isinstance(node.stage, Select | Keep | Rename) for node in chain.walk() if isinstance(node, Apply))


def resampled(chain: Node, weights: Any, count: int | None, by: str) -> Node:
    length = require_finite(chain.length, "resample()")
    count = length if count is None else count
    if isinstance(weights, str) and weights != "balanced":
        raise ValueError(f'weights must be "balanced", a mapping of classes or one for each sample; got {weights!r}.')
    if not isinstance(weights, str | Mapping):
        if chain.varies:
            raise ValueError("Weights go by position, so call resample() before shuffle(). It shuffles by itself.")
        things = "samples (for classes, pass a mapping)"
        return Reorder(chain, Resample(checked_weights(weights, length, things), None, count))
    stable, classes = _classes(chain, by, "resample()")
    shares = np.ones(len(classes)) if isinstance(weights, str) else class_weights(weights, classes)
    return Reorder(stable, Resample(shares, classes, count))


def episodes(
    chain: Node,
    protocol: EpisodeProtocol,
    count: int | None,
    by: str,
    hierarchy: bool | None,
    seed: int | None,
    reshuffle: bool,
) -> Node:
    if not isinstance(hierarchy, bool | None):
        raise TypeError(f"hierarchy must be True, False or None, not {hierarchy!r}.")
    if hierarchy and protocol.ways:
        raise ValueError("A hierarchy decides the number of ways. Leave out ways=, or pass hierarchy=False.")
    if has_untraced_copies(chain):
        raise ValueError(_COPIES_IN_EPISODES)
    stable, classes = _classes(chain, by, "episodes()")
    if repeats_records_in_a_class(stable, classes):
        raise ValueError(_COPIES_IN_EPISODES)
    related = None if hierarchy is False or protocol.ways else _hierarchy(stable, by, classes)
    if hierarchy and related is None:
        raise ValueError(f"The column {by!r} has no hierarchy. Only read_meta_dataset finds one, in some specs.")
    sampler = Sampler(classes, pools_of(classes, related, protocol), protocol, count, by, seed, reshuffle)
    return Episodes([stable, stable], sampler)


def _classes(chain: Node, by: str, method: str) -> tuple[Node, Classes]:
    """Also returns the chain whose positions they speak of."""
    if not require_finite(chain.length, method):
        raise ValueError(f"{method} needs samples, and this dataset is empty.")
    if not isinstance(by, str):
        raise TypeError(f"by must be a column's name, not {by!r}.")
    require_columns([by], [by] if chain.schema is None else chain.schema)
    if not (stable := unshuffled(chain)):
        raise ValueError(
            f"{method} needs the same samples in every epoch, but a shuffle or a draw chooses them here. Use split(), "
            f"or shuffle(seed=0, reshuffle=False)."
        )
    if not (cheap := for_scanning(stable, (by,))):
        raise ValueError(f"{method} needs labels that stay the same, but {by!r} comes from a random function or op.")
    return stable, Classes(scan(cheap, by, method), chain.classes if by == "label" else None)


def _hierarchy(stable: Node, by: str, classes: Classes) -> Hierarchy | None:
    cheap = for_scanning(stable, (by,)) or stable
    reads = [node for node in cheap.walk() if isinstance(node, Read) and "label" in node.columns]
    if not (found := next((read.source.hierarchy for read in reads if read.source.hierarchy), None)):
        return None
    if len({read.source for read in reads}) == 1:
        if _only_relabels(cheap):
            return found
        stored = Classes(scan(order_alone(stable), "label", "episodes()"), None)
        if stored.identity == classes.identity and np.array_equal(stored.labels, classes.labels):
            return found
    if by == "label":
        raise ValueError("The labels are no longer those that the class hierarchy speaks of. Pass hierarchy=False.")
    return None
