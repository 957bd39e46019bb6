"""Reads the headers of MPEG-4 Part 2. See ISO/IEC 14496-2, 6.2.3 and 6.2.5."""

import re
from typing import NamedTuple

FRAME_START = b"\0\0\x01\xb6"
LAYER = re.compile(rb"\x00\x00\x01[\x20-\x2f](.*?)(?:\x00\x00\x01|\Z)", re.DOTALL)
I_FRAME, B_FRAME = 0, 2
PADDING = b"\0\x7f\xff"
_LONGEST_HEADER_BYTES = 8
_CUSTOM_ASPECT = 15
_BUFFER_PARAMETER_BITS = 79
_RECTANGULAR = 0


class UnusualStreamError(Exception):
    """Only the decoder knows which frames this stream gives."""


class FrameHeader(NamedTuple):
    kind: int
    seconds: int
    """How many have begun since the last frame that others refer to."""
    ticks: int
    """Since the start of the second."""
    has_pixels: bool


class _Bits:
    def __init__(self, data: bytes) -> None:
        self._value = int.from_bytes(data, "big")
        self._left = 8 * len(data)

    def take(self, count: int) -> int:
        self._left -= count
        if self._left < 0:
            raise UnusualStreamError
        return (self._value >> self._left) & ((1 << count) - 1)

    def take_marker(self) -> None:
        if not self.take(1):
            raise UnusualStreamError


def frame_header(body: bytes, time_bits: int) -> FrameHeader:
    """`body` follows the frame's start code."""
    bits = _Bits(body[:_LONGEST_HEADER_BYTES])
    kind = bits.take(2)
    seconds = 0
    while bits.take(1):
        seconds += 1
    bits.take_marker()
    ticks = bits.take(time_bits)
    bits.take_marker()
    has_pixels = bool(bits.take(1))
    if not has_pixels and has_data(body):
        raise UnusualStreamError
    return FrameHeader(kind, seconds, ticks, has_pixels)


def has_data(body: bytes) -> bool:
    """Whether more follows a frame's start code than a header and padding."""
    own = body.partition(b"\0\0\x01")[0]
    return bool(own[_LONGEST_HEADER_BYTES:].strip(PADDING))


def bits_of_times(layer: bytes) -> int:
    """How many bits a frame's header has for its fraction of a second."""
    bits = _Bits(layer[:32])
    bits.take(9)  # Random access, and the type of object.
    if bits.take(1):
        bits.take(7)  # The version and the priority.
    if bits.take(4) == _CUSTOM_ASPECT:
        bits.take(16)
    if bits.take(1):
        bits.take(3)  # The colour format, and low delay.
        if bits.take(1):
            bits.take(_BUFFER_PARAMETER_BITS)
    if bits.take(2) != _RECTANGULAR:
        raise UnusualStreamError
    bits.take_marker()
    ticks_in_a_second = bits.take(16)
    return max(1, (ticks_in_a_second - 1).bit_length())
