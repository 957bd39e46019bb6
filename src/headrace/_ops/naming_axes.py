"""The op behind `Dataset.with_axes`."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from headrace._core.axes import as_axes, misfit_of
from headrace._core.columns import is_numbers
from headrace._core.errors import RowError
from headrace._core.ragged import Ragged
from headrace._core.schema import Feature
from headrace._ops.inputs import require_numbers, require_numbers_in
from headrace._ops.op import BuiltInOp, Chunk, Pending, rendered


class NameAxes(BuiltInOp):
    """Changes no value. It gives the column's feature these axes, and checks that each value has as many."""

    def __init__(self, axes: str | Sequence[str]) -> None:
        self._axes = as_axes(axes)
        self._call = [repr(" ".join(self._axes))]  # All spellings share one cache.

    def __repr__(self) -> str:
        return f"with_axes({self._call[0]})"

    def output(self, feature: Feature) -> Feature:
        require_numbers(self, feature)
        if feature.shape is not None and (misfit := misfit_of(self._axes, feature.shape)):
            raise ValueError(f"{misfit}.")
        return replace(feature, axes=self._axes)

    def _run_column(self, column: Pending, feature: Feature, chunk: Chunk) -> Pending:
        values = rendered(column)
        are_alike = isinstance(values, np.ndarray) or (isinstance(values, Ragged) and is_numbers(values.values))
        for row, value in enumerate(values[:1] if are_alike else values):
            require_numbers_in(row, value)
            if misfit := misfit_of(self._axes, np.shape(value)):
                raise RowError(row, misfit)
        return values
