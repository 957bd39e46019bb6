"""FFCV's `.beton` files: a table with a row for each sample, whose cells hold numbers or point into pages."""

import json
import math
import struct
import zlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from headrace import _native
from headrace._core.blobs import Blobs
from headrace._core.columns import Column, Columns, take
from headrace._core.errors import Origin, RowError, blaming_column
from headrace._core.memory import Array
from headrace._core.progress import Progress
from headrace._core.schema import Feature
from headrace._order.request import Request
from headrace._sources.inflating import inflated_copy, size_up_to
from headrace._sources.sampling import digest
from headrace._sources.shapes import is_within_limits
from headrace._sources.source import IndexedSource
from headrace._storage.compression import DamagedStream, looks_compressed
from headrace._storage.demand import CacheDemand
from headrace._storage.file import File
from headrace._storage.files import Files
from headrace._storage.sequential import head_of, inflated_head_of
from headrace._storage.whole_files import MAX_FILE_BYTES

_HEADER, _DESCRIPTOR, _ARRAY_ARGUMENTS = struct.Struct("<HHIQQ"), struct.Struct("<B16s1024s"), struct.Struct("<32QQ")
_VERSION = 2
_FLOAT, _INT, _IMAGE, _BYTES, _ARRAY, _JSON, _TENSOR = range(7)
_SPAN = np.dtype([("pointer", "<i8"), ("size", "<i8")])
_POINTER = np.dtype([("pointer", "<i8")], align=True)
_CELLS = {
    _FLOAT: np.dtype("<f8"),
    _INT: np.dtype("<i8"),
    _IMAGE: np.dtype([("mode", "u1"), ("width", "<u2"), ("height", "<u2"), ("pointer", "<i8")]),
    **dict.fromkeys((_BYTES, _JSON), _SPAN),
    **dict.fromkeys((_ARRAY, _TENSOR), _POINTER),
}
_ALLOCATION = np.dtype([("sample", "<i8"), ("pointer", "<i8"), ("size", "<i8")])
_RAW_IMAGE = 1
_SPARE_BYTES = 2**24
# Raw pixels are delivered as a PPM file, so that `DecodeImage` takes every image of the column.
_PPM = b"P6 %5d %5d 255\n"


class _Field(NamedTuple):
    kind: int
    feature: Feature
    values: Array
    """The numbers themselves, or their `_SPAN`s."""
    raw_sizes: Array | None = None
    """For images: (width, height) if raw, and zeros if not."""


def is_beton(head: bytes) -> bool:
    version, fields, page_bytes, *_ = _HEADER.unpack_from(head.ljust(_HEADER.size, b"\0"))
    return version == _VERSION and fields > 0 and page_bytes.bit_count() == 1


def _plain_version(file: File) -> File:
    """The file, or its inflated content."""
    try:
        if is_beton(head := head_of(file)):
            return file
        if looks_compressed(head) and is_beton(inner := inflated_head_of(file)):
            with Progress("Inflating", file.size) as progress:
                return inflated_copy(file, progress.advance, len, lambda pieces: _require_an_end(file, inner, pieces))
    except DamagedStream as error:
        raise ValueError(f"{file}: {error}") from None
    raise ValueError(f"{file} is not a .beton file of version {_VERSION}: it starts with {head[:16]!r}.")


def _require_an_end(file: File, head: bytes, pieces: Iterator[bytes]) -> None:
    """The allocation table is last. It has an entry for each cell, and two if the cell moved to a new page."""
    _, field_count, _, length, table_at = _HEADER.unpack_from(head.ljust(_HEADER.size, b"\0"))
    most = table_at + 2 * length * field_count * _ALLOCATION.itemsize + _SPARE_BYTES
    if not table_at <= size_up_to(most, pieces) <= most:
        raise ValueError(f"{file} does not end where its header says, so it is truncated or damaged.")


