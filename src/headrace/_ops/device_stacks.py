"""Stacks of views that a GPU finishes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from headrace._core.columns import DeviceColumn
from headrace._core.memory import Array
from headrace._ops.endings import Ending, Erasures
from headrace._ops.passes import table_rows
from headrace._ops.pixels import Pixels
from headrace._ops.shared_decoding import Copies, first_crops

# Each view takes its own crop of the decoded pixels to the GPU. One that has more than this many pixels for each of
# its result stays on the CPU, so that large photos fill neither pinned memory nor the bus.
_MOST_SHRINKING = 16


@dataclass(frozen=True, eq=False)
class DeviceStacks(DeviceColumn):
    """Each row is `count` consecutive rows of `views`, which have one shape."""

    views: DeviceColumn
    count: int

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return replace(parts[0], views=parts[0].views.joined([part.views for part in parts]))

    def __len__(self) -> int:
        return len(self.views) // self.count

    def __getitem__(self, rows: slice | Array) -> Self:
        if isinstance(rows, slice):
            start, stop, _ = rows.indices(len(self))
            return replace(self, views=self.views[start * self.count : stop * self.count])
        view_rows = rows[:, None] * self.count + np.arange(self.count)
        return replace(self, views=self.views[view_rows.ravel()])

    @property
    def shapes(self) -> Array:
        return np.insert(self.views.shapes[:: self.count], 0, self.count, axis=1)

    @property
    def nbytes(self) -> int:
        return self.views.nbytes


class Unstaged(NamedTuple):
    """What `OnGpu` would have staged."""

    recipe: Pixels
    ending: Ending


class LaterStaging:
    """Stands in for a request's GPU, so that views are staged only after the decode that they share."""

    def stage(self, pixels: Pixels, ending: Ending) -> Unstaged:
        return Unstaged(pixels, ending)


class StagedCopies(Copies):
    """Stages its rows for the GPU, where other copies are rendered."""

    def __init__(self, unstaged: Unstaged, count: int, gpu: Any) -> None:
        super().__init__(unstaged.recipe, count)
        self._ending = unstaged.ending
        self._gpu = gpu
        self._parts: list[DeviceColumn] = []
        self._rows_of_parts: list[Array] = []

    def finish(self, rows: Array, recipe: Pixels) -> None:
        is_suited = None
        if recipe.source.mode is None:
            crop_areas = first_crops(recipe)[:, 2:].prod(axis=1)
            is_suited = crop_areas <= _MOST_SHRINKING * recipe.sizes.prod(axis=1)
        self._parts.append(self._gpu.stage(recipe, _ending_of(rows, self._ending), is_suited))
        self._rows_of_parts.append(rows)

    def column(self) -> DeviceColumn:
        """Once all rows are finished."""
        in_order = np.concatenate(self._rows_of_parts).argsort()
        return self._parts[0].joined(self._parts)[in_order]


def _ending_of(rows: Array, ending: Ending) -> Ending:
    erasures = []
    for boxes, values, starts, counts in ending.erasures:
        erasures.append(Erasures(table_rows(boxes, rows), values, starts[rows], counts[rows]))
    return ending._replace(erasures=tuple(erasures))
