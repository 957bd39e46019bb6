"""`pack`: several sequences in each row of a fixed length."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from headrace._core.columns import Column, Columns, is_numbers
from headrace._core.errors import RowError, require_columns, whole_number
from headrace._core.memory import Array, Memory
from headrace._core.ragged import Ragged, numbered_within, offsets_from
from headrace._core.schema import Feature, Schema, is_numeric, is_ragged
from headrace._plan.best_fit import count_packs, packs_of
from headrace._plan.collation import require_fitting_pad
from headrace._plan.grouping import SEQUENCE_LENGTHS, Grouping, Groups, MixedGroups, lengths_of
from headrace._plan.members import feature_of_group, nested

_POSITION_IDS, _SEGMENT_IDS = "position_ids", "segment_ids"
_MAX_LENGTH = 2**28
# Each window ends in a pack that is half empty on average, which costs 0.2% of this many.
_PACKS_PER_WINDOW = 256
_MAX_WINDOW_SAMPLES = 2**18


@dataclass(frozen=True, eq=False)
class Packing(Grouping):
    """Best-fit decreasing. It sees only the sorted lengths, so the number of packs is the same in every epoch."""

    length: int
    packed: Schema
    undeclared_scalars: Schema
    pad: Mapping[str, float]
    lengths_column: str | None
    truncate: bool
    has_fixed_count = True
    length_dtype = np.dtype(np.uint32)

    @classmethod
    def of(
        cls,
        length: int,
        names: Sequence[str] | None,
        pad: Any,
        lengths: str | None,
        truncate: bool,
        schema: Schema,
        declared: Schema,
    ) -> "Packing":
        """`schema` is what a few samples have shown."""
        length = whole_number("length", length, 1)
        if length > _MAX_LENGTH:
            raise ValueError(f"The length of a pack is limited to {_MAX_LENGTH:,}; got {length:,}.")
        names = _packed_names(names, lengths, schema)
        if lengths is not None and not _is_whole_number(schema[lengths]):
            raise TypeError(f"lengths must name a column of whole numbers, but {lengths!r} is {schema[lengths]}.")
        for name in (_POSITION_IDS, _SEGMENT_IDS, SEQUENCE_LENGTHS):
            if name in schema:
                raise ValueError(f"pack adds the column {name!r}, which the data has too. Rename or drop that one.")
        packed = {name: schema[name] for name in names}
        scalars = {name: feature for name, feature in schema.items() if name not in declared and feature.shape == ()}
        return cls(length, packed, scalars, _pads(pad, packed), lengths, truncate)

    @property
    def measured(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(self.packed) if self.lengths_column is None else (self.lengths_column,)

    @property
    def needed(self) -> tuple[str, ...]:  # type: ignore[override]
        first = next(iter(self.packed))
        return (first,) if self.lengths_column is None else (first, self.lengths_column)

    def lengths(self, columns: Columns) -> Array:
        return np.minimum(self._whole_lengths(columns), self.length)

    def _whole_lengths(self, columns: Columns) -> Array:
        """Before any truncation. All measured columns must agree on them."""
        first, *others = (name for name in (*self.packed, self.lengths_column) if name is not None and name in columns)
        lengths = lengths_of(first, columns[first]).astype(np.int64)
        for name in others:
            other_lengths = lengths_of(name, columns[name])
            differs = other_lengths != lengths
            if differs.any():
                row = differs.argmax()
                cause = f"its length is {other_lengths[row]}, but that of {first!r} is {lengths[row]}"
                if name != self.lengths_column:
                    cause += ". To pack only some columns, name them with columns="
                raise RowError(row, cause, name)
        if not self.truncate and (is_long := lengths > self.length).any():
            row = is_long.argmax()
            cause = f"its length of {lengths[row]:,} is above the pack's {self.length:,}"
            raise RowError(row, f"{cause}. Pass truncate=True, or filter such samples out first", first)
        for name in self.packed.keys() & columns.keys():
            self._require_like_the_first_samples(name, columns[name])
        return lengths

    def _require_like_the_first_samples(self, name: str, column: Any) -> None:
        feature = self.packed[name]
        step_shape = (feature.shape or ())[1:]
        rows_may_differ = isinstance(column, list)
        for row, value in enumerate(column if rows_may_differ else column[:1]):
            if is_numbers(value) and value.ndim > 0:
                if np.can_cast(value.dtype, feature.dtype) and value.shape[1:] == step_shape:
                    continue
                if rows_may_differ and not len(value):  # An empty Python list has no dtype of its own.
                    continue
            found = f"{value.dtype} of shape {value.shape}" if is_numbers(value) else type(value).__name__
            raise RowError(row, f"it is {found}, but the first samples are {feature}", name)

    def groups(self, lengths: Array) -> Groups:
        return packs_of(lengths, self.length).mixed()

    def layout(self, lengths: Array) -> MixedGroups:
        return MixedGroups(packs_of(lengths, self.length))

    def count_groups(self, lengths: Array) -> int:
        return count_packs(lengths, self.length)

    def fills_window(self, samples: int, total_length: float) -> bool:
        return total_length >= _PACKS_PER_WINDOW * self.length or samples >= _MAX_WINDOW_SAMPLES

    def assemble(self, columns: Columns, sizes: Array, schema: Schema, memory: Memory) -> Columns:
        whole_lengths, offsets = self._whole_lengths(columns), offsets_from(sizes)
        lengths = np.minimum(whole_lengths, self.length)
        filled = np.add.reduceat(lengths, offsets[:-1])
        if filled.max() > self.length:
            raise RowError(offsets[filled.argmax()], "the sequences of its pack are longer than when they were scanned")
        is_filled = np.arange(self.length) < filled[:, None]
        kept = slice(None) if (lengths == whole_lengths).all() else numbered_within(whole_lengths) < self.length

        def rows_of(values: Array, dtype: Any, pad: float) -> Array:
            rows = memory.column((len(sizes), self.length, *values.shape[1:]), dtype)
            rows[~is_filled] = pad
            rows[is_filled] = values
            return rows

        packs = nested({name: column for name, column in columns.items() if name not in self.packed}, sizes, schema)
        for name in self.packed.keys() & columns.keys():
            feature = self.packed[name]
            packs[name] = rows_of(_end_to_end(columns[name], feature)[kept], feature.dtype, self.pad[name] or 0)
        return {
            **{name: packs[name] for name in columns},
            _POSITION_IDS: rows_of(numbered_within(lengths), np.int64, 0),
            _SEGMENT_IDS: rows_of((numbered_within(sizes) + 1).repeat(lengths), np.int64, 0),
            SEQUENCE_LENGTHS: Ragged(lengths, offsets),
        }

    def features(self, known: Schema) -> Schema:
        unpacked = {**self.undeclared_scalars, **known}
        features = {name: feature_of_group(feature, None) for name, feature in unpacked.items()}
        for name, feature in self.packed.items():
            step_shape = (feature.shape or ())[1:]
            features[name] = Feature(feature.dtype, (self.length, *step_shape))
        features[_POSITION_IDS] = Feature("int64", (self.length,))
        features[_SEGMENT_IDS] = Feature("int64", (self.length,))
        features[SEQUENCE_LENGTHS] = Feature("int64", (None,))
        return features

    def __str__(self) -> str:
        if self.truncate:
            return f"pack({self.length}, truncate=True)"
        return f"pack({self.length})"

    def identity(self) -> str:
        return f"pack({self.length})"


def _packed_names(asked: Sequence[str] | None, lengths: str | None, schema: Schema) -> Sequence[str]:
    """By default, the sequences that vary in length, or else all sequences."""
    sequences = [name for name, feature in schema.items() if _is_sequence(feature)]
    varying = [name for name in sequences if is_ragged(schema[name])]
    names = asked or varying or sequences
    require_columns(names if lengths is None else [*names, lengths], schema)
    others = [name for name in names if name not in sequences]
    if others or not names:
        found = f"{others[0]!r} is {schema[others[0]]}" if others else f"the columns are {dict(schema)}"
        raise TypeError(f"pack needs sequences of numbers, but {found}. Tokenize text first, with map.")
    return names


def _is_sequence(feature: Feature) -> bool:
    return bool(is_numeric(feature) and feature.shape and None not in feature.shape[1:])


def _is_whole_number(feature: Feature) -> bool:
    return is_numeric(feature) and feature.dtype.kind in "iu" and feature.shape == ()


def _pads(pad: Any, packed: Schema) -> dict[str, Any]:
    pads: dict[str, Any] = dict.fromkeys(packed, 0)
    pads.update(pad if isinstance(pad, Mapping) else dict.fromkeys(packed, pad or 0))
    for name, value in pads.items():
        if name not in packed:
            raise ValueError(f"pad has the column {name!r}, which is not among the packed ones, {list(packed)}.")
        require_fitting_pad(name, packed[name].dtype, value or 0)
    return pads


def _end_to_end(column: Column, feature: Feature) -> Array:
    if isinstance(column, Ragged):
        return column.values[column.offsets[0] : column.offsets[-1]]
    step = [size or 0 for size in (feature.shape or ())[1:]]
    if isinstance(column, np.ndarray):
        return column.reshape(len(column) * column.shape[1], *step)
    return np.concatenate([np.empty((0, *step), feature.dtype), *(row for row in column if len(row))])
