"""IDX, the format of MNIST: a big-endian header, then one array."""

import math
import struct
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, reduce
from typing import Any, NamedTuple

import numpy as np

from headrace._core.blobs import Blobs
from headrace._core.columns import Columns
from headrace._core.errors import Origin, blaming_column
from headrace._core.memory import Array
from headrace._core.progress import Progress
from headrace._core.schema import Feature
from headrace._order.request import Request, request_for
from headrace._sources.inflating import inflated_copy, size_up_to
from headrace._sources.sampling import digest, spread
from headrace._sources.shapes import MAX_RANK, is_within_limits
from headrace._sources.source import IndexedSource
from headrace._storage.compression import DamagedStream, looks_compressed
from headrace._storage.demand import CacheDemand
from headrace._storage.file import File
from headrace._storage.files import Files
from headrace._storage.finding import Storage, located
from headrace._storage.paths import PathLike
from headrace._storage.sequential import head_of, inflated_head_of

_DTYPES = {0x08: ">u1", 0x09: ">i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_FINGERPRINTED_ROWS = 256


class Header(NamedTuple):
    dtype: np.dtype[Any]
    shape: tuple[int, ...]

    @property
    def data_start(self) -> int:
        return 4 + 4 * len(self.shape)

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * self.dtype.itemsize

    @property
    def file_bytes(self) -> int:
        return self.data_start + self.shape[0] * self.row_bytes


class IdxSource(IndexedSource):
    def __init__(self, paths: Mapping[str, PathLike], storage: Storage) -> None:
        if not isinstance(paths, Mapping) or not paths:
            raise TypeError("read_idx takes a mapping of column names to files, such as {'image': path}.")
        self._given = dict(zip(paths, storage.files([*map(located, paths.values())]), strict=True))
        opened = {name: _open(file) for name, file in self._given.items()}
        self._headers = {name: header for name, (header, _) in opened.items()}
        lengths = {str(self._given[name]): header.shape[0] for name, header in self._headers.items()}
        if len(set(lengths.values())) > 1:
            raise ValueError(f"The IDX files hold different numbers of records: {lengths}.")
        self.length = lengths.popitem()[1]
        self.schema = {name: Feature(header.dtype, header.shape[1:]) for name, header in self._headers.items()}
        self._files = {name: Files([plain], self.length) for name, (_, plain) in opened.items()}

    @cached_property
    def fingerprint(self) -> str:  # type: ignore[override]
        request = request_for(spread(self.length, _FINGERPRINTED_ROWS))
        return digest(row for name in sorted(self.schema) for row in self._fetch_column(name, request))

    def __str__(self) -> str:
        return f"read_idx({', '.join(file.name for file in self._given.values())})"

    def origin(self, record: int) -> Origin:
        return Origin(str(self), record, " and ".join(map(str, self._given.values())))

    def cache_demand(self, columns: Sequence[str]) -> CacheDemand:
        return reduce(CacheDemand.plus, (self._files[name].cache_demand for name in columns), CacheDemand())

    def start_downloads(self, request: Request, columns: Sequence[str], fits: bool) -> None:
        for name in columns:
            header, ids = self._headers[name], request.positions
            offsets, lengths = header.data_start + ids * header.row_bytes, np.full(len(ids), header.row_bytes)
            self._files[name].start_downloads(np.zeros_like(ids), offsets, lengths, request.stopped, fits)

    def fetch(self, request: Request, columns: Sequence[str]) -> Columns:
        return {name: self._fetch_column(name, request) for name in columns}

    def _fetch_column(self, name: str, request: Request) -> Array:
        header, ids = self._headers[name], request.positions
        column = request.memory.column((len(ids), *header.shape[1:]), self.schema[name].dtype)
        if column.size:
            offsets = header.data_start + ids * header.row_bytes
            with blaming_column(name):
                self._files[name].read(np.zeros_like(ids), offsets, Blobs.rows_of(column), request.stopped)
        return column if column.itemsize == 1 else column.byteswap(inplace=True)


def _open(file: File) -> tuple[Header, File]:
    """Returns the header, and a file with the same content that is not compressed."""
    try:
        compressed = looks_compressed(head := head_of(file))
        header = header_of(file, inflated_head_of(file) if compressed else head)
        plain = _inflated(file, header) if compressed else file
    except DamagedStream as error:
        raise ValueError(f"{file}: {error}") from None
    _require_size(file, header, plain.size)
    if not is_within_limits(header.shape[1:], header.dtype.itemsize):
        raise ValueError(f"{file}: a record of shape {header.shape[1:]} is above the limit of 2 GiB.")
    return header, plain


def header_of(file: File, head: bytes) -> Header:
    if len(head) < 4 or head[:2] != b"\0\0" or head[2] not in _DTYPES or not 1 <= head[3] <= MAX_RANK:
        raise ValueError(f"{file} is not an IDX file: it starts with {head[:4]!r}.")
    if len(head) < 4 + 4 * head[3]:
        raise ValueError(f"{file} ends inside its IDX header.")
    return Header(np.dtype(_DTYPES[head[2]]), struct.unpack_from(f">{head[3]}I", head, 4))


def _require_size(file: File, header: Header, size: int) -> None:
    if size != header.file_bytes:
        raise ValueError(
            f"{file}: the header describes {header.dtype.name} of shape {header.shape}, which takes "
            f"{header.file_bytes:,} bytes, but the file holds {'more' if size > header.file_bytes else 'fewer'}."
        )


def _inflated(file: File, header: Header) -> File:
    size = 0

    def refuse_excess(piece: bytes) -> None:
        nonlocal size
        if (size := size + len(piece)) > header.file_bytes:
            _require_size(file, header, size)

    def check(pieces: Iterator[bytes]) -> None:
        _require_size(file, header, size_up_to(header.file_bytes, pieces))

    with Progress("Inflating", file.size) as progress:
        return inflated_copy(file, progress.advance, refuse_excess, check, header.file_bytes)
