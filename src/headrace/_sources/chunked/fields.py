"""The kinds of values that both formats have. A decoder turns the bytes of one field into a column."""

import json
import math
import struct
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from headrace._core.blobs import Blobs
from headrace._core.columns import Column, column_from
from headrace._core.errors import RowError
from headrace._core.memory import Array, Memory
from headrace._core.ragged import Ragged, offsets_from
from headrace._core.schema import Feature
from headrace._sources.chunked.raw_images import image_file
from headrace._sources.refused import IS_PICKLED, REFUSED_FEATURE
from headrace._sources.shapes import is_within_limits

Decoder: TypeAlias = Callable[[Blobs, Memory], Column]
OBJECT = Feature(object, None)
_UINT32 = struct.Struct("<I")


class Field(NamedTuple):
    feature: Feature
    decode: Decoder | None
    """None if it is refused."""
    refusal: str = ""
    """Why, as in `is pickled`."""


class ArrayHeader(NamedTuple):
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    size: int
    """Its own bytes. The values follow."""


HeaderParser: TypeAlias = Callable[[bytes], ArrayHeader]


def each_value(parse: Callable[[bytes], Any], values: Blobs) -> list[Any]:
    parsed = []
    try:
        for value in values.tolist():
            parsed.append(parse(value))
    except (LookupError, struct.error):
        raise RowError(len(parsed), "its bytes are cut short or damaged") from None
    except (ArithmeticError, RecursionError, ValueError) as error:
        raise RowError(len(parsed), str(error) or repr(error)) from None
    return parsed


def _as_list(parse: Callable[[bytes], Any], values: Blobs, memory: Memory) -> Column:
    return each_value(parse, values)


def parsed_by(parse: Callable[[bytes], Any], feature: Feature) -> Field:
    """For text, lists and objects."""
    return Field(feature, partial(_as_list, parse))


def _as_numbers(parse: Callable[[bytes], Any], values: Blobs, memory: Memory) -> Column:
    return column_from(each_value(parse, values), memory)


def numbers_parsed_by(parse: Callable[[bytes], Any], feature: Feature) -> Field:
    return Field(feature, partial(_as_numbers, parse))


def refused(reason: str) -> Field:
    return Field(REFUSED_FEATURE, None, reason)


def _as_stored(values: Blobs, memory: Memory) -> Column:
    return values


def _raw_images(values: Blobs, memory: Memory) -> Column:
    return Blobs.of(each_value(image_file, values))


BYTES = Field(Feature(bytes), _as_stored)
TEXT = parsed_by(bytes.decode, Feature(str))
JSON = parsed_by(json.loads, OBJECT)
RAW_IMAGE = Field(Feature(bytes), _raw_images)
PICKLED = refused(IS_PICKLED)


def fixed(dtype: Any, shape: tuple[int, ...] = ()) -> Field:
    """Numbers with no header. A single integer becomes int64, as it may be a label."""
    stored = np.dtype(dtype)
    if not is_within_limits(shape, stored.itemsize):
        return refused(f"has the shape {shape!s:.100}, which is above the limit of 2 GiB or 32 axes")
    is_widened = not shape and stored.kind in "iu" and stored != np.uint64
    feature = Feature(np.int64 if is_widened else stored, shape)
    return Field(feature, partial(_fixed, stored, shape, feature.dtype))


def _fixed(stored: np.dtype[Any], shape: tuple[int, ...], dtype: np.dtype[Any], values: Blobs, memory: Memory) -> Array:
    size = math.prod(shape) * stored.itemsize
    differs = values.lengths != size
    if differs.any():
        row = differs.argmax()
        raise RowError(row, f"it has {values.lengths[row]:,} bytes, but {stored} of shape {shape} takes {size:,}")
    column = memory.column((len(values), *shape), dtype)
    if dtype == stored:
        return values.copy_to(column)
    column[...] = values.copy_to(np.empty(column.shape, stored))
    return column


