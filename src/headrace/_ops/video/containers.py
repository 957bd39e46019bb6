"""Recognises video files, and those that were cut short. FFmpeg reads most of the latter as shorter videos."""

from headrace._ops.video.flv import is_flv_cut
from headrace._ops.video.transport import is_transport_stream

_MP4_FIRST_BOXES = (b"ftyp", b"moov", b"mdat", b"wide", b"free", b"styp")
_BRANDS_WITHOUT_VIDEO = (b"avif", b"heic", b"heix", b"mif1", b"M4A ", b"M4B ")
_MATROSKA = b"\x1a\x45\xdf\xa3"
_FLV, _MPEG_PROGRAM = b"FLV\x01", b"\0\0\x01\xba"
# What a writer leaves in an AVI's header if it cannot go back to fill the size in.
_UNKNOWN_RIFF_SIZES = (0, 2**32 - 1)


def is_video(data: object) -> bool:
    """Whether it starts as the usual video files do. Such a file may still hold only sound."""
    if not isinstance(data, bytes):
        return False
    if data[4:8] in _MP4_FIRST_BOXES and data[0] == 0:
        return data[8:12] not in _BRANDS_WITHOUT_VIDEO
    return data.startswith((_MATROSKA, _FLV, _MPEG_PROGRAM)) or _is_avi(data) or is_transport_stream(data)


def is_cut_short(file: memoryview) -> bool:
    """Whether the sizes in an AVI or an FLV reach past its end. The other containers have checks of their own."""
    if _is_avi(file):
        return _is_avi_cut(file)
    return file[:4] == _FLV and is_flv_cut(file)


def _is_avi(file: bytes | memoryview) -> bool:
    return file[:4] == b"RIFF" and file[8:12] == b"AVI "


def _is_avi_cut(file: memoryview) -> bool:
    """A large file has several RIFF chunks."""
    position = 0
    while bytes(file[position : position + 4]) == b"RIFF":
        size = int.from_bytes(file[position + 4 : position + 8], "little")
        if size in _UNKNOWN_RIFF_SIZES:
            return False
        if position + 8 + size > len(file):
            return True
        position += 8 + size + size % 2
    return False
