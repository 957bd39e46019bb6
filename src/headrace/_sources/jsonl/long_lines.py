"""Finds out that a line is past a limit before that has cost much memory."""

from collections.abc import Iterator

import numpy as np

from headrace._storage.compression import inflate
from headrace._storage.file import File
from headrace._storage.sequential import opened, pieces_of

LONG_LINE_BYTES = 8 * 2**20

_BYTES_AT_ONCE = 2**20
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_STEPS = np.zeros(256, np.int8)
_STEPS[list(b"[{")], _STEPS[list(b"]}")] = 1, -1


class Scout:
    """Reads ahead of a file's reader, and keeps nothing. It only moves onwards, so it reads the file at most once."""

    def __init__(self, file: File, is_packed: bool) -> None:
        self._pieces = _pieces(file, is_packed)
        self._position = self._latest_line_end = 0

    def finds_line_end(self, start: int, stop: int) -> bool:
        """False only if no line ends between these offsets, and the file goes on."""
        while self._latest_line_end < start and self._position <= stop:
            if (piece := next(self._pieces, None)) is None:
                return True
            if (last := max(piece.rfind(b"\n"), piece.rfind(b"\r"))) >= 0:
                self._latest_line_end = self._position + last
            self._position += len(piece)
        return self._latest_line_end >= start


def _pieces(file: File, is_packed: bool) -> Iterator[bytes]:
    with opened(file) as content:
        yield from inflate(content) if is_packed else pieces_of(content)


def depth_of(line: bytes) -> int:
    """How deep it nests. Parsing it to find out could take thirty times its size."""
    signs = line.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _NOT_STRUCTURE)
    deepest = depth = quotes = 0
    for start in range(0, len(signs), _BYTES_AT_ONCE):
        part = np.frombuffer(signs[start : start + _BYTES_AT_ONCE], np.uint8)
        quotes_so_far = quotes + np.cumsum(part == ord('"'))
        depths = depth + np.cumsum(np.where(quotes_so_far % 2, 0, _STEPS[part]))
        deepest, depth, quotes = max(deepest, int(depths.max())), int(depths[-1]), int(quotes_so_far[-1])
    return deepest
