"""Records in a file that other ranks and later runs share. A loader checks each one when it first meets it."""

import errno
import hashlib
import json
import os
import struct
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from headrace import _native
from headrace._core.blobs import Blobs
from headrace._core.errors import RowError
from headrace._core.memory import Array, Memory
from headrace._sample_cache.file import CacheFile, Writer
from headrace._sample_cache.records import HEADER, LENT_BYTES, Encoded, Field, Layout, checked_lengths, headers_at
from headrace._sample_cache.store import NOTHING_FOUND, Found, Store, rows_that_fit
from headrace._storage.cache import DISK_IS_FULL
from headrace._storage.privacy import SHARING_VARIABLE

_LAYOUT_FRAME = struct.Struct("<II")
_CHECKSUM_BYTES = HEADER["checksum"].itemsize
_OUT_OF_DESCRIPTORS = (errno.EMFILE, errno.ENFILE)
# By default a cache leaves room for checkpoints: this much, or on a small disk this share.
_SPARE_BYTES, _SPARE_SHARE = 10 * 10**9, 0.05


class DiskStore(Store):
    outlives_sources = True

    def __init__(
        self,
        records: int,
        max_bytes: int | None,
        folder: Path,
        key: Callable[[], str],
        code_digest: str,
        loader: str | None = None,
    ) -> None:
        """`code_digest` is empty for a chain without users' code. A loader's workers share its name, `loader`."""
        super().__init__(records, max_bytes)
        self._folder, self._key, self._code_digest = folder, key, code_digest
        self._loader = loader or os.urandom(8).hex()
        self._opened: dict[str, CacheFile | None] = {}
        self._own_layouts: dict[Layout, int] = {}
        self._writers: dict[int, str] = {}
        """The loader that wrote each layout, and so the records that point to it."""

    def __str__(self) -> str:
        return f"in {self._folder}"

    def __reduce__(self) -> tuple[Any, ...]:
        return DiskStore, (self._records, self._max_bytes, self._folder, self._key, self._code_digest, self._loader)

    def for_loader(self) -> Store:
        return DiskStore(self._records, self._max_bytes, self._folder, self._key, self._code_digest)

    @property
    def _file(self) -> CacheFile | None:
        if not self._opened:
            self._opened.setdefault("file", self._open())  # If threads race, all use the first one's.
        return self._opened["file"]

    def _open(self) -> CacheFile | None:
        try:
            return CacheFile(self._path(), self._records)
        except OSError as error:
            if error.errno in DISK_IS_FULL:
                self._stop_growing(f"cache() cannot write to {self._folder}: {error}.")
                return None
            message = f"cache() cannot use the folder {self._folder}: {error.strerror}"
            if isinstance(error, PermissionError):
                message += f". A cache is private to its user, unless it is made with {SHARING_VARIABLE}=1"
            raise OSError(error.errno, message) from None

    def _path(self) -> Path:
        """A file that is named by the key alone comes from a release without digests. Spot checks vouch for it."""
        key = self._key()
        by_key_alone, by_code_too = (self._folder / _file_name(text) for text in (key, key + self._code_digest))
        return by_key_alone if by_key_alone.exists() else by_code_too

    @property
    def _buffer(self) -> Array:
        assert self._file
        return self._file.buffer

    def lists(self, ids: Array) -> Array:
        with suppress(RowError):
            if self._file:
                return self._file.starts(ids) > 0
        return super().lists(ids)

    def find(self, ids: Array, stamps: Array, for_crops: bool) -> Found:
        found = NOTHING_FOUND
        if not (file := self._file):
            return found
        with suppress(OSError, RowError):  # What cannot be read is computed.
            starts = file.starts(ids)
            listed = np.flatnonzero(starts)
            if not len(listed):
                return found
            ids, starts = ids[listed], starts[listed]
            file.catch_up(int(starts.max()))
            is_sound = self._check(file, file.buffer, starts, stamps[listed], for_crops)
            found = Found(listed[is_sound], starts[is_sound], self._other_writers(starts[is_sound]))
            if not is_sound.all():
                with file.writing() as writer:
                    if len(unsound := np.unique(ids[~is_sound & (file.starts(ids) == starts)])):
                        writer.strike_out(unsound)
        return found

    def _other_writers(self, starts: Array) -> dict[str, Array]:
        if not len(starts):
            return {}
        layouts = headers_at(self._buffer, starts)["layout"]
        places: dict[str, list[int]] = {}
        for at in set(layouts.tolist()):
            places.setdefault(self._writers[at], []).append(at)
        places.pop(self._loader, None)
        return {writer: np.flatnonzero(np.isin(layouts, each)) for writer, each in places.items()}

    def _check(self, file: CacheFile, buffer: Array, starts: Array, stamps: Array, for_crops: bool) -> Array:
        is_sound = np.zeros(len(starts), bool)
        inside = np.flatnonzero((starts >= file.first_start) & (starts <= len(buffer) - HEADER.itemsize))
        headers = headers_at(buffer, starts[inside])
        is_current = headers["stamp"] == stamps[inside].astype(np.uint32)
        for at in set(headers["layout"][is_current].tolist()):
            if layout := self._layout_at(file, buffer, at):
                chosen = is_current & (headers["layout"] == at)
                rows = inside[chosen]
                lengths = checked_lengths(buffer, starts[rows], layout)
                # A crop reads just its rows of a large image, as long as the seal vouches for them.
                is_trusted = (lengths >= LENT_BYTES) & for_crops
                if is_trusted.any():
                    is_trusted &= starts[rows] >= file.sealed_from()
                checksums = _checksums(Blobs(buffer, starts[rows], np.where(is_trusted, 0, lengths)))
                is_sound[rows] = (lengths > 0) & (is_trusted | (checksums == headers["checksum"][chosen]))
        return is_sound

    def _layout_at(self, file: CacheFile, buffer: Array, at: int) -> Layout | None:
        if at not in self._layouts and file.first_start <= at <= len(buffer) - _LAYOUT_FRAME.size:
            checksum, length = _LAYOUT_FRAME.unpack_from(buffer.data, at)
            text = buffer[at + _LAYOUT_FRAME.size :][:length].data
            if length and zlib.crc32(text) == checksum:
                described = json.loads(bytes(text))
                self._writers[at] = described.get("loader", str(at))
                self._layouts[at] = tuple(Field(*field) for field in described["fields"])
        return self._layouts.get(at)

    def _add(self, ids: Array, stamps: Array, encoded: Encoded, rows: Array, memory: Memory) -> None:
        if not (file := self._file):
            return
        try:
            with file.writing() as writer:
                rows = rows[file.starts(ids[rows]) == 0]  # Another rank may have been first.
                if len(rows):
                    self._append(file, writer, ids, stamps, encoded, rows, memory)
        except FileNotFoundError:
            self.successor = self.successor or self.for_loader()
        except (OSError, RowError) as error:
            if getattr(error, "errno", None) not in _OUT_OF_DESCRIPTORS:  # That may pass.
                self._stop_growing(f"cache() cannot add to {file.path}: {getattr(error, 'cause', error)}.")

    def _append(
        self, file: CacheFile, writer: Writer, ids: Array, stamps: Array, encoded: Encoded, rows: Array, memory: Memory
    ) -> None:
        description = b"" if encoded.layout in self._own_layouts else _framed(encoded.layout, file, self._loader)
        fitting = rows_that_fit(encoded.lengths[rows], self._room(writer) - len(description))
        if fitting < len(rows):
            warning = f"cache() stops at {writer.size / 1e9:.2f} GB in {self._folder}, to leave the disk some room."
            self._stop_growing(f"{warning} To keep more, pass max_bytes." if self._max_bytes is None else None)
        if not fitting:
            return
        if description:
            self._own_layouts[encoded.layout] = writer.append(np.frombuffer(description, np.uint8))
        rows = rows[:fitting]
        records = Blobs.empty(encoded.lengths[rows], memory)
        encoded.write(rows, self._own_layouts[encoded.layout], stamps[rows].astype(np.uint32), records)
        checksums = Blobs.rows_of(_checksums(records))
        _native.copy_blobs(checksums.arrays, (records.buffer, records.starts, checksums.lengths))
        writer.enter(ids[rows], writer.append(records.buffer) + records.starts)

    def _room(self, writer: Writer) -> int:
        if self._max_bytes is not None:
            return self._max_bytes - writer.size
        free, total = writer.disk_bytes()
        return int(free - min(_SPARE_BYTES, _SPARE_SHARE * total))


def _checksums(records: Blobs) -> Array:
    lengths = np.maximum(records.lengths - _CHECKSUM_BYTES, 0)
    return _native.checksums((records.buffer, records.starts + _CHECKSUM_BYTES, lengths))


def _file_name(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:32] + ".samples-v1"


def _framed(layout: Layout, file: CacheFile, loader: str) -> bytes:
    # The format requires a `writer`. An empty boot makes a reader that goes by it verify every record.
    described = {"fields": layout, "writer": ["", *file.identity], "loader": loader}
    text = json.dumps(described, separators=(",", ":")).encode()
    return _LAYOUT_FRAME.pack(zlib.crc32(text), len(text)) + text
