"""Reading one file from start to end, or as a file object, and inflating it into the cache."""

import errno
import io
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

import numpy as np

from headrace._storage.bounded import BoundedCache, CacheTooSmall
from headrace._storage.cache import Stamp, cache_failure
from headrace._storage.compression import inflate
from headrace._storage.extents import whole_entry
from headrace._storage.file import File
from headrace._storage.files import Files

_HEAD_BYTES, _BUFFER_BYTES = 512, 2**20
_SMALL_READS_BYTES = 2**18
_AHEAD_BYTES = 64 * 2**20
_INFLATED_AT_ONCE = 8


class Reader(io.RawIOBase):
    """A seekable view of one of some files. It keeps `ahead` bytes coming past what it has read."""

    def __init__(self, files: Files, number: int, size: int, ahead: int = 0) -> None:
        self._files, self._number, self._size, self._ahead = files, number, size, ahead
        self._position = self._foreseen = 0
        self._stopped = threading.Event()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return self._position

    def readinto(self, buffer: Any) -> int:
        count = max(0, min(len(buffer), self._size - self._position))
        if self._ahead and count and self._foreseen < min(self._position + count + self._ahead // 2, self._size):
            self._foreseen = min(self._position + count + self._ahead, self._size)
            span = np.array([[self._number], [self._position], [self._foreseen - self._position]])
            self._files.start_downloads(span[0], span[1], span[2], self._stopped, fits=True)
        self._files.read_into(self._number, self._position, np.frombuffer(buffer, np.uint8, count), self._stopped)
        self._position += count
        return count

    def close(self) -> None:
        self._stopped.set()
        super().close()


class _LocalReader(io.FileIO):
    """A file that is cut between two records would otherwise seem to end there."""

    def __init__(self, file: File) -> None:
        super().__init__(file.path)
        self._file = file

    def readinto(self, buffer: Any) -> int:
        if not (count := super().readinto(buffer)):
            self._require_whole()
        return count or 0

    def readall(self) -> bytes:
        rest = super().readall()
        self._require_whole()
        return rest

    def _require_whole(self) -> None:
        if os.fstat(self.fileno()).st_size < self._file.size:
            raise OSError(errno.ESTALE, f"{self._file} was truncated after the dataset was made")


@contextmanager
def opened(file: File, readers: int = 1) -> Iterator[BinaryIO]:
    """For reading all of it in order. `readers` is how many files are being read that way at once."""
    if file.held is not None:
        yield io.BytesIO(file.held)
        return
    if file.is_in_place:
        with io.BufferedReader(_LocalReader(file)) as local:
            yield local
        return
    ahead = min(_AHEAD_BYTES, BoundedCache().limit() // (4 * readers))
    with io.BufferedReader(
        Reader(Files([file], 0), 0, file.size, ahead), min(_SMALL_READS_BYTES, ahead // 2 + 1)
    ) as cached:
        yield cached


def pieces_of(content: BinaryIO) -> Iterator[bytes]:
    """From its start."""
    content.seek(0)
    while piece := content.read(_BUFFER_BYTES):
        yield piece


def head_of(file: File) -> bytes:
    """Enough to tell its format."""
    if file.held is not None:
        return file.held[:_HEAD_BYTES]
    return Files([file], 0, exact=True).read_bytes(0, 0, min(file.size, _HEAD_BYTES)).tobytes()


def inflated_head_of(file: File) -> bytes:
    head = b""
    with opened(file) as content:
        for piece in inflate(content):
            if len(head := head + piece[:_HEAD_BYTES]) >= _HEAD_BYTES:
                break
    return head


def content_of(file: File) -> bytes:
    with opened(file) as content:
        return content.read(file.size)


def inflated_version(file: File) -> File:
    """Of an unknown size. A local file's whole stamp is its version, as its copy outlives the dataset."""
    return File(file.path, 0, file.version if file.remote else " ".join(map(str, file.stamp())), file.remote, file)


def _but_for_permissions(plain: File) -> Stamp:
    return Stamp(*map(int, plain.version.split()))._replace(changed_ns=0)


def inflate_into_cache(
    packed: File,
    plain: File,
    size: int | None,
    advance: Callable[[int], None],
    watch: Callable[[bytes], object] | None = None,
) -> File:
    """Returns `plain` with its size. `watch` sees each piece, if there is inflating to do, and may raise.

    A source passes `watch` when it opens the file. That replaces the copies of its earlier versions.
    """

    def fill(write: Callable[[Any], None]) -> None:
        if not packed.remote and _but_for_permissions(inflated_version(packed)) != _but_for_permissions(plain):
            raise OSError(errno.ESTALE, f"{packed} changed after the dataset was made; make the dataset again")
        if watch:
            cache.remove_other_versions(entry)
        with opened(packed, _INFLATED_AT_ONCE) as content:
            pieces = plain.unpack(content, plain.size) if plain.unpack else inflate(content, advance)
            for piece in pieces:
                if watch:
                    watch(piece)
                write(piece)
                written.append(len(piece))

    cache, written = BoundedCache(), list[int]()
    entry = whole_entry(cache, plain)
    try:
        cache.make(entry, size, fill, for_local_files=not packed.remote, reserves=watch is None)
    except CacheTooSmall:
        raise CacheTooSmall(f"The inflated content of {packed}", cache.limit(not packed.remote)) from None
    except OSError as error:
        if str(packed) in str(error):
            raise
        raise OSError(error.errno, cache_failure(str(packed), error)) from error
    return plain._replace(size=sum(written) if written else os.path.getsize(entry))
