"""Other libraries' objects that several threads may use at once. Users' subclasses of them are not among these."""

from collections.abc import Iterable
from types import FunctionType
from typing import Any

_WITHOUT_CODE = {
    *("builtins.list", "builtins.tuple", "builtins.range", "builtins.dict", "numpy.ndarray", "numpy.memmap"),
    *("torch.Tensor", "torch.utils.data.dataset.TensorDataset"),
}
TORCH_SUBSET, _TORCH_CONCAT = "torch.utils.data.dataset.Subset", "torch.utils.data.dataset.ConcatDataset"
_DATA_LOADERS = {
    "torch.utils.data.dataloader.DataLoader",
    "torchdata.stateful_dataloader.stateful_dataloader.StatefulDataLoader",
}
_TORCH_CONTAINERS = {"torch.nn.modules.container.Sequential", "torch.nn.modules.container.ModuleList"}
_OF_TORCHVISION = ("torchvision.transforms.", "torchvision.datasets.", "torchvision.io.")
# These use Python's global generator, or seed torch's.
_UNSAFE_IN_TORCHVISION = {
    "torchvision.transforms.transforms.RandomChoice",
    "torchvision.transforms.transforms.RandomOrder",
    "torchvision.transforms._transforms_video.RandomHorizontalFlipVideo",
    "torchvision.datasets.fakedata.FakeData",
    "torchvision.datasets._stereo_matching.Middlebury2014Stereo",
}


def full_name(kind: Any) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


def is_safe_sequence(items: Any) -> bool:
    return all(map(_is_safe_alone, _innermost(items)))


def is_safe_iterable(items: Any) -> bool:
    """Whether reading it runs no code of the user's in the reader's thread, apart from a DataLoader's sampler."""
    kind = type(items)
    if full_name(kind) in _DATA_LOADERS:
        return bool(items.num_workers)
    return full_name(kind) in _WITHOUT_CODE or kind.__module__.startswith("tensorflow.python.data.")


def holds_torchvision_transforms(items: Any) -> bool:
    """For a safe sequence: whether its items may come from torch's generator."""
    return any(getattr(part, "transforms", None) or getattr(part, "transform", None) for part in _innermost(items))


def _innermost(items: Any) -> list[Any]:
    name = full_name(type(items))
    if name == TORCH_SUBSET:
        return _innermost(items.dataset)
    if name == _TORCH_CONCAT:
        return [inner for part in items.datasets for inner in _innermost(part)]
    return [items]


def _is_safe_alone(items: Any) -> bool:
    name = full_name(type(items))
    if name == "datasets.arrow_dataset.Dataset":
        return bool(items.format["type"] != "custom")  # That is a function of the user's.
    if name.startswith("torchvision.datasets."):
        # Its lists are the data, and hold no code.
        return name not in _UNSAFE_IN_TORCHVISION and _are_all_torchvisions(filter(callable, vars(items).values()))
    return name in _WITHOUT_CODE


def is_all_torchvisions(value: Any) -> bool:
    """Whether a transform, or one of its settings, runs torchvision's code alone, and draws only through torch."""
    if isinstance(value, list | tuple):
        return _are_all_torchvisions(value)
    if isinstance(value, dict):
        return _are_all_torchvisions(value.values())
    if not callable(value):
        return True
    if isinstance(value, FunctionType):
        return full_name(value).startswith(_OF_TORCHVISION)
    name = full_name(type(value))
    is_theirs = name.startswith(_OF_TORCHVISION) or name in _TORCH_CONTAINERS
    return is_theirs and name not in _UNSAFE_IN_TORCHVISION and _are_all_torchvisions(vars(value).values())


def _are_all_torchvisions(values: Iterable[Any]) -> bool:
    return all(map(is_all_torchvisions, values))
