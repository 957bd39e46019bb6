"""Hugging Face datasets inside a DataLoader: from its copy in Arrow, or streaming."""

import glob
import inspect
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import datasets
from torch.utils import data

from headrace._cli.bench.loaders.data_loader import Collate, by_batches
from headrace._cli.bench.work import Work
from headrace._core.schema import is_numeric

_BUILDERS_THAT_SELECT = ("parquet",)


def batches(work: Work, builder: str, workers: int, buffer: int | None = None) -> Iterable[Any]:
    """It streams if it is given a shuffle buffer."""
    collate = Collate(work)
    if buffer is None:
        numbers = [name for name, feature in work.columns.items() if is_numeric(feature)]
        dataset = _loaded(work, builder, streaming=False).with_format("numpy", numbers, output_all_columns=True)
        return by_batches(dataset, work, workers, collate)
    if work.is_check:
        return data.DataLoader(_loaded(work, builder, streaming=True), work.batch_size, collate_fn=collate.rows)
    stream = _loaded(work, builder, streaming=True)
    stream = stream.reshard() if hasattr(stream, "reshard") else stream  # Newer releases can share out row groups.
    workers = min(workers, stream.num_shards)
    samples = _Endless(stream, max(1, buffer // max(1, workers)))
    return data.DataLoader(samples, work.batch_size, num_workers=workers, collate_fn=collate.rows)


def _loaded(work: Work, builder: str, streaming: bool) -> Any:
    files = [glob.escape(path) for path in work.paths]
    options = {"columns": list(work.columns)} if builder in _BUILDERS_THAT_SELECT else {}
    dataset = datasets.load_dataset(builder, data_files=files, split="train", streaming=streaming, **options)
    dataset = dataset.select_columns(list(work.columns))
    for name, feature in (dataset.features or {}).items():
        if isinstance(feature, datasets.Image | datasets.Audio):
            dataset = dataset.cast_column(name, type(feature)(decode=False))
    return dataset


class _Endless(data.IterableDataset):  # type: ignore[misc]
    def __init__(self, stream: Any, buffer: int) -> None:
        # Newer releases mix files in each buffer, which would leave most workers without one.
        mixes = "max_buffer_input_shards" in inspect.signature(datasets.IterableDataset.shuffle).parameters
        options = {"max_buffer_input_shards": 1} if mixes else {}
        self._dataset = stream.shuffle(seed=0, buffer_size=buffer, **options)

    def __iter__(self) -> Iterator[Any]:
        for epoch in itertools.count():
            self._dataset.set_epoch(epoch)
            yield from self._dataset
