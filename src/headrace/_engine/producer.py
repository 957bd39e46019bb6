"""Makes batches from rows. It has no threads and no position, so it can run anywhere."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from operator import length_hint
from typing import Any, NamedTuple

import numpy as np

from headrace._columns import Columns, join, samples_from
from headrace._engine.recovery import Fetched, Fetcher, name_record
from headrace._errors import RecordError, RowError, require_columns
from headrace._memory import Array, Memory
from headrace._order.request import Request
from headrace._order.schedule import Rows
from headrace._plan.collation import is_ready
from headrace._plan.plan import Plan
from headrace._schema import UNKNOWN

VALID = "valid"


class Output(NamedTuple):
    """What the consumer wants each batch to be."""

    columns: Sequence[str] | str | None = None
    convert: Callable[[Any], Any] | None = None
    has_valid: bool = False


@dataclass
class Produced:
    """Consecutive batches. If there is a failure, it belongs to the step after them."""

    batches: deque[Any] = field(default_factory=deque)
    replaced: dict[int, list[RecordError]] = field(default_factory=dict)
    """By step, counted from the first of these."""
    failure: BaseException | None = None
    size: int = 0
    """Bytes, roughly."""


class Producer:
    def __init__(self, plan: Plan, seed: int, on_error: str, output: Output) -> None:
        self.plan, self._seed, self._output = plan, seed, output
        self.batch_size = plan.batching.size if plan.batching else 1
        self._masks_errors = on_error == "mask"
        self.fetch = Fetcher(plan.root, replaces=on_error != "raise").fetch

    def request(self, rows: Rows, memory: Memory, stopped: threading.Event | None = None) -> Request:
        return Request(self._seed, rows.epochs, rows.places, rows.places, memory=memory, stopped=stopped)

    def produce(self, rows: Rows, memory: Memory) -> Produced:
        request = self.request(rows, memory)
        return self.finish(request, rows.valid, [self.fetch(request)])

    def finish(self, request: Request, valid: Array | None, parts: Sequence[Fetched]) -> Produced:
        """Cuts the fetched parts of a request into batches."""
        produced, whole = Produced(), Fetched()
        for part in parts:
            whole.replaced += [(sum(whole.sizes) + row, error) for row, error in part.replaced]
            whole.pieces += part.pieces
            whole.sizes += part.sizes
            if part.failure is not None:
                produced.failure = part.failure
                break
        valid = np.ones(len(request.places), bool) if valid is None else valid
        for row, error in whole.replaced:
            produced.replaced.setdefault(row // self.batch_size, []).append(error)
            valid[row] &= not self._masks_errors

        rows = sum(whole.sizes)
        rows -= rows % self.batch_size if produced.failure is not None else 0
        try:
            if rows:
                self._cut(join(whole.pieces, whole.sizes, request.memory), rows, valid, produced)
        except RowError as error:
            error.row += len(produced.batches) * self.batch_size
            produced.failure = name_record(self.plan.root, request, error)
        except BaseException as error:
            produced.failure = error
        return produced

    def _cut(self, columns: Columns, rows: int, valid: Array, produced: Produced) -> None:
        produced.size = sum(map(_approximate_bytes, columns.values()))
        batching, schema, size = self.plan.batching, self.plan.root.features, self.batch_size
        if self._output.has_valid:
            if VALID in columns:
                raise ValueError(f"Masking adds the column {VALID!r}, which the data has too. Rename that one.")
            columns = {**columns, VALID: valid}
        if batching is None:
            trimmed = {name: column[:rows] for name, column in columns.items()}
            produced.batches.extend(map(self._deliverable, samples_from(trimmed, rows)))
            return
        # Light batches come by the ten thousand a second, so plain arrays skip collation.
        plain = all(is_ready(column, schema.get(name, UNKNOWN)) for name, column in columns.items())
        for start in range(0, rows, size):
            batch = {name: column[start : start + size] for name, column in columns.items()}
            if batching.calls_functions or not plain:
                batch = batching.apply_functions(batching.form(batch, min(size, rows - start), schema))
                if self._output.has_valid and VALID not in batch:
                    batch[VALID] = _still_aligned(valid[start : start + size], batch)
            produced.batches.append(self._deliverable(batch))

    def _deliverable(self, batch: dict[str, Any]) -> Any:
        names, convert, _ = self._output
        try:
            if names is None:
                return {name: convert(value) for name, value in batch.items()} if convert else batch
            if isinstance(names, str):
                return convert(batch[names]) if convert else batch[names]
            return tuple([convert(batch[name]) if convert else batch[name] for name in names])
        except KeyError:
            require_columns([names] if isinstance(names, str) else names or (), batch)
            raise


def _still_aligned(valid: Array, batch: dict[str, Any]) -> Array:
    if not any(getattr(column, "ndim", 1) and length_hint(column) == len(valid) for column in batch.values()):
        raise ValueError(f"A function changed the rows of a masked batch, so it must return {VALID!r} too.")
    return valid


def _approximate_bytes(column: Any) -> int:
    if isinstance(column, list):
        return len(column) * max(map(_approximate_bytes, column[:4]), default=0)
    if isinstance(column, bytes | str):
        return len(column)
    data = getattr(column, "buffer", getattr(column, "values", column))
    return getattr(data, "nbytes", 8)
