"""Looks at a dataset without a loader: one item, the plan, and the form of an iterable's items."""

import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from headrace._core.structure import Structure, names_in
from headrace._engine.inline import batch_at, first_items
from headrace._engine.options import Options
from headrace._plan.devices import Decode, device_work
from headrace._plan.explain import explain
from headrace._plan.plan import Plan

if TYPE_CHECKING:
    from headrace._api.dataset import Dataset


def item_at(dataset: "Dataset", index: int) -> dict[str, Any]:
    dataset._require_index("Indexing")
    if not hasattr(index, "__index__"):
        raise TypeError(f"Index with a number, not {index!r}. See also subset, take and select_columns.")
    length = dataset._length
    step = operator.index(index)
    if step < 0:
        step += length or 0
    if step < 0 or (length is not None and step >= length):
        raise IndexError(f"The index {index} is outside a dataset of length {length}.")
    return batch_at(dataset._plan, step)


def plan_as_text(dataset: "Dataset", columns: str | Sequence[str] | None, device: Any, decode: Decode) -> str:
    is_cuda = isinstance(device, int) or str(device).startswith("cuda")
    plan = Plan(dataset._node, dataset._batching, Options(columns).names, device_work(is_cuda, decode))
    return explain(plan, decode)


def item_structure(dataset: "Dataset") -> Structure:
    """The form of an iterable's items, if the chain still has their columns."""
    stream = dataset._plan.stream
    items = first_items(stream) if stream else []
    if not items:
        return None
    structure = items[0].structure
    return structure if set(names_in(structure)) == dataset.schema.keys() else None
