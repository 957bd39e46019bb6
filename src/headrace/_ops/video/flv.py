"""Checks the tags of an FLV. FFmpeg passes over those that it cannot parse, and loses their frames."""

from collections.abc import Iterator

from headrace._ops.media import MediaError

_HEADER_BYTES, _TRAILER_BYTES = 11, 4
_TYPE_BITS = 0x1F
_VIDEO = 9
_OTHER_TYPES = (8, 15, 18)  # Sound, and scripts.
# What a tag may hold before the codec's data.
_PREFIX_BYTES = 8
_IS_EXTENDED = 0x80
_KEY_FRAME, _LAST_ROLE = 1, 5
# Configurations, ends of sequences, metadata, further tracks and modifiers.
_EXTENDED_WITHOUT_FRAME = (0, 2, 4, 5, 6, 7)
# H.264, MPEG-4 Part 2 and HEVC.
_CODECS_WITH_CONFIGURATION = (7, 9, 12)
_CONFIGURATION, _VERSION = 0, 1
_H264_FRAME_STARTS = (b"\x17\x01", b"\x27\x01")


def _tags_in(file: memoryview) -> Iterator[tuple[int, int]]:
    """Where each tag starts, and where its header says that its data ends."""
    position = _first_tag(file)
    while position < len(file):
        end = position + _HEADER_BYTES + int.from_bytes(file[position + 1 : position + 4], "big")
        yield position, end
        position = end + _TRAILER_BYTES


def _first_tag(file: memoryview) -> int:
    return int.from_bytes(file[5:9], "big") + _TRAILER_BYTES


def is_flv_cut(file: memoryview) -> bool:
    """The last tag may lack its trailer."""
    end_of_header = _first_tag(file) - _TRAILER_BYTES
    return max((end for _, end in _tags_in(file)), default=end_of_header) > len(file)


def count_frame_tags(file: memoryview) -> int:
    """How many tags hold a frame, at least. Raises if a frame follows a tag of a wrong type."""
    count = 0
    unknown_tag = None
    for position, end in _tags_in(file):
        kind = file[position] & _TYPE_BITS
        data = file[position + _HEADER_BYTES : end]
        if kind == _VIDEO and _holds_frame(data):
            if unknown_tag is not None:
                raise MediaError(f"the video is damaged in the FLV tag at byte {unknown_tag:,}")
            count += 1
        elif kind != _VIDEO and (kind not in _OTHER_TYPES or _is_h264_slice(data)):
            unknown_tag = unknown_tag or position
    return count


def _is_h264_slice(data: memoryview) -> bool:
    """Such a tag gives its length a second time, which sound and scripts do not."""
    return bytes(data[:2]) in _H264_FRAME_STARTS and int.from_bytes(data[5:9], "big") == len(data) - 9


def _holds_frame(data: memoryview) -> bool:
    """Whether a tag of video is none of the other things that it can be."""
    if len(data) <= _PREFIX_BYTES:
        return False
    role, form = data[0] >> 4 & 7, data[0] & 0xF
    if data[0] & _IS_EXTENDED:
        return role > _LAST_ROLE or form not in _EXTENDED_WITHOUT_FRAME
    if form in _CODECS_WITH_CONFIGURATION and data[1] == _CONFIGURATION:
        return role != _KEY_FRAME and data[5] != _VERSION
    return True
