"""`pack`: several sequences in each row of a fixed length."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from headrace import _native
from headrace._core.columns import Column, Columns, is_numbers
from headrace._core.errors import RowError, require_columns, whole_number
from headrace._core.memory import Array, Memory
from headrace._core.ragged import Ragged, numbered_within, offsets_from
from headrace._core.schema import Feature, Schema, is_numeric, is_ragged
from headrace._plan.collation import require_fitting_pad
from headrace._plan.grouping import SEQUENCE_LENGTHS, Grouping, Groups, lengths_of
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
        if (length := whole_number("length", length, 1)) > _MAX_LENGTH:
            raise ValueError(f"The length of a pack is limited to {_MAX_LENGTH:,}; got {length:,}.")
        sequences = [name for name, f in schema.items() if is_numeric(f) and f.shape and None not in f.shape[1:]]
        names = names or [name for name in sequences if is_ragged(schema[name])] or sequences
        require_columns(names if lengths is None else [*names, lengths], schema)
        if not names or (others := [name for name in names if name not in sequences]):
            found = f"{others[0]!r} is {schema[others[0]]}" if names else f"the columns are {dict(schema)}"
            raise TypeError(f"pack needs sequences of numbers, but {found}. Tokenize text first, with map.")
        if lengths is not None and not (is_numeric(f := schema[lengths]) and f.dtype.kind in "iu" and f.shape == ()):
            raise TypeError(f"lengths must name a column of whole numbers, but {lengths!r} is {schema[lengths]}.")
        if clashes := [name for name in (_POSITION_IDS, _SEGMENT_IDS, SEQUENCE_LENGTHS) if name in schema]:
            raise ValueError(f"pack adds the column {clashes[0]!r}, which the data has too. Rename or drop that one.")
        pads = dict.fromkeys(names, 0) | (dict(pad) if isinstance(pad, Mapping) else dict.fromkeys(names, pad or 0))
        for name, value in pads.items():
            if name not in names:
                raise ValueError(f"pad has the column {name!r}, which is not among the packed ones, {list(names)}.")
            require_fitting_pad(name, schema[name].dtype, value or 0)
        scalars = {name: feature for name, feature in schema.items() if name not in declared and feature.shape == ()}
        return cls(length, {name: schema[name] for name in names}, scalars, pads, lengths, truncate)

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
        first, *others = (name for name in (*self.packed, self.lengths_column) if name is not None and name in columns)
        lengths = lengths_of(first, columns[first]).astype(np.int64)
        for name in others:
            if (differs := (theirs := lengths_of(name, columns[name])) != lengths).any():
                row = differs.argmax()
                fix = ". To pack only some columns, name them with columns=" * (name != self.lengths_column)
                raise RowError(row, f"its length is {theirs[row]}, but that of {first!r} is {lengths[row]}{fix}", name)
        if not self.truncate and (is_long := lengths > self.length).any():
            cause = f"its length of {lengths[is_long.argmax()]:,} is above the pack's {self.length:,}"
            raise RowError(is_long.argmax(), f"{cause}. Pass truncate=True, or filter such samples out first", first)
        for name in self.packed.keys() & columns.keys():
            self._require_like_the_first_samples(name, columns[name])
        return lengths

    def _require_like_the_first_samples(self, name: str, column: Any) -> None:
        feature = self.packed[name]
        for row, value in enumerate(column if isinstance(column, list) else column[:1]):
            is_sequence = is_numbers(value) and value.ndim > 0
            fits = (
                is_sequence and np.can_cast(value.dtype, feature.dtype) and value.shape[1:] == (feature.shape or ())[1:]
            )
            if not (fits or (is_sequence and not len(value) and isinstance(column, list))):
                found = f"{value.dtype} of shape {value.shape}" if is_numbers(value) else type(value).__name__
                raise RowError(row, f"it is {found}, but the first samples are {feature}", name)

    def groups(self, lengths: Array) -> Groups:
        longest_first = (-lengths).argsort(kind="stable")
        packs = _native.best_fit(lengths[longest_first], self.length)
        return Groups(longest_first[packs.argsort(kind="stable")], offsets_from(np.bincount(packs))).mixed()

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
            rows[~is_filled], rows[is_filled] = pad, values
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
        ids = Feature("int64", (self.length,))
        return {
            **{name: feature_of_group(feature, None) for name, feature in {**self.undeclared_scalars, **known}.items()},
            **{name: Feature(f.dtype, (self.length, *(f.shape or ())[1:])) for name, f in self.packed.items()},
            **{_POSITION_IDS: ids, _SEGMENT_IDS: ids, SEQUENCE_LENGTHS: Feature("int64", (None,))},
        }

    def __str__(self) -> str:
        return f"pack({self.length}{', truncate=True' * self.truncate})"

    def identity(self) -> str:
        return f"pack({self.length})"


def _end_to_end(column: Column, feature: Feature) -> Array:
    if isinstance(column, Ragged):
        return column.values[column.offsets[0] : column.offsets[-1]]
    step = [size or 0 for size in (feature.shape or ())[1:]]
    if isinstance(column, np.ndarray):
        return column.reshape(len(column) * column.shape[1], *step)
    return np.concatenate([np.empty((0, *step), feature.dtype), *(row for row in column if len(row))])
