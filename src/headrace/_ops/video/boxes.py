"""Reads the boxes of an MP4, and the tables in them. Those that are missing or too short raise a built-in error."""

from collections.abc import Iterator

import numpy as np

from headrace._core.memory import Array

Boxes = dict[bytes, memoryview]
UNREADABLE = (LookupError, ValueError)
"""What is raised if a box is missing, or too short for what it says."""


def spans_in(content: memoryview) -> Iterator[tuple[bytes, int, int]]:
    """Each box's kind, and where its content starts and ends."""
    position = 0
    while position + 8 <= len(content):
        size, header = number_at(content, position), 8
        if size == 1:  # The size follows, in 64 bits.
            size, header = int.from_bytes(content[position + 8 : position + 16], "big"), 16
        if size < header:  # The box reaches to the end.
            size = len(content) - position
        yield bytes(content[position + 4 : position + 8]), position + header, position + size
        position += size


def boxes_in(content: memoryview) -> Boxes:
    """Of several of one kind, only the last."""
    return {kind: content[start:end] for kind, start, end in spans_in(content)}


def all_of_kind(wanted: bytes, content: memoryview) -> list[memoryview]:
    return [content[start:end] for kind, start, end in spans_in(content) if kind == wanted]


def inside(boxes: Boxes, *path: bytes) -> Boxes:
    for kind in path:
        boxes = boxes_in(boxes[kind])
    return boxes


def tracks_of(file: memoryview) -> list[Boxes]:
    return [boxes_in(track) for track in all_of_kind(b"trak", boxes_in(file)[b"moov"])]


def tables_of(track: Boxes) -> Boxes:
    return inside(track, b"mdia", b"minf", b"stbl")


def number_at(content: memoryview, position: int) -> int:
    return int.from_bytes(content[position : position + 4], "big")


def rows(table: memoryview, dtype: str, width: int) -> Array:
    """A table has four bytes of version and flags, the number of its rows, and the rows."""
    values = np.frombuffer(table, dtype, number_at(table, 4) * width, 8)
    return values.astype(np.int64).reshape(-1, width)


def expanded(table: memoryview, count: int) -> Array:
    """A value for each packet, from rows that say how many packets share one."""
    repeats, values = rows(table, ">i4", 2).T
    return _repeated(values, repeats, count)


def _repeated(values: Array, repeats: Array, count: int) -> Array:
    if repeats.sum() != count:
        raise ValueError("the tables disagree")
    return values.repeat(repeats)


def packet_sizes(tables: Boxes) -> Array:
    """Only from a table that lists each."""
    if number_at(tables[b"stsz"], 4):
        raise ValueError("all packets have one size")
    return np.frombuffer(tables[b"stsz"], ">u4", number_at(tables[b"stsz"], 8), 12).astype(np.int64)


def key_packets(tables: Boxes, count: int) -> Array:
    """Whether each packet is a key frame."""
    is_key = np.zeros(count, bool)
    is_key[rows(tables[b"stss"], ">u4", 1)[:, 0] - 1] = True
    return is_key


def chunk_starts(tables: Boxes) -> Array:
    places = rows(tables[b"co64"], ">i8", 1) if b"co64" in tables else rows(tables[b"stco"], ">u4", 1)
    return places[:, 0]


def packets_of_chunks(tables: Boxes, chunk_count: int) -> Array:
    """How many each chunk has."""
    first_chunks, packets_in_each, _ = rows(tables[b"stsc"], ">u4", 3).T
    return _repeated(packets_in_each, np.diff(first_chunks, append=chunk_count + 1), chunk_count)


def packet_starts(tables: Boxes, sizes: Array) -> Array:
    """Packets lie end to end within chunks, and only the chunks' places are stored."""
    chunks = chunk_starts(tables)
    packets_of_chunk = packets_of_chunks(tables, len(chunks))
    bytes_before = sizes.cumsum() - sizes
    first_packets = packets_of_chunk.cumsum() - packets_of_chunk
    shifts = chunks - bytes_before[first_packets]
    starts: Array = bytes_before + _repeated(shifts, packets_of_chunk, len(sizes))
    return starts
