"""Checks the fragments of an MP4. FFmpeg passes over one whose header is damaged, and loses its frames."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from headrace._ops.media import MediaError
from headrace._ops.video import boxes
from headrace._ops.video.boxes import number_at

# The optional fields of a track's header and of a run's header, by their flags, with their bytes.
_FIELDS_BEFORE_DEFAULT_SIZE = {0x1: 8, 0x2: 4, 0x8: 4}
_HAS_DEFAULT_SIZE = 0x10
_FIELDS_BEFORE_ROWS = {0x1: 4, 0x4: 4}
_HAS_DURATIONS, _HAS_SIZES, _ALL_COLUMNS = 0x100, 0x200, 0xF00
_NO_HEADER = "the video is damaged: a fragment of the MP4 has no header"


class _Run(NamedTuple):
    """Packets of one track that lie end to end."""

    track_id: int
    packets: int
    size: int


def require_whole_fragments(file: memoryview, track_id: int, packets: list[Any]) -> None:
    """The headers must list all the data, and FFmpeg must have found the `packets` that they list for this track."""
    spans = list(boxes.spans_in(file))
    movie_end, default_sizes = _movie(file, spans)
    if not default_sizes:
        return
    listed_packets = 0
    unlisted_bytes: list[int] = []  # For each fragment.
    places = np.array([packet.pos for packet in packets if packet.size], np.int64)
    first_header = next((start for kind, start, _ in spans if kind == b"moof"), len(file))
    for kind, start, end in spans:
        if kind == b"moof":
            runs = _runs_in(file[start:end], default_sizes)
            listed_packets += sum(run.packets for run in runs if run.track_id == track_id)
            unlisted_bytes.append(-sum(run.size for run in runs))
        elif kind == b"mdat" and unlisted_bytes:
            unlisted_bytes[-1] += end - start
        elif kind == b"mdat":
            if end > start and _follows_lost_fragment(file, packets):
                raise MediaError(_NO_HEADER)
        elif start > movie_end and _is_misnamed_header(file[start:end]):
            raise MediaError(_NO_HEADER)

    # A writer that pads its fragments pads most of them.
    if 0 < sum(count > 0 for count in unlisted_bytes) <= len(unlisted_bytes) / 2:
        raise MediaError("the video is damaged: a fragment of the MP4 has data that its header does not list")
    found_packets = np.count_nonzero(places > first_header)
    if found_packets < listed_packets:
        raise MediaError(f"the video is damaged: only {found_packets:,} of its {listed_packets:,} frames can be read")
    _require_no_false_overlap([packet for packet in packets if packet.pos > first_header])


def _require_no_false_overlap(packets: list[Any]) -> None:
    """FFmpeg hides frames where fragments overlap. But if the whole has time for every frame, one time is wrong."""
    if not any(later.is_discard and not earlier.is_discard for earlier, later in pairwise(packets)):
        return
    times = np.array([packet.dts for packet in packets if packet.dts is not None])
    usual_step = np.median(np.diff(times))
    implied_start = times[-1] - usual_step * (len(times) - 1)
    # The wrong time may be the first, which is usually 0.
    if min(abs(implied_start - times[0]), abs(implied_start)) < usual_step / 2:
        raise MediaError("the video is damaged: a wrong time in a fragment of the MP4 hides frames")


def _movie(file: memoryview, spans: list[tuple[bytes, int, int]]) -> tuple[int, dict[int, int]]:
    """Where the movie's header ends, and the default size of each track's packets. Without fragments there are none."""
    for kind, start, end in spans:
        if kind == b"moov":
            extensions = boxes.all_of_kind(b"mvex", file[start:end])
            defaults = [box for extension in extensions for box in boxes.all_of_kind(b"trex", extension)]
            return end, {number_at(box, 4): number_at(box, 16) for box in defaults}
    return len(file), {}


def _is_misnamed_header(content: memoryview) -> bool:
    return bytes(content[4:8]) == b"mfhd"


def _follows_lost_fragment(file: memoryview, packets: list[Any]) -> bool:
    """For data before the first header: whether no table lists any of it, and the video starts late."""
    try:
        has_tables = any(number_at(boxes.tables_of(track)[b"stsz"], 8) for track in boxes.tracks_of(file))
    except boxes.UNREADABLE:
        return False
    return not has_tables and bool(packets) and (packets[0].dts or 0) > 0


def _runs_in(header: memoryview, default_sizes: dict[int, int]) -> list[_Run]:
    try:
        return [run for part in boxes.all_of_kind(b"traf", header) for run in _runs_of_track(part, default_sizes)]
    except boxes.UNREADABLE:
        raise MediaError("the video is damaged: the header of a fragment of the MP4 cannot be read") from None


def _runs_of_track(part: memoryview, default_sizes: dict[int, int]) -> Iterator[_Run]:
    header = boxes.boxes_in(part)[b"tfhd"]
    flags, track_id = number_at(header, 0), number_at(header, 4)
    default_size = default_sizes[track_id]
    if flags & _HAS_DEFAULT_SIZE:
        default_size = number_at(header, 8 + _bytes_of(_FIELDS_BEFORE_DEFAULT_SIZE, flags))
    for run in boxes.all_of_kind(b"trun", part):
        flags, count = number_at(run, 0), number_at(run, 4)
        if flags & _HAS_SIZES:
            width = (flags & _ALL_COLUMNS).bit_count()
            values = np.frombuffer(run, ">u4", count * width, 8 + _bytes_of(_FIELDS_BEFORE_ROWS, flags))
            sizes = values[1 if flags & _HAS_DURATIONS else 0 :: width]
            yield _Run(track_id, int(np.count_nonzero(sizes)), int(sizes.sum()))
        elif default_size:
            yield _Run(track_id, count, count * default_size)


def _bytes_of(fields: dict[int, int], flags: int) -> int:
    return sum(size for flag, size in fields.items() if flags & flag)
