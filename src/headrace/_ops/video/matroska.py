"""Checks the structure of a Matroska or WebM file. FFmpeg passes over what it cannot parse, and loses its frames."""

import zlib
from collections import Counter

from headrace._ops.media import MediaError

_SEGMENT, _CLUSTER, _BLOCK_GROUP = 0x18538067, 0x1F43B675, 0xA0
_BLOCKS = (0xA3, 0xA1)
_CHECKSUM_START = b"\xbf\x84"
_BLOCK_HEADER_BYTES = 4
# All else that RFC 9559 allows in a file, a segment and a cluster.
_OTHER_ELEMENTS = frozenset(
    {0x1A45DFA3, 0xEC, 0xBF}
    | {0x114D9B74, 0x1549A966, 0x1654AE6B, 0x1C53BB6B, 0x1941A469, 0x1043A770, 0x1254C367}
    | {0xE7, 0x5854, 0xA7, 0xAB, 0xAF}
)
_OTHERS_IN_A_GROUP = frozenset({0xEC, 0xBF, 0xA2, 0x75A1, 0x9B, 0xFA, 0xFB, 0xFD, 0xA4, 0x75A2, 0x8E, 0xC8})
_NUMBERS = frozenset({0xBF, 0xE7, 0xA7, 0xAB})
_LONGEST_NUMBER_BYTES = 8
_CUT_SHORT = "the video file is cut short"


def count_blocks(file: memoryview, one_block: int) -> int:
    """How many blocks the track has whose block starts at `one_block`. Raises if the file is damaged or cut."""
    blocks_of_track: Counter[int] = Counter()
    position, end = 0, len(file)
    group_end = 0
    while position < end:
        element, start, size = _element_at(file, position)
        if size is not None and start + size > end:
            raise MediaError(_CUT_SHORT)
        if element in (_SEGMENT, _CLUSTER, _BLOCK_GROUP):  # Their children come next. Live, they have no size.
            if element == _SEGMENT and size is not None:
                end = start + size
            if element == _CLUSTER and size is not None:
                _require_checksum(file[start : start + size], position)
            if element == _BLOCK_GROUP and size is not None:
                group_end = start + size
            position = start
            continue
        others = _OTHERS_IN_A_GROUP if position < group_end else _OTHER_ELEMENTS
        if size is None or (element not in _BLOCKS and element not in others):
            raise _damaged_at(position)
        if element in _NUMBERS and size > _LONGEST_NUMBER_BYTES:  # It is a block whose id has changed.
            raise _damaged_at(position)
        if element in _BLOCKS and size > _BLOCK_HEADER_BYTES:
            blocks_of_track[file[start]] += 1
        position = start + size
    return blocks_of_track[file[one_block]]


def _element_at(file: memoryview, position: int) -> tuple[int, int, int | None]:
    """Its id, where its content starts, and its size if that is known. A number's first byte tells its length."""
    size_start = position + 9 - file[position].bit_length()
    if size_start >= len(file):
        raise MediaError(_CUT_SHORT)
    size_length = 9 - file[size_start].bit_length()
    start = size_start + size_length
    if start > len(file):
        raise MediaError(_CUT_SHORT)
    unknown = (1 << 7 * size_length) - 1
    size = int.from_bytes(file[size_start:start], "big") & unknown
    return int.from_bytes(file[position:size_start], "big"), start, None if size == unknown else size


def _require_checksum(cluster: memoryview, position: int) -> None:
    if cluster[:2] == _CHECKSUM_START and zlib.crc32(cluster[6:]) != int.from_bytes(cluster[2:6], "little"):
        raise _damaged_at(position)


def _damaged_at(position: int) -> MediaError:
    return MediaError(f"the video is damaged in the Matroska element at byte {position:,}")
