"""What the packets of a video stream say of its frames before any is decoded."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from headrace._core.memory import Array
from headrace._ops.video.times import MOST_OVERTAKEN

_VP8_IS_SHOWN = 0x10
_CODECS_WITHOUT_REORDERING = frozenset({"vp8", "vp9", "av1", "mjpeg", "prores", "ffv1", "png"})


class Listing(NamedTuple):
    """Packets that hold one frame each. The arrays have a value for each packet, in the order of decoding."""

    stamps: Array
    """When the frame is shown."""
    durations: Array
    is_key: Array
    is_shown: Array
    packet: Callable[[int], Any]
    """Gives the packet of this number, for the decoder."""


class FrameIndex(NamedTuple):
    """Where the frames are among the packets of a `Listing`."""

    stamps: Array
    """The timestamp of each frame, in the order of showing."""
    packets: Array
    """The number of each frame's packet."""
    key_packets: Array
    """For each frame, the packet from which decoding reaches it."""
    is_reordered: bool
    listing: Listing

    @property
    def last_duration(self) -> int:
        return int(self.listing.durations[self.packets[-1]])


def listing_of_packets(packets: list[Any], codec: str) -> Listing | None:
    """None if a packet has no timestamp, or one that the codec rules out."""
    stamps = [packet.pts for packet in packets]
    if not stamps or None in stamps:
        return None
    durations = np.array([packet.duration or 0 for packet in packets])
    is_key = np.array([packet.is_keyframe for packet in packets])
    is_shown = np.array([not packet.is_discard for packet in packets])  # An edit list discards packets.
    if codec == "vp8":
        is_shown &= [bool(memoryview(packet)[0] & _VP8_IS_SHOWN) for packet in packets]
    if codec in _CODECS_WITHOUT_REORDERING and (np.diff(np.array(stamps)[is_shown]) < 0).any():
        return None
    return Listing(np.array(stamps), durations, is_key, is_shown, packets.__getitem__)


def new_packet(data: Any, stamp: int) -> Any:
    import av

    # A packet that wrapped the data would lack the zeros that decoders expect after it.
    packet = av.Packet(len(data))
    packet.update(data)
    packet.pts = stamp
    return packet


def frame_index(listing: Listing) -> FrameIndex | None:
    """None if the timestamps are in doubt, so that only decoding can tell which frames there are."""
    stamps = listing.stamps
    shown = np.flatnonzero(listing.is_shown)
    if not len(shown) or not listing.is_key[0]:
        return None
    order = stamps[shown].argsort(kind="stable")
    packets = shown[order]
    frame_stamps = stamps[packets]
    keys = np.flatnonzero(listing.is_key)

    if frame_stamps[0] < stamps[0]:  # A frame before the first key frame may lack what it refers to.
        return None
    if (np.diff(frame_stamps) == 0).any() or (np.diff(stamps[keys]) <= 0).any():
        return None
    if np.abs(order - np.arange(len(order))).max() > MOST_OVERTAKEN:
        return None
    # A frame that is stored after a key frame but shown before it needs the key frame before that.
    key_by_time = stamps[keys].searchsorted(frame_stamps, side="right") - 1
    key_by_place = listing.is_key.cumsum()[packets] - 1
    if (key_by_time > key_by_place).any():  # The clock went back, as it does where two recordings were joined.
        return None
    is_reordered = bool((np.diff(stamps) < 0).any())
    return FrameIndex(frame_stamps, packets, keys[key_by_time], is_reordered, listing)
