"""Compressed streams and values. A stream allows no random access, so sources inflate it into the cache."""

import zlib
from collections.abc import Callable, Iterator
from typing import BinaryIO

MAX_DEFLATE_RATIO = 1032
MAX_INFLATED_BYTES = 2**31
_PIECE_BYTES = 4 * 2**20
_UNMEASURED_BYTES, _MEASURING_STEP = 2**25, 2**12
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
_GZIP, _BZIP2, _XZ = b"\x1f\x8b", b"BZh", b"\xfd7zXZ\0"
_ENDS_EARLY = "the compressed stream ends early, so the file is truncated"


class DamagedStream(ValueError):
    pass


def looks_compressed(head: bytes) -> bool:
    is_zlib = len(head) >= 2 and head[0] & 0x8F == 8 and int.from_bytes(head[:2]) % 31 == 0
    return is_zlib or head.startswith((_GZIP, _BZIP2, _XZ))


def has_no_ratio_limit(head: bytes) -> bool:
    return head.startswith((_BZIP2, _XZ))


def inflated_value(data: bytes, expected: int | None = None) -> bytes:
    """A large value is measured before it is kept, so that one without an end takes no memory."""
    limit = MAX_INFLATED_BYTES if expected is None else min(expected, MAX_INFLATED_BYTES)
    stream = zlib.decompressobj(_GZIP_OR_ZLIB)
    content = stream.decompress(data, min(limit + 1, _UNMEASURED_BYTES))
    size, rest = len(content), stream.unconsumed_tail
    for at in range(0, len(rest) + 1, _MEASURING_STEP):
        if stream.eof or size > limit:
            break
        size += len(stream.decompress(rest[at : at + _MEASURING_STEP]))
    if size > limit and limit == expected:
        raise ValueError(f"the compressed value holds more than the {expected:,} bytes of its shape")
    if size > limit or not stream.eof:
        raise ValueError("the compressed value ends early, or is above the limit of 2 GiB")
    return content if size == len(content) else zlib.decompress(data, _GZIP_OR_ZLIB, size)


def inflate(file: BinaryIO, advance: Callable[[int], None] = lambda _: None) -> Iterator[bytes]:
    """Yields the content of all members in bounded pieces, and reports the compressed bytes read."""
    file.seek(0)
    head = file.read(len(_XZ))
    file.seek(0)
    return _by_reader(file, advance, head) if head.startswith((_BZIP2, _XZ)) else _by_zlib(file, advance)


def _by_zlib(file: BinaryIO, advance: Callable[[int], None]) -> Iterator[bytes]:
    stream = zlib.decompressobj(_GZIP_OR_ZLIB)
    while pending := file.read(_PIECE_BYTES // 16):
        advance(len(pending))
        while pending:
            if stream.eof:
                pending = pending.lstrip(b"\0")  # Some writers pad after a member, and gzip allows it.
                if not pending:
                    break
                stream = zlib.decompressobj(_GZIP_OR_ZLIB)
            try:
                yield stream.decompress(pending, _PIECE_BYTES)
            except zlib.error as error:
                raise DamagedStream(f"the compressed stream is damaged ({error})") from None
            pending = stream.unused_data if stream.eof else stream.unconsumed_tail
    if not stream.eof:
        raise DamagedStream(_ENDS_EARLY)


def _by_reader(file: BinaryIO, advance: Callable[[int], None], head: bytes) -> Iterator[bytes]:
    import bz2
    import lzma

    reported = 0
    with (bz2.BZ2File if head.startswith(_BZIP2) else lzma.LZMAFile)(file) as content:
        while True:
            try:
                piece = content.read(_PIECE_BYTES)
            except EOFError:
                raise DamagedStream(_ENDS_EARLY) from None
            except MemoryError:  # An xz header may claim a dictionary of 4 GiB.
                raise DamagedStream("the compressed stream asks for more memory than there is") from None
            except (lzma.LZMAError, OSError) as error:
                if getattr(error, "errno", None):
                    raise
                raise DamagedStream(f"the compressed stream is damaged ({error})") from None
            advance(file.tell() - reported)
            reported = file.tell()
            if not piece:
                return
            yield piece
