"""`pack`: several sequences in each row of a fixed length."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np

from headrace import _native
from headrace._core.columns import Column, Columns, is_numbers, type_name
from headrace._core.documents import IGNORED_LABEL, POSITION_IDS, SEGMENT_IDS
from headrace._core.errors import RowError, require_columns, whole_number
from headrace._core.memory import Array, Memory
from headrace._core.ragged import Ragged, offsets_from
from headrace._core.schema import Feature, Schema, is_numeric, is_ragged
from headrace._core.sounds import ASK_FOR_ONE_RATE, OWN_RATE
from headrace._plan.best_fit import count_packs
from headrace._plan.collation import require_fitting_pad
from headrace._plan.grouping import SEQUENCE_LENGTHS, Grouping, Groups, lengths_of
from headrace._plan.members import feature_of_group, nested
from headrace._plan.pack_layout import PackLayout, pieces_of

Overflow = Literal["error", "truncate", "split"]

_LABELS = "labels"
_MAX_LENGTH = 2**28
_MAX_SPLIT_LENGTH = 2**32 - 1
# Each window ends in a pack that is half empty on average, which costs 0.2% of this many.
_PACKS_PER_WINDOW = 256
_MAX_WINDOW_SAMPLES = 2**18


@dataclass(frozen=True, eq=False)
class Packing(Grouping):
    """The number of packs depends only on the sorted lengths, so it is the same in every epoch.

    The members of its groups are pieces of sequences, which `pack_layout.py` numbers.
    """

    length: int
    packed: Schema
    undeclared_scalars: Schema
    pad: Mapping[str, float]
    lengths_column: str | None
    overflow: Overflow
    labels_from: str | None
    first_blended_epoch: int = 0
    """Earlier epochs have the packs of plain best-fit. They belong to a saved state: see `older_packs.py`."""
    blends: bool = True
    """False if an indexed pack keeps those packs for good: see `_api/plain_packs.py`."""
    has_fixed_count = True
    length_dtype = np.dtype(np.uint32)

    @classmethod
    def of(
        cls,
        length: int,
        names: Sequence[str] | None,
        pad: Any,
        lengths: str | None,
        overflow: Overflow,
        labels: str | None,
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
        for name in (POSITION_IDS, SEGMENT_IDS, SEQUENCE_LENGTHS):
            if name in schema:
                raise ValueError(f"pack adds the column {name!r}, which the data has too. Rename or drop that one.")
        for name in names:
            if name in declared and declared[name].sample_rate == OWN_RATE:
                raise ValueError(f"A pack of {name!r} could mix rates. {ASK_FOR_ONE_RATE}.")
        packed = {name: schema[name] for name in names}
        for name in packed.keys() - declared.keys():
            if packed[name] == Feature("float64", (0,)):
                raise TypeError(
                    f"pack cannot tell the dtype of {name!r}, as the first samples are all empty. Declare it with "
                    f"map(fn, features=...), or filter empty sequences out."
                )
        if labels is not None:
            _require_source_of_labels(labels, packed, schema)
        scalars = {name: feature for name, feature in schema.items() if name not in declared and feature.shape == ()}
        return cls(length, packed, scalars, _pads(pad, packed), lengths, overflow, labels)

    @property
    def measured(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(self.packed) if self.lengths_column is None else (self.lengths_column,)

    @property
    def needed(self) -> tuple[str, ...]:  # type: ignore[override]
        names = (next(iter(self.packed)), self.lengths_column, self.labels_from)
        return tuple(name for name in names if name is not None)

    def lengths(self, columns: Columns) -> Array:
        whole_lengths = self._whole_lengths(columns)
        return whole_lengths if self.overflow == "split" else np.minimum(whole_lengths, self.length)

    def _whole_lengths(self, columns: Columns) -> Array:
        """Before any cut. All measured columns must agree on them."""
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
        self._require_allowed(first, lengths)
        for name in self.packed.keys() & columns.keys():
            self._require_like_the_first_samples(name, columns[name])
        return lengths

    def _require_allowed(self, name: str, lengths: Array) -> None:
        if self.overflow == "truncate":
            return
        limit = self.length if self.overflow == "error" else _MAX_SPLIT_LENGTH
        is_too_long = lengths > limit
        if not is_too_long.any():
            return
        row = is_too_long.argmax()
        if self.overflow == "split":
            raise RowError(row, f"its length of {lengths[row]:,} is above the limit of {limit:,}", name)
        cause = f"its length of {lengths[row]:,} is above the pack's {limit:,}"
        raise RowError(row, f'{cause}. Pass overflow="split" or "truncate", or filter such samples out first', name)

    def _require_like_the_first_samples(self, name: str, column: Any) -> None:
        feature = self.packed[name]
        step_shape = _step_shape(feature)
        rows_may_differ = isinstance(column, list)
        for row, value in enumerate(column if rows_may_differ else column[:1]):
            if is_numbers(value) and value.ndim > 0:
                if np.can_cast(value.dtype, feature.dtype) and value.shape[1:] == step_shape:
                    continue
                # An empty Python list has no dtype of its own. A row of a `Ragged` has that of all rows.
                if not len(value) and not isinstance(column, Ragged):
                    continue
            found = f"{value.dtype} of shape {value.shape}" if is_numbers(value) else type_name(value)
            raise RowError(row, f"it is {found}, but the first samples are {feature}", name)

    def groups(self, lengths: Array) -> Groups:
        layout = self.pack_layout(lengths)
        return layout.chosen(np.arange(len(layout)), is_blended=self.first_blended_epoch == 0)

    def pack_layout(self, lengths: Array) -> PackLayout:
        return PackLayout(lengths, self.length)

    def count_groups(self, lengths: Array) -> int:
        piece_lengths, _ = pieces_of(lengths, self.length)
        return count_packs(piece_lengths, self.length)

    def fills_window(self, samples: int, total_length: float) -> bool:
        return total_length >= _PACKS_PER_WINDOW * self.length or samples >= _MAX_WINDOW_SAMPLES

    def assemble(
        self, columns: Columns, sizes: Array, schema: Schema, memory: Memory, pieces: Array | int = 0
    ) -> Columns:
        """`pieces` says which piece of each row's sequence is wanted."""
        whole_lengths = self._whole_lengths(columns)
        starts = np.broadcast_to(pieces * self.length, len(whole_lengths))
        lengths = np.clip(whole_lengths - starts, 0, self.length)
        is_cut = (lengths != whole_lengths).any()
        offsets = offsets_from(sizes)
        filled = np.add.reduceat(lengths, offsets[:-1])
        if filled.max() > self.length:
            raise RowError(offsets[filled.argmax()], "the sequences of its pack are longer than when they were scanned")
        is_filled = np.arange(self.length) < filled[:, None]
        is_padding = ~is_filled

        unpacked = {name: column for name, column in columns.items() if name not in self.packed}
        packs = nested(unpacked, sizes, schema)
        for name in self.packed.keys() & columns.keys():
            feature = self.packed[name]
            column = _cut(columns[name], starts, lengths) if is_cut else columns[name]
            values = _end_to_end(column, feature)
            rows = memory.column((*is_filled.shape, *values.shape[1:]), feature.dtype)
            rows[is_padding] = self.pad[name] or 0
            rows[is_filled] = values
            packs[name] = rows

        packs = {name: packs[name] for name in columns}  # In the order that the samples had.
        positions = memory.column(is_filled.shape, np.int64)
        segments = memory.column(is_filled.shape, np.int64)
        _native.number_tokens(lengths, offsets, positions, segments)
        if self.labels_from is not None:
            packs[_LABELS] = _masked_labels(packs[self.labels_from], positions, memory)
        packs[POSITION_IDS] = positions
        packs[SEGMENT_IDS] = segments
        packs[SEQUENCE_LENGTHS] = Ragged(lengths, offsets)
        return packs

    def features(self, known: Schema) -> Schema:
        unpacked = {**self.undeclared_scalars, **known}
        features = {name: feature_of_group(feature, None) for name, feature in unpacked.items()}
        for name, feature in self.packed.items():
            features[name] = Feature(feature.dtype, (self.length, *_step_shape(feature)))
        if self.labels_from is not None:
            features[_LABELS] = Feature("int64", (self.length,))
        features[POSITION_IDS] = Feature("int64", (self.length,))
        features[SEGMENT_IDS] = Feature("int64", (self.length,))
        features[SEQUENCE_LENGTHS] = Feature("int64", (None,))
        return features

    def __str__(self) -> str:
        if self.overflow == "truncate":
            return f"pack({self.length}, truncate=True)"
        if self.overflow == "split":
            return f"pack({self.length}, overflow='split')"
        return f"pack({self.length})"

    def identity(self) -> str:
        if self.overflow == "split":
            return f"pack({self.length}, split)"
        return f"pack({self.length})"


