"""Protobuf and TFRecord framing for a whole chunk at once. A message is a list of pieces, each with a blob a row."""

from typing import NamedTuple, TypeAlias

import numpy as np

from headrace import _native
from headrace._core.blobs import Blobs
from headrace._core.errors import RowError
from headrace._core.memory import HEAP, Array
from headrace._core.ragged import offsets_from

Pieces: TypeAlias = list[Blobs]

_MAX_RECORD_BYTES = 2**31 - 1
_LENGTH_DELIMITED = 2
_HEADER_BYTES, _CHECKSUM_BYTES = 12, 4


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
    return [*_field_start(number, lengths_of(content)), *content]


def _field_start(number: int, lengths: Array) -> Pieces:
    tag = bytes([number << 3 | _LENGTH_DELIMITED])
    return [constant(tag, len(lengths)), varints(lengths)]


def joined(pieces: Pieces) -> Blobs:
    whole = Blobs.empty(lengths_of(pieces), HEAP)
    _copy(pieces, whole.buffer, whole.starts)
    return whole


def _copy(pieces: Pieces, buffer: Array, starts: Array) -> Array:
    """Writes each row's pieces end to end from its start, and returns where each row ends."""
    for piece in pieces:
        _native.copy_blobs(piece.arrays, (buffer, starts, piece.lengths))
        starts = starts + piece.lengths
    return starts


def by_row(values: Blobs, counts: Array) -> Blobs:
    """Takes values that lie end to end, and puts `counts[i]` of them in row `i`."""
    bounds = offsets_from(values.lengths)[offsets_from(counts)]
    return Blobs(values.buffer, bounds[:-1], np.diff(bounds))


class Features(NamedTuple):
    """The Feature messages of some columns: first all rows of the first column, then those of the next."""

    names: list[str]
    messages: Pieces


def records(names: list[str], groups: list[Features]) -> Blobs:
    """Framed Examples, whose features are in the order of `names`."""
    rows = len(groups[0].messages[0]) // len(groups[0].names)
    numbers = {name: number for number, name in enumerate(names)}
    entries = [([numbers[name] for name in group.names], _map_entries(group, rows)) for group in groups]
    entry_lengths = np.empty((len(names), rows), np.int64)
    for columns, pieces in entries:
        entry_lengths[columns] = lengths_of(pieces).reshape(-1, rows)

    features_lengths = entry_lengths.sum(axis=0)
    example_start = _field_start(1, features_lengths)
    lengths = lengths_of(example_start) + features_lengths
    if lengths.max() > _MAX_RECORD_BYTES:
        raise RowError(lengths.argmax(), f"the sample takes {lengths.max():,} bytes, and a record's limit is 2 GiB")

    framed = Blobs.empty(_HEADER_BYTES + lengths + _CHECKSUM_BYTES, HEAP)
    header = Blobs.rows_of(lengths)
    header_checksums = Blobs.rows_of(_native.checksums(header.arrays))
    first_entries = _copy([header, header_checksums, *example_start], framed.buffer, framed.starts)
    entry_starts = first_entries + entry_lengths.cumsum(axis=0) - entry_lengths
    for columns, pieces in entries:
        _copy(pieces, framed.buffer, entry_starts[columns].reshape(-1))
    payloads = framed.starts + _HEADER_BYTES
    checksums = Blobs.rows_of(_native.checksums((framed.buffer, payloads, lengths)))
    _copy([checksums], framed.buffer, payloads + lengths)
    return framed


def _map_entries(group: Features, rows: int) -> Pieces:
    keys = Blobs.of([name.encode(errors="surrogateescape") for name in group.names])
    key_of_each_row = keys[np.arange(len(keys)).repeat(rows)]
    return field(1, [*field(1, [key_of_each_row]), *field(2, group.messages)])
