"""`bucket`: batches of samples with similar lengths."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from headrace._core.columns import Columns
from headrace._core.errors import RowError, optional_whole_number, require_columns, whole_number
from headrace._core.memory import Array, Memory
from headrace._core.ragged import offsets_from
from headrace._core.schema import Feature, Schema, Shape, is_numeric
from headrace._plan.collation import require_fitting_pad
from headrace._plan.grouping import SEQUENCE_LENGTHS, BatchGrouping, Groups, MixedGroups, lengths_of
from headrace._plan.members import each_group
from headrace._plan.padding import Padding

_BATCHES_PER_WINDOW = 64
_WINDOW_WITHOUT_SIZE = 4096
# Mono or stereo, as torchaudio and librosa give it: channels x time.
_MOST_CHANNELS = 2


@dataclass(frozen=True, eq=False)
class Bucketing(BatchGrouping):
    """Sorts each window of samples, which needs no boundaries to tune and leaves no bucket half full."""

    size: int | None
    by: str
    max_tokens: float | None
    window: int
    pad: Any
    multiple_of: int
    drop_last: bool
    schema: Schema
    """Of one sample, as far as it is declared or was seen."""
    axis: int = 0
    """Of the column `by`, along which its length is measured."""
    padding: Padding | None = None
    """For the shapes and lengths that were asked for."""
    spans_epoch: bool = False
    """Whether the sizes of its batches are settled for a whole epoch at once, so that no shuffle changes them."""
    length_dtype = np.dtype(np.float64)

    @classmethod
    def of(
        cls,
        size: int | None,
        by: str | None,
        max_tokens: float | None,
        window: int | None,
        pad: Any,
        multiple_of: int,
        drop_last: bool,
        schema: Schema,
        padding: Padding | None,
    ) -> "Bucketing":
        size = optional_whole_number("size", size, 1)
        window = optional_whole_number("window", window, 1)
        multiple_of = whole_number("multiple_of", multiple_of, 1)
        if size is None and max_tokens is None:
            raise TypeError("bucket needs a size, or max_tokens, or both.")
        if max_tokens is not None and (isinstance(max_tokens, str | bool) or not 0 < max_tokens < 2**53):
            raise ValueError(f"max_tokens must be a positive number, not {max_tokens!r}.")
        if drop_last and max_tokens is not None:
            raise ValueError("With max_tokens, batches differ in size, so there is no short one for drop_last to drop.")
        if by is None and not (by := _first_sequences(schema)):
            raise ValueError(f"bucket found no sequences of varying length among {list(schema)}. Name a column: by=.")
        require_columns([by], schema)
        axis = 0
        if is_numeric(feature := schema[by]) and feature.shape:
            axis = axis_of_length(by, feature.shape)
            varying_shape = (*feature.shape[:axis], None, *feature.shape[axis + 1 :])
            schema = {**schema, by: replace(feature, shape=varying_shape)}
        window = window or (size * _BATCHES_PER_WINDOW if size else _WINDOW_WITHOUT_SIZE)
        window += -window % (size or 1)  # Up to whole batches.
        bucketing = cls(size, by, max_tokens, window, pad, multiple_of, drop_last, schema, axis, padding)
        if bucketing._adds_lengths and SEQUENCE_LENGTHS in schema:
            raise ValueError(f"bucket adds the column {SEQUENCE_LENGTHS!r}, which the data has too. Pass it as by=.")
        return bucketing

    @property
    def has_fixed_count(self) -> bool:  # type: ignore[override]
        return self.max_tokens is None or self.spans_epoch

    @property
    def _adds_lengths(self) -> bool:
        return not (is_numeric(self.schema[self.by]) and self.schema[self.by].shape == ())

    def lengths(self, columns: Columns) -> Array:
        lengths = lengths_of(self.by, columns[self.by], self.axis).astype(np.float64)
        if self.max_tokens is not None and (is_long := self._width(lengths) > self.max_tokens).any():
            cause = f"its length, padded, is {self._width(lengths)[is_long.argmax()]:g}"
            raise RowError(is_long.argmax(), f"{cause}, above max_tokens={self.max_tokens}", self.by)
        return lengths

    def _width(self, lengths: Any) -> Any:
        return lengths if self.multiple_of == 1 else lengths + -lengths % self.multiple_of

    def groups(self, lengths: Array) -> Groups:
        if self.spans_epoch:
            return self._of_epoch(lengths).mixed()
        # The short batch is the last samples. Were it the longest, drop_last would never deliver those.
        full = len(lengths)
        if self.size and self.max_tokens is None:
            full -= len(lengths) % self.size
        windows = []
        for start in range(0, full, self.window):
            end = min(start + self.window, full)
            windows.append((start, self._in_window(lengths[start:end])))
        if full < len(lengths) and not self.drop_last:
            windows.append((full, self._in_window(lengths[full:])))
        none = np.empty(0, np.int64)
        members = np.concatenate([none, *(start + groups.members for start, groups in windows)])
        sizes = np.concatenate([none, *(np.diff(groups.offsets) for _, groups in windows)])
        return Groups(members, offsets_from(sizes))

    def _in_window(self, lengths: Array) -> Groups:
        longest_first = (-lengths).argsort(kind="stable")
        offsets = [0]
        while (start := offsets[-1]) < len(lengths):
            rows = min(self.size or len(lengths), len(lengths) - start)
            if self.max_tokens is not None and (width := self._width(lengths[longest_first[start]])):
                rows = int(min(rows, self.max_tokens // width))
            offsets.append(start + rows)
        return Groups(longest_first, np.array(offsets)).mixed()

    def layout(self, lengths: Array) -> Groups | MixedGroups:
        return MixedGroups(self._of_epoch(lengths)) if self.spans_epoch else self.groups(lengths)

    def _of_epoch(self, lengths: Array) -> Groups:
        """Cutting all samples, longest first, gives the same sizes in any order.

        The batches of one size form a tier. Any samples of a tier fit together, so the order decides which meet.
        """
        members = (-lengths).argsort(kind="stable")
        fitting_rows = self._fitting_rows(lengths[members])
        batch_starts = []
        start = 0
        while start < len(members):
            rows = int(fitting_rows[start])
            samples = int(fitting_rows.searchsorted(rows, side="right")) - start
            end = min(start + samples + -samples % rows, len(members))  # Shorter samples fill its last batch.
            members[start:end] = self._sorted_in_windows(members[start:end], lengths, rows)
            batch_starts.append(np.arange(start, end, rows))
            start = end
        return Groups(members, np.concatenate([*batch_starts, [len(members)]]))

    def _fitting_rows(self, lengths: Array) -> Array:
        """How many rows a batch can have if each of these is its longest."""
        assert self.max_tokens is not None
        with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
            within_budget = self.max_tokens // self._width(lengths)
        return np.fmin(within_budget, min(self.size or len(lengths), len(lengths))).astype(np.int64)

    def _sorted_in_windows(self, tier: Array, lengths: Array, rows: int) -> Array:
        """A tier gets its share of each window of samples, in whole batches."""
        in_order = np.sort(tier)
        batches_per_window = max(self.window * len(tier) // (len(lengths) * rows), 1)
        windows = np.arange(len(tier)) // min(batches_per_window * rows, len(tier) + 1)
        return in_order[np.lexsort((-lengths[in_order], windows))]

    def fills_window(self, samples: int, total_length: float) -> bool:
        return samples >= self.window

    def count(self, samples: int) -> int | None:
        if not self.size or self.max_tokens is not None:
            return None
        return samples // self.size if self.drop_last else -(-samples // self.size)

    def assemble(self, columns: Columns, sizes: Array, schema: Schema, memory: Memory) -> Columns:
        if self._adds_lengths:
            columns = {**columns, SEQUENCE_LENGTHS: lengths_of(self.by, columns[self.by], self.axis)}
        return each_group(columns, offsets_from(sizes), partial(self._batch, {**schema, self.by: self.schema[self.by]}))

    def _batch(self, schema: Schema, columns: Columns) -> dict[str, Any]:
        batch = self._collated(columns, schema)
        for name, column in batch.items():
            fill = self.pad.get(name) if isinstance(self.pad, Mapping) else self.pad
            is_padded = fill is not None and isinstance(column, np.ndarray) and name in self.schema
            axis = _varying_axis(self.schema[name]) if is_padded else None
            if axis is not None and (missing := -column.shape[1 + axis] % self.multiple_of):
                require_fitting_pad(name, column.dtype, fill)
                margins = [(0, 0)] * column.ndim
                margins[1 + axis] = (0, missing)
                batch[name] = np.pad(column, margins, constant_values=fill or 0)
        return batch

    def features(self, known: Schema) -> Schema:
        """Of one sample, as for any batched dataset."""
        features = dict(self.schema)
        if self._adds_lengths:
            features[SEQUENCE_LENGTHS] = Feature("int64")
        return self.padding.features(features) if self.padding else features

    def __str__(self) -> str:
        arguments = [f"by={self.by!r}", f"window={self.window}"]
        if self.size:
            arguments.insert(0, str(self.size))
        if self.max_tokens:
            arguments.append(f"max_tokens={self.max_tokens}")
        if self.drop_last:
            arguments.append("drop_last=True")
        return f"bucket({', '.join(arguments)})"

    def identity(self) -> str:
        budget = self.max_tokens and (float(self.max_tokens), self.multiple_of)
        call = f"bucket({self.size}, {self.window}, {budget}, {self.drop_last})"
        if self.spans_epoch:
            call += " of the epoch"
        return f"{call} along axis {self.axis}" if self.axis else call


def _varying_axis(feature: Feature) -> int | None:
    """The first axis if it varies, or else the only one that does."""
    shape = (feature.shape or ()) if is_numeric(feature) else ()
    if shape[:1] == (None,) or shape.count(None) == 1:
        return shape.index(None)
    return None


def _first_sequences(schema: Schema) -> str | None:
    """Those that vary along their first axis come before all others."""
    axes = {name: axis for name, feature in schema.items() if (axis := _varying_axis(feature)) is not None}
    return min(axes, key=lambda name: axes[name] > 0, default=None)


def axis_of_length(name: str, shape: Shape) -> int:
    if shape[0] is not None and shape.count(None) > 1:
        raise ValueError(
            f"Headrace cannot tell which axis of {name!r} is its length: the shape is {shape}. Add a column of lengths "
            f"with map, and use that, as in bucket(by=)."
        )
    if None in shape:
        return shape.index(None)
    # The samples that were looked at are equally long, so only their sizes can tell.
    is_channels_by_time = len(shape) == 2 and (shape[0] or 0) <= _MOST_CHANNELS < (shape[1] or 0)
    return 1 if is_channels_by_time else 0
