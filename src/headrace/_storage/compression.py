"""Compressed streams and values. A stream allows no random access, so sources inflate it into the cache."""

import io
import re
import zlib
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any, BinaryIO

from headrace._core.extras import needing_extra

MAX_DEFLATE_RATIO = 1032
MAX_INFLATED_BYTES = 2**31
_PIECE_BYTES = 4 * 2**20
_UNMEASURED_BYTES = 2**25
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
_GZIP, _BZIP2, _XZ = b"\x1f\x8b", b"BZh", b"\xfd7zXZ\0"
_ENDS_EARLY = "the compressed stream ends early, so the file is truncated"

_ZSTANDARD = b"\x28\xb5\x2f\xfd"
# A frame with no content. Parallel writers put one before each of the others, and seekable files end with one.
_SKIPPABLE_FRAME = re.compile(rb"[\x50-\x5f]\x2a\x4d\x18")
# The largest that `zstd --long` writes, as in the dumps of Reddit.
_MAX_WINDOW_BYTES = 2**31
_REPEATED_BYTE_BLOCK = 1


class DamagedStream(ValueError):
    pass


def _damaged(error: Exception | str) -> DamagedStream:
    return DamagedStream(f"the compressed stream is damaged ({error})")


def is_zstandard(head: bytes) -> bool:
    return head.startswith(_ZSTANDARD) or bool(_SKIPPABLE_FRAME.match(head))


def looks_compressed(head: bytes) -> bool:
    is_zlib = len(head) >= 2 and head[0] & 0x8F == 8 and int.from_bytes(head[:2]) % 31 == 0
    return is_zlib or head.startswith(_GZIP) or has_no_ratio_limit(head)


def has_no_ratio_limit(head: bytes) -> bool:
    return head.startswith((_BZIP2, _XZ)) or is_zstandard(head)


def inflated_value(data: bytes, expected: int | None = None) -> bytes:
    """Reads all its streams. A large value is measured before it is kept, so an endless one takes no memory."""
    limit = MAX_INFLATED_BYTES if expected is None else min(expected, MAX_INFLATED_BYTES)
    kept, size = [], 0
    for piece in inflate(io.BytesIO(data)):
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
    content.writelines(inflate(io.BytesIO(data)))
    return content.getvalue()


def inflate(file: BinaryIO, advance: Callable[[int], None] = lambda _: None) -> Iterator[bytes]:
    """Yields the content of all members in bounded pieces, and reports the compressed bytes read."""
    file.seek(0)
    head = file.read(len(_XZ))
    file.seek(0)
    if is_zstandard(head):
        return _by_zstandard(file, advance)
    if head.startswith((_BZIP2, _XZ)):
        return _by_reader(file, advance, head)
    return _by_zlib(file, advance)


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
                raise _damaged(error) from None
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
                raise _damaged(error) from None
            advance(file.tell() - reported)
            reported = file.tell()
            if not piece:
                return
            yield piece


def zstandard_package() -> ModuleType:
    with needing_extra("zstd", "Reading Zstandard"):
        import zstandard
    return zstandard


def _by_zstandard(file: BinaryIO, advance: Callable[[int], None]) -> Iterator[bytes]:
    """The package's reader takes a cut file for a whole one, and its decoder has no limit on what one call returns.

    So the decoder is given one block at a time, which holds at most 128 KiB.
    """
    zstandard = zstandard_package()
    decompressor = zstandard.ZstdDecompressor(max_window_size=_MAX_WINDOW_BYTES)

    def take(count: int) -> bytes:
        data = file.read(count)
        if len(data) < count:
            raise DamagedStream(_ENDS_EARLY)
        advance(count)
        return data

    while first_byte := file.read(1):
        advance(1)
        signature = first_byte + take(len(_ZSTANDARD) - 1)
        if signature == _ZSTANDARD:
            try:
                yield from _frame_content(take, decompressor.decompressobj())
            except zstandard.ZstdError as error:
                raise _damaged(error) from None
        elif _SKIPPABLE_FRAME.match(signature):
            size = int.from_bytes(take(4), "little")
            for start in range(0, size, _PIECE_BYTES):
                take(min(_PIECE_BYTES, size - start))
        else:
            raise _damaged("what follows a Zstandard frame is no frame")


def _frame_content(take: Callable[[int], bytes], decoder: Any) -> Iterator[bytes]:
    """Reads one Zstandard frame from after its signature, as RFC 8878 lays it out."""
    descriptor = take(1)
    flags = descriptor[0]
    is_single_segment = bool(flags & 0x20)
    window_bytes = 0 if is_single_segment else 1
    dictionary_bytes = (0, 1, 2, 4)[flags & 3]
    size_bytes = (int(is_single_segment), 2, 4, 8)[flags >> 6]
    checksum_bytes = 4 if flags & 4 else 0
    decoder.decompress(_ZSTANDARD + descriptor + take(window_bytes + dictionary_bytes + size_bytes))

    is_last = False
    while not is_last:
        header = take(3)
        fields = int.from_bytes(header, "little")
        is_last = bool(fields & 1)
        kind = fields >> 1 & 3
        stored_bytes = 1 if kind == _REPEATED_BYTE_BLOCK else fields >> 3
        if is_last:
            stored_bytes += checksum_bytes
        if content := decoder.decompress(header + take(stored_bytes)):
            yield content
    if not decoder.eof:
        raise _damaged("a Zstandard frame does not end with its last block")
