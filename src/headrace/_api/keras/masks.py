"""Keeps masked samples, and those that only fill a last step, out of Keras's loss and metrics.

A weight of 0 does not do that: the loss is divided by all rows, and `metrics=` ignores weights. So the rows are taken
out of their batch. Only a distribution that splits whole batches over devices has to make do with weights.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import keras
import numpy as np

from headrace._api.keras.calls import Call
from headrace._core.memory import Array
from headrace._core.ragged import Ragged, ragged_from
from headrace._engine.position import Run
from headrace._engine.producer import VALID

Batch = dict[str, Any]


def needs_whole_batches() -> bool:
    distribution = keras.distribution.distribution()
    if keras.backend.backend() == "torch" and isinstance(distribution, keras.distribution.DataParallel):
        return False  # Each process keeps its batch to itself.
    return distribution is not None


def without_masked_rows(steps: Iterable[tuple[Run, Batch]], call: Call, masks_errors: bool) -> Iterator[Batch]:
    """Ranks exchange gradients or metrics in every step, so a rank must take a step even if it has nothing to count."""
    held_back: Batch | None = None
    # TensorFlow's workers join their predictions step by step, so none of these may move to a later step.
    may_hold_back = call.method != "predict" or keras.backend.backend() != "tensorflow"
    for run, batch in steps:
        counted = _counted(batch, run, call, masks_errors)
        size = _size(counted)
        is_shared = run.schedule.world_size > 1
        if call.method == "fit":
            if size:
                yield counted
            elif is_shared:
                yield _rows(batch, np.arange(1))  # An empty batch would spoil a batch normalisation.
            else:
                run.skipped.append(run.delivered - 1)
        elif may_hold_back and size > 1 and run.delivered + 1 == run.steps and _ends_with_filling(run):
            # One sample is kept for the last step, as not every model can take an empty batch.
            held_back = _rows(counted, np.arange(size - 1, size))
            yield _rows(counted, np.arange(size - 1))
        elif held_back:
            yield held_back
        elif size or (is_shared and keras.backend.backend() == "torch"):  # Only there do ranks add metrics up.
            yield counted


def _counted(batch: Batch, run: Run, call: Call, masks_errors: bool) -> Batch:
    """Looking at a mask waits for its device, so it is done only where a row may be masked."""
    is_last = run.delivered == run.steps
    # Leaving out the prediction for a damaged sample would shift all later ones.
    heeds_mask = (call.method != "predict") if masks_errors else is_last
    if VALID in batch and heeds_mask:
        return _rows(batch, np.flatnonzero(keras.ops.convert_to_numpy(batch[VALID])))
    if is_last and _ends_with_filling(run):
        return _rows(batch, np.arange(0))
    return batch


def split_evenly(batch: Batch, count: int) -> list[Batch]:
    if count == 1:
        return [batch]
    return [_rows(batch, rows) for rows in np.array_split(np.arange(_size(batch)), count)]


def with_weight_if_empty(parts: tuple[Any, ...]) -> tuple[Any, ...]:
    """Keras's loss of no samples is NaN, unless a weight gives it a second axis. Then it is 0, and counts for none."""
    first_input = keras.tree.flatten(parts[0])[0]
    if len(parts) < 2 or len(first_input):
        return parts
    return (*parts[:2], np.ones((1, 1), np.float32))


def _ends_with_filling(run: Run) -> bool:
    """Whether this rank has no sample of its own in the last step."""
    assert run.steps
    valid = run.schedule.rows(run.start, run.steps - 1, 1).valid
    return valid is not None and not valid.any()


def _size(batch: Batch) -> int:
    return len(next(iter(batch.values())))


def _rows(batch: Batch, rows: Array) -> Batch:
    if len(rows) == _size(batch):
        return batch
    return {name: _rows_of(column, rows) for name, column in batch.items()}


def _rows_of(column: Any, rows: Array) -> Any:
    if isinstance(column, list):
        return [column[row] for row in rows]
    if isinstance(column, Ragged):
        return ragged_from([column[row] for row in rows.tolist()]) if len(rows) else column[:0]
    return column[rows]


def require_weighted_metrics(call: Call) -> None:
    """For masked rows that must stay in their batches."""
    compiled = getattr(call.model, "_compile_metrics", None)
    if call.method != "predict" and compiled is not None and compiled._user_metrics:
        raise ValueError(
            "Under a distribution, masked samples stay in their batches with a weight of 0, which the metrics of "
            "compile(metrics=...) ignore. Pass them as weighted_metrics instead."
        )


def share_of_real_rows(run: Run) -> float:
    """Of the rows that an epoch of whole batches has, with the last step filled up."""
    schedule = run.schedule
    if schedule.remainder != "mask" or schedule.steps_per_epoch or not schedule.length or not run.steps:
        return 1.0
    real_rows = max(schedule.length - schedule.filling - run.start.delivered, 1)
    return real_rows / (run.steps * schedule.global_batch)


def share_of_undamaged_rows(run: Run, valid: Any) -> float:
    """Of the real rows of the latest batch. Later damage is not known yet, so each batch makes up for its own."""
    is_real = run.schedule.rows(run.start, run.delivered - 1, 1).valid
    real_rows = len(valid) if is_real is None else int(is_real.sum())
    valid_rows = int(keras.ops.convert_to_numpy(valid).sum())
    return valid_rows / real_rows if valid_rows else 1.0
