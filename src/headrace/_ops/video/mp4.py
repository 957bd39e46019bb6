"""Lists the packets of an MP4 from its tables, so that only those of the clip are ever read.

FFmpeg's own index has each packet's place but not its time of showing. It is used to check what is read here.
"""

from typing import Any

import numpy as np

from headrace._core.memory import Array
from headrace._ops.video import boxes
from headrace._ops.video.boxes import Boxes, number_at
from headrace._ops.video.listing import Listing, new_packet
from headrace._ops.video.mp4_damage import has_misnamed_offsets, outlasts_its_header
from headrace._ops.video.times import are_times_odd

_EMPTY_EDIT = -1
_NORMAL_RATE = 0x10000
_EDITS = {
    0: np.dtype([("duration", ">u4"), ("start", ">i4"), ("rate", ">u4")]),
    1: np.dtype([("duration", ">u8"), ("start", ">i8"), ("rate", ">u4")]),
}


def listing_of_mp4(file: memoryview, stream: Any, first_packet: Any) -> Listing | None:
    """None for fragments, several edits, damaged tables and the like. Reading all packets then tells."""
    try:
        return _listing(file, stream, first_packet)
    except boxes.UNREADABLE:
        return None


def _listing(file: memoryview, stream: Any, first_packet: Any) -> Listing | None:
    top = boxes.boxes_in(file)
    track = boxes.boxes_in(boxes.all_of_kind(b"trak", top[b"moov"])[stream.index])
    tables = boxes.tables_of(track)
    has_one_description = number_at(tables[b"stsd"], 4) == 1
    if b"moof" in top or not has_one_description or not _plays_one_stretch(track):
        return None

    entries = stream.index_entries
    count = len(entries)
    sizes = boxes.packet_sizes(tables)
    if len(sizes) != count or has_misnamed_offsets(tables, count):
        return None
    starts = boxes.packet_starts(tables, sizes)
    ends = starts + sizes
    if starts[0] != first_packet.pos or starts[-1] != entries[-1].pos or first_packet.pts is None:
        return None
    if not sizes.all() or starts.min() < 0 or ends.max() > len(file):
        return None

    durations = boxes.expanded(tables[b"stts"], count)
    if (durations[:-1] <= 0).any():  # FFmpeg mends such times in its own way.
        return None
    stamps = decoding_times = durations.cumsum() - durations
    is_key = boxes.key_packets(tables, count)
    if b"ctts" in tables:
        stamps = decoding_times + boxes.expanded(tables[b"ctts"], count)
        if are_times_odd(stamps, decoding_times, is_key):
            return None
    stamps += first_packet.pts - stamps[0]

    is_shown = _is_shown(entries, stamps)
    if not is_shown.all() and outlasts_its_header(track, durations):
        return None

    def packet(number: int) -> Any:
        return new_packet(file[starts[number] : ends[number]], int(stamps[number]))

    return Listing(stamps, durations, is_key, is_shown, packet)


def _plays_one_stretch(track: Boxes) -> bool:
    """Whether the edit list, if any, does no more than delay the video and trim its ends."""
    if b"edts" not in track:
        return True
    table = boxes.inside(track, b"edts")[b"elst"]
    edits = np.frombuffer(table, _EDITS[table[0]], number_at(table, 4), 8)
    return bool((edits["start"][:-1] == _EMPTY_EDIT).all() and edits["rate"][-1] == _NORMAL_RATE)


def _is_shown(entries: Any, stamps: Array) -> Array:
    """Asks FFmpeg which frames the edit hides, from each end inwards."""
    is_shown = np.ones(len(stamps), bool)
    in_order = stamps.argsort(kind="stable")
    for packets in (in_order, in_order[::-1]):
        for packet in packets:
            if not entries[int(packet)].is_discard:
                break
            is_shown[packet] = False
    return is_shown
