"""Where each record of a TFRecord file ends. Built on first use, and kept in the cache folder."""

import os
import struct
import warnings
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from headrace import _native
from headrace._errors import Origin, RowError
from headrace._machine import available_cpus
from headrace._memory import Array
from headrace._progress import Progress
from headrace._storage import cache
from headrace._storage.compression import DamagedStream, inflate, looks_compressed
from headrace._storage.local import FileVersion, current_version

_HEADER_BYTES = 12
# The layout is given in docs/formats.md.
_MAGIC = b"HRINDEX\x01"
_FIELDS = struct.Struct("<qqqqQq")
_SCAN_STEP_BYTES = 64 * 2**20


class Index(NamedTuple):
    stamp: cache.Stamp
    digest: int
    """Of all the records' checksums, so it identifies the content, compressed or not."""
    compressed: bool
    ends: Array

    def encode(self) -> bytes:
        body = _FIELDS.pack(*self.stamp, self.digest, self.compressed) + self.ends.tobytes()
        return _MAGIC + zlib.crc32(body).to_bytes(8, "little") + body

    @classmethod
    def decode(cls, stored: bytes) -> "Index | None":
        """None if the bytes are damaged, or of another version."""
        body = memoryview(stored)[16:]
        if len(body) < _FIELDS.size or stored[:16] != _MAGIC + zlib.crc32(body).to_bytes(8, "little"):
            return None
        *stamp, digest, compressed = _FIELDS.unpack_from(body)
        return cls(cache.Stamp(*stamp), digest, bool(compressed), np.frombuffer(body[_FIELDS.size :], np.int64))

    @property
    def size(self) -> int:
        return int(self.ends[-1]) if len(self.ends) else 0


class Shard(NamedTuple):
    records: Index
    plain: FileVersion
    """The file itself, or its inflated copy."""


def open_shards(paths: Sequence[str]) -> list[Shard]:
    shards = {path: _load(path) for path in paths}
    if missing := [path for path, shard in shards.items() if shard is None]:
        from concurrent.futures import ThreadPoolExecutor

        total = sum(map(os.path.getsize, missing))
        # The bar is closed first, which stops the threads that the pool then waits for.
        with ThreadPoolExecutor(available_cpus()) as pool, Progress("Indexing", total) as progress:
            shards.update(zip(missing, pool.map(lambda path: _build(path, progress.advance), missing), strict=True))
    return [shard for path in paths if (shard := shards[path])]


def _entry(path: str) -> Path:
    return cache.entry_for(path, "tfrecord-v1")


def _load(path: str) -> Shard | None:
    stamp, entry = cache.stamp_of(path), _entry(path)
    try:
        index = Index.decode(entry.with_suffix(".index").read_bytes())
        if index is None or index.stamp != stamp:
            return None
        shard = _shard(path, index)
    except OSError:
        return None
    return shard if shard.plain.size == index.size else None


def _shard(path: str, index: Index) -> Shard:
    if index.compressed:
        return Shard(index, current_version(str(_entry(path).with_suffix(".inflated"))))
    return Shard(index, FileVersion(path, index.stamp.size, index.stamp.modified_ns))


def _build(path: str, advance: Callable[[int], None]) -> Shard:
    advance(0)
    entry, stamp, compressed = _entry(path), cache.stamp_of(path), _is_compressed(path)
    try:
        with cache.building(entry):
            if shard := _load(path):  # Another rank was first.
                return shard
            index = (_reinflate if compressed else _scan)(path, stamp, advance)
            with cache.written_whole(entry.with_suffix(".index")) as file:
                file.write(index.encode())
    except OSError as error:
        if compressed:
            raise OSError(cache.cache_failure(path, error)) from error
        index = _scan(path, stamp, advance)
        warnings.warn(cache.cache_failure("an index", OSError(error.strerror)), stacklevel=1)
    return _shard(path, index)


def _is_compressed(path: str) -> bool:
    with open(path, "rb") as file:
        head = file.read(_HEADER_BYTES)
    # A length can begin like a compressed stream, so the checksum is asked first.
    is_header = _native.masked_crc32c(head[:8]).to_bytes(4, "little") == head[8:]
    return not is_header and looks_compressed(head)


def _scan(path: str, stamp: cache.Stamp, advance: Callable[[int], None]) -> Index:
    scanner = _Scanner(path)
    for pause in range(0, stamp.size, _SCAN_STEP_BYTES):
        scanner.follow(path, pause + _SCAN_STEP_BYTES, stamp.size)
        advance(min(_SCAN_STEP_BYTES, stamp.size - pause))
    return Index(stamp, scanner.digest, False, scanner.finish(stamp.size))


def _reinflate(path: str, stamp: cache.Stamp, advance: Callable[[int], None]) -> Index:
    """If only the stamp changed, as after chmod, the copy keeps its time, so that running jobs still accept it."""
    stored, inflated = _entry(path).with_suffix(".index"), _entry(path).with_suffix(".inflated")
    earlier = Index.decode(stored.read_bytes()) if stored.exists() and inflated.exists() else None
    modified_ns = inflated.stat().st_mtime_ns if earlier else 0
    stored.unlink(missing_ok=True)
    index = _inflate_and_scan(path, stamp, advance)
    if earlier and earlier.digest == index.digest:
        os.utime(inflated, ns=(modified_ns, modified_ns))
    return index


def _inflate_and_scan(path: str, stamp: cache.Stamp, advance: Callable[[int], None]) -> Index:
    scanner = _Scanner(path)
    with cache.written_whole(_entry(path).with_suffix(".inflated")) as file:
        try:
            for piece in inflate(path, advance):
                file.write(piece)
                file.flush()
                scanner.follow(file.name, file.tell(), file.tell())  # As it grows, so that rubbish stops it.
        except DamagedStream as error:
            raise scanner.error(str(error)) from None
        return Index(stamp, scanner.digest, True, scanner.finish(file.tell()))


class _Scanner:
    def __init__(self, path: str) -> None:
        self._path = path
        self._ends = [np.empty(0, np.int64)]
        self._offset = self.digest = 0

    def follow(self, plain: str, pause: int, size: int) -> None:
        ends, self.digest, fault = _native.scan_records(os.fsencode(plain), self._offset, pause, size, self.digest)
        if len(ends):
            self._ends.append(ends)
            self._offset = int(ends[-1])
        if fault:
            raise self.error(f"{fault}, so the file is damaged{'' if self._offset else ' or not a TFRecord'}")

    def finish(self, size: int) -> Array:
        if self._offset != size:
            raise self.error("the file ends inside this record, so it is truncated or not a TFRecord")
        return np.concatenate(self._ends)

    def error(self, cause: str) -> Exception:
        origin = Origin("read_tfrecord", sum(map(len, self._ends)), self._path, self._offset)
        return RowError(0, cause).naming([origin])
