"""Samples in bulk, as they pass through a filter, a pack or a bucket with no index.

A sample's mark and origins are needed for few samples, so a chunk holds functions that work them out.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias, TypeVar, overload

import numpy as np

from headrace._core.blobs import Blobs
from headrace._core.columns import Columns, join, samples_from, take
from headrace._core.errors import Origin
from headrace._core.memory import HEAP, Array, Memory
from headrace._sources.tape import Item, Mark

FindOrigins: TypeAlias = Callable[[str | None], list[Origin]]
_Value = TypeVar("_Value")


@dataclass(frozen=True, slots=True)
class Chunk:
    """Consecutive samples of a stream. Its functions take a sample's index in the chunk."""

    columns: Columns
    rows: Array
    """The row of `columns` for each sample, so that leaving samples out copies nothing."""
    mark_at: Callable[[int], Mark]
    origins_at: Callable[[int], FindOrigins | None]

    def chosen(self, indices: Array) -> "Chunk":
        mark_at = partial(_at_chosen, self.mark_at, indices)
        origins_at = partial(_at_chosen, self.origins_at, indices)
        return Chunk(self.columns, self.rows[indices], mark_at, origins_at)

    def between(self, start: int, stop: int | None = None) -> "Chunk":
        """As a slice does, it ends with the chunk if `stop` lies beyond."""
        return self.chosen(np.arange(len(self.rows))[start:stop])

    def with_marks(self, mark_at: Callable[[int], Mark]) -> "Chunk":
        return Chunk(self.columns, self.rows, mark_at, self.origins_at)

    def without(self, name: str) -> "Chunk":
        columns = dict(self.columns)
        del columns[name]
        return Chunk(columns, self.rows, self.mark_at, self.origins_at)

    def copied(self) -> "Chunk":
        """With columns of its own, which keep no other samples alive."""
        columns = {name: take(column, self.rows, HEAP) for name, column in self.columns.items()}
        for name, column in columns.items():
            if isinstance(column, Blobs):  # Those that are taken still lie in the buffer of all.
                columns[name] = list(column)
        return Chunk(columns, np.arange(len(self.rows)), self.mark_at, self.origins_at)


def _at_chosen(value_at: Callable[[int], _Value], indices: Array, index: int) -> _Value:
    return value_at(int(indices[index]))


def no_origins(index: int) -> None:
    return None


class Stretch(Sequence[Item]):
    """Consecutive samples that lie in several chunks. An `Item` is made only of a sample that is asked for.

    Args:
        chunks: None of them is empty.
        first_row: The number of the first sample in its stream.
        start: How many samples at the start of the chunks are no part of the stretch.
    """

    def __init__(self, chunks: Sequence[Chunk], first_row: int, length: int, start: int = 0) -> None:
        self._chunks = chunks
        self._start = start
        self.first_row = first_row
        self.length = length

    def __len__(self) -> int:
        return self.length

    @overload
    def __getitem__(self, index: int) -> Item: ...
    @overload
    def __getitem__(self, index: slice) -> "Stretch": ...
    def __getitem__(self, index: int | slice) -> "Item | Stretch":
        chosen = range(self.length)[index]
        if isinstance(chosen, range):
            return Stretch(self._chunks, self.first_row + chosen.start, len(chosen), self._start + chosen.start)
        chunk, within = self._find(chosen)
        row = int(chunk.rows[within])
        (sample,) = samples_from({name: column[row : row + 1] for name, column in chunk.columns.items()}, 1)
        return Item(sample, None, 1, self.first_row + chosen, chunk.mark_at(within), chunk.origins_at(within))

    def mark_at(self, index: int) -> Mark:
        chunk, within = self._find(index)
        return chunk.mark_at(within)

    def origins_at(self, index: int) -> FindOrigins | None:
        chunk, within = self._find(index)
        return chunk.origins_at(within)

    def _find(self, index: int) -> tuple[Chunk, int]:
        within = self._start + index
        for chunk in self._chunks:
            if within < chunk.rows.size:
                return chunk, within
            within -= chunk.rows.size
        raise IndexError(index)

    def without_columns(self) -> "Stretch":
        """For its marks and origins alone. It keeps no data alive."""
        chunks = [Chunk({}, chunk.rows, chunk.mark_at, chunk.origins_at) for chunk in self._chunks]
        return Stretch(chunks, self.first_row, self.length, self._start)

    def columns(self, memory: Memory) -> Columns:
        """Of all its samples, of which there must be some. Numbers are copied."""
        pieces = list(self._pieces())
        sizes = [rows.size for _, rows in pieces]
        memory = memory.for_chance_shape(self.length)
        stacked = {}
        for name in pieces[0][0]:
            parts = [(columns.get(name), rows) for columns, rows in pieces]
            if _have_one_layout([column for column, _ in parts]):
                stacked[name] = _stacked(parts, self.length, memory)
        others = [
            {name: take(column, rows, HEAP) for name, column in columns.items() if name not in stacked}
            for columns, rows in pieces
        ]
        whole = join(others, sizes, HEAP) | stacked
        return {name: whole[name] for name in pieces[0][0]} | whole  # In the order that the samples had.

    def _pieces(self) -> Iterator[tuple[Columns, Array]]:
        """The columns of each chunk that it touches, and its rows of them."""
        start, stop = self._start, self._start + self.length
        for chunk in self._chunks:
            if start < chunk.rows.size and stop > 0:
                yield chunk.columns, chunk.rows[start if start > 0 else 0 : stop]
            start -= chunk.rows.size
            stop -= chunk.rows.size


def _have_one_layout(columns: list[Any]) -> bool:
    if set(map(type, columns)) != {np.ndarray}:
        return False
    return len({(column.dtype, column.shape[1:]) for column in columns}) == 1


def _stacked(parts: list[tuple[Any, Array]], length: int, memory: Memory) -> Array:
    """Copies each row once, where taking and then joining would copy it twice."""
    first = parts[0][0]
    whole = memory.column((length, *first.shape[1:]), first.dtype)
    start = 0
    for column, rows in parts:
        # With its default mode, NumPy would go through a buffer.
        column.take(rows, axis=0, out=whole[start : start + rows.size], mode="clip")
        start += rows.size
    return whole


def row_numbers(items: Sequence[Item]) -> range:
    """Those that consecutive items have in their stream."""
    if isinstance(items, Stretch):
        return range(items.first_row, items.first_row + items.length)
    return range(items[0].first_row, items[-1].first_row + items[-1].rows)
