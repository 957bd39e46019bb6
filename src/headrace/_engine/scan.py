"""Reads one column of a whole chain, on all cores, before any loader exists."""

from collections.abc import Iterator

import numpy as np

from headrace._core.machine import available_cpus
from headrace._core.memory import HEAP, Array
from headrace._core.progress import Progress
from headrace._core.ragged import Ragged
from headrace._engine.position import NEVER_A_PEEK, Run
from headrace._engine.producer import Output, Producer
from headrace._engine.sizing import CostModel
from headrace._engine.threads import ThreadExecutor
from headrace._order.request import request_for
from headrace._order.schedule import Cursor, Schedule
from headrace._plan.batching import Batching
from headrace._plan.nodes import Apply, Node
from headrace._plan.plan import Plan
from headrace._plan.transform import Transform

# Whole records may be read for the column, and may be large. Cheap batches are grouped anyway.
_BATCH = 512
# Each may be a file of many megabytes.
_BATCH_OF_IMAGES = 16


def scan(chain: Node, column: str, purpose: str, on_error: str = "raise") -> Iterator[Array]:
    """The column's single values, in order, a piece at a time. Text comes as objects."""
    size = _BATCH_OF_IMAGES if measures_images(chain) else _BATCH
    plan = Plan(chain, Batching(size), [column])
    run = Run.at(Schedule(chain.length, size, "short"), Cursor(0), NEVER_A_PEEK)
    producer = Producer(plan, 0, on_error, Output(column), HEAP.scratch)
    executor = ThreadExecutor(producer, run, CostModel(), available_cpus(), None)
    try:
        with Progress(f"Scanning for {purpose}", run.steps) as progress:
            while run.delivered != run.steps:
                produced = executor.next()
                if produced.failure is not None:
                    produced.failure.add_note(f"Raised while the data was scanned for {purpose}.")
                    raise produced.failure
                run.delivered += len(produced.batches)
                progress.advance(len(produced.batches))
                yield np.concatenate([_single_values(column, batch, purpose) for batch in produced.batches])
    finally:
        executor.stop()


def measures_images(chain: Node) -> bool:
    """Whether it makes columns of the sizes of images, for which a scan must read their files."""
    stages = [node.stage for node in chain.walk() if isinstance(node, Apply)]
    return any(isinstance(stage, Transform) and stage.added for stage in stages)


def _single_values(name: str, batch: object, purpose: str) -> Array:
    if isinstance(batch, list) and all(isinstance(value, str | bytes) for value in batch):
        return np.array(batch, object)
    if isinstance(batch, Ragged) and (batch.lengths == 1).all():
        batch = batch.values
    if not isinstance(batch, np.ndarray) or batch.size != len(batch) or (batch != batch).any():
        raise TypeError(f"{purpose} needs one number or one text for each sample in the column {name!r}, and no NaN.")
    return batch.reshape(-1)


def scan_by_record(chain: Node, column: str, purpose: str) -> tuple[Array, Array]:
    """Returns the column in order, and the same by record, with zeros for records that the chain leaves out."""
    values = np.concatenate([*scan(chain, column, purpose)] or [np.empty(0, np.int64)])
    return values, put_by_record(chain, values)


def put_by_record(chain: Node, values: Array) -> Array:
    """Takes a value for each of the chain's samples, in order."""
    by_record = np.zeros(chain.record_count, values.dtype)
    if len(values):
        by_record[Plan(chain, None).root.records(request_for(np.arange(len(values))))] = values
    return by_record
