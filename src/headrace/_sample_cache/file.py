"""The file of a cache on disk: a header, a table of where each record starts, and whatever was appended.

Writers hold a lock, append, and only then enter their records in the table. So a writer that is killed, or finds
the disk full, leaves at most some bytes that nothing points to. Nothing that the table points to is ever changed.
"""

import errno
import fcntl
import mmap
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from headrace import _native
from headrace._core.blobs import Blobs, bytes_of
from headrace._core.memory import Array
from headrace._storage import privacy, seals
from headrace._storage.cache import building, written_whole

_MAGIC = b"HRCACHE\x01"
_HEADER = struct.Struct("<8sqqq")
_LEAST_SIZE_AT, _OUTDATED_AT = 16, 24
_ENTRY_BYTES = 8
# Replaced records keep their room, so a file is started afresh once they are this share of it.
_OUTDATED_SHARE = 0.6


class CacheFile:
    def __init__(self, path: Path, records: int) -> None:
        self.path, self._records = path, records
        self.first_start = _HEADER.size + _ENTRY_BYTES * records
        if not self._open() or (self._is_wasteful() and os.access(path.parent, os.W_OK)):
            with building(path):
                if not self._open() or self._is_wasteful():
                    self._create()
                    self._open()

    def _open(self) -> bool:
        """Whether there is such a file, and it was not cut short."""
        try:
            privacy.close_to_others(self.path)
            status = self.path.stat()
            self.identity = status.st_dev, status.st_ino
            with self._locked(os.O_RDONLY) as descriptor:
                if status.st_size < self.first_start:
                    return False
                magic, records, least_size, self._outdated = _HEADER.unpack(os.pread(descriptor, _HEADER.size, 0))
                self.buffer = _mapped(descriptor)
        except FileNotFoundError:
            return False
        return (magic, records) == (_MAGIC, self._records) and len(self.buffer) >= least_size

    def _is_wasteful(self) -> bool:
        table = self.buffer[_HEADER.size : self.first_start].view(np.int64)
        return self._outdated > 0 and self._outdated > _OUTDATED_SHARE * (np.count_nonzero(table) + self._outdated)

    def _create(self) -> None:
        """Whoever has an older file open goes on reading that one."""
        with written_whole(self.path, is_cache=True) as file:
            file.write(_HEADER.pack(_MAGIC, self._records, self.first_start, 0))
            file.truncate(self.first_start)

    def catch_up(self, start: int) -> None:
        """Maps the file again, unless the record at `start` is within the mapping. Earlier views stay valid."""
        if start >= len(self.buffer):
            # No writer is at work meanwhile, so a mapping never ends inside a record, and never shrinks.
            with self._locked(os.O_RDONLY) as descriptor:
                if os.fstat(descriptor).st_size > len(self.buffer):
                    self.buffer = _mapped(descriptor)

    def starts(self, ids: Array) -> Array:
        starts = np.empty(len(ids), np.int64)
        _native.gather_rows(self.buffer[_HEADER.size : self.first_start], ids, bytes_of(starts))
        return starts

    @contextmanager
    def writing(self) -> Iterator["Writer"]:
        with self._locked(os.O_RDWR) as descriptor:
            sealed_from = self._sealed_from(os.fstat(descriptor))
            yield Writer(descriptor)
            seals.backdate(descriptor)
            with suppress(OSError):  # Without a seal, every record is verified.
                seals.seal(self.path, os.fstat(descriptor), sealed_from)

    def sealed_from(self) -> int:
        """The records that start here or later are known to be as they were written."""
        with self._locked(os.O_RDONLY) as descriptor:
            return self._sealed_from(os.fstat(descriptor))

    def _sealed_from(self, status: os.stat_result) -> int:
        with suppress(OSError):
            if (seal := seals.seal_of(self.path)) and seal.holds_for(status):
                return seal.note
        return status.st_size

    @contextmanager
    def _locked(self, flags: int) -> Iterator[int]:
        """Keeps out the writers of other threads and processes. The system frees the lock of one that is killed."""
        descriptor = os.open(self.path, flags)
        try:
            status = os.fstat(descriptor)
            if (status.st_dev, status.st_ino) != self.identity:
                raise FileNotFoundError(errno.ENOENT, "it was replaced while in use")
            fcntl.flock(descriptor, fcntl.LOCK_SH if flags == os.O_RDONLY else fcntl.LOCK_EX)
            yield descriptor
        finally:
            fcntl.flock(descriptor, fcntl.LOCK_UN)  # Closing would not do: a mapping or a fork may share the lock.
            os.close(descriptor)


def _mapped(descriptor: int) -> Array:
    return np.frombuffer(mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ), np.uint8)


class Writer:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self.size = os.fstat(descriptor).st_size
        if self.size < self._number_at(_LEAST_SIZE_AT):  # Appending would give a cut record another's bytes.
            raise OSError("it was cut short while in use")

    def _number_at(self, offset: int) -> int:
        return int.from_bytes(os.pread(self._descriptor, 8, offset), "little")

    def _set_number_at(self, offset: int, number: int) -> None:
        os.pwrite(self._descriptor, number.to_bytes(8, "little"), offset)

    def disk_bytes(self) -> tuple[int, int]:
        """Free, and in all."""
        disk = os.fstatvfs(self._descriptor)
        return disk.f_bavail * disk.f_frsize, disk.f_blocks * disk.f_frsize

    def append(self, data: Array) -> int:
        start = self.size
        try:
            _native.write_ranges(self._descriptor, np.array([start]), Blobs.rows_of(data[None]).arrays)
        except OSError:
            os.ftruncate(self._descriptor, start)
            raise
        self.size += len(data)
        self._set_number_at(_LEAST_SIZE_AT, self.size)
        return start

    def enter(self, ids: Array, starts: Array) -> None:
        _native.write_ranges(self._descriptor, _HEADER.size + _ENTRY_BYTES * ids, Blobs.rows_of(starts).arrays)

    def strike_out(self, ids: Array) -> None:
        self.enter(ids, np.zeros_like(ids))
        self._set_number_at(_OUTDATED_AT, self._number_at(_OUTDATED_AT) + len(ids))
