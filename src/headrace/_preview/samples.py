"""Takes a chain's first samples, and cuts its batches back into samples."""

from collections.abc import Generator, Iterator, Mapping
from contextlib import closing
from itertools import islice
from typing import Any, TypeAlias

import numpy as np

from headrace._core.columns import as_numpy
from headrace._core.memory import HEAP
from headrace._core.ragged import Ragged
from headrace._engine.one_pass import one_pass
from headrace._engine.options import Options
from headrace._engine.producer import Output, Producer
from headrace._engine.runner import for_a_look
from headrace._engine.streaming import request_for_items
from headrace._plan.plan import Plan
from headrace._plan.unindexed import UnindexedStream
from headrace._sources.stream import Stream

Sample: TypeAlias = dict[str, Any]


def first_samples(plan: Plan, count: int, seed: int, epoch: int) -> Generator[Sample, None, None]:
    """Each is computed only when it, or its batch, is asked for."""
    if _rests_on_iterable(plan.stream):
        delivered = _peeked(plan, count, seed, epoch)
    else:
        delivered = one_pass(plan, Options(seed=seed, epoch=epoch, threads=0))
    with closing(delivered):
        samples = (row for batch in delivered for row in rows_of(batch)) if plan.batching else delivered
        yield from islice(samples, count)


def rows_of(batch: Mapping[str, Any]) -> Iterator[Sample]:
    """Columns without a row for each sample, which a function on batches may add, are left out."""
    lengths = {name: len(value) for name, value in batch.items() if _has_rows(value)}
    sizes = list(lengths.values())
    size = max(sizes, key=sizes.count, default=0)
    return ({name: _on_host(batch[name][row]) for name in lengths if lengths[name] == size} for row in range(size))


def _on_host(value: Any) -> Any:
    """A `collate` function may give lists of tensors."""
    return as_numpy(value) if hasattr(value, "__array__") else value


def _has_rows(value: Any) -> bool:
    return isinstance(value, list | tuple | Ragged) or (isinstance(value, np.ndarray) and value.ndim > 0)


def _rests_on_iterable(stream: Stream | None) -> bool:
    while isinstance(stream, UnindexedStream):
        stream = stream.upstream_plan.stream
    return bool(stream and not stream.shards)


def _peeked(plan: Plan, count: int, seed: int, epoch: int) -> Generator[Sample, None, None]:
    """A loader would use up the items of a generator. These stay on its tape."""
    assert plan.stream
    stream = for_a_look(plan.stream)
    size = plan.batching.size if plan.batching else 1
    producer = Producer(plan, seed, "raise", Output(), HEAP.scratch)
    for start in range(0, count, size):
        items = [item._replace(structure=None) for item in stream.first_items(start + size)[start:]]
        if not items:
            return
        request = request_for_items(producer, items, epoch, None)
        produced = producer.finish(request, None, [producer.fetch(request)])
        produced.raise_failure()
        yield from produced.batches
