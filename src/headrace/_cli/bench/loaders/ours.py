"""Headrace, with its default settings."""

from collections.abc import Iterable
from typing import Any

import headrace as hr
import headrace.transforms as T
from headrace._api.formats.registry import format_called
from headrace._cli.bench.work import Work


def opened(work: Work) -> hr.Dataset:
    dataset = format_called(work.format).read_calls(work.reader_calls, **work.reader_options)
    return dataset if work.subset is None else dataset.subset(work.subset)


def random_crops(dataset: hr.Dataset, column: str, size: int) -> hr.Dataset:
    return dataset.transform(column, T.DecodeImage(), T.RandomResizedCrop(size), T.RandomHorizontalFlip())


def batches(work: Work) -> Iterable[Any]:
    dataset, size = opened(work).select_columns(list(work.columns)), work.image_size
    if not work.is_check:
        dataset = dataset.shuffle(window=work.buffer if work.samples is None else None).repeat()
    for name in work.images:
        whole = T.DecodeImage(), T.Resize((size, size))
        dataset = dataset.transform(name, *whole) if work.is_check else random_crops(dataset, name, size)
    return dataset.batch(work.batch_size).to_numpy(rank=0, world_size=1)


def arrays(work: Work) -> dict[str, Any]:
    """All of the data, for the peers that take it from memory."""
    dataset = opened(work).select_columns(list(work.columns))
    return next(iter(dataset.batch(len(dataset))))
