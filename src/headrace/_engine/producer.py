"""Makes batches from rows. It has no threads and no position, so it can run anywhere."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from operator import length_hint
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from headrace._core.columns import MISSING, Columns, approximate_bytes, join, samples_from
from headrace._core.errors import RecordError, RowError, require_columns, spoils_its_row
from headrace._core.memory import Allocate, Array
from headrace._core.schema import UNKNOWN
from headrace._core.structure import Structure, arrange, arrange_each, names_in
from headrace._engine.early_work import EarlyWork
from headrace._engine.meter import Record
from headrace._engine.recovery import Fetched, Fetcher, name_record
from headrace._engine.shared_rows import BatchMemory
from headrace._engine.target import GpuWork, Target
from headrace._ops.mixing import Unmixed
from headrace._order.request import Request
from headrace._order.schedule import Rows
from headrace._plan.collation import is_ready
from headrace._plan.plan import Plan
from headrace._plan.whole_samples import with_whole_samples
from headrace._sources.chunks import Stretch
from headrace._sources.tape import Item

if TYPE_CHECKING:
    from headrace._engine.backends.backend import WorkerBackend

VALID = "valid"


class Output(NamedTuple):
    """What the consumer wants each batch to be."""

    columns: Sequence[str] | str | None = None
    target: Target = Target()
    has_valid: bool = False
    in_chunks: bool = False
    """Whether a filter, a pack or a bucket takes the samples, as whole columns."""


@dataclass
class Produced:
    """Consecutive batches. If there is a failure, it belongs to the step after them."""

    batches: deque[Any] = field(default_factory=deque)
    replaced: dict[int, list[RecordError]] = field(default_factory=dict)
    """By step, counted from the first of these."""
    failure: BaseException | None = None
    size: int = 0
    """Bytes, roughly."""
    has_ended: bool = False
    """Whether a stream has nothing more."""
    last_items: Sequence[Item] = ()
    """Of each step of a stream, over all ranks."""
    columns: Columns | None = None
    """In place of `batches`, for an output that is in chunks."""
    rows: int = 0
    """Of those columns."""
    has_read_files: bool = False
    """Whether users' code in a worker process did so for these batches."""

    @property
    def steps(self) -> int:
        return self.rows or len(self.batches)

    def raise_failure(self) -> None:
        if self.failure is not None:
            try:
                raise self.failure
            finally:  # Its traceback holds the consumer's frame, and the cycle would keep the workers alive.
                self.failure = None


