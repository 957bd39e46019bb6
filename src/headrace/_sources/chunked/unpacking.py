"""Compressed shards. Each is turned into a plain shard in the cache when it is first needed."""

import io
import struct
from collections.abc import Iterator
from functools import partial
from typing import Any, BinaryIO

import numpy as np

from headrace._core.extras import needing_extra
from headrace._storage.compression import MAX_INFLATED_BYTES, DamagedStream, inflate, zstandard_package
from headrace._storage.file import File, Unpack
from headrace._storage.sequential import inflated_version

FRAMED_SIGNATURE = b"LDFZ01\0\0"
FRAMED_HEADER = struct.Struct("<8sHHIII")
"""The signature, a version, flags, and the numbers of records, of records in a frame, and of frames."""
_FRAME = struct.Struct("<IIQII")
"""Its first record, its number of records, its offset, and its sizes when compressed and when inflated."""
# Four bytes of Zstandard stand for a block of 128 KiB at most.
_MAX_ZSTANDARD_RATIO = 2**15


def unpacked_version(file: File, size: int, unpack: Unpack) -> File:
    return inflated_version(file)._replace(size=size, unpack=partial(_of_exact_size, unpack))


def _of_exact_size(unpack: Unpack, content: BinaryIO, size: int) -> Iterator[Any]:
    given = 0
    for piece in unpack(content, size):
        given += len(piece)
        if given > size:
            raise DamagedStream(f"the shard inflates to more than its {size:,} bytes")
        yield piece
    if given < size:
        raise DamagedStream(f"the shard inflates to only {given:,} of its {size:,} bytes")


def by_signature(content: BinaryIO, size: int) -> Iterator[bytes]:
    """gzip, bzip2 and Zstandard."""
    return inflate(content)


def cramjam_package() -> Any:
    with needing_extra("mds", "Reading Brotli or Snappy"):
        import cramjam
    return cramjam


def by_brotli(content: BinaryIO, size: int) -> Iterator[Any]:
    return _at_once(cramjam_package().brotli.decompress_into, content, size)


def by_snappy(content: BinaryIO, size: int) -> Iterator[Any]:
    return _at_once(cramjam_package().snappy.decompress_raw_into, content, size)


def _at_once(decompress_into: Any, content: BinaryIO, size: int) -> Iterator[Any]:
    inflated = np.empty(size, np.uint8)
    try:
        count = decompress_into(content.read(), inflated)
    except cramjam_package().DecompressionError as error:
        raise DamagedStream(f"the compressed stream is damaged ({error})") from None
    yield inflated[:count].data


def by_frames(content: BinaryIO, size: int) -> Iterator[bytes]:
    """LitData's chunks whose records are compressed in batches. Their offsets count from the first record."""
    *_, count, _, frame_count = FRAMED_HEADER.unpack(_exactly(content, FRAMED_HEADER.size))
    if frame_count > count or table_bytes(count) > size:
        raise DamagedStream("the header of its frames is damaged")
    offsets = np.frombuffer(_exactly(content, 4 * (count + 1)), "<u4")
    frames = _exactly(content, frame_count * _FRAME.size)
    yield struct.pack("<I", count) + (offsets + np.uint32(table_bytes(count))).tobytes()

    file_size = content.seek(0, io.SEEK_END)
    next_record = 0
    for first_record, records, offset, packed_size, inflated_size in _FRAME.iter_unpack(frames):
        if first_record != next_record or first_record + records > count:
            raise DamagedStream("the table of its frames is damaged")
        if offset + packed_size > file_size:
            raise DamagedStream("a frame is not inside the file, so the file is truncated or damaged")
        next_record += records
        if inflated_size != int(offsets[next_record]) - int(offsets[first_record]):
            raise DamagedStream("the table of its frames does not agree with that of its records")
        content.seek(offset)
        yield from _of_exact_size(by_signature, io.BytesIO(_exactly(content, packed_size)), inflated_size)


def _exactly(content: BinaryIO, count: int) -> bytes:
    data = content.read(count)
    if len(data) < count:
        raise DamagedStream("the file is truncated")
    return data


def table_bytes(count: int) -> int:
    """A plain shard starts with its count of records, and then one more offset than it has records."""
    return 4 * (count + 2)


def zstandard_size(head: bytes) -> int:
    """The size that a frame's header gives for its content. Raises ValueError if it gives none."""
    zstandard = zstandard_package()
    try:
        size = zstandard.frame_content_size(head)
    except zstandard.ZstdError:
        size = -1
    if size < 0:
        raise ValueError("it does not start with a Zstandard frame of a known size")
    return size


def inflated_record(decompressor: Any, record: bytes) -> bytes:
    """For LitData's chunks whose records are compressed one by one."""
    size = zstandard_size(record)
    if size > min(MAX_INFLATED_BYTES, _MAX_ZSTANDARD_RATIO * len(record)):
        raise ValueError(f"it claims to inflate to {size:,} bytes, which is above the limit")
    try:
        return decompressor.decompress(record, allow_extra_data=False)
    except zstandard_package().ZstdError as error:
        raise ValueError(f"its compressed bytes are damaged ({error})") from None
