"""Compressed streams and values. A stream allows no random access, so sources inflate it into the cache."""

import io
import zlib
from collections.abc import Callable, Iterator
from typing import BinaryIO

MAX_DEFLATE_RATIO = 1032
MAX_INFLATED_BYTES = 2**31
_PIECE_BYTES = 4 * 2**20
_UNMEASURED_BYTES = 2**25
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
    """Reads all its streams. A large value is measured before it is kept, so an endless one takes no memory."""
    limit = MAX_INFLATED_BYTES if expected is None else min(expected, MAX_INFLATED_BYTES)
    kept, size = [], 0
    for piece in _by_zlib(io.BytesIO(data)):
        size += len(piece)
        if size > limit and limit == expected:
            raise ValueError(f"the compressed value holds more than the {expected:,} bytes of its shape")
        if size > limit:
            raise ValueError("the compressed value is above the limit of 2 GiB")
        if size <= _UNMEASURED_BYTES:
            kept.append(piece)
    if size <= _UNMEASURED_BYTES:
        return b"".join(kept)
    content = io.BytesIO()  # It hands over its buffer, where joining pieces would need the room twice.
    content.writelines(_by_zlib(io.BytesIO(data)))
    return content.getvalue()


def inflate(file: BinaryIO, advance: Callable[[int], None] = lambda _: None) -> Iterator[bytes]:
    """Yields the content of all members in bounded pieces, and reports the compressed bytes read."""
    file.seek(0)
    head = file.read(len(_XZ))
    file.seek(0)
    return _by_reader(file, advance, head) if head.startswith((_BZIP2, _XZ)) else _by_zlib(file, advance)


def _by_zlib(file: BinaryIO, advance: Callable[[int], None] = lambda _: None) -> Iterator[bytes]:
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
