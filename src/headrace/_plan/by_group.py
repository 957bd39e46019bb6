"""`batch(by=)`: batches whose samples all have one value in a column."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from headrace._core.columns import Columns
from headrace._core.memory import Array, Memory
from headrace._core.ragged import numbered_within, offsets_from
from headrace._core.schema import Schema
from headrace._plan.grouping import BatchGrouping, Groups
from headrace._plan.members import each_group
from headrace._plan.padding import Padding


@dataclass(frozen=True, eq=False)
class ByGroup(BatchGrouping):
    """What it keeps as a sample's length is the number of the sample's value, among the sorted values."""

    size: int
    by: str
    drop_last: bool
    pad: Any
    padding: Padding | None
    collates: bool
    """False if a function of the user's does that later."""
    schema: Schema
    """Of one sample, as far as it is declared or was seen."""
    has_fixed_count = True
    length_dtype = np.dtype(np.uint32)

    def groups(self, lengths: Array) -> Groups:
        by_value = lengths.argsort(kind="stable")
        samples_of_value = np.bincount(lengths)
        place_in_value = numbered_within(samples_of_value)
        starts = np.flatnonzero(place_in_value % self.size == 0)
        batches = Groups(by_value, np.append(starts, len(lengths)))

        # A batch stands where its middle sample does, which spreads each value's batches as its samples are spread.
        sizes = np.diff(batches.offsets)
        order = by_value[starts + sizes // 2].argsort()
        if self.drop_last:
            order = order[sizes[order] == self.size]
        return batches.chosen(order)

    def assemble(self, columns: Columns, sizes: Array, schema: Schema, memory: Memory) -> Columns:
        return each_group(columns, offsets_from(sizes), partial(self._batch, schema))

    def _batch(self, schema: Schema, columns: Columns) -> dict[str, Any]:
        self._require_one_value(columns[self.by])
        return self._collated(columns, schema) if self.collates else dict(columns)

    def _require_one_value(self, column: Any) -> None:
        values = column if isinstance(column, np.ndarray) else np.array(list(column), object)
        differs = (values != values[0]).reshape(-1)
        if differs.any():
            raise ValueError(
                f"{self} found {values[0]!r} and {values[differs.argmax()]!r} in one batch, so the column "
                f"{self.by!r} has changed since it was scanned. It must be the same whenever a sample is read."
            )

    def features(self, known: Schema) -> Schema:
        """Of one sample, as for any batched dataset."""
        return self.padding.features(self.schema) if self.padding else self.schema

    def __str__(self) -> str:
        arguments = [str(self.size), f"by={self.by!r}"]
        if self.drop_last:
            arguments.append("drop_last=True")
        return f"batch({', '.join(arguments)})"

    def identity(self) -> str:
        return f"batch by group({self.size}, {self.drop_last})"
