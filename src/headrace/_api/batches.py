"""Checks the arguments of `batch` and `bucket`, and undoes a `batch`."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from headrace._api.arguments import checked_function
from headrace._api.box_checks import require_boxes_that_survive_padding
from headrace._api.ordering import without_dropped_samples
from headrace._api.padded_axes import Chosen, Multiples, padding_for
from headrace._core.errors import whole_number
from headrace._plan.batching import Batching, checked_pad
from headrace._plan.nodes import Node
from headrace._plan.padding import Padding

if TYPE_CHECKING:
    from headrace._api.dataset import Dataset


def batching_for(
    dataset: "Dataset",
    size: int,
    drop_last: bool,
    pad: Any,
    collate: Callable[..., Any] | None,
    multiple_of: Multiples,
    shapes: Chosen,
    lengths: Chosen,
) -> Batching:
    if dataset._batching:
        raise ValueError("This dataset is already batched.")
    if collate is not None and pad is not None:
        raise ValueError("collate makes the whole batch, so pad would have no effect. Pass one of them.")
    size = whole_number("size", size, 1)
    pad, padding = checked_padding(dataset, pad, multiple_of, shapes, lengths)
    collate = collate and checked_function("collate", collate)
    return Batching(size, drop_last, pad, collate, padding=padding)


def checked_padding(
    dataset: "Dataset", pad: Any, multiple_of: Multiples, shapes: Chosen, lengths: Chosen
) -> tuple[Any, Padding | None]:
    """The values to pad with, and what a batch needs beyond plain padding."""
    pad = checked_pad(pad, dataset._node.schema)
    padding = padding_for(dataset, pad, multiple_of, shapes, lengths)
    require_boxes_that_survive_padding(dataset, pad, padding)
    return pad, padding


def one_bucket_a_step(drop_last: bool, pad: Any) -> Batching:
    """The chain makes the buckets, so the batching only delivers them."""
    return Batching(1, drop_last, pad, is_given=True, is_nested=True, method="bucket")


def undone(dataset: "Dataset", batching: Batching, columns: Sequence[object]) -> Node:
    """The chain of the samples that the dataset's batches hold."""
    drops_unknown_samples = batching.drop_last and dataset._length is None
    if columns or batching.is_given or drops_unknown_samples or not batching.only_stacks:
        dataset._require_samples("unbatch", "or after nothing but a plain batch(size). map_batches works before it too")
    return without_dropped_samples(dataset)._node