class Producer:
    def __init__(
        self, plan: Plan, seed: int, on_error: str, output: Output, allocate: Allocate, record: Record | None = None
    ) -> None:
        self.record = record
        self.backend: WorkerBackend | None = None
        """What computes its requests, if not this process."""
        self.early: EarlyWork | None = None
        """Set if its iteration was begun before it was asked for."""
        self.stamped_root = plan.root
        """The plan without its timing and its fused reads, which can tell whether records have changed."""
        self.new_gpu_job: Callable[[], GpuWork] | None = None
        self.most_bytes_ahead = output.target.most_bytes_ahead
        self.sends_to_device = output.target.receives
        self.plan, self.seed, self._output, self._allocate = plan, seed, output, allocate
        self.batch_size = plan.batching.size if plan.batching else 1
        self._masks_errors = on_error == "mask"
        self._sent_names = None if output.target.calls_function else names_in(output.columns)
        self.replaces = on_error != "raise"
        root = with_whole_samples(plan.root, plan.batching) if self.replaces else plan.root
        self._fetcher = Fetcher(root, self.replaces)
        self.fetch = self._fetcher.fetch

    def request(self, rows: Rows, stopped: threading.Event | None = None) -> Request:
        memory = BatchMemory(self._allocate, self._output.target.allocate_columns, len(rows.final_positions))
        gpu = self.new_gpu_job() if self.new_gpu_job else None
        return Request(
            self.seed, rows.epochs, rows.final_positions, rows.final_positions, memory=memory, stopped=stopped, gpu=gpu
        )

    def finish(self, request: Request, valid: Array | None, parts: Sequence[Fetched]) -> Produced:
        """Cuts the fetched parts of a request into batches."""
        try:
            whole, columns = self._joined(request, Fetched.joined(parts))
        except BaseException as failure:
            return Produced(failure=failure)
        produced = Produced(failure=whole.failure)
        size = len(request.final_positions) if request.supplied and self.plan.batching else self.batch_size
        valid = np.ones(len(request.final_positions), bool) if valid is None else valid
        for row, error in whole.replaced:
            produced.replaced.setdefault(row // size, []).append(error)
            valid[row] &= not (self._masks_errors and spoils_its_row(error))

        rows = sum(whole.sizes)
        rows -= rows % size if produced.failure is not None else 0
        try:
            if rows:
                self._cut(columns, rows, size, valid, produced, request)
        except RowError as error:
            error.row += len(produced.batches) * size
            produced.failure = name_record(self.plan.root, request, error)
        except BaseException as error:
            produced.failure = error
        return produced

    def _joined(self, request: Request, fetched: Fetched) -> tuple[Fetched, Columns]:
        """Rows that the GPU's kernels do not accept go through the CPU, which thus stays the judge of all damage."""
        while fetched.pieces:
            columns = join(fetched.pieces, fetched.sizes, request.memory)
            if request.gpu is None:
                return fetched, columns
            if self.plan.batching and self.plan.batching.is_nested:
                rendered, rejected = _rendered_by_row(request.gpu, columns, sum(fetched.sizes))
            else:
                rendered, rejected = request.gpu.render(columns)
            if not len(rejected):
                return fetched, rendered
            del rendered  # Its memory on the device is needed again.
            request.gpu.keep_to_cpu()
            fetched = self._fetcher.fetch_again(request, fetched, columns, rejected)
        return fetched, {}

    @property
    def allocate_batches(self) -> Allocate:
        return self._output.target.allocate_columns or self._allocate

    def hand_over(self, produced: Produced, request: Request) -> None:
        """Gives the NumPy batches of a worker the form that the consumer wants."""
        batches, produced.batches = produced.batches, deque()
        try:
            for batch in batches:
                produced.batches.append(self._deliverable(batch, _item_structure(request)))
        except BaseException as error:
            produced.failure = error

    def _cut(self, columns: Columns, rows: int, size: int, valid: Array, produced: Produced, request: Request) -> None:
        lookups = self.plan.moved.lookups  # They make each value larger on the device.
        produced.size = sum(
            approximate_bytes(column) * (lookups[name].growth if name in lookups else 1)
            for name, column in columns.items()
        )
        batching, schema = self.plan.batching, self.plan.root.features
        item_structure = _item_structure(request)
        if self._output.has_valid:
            if VALID in columns:
                raise ValueError(f"Masking adds the column {VALID!r}, which the data has too. Rename that one.")
            columns = {**columns, VALID: valid}
        if batching is None:
            trimmed = {name: column[:rows] for name, column in columns.items()}
            if self._output.in_chunks:
                produced.columns, produced.rows = trimmed, rows
                return
            produced.batches.extend(self._deliverable(sample, item_structure) for sample in samples_from(trimmed, rows))
            return
        # Light batches come by the ten thousand a second, so plain arrays skip collation.
        plain = batching.keeps_ready_arrays and all(
            is_ready(column, schema.get(name, UNKNOWN)) for name, column in columns.items()
        )
        is_sliced_only = plain and rows > size and not batching.calls_functions and item_structure is None
        if is_sliced_only and (batches := self._converted_slices(columns, rows, size)):
            return produced.batches.extend(batches)
        for start in range(0, rows, size):
            batch = {name: column[start : start + size] for name, column in columns.items()}
            if batching.calls_functions or not plain:
                are_valid = valid[start : start + size]
                if batching.is_nested and self._output.has_valid:
                    first_column = next(iter(samples_from(batch, 1)[0].values()))
                    are_valid = are_valid.repeat(len(first_column))
                    batch[VALID] = [are_valid]
                batch = batching.form(batch, min(size, rows - start), schema, request, start)
                if originals := self.plan.originals:
                    request = request._replace(originals=originals.of_rows(request.rows(slice(start, start + size))))
                batch = batching.apply_functions(self._unmixed(batch), request, start)
                if self._output.has_valid and VALID not in batch:
                    batch[VALID] = _still_aligned(are_valid, batch)
            produced.batches.append(self._deliverable(batch, item_structure))

    def _unmixed(self, batch: dict[str, Any]) -> dict[str, Any]:
        """Marks the columns that the device must finish before it mixes them."""
        if not (self.plan.batching and self.plan.batching.functions):
            return batch
        moved = self.plan.moved
        for name in moved.staged.keys() & batch.keys():
            batch[name] = Unmixed(batch[name], (len(batch[name]), *batch[name].shapes[0].tolist()))
        for name in moved.lookups.keys() & batch.keys():
            batch[name] = Unmixed(batch[name], moved.lookups[name].shape_after(batch[name].shape))
        return batch

    def _converted_slices(self, columns: dict[str, Any], rows: int, size: int) -> Iterable[Any] | None:
        """The batches with no Python call for each, if the target allows it: the GIL is held meanwhile."""
        target = self._output.target
        if together := target.send_together({name: column[:rows] for name, column in columns.items()}, size):
            return [partial(self._received, sent, None) for sent in together]
        slices, sent = [slice(start, start + size) for start in range(0, rows, size)], {}
        for name, column in target.retyped(columns).items():
            if (convert := target.converter(column)) is None:
                return None
            sent[name] = list(map(convert, map(column.__getitem__, slices)))
        structure = {name: name for name in columns} if self._output.columns is None else self._output.columns
        return arrange_each(structure, sent, len(slices))

    def _deliverable(self, batch: dict[str, Any], item_structure: Structure) -> Any:
        """The batch, or if the target `receives`, a call that returns it in the consumer's thread."""
        target = self._output.target
        if self._sent_names and len(batch) > len(self._sent_names):  # A function on batches left spare columns.
            require_columns(self._sent_names, batch)
            batch = {name: batch[name] for name in self._sent_names}
        sent = target.send(batch)
        return (
            partial(self._received, sent, item_structure) if target.receives else self._arranged(sent, item_structure)
        )

    def _received(self, sent: Any, item_structure: Structure) -> Any:
        return self._arranged(self._output.target.receive(sent), item_structure)

    def _arranged(self, batch: dict[str, Any], item_structure: Structure) -> Any:
        if self._output.columns is not None:
            return arrange(self._output.columns, batch)
        keeps_its_form = item_structure is not None and set(names_in(item_structure)) == batch.keys()
        return arrange(item_structure, batch) if keeps_its_form else batch


def _rendered_by_row(gpu: GpuWork, columns: Columns, rows: int) -> tuple[Columns, Array]:
    """For rows that each hold a batch. Also returns those with an image that the kernels did not accept."""
    batches = []
    rejected_rows = []
    for row, batch in enumerate(samples_from(columns, rows)):
        rendered, rejected_images = gpu.render(batch)
        batches.append(rendered)
        if len(rejected_images):
            rejected_rows.append(row)
    by_column: Columns = {name: [batch.get(name, MISSING) for batch in batches] for name in columns}
    return by_column, np.array(rejected_rows, np.int64)


def _item_structure(request: Request) -> Structure:
    items = request.supplied
    return None if isinstance(items, Stretch) or not items else items[0].structure


def _still_aligned(valid: Array, batch: dict[str, Any]) -> Array:
    if not any(getattr(column, "ndim", 1) and length_hint(column) == len(valid) for column in batch.values()):
        raise ValueError(f"A function changed the rows of a masked batch, so it must return {VALID!r} too.")
    return valid
