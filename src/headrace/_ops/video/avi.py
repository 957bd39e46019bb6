"""Checks an AVI against its index. FFmpeg believes the header of each chunk, and loses the frame if that is damaged."""

from typing import Any

from headrace._ops.media import MediaError

# Some writers get all sizes in the index wrong, which does no harm.
_FRAMES_FOR_EACH_DAMAGED = 8


def lacks_list_of_frames(file: memoryview) -> bool:
    """FFmpeg then searches for frames, and ignores the index."""
    position = 12
    while position + 12 <= len(file):
        header = bytes(file[position : position + 12])
        if header.startswith(b"LIST") and header.endswith(b"movi"):
            return False
        size = int.from_bytes(header[4:8], "little")
        position += 8 + size + size % 2
    return True


def require_listed_sizes(packets: list[Any], listed_sizes: list[int]) -> None:
    if len(packets) != len(listed_sizes):
        return
    too_short = sum(packet.size < size for packet, size in zip(packets, listed_sizes, strict=True))
    if 0 < too_short * _FRAMES_FOR_EACH_DAMAGED <= len(packets):
        raise MediaError("the video is damaged: a frame is shorter than the AVI's index says")
