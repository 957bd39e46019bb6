"""Opens an HDF5 file, on a disk or in a store."""

import errno
import io
import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import numpy as np

from headrace._core.blobs import Blobs
from headrace._core.errors import RowError
from headrace._storage.file import File, local_file
from headrace._storage.files import Files

Result = TypeVar("Result")

_PAGE_BYTES = 2**16
_MOST_PAGES_AHEAD = 64
# An ordinary read lacks a few pages: the file's head, some of an index, and a chunk.
_MISSES_TO_DOUBLE = 4


def open_local(file: File, locking: bool | str | None = None) -> Any:
    import h5py

    if local_file(file.path) != file:
        raise OSError(errno.ESTALE, f"{file} changed after the dataset was made; make the dataset again")
    return h5py.File(file.path, "r", locking=locking)


def with_open_file(file: File, files: Files, action: Callable[[Any], Result]) -> Result:
    """Calls `action` with h5py's file. `files` holds only `file`.

    h5py keeps a global lock while it reads, which the collector of any thread needs to free an object of h5py. To wait
    for a download there could thus hang. So a read that lacks bytes fails, and is repeated once they have come.
    """
    import h5py

    if file.is_in_place:
        with open_local(file) as owner:
            return action(owner)
    content = _HeldPages(file, files)
    while True:
        try:
            with h5py.File(content, "r") as owner:
                result = action(owner)
        except Exception:
            if content.lacking is None:
                raise
        if content.lacking is None:
            return result
        content.fetch_lacking()


class _HeldPages(io.RawIOBase):
    """A file object that never waits."""

    def __init__(self, file: File, files: Files) -> None:
        self._size = file.size
        self._files = files
        self._position = 0
        self._pages: dict[int, memoryview] = {}
        self._misses = 0
        self.lacking: range | None = None
        """The pages of the first read that failed."""

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        count = max(0, min(len(buffer), self._size - self._position))
        into = np.frombuffer(buffer, np.uint8, count)
        if count and not self._read_from_cache(into):
            self._read_from_pages(into)
        self._position += count
        return count

    def _read_from_cache(self, into: Any) -> bool:
        """False unless the whole file is there."""
        if at_hand := self._files.at_hand:
            with suppress(RowError):
                at_hand.read(np.array([0]), np.array([self._position]), Blobs.end_to_end(into, np.array([len(into)])))
                return True
        return False

    def _read_from_pages(self, into: Any) -> None:
        first, skipped = divmod(self._position, _PAGE_BYTES)
        needed = range(first, (self._position + len(into) - 1) // _PAGE_BYTES + 1)
        if any(page not in self._pages for page in needed):
            self.lacking = self.lacking or needed
            raise OSError("these bytes are not downloaded yet")
        joined = b"".join(self._pages[page] for page in needed)
        into[:] = np.frombuffer(joined, np.uint8, len(into), skipped)

    def fetch_lacking(self) -> None:
        """Each repeat costs all that was read before it, so after many misses it fetches further ahead."""
        assert self.lacking is not None
        pages_ahead = min(2 ** (self._misses // _MISSES_TO_DOUBLE) - 1, _MOST_PAGES_AHEAD)
        start = self.lacking.start * _PAGE_BYTES
        end = min((self.lacking.stop + pages_ahead) * _PAGE_BYTES, self._size)
        fetched = self._files.read_bytes(0, start, end - start).data
        for offset in range(0, len(fetched), _PAGE_BYTES):
            self._pages[(start + offset) // _PAGE_BYTES] = fetched[offset : offset + _PAGE_BYTES]
        self._misses += 1
        self.lacking = None
