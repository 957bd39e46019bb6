"""LZ4 as Deep Lake writes it: a block after its inflated size, or in the oldest data sets, a frame."""

from functools import cache
from typing import Any

from headrace._core.extras import needing_extra
from headrace._sources.shapes import MAX_SAMPLE_BYTES

MAX_RATIO = 256
"""No LZ4 data inflates to more than this many times its size."""
_FRAME_SIGNATURE = b"\x04\x22\x4d\x18"


@cache
def _lz4() -> Any:
    with needing_extra("deeplake", "Reading LZ4"):
        import lz4.block
        import lz4.frame
    return lz4


def inflated(packed: bytes, limit: int = MAX_SAMPLE_BYTES - 1) -> bytes:
    """Raises ValueError if the data is damaged, or would pass the limit."""
    if not packed:
        return b""
    lz4 = _lz4()
    limit = min(limit, MAX_RATIO * len(packed))
    try:
        if packed.startswith(_FRAME_SIGNATURE):
            frame = lz4.frame.LZ4FrameDecompressor()
            content = frame.decompress(packed, max_length=limit)
            if not frame.eof:
                raise ValueError(f"its LZ4 data is cut short, or holds more than {limit:,} bytes")
            return content
        size = int.from_bytes(packed[:4], "little")
        if size > limit:
            raise ValueError(f"its LZ4 data claims {size:,} bytes, and can hold at most {limit:,}")
        return lz4.block.decompress(packed) if size else b""
    except (lz4.block.LZ4BlockError, RuntimeError):
        raise ValueError("its LZ4 data is damaged") from None
