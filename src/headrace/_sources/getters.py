"""Asks other libraries' data sets for many items at once. One at a time can cost them a request each."""

from collections.abc import Callable
from functools import partial
from typing import Any

from headrace._users_code.known_safe import TORCH_SUBSET, full_name


def batched_getter(items: Any) -> Callable[[list[int]], list[Any]] | None:
    """`__getitems__`, as in PyTorch and Hugging Face, unless a subclass has changed only `__getitem__`."""
    format = getattr(items, "format", None)
    if isinstance(format, dict) and format.get("type") == "custom":  # Such a transform may pad rows to each other.
        return None
    if full_name(type(items)) == TORCH_SUBSET and not batched_getter(items.dataset):  # It would only loop.
        return None
    for base in type(items).__mro__:
        if vars(base).get("__getitems__"):
            return partial(_listed, items)
        if "__getitem__" in vars(base):
            break
    return None


def _listed(items: Any, indices: list[int]) -> list[Any]:
    result = items.__getitems__(indices)
    return result if isinstance(result, list) else []  # Some return a finished batch.


def adapted(items: Any) -> Any:
    return DeepLake(items) if type(items).__module__.startswith("deeplake.") and hasattr(items, "tensors") else items


class DeepLake:
    """A data set of Deep Lake 3, whose own items are lazy views. Whole chunks are fetched, and not single samples."""

    _stored_name = "DeepLake"

    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, index: int) -> dict[str, Any]:
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: list[int]) -> list[dict[str, Any]]:
        tensors = self._dataset[indices].tensors
        columns = {name: tensor.numpy(aslist=True, fetch_chunks=True) for name, tensor in tensors.items()}
        return [dict(zip(columns, map(_plain, row), strict=True)) for row in zip(*columns.values(), strict=True)]


def _plain(value: Any) -> Any:
    """It gives a text, or JSON, as an array of one."""
    return value.item() if value.dtype.kind in "OSU" and value.size == 1 else value