BOOLEAN = Field(Feature(bool), partial(_fixed, np.dtype(np.uint8), (), np.dtype(bool)))


def vectors(dtype: np.dtype[Any], vary: bool) -> Field:
    """Arrays of one axis with no header. Unless they `vary`, a batch in which their lengths agree is one array."""
    return Field(Feature(dtype, (None,) if vary else None), partial(_vectors, dtype, vary))


def _vectors(dtype: np.dtype[Any], vary: bool, values: Blobs, memory: Memory) -> Column:
    lengths, left_over = np.divmod(values.lengths, dtype.itemsize)
    if left_over.any():
        row = left_over.argmax()
        raise RowError(row, f"its {values.lengths[row]:,} bytes are not a whole number of {dtype} values")
    if not vary and (lengths == lengths[0]).all():
        return _stacked(values, dtype, (int(lengths[0]),), memory)
    offsets = offsets_from(lengths)
    rows = Ragged(values.copy_to(np.empty(offsets[-1], dtype)), offsets)
    return rows if vary else list(rows)


def _stacked(values: Blobs, dtype: np.dtype[Any], shape: tuple[int, ...], memory: Memory) -> Array:
    return values.copy_to(memory.for_chance_shape(len(values)).column((len(values), *shape), dtype))


def arrays(parse_header: HeaderParser, dtype: np.dtype[Any] | None = None) -> Field:
    """Arrays that each start with their own shape, and unless it is given, their dtype."""
    return Field(Feature(dtype, None), partial(_arrays, parse_header))


def _arrays(parse_header: HeaderParser, values: Blobs, memory: Memory) -> Column:
    """Mostly all rows have one header, and then it is parsed once."""
    parse = partial(_array, parse_header)
    (first,) = each_value(parse, values[:1])
    if (values.lengths == values.lengths[0]).all():
        header_size = int(values.lengths[0]) - first.nbytes
        headers = leading_bytes(values, header_size)
        if (headers == headers[0]).all():
            contents = Blobs(values.buffer, values.starts + header_size, values.lengths - header_size)
            return _stacked(contents, first.dtype, first.shape, memory)
    return each_value(parse, values)


def _array(parse_header: HeaderParser, value: bytes) -> Array:
    dtype, shape, header_size = parse_header(value)
    if not is_within_limits(shape, dtype.itemsize):
        raise ValueError(f"its shape {shape!s:.100} is above the limit of 2 GiB or 32 axes")
    size, expected = len(value) - header_size, math.prod(shape) * dtype.itemsize
    if size != expected:
        raise ValueError(f"it has {size:,} bytes, but {dtype} of shape {shape} takes {expected:,}")
    return np.frombuffer(value, dtype, offset=header_size).reshape(shape).copy()


def leading_bytes(values: Blobs, count: int) -> Array:
    """A row for each value. None of them may be shorter."""
    heads = Blobs(values.buffer, values.starts, np.full(len(values), count))
    return heads.copy_to(np.empty((len(values), count), np.uint8))


def image_lists(count_at: int = 0, are_raw: bool = False) -> Field:
    """A count at that offset, the size of each image, and then the images."""
    return parsed_by(partial(_image_list, count_at, are_raw), Feature(bytes, (None,)))


def _image_list(count_at: int, are_raw: bool, value: bytes) -> list[bytes]:
    (count,) = _UINT32.unpack_from(value, count_at)
    sizes_at = count_at + _UINT32.size
    start = sizes_at + count * _UINT32.size
    if start > len(value):
        raise ValueError(f"it is too short for {count:,} images")
    sizes = np.frombuffer(value, "<u4", count, sizes_at).tolist()
    if start + sum(sizes) != len(value):
        raise ValueError("the sizes of its images do not add up to its own")
    images = []
    for size in sizes:
        image = value[start : start + size]
        images.append(image_file(image) if are_raw else image)
        start += size
    return images
