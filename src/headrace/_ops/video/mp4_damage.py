"""Checks the tables of an MP4 against each other. FFmpeg believes each of them, and loses frames without a word."""

from collections.abc import Callable
from typing import Any

import numpy as np

from headrace._core.memory import Array
from headrace._ops.media import MediaError
from headrace._ops.video import boxes
from headrace._ops.video.boxes import Boxes
from headrace._ops.video.times import are_times_odd

# All that ISO/IEC 14496-12 and QuickTime put among a track's tables.
_KNOWN_TABLES = frozenset(
    {b"stsd", b"stts", b"ctts", b"cslg", b"stsc", b"stsz", b"stz2", b"stco", b"co64", b"stss", b"stsh", b"stps"}
    | {b"padb", b"stdp", b"sdtp", b"sbgp", b"sgpd", b"csgp", b"subs", b"saiz", b"saio", b"senc"}
    | {b"free", b"skip", b"uuid", b"udta"}
)
# Writers differ by a few frames in what they count as a track's duration.
_SLACK_IN_FRAMES = 8
_WRONG_TIME = "the video is damaged: a wrong time in the MP4's tables hides a frame"

DecodersOrder = Callable[[], list[int]]
"""Decodes every packet in the tables, and gives their places in the order in which the frames come out."""


def require_whole_tables(file: memoryview, track_number: int, packets: list[Any], order: DecodersOrder) -> None:
    """Raises if FFmpeg shows fewer frames than the tables list, and damage is the reason. `packets` are FFmpeg's."""
    shown_places = [packet.pos for packet in packets if packet.size and not packet.is_discard]
    try:
        _require_whole_tables(file, track_number, shown_places, order)
    except MediaError:
        raise
    except boxes.UNREADABLE:  # FFmpeg reads more kinds of tables than are checked here.
        return


def _require_whole_tables(file: memoryview, track_number: int, shown_places: list[int], order: DecodersOrder) -> None:
    track = boxes.tracks_of(file)[track_number]
    tables = boxes.tables_of(track)
    has_all_frames = len(set(shown_places)) >= boxes.number_at(tables[b"stsz"], 8)
    first_chunks, _, descriptions = boxes.rows(tables[b"stsc"], ">u4", 3).T
    if not has_all_frames and (np.diff(first_chunks) < 0).any():
        raise MediaError("the video is damaged: the MP4's table of chunks is out of order")
    _require_equal_counts(tables)
    if has_all_frames:
        return
    sizes = boxes.packet_sizes(tables)
    # With a wrong time or none, a frame seems to be shown too early or too late, and the edit list hides it.
    if _are_miscounted(tables) or has_misnamed_offsets(tables, len(sizes)):
        raise MediaError("the video is damaged: the MP4's tables lack the times at which frames are shown")
    if descriptions.min() <= boxes.number_at(tables[b"stsd"], 4) < descriptions.max():
        raise MediaError("the video is damaged: the MP4's tables name a description of frames that it lacks")
    starts = boxes.packet_starts(tables, sizes)
    if (starts + sizes).max() > len(file):
        raise MediaError("the video is damaged: the MP4's tables put a frame past the end of the file")
    if not sizes.all():
        _require_no_bytes_left_over(file, tables, starts + sizes, sizes == 0)
    _require_rightly_hidden(track, np.where(sizes > 0, starts, -1), shown_places, order)


def has_miscounted_times(file: memoryview, track_number: int) -> bool:
    """FFmpeg then gives some packets the times of others."""
    try:
        return _are_miscounted(boxes.tables_of(boxes.tracks_of(file)[track_number]))
    except boxes.UNREADABLE:
        return False


def has_misnamed_offsets(tables: Boxes, count: int) -> bool:
    """Whether the table of the times of showing is missing, while an unknown box has rows like its rows."""
    if b"ctts" in tables:
        return False
    for kind in tables.keys() - _KNOWN_TABLES:
        content = tables[kind]
        if len(content) % 8 == 0:
            repeats = np.frombuffer(content, ">u4")[2::2]
            if count / 2 < repeats[repeats <= count].sum() <= count:
                return True
    return False


