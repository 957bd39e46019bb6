"""GZIP and ZLIB streams. They allow no random access, so sources inflate them once, into the cache."""

import zlib
from collections.abc import Callable, Iterator

_PIECE_BYTES = 4 * 2**20
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS


class DamagedStream(ValueError):
    pass


def looks_compressed(head: bytes) -> bool:
    is_zlib = len(head) >= 2 and head[0] & 0x8F == 8 and int.from_bytes(head[:2]) % 31 == 0
    return is_zlib or head.startswith(b"\x1f\x8b")


def inflate(path: str, advance: Callable[[int], None]) -> Iterator[bytes]:
    """Yields the content of all members in bounded pieces, and reports the compressed bytes read."""
    stream = zlib.decompressobj(_GZIP_OR_ZLIB)
    with open(path, "rb") as file:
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
        raise DamagedStream("the compressed stream ends early, so the file is truncated")
