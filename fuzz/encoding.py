"""Builds protobuf messages, TFRecord frames and compressed streams for the seeds."""

import bz2
import gzip
import lzma
import struct
import zlib
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import zstandard

from headrace._native import masked_crc32c

PACKERS: tuple[Callable[[bytes], bytes], ...] = (
    bytes,
    partial(gzip.compress, compresslevel=1, mtime=0),
    zlib.compress,
    partial(bz2.compress, compresslevel=1),
    partial(lzma.compress, preset=0),
    zstandard.compress,
)


def packed(choice: int, content: bytes) -> bytes:
    """Compresses after the mutation, as a mutated stream hardly ever inflates."""
    return PACKERS[choice](content) if choice < len(PACKERS) else content


def varint(value: int) -> bytes:
    value %= 2**64
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


def field(number: int, value: int | bytes) -> bytes:
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    return varint(number << 3 | 2) + varint(len(value)) + value


def feature(values: Sequence[Any]) -> bytes:
    if not values:
        return b""
    if isinstance(values[0], bytes):
        return field(1, b"".join(field(1, value) for value in values))
    if isinstance(values[0], float):
        return field(2, field(1, struct.pack(f"<{len(values)}f", *values)))
    return field(3, field(1, b"".join(map(varint, values))))


def _entries(values: Mapping[str, bytes]) -> bytes:
    return b"".join(field(1, field(1, key.encode()) + field(2, value)) for key, value in values.items())


def example(**context: Sequence[Any]) -> bytes:
    return field(1, _entries({key: feature(values) for key, values in context.items()}))


def feature_lists(**lists: Sequence[Sequence[Any]]) -> bytes:
    """After an Example, it makes a SequenceExample."""
    return field(2, _entries({key: b"".join(field(1, feature(s)) for s in steps) for key, steps in lists.items()}))


def tensor(code: int, shape: Sequence[int], values: bytes) -> bytes:
    return field(1, code) + field(2, b"".join(field(2, field(1, size)) for size in shape)) + values


def checksummed(content: bytes) -> bytes:
    return content + struct.pack("<I", masked_crc32c(content))


def frame(payload: bytes) -> bytes:
    return checksummed(struct.pack("<Q", len(payload))) + checksummed(payload)
