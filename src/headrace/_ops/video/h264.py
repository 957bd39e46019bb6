"""Tells the two kinds of key frame in H.264 apart."""

import re
from typing import Any

_IDR_SLICE = 5
_TYPE_BITS = 0x1F
_IDR_AFTER_START_CODE = re.compile(rb"\x00\x00\x01[\x25\x45\x65]")


def is_idr(packet: Any, extradata: bytes | None) -> bool:
    """Whether the decoder starts afresh here. After another key frame, the stream still mentions earlier frames."""
    data = memoryview(packet)
    has_length_prefixes = extradata is not None and len(extradata) > 4 and extradata[0] == 1
    if extradata is None or not has_length_prefixes:
        return _IDR_AFTER_START_CODE.search(data) is not None
    prefix_bytes = (extradata[4] & 3) + 1
    position = 0
    while position + prefix_bytes < len(data):
        if data[position + prefix_bytes] & _TYPE_BITS == _IDR_SLICE:
            return True
        position += prefix_bytes + int.from_bytes(data[position : position + prefix_bytes], "big")
    return False
