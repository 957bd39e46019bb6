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
    """Puts datasets one after another.

    Args:
        datasets: Datasets with an index, before `batch`. They must have the same columns and dtypes, and one label for
            each class. `Dataset.with_classes` makes their labels agree.

    Example:
        >>> both = hr.concat([hr.from_arrays({"x": [1, 2]}), hr.from_arrays({"x": [3]})])
        >>> [int(sample["x"]) for sample in both]
        [1, 2, 3]
    """
    nodes = _nodes("concat", datasets)
    require_one_label_for_each_class("concat", nodes)
    return Dataset(Concat(nodes))


def zip(datasets: Iterable[Dataset]) -> Dataset:
    """Puts datasets side by side, so that each sample has the columns of them all.

    Args:
        datasets: Datasets with an index, before `batch`. Their columns must have different names. They must be equally
            long, apart from those that are endless.

    Example:
        >>> pairs = hr.zip([hr.from_arrays({"x": [1, 2]}), hr.from_arrays({"name": ["one", "two"]})])
        >>> [(int(sample["x"]), sample["name"]) for sample in pairs]
        [(1, 'one'), (2, 'two')]
    """
    return Dataset(Zip(_nodes("zip", datasets)))


def mix(
    datasets: Iterable[Dataset],
    weights: Sequence[float] | None = None,
    count: int | None = None,
    *,
    source_id: bool | None = None,
) -> Dataset:
    """Takes each sample from one of several datasets, in proportion to their weights.

    Each dataset is read in its own order and repeated on its own, so shuffle them first.

    Args:
        datasets: Datasets with an index, before `batch`. They must have the same columns, and one label for each class.
        weights: A weight for each dataset. By default they are equal, whatever the datasets' sizes.
        count: The number of samples in an epoch, which goes on where the one before it stopped. By default the mixture
            is endless.
        source_id: Whether to add a column of this name, with the number of each sample's dataset. The datasets may then
            use one label for different classes. By default only a mixture of episodes gets it.

    Example:
        >>> web, code = hr.from_arrays({"x": np.arange(500)}), hr.from_arrays({"x": np.arange(20)})
        >>> blend = hr.mix([web.shuffle(), code.shuffle()], weights=[0.7, 0.3], count=200, source_id=True)
        >>> np.bincount(blend.batch(200)[0]["source_id"]).tolist()
        [140, 60]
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
