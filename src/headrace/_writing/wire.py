"""Protobuf and TFRecord framing for a whole chunk at once. A message is a list of pieces, each with a blob a row."""

from typing import TypeAlias

import numpy as np

from headrace import _native
from headrace._core.blobs import Blobs
from headrace._core.errors import RowError
from headrace._core.memory import HEAP, Array
from headrace._core.ragged import offsets_from

Pieces: TypeAlias = list[Blobs]

_MAX_RECORD_BYTES = 2**31 - 1
_LENGTH_DELIMITED = 2


def constant(data: bytes, rows: int) -> Blobs:
    return Blobs(np.frombuffer(data, np.uint8), np.zeros(rows, np.int64), np.full(rows, len(data)))


def varints(numbers: Array) -> Blobs:
    """One for each number, end to end."""
    bits = numbers.astype(np.int64).view(np.uint64)[:, None]
    groups = bits >> np.arange(0, max(int(bits.max(initial=0)).bit_length(), 1), 7, dtype=np.uint64)
    is_used = groups > 0
    is_used[:, 0] = True
    data = (groups & 0x7F | (groups > 0x7F) * np.uint64(0x80)).astype(np.uint8)
    return Blobs.end_to_end(data[is_used], is_used.sum(axis=1))


def lengths_of(pieces: Pieces) -> Array:
    return np.sum([piece.lengths for piece in pieces], axis=0)


def field(number: int, content: Pieces) -> Pieces:
    lengths = lengths_of(content)
    return [constant(bytes([number << 3 | _LENGTH_DELIMITED]), len(lengths)), varints(lengths), *content]


def joined(pieces: Pieces) -> Blobs:
    whole = Blobs.empty(lengths_of(pieces), HEAP)
    starts = whole.starts
    for piece in pieces:
        _native.copy_blobs(piece.arrays, (whole.buffer, starts, piece.lengths))
        starts = starts + piece.lengths
    return whole


def by_row(values: Blobs, counts: Array) -> Blobs:
    """Takes values that lie end to end, and puts `counts[i]` of them in row `i`."""
    bounds = offsets_from(values.lengths)[offsets_from(counts)]
    return Blobs(values.buffer, bounds[:-1], np.diff(bounds))


def records(features: dict[str, Pieces]) -> Blobs:
    """Framed Examples. Each feature is given as its Feature message."""
    entries = []
    for name, feature in features.items():
        key = constant(name.encode(errors="surrogateescape"), len(feature[0]))
        entries += field(1, [*field(1, [key]), *field(2, feature)])
    example = field(1, entries)
    lengths = lengths_of(example)
    if lengths.max() > _MAX_RECORD_BYTES:
        raise RowError(lengths.argmax(), f"the sample takes {lengths.max():,} bytes, and a record's limit is 2 GiB")
    header = Blobs.rows_of(lengths)
    framed = joined(
        [header, Blobs.rows_of(_native.checksums(header.arrays)), *example, constant(bytes(4), len(lengths))]
    )
    payloads = framed.starts + 12
    checksums = Blobs.rows_of(_native.checksums((framed.buffer, payloads, lengths)))
    _native.copy_blobs(checksums.arrays, (framed.buffer, payloads + lengths, checksums.lengths))
    return framed