def checked_overflow(overflow: Overflow, truncate: bool) -> Overflow:
    if overflow not in get_args(Overflow):
        raise ValueError(f'overflow must be "error", "truncate" or "split"; got {overflow!r}.')
    if truncate and overflow == "split":
        raise ValueError('truncate=True drops the tokens that overflow="split" keeps. Pass one of them.')
    return "truncate" if truncate else overflow


def _require_source_of_labels(name: str, packed: Schema, schema: Schema) -> None:
    if not isinstance(name, str) or name not in packed:
        raise ValueError(f"labels must name one of the packed columns, {list(packed)}; got {name!r}.")
    if packed[name].dtype.kind not in "iu" or _step_shape(packed[name]):
        raise TypeError(f"labels must name a column of token ids, but {name!r} is {packed[name]}.")
    if name != _LABELS and _LABELS in schema:
        raise ValueError(
            f"pack would make the column {_LABELS!r} from {name!r}, but the data has one too. To mask that one, pass "
            f"labels={_LABELS!r}."
        )


def _masked_labels(tokens: Column, positions: Array, memory: Memory) -> Array:
    """The padding has the position 0, as the first token of each sequence does."""
    labels = memory.column(positions.shape, np.int64)
    labels[...] = tokens
    labels[positions == 0] = IGNORED_LABEL
    return labels


def _step_shape(feature: Feature) -> tuple[Any, ...]:
    """Of one token or frame."""
    return (feature.shape or ())[1:]


def _cut(column: Any, starts: Array, lengths: Array) -> list[Array]:
    """Views, so that a piece costs no more than its own length."""
    ranges = zip(starts.tolist(), (starts + lengths).tolist(), strict=True)
    return [sequence[start:stop] for sequence, (start, stop) in zip(column, ranges, strict=True)]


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
    step = [size or 0 for size in _step_shape(feature)]
    if isinstance(column, np.ndarray):
        return column.reshape(len(column) * column.shape[1], *step)
    return np.concatenate([np.empty((0, *step), feature.dtype), *(row for row in column if len(row))])
