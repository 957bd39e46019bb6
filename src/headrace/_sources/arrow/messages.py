"""Finds the schema, the record batches and the dictionaries of one IPC file or stream, without reading their data."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from headrace._core.memory import Array
from headrace._sources.arrow.flatbuffers import DamagedMetadata, Table
from headrace._sources.arrow.signature import CONTINUATION, FILE_MAGIC, is_arrow
from headrace._sources.other_formats import other_format
from headrace._storage.file import File
from headrace._storage.files import Files, block_bytes
from headrace._storage.sequential import Reader

MAX_METADATA_BYTES = 2**26
MAX_VALUES = 2**40
_SCHEMA, _DICTIONARY, _RECORD_BATCH = 1, 2, 3
_OLDEST_VERSION = 3  # V4, of Arrow 0.8.
_CODECS = {0: "lz4", 1: "zstd"}
_SMALL_READ_BYTES = 4096
# Downloading a body this small is cheaper than another request for the header after it.
_SMALL_BODY_BYTES = 2**20
_HEAD_BYTES = 512


class Unsupported(ValueError):
    """A sound file uses a feature that cannot be read."""


class Batch(NamedTuple):
    rows: int
    nodes: Array
    """For each array and each of its descendants, depth first: its length and its count of nulls."""
    buffers: Array
    """For each buffer: its offset in the file, and its length."""
    data_buffer_counts: Array
    """For each array of views: how many buffers hold its data."""
    codec: str | None
    dictionaries_before: int = 0
    """How many of the file's dictionaries apply to it."""


class Dictionary(NamedTuple):
    id: int
    values: Batch
    is_delta: bool
    """Whether it adds to the values so far, and does not replace them."""


class Contents(NamedTuple):
    schema: Any
    dictionary_ids: list[int]
    """Of the fields that have dictionaries, depth first."""
    batches: list[Batch]
    dictionaries: list[Dictionary]


class _Message(NamedTuple):
    kind: int
    header: Table
    body_start: int
    end: int


def contents_of(file: File, files: Files, number: int) -> Contents:
    """`file` is that `number` among the `files`. Raises ValueError, with the file's name."""
    scanner = _Scanner(file, files, number)
    head = scanner.read(0, min(file.size, _HEAD_BYTES))
    if head.startswith(b"FEA1"):
        raise ValueError(f"{file} is Feather of version 1. Write it again with pyarrow.feather.write_feather.")
    if not is_arrow(head):
        advice = other_format(file, head) or "It starts neither as an IPC file nor as an IPC stream"
        raise ValueError(f"{file} is not Arrow. {advice}.")
    try:
        return scanner.scan_file() if head.startswith(FILE_MAGIC) else scanner.scan_stream()
    except Unsupported as error:
        raise ValueError(f"{file} cannot be read: {error}.") from None
    except (DamagedMetadata, UnicodeDecodeError, pa.ArrowException, OSError) as error:
        if getattr(error, "errno", None):
            raise
        raise ValueError(f"{file} is damaged: {error}.") from None


