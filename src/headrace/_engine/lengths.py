"""Finds what an indexed `pack`, `bucket` or `batch(by=)` goes by, and reads as little as it can for that."""

from dataclasses import replace
from typing import Any

import numpy as np

from headrace._core.columns import Columns
from headrace._core.errors import RowError
from headrace._core.memory import Array
from headrace._core.ragged import Ragged
from headrace._engine.scan import measures_images, put_by_record, scan, scan_by_record
from headrace._engine.stored_lengths import Lengths, stored_or_scanned
from headrace._order.request import request_for
from headrace._plan.by_group import ByGroup
from headrace._plan.grouping import Grouping
from headrace._plan.measuring import MEASURE, MeasureLengths
from headrace._plan.nodes import Apply, Node, Read, Reorder
from headrace._plan.plan import Plan
from headrace._plan.stages import Keep, Rename, Select
from headrace._sources.arrays import ArraySource

# The temporary arrays of so many rows stay in the CPU's cache.
_STEP = 2**15


def find_lengths(chain: Node, grouping: Grouping) -> Lengths:
    """`chain` has the same samples in every epoch, and only the columns that the grouping measures."""

    def scanned() -> Lengths:
        measuring = Apply(chain, MeasureLengths(grouping.measured, grouping))
        in_order, by_record = scan_by_record(measuring, MEASURE, str(grouping))
        return Lengths(by_record.astype(grouping.length_dtype, copy=False), grouping.count_groups(in_order))

    columns = _columns_in_memory(chain)
    if columns is None:
        return stored_or_scanned(chain, grouping, scanned)
    try:
        by_record = _measured_in_place(columns, chain.record_count, grouping)
    except RowError:  # The scan names the record, or does not meet it if the chain leaves it out.
        return scanned()
    return _of_chosen_records(chain, by_record, grouping)


def find_groups(chain: Node, grouping: ByGroup) -> Lengths:
    """Like `find_lengths`. Each sample gets the number of its value, among the sorted values."""

    def scanned() -> Lengths:
        # A damaged image gets another one's group. The loader meets the damage again, and has its own `on_error`.
        on_error = "replace" if measures_images(chain) else "raise"
        pieces = list(scan(chain, grouping.by, str(grouping), on_error))
        values = np.concatenate(pieces) if pieces else np.empty(0)
        numbers = np.unique(values, return_inverse=True)[1].astype(grouping.length_dtype)
        return Lengths(put_by_record(chain, numbers), len(numbers))

    # One entry serves every batch size.
    stored = stored_or_scanned(chain, replace(grouping, size=1, drop_last=False), scanned)
    return _of_chosen_records(chain, stored.by_record, grouping)


def _columns_in_memory(node: Node) -> Columns | None:
    """The whole columns of the one `from_arrays` that the chain reads, under their last names. Else None."""
    if isinstance(node, Reorder):
        return _columns_in_memory(node.below)
    if isinstance(node, Apply) and isinstance(node.stage, Select | Keep | Rename):
        below = _columns_in_memory(node.below)
        if below is None:
            return None
        return node.stage.run(below, node.below.features, request_for(np.arange(0)))
    if isinstance(node, Read) and isinstance(node.source, ArraySource) and not node.source.refused:
        columns: dict[str, Any] = {name: node.source.whole_column(name) for name in node.columns}
        if all(isinstance(column, np.ndarray | Ragged) for column in columns.values()):
            return columns
    return None


def _measured_in_place(columns: Columns, records: int, grouping: Grouping) -> Array:
    """Slices are views, so no sequence is copied."""
    by_record = np.empty(records, grouping.length_dtype)
    for start in range(0, records, _STEP):
        rows = slice(start, start + _STEP)
        by_record[rows] = grouping.lengths({name: column[rows] for name, column in columns.items()})
    return by_record


def _of_chosen_records(chain: Node, by_record: Array, grouping: Grouping) -> Lengths:
    if not any(isinstance(node, Reorder) for node in chain.walk()):
        return Lengths(by_record, grouping.count_groups(by_record))
    chosen = np.arange(chain.length or 0)
    if len(chosen):
        chosen = Plan(chain, None).root.records(request_for(chosen))
    in_order = by_record[chosen]
    of_chosen = np.zeros_like(by_record)
    of_chosen[chosen] = in_order
    return Lengths(of_chosen, grouping.count_groups(in_order))