class BetonSource(IndexedSource):
    def __init__(self, file: File) -> None:
        self._file, self._plain = file, _plain_version(file)
        self._files = Files([self._plain], 0)
        _, field_count, _, self.length, table_at = _HEADER.unpack(self._read(0, _HEADER.size))
        descriptors = list(_DESCRIPTOR.iter_unpack(self._read(_HEADER.size, field_count * _DESCRIPTOR.size)))
        names = [name.partition(b"\0")[0].decode(errors="replace") for _, name, _ in descriptors]
        if custom := [name for name, (kind, *_) in zip(names, descriptors, strict=True) if kind not in _CELLS]:
            raise ValueError(f"{file} has the custom field {custom[0]!r}, so its rows cannot be laid out.")
        if len(set(names)) < len(names):
            raise ValueError(f"{file} has two fields with the same name, once cut to 16 letters: {names}.")
        row = np.dtype([(f"{n}", _CELLS[kind]) for n, (kind, *_) in enumerate(descriptors)], align=True)
        rows = self._read(_HEADER.size + field_count * _DESCRIPTOR.size, self.length * row.itemsize).view(row)
        table = self._read(table_at, (self._plain.size - table_at) // _ALLOCATION.itemsize * _ALLOCATION.itemsize)
        allocations = np.sort(table.view(_ALLOCATION)[table.view(_ALLOCATION)["size"] > 0], order="pointer")

        self._fields = {
            name: self._field(name, kind, arguments, rows[f"{number}"], allocations)
            for number, (name, (kind, _, arguments)) in enumerate(zip(names, descriptors, strict=True))
        }
        self.schema = {name: field.feature for name, field in self._fields.items()}
        self.fingerprint = digest([*names, *(f"{zlib.crc32(field.values.data)}" for field in self._fields.values())])
        self._files = Files([self._plain], self.length)

    def _read(self, offset: int, length: int) -> Any:
        if not 0 <= offset <= offset + length <= self._plain.size:
            raise ValueError(
                f"{self._file} is shorter than its header says, so it is truncated or was left unfinished."
            )
        return self._files.read_bytes(0, offset, length)

    def _field(self, name: str, kind: int, arguments: bytes, cells: Array, allocations: Array) -> _Field:
        if kind in (_FLOAT, _INT):
            return _Field(kind, Feature(cells.dtype), cells.copy())
        spans = np.empty(len(cells), _SPAN)
        spans["pointer"], feature, raw_sizes = cells["pointer"], Feature(bytes), None
        if kind in (_BYTES, _JSON):
            spans["size"], feature = cells["size"], Feature(bytes) if kind == _BYTES else Feature(object, None)
        elif kind == _IMAGE:
            raw_sizes = np.column_stack([cells["width"], cells["height"]]) * (cells["mode"] == _RAW_IMAGE)[:, None]
            # A JPEG's length is only in the allocation table.
            found = np.append(allocations, np.array((0, -1, -1), _ALLOCATION))[
                allocations["pointer"].searchsorted(cells["pointer"])
            ]
            jpeg_sizes = np.where(found["pointer"] == cells["pointer"], found["size"], -1)
            spans["size"] = np.where(
                cells["mode"] == _RAW_IMAGE, 3 * raw_sizes.prod(axis=1, dtype=np.int64), jpeg_sizes
            )
        else:
            feature = self._array_feature(name, arguments)
            spans["size"] = math.prod(feature.shape) * feature.dtype.itemsize  # type: ignore[arg-type]
        return _Field(kind, feature, spans, raw_sizes)

    def _array_feature(self, name: str, arguments: bytes) -> Feature:
        *sizes, text_bytes = _ARRAY_ARGUMENTS.unpack_from(arguments)
        try:
            ((_, code),) = json.loads(arguments[_ARRAY_ARGUMENTS.size :][:text_bytes])
            dtype = np.dtype(code if isinstance(code, str) else object)
        except (ValueError, TypeError, SyntaxError, RecursionError):
            dtype = np.dtype(object)
        if dtype.kind not in "biufc" or not dtype.isnative:
            raise ValueError(f"{self._file}: the field {name!r} is not an array of plain numbers.")
        while sizes and not sizes[-1]:
            sizes.pop()
        if not is_within_limits(sizes, dtype.itemsize):
            raise ValueError(f"{self._file}: the field {name!r} has the shape {sizes}, above the limit of 2 GiB.")
        return Feature(dtype, tuple(sizes))

    def __str__(self) -> str:
        return f"read_beton({self._file.name})"

    def origin(self, record: int) -> Origin:
        return Origin(str(self), record, str(self._file))

    def cache_key(self) -> str:
        return f"{super().cache_key()} {tuple(self._file.stamp())}"

    def stamps(self, request: Request, columns: Sequence[str]) -> Array:
        return request.positions

    def _paged(self, columns: Sequence[str]) -> list[_Field]:
        return [self._fields[name] for name in columns if self._fields[name].kind not in (_FLOAT, _INT)]

    def cache_demand(self, columns: Sequence[str]) -> CacheDemand:
        return self._files.cache_demand if self._paged(columns) else CacheDemand()

    def _are_inside(self, spans: Array) -> Array:
        pointers, sizes = spans["pointer"], spans["size"]
        return (pointers >= 0) & (sizes >= 0) & (sizes <= MAX_FILE_BYTES) & (pointers <= self._plain.size - sizes)

    def start_downloads(self, request: Request, columns: Sequence[str], fits: bool) -> None:
        if not self._files.is_all_here and (fields := self._paged(columns)):
            spans = np.column_stack([field.values[request.positions] for field in fields]).ravel()
            spans = spans[self._are_inside(spans)]
            self._files.start_downloads(
                np.zeros(len(spans), np.int64), spans["pointer"], spans["size"], request.stopped, fits
            )

    def fetch(self, request: Request, columns: Sequence[str]) -> Columns:
        fetched = {}
        for name in columns:
            with blaming_column(name):
                fetched[name] = self._column(self._fields[name], request)
        return fetched

    def _column(self, field: _Field, request: Request) -> Column:
        ids = request.positions
        if field.kind in (_FLOAT, _INT):
            return take(field.values, ids, request.memory)
        spans = field.values[ids]
        if not (inside := self._are_inside(spans)).all():
            raise RowError(inside.argmin(), "its data is not inside the file, so the file is truncated or damaged")

        def read(into: Blobs) -> Blobs:
            return self._files.read(np.zeros_like(ids), spans["pointer"].copy(), into, request.stopped)

        if field.kind in (_ARRAY, _TENSOR):
            arrays = request.memory.column((len(ids), *field.feature.shape), field.feature.dtype)  # type: ignore[misc]
            read(Blobs.rows_of(arrays))
            return arrays
        if field.raw_sizes is None:
            contents = read(Blobs.empty(spans["size"].copy(), request.memory))
            return contents if field.kind == _BYTES else [_json(row, text) for row, text in enumerate(contents)]
        headers = Blobs.of(
            [_PPM % (width, height) if width else b"" for width, height in field.raw_sizes[ids].tolist()]
        )
        images = Blobs.empty(spans["size"] + headers.lengths, request.memory)
        _native.copy_blobs(headers.arrays, images.arrays)
        read(Blobs(images.buffer, images.starts + headers.lengths, spans["size"].copy()))
        return images


def _json(row: int, text: bytes) -> Any:
    try:
        return json.loads(text.rstrip(b"\0"))
    except (ValueError, RecursionError) as error:
        raise RowError(row, f"it is not valid JSON: {error}") from None