def outlasts_its_header(track: Boxes, durations: Array) -> bool:
    """Whether the packets last longer than the track says that it does."""
    header = boxes.inside(track, b"mdia")[b"mdhd"]
    has_long_numbers = header[0] == 1
    stated = int.from_bytes(header[24:32] if has_long_numbers else header[16:20], "big")
    excess = durations[:-1].sum() - stated
    return bool(stated > 0 and excess > 0 and excess > _SLACK_IN_FRAMES * np.median(durations))


def _require_equal_counts(tables: Boxes) -> None:
    """FFmpeg reads as many frames as have a size and a chunk. Writers do get one table wrong, so two must agree."""
    with_size = boxes.number_at(tables[b"stsz"], 8)
    with_time = int(boxes.rows(tables[b"stts"], ">u4", 2)[:, 0].sum())
    with_chunk = int(boxes.packets_of_chunks(tables, len(boxes.chunk_starts(tables))).sum())
    found, stated = sorted((with_size, with_chunk))
    if found < stated == with_time:
        raise MediaError(f"the video is damaged: the MP4's tables locate only {found:,} of its {stated:,} frames")


def _are_miscounted(tables: Boxes) -> bool:
    """Whether just one of the two tables of times covers all packets. Some writers are off by one."""
    if b"ctts" not in tables:
        return False
    count = boxes.number_at(tables[b"stsz"], 8)
    with_duration, with_offset = (boxes.rows(tables[kind], ">u4", 2)[:, 0].sum() for kind in (b"stts", b"ctts"))
    return count in (with_duration, with_offset) and bool(abs(with_duration - with_offset) > 1)


def _require_no_bytes_left_over(file: memoryview, tables: Boxes, ends: Array, is_empty: Array) -> None:
    """A packet may be empty. But if its size is lost, its chunk is the only kind that ends before the next begins."""
    chunks = [boxes.chunk_starts(boxes.tables_of(track)) for track in boxes.tracks_of(file)]
    box_ends = [end for _, _, end in boxes.spans_in(file)]
    borders = np.sort(np.concatenate([*chunks, box_ends]))

    starts = boxes.chunk_starts(tables)
    last_packets = boxes.packets_of_chunks(tables, len(starts)).cumsum() - 1
    chunk_ends = ends[last_packets]
    borders_at_end = borders.searchsorted(chunk_ends, side="right") - borders.searchsorted(chunk_ends)
    has_gap = borders_at_end <= (chunk_ends == starts)  # An empty chunk ends at its own start.
    has_empty_packet = np.diff(is_empty.cumsum()[last_packets], prepend=0) > 0
    if has_gap.any() and has_empty_packet[has_gap].all():
        raise MediaError("the video is damaged: the MP4's tables give no size to a frame that has data")


def _require_rightly_hidden(track: Boxes, starts: Array, shown_places: list[int], order: DecodersOrder) -> None:
    """A damaged time moves a frame out of the edit. The decoder still gives that frame in its true place."""
    tables = boxes.tables_of(track)
    count = len(starts)
    durations = boxes.expanded(tables[b"stts"], count)
    decoding_times = durations.cumsum() - durations
    offsets = _offsets(tables, count)
    stamps = decoding_times + offsets
    if offsets.min() < -durations.sum():
        raise MediaError(_WRONG_TIME)
    is_key = boxes.key_packets(tables, count) if b"stss" in tables else np.zeros(count, bool)
    if not outlasts_its_header(track, durations) and not are_times_odd(stamps, decoding_times, is_key):
        return
    stamp_at = dict(zip(starts.tolist(), stamps.tolist(), strict=True))
    places = order()
    stamps = np.array([stamp_at[place] for place in places])
    is_shown = np.isin(places, shown_places)
    latest_shown_before = np.maximum.accumulate(np.where(is_shown, stamps, -np.inf))
    earliest_shown_after = np.minimum.accumulate(np.where(is_shown, stamps, np.inf)[::-1])[::-1]
    is_out_of_place = (stamps < latest_shown_before) | (stamps > earliest_shown_after)
    if (is_out_of_place & ~is_shown).any():
        raise MediaError(_WRONG_TIME)


def _offsets(tables: Boxes, count: int) -> Array:
    """As FFmpeg reads them, even if the rows cover too many packets."""
    repeats, values = boxes.rows(tables[b"ctts"], ">i4", 2).T
    row_of_packet = repeats.clip(0).cumsum().searchsorted(np.arange(count), side="right")
    offsets: Array = np.append(values, 0)[row_of_packet]
    return offsets
