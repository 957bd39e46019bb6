"""Finds all the damage in a TFRecord file, where a scan stops at the first."""

from collections.abc import Iterator

import numpy as np

from headrace import _native
from headrace._core.blobs import Blobs
from headrace._core.errors import Origin, RowError
from headrace._sources.tfrecord.index import HEADER_BYTES, plain_pieces
from headrace._storage.compression import DamagedStream
from headrace._storage.file import File

_SEARCHED_BYTES = 2**16


class FramingCheck:
    """Compares each checksum. After a damaged length it searches on for the next whole header."""

    def __init__(self, file: File) -> None:
        self._file, self._pending = file, bytearray()
        self.records = self._offset = 0
        self.is_broken = self._is_lost = False

    def damage(self) -> Iterator[str]:
        try:
            for piece in plain_pieces(self._file):
                self._pending += piece
                yield from self._follow()
            if self._pending and not self._is_lost:
                yield self._broken("the file ends inside this record, so it is truncated")
        except DamagedStream as error:
            yield self._broken(str(error))

    def _follow(self) -> Iterator[str]:
        while len(self._pending) >= HEADER_BYTES:
            data = np.frombuffer(bytes(self._pending[:_SEARCHED_BYTES] if self._is_lost else self._pending), np.uint8)
            if self._is_lost:
                starts = np.arange(len(data) - HEADER_BYTES + 1)
                stored = np.lib.stride_tricks.sliding_window_view(data[8:], 4).copy().view("<u4")[:, 0]
                headers = np.flatnonzero(_native.checksums((data, starts, np.full(len(starts), 8))) == stored)
                self._is_lost = not len(headers)
                self._drop(len(starts) if self._is_lost else int(headers[0]))
                continue
            ends, _, fault = _native.scan_buffer(data, 0)
            frames = Blobs.end_to_end(data, np.diff(ends, prepend=0))
            for row in range(len(frames)):
                try:
                    _native.unframe(frames[row : row + 1].arrays, True)
                except RowError as error:
                    yield self._line(str(error.cause))
                self.records, self._offset = self.records + 1, self._offset + int(frames.lengths[row])
            del self._pending[: ends[-1] if len(ends) else 0]
            if not fault:
                return
            yield self._broken(fault)
            self._is_lost = True
            self._drop(1)

    def _drop(self, count: int) -> None:
        del self._pending[:count]
        self._offset += count

    def _broken(self, cause: str) -> str:
        line, self.is_broken = self._line(cause), True
        self.records += 1
        return line

    def _line(self, cause: str) -> str:
        return f"{Origin('', self.records, str(self._file), self._offset)}: {cause}"
