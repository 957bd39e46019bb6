"""Cuts a stream of bytes into lines, without parsing them."""

from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from headrace._blobs import Blobs
from headrace._errors import Origin, RowError
from headrace._memory import Array
from headrace._storage.file import File

MAX_LINE_BYTES = 256 * 2**20
_MAX_BLANK_BYTES = 8 * 2**20
_NEWLINE, _RETURN, _OPEN, _CLOSE = b"\n\r{}"
_SPACE = b" \t\r"
_JUDGED_LINES = 1000
_ONE_A_LINE = "JSON Lines has one whole object on each line"
_ADVICE = {
    b"[": f"{_ONE_A_LINE}, and this is an array. `jq -c '.[]'` converts an array of objects",
    b"{": f"{_ONE_A_LINE}, and no comma after it. `jq -c .` converts objects that span lines",
    b"\x28\xb5\x2f\xfd": "It is compressed with Zstandard. Inflate it, or compress it with gzip",
    b"PAR1": "It is Parquet. Use read_parquet",
    b"version https://git-lfs": "It is a pointer of Git LFS. Run `git lfs pull`",
}


class LineOrigin(Origin):
    """Names a record as an editor would."""

    line = 0

    def __str__(self) -> str:
        return f"{self.file}, line {self.line}"


def origin_of(file: File, record: int, line: int) -> Origin:
    origin = LineOrigin("read_jsonl", record, str(file))
    origin.line = line
    return origin


class Block(NamedTuple):
    """Lines that are not blank, without the space around them."""

    lines: Blobs
    offset: int
    """Of their buffer in the file."""
    numbers: Array
    """Counted from 1, with the blank ones."""
    is_braced: Array
    """A line that is not cannot be an object."""


class Splitter:
    def __init__(self, file: File, is_packed: bool) -> None:
        self._file, self._pending, self._is_packed = file, bytearray(), is_packed
        self.size = self.records = self._lines = self._unbraced = self._blank_bytes = 0
        self._bad_start: tuple[int, bytes] | None = None

    def blocks(self, pieces: Iterable[bytes]) -> Iterator[Block]:
        for piece in pieces:
            yield from self.feed(piece)
        yield from self.finish()

    def feed(self, piece: bytes) -> list[Block]:
        """Pieces must be shorter than the longest line allowed."""
        first, last = piece.find(b"\n"), piece.rfind(b"\n")
        if len(self._pending) + (len(piece) if first < 0 else first) > MAX_LINE_BYTES:
            advice = _advice(bytes(self._pending[:64]).removeprefix(BOM_UTF8).lstrip(), _ONE_A_LINE, but_for=b"{")
            raise self.error(f"the line is longer than the limit of {MAX_LINE_BYTES >> 20} MiB. {advice}")
        offset, self.size = self.size - len(self._pending), self.size + len(piece)
        if last < 0:
            self._pending += piece
            return []
        text = b"".join([self._pending, memoryview(piece)[: last + 1]])
        self._pending = bytearray(piece[last + 1 :])
        block = self._split(text, offset)
        self._blank_bytes = 0 if len(block.lines) else self._blank_bytes + len(text)
        if self._is_packed and self._blank_bytes > _MAX_BLANK_BYTES:
            raise self.error(f"the blank lines before this one are above the limit of {_MAX_BLANK_BYTES >> 20} MiB")
        if self.records >= _JUDGED_LINES:  # So that rubbish is not read to its end.
            self._require_objects()
        return [block] if len(block.lines) else []

    def finish(self) -> list[Block]:
        block = self._split(bytes(self._pending) + b"\n", self.size - len(self._pending))
        self._require_objects()
        return [block] if len(block.lines) else []

    def error(self, cause: str) -> Exception:
        """At the line that is being read."""
        return RowError(0, cause).naming([origin_of(self._file, self.records, self._lines + 1)])

    def _split(self, text: bytes, offset: int) -> Block:
        data = np.frombuffer(text, np.uint8)
        newlines = np.flatnonzero(data == _NEWLINE)
        starts, ends = np.append(0, newlines[:-1] + 1), newlines - (data[newlines - 1] == _RETURN)
        is_braced = (data[starts] == _OPEN) & (data[ends - 1] == _CLOSE)
        for row in np.flatnonzero(~is_braced & (starts < ends)).tolist():
            # Files that were joined with `cat` have a byte-order mark in the middle.
            rest = text[starts[row] : ends[row]].removeprefix(BOM_UTF8).lstrip(_SPACE)
            starts[row], line = ends[row] - len(rest), rest.rstrip(_SPACE)
            ends[row], is_braced[row] = starts[row] + len(line), line.startswith(b"{") and line.endswith(b"}")
        kept = np.flatnonzero(starts < ends)
        block = Block(Blobs(data, starts, ends - starts)[kept], offset, self._lines + 1 + kept, is_braced[kept])
        if len(kept) and not self.records and not block.is_braced[0]:
            self._bad_start = int(block.numbers[0]), block.lines.view(0)[:40].tobytes()
        self._lines, self.records = self._lines + len(newlines), self.records + len(kept)
        self._unbraced += int(np.count_nonzero(~block.is_braced))
        return block

    def _require_objects(self) -> None:
        """A few bad lines are damage, which `on_error` may pass over. These are another format."""
        if self._bad_start and 2 * self._unbraced > self.records:
            line, start = self._bad_start
            advice = _advice(start, f"{_ONE_A_LINE}, in UTF-8")
            cause = f"the file is not JSON Lines: it starts with {start!r}. {advice}"
            raise RowError(0, cause).naming([origin_of(self._file, 0, line)])


def _advice(start: bytes, otherwise: str, but_for: bytes = b"") -> str:
    return next((text for sign, text in _ADVICE.items() if start.startswith(sign) and sign != but_for), otherwise)
