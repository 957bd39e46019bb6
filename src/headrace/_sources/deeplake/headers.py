"""The start of a chunk, which says where its samples lie and what shapes they have."""

import math
from typing import Any, NamedTuple

import numpy as np

from headrace._core.memory import Array
from headrace._sources.deeplake.layout import MAX_RANK, Chunk, Framing, SizeRuns

NO_AXIS = -1
_ARRAY_VERSION = 3


class CutShort(ValueError):
    """The header goes on past the bytes that were given."""


class Header(NamedTuple):
    size: int
    starts: Array
    """Of each sample, counted from the header's end, after inflating."""
    lengths: Array
    shapes: Array
    """A row for each sample. One with fewer axes than others ends in `NO_AXIS`."""


class Cursor:
    def __init__(self, content: bytes) -> None:
        self._content = content
        self.position = 0

    def numbers(self, dtype: Any, count: int) -> Array:
        end = self.position + count * np.dtype(dtype).itemsize
        if not self.position <= end <= len(self._content):
            raise CutShort("it ends within its header")
        numbers = np.frombuffer(self._content, dtype, count, self.position)
        self.position = end
        return numbers

    def number(self, dtype: Any) -> int:
        return int(self.numbers(dtype, 1)[0])

    def rest(self, dtype: Any) -> Array:
        """As many whole numbers as are left. The cursor stays."""
        count = (len(self._content) - self.position) // np.dtype(dtype).itemsize
        return np.frombuffer(self._content, dtype, count, self.position)

    def release(self) -> str:
        """That of the writer, with which chunks and indexes start."""
        text = self.numbers("u1", self.number("u1")).tobytes()
        if not text[:1].isdigit() or not text.isascii():
            raise ValueError("it does not start with a release of Deep Lake")
        return text.decode()


def header_of(chunk: Chunk, head: bytes, item_bytes: int) -> Header:
    """Raises `CutShort` if more of the chunk is needed, and another ValueError if the chunk is damaged."""
    if chunk.framing is Framing.NOTHING:
        return Header(0, np.zeros(1, np.int64), np.array([chunk.file.size]), np.empty((1, 0), np.int64))
    if chunk.framing is Framing.ARRAY:
        header = array_header(head, item_bytes, chunk.samples)
        if len(header.starts) != chunk.samples:
            raise ValueError(f"it has {len(header.starts):,} samples, and should have {chunk.samples:,}")
        return header
    return _tables_header(chunk, Cursor(head))


def _tables_header(chunk: Chunk, cursor: Cursor) -> Header:
    cursor.release()
    if chunk.framing is Framing.SEQUENCE_TABLES:  # The log has the same table of sequences.
        cursor.numbers("<u4", 3 * cursor.number("<u4"))
    rows, columns = cursor.number("<u4"), cursor.number("<u4")
    if columns > MAX_RANK + 1:
        raise ValueError(f"its samples have {columns - 1:,} axes, and the limit is {MAX_RANK}")
    shape_runs = cursor.numbers("<u4", rows * columns).astype(np.int64)
    size_runs = SizeRuns.of(cursor.numbers("<u4", 3 * cursor.number("<u4")))

    samples = np.arange(chunk.samples)
    shapes = _shapes_of(samples, shape_runs.reshape(rows, columns) if rows and columns else np.empty((0, 1), np.int64))
    if size_runs.members >= chunk.samples:
        return Header(cursor.position, *size_runs.spans_of(samples), shapes)
    is_picture = chunk.compression not in (None, "lz4")
    if not size_runs.members and (chunk.is_tile or is_picture):  # The reader works their sizes out.
        return Header(cursor.position, np.zeros_like(samples), np.full_like(samples, -1), shapes)
    raise ValueError(f"it has {size_runs.members:,} samples, and should have {chunk.samples:,}")


def _shapes_of(samples: Array, runs: Array) -> Array:
    """Each run is a shape, followed by the number of its last sample. Samples after the last run are empty."""
    lasts = runs[:, -1]
    if (np.diff(lasts) < 0).any():
        raise ValueError("its table of shapes is out of order")
    shapes = np.vstack([runs[:, :-1], np.zeros((1, runs.shape[1] - 1), np.int64)])
    return shapes[lasts.searchsorted(samples)]


def array_header(head: bytes, item_bytes: int, most_samples: int) -> Header:
    """Deep Lake 4's serialized array, whose first axis counts the samples."""
    cursor = Cursor(head)
    version = cursor.number("<u4")
    has_many_shapes, _, is_struct = cursor.numbers("u1", 3).tolist()
    if version != _ARRAY_VERSION or is_struct:
        raise ValueError(f"it is no plain array of version {_ARRAY_VERSION}")
    if has_many_shapes:
        return _header_of_many_shapes(cursor, most_samples)

    rank = cursor.number("<u8")
    if not 1 <= rank <= MAX_RANK + 1:
        raise ValueError(f"its samples have {rank - 1:,} axes, and the limit is {MAX_RANK}")
    count, *shape = cursor.numbers("<u8", rank).tolist()
    size = math.prod(shape) * item_bytes
    if count > most_samples or max([size, *shape]) >= 2**31:
        raise ValueError(f"it claims the shape {(count, *shape)}")
    shapes = np.broadcast_to(np.array(shape, np.int64), (count, len(shape)))
    return Header(cursor.position, np.arange(count) * size, np.full(count, size), shapes)


def _header_of_many_shapes(cursor: Cursor, most_samples: int) -> Header:
    count = cursor.number("<u8")
    if count > most_samples:
        raise ValueError(f"it claims {count:,} samples")
    shapes = _listed_shapes(cursor, count)
    are_nested, _are_null = _bits(cursor), _bits(cursor)
    if are_nested.any():
        raise ValueError("it holds lists of arrays of different shapes, which cannot be read")
    offsets = cursor.numbers("<i8", cursor.number("<u8"))
    if len(offsets) != count + 1 or (offsets < 0).any() or (np.diff(offsets) < 0).any():
        raise ValueError("its offsets are damaged")
    return Header(cursor.position, offsets[:-1], np.diff(offsets), shapes)


def _bits(cursor: Cursor) -> Array:
    return cursor.numbers("<u8", (cursor.number("<u8") + 63) // 64)


def _listed_shapes(cursor: Cursor, count: int) -> Array:
    """Each is its number of axes, followed by its sizes."""
    numbers = cursor.rest("<i8")
    if len(numbers) <= count:
        raise CutShort("it ends within its header")
    rank = int(numbers[0])
    if 0 <= rank <= MAX_RANK and (numbers[: count * (rank + 1) : rank + 1] == rank).all():
        return cursor.numbers("<i8", count * (rank + 1)).reshape(count, rank + 1)[:, 1:]

    shapes = np.full((count, MAX_RANK), NO_AXIS)
    for shape in shapes:
        rank = cursor.number("<u8")
        if rank > MAX_RANK:
            raise ValueError(f"a sample has {rank:,} axes, and the limit is {MAX_RANK}")
        shape[:rank] = cursor.numbers("<i8", rank)
    return shapes
