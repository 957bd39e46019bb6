"""Checks the frames of MPEG-4 Part 2. FFmpeg drops one whose header is damaged, without a word."""

from collections.abc import Iterator
from typing import Any

from headrace._ops.media import MediaError
from headrace._ops.video.mpeg4_headers import (
    B_FRAME,
    FRAME_START,
    I_FRAME,
    LAYER,
    FrameHeader,
    UnusualStreamError,
    bits_of_times,
    frame_header,
    has_data,
)

# Some encoders misstate the length of the times. About half of their headers then seem wrong, and FFmpeg copes.
_SOUND_HEADERS_FOR_EACH_DAMAGED = 7


def require_whole_frames(packets: list[Any], extradata: bytes | None) -> None:
    try:
        by_packet = list(_headers_of(packets, extradata or b""))
    except UnusualStreamError:
        return
    headers = [header for each in by_packet for header in each]
    damaged = headers.count(None)
    if not damaged:
        _require_packed_frames([[header for header in each if header] for each in by_packet if each])
    elif damaged * _SOUND_HEADERS_FOR_EACH_DAMAGED <= len(headers) - damaged:
        raise MediaError("the video is damaged: a frame has data, but its header is wrong or says that it has none")


def _headers_of(packets: list[Any], extradata: bytes) -> Iterator[list[FrameHeader | None]]:
    """Those of each packet. None stands for a frame that has data, but no header that fits."""
    layer = LAYER.search(extradata)
    for packet in packets:
        before, *bodies = bytes(packet).split(FRAME_START)
        layer = LAYER.search(before) or layer
        if layer is None:
            continue
        time_bits = bits_of_times(layer[1])
        headers: list[FrameHeader | None] = []
        for body in bodies:
            try:
                headers.append(frame_header(body, time_bits))
            except UnusualStreamError:
                if has_data(body):
                    headers.append(None)
        yield headers


def _require_packed_frames(by_packet: list[list[FrameHeader]]) -> None:
    """A packet of two frames has a placeholder after its B-frames. If one of the two is lost, that is left over."""
    is_packed = is_one_waiting = follows_b_frame = has_begun = False
    reference_ticks = None
    are_placeholders = []  # For each empty frame for which no frame waits. The others say that nothing changed.
    for headers in by_packet:
        frames = [header for header in headers if header.has_pixels]
        if frames:
            first = frames[0]
            has_begun |= first.kind == I_FRAME
            is_packed |= len(frames) > 1
            is_one_waiting |= len(frames) > 1
            follows_b_frame = first.kind == B_FRAME
            reference_ticks = reference_ticks if follows_b_frame else first.ticks
            continue
        if has_begun and not is_one_waiting:
            repeats_time = headers[0].seconds == 0 and headers[0].ticks == reference_ticks
            are_placeholders.append(follows_b_frame or repeats_time)
        is_one_waiting = follows_b_frame = False
    if is_packed and are_placeholders and all(are_placeholders):
        raise MediaError("the video is damaged: one of two frames that were packed together is lost")
