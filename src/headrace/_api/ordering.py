"""Builds the steps that choose and order samples by their position, and refuses those that would mislead."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from headrace._core.errors import optional_whole_number, whole_number
from headrace._order.repeat import Repeat
from headrace._order.selection import Shard, Skip, Subset, Take, checked_indices
from headrace._order.shuffle import Shuffle
from headrace._plan.cuts import require_separate_cut
from headrace._plan.leaks import require_separate_rest, require_separate_subset
from headrace._plan.reordering import shuffled
from headrace._plan.streamed import stream_of

if TYPE_CHECKING:
    from headrace._api.dataset import Dataset


def shuffle(dataset: "Dataset", window: int | None, seed: int | None, reshuffle: bool) -> "Dataset":
    stream = stream_of(dataset._node)
    if stream and not (stream.shards or stream.depth):
        dataset._require_index("shuffle()")
    dataset._require_samples("shuffle", "or the same samples would always share a batch")
    window = optional_whole_number("window", window, 1)
    seed = optional_whole_number("seed", seed)
    return dataset._with_chain(shuffled(dataset._node, Shuffle(window, seed, reshuffle)))


def repeat(dataset: "Dataset", count: int | None) -> "Dataset":
    if stream_of(dataset._node):
        return dataset._reordered(Repeat(count))
    whole = without_dropped_samples(dataset)
    if whole._batching and (whole._node.length or 0) % whole._batching.size:
        dataset._require_samples("repeat", "so that no short batch falls in the middle, or pass drop_last=True")
    return whole._reordered(Repeat(count))


def take(dataset: "Dataset", count: int) -> "Dataset":
    part = dataset._reordered(Take(_samples_in(dataset, count)))
    require_separate_cut(part._node)
    return part


def skip(dataset: "Dataset", count: int, allow_overlap: bool) -> "Dataset":
    samples = _samples_in(dataset, count)
    part = dataset._reordered(Skip(samples))
    if not allow_overlap:
        require_separate_rest(dataset._node, samples)
        require_separate_cut(part._node)
    return part


def shard(dataset: "Dataset", index: int, count: int) -> "Dataset":
    dataset._require_indexed_samples("shard")
    index = whole_number("index", index)
    count = whole_number("count", count)
    if index >= count:
        raise ValueError(f"index must be below count={count}; got {index}. The index comes first, as in shard(0, 8).")
    return dataset._reordered(Shard(index, count))


def subset(dataset: "Dataset", indices: Iterable[int], allow_overlap: bool) -> "Dataset":
    dataset._require_indexed_samples("subset")
    kept = checked_indices(indices, dataset._node.length)
    if not allow_overlap:
        require_separate_subset(dataset._node, kept)
    return dataset._reordered(Subset(kept))


def without_dropped_samples(dataset: "Dataset") -> "Dataset":
    """Without the samples that `drop_last` leaves out."""
    if dataset._batching and dataset._batching.drop_last and dataset._length is not None:
        return dataset._reordered(Take(_samples_in(dataset, dataset._length)))
    return dataset


def _samples_in(dataset: "Dataset", items: int) -> int:
    """The items are batches if the dataset is batched."""
    return items * dataset._batching.size if dataset._batching else items
