"""Checks an MPEG transport stream. FFmpeg passes over packets that are lost or damaged, and loses their frames."""

from typing import Any

import numpy as np

from headrace._core.memory import Array
from headrace._ops.media import MediaError

_PACKET_BYTES = 188
_SYNC = 0x47
# The bytes that each packet takes, and those of them that come before it: plain, in M2TS, and with error correction.
_LAYOUTS = ((188, 0), (192, 4), (204, 0))
_HAS_ERROR, _STARTS_UNIT = 0x80, 0x40
_HAS_ADAPTATION, _HAS_PAYLOAD = 0x20, 0x10
_IS_DISCONTINUOUS = 0x80
_COUNTER_VALUES = 16
_UNIT_START = (0, 0, 1)
_LENGTH_FIELD, _UNIT_HEADER_BYTES = (4, 5), 6
_PADDING = b"\0\xff"


def is_transport_stream(file: bytes) -> bool:
    return file[: 4 * _PACKET_BYTES : _PACKET_BYTES] == b"GGGG"


def require_whole_stream(file: Array, stream_id: int, frames: list[Any]) -> None:
    """Every packet must be in its place, and those of the video must count up without a gap.

    Args:
        frames: What FFmpeg has read of the stream, as a packet of its own for each frame.
    """
    packets = _packets_of(file)
    ids = (packets[:, 1].astype(int) & 0x1F) << 8 | packets[:, 2]
    rows = np.flatnonzero((ids == stream_id) & (packets[:, 3] & _HAS_PAYLOAD > 0))
    _, flags, _, control, adaptation_bytes, adaptation_flags = packets[rows, :6].astype(int).T
    has_adaptation = control & _HAS_ADAPTATION > 0

    may_jump = has_adaptation & (adaptation_bytes > 0) & (adaptation_flags & _IS_DISCONTINUOUS > 0)
    is_next = np.diff(control) % _COUNTER_VALUES == 1
    if (flags & _HAS_ERROR).any() or not (is_next | may_jump[1:]).all():
        raise MediaError("the video is damaged: its transport stream has lost packets")

    payload_starts = np.where(has_adaptation, 5 + adaptation_bytes, 4)
    units = np.flatnonzero((flags & _STARTS_UNIT > 0) & (payload_starts + len(_UNIT_START) <= _PACKET_BYTES))
    first_bytes = packets[rows[units, None], payload_starts[units, None] + np.arange(len(_UNIT_START))]
    if (first_bytes != _UNIT_START).any():
        raise MediaError("the video is damaged: a frame of its transport stream has no header")
    _require_whole_units(packets, rows, payload_starts, units)
    # Either sign alone may be harmless: a rate may vary, and a frame may be split into several units.
    if 0 < _missing_moments(frames) <= np.count_nonzero(flags & _STARTS_UNIT) - len(frames):
        raise MediaError("the video is damaged: a frame of its transport stream cannot be found")


def _require_whole_units(packets: Array, rows: Array, payload_starts: Array, units: Array) -> None:
    """A unit may state its length, and FFmpeg drops what lies beyond that. Only padding may lie there."""
    payload_bytes = (_PACKET_BYTES - payload_starts).clip(0)
    bounds = np.append(units, len(rows))
    lengths = np.diff(np.append(0, payload_bytes.cumsum())[bounds])
    columns = (payload_starts[units, None] + _LENGTH_FIELD).clip(max=_PACKET_BYTES - 1)
    stated = packets[rows[units, None], columns].astype(int) @ (256, 1)
    is_longer = (stated > 0) & (stated + _UNIT_HEADER_BYTES < lengths) & (payload_bytes[units] >= _UNIT_HEADER_BYTES)
    # Some writers let the length of a large unit overflow.
    for unit in np.flatnonzero(is_longer & (lengths < 2**16)):
        parts = range(bounds[unit], bounds[unit + 1])
        data = b"".join(packets[rows[part], payload_starts[part] :].tobytes() for part in parts)
        if data[_UNIT_HEADER_BYTES + stated[unit] :].strip(_PADDING):
            raise MediaError("the video is damaged: a frame of its transport stream is longer than its header says")


def _missing_moments(frames: list[Any]) -> int:
    """How many more frames there would be at a steady rate."""
    times = np.array([frame.dts for frame in frames], float)  # None becomes NaN.
    timed = np.flatnonzero(np.isfinite(times))
    if len(timed) < 2:
        return 0
    step = np.median(np.diff(times[timed]) / np.diff(timed))
    first, last = timed[[0, -1]]
    return int(round((times[last] - times[first]) / step) - (last - first)) if step > 0 else 0


def _packets_of(file: Array) -> Array:
    """A row for each. A recording may begin within a packet."""
    for size, prefix in _LAYOUTS:
        packets = file[len(file) % size :].reshape(-1, size)[:, prefix : prefix + _PACKET_BYTES]
        if (packets[:, 0] == _SYNC).all():
            return packets
    raise MediaError("the video file is cut short or damaged: its transport stream has an incomplete packet")
