"""PyTorch's DataLoader, and the parts of it that other peers run inside."""

import io
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils import data

from headrace._cli.bench.work import Work
from headrace._core.schema import is_fixed, is_numeric


def batches(work: Work, reads_files: bool, workers: int) -> Iterable[Any]:
    if reads_files:
        return by_batches(_Files(work), work, workers, Collate(work))
    from headrace._cli.bench.loaders.ours import arrays

    return by_batches(_Tensors(arrays(work)), work, workers, dict)


def by_batches(dataset: Any, work: Work, workers: int, finish: Callable[[Any], Any]) -> Any:
    """`dataset` takes the indices of a whole batch, which is much quicker than one at a time."""
    workers = 0 if work.is_check else workers
    sampler = _Indices(len(dataset), work)
    return data.DataLoader(dataset, batch_size=None, sampler=sampler, num_workers=workers, collate_fn=finish)


def random_crops(size: int) -> Any:
    from torchvision.transforms import v2

    return v2.Compose([v2.RandomResizedCrop(size), v2.RandomHorizontalFlip(), v2.PILToTensor()])


class Collate:
    """Makes a batch of columns that are lists of values, and decodes those of images."""

    def __init__(self, work: Work) -> None:
        self._work = work
        if work.images:
            from torchvision.transforms import v2

            whole = v2.Compose([v2.Resize((work.image_size,) * 2), v2.PILToTensor()])
            self._recipe = whole if work.is_check else random_crops(work.image_size)

    def __call__(self, columns: Mapping[str, Any]) -> dict[str, Any]:
        return {name: self._column(name, columns[name]) for name in self._work.columns}

    def rows(self, samples: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        return self({name: [sample[name] for sample in samples] for name in self._work.columns})

    def _column(self, name: str, values: Any) -> Any:
        feature = self._work.columns[name]
        if feature.dtype == "bytes" and isinstance(values[0], dict):  # How Hugging Face wraps a file.
            values = [value["bytes"] for value in values]
        if name in self._work.images:  # In a worker, default_collate stacks straight into shared memory.
            return data.default_collate([self._recipe(_opened(value).convert("RGB")) for value in values])
        # A small array crosses to the main process faster than a tensor, which takes a shared file.
        return np.asarray(values) if is_numeric(feature) and is_fixed(feature) else list(values)


def _opened(value: Any) -> Image.Image:
    """A path, or the bytes of a file."""
    return Image.open(io.BytesIO(value) if isinstance(value, bytes) else value)


class _Indices:
    """Epoch after epoch without a break, so that workers never run dry on a small data set."""

    def __init__(self, count: int, work: Work) -> None:
        self._count, self._size, self._is_check = count, work.batch_size, work.is_check

    def __iter__(self) -> Iterator[list[int]]:
        if self._is_check:
            yield from data.BatchSampler(range(self._count), self._size, drop_last=False)
            return
        waiting = torch.empty(0, dtype=torch.int64)
        while True:
            epochs = [torch.randperm(self._count) for _ in range(-(-self._size // self._count))]
            waiting = torch.cat([waiting, *epochs])
            whole = len(waiting) - len(waiting) % self._size
            for start in range(0, whole, self._size):
                yield waiting[start : start + self._size].tolist()
            waiting = waiting[whole:]


class _Files:
    def __init__(self, work: Work) -> None:
        self._listing = work.listing

    def __len__(self) -> int:
        return len(next(iter(self._listing.values())))

    def __getitem__(self, indices: list[int]) -> dict[str, list[object]]:
        return {name: [column[index] for index in indices] for name, column in self._listing.items()}


class _Tensors:
    def __init__(self, arrays: Mapping[str, Any]) -> None:
        self._tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}

    def __len__(self) -> int:
        return len(next(iter(self._tensors.values())))

    def __getitem__(self, indices: list[int]) -> dict[str, Any]:
        rows = torch.tensor(indices)
        return {name: tensor.index_select(0, rows) for name, tensor in self._tensors.items()}
