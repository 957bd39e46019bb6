"""Samples as bytes, a chunk at a time. docs/formats.md has the format.

Values are stored raw, so that a crop can be read straight out of a stored image.
"""

import zlib
from collections.abc import Collection
from functools import cache, reduce
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from headrace import _native
from headrace._core.blobs import Blobs
from headrace._core.columns import Column, Columns, LentArrays, RaggedRow, is_numbers
from headrace._core.memory import Array, Memory
from headrace._core.ragged import Ragged, offsets_from
from headrace._core.schema import as_dtype
from headrace._sample_cache.values import native_bytes, value_bytes, value_from

HEADER = np.dtype([("checksum", "<u4"), ("stamp", "<u4"), ("layout", "<i8")])
_SIZE = np.dtype("<u4")
LENT_BYTES = 32 * 1024
"""Smaller images are copied out whole, which costs less than a Python object for each."""

_dtype_named = cache(as_dtype)


class Field(NamedTuple):
    name: str
    kind: str
    """`"numbers"`, `"ragged"`, `"bytes"`, `"str"` or `"other"`."""
    dtype: str = "uint8"
    rank: int = 1


Layout: TypeAlias = tuple[Field, ...]


class Encoded(NamedTuple):
    """A chunk, taken apart. Each field has a row of sizes and a blob for each sample."""

    layout: Layout
    sizes: list[Array]
    blobs: list[Blobs]

    @property
    def lengths(self) -> Array:
        return np.sum([blobs.lengths for blobs in self.blobs], axis=0) + _values_start(self.layout)

    def write(self, rows: Array, layout_at: int, stamps: Array | int, into: Blobs) -> None:
        """Writes the records of these rows, apart from their checksums."""
        header = np.zeros(len(rows), HEADER)
        header["stamp"], header["layout"] = stamps, layout_at
        words = np.hstack([header.view(_SIZE).reshape(len(rows), -1), *(s[rows].astype(_SIZE) for s in self.sizes)])
        starts = into.starts
        for blobs in (Blobs.rows_of(words), *(blobs[rows] for blobs in self.blobs)):
            _native.copy_blobs(blobs.arrays, (into.buffer, starts, blobs.lengths))
            starts = starts + blobs.lengths


def encode(columns: Columns) -> Encoded:
    fields = [_encode_column(name, column) for name, column in columns.items()]
    return Encoded(tuple(field[0] for field in fields), [field[1] for field in fields], [field[2] for field in fields])


def _encode_column(name: str, column: Any) -> tuple[Field, Array, Blobs]:
    if is_numbers(column):
        sizes = np.broadcast_to(np.array(column.shape[1:], np.int64), (len(column), column.ndim - 1))
        return _numbers(Field(name, "numbers"), sizes, column.dtype, native_bytes(column))
    if isinstance(column, Ragged) and is_numbers(values := column.values):
        sizes = np.column_stack([column.lengths, *(np.full(len(column), size) for size in values.shape[1:])])
        used = values[column.offsets[0] : column.offsets[-1]]
        return _numbers(Field(name, "ragged"), sizes, values.dtype, native_bytes(used))
    kind, blobs = "bytes", column
    if not isinstance(column, Blobs):
        values = list(column)
        if all(is_numbers(value) and _is_like(value, values[0]) for value in values):
            sizes = np.array([value.shape for value in values], np.int64)
            return _numbers(
                Field(name, "numbers"), sizes, values[0].dtype, Blobs.of([*map(native_bytes, values)]).buffer
            )
        kind, blobs = _encode_list(name, values)
    return Field(name, kind), blobs.lengths[:, None], blobs


def _is_like(value: Array, first: Array) -> bool:
    return type(value) is not RaggedRow and value.dtype == first.dtype and value.ndim == first.ndim


def _numbers(field: Field, sizes: Array, dtype: np.dtype[Any], data: Array) -> tuple[Field, Array, Blobs]:
    if sizes.size and sizes.max() > np.iinfo(_SIZE).max:
        raise ValueError(f"cache() cannot keep {field.name!r}: it has an axis of {sizes.max():,}, above 2**32 - 1.")
    blobs = Blobs.end_to_end(data, sizes.prod(axis=1) * dtype.itemsize)
    return field._replace(dtype=dtype.name, rank=sizes.shape[1]), sizes, blobs


def _encode_list(name: str, values: list[Any]) -> tuple[str, Blobs]:
    if all(isinstance(value, bytes) for value in values):
        return "bytes", Blobs.of(values)
    if all(isinstance(value, str) for value in values):
        return "str", Blobs.of([value.encode(errors="surrogatepass") for value in values])
    try:
        return "other", Blobs.of([value_bytes(value) for value in values])
    except TypeError as error:
        raise TypeError(f"cache() cannot keep the column {name!r}: {error}. Drop it with select_columns.") from None


