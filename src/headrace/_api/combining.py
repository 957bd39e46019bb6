"""The functions that make one dataset of several."""

from collections.abc import Iterable, Sequence

from headrace._api.dataset import Dataset
from headrace._core.errors import optional_whole_number
from headrace._order.mixture import Mixture
from headrace._order.resample import checked_weights
from headrace._plan.combining import Concat, Zip
from headrace._plan.episodes import holds_episodes
from headrace._plan.labels import require_one_label_for_each_class
from headrace._plan.mix import Mix
from headrace._plan.nodes import Node


def concat(datasets: Iterable[Dataset]) -> Dataset:
    """One dataset after another. They must have the same columns, and one label for each class."""
    nodes = _nodes("concat", datasets)
    require_one_label_for_each_class("concat", nodes)
    return Dataset(Concat(nodes))


def zip(datasets: Iterable[Dataset]) -> Dataset:
    """The columns of several datasets of one length, side by side."""
    return Dataset(Zip(_nodes("zip", datasets)))


def mix(
    datasets: Iterable[Dataset],
    weights: Sequence[float] | None = None,
    count: int | None = None,
    *,
    source_id: bool | None = None,
) -> Dataset:
    """Takes each sample from one of the datasets, in proportion to its weight. Each is repeated on its own.

    Args:
        weights: By default they are equal, whatever the datasets' sizes.
        count: The samples in an epoch, which goes on where the one before it stopped. By default it is endless.
        source_id: Whether a column of that name says which dataset it was. By default only episodes get it.
    """
    nodes = _nodes("mix", datasets)
    shares = checked_weights([1] * len(nodes) if weights is None else weights, len(nodes), "datasets")
    mixture = Mixture(tuple(shares.tolist()), optional_whole_number("count", count))
    tells_source = all(map(holds_episodes, nodes)) if source_id is None else bool(source_id)
    require_one_label_for_each_class("mix", nodes, tells_source)
    return Dataset(Mix.of(nodes, mixture, tells_source))


def _nodes(function: str, datasets: Iterable[Dataset]) -> list[Node]:
    listed = [] if isinstance(datasets, Dataset) else list(datasets)
    if not listed or not all(isinstance(dataset, Dataset) for dataset in listed):
        raise TypeError(f"{function} takes a list of one or more datasets.")
    for dataset in listed:
        dataset._require_indexed_samples(f"hr.{function}")
    return [dataset._node for dataset in listed]
