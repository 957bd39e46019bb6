"""What `pack`, `bucket` and `batch(by=)` share: each groups samples by a number, and makes one row of each group."""

import zlib
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from headrace._core.blobs import Blobs
from headrace._core.columns import Column, Columns
from headrace._core.errors import RowError
from headrace._core.memory import Array, Memory
from headrace._core.ragged import Ragged, numbered_within, offsets_from
from headrace._core.schema import Schema
from headrace._order.keys import permute
from headrace._plan.collation import collate
from headrace._plan.padding import Padding

SEQUENCE_LENGTHS = "sequence_lengths"


class Groups(NamedTuple):
    """Group `i` is `members[offsets[i]:offsets[i + 1]]`."""

    members: Array
    offsets: Array

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def chosen(self, groups: Array) -> "Groups":
        starts = self.offsets[groups]
        sizes = self.offsets[groups + 1] - starts
        places = starts.repeat(sizes) + numbered_within(sizes)
        return Groups(self.members[places], offsets_from(sizes))

    def mixed(self) -> "Groups":
        if not len(self):
            return self
        return MixedGroups(self).chosen(np.arange(len(self)))


class MixedGroups:
    """Groups in a random order, so that lengths neither rise nor fall over an epoch. None is moved until it is chosen.

    The members are the key of that order, as a shuffle changes them.
    """

    def __init__(self, groups: Groups) -> None:
        self._groups = groups
        self._key = np.array([zlib.crc32(groups.members.data)])

    def chosen(self, groups: Array) -> Groups:
        return self._groups.chosen(permute(self._key, groups, len(self._groups)))


class Grouping(ABC):
    measured: tuple[str, ...]
    """The columns that tell a sample's length."""
    needed: tuple[str, ...]
    """The columns without which it cannot make a row."""
    has_fixed_count: bool
    """Whether the number of groups is the same for any order of the samples."""
    makes_batches = False
    length_dtype: np.dtype[Any]
    """In which an index keeps the lengths."""

    def lengths(self, columns: Columns) -> Array:
        """Raises `RowError` for a sample that fits no group. Only those that go by lengths have it."""
        raise NotImplementedError

    @abstractmethod
    def groups(self, lengths: Array) -> Groups:
        """Saved states depend on the result."""

    def fills_window(self, samples: int, total_length: float) -> bool:
        """Without an index, it groups a window of samples at a time. Only those that can do so have it."""
        raise NotImplementedError

    def needed_for(self, wanted: frozenset[str]) -> frozenset[str]:
        """The columns of samples from which these columns of a row are made."""
        return wanted.union(self.needed)

    @abstractmethod
    def assemble(self, columns: Columns, sizes: Array, schema: Schema, memory: Memory) -> Columns:
        """Takes the samples of some groups, end to end."""

    @abstractmethod
    def features(self, known: Schema) -> Schema: ...

    @abstractmethod
    def identity(self) -> str:
        """All that decides the groups. It is part of saved states, so its form must never change."""

    def count(self, samples: int) -> int | None:
        """The number of groups, if the lengths do not matter."""
        return None

    def count_groups(self, lengths: Array) -> int:
        count = self.count(len(lengths))
        return len(self.groups(lengths)) if count is None else count

    def layout(self, lengths: Array) -> Groups | MixedGroups:
        """The same as `groups`, for a whole epoch, of which only a few groups are chosen at a time."""
        return self.groups(lengths)


class BatchGrouping(Grouping):
    """It goes by one column, and each of its rows is a whole batch."""

    by: str
    pad: Any
    padding: Padding | None
    makes_batches = True

    @property
    def measured(self) -> tuple[str, ...]:  # type: ignore[override]
        return (self.by,)

    needed = measured

    def needed_for(self, wanted: frozenset[str]) -> frozenset[str]:
        return frozenset(self.padding.needed_for(wanted) if self.padding else wanted).union(self.needed)

    def _collated(self, columns: Columns, schema: Schema) -> dict[str, Any]:
        if self.padding:
            return self.padding.collated(columns, schema, self.pad)
        return collate(columns, schema, self.pad)


def lengths_of(name: str, column: Column, axis: int = 0) -> Array:
    """Of each row's sequence or text. A column of single numbers holds the lengths themselves."""
    if axis:
        return np.array([_size_along(axis, name, row, value) for row, value in enumerate(column)])
    if isinstance(column, Ragged | Blobs):
        return column.lengths
    if isinstance(column, np.ndarray):
        lengths = column if column.ndim == 1 else np.full(len(column), column.shape[1])
    else:
        lengths = np.array([_length(name, row, value) for row, value in enumerate(column)])
    is_sound = (lengths >= 0) & (lengths < 2**53)
    if not is_sound.all():
        row = is_sound.argmin()
        raise RowError(row, f"{lengths[row]} is not a length", name)
    return lengths


def _size_along(axis: int, name: str, row: int, value: object) -> int:
    shape = getattr(value, "shape", ())
    if len(shape) <= axis:
        raise RowError(row, f"its shape is {shape}, but the first samples have their length on axis {axis}", name)
    return shape[axis]


def _length(name: str, row: int, value: object) -> float:
    if isinstance(value, np.integer | np.floating):
        return value.item()
    if not hasattr(value, "__len__"):
        raise RowError(row, f"{value!r:.40} has no length", name)
    return len(value)
