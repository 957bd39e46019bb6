"""IDX, the format of MNIST: a big-endian header, then one array."""

import gzip
import math
import os
import struct
import zlib
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from headrace._blobs import Blobs
from headrace._columns import Columns
from headrace._errors import Origin, blaming_column
from headrace._memory import Array
from headrace._order.request import Request, request_for
from headrace._progress import Progress
from headrace._schema import Feature
from headrace._sources.sampling import digest, spread
from headrace._sources.source import BuiltInSource
from headrace._storage import cache
from headrace._storage.compression import DamagedStream, inflate
from headrace._storage.local import LocalFiles, current_version
from headrace._storage.paths import PathLike, absolute

_DTYPES = {0x08: ">u1", 0x09: ">i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_MAX_RANK = 32
_FINGERPRINTED_ROWS = 256


class _Header(NamedTuple):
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


class IdxSource(BuiltInSource):
    def __init__(self, paths: Mapping[str, PathLike]) -> None:
        if not isinstance(paths, Mapping) or not paths:
            raise TypeError("read_idx takes a mapping of column names to files, such as {'image': path}.")
        self._paths = {name: absolute(path) for name, path in paths.items()}
        opened = {name: _open(path) for name, path in self._paths.items()}
        self._headers = {name: header for name, (header, _) in opened.items()}
        lengths = {self._paths[name]: header.shape[0] for name, header in self._headers.items()}
        if len(set(lengths.values())) > 1:
            raise ValueError(f"The IDX files hold different numbers of records: {lengths}.")
        self.length = lengths.popitem()[1]
        self.schema = {name: Feature(header.dtype, header.shape[1:]) for name, header in self._headers.items()}
        self._files = {name: LocalFiles([current_version(plain)], self.length) for name, (_, plain) in opened.items()}

    @cached_property
    def fingerprint(self) -> str:  # type: ignore[override]
        request = request_for(spread(self.length, _FINGERPRINTED_ROWS))
        return digest(row for name in sorted(self.schema) for row in self._fetch_column(name, request))

    def __str__(self) -> str:
        return f"read_idx({', '.join(map(os.path.basename, self._paths.values()))})"

    def _origin(self, record: int) -> Origin:
        return Origin(str(self), record, " and ".join(self._paths.values()))

    def _fetch(self, request: Request, columns: Sequence[str]) -> Columns:
        return {name: self._fetch_column(name, request) for name in columns}

    def _fetch_column(self, name: str, request: Request) -> Array:
        header, ids = self._headers[name], request.positions
        column = request.memory.column((len(ids), *header.shape[1:]), self.schema[name].dtype)
        if column.size:
            offsets = header.data_start + ids * header.row_bytes
            with blaming_column(name):
                self._files[name].read(np.zeros_like(ids), offsets, Blobs.rows_of(column))
        return column if column.itemsize == 1 else column.byteswap(inplace=True)


def _open(path: str) -> tuple[_Header, str]:
    """Returns the header, and a file with the same content that is not compressed."""
    with open(path, "rb") as file:
        compressed = file.read(2) == b"\x1f\x8b"
    try:
        with gzip.open(path) if compressed else open(path, "rb") as content:
            header = _read_header(path, content.read)
        plain = _inflated(path, header) if compressed else path
    except (DamagedStream, EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"{path}: {error}") from None
    _require_size(path, header, os.path.getsize(plain))
    return header, plain


def _read_header(path: str, read: Callable[[int], bytes]) -> _Header:
    magic = read(4)
    if len(magic) < 4 or magic[:2] != b"\0\0" or magic[2] not in _DTYPES or not 1 <= magic[3] <= _MAX_RANK:
        raise ValueError(f"{path} is not an IDX file: it starts with {magic!r}.")
    sizes = read(4 * magic[3])
    if len(sizes) < 4 * magic[3]:
        raise ValueError(f"{path} ends inside its IDX header.")
    return _Header(np.dtype(_DTYPES[magic[2]]), struct.unpack(f">{magic[3]}I", sizes))


def _require_size(path: str, header: _Header, size: int) -> None:
    if size != header.file_bytes:
        raise ValueError(
            f"{path}: the header describes {header.dtype.name} of shape {header.shape}, which takes "
            f"{header.file_bytes:,} bytes, but the file holds {'more' if size > header.file_bytes else 'fewer'}."
        )


def _inflated(path: str, header: _Header) -> str:
    entry, stamp = cache.entry_for(path, "idx-v1"), cache.stamp_of(path)
    plain = entry.with_suffix(f".{'-'.join(map(str, stamp))}.inflated")

    def is_ready() -> bool:
        return plain.exists() and plain.stat().st_size == header.file_bytes

    if is_ready():
        return str(plain)
    try:
        with cache.building(entry), Progress("Inflating", stamp.size) as progress:
            if not is_ready():
                for outdated in entry.parent.glob(f"{entry.name}.*.inflated*"):
                    outdated.unlink()
                with cache.written_whole(plain) as file:
                    for piece in inflate(path, progress.advance):
                        file.write(piece)
                        if file.tell() > header.file_bytes:
                            break
                    _require_size(path, header, file.tell())
    except OSError as error:
        raise OSError(cache.cache_failure(path, error)) from error
    return str(plain)
