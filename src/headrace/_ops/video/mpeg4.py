"""Lists the frames of MPEG-4 Part 2, as DivX and Xvid write it, from their headers.

Its packets do not tell. AVI has no times of showing, a packet may only say that nothing changed, and a "packed"
stream stores a B-frame in the packet of the frame before it, with a placeholder later.
"""

import re
from typing import Any, NamedTuple

import numpy as np

from headrace._core.memory import Array
from headrace._ops.media import MediaError
from headrace._ops.video.listing import Listing, new_packet
from headrace._ops.video.mpeg4_headers import (
    B_FRAME,
    FRAME_START,
    I_FRAME,
    LAYER,
    PADDING,
    UnusualStreamError,
    bits_of_times,
    frame_header,
)

_SAYS_PACKED = re.compile(rb"\x00\x00\x01\xb2DivX\d+(?:Build|b)\d+p")
_FILLER_BYTES = 1  # What an encoder writes while it waits for later frames.


class _Frame(NamedTuple):
    kind: int
    packet: Any
    start: int
    end: int


def listing_of_mpeg4(packets: list[Any], times: list[int | None], extradata: bytes | None) -> Listing | None:
    """The frames that decoding all packets would give, or None if that is in doubt. Each packet has one of `times`."""
    if not packets or None in times or any(packet.is_discard or packet.is_corrupt for packet in packets):
        return None
    headers = (extradata or b"") + bytes(packets[0]).partition(FRAME_START)[0]
    try:
        frames, giving_packets = _frames_of(packets, headers)
    except UnusualStreamError:
        return None
    kinds = np.array([frame.kind for frame in frames])
    stamps = np.sort([times[number] or 0 for number in giving_packets])[_places_of_showing(kinds)]
    durations = np.full(len(frames), packets[-1].duration or 0)

    def packet(number: int) -> Any:
        frame = frames[number]
        data = bytes(frame.packet)[frame.start : frame.end]
        if frame.kind == I_FRAME:  # The first headers name the encoder, whose quirks the decoder must copy.
            data = headers + data
        return new_packet(data, int(stamps[number]))

    return Listing(stamps, durations, kinds == I_FRAME, np.ones(len(frames), bool), packet)


def _frames_of(packets: list[Any], headers: bytes) -> tuple[list[_Frame], list[int]]:
    """The frames in the order of decoding, and the numbers of the packets for which the decoder gives one."""
    layer = LAYER.search(headers)
    if layer is None:
        raise UnusualStreamError
    time_bits = bits_of_times(layer[1])
    is_packed = _SAYS_PACKED.search(headers) is not None

    frames: list[_Frame] = []
    giving_packets: list[int] = []
    for number, packet in enumerate(packets):
        found = _frames_in(packet, layer[1], time_bits)
        kinds = [frame.kind for frame in found]
        is_one_waiting = len(frames) > len(giving_packets)
        if is_one_waiting:
            is_usual = kinds in ([], [B_FRAME])
        elif kinds:
            is_usual = kinds[1:] in ([], [B_FRAME])
        else:  # A placeholder with no frame waiting may mean that damage has hidden one.
            is_usual = not is_packed or packet.size == _FILLER_BYTES
        is_packed |= len(kinds) > 1  # Even if the header that says so is lost.
        if not is_usual:
            raise UnusualStreamError
        frames += found
        if found or is_one_waiting:
            giving_packets.append(number)
    # If the last packet says that nothing changed, the decoder repeats a frame.
    if not frames or giving_packets[-1] != len(packets) - 1:
        raise UnusualStreamError
    return frames[: len(giving_packets)], giving_packets  # A frame that still waits at the end is never given.


def _frames_in(packet: Any, layer: bytes, time_bits: int) -> list[_Frame]:
    """Only those that have pixels."""
    data = bytes(packet)
    if len(data) == _FILLER_BYTES:
        return []
    headers, *bodies = data.split(FRAME_START)
    own_layer = LAYER.search(headers)
    if not bodies and not own_layer and data.strip(PADDING):  # The decoder would pass over it.
        raise MediaError("the video is damaged: a packet has no frame's header")
    if not bodies or (own_layer and own_layer[1] != layer):
        raise UnusualStreamError
    frames = []
    start, end = 0, len(headers)
    for body in bodies:
        end += len(FRAME_START) + len(body)
        header = frame_header(body, time_bits)
        if header.has_pixels:
            frames.append(_Frame(header.kind, packet, start, end))
        start = end
    return frames


def _places_of_showing(kinds: Array) -> Array:
    """A B-frame is shown at once. Any other is held back until the next such frame is decoded."""
    places = np.arange(len(kinds)) - 1
    held = np.flatnonzero(kinds != B_FRAME)
    places[held] = np.append(held, len(kinds))[1:] - 1
    return places
