"""A column of byte strings with no Python object per row."""

import os
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from headrace import _native
from headrace._core.memory import Array, Memory


class Blobs:
    """Row `i` is `buffer[starts[i]:][:lengths[i]]`. Rows may lie anywhere in the buffer, in any order."""

    __slots__ = ("buffer", "lengths", "starts")

    def __init__(self, buffer: Array, starts: Array, lengths: Array) -> None:
        self.buffer, self.starts, self.lengths = buffer, starts, lengths

    @classmethod
    def end_to_end(cls, buffer: Array, lengths: Array) -> "Blobs":
        return cls(buffer, _native.running_total(lengths)[:-1], lengths)

    @classmethod
    def empty(cls, lengths: Array, memory: Memory) -> "Blobs":
        offsets = _native.running_total(lengths)
        return cls(memory.scratch(int(offsets[-1])), offsets[:-1], lengths)

    @classmethod
    def of(cls, values: Sequence[Any]) -> "Blobs":
        """Copies bytes objects, or flat uint8 arrays, into one buffer."""
        lengths = np.fromiter(map(len, values), np.int64, len(values))
        return cls.end_to_end(np.frombuffer(b"".join(values), np.uint8), lengths)

    @classmethod
    def rows_of(cls, array: Array) -> "Blobs":
        """Views the rows of a contiguous array as bytes."""
        return cls(bytes_of(array), *_equal_rows(len(array), array.nbytes // len(array)))

    @classmethod
    def concatenate(cls, parts: Sequence["Blobs"], memory: Memory) -> "Blobs":
        joined = cls.empty(np.concatenate([part.lengths for part in parts]), memory)
        written = 0
        for part in parts:
            part.copy_to(joined.buffer[written:])
            written += int(part.lengths.sum())
        return joined

    @classmethod
    def of_paths(cls, paths: Iterable[str]) -> "Blobs":
        return cls.of([os.fsencode(path) for path in paths])

    def as_paths(self) -> list[str]:
        return [os.fsdecode(path) for path in self.tolist()]

    def followed_by(self, tails: "Blobs") -> "Blobs":
        """Each row, with the same row of `tails` after it."""
        return Blobs.end_to_end(*_native.join_blobs(self.arrays, tails.arrays))

    @property
    def arrays(self) -> tuple[Array, Array, Array]:
        """As the C++ core takes them."""
        return self.buffer, self.starts, self.lengths

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, rows: slice | Array) -> "Blobs":
        return Blobs(self.buffer, self.starts[rows], self.lengths[rows])

    def __iter__(self) -> Iterator[bytes]:
        return iter(self.tolist())

    def view(self, row: int) -> Array:
        return self.buffer[self.starts[row] :][: self.lengths[row]]

    def tolist(self) -> list[bytes]:
        return _native.to_bytes_objects(self.arrays)

    def copy_to(self, array: Array) -> Array:
        """Writes the rows end to end into a contiguous array, and returns it."""
        _native.gather(self.arrays, bytes_of(array))
        return array


def bytes_of(array: Array) -> Array:
    return array.reshape(-1).view(np.uint8)


@lru_cache(maxsize=8)
def _equal_rows(rows: int, row_bytes: int) -> tuple[Array, Array]:
    """Remembered, because each NumPy call on a long array hands the GIL to another thread."""
    return np.arange(rows) * row_bytes, np.full(rows, row_bytes)
