"""Where each line of a file is. docs/formats.md describes the index."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

import numpy as np

from headrace import _native
from headrace._core.memory import Array
from headrace._sources.indexing import Indexer
from headrace._sources.inflating import inflated_copy
from headrace._sources.jsonl.lines import MAX_LINE_BYTES, Block, Splitter
from headrace._sources.sidecar import ShardIndex
from headrace._storage.cache import Stamp
from headrace._storage.compression import DamagedStream, inflate, looks_compressed
from headrace._storage.file import File
from headrace._storage.sequential import opened, pieces_of

_ARRAYS = {"starts": "<i8", "lengths": "<u4", "checksums": "<u4", "gaps": "<i8", "gap_lines": "<i8", "unbraced": "<i8"}
_MAGIC_BYTES = 8
_KNOWS_RETURNS = "knows_returns"


class JsonlIndexer(Indexer):
    format = "jsonl"

    def scan(self, file: File, advance: Callable[[int], None], readers: int) -> ShardIndex:
        with opened(file, readers) as content:
            builder = _Builder(file, is_packed := looks_compressed(content.read(_MAGIC_BYTES)))
            if not is_packed:
                return builder.finished(pieces_of(content), advance, compressed=False)
        try:
            plain = inflated_copy(file, advance, builder.feed, partial(_check, file))
        except DamagedStream as error:
            raise builder.splitter.error(str(error)) from None
        if builder.splitter.size == plain.size:
            return builder.finished([], advance, compressed=True)
        with opened(plain) as content:  # It had been inflated before.
            return _Builder(file, is_packed).finished(pieces_of(content), lambda _: advance(0), compressed=True)

    def count(self, index: ShardIndex) -> int:
        return len(index.arrays["starts"])

    def decoded(self, stored: bytes | memoryview, stamp: Stamp) -> ShardIndex | None:
        """An earlier Headrace took a file whose lines end in carriage returns for one line."""
        index = super().decoded(stored, stamp)
        if index and len(index.arrays.get("starts", ())) == 1 and not index.facts.get(_KNOWS_RETURNS):
            return None
        return index

    def is_sound(self, index: ShardIndex) -> bool:
        if not index.has_arrays(_ARRAYS):
            return False
        starts, lengths, checksums, gaps, gap_lines, unbraced = (index.arrays[name] for name in _ARRAYS)
        if not len(starts) == len(lengths) == len(checksums) or len(gaps) != len(gap_lines):
            return False
        size = index.facts["size"]
        are_inside = (starts >= 0) & (starts <= size - lengths.astype(np.int64)) & (lengths <= MAX_LINE_BYTES)
        are_records = all(((numbers >= 0) & (numbers < len(starts))).all() for numbers in (gaps, unbraced))
        return bool(
            are_inside.all() and are_records and lengths.sum() <= size and ((gap_lines > 0) & (gap_lines <= size)).all()
        )


def _check(file: File, pieces: Iterator[bytes]) -> None:
    splitter = Splitter(file, is_packed=True)
    try:
        for _ in splitter.blocks(pieces):
            pass
    except DamagedStream as error:
        raise splitter.error(str(error)) from None


class _Builder:
    def __init__(self, file: File, is_packed: bool) -> None:
        self.splitter = Splitter(file, is_packed)
        self._parts = {name: [np.empty(0, dtype)] for name, dtype in _ARRAYS.items()}
        self._records = self._last_line = 0

    def feed(self, piece: bytes) -> None:
        self._add(self.splitter.feed(piece))

    def finished(self, pieces: Iterable[bytes], advance: Callable[[int], None], compressed: bool) -> ShardIndex:
        for piece in pieces:
            self.feed(piece)
            advance(len(piece))
        self._add(self.splitter.finish())
        arrays = {name: np.concatenate(self._parts.pop(name)) for name in _ARRAYS}
        return ShardIndex({"size": self.splitter.size, "compressed": compressed, _KNOWS_RETURNS: True}, arrays)

    def _add(self, blocks: list[Block]) -> None:
        for lines, offset, numbers, is_braced in blocks:
            gaps = np.flatnonzero(np.diff(numbers, prepend=self._last_line) > 1)
            found = {
                "starts": offset + lines.starts,
                "lengths": lines.lengths,
                "checksums": _native.checksums(lines.arrays),
                "gaps": self._records + gaps,
                "gap_lines": numbers[gaps],
                "unbraced": self._records + np.flatnonzero(~is_braced),
            }
            for name, values in found.items():
                self._parts[name].append(values.astype(_ARRAYS[name]))
            self._records, self._last_line = self._records + len(lines), int(numbers[-1])


def line_number(gaps: Array, gap_lines: Array, record: int) -> int:
    last = int(gaps.searchsorted(record, side="right")) - 1
    return record + 1 if last < 0 else record + int(gap_lines[last] - gaps[last])


def streamed_blocks(file: File) -> Iterator[Block]:
    """Without an index, or an inflated copy."""
    with opened(file) as content:
        splitter = Splitter(file, is_packed := looks_compressed(content.read(_MAGIC_BYTES)))
        try:
            yield from splitter.blocks(inflate(content) if is_packed else pieces_of(content))
        except DamagedStream as error:
            raise splitter.error(str(error)) from None
