"""What a padded batch may have beyond its padding: sizes that are multiples, and the sizes from before."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from headrace._core.columns import Column, Columns
from headrace._core.memory import Array
from headrace._core.ragged import Ragged
from headrace._core.schema import Feature, Schema
from headrace._plan.collation import collate


def shape_column(name: str) -> str:
    return f"{name}_shape"


def length_column(name: str) -> str:
    return f"{name}_length"


@dataclass(frozen=True, eq=False)
class Padding:
    """Each mapping goes by the names of padded columns."""

    multiples: Mapping[str, tuple[int, ...]]
    """One for each axis of a sample."""
    ranks: Mapping[str, int]
    """Of the columns whose shapes are given."""
    length_axes: Mapping[str, int]
    """Of the columns whose lengths are given."""

    @property
    def measured_by_new_name(self) -> dict[str, str]:
        shapes = {shape_column(name): name for name in self.ranks}
        lengths = {length_column(name): name for name in self.length_axes}
        return shapes | lengths

    def needed_for(self, wanted: Iterable[str]) -> list[str]:
        """The columns of samples from which these columns of a batch are made."""
        measured = self.measured_by_new_name
        return [measured.get(name, name) for name in wanted]

    def features(self, known: Schema) -> dict[str, Feature]:
        """Of one row of a batch."""
        features = dict(known)
        for name, multiples in self.multiples.items():
            shape = known[name].shape if name in known else None
            if shape is not None:
                sizes = [size and size + -size % multiple for size, multiple in zip(shape, multiples, strict=True)]
                features[name] = replace(known[name], shape=tuple(sizes))
        for name, rank in self.ranks.items():
            features[shape_column(name)] = Feature("int64", (rank,))
        for name in self.length_axes:
            features[length_column(name)] = Feature("int64")
        return features

    def collated(self, columns: Columns, schema: Schema | None, pad: Any) -> dict[str, Any]:
        batch = collate(columns, schema, pad, self.multiples)
        for name in _among(batch, self.ranks):
            batch[shape_column(name)] = _shapes_before(name, columns[name], batch[name])
        for name in _among(batch, self.length_axes):
            shapes = _shapes_before(name, columns[name], batch[name])
            batch[length_column(name)] = shapes[:, self.length_axes[name]].copy()
        return batch


def _among(batch: Collection[str], names: Iterable[str]) -> list[str]:
    """The loader may have asked for only some columns."""
    return [name for name in names if name in batch]


def _shapes_before(name: str, column: Column, padded: Any) -> Array:
    """A row for each sample, with its size along each axis."""
    if not isinstance(padded, np.ndarray) or padded.ndim < 2:
        raise TypeError(f"The column {name!r} has no shapes or lengths, as this batch of it is not arrays of numbers.")
    rank = padded.ndim - 1
    if isinstance(column, np.ndarray):
        return np.tile(np.array(column.shape[1:], np.int64), (len(column), 1))
    shapes = np.zeros((len(padded), rank), np.int64)
    if isinstance(column, Ragged) and isinstance(column.values, np.ndarray):
        shapes[:, 0] = column.lengths
        shapes[:, 1:] = column.values.shape[1:]
        return shapes
    for row, value in enumerate(column):
        shape = _shape_of(value)
        shapes[row, : len(shape)] = shape  # An empty list has one axis, whatever its neighbours have.
    return shapes


def _shape_of(value: Any) -> tuple[int, ...]:
    """That of a `Ragged` has the size of its longest row."""
    if not isinstance(value, Ragged):
        return np.shape(value)
    longest = int(value.lengths.max(initial=0))
    return (len(value), longest, *_shape_of(value.values)[1:])
