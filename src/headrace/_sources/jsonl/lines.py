"""Cuts a stream of bytes into lines, without parsing them."""

from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from headrace._core.blobs import Blobs
from headrace._core.errors import Origin, RowError
from headrace._core.memory import Array
from headrace._sources.jsonl.long_lines import LONG_LINE_BYTES, Scout
from headrace._sources.jsonl.objects import MAX_SPACE_AROUND_RETURN, RETURN_BETWEEN_OBJECTS
from headrace._sources.other_formats import other_format
from headrace._storage.file import File

MAX_LINE_BYTES = 256 * 2**20
_MAX_BLANK_BYTES = 8 * 2**20
_NEWLINE, _RETURN, _OPEN, _CLOSE = b"\n\r{}"
_SPACE = b" \t\r"
_JUDGED_LINES = 1000
_JUDGED_BYTES = 512
_LINE_END_BYTES = 2 * MAX_SPACE_AROUND_RETURN + 8
_ONE_A_LINE = "JSON Lines has one whole object on each line"
_ADVICE = {
    b"[": f"{_ONE_A_LINE}, and this is an array. `jq -c '.[]'` converts an array of objects",
    b"{": f"{_ONE_A_LINE}, and no comma after it. `jq -c .` converts objects that span lines",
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
        self._scout = Scout(file, is_packed)

    def blocks(self, pieces: Iterable[bytes]) -> Iterator[Block]:
        for piece in pieces:
            yield from self.feed(piece)
        yield from self.finish()

    def feed(self, piece: bytes) -> list[Block]:
        """Pieces must be shorter than the longest line allowed."""
        offset, earlier = self.size - len(self._pending), len(self._pending)
        self._pending += piece
        self.size += len(piece)
        # A line end of the old kind may have begun in the last piece.
        fresh = max(earlier - _LINE_END_BYTES, 0)
        self._replace_returns(fresh)
        first, last = self._pending.find(b"\n", fresh), self._pending.rfind(b"\n", fresh)
        if first > MAX_LINE_BYTES or (first < 0 and self._goes_on_too_long(offset)):
            advice = self._advice(bytes(self._pending[:_JUDGED_BYTES]), _ONE_A_LINE, but_for=b"{")
            raise self.error(f"the line is longer than the limit of {MAX_LINE_BYTES >> 20} MiB. {advice}")
        if last < 0:
            return []
        text = bytes(memoryview(self._pending)[: last + 1])
        self._pending = self._pending[last + 1 :]
        block = self._split(text, offset)
        self._blank_bytes = 0 if len(block.lines) else self._blank_bytes + len(text)
        if self._is_packed and self._blank_bytes > _MAX_BLANK_BYTES:
            raise self.error(f"the blank lines before this one are above the limit of {_MAX_BLANK_BYTES >> 20} MiB")
        if self.records >= _JUDGED_LINES or self._starts_as_other_format():  # So that rubbish is not read to its end.
            self._require_objects()
        return [block] if len(block.lines) else []

    def _replace_returns(self, start: int) -> None:
        """Makes line feeds of the carriage returns that end lines alone. That moves no byte."""
        if self._pending.find(b"\r", start) >= 0:
            for match in list(RETURN_BETWEEN_OBJECTS.finditer(self._pending, start)):
                self._pending[match.start() : match.end()] = match[0].replace(b"\r", b"\n")

    def _goes_on_too_long(self, offset: int) -> bool:
        """Of the unfinished line that starts there. Many files are read at once, so none may hold it to the limit."""
        if len(self._pending) > MAX_LINE_BYTES:
            return True
        return len(self._pending) > LONG_LINE_BYTES and not self._scout.finds_line_end(
            self.size, offset + MAX_LINE_BYTES
        )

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
            self._bad_start = int(block.numbers[0]), text[block.lines.starts[0] :][:_JUDGED_BYTES]
        self._lines, self.records = self._lines + len(newlines), self.records + len(kept)
        self._unbraced += int(np.count_nonzero(~block.is_braced))
        return block

    def _starts_as_other_format(self) -> bool:
        return self._bad_start is not None and other_format(self._file, self._bad_start[1]) is not None

    def _require_objects(self) -> None:
        """A few bad lines are damage, which `on_error` may pass over. These are another format."""
        if self._bad_start and (2 * self._unbraced > self.records or self._starts_as_other_format()):
            line, start = self._bad_start
            advice = self._advice(start, f"{_ONE_A_LINE}, in UTF-8")
            cause = f"the file is not JSON Lines: it starts with {start.splitlines()[0][:40]!r}. {advice}"
            raise RowError(0, cause).naming([origin_of(self._file, 0, line)])

    def _advice(self, start: bytes, otherwise: str, but_for: bytes = b"") -> str:
        start = start.removeprefix(BOM_UTF8).lstrip(_SPACE)
        for sign, advice in _ADVICE.items():
            if start.startswith(sign) and sign != but_for:
                return advice
        return other_format(self._file, start) or otherwise
