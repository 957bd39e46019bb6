"""Checks an MPEG program stream. FFmpeg passes over a packet whose header is damaged, and loses its frames."""

import re

from headrace._ops.media import MediaError
from headrace._ops.video.mpeg2 import PICTURE, START_CODE

_PACK_START = re.compile(rb"\x00\x00\x01\xba")
# Each higher code begins a packet that states its length.
_PACK = 0xBA


def require_pictures_in_packets(file: memoryview) -> None:
    """For MPEG-1 and MPEG-2 video. A recording may begin within a packet, and may have other data after its last."""
    is_picture_astray = False
    found = _PACK_START.search(file)
    while found:
        position = found.end()
        code = file[position - 1]
        if code == PICTURE:
            is_picture_astray |= _is_picture_header(file[position : position + 2])
        elif code == _PACK and is_picture_astray:
            raise MediaError("the video is damaged: a frame lies outside the packets of its program stream")
        elif code > _PACK:
            position += 2 + int.from_bytes(file[position : position + 2], "big")
        found = START_CODE.search(file, position)


def _is_picture_header(data: memoryview) -> bool:
    """Ten bits number the frame, and three say that it is an I-, P- or B-frame."""
    return len(data) == 2 and 1 <= data[1] >> 3 & 7 <= 3
