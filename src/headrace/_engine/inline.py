"""Computes a few samples in the calling thread, for indexing and for `Dataset.schema`."""

from dataclasses import replace
from typing import Any

import numpy as np

from headrace._core.errors import RecordError
from headrace._core.memory import HEAP
from headrace._core.ragged import Ragged
from headrace._core.schema import UNKNOWN, Feature, common_feature, feature_of_ragged
from headrace._engine.producer import Output, Producer
from headrace._engine.runner import for_a_look
from headrace._engine.streaming import request_for_items
from headrace._order.request import Request
from headrace._order.schedule import Cursor, Schedule
from headrace._plan.plan import Plan
from headrace._sources.refused import RefusedColumns
from headrace._sources.sampling import feature_for, spread
from headrace._sources.stream import Stream
from headrace._sources.tape import Item

_OBSERVED_SAMPLES = 8


def batch_at(plan: Plan, step: int) -> dict[str, Any]:
    producer = _producer(plan)
    return _only_batch(
        producer, producer.request(Schedule(plan.root.length, producer.batch_size, "short").rows(Cursor(0), step, 1))
    )


def first_items(stream: Stream) -> list[Item]:
    return for_a_look(stream).first_items(_OBSERVED_SAMPLES)


def _producer(plan: Plan) -> Producer:
    return Producer(plan, 0, "raise", Output(), HEAP.scratch)


def _only_batch(producer: Producer, request: Request) -> dict[str, Any]:
    produced = producer.finish(request, None, [producer.fetch(request)])
    if produced.failure is not None:
        raise produced.failure
    return produced.batches[0]


def first_results(plan: Plan, stream: Stream) -> list[dict[str, Any]]:
    """The first few samples or batches of a chain over a stream."""
    items, producer = [item._replace(structure=None) for item in first_items(stream)], _producer(plan)
    is_one_batch = items and plan.batching and not stream.batched
    groups = [items] if is_one_batch else [[item] for item in items]
    return [_only_batch(producer, request_for_items(producer, group, 0, None)) for group in groups]


def _schema_of_stream(plan: Plan, stream: Stream) -> dict[str, Feature]:
    results = first_results(plan, stream)
    if not plan.batching:
        return {name: _feature_in(results, name) for name in (results[0] if results else ())}
    schema: dict[str, Feature] = {}
    for batch in results:
        for name, column in batch.items():
            seen = _feature_of_rows(column)
            schema[name] = common_feature(schema.get(name, seen), seen) or UNKNOWN
    return schema


def observed_schema(plan: Plan) -> dict[str, Feature]:
    """The declared schema, with its gaps filled from real samples."""
    declared, stream, batching = plan.root.schema, plan.stream, plan.batching
    if stream and (not stream.depth or (batching and batching.calls_functions)):
        observed = _schema_of_stream(plan, stream)
        if batching and batching.calls_functions:
            return observed
        return {name: _with_axes_of(plan.root.features.get(name, UNKNOWN), seen) for name, seen in observed.items()}
    if plan.root.length == 0:
        return dict(declared or {})
    if batching and batching.calls_functions:
        return {name: _feature_of_rows(column) for name, column in batch_at(plan, 0).items()}
    if declared is not None and all(map(_is_complete, declared.values())):
        return dict(declared)
    if batching and batching.is_nested:
        return dict(plan.root.features)

    unbatched = Plan(plan.chain, None)
    schema = {}
    try:
        samples = first_results(unbatched, stream) if stream else _spread_samples(unbatched)
    except RefusedColumns:  # Users look at the schema to choose the other columns.
        if declared is None or stream:
            raise
        schema = dict(declared)
        gaps = [name for name, feature in declared.items() if not _is_complete(feature)]
        samples = _spread_samples(Plan(plan.chain, None, gaps))
    for name in samples[0] if samples else ():
        known, seen = plan.root.features.get(name, UNKNOWN), _feature_in(samples, name)
        schema[name] = known if _is_complete(known) else _with_axes_of(known, seen)
    return schema


def _feature_in(samples: list[dict[str, Any]], name: str) -> Feature:
    """An empty list has become an array of NumPy's default dtype by now, which says nothing about the others."""
    values = [sample[name] for sample in samples]
    if all(map(_may_be_empty_list, values)):
        return feature_for(values)
    return feature_for([] if _may_be_empty_list(value) else value for value in values)


def _may_be_empty_list(value: object) -> bool:
    return isinstance(value, np.ndarray) and value.shape == (0,) and value.dtype == np.float64


def _with_axes_of(known: Feature, seen: Feature) -> Feature:
    """No sample shows the names of its axes."""
    return replace(seen, axes=known.axes)


def _spread_samples(plan: Plan) -> list[dict[str, Any]]:
    samples = []
    for position in spread(plan.root.length or _OBSERVED_SAMPLES, _OBSERVED_SAMPLES).tolist():
        try:
            samples.append(batch_at(plan, position))
        except RecordError as error:
            damage = error
    if not samples:
        raise damage
    return samples


def _is_complete(feature: Feature) -> bool:
    return feature.dtype is not None and (feature.shape is not None or feature.dtype == "object")


def _feature_of_rows(column: Any) -> Feature:
    if isinstance(column, Ragged):
        return feature_of_ragged(column)
    has_rows = isinstance(column, list) or (isinstance(column, np.ndarray) and column.ndim)
    return feature_for(column) if has_rows else UNKNOWN