class _Scanner:
    def __init__(self, file: File, files: Files, number: int) -> None:
        self._file = file
        self._files = files
        self._number = number
        self._window = b""
        self._window_start = 0
        self._window_bytes = _SMALL_READ_BYTES

    def read(self, start: int, length: int) -> bytes:
        if start < 0 or length < 0 or start + length > self._file.size:
            raise DamagedMetadata("it ends inside a message, so it may be truncated")
        if length > MAX_METADATA_BYTES:
            raise DamagedMetadata(f"it claims {length:,} bytes of metadata, and the limit is 64 MiB")
        if not self._window_start <= start <= self._window_start + len(self._window) - length:
            wanted = min(max(length, self._window_bytes), self._file.size - start)
            self._window = self._files.read_bytes(self._number, start, wanted).tobytes()
            self._window_start = start
        within = start - self._window_start
        return self._window[within : within + length]

    def _int32_at(self, position: int) -> int:
        return int.from_bytes(self.read(position, 4), "little", signed=True)

    def _message_at(self, position: int) -> _Message | None:
        """None for the mark that ends a stream."""
        if self.read(position, 4) == CONTINUATION:
            position += 4
        metadata_bytes = self._int32_at(position)
        if metadata_bytes == 0:
            return None
        message = Table.root_of(self.read(position + 4, metadata_bytes))
        if message.number(0, "<h") < _OLDEST_VERSION:
            raise Unsupported("its metadata is older than that of Arrow 0.8")
        header = message.table(2)
        body_start = position + 4 + metadata_bytes
        body_bytes = message.number(3, "<q")
        if header is None:
            raise DamagedMetadata("a message has no header")
        if not 0 <= body_bytes <= self._file.size - body_start:
            raise DamagedMetadata("it ends inside a record batch, so it may be truncated")
        kind = message.number(1, "<B")
        if self._file.remote and kind == _RECORD_BATCH:
            are_close = body_bytes < _SMALL_BODY_BYTES
            self._window_bytes = block_bytes(self._files.limit) if are_close else _SMALL_READ_BYTES
        return _Message(kind, header, body_start, body_start + body_bytes)

    def scan_stream(self) -> Contents:
        first = self._message_at(0)
        if first is None or first.kind != _SCHEMA:
            raise DamagedMetadata("it does not start with a schema")
        schema = pa.ipc.read_schema(pa.py_buffer(self.read(0, first.body_start)))
        return _contents(schema, first.header, self._messages_from(first.end))

    def _messages_from(self, position: int) -> Iterator[_Message]:
        while position < self._file.size:
            message = self._message_at(position)
            if message is None:
                if self._file.size - position > len(CONTINUATION) + 4:
                    raise DamagedMetadata("more data follows the end of its stream")
                return
            yield message
            position = message.end
        # The format allows a stream without that mark, but every usual writer that was closed leaves one.
        raise DamagedMetadata(
            "its stream has no end mark, so it is truncated or its writer was not closed. If it is whole, "
            "copy it with pyarrow.ipc.open_stream and pyarrow.ipc.new_stream"
        )

    def scan_file(self) -> Contents:
        magic_start = self._file.size - len(FILE_MAGIC)
        if self.read(magic_start, len(FILE_MAGIC)) != FILE_MAGIC:
            raise DamagedMetadata("it has no footer, so it is truncated or its writer was not closed")
        footer_bytes = self._int32_at(magic_start - 4)
        footer = Table.root_of(self.read(magic_start - 4 - footer_bytes, footer_bytes))
        described_schema = footer.table(1)
        if described_schema is None:
            raise DamagedMetadata("its footer has no schema")
        schema = pa.ipc.open_file(Reader(self._files, self._number, self._file.size)).schema
        # All dictionaries of a file apply to all of its batches, wherever they lie.
        starts = [*footer.structs(2, 3)[:, 0].tolist(), *footer.structs(3, 3)[:, 0].tolist()]
        if len(set(starts)) < len(starts):
            raise DamagedMetadata("its footer lists a record batch twice")
        return _contents(schema, described_schema, map(self._listed_message_at, starts))

    def _listed_message_at(self, position: int) -> _Message:
        message = self._message_at(position)
        if message is None:
            raise DamagedMetadata("its footer lists a record batch that is not there")
        return message


def _contents(schema: Any, described_schema: Table, messages: Iterator[_Message]) -> Contents:
    if described_schema.number(0, "<h"):
        raise Unsupported("its numbers are big-endian")
    _require_sound_names(schema)
    contents = Contents(schema, list(_dictionary_ids(described_schema.tables(1))), [], [])
    for message in messages:
        if message.kind == _RECORD_BATCH:
            batch = _batch(message.header, message)
            contents.batches.append(batch._replace(dictionaries_before=len(contents.dictionaries)))
        elif message.kind == _DICTIONARY and (values := message.header.table(1)):
            id = message.header.number(0, "<q")
            is_delta = bool(message.header.number(2, "<B"))
            contents.dictionaries.append(Dictionary(id, _batch(values, message), is_delta))
        else:
            raise DamagedMetadata("it has a message that is neither a record batch nor a dictionary")
    return contents


def _require_sound_names(fields: Iterable[Any]) -> None:
    """pyarrow decodes a name only when it is asked for, which raises UnicodeDecodeError if it is damaged."""
    for field in fields:
        _ = field.name
        kind = getattr(field.type, "storage_type", field.type)
        kind = kind.value_type if pa.types.is_dictionary(kind) else kind
        _require_sound_names(kind.field(index) for index in range(kind.num_fields))


def _dictionary_ids(fields: list[Table]) -> Iterator[int]:
    """pyarrow has verified the schema, so its depth and its size are bounded."""
    for field in fields:
        if encoding := field.table(4):
            yield encoding.number(0, "<q")
        else:
            yield from _dictionary_ids(field.tables(5))


def _batch(header: Table, message: _Message) -> Batch:
    rows = header.number(0, "<q")
    nodes = header.structs(1, 2)
    buffers = header.structs(2, 2)
    if not 0 <= rows <= MAX_VALUES or nodes.min(initial=0) < 0 or nodes.max(initial=0) > MAX_VALUES:
        raise DamagedMetadata("a record batch has an impossible length")
    offsets, lengths = buffers.T
    body_bytes = message.end - message.body_start
    if buffers.min(initial=0) < 0 or np.any(lengths > body_bytes - offsets):
        raise DamagedMetadata("a buffer lies outside its record batch")
    offsets += message.body_start

    codec = None
    if compression := header.table(3):
        codec = _CODECS.get(compression.number(0, "<b"))
        if codec is None or compression.number(1, "<b"):
            raise Unsupported("its compression is neither LZ4 nor Zstandard")
    return Batch(rows, nodes, buffers, header.structs(4, 1)[:, 0], codec)
