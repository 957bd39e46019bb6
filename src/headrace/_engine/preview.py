"""Computes a few samples in the calling thread, for indexing and for `Dataset.schema`."""

from dataclasses import replace
from typing import Any

import numpy as np

from headrace._engine.producer import Output, Producer
from headrace._errors import RecordError
from headrace._memory import HEAP
from headrace._order.schedule import Cursor, Schedule
from headrace._plan.plan import Plan
from headrace._ragged import Ragged
from headrace._schema import UNKNOWN, Feature
from headrace._sources.sampling import feature_for, spread

_OBSERVED_SAMPLES = 8


def batch_at(plan: Plan, step: int) -> dict[str, Any]:
    producer = Producer(plan, 0, "raise", Output())
    rows = Schedule(plan.root.length, producer.batch_size, "short").rows(Cursor(0), step, 1)
    produced = producer.produce(rows, HEAP)
    if produced.failure is not None:
        raise produced.failure
    return produced.batches[0]


def observed_schema(plan: Plan) -> dict[str, Feature]:
    """The declared schema, with its gaps filled from real samples."""
    declared = plan.root.schema
    if plan.root.length == 0:
        return dict(declared or {})
    if plan.batching and plan.batching.calls_functions:
        return {name: _feature_of_rows(column) for name, column in batch_at(plan, 0).items()}
    if declared is not None and all(map(_is_complete, declared.values())):
        return dict(declared)

    samples, unbatched = [], Plan(plan.chain, None)
    for position in spread(plan.root.length or _OBSERVED_SAMPLES, _OBSERVED_SAMPLES).tolist():
        try:
            samples.append(batch_at(unbatched, position))
        except RecordError as error:
            damage = error
    if not samples:
        raise damage
    schema = {}
    for name in samples[0]:
        known, seen = plan.root.features.get(name, UNKNOWN), feature_for(sample[name] for sample in samples)
        schema[name] = known if _is_complete(known) else replace(seen, channels_first=known.channels_first)
    return schema


def _is_complete(feature: Feature) -> bool:
    return feature.dtype is not None and feature.shape is not None


def _feature_of_rows(column: Any) -> Feature:
    if isinstance(column, Ragged):
        return Feature(getattr(column.values, "dtype", None), (None, *getattr(column.values, "shape", (0, None))[1:]))
    has_rows = isinstance(column, list) or (isinstance(column, np.ndarray) and column.ndim)
    return feature_for(column) if has_rows else UNKNOWN
