"""Checks the frames of MPEG-1 and MPEG-2. FFmpeg takes one that has lost its header for a part of another."""

import re
from typing import Any

from headrace._ops.media import MediaError

START_CODE = re.compile(rb"\x00\x00\x01(.)", re.DOTALL)
PICTURE = 0x00
_LAST_SLICE = 0xAF
_SEQUENCE, _GROUP = 0xB3, 0xB8
# In taller frames, the code of a slice does not tell its row.
MOST_ROWS_TO_CHECK = 2800


def require_picture_headers(packets: list[Any]) -> None:
    """Slices follow a picture's header, from the top down. A recording may begin within a picture."""
    lowest_row = None  # That the next slice may have. It is 0 right after a picture's header.
    for packet in packets:
        for (code,) in START_CODE.findall(memoryview(packet)):
            if lowest_row == 0 and code in (PICTURE, _SEQUENCE, _GROUP):
                raise MediaError("the video is damaged: a frame has a header, but no data")
            if code == PICTURE:
                lowest_row = 0
            elif code in (_SEQUENCE, _GROUP):
                lowest_row = _LAST_SLICE + 1
            elif code <= _LAST_SLICE and lowest_row is not None:
                if code < lowest_row:
                    raise MediaError("the video is damaged: a frame has lost its header")
                lowest_row = code