def content_stamps(columns: Columns, rows: int) -> Array:
    """A hash of each row, whichever rows share its chunk."""

    def stamps(name: str, column: Column) -> Array:
        if isinstance(column, list) and len(column) > 1:
            return np.concatenate([stamps(name, [value]) for value in column])
        try:
            field, sizes, blobs = _encode_column(name, column)
        except TypeError:  # Only a function of the user's can make use of it, and that has a version.
            return np.zeros(len(column), np.int64)
        parts = np.array([zlib.crc32(field.dtype.encode())]), *sizes.T.copy()
        return reduce(_native.fold, parts, _native.checksums(blobs.arrays).astype(np.int64))

    return reduce(_native.fold, (stamps(name, column) for name, column in columns.items()), np.zeros(rows, np.int64))


def _values_start(layout: Layout) -> int:
    return HEADER.itemsize + _SIZE.itemsize * sum(field.rank for field in layout)


def _gathered(buffer: Array, starts: Array, row_bytes: int) -> Array:
    rows = np.empty((len(starts), row_bytes), np.uint8)
    return Blobs(buffer, starts, np.full(len(starts), row_bytes)).copy_to(rows)


def headers_at(buffer: Array, starts: Array) -> Array:
    return _gathered(buffer, starts, HEADER.itemsize).view(HEADER)[:, 0]


def _sizes_at(buffer: Array, starts: Array, layout: Layout) -> list[Array]:
    words = _gathered(buffer, starts, _values_start(layout)).view(_SIZE).astype(np.int64)
    sizes, first = [], HEADER.itemsize // _SIZE.itemsize
    for field in layout:
        sizes.append(words[:, first : first + field.rank])
        first += field.rank
    return sizes


def checked_lengths(buffer: Array, starts: Array, layout: Layout) -> Array:
    """The lengths of records that may be damaged, with 0 for any that would not fit the buffer."""
    lengths = np.full(len(starts), float(_values_start(layout)))
    has_sizes = starts + lengths <= len(buffer)
    for field, sizes in zip(layout, _sizes_at(buffer, starts[has_sizes], layout), strict=True):
        lengths[has_sizes] += sizes.prod(axis=1, dtype=float) * _dtype_named(field.dtype).itemsize
    return np.where(starts + lengths <= len(buffer), lengths, 0).astype(np.int64)


def decode(
    buffer: Array, starts: Array, layout: Layout, wanted: Collection[str] | None, lent: Collection[str], memory: Memory
) -> Columns:
    """Large values of the `lent` columns are views of the buffer. All else is copied."""
    columns, at = {}, starts + _values_start(layout)
    for field, sizes in zip(layout, _sizes_at(buffer, starts, layout), strict=True):
        lengths = sizes.prod(axis=1) * _dtype_named(field.dtype).itemsize
        if wanted is None or field.name in wanted:
            columns[field.name] = _decode_column(field, sizes, Blobs(buffer, at, lengths), field.name in lent, memory)
        at = at + lengths
    return columns


def _decode_column(field: Field, sizes: Array, blobs: Blobs, is_lent: bool, memory: Memory) -> Column:
    dtype = _dtype_named(field.dtype)
    if field.kind == "numbers":
        if is_lent and blobs.lengths.max() >= LENT_BYTES:
            return LentArrays(blobs, sizes, dtype)
        if not (sizes == sizes[0]).all():
            return _views(Blobs.concatenate([blobs], memory), sizes, dtype)
        return blobs.copy_to(memory.for_chance_shape(len(blobs)).column((len(blobs), *sizes[0].tolist()), dtype))
    if field.kind == "ragged":
        offsets = offsets_from(sizes[:, 0])
        if not (sizes[:, 1:] == sizes[0, 1:]).all():
            return [row.view(RaggedRow) for row in _views(Blobs.concatenate([blobs], memory), sizes, dtype)]
        return Ragged(blobs.copy_to(np.empty((offsets[-1], *sizes[0, 1:].tolist()), dtype)), offsets)
    blobs = Blobs.concatenate([blobs], memory)
    if field.kind == "str":
        return [value.decode(errors="surrogatepass") for value in blobs]
    return blobs if field.kind == "bytes" else [value_from(value) for value in blobs]


def _views(blobs: Blobs, sizes: Array, dtype: np.dtype[Any]) -> list[Array]:
    return list(LentArrays(blobs, sizes, dtype))
