"""Opus and M4A, through PyAV. libsndfile reads no M4A, and gives Opus at other rates than FFmpeg does."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from headrace._core.memory import Array
from headrace._ops.audio.limits import require_within_limits
from headrace._ops.media import MediaError, is_mp4, opened_media

# After this many seconds, a decoder that started late gives the samples of one that started at the beginning.
# AAC is not among them: it fills some bands with noise from a generator whose state depends on all earlier packets.
_SECONDS_TO_SETTLE = {"alac": 0, "flac": 0, "opus": 1}
# An Opus packet with a lower first byte uses the speech coder, whose prediction of a steady tone never settles.
_FIRST_BYTE_OF_CELT = 0x80


class _Track(NamedTuple):
    codec: Any
    packets: list[Any]
    starts: Array
    """The number of each packet's first sample. It is negative for what only primes the decoder."""
    length: int


def header_of(data: bytes) -> tuple[int, int, int]:
    """The rate, the channels and the length."""
    with _opened_track(data) as track:
        return track.codec.sample_rate, track.codec.layout.nb_channels, track.length


def decode_into(samples: Array, data: bytes, start: int, mono: bool) -> None:
    """Fills time x channel with the samples from `start` on."""
    end = start + len(samples)
    with _opened_track(data) as track:
        first = _first_packet_for(track, start)
        position = max(0, int(track.starts[first]))
        for block in _blocks(track, first):
            wanted = block[max(0, start - position) : end - position]
            place = max(0, position - start)
            samples[place : place + len(wanted)] = wanted.mean(axis=1, keepdims=True) if mono else wanted
            position += len(block)
            if position >= end:
                return
    raise MediaError(f"the sound is damaged or cut short: it ends after {position:,} of its {track.length:,} samples")


@contextmanager
def _opened_track(data: bytes) -> Iterator[_Track]:
    if not (data.startswith(b"OggS") or is_mp4(data)):
        raise MediaError(f"the bytes are not WAV, FLAC, MP3, Ogg, Opus or M4A: they start with {data[:12]!r}")
    with opened_media(data, ("mov", "ogg"), "audio") as container:
        if not container.streams.audio:
            raise MediaError("the file has no sound")
        stream = container.streams.audio[0]
        if stream.codec_context is None:
            raise MediaError("FFmpeg has no decoder for the sound's codec")
        yield _track_of(container, stream)


def _track_of(container: Any, stream: Any) -> _Track:
    codec = stream.codec_context
    codec.thread_count = 1  # The loader has its own threads.
    samples_in_a_tick = float(stream.time_base * codec.sample_rate)
    packets = []
    for packet in container.demux(stream):
        if packet.is_corrupt:
            raise MediaError("the sound is damaged or cut short: a packet is incomplete")
        is_past_the_end = packet.is_discard and (packet.pts or 0) > 0
        if packet.size and not is_past_the_end:
            packets.append(packet)
    if not packets:
        raise MediaError("the file holds no samples")

    lengths = np.array([round((packet.duration or 0) * samples_in_a_tick) for packet in packets], np.int64)
    if codec.name == "aac" and codec.frame_size:
        # Recorders leave gaps and jitter in their timestamps, but all of AAC's packets have one length.
        lengths[:-1] = codec.frame_size
        lengths[-1] = min(lengths[-1], codec.frame_size)
    ends = lengths.cumsum() - _priming_of(packets[0], samples_in_a_tick)
    require_within_limits(codec.sample_rate, codec.layout.nb_channels, int(ends[-1]))
    return _Track(codec, packets, ends - lengths, int(ends[-1]))


def _priming_of(first_packet: Any, samples_in_a_tick: float) -> int:
    """How many samples FFmpeg drops from the start."""
    if first_packet.has_sidedata("skip_samples"):
        return int.from_bytes(bytes(first_packet.get_sidedata("skip_samples"))[:4], "little")
    return max(0, round(-(first_packet.pts or 0) * samples_in_a_tick))


def _first_packet_for(track: _Track, start: int) -> int:
    seconds = _SECONDS_TO_SETTLE.get(track.codec.name)
    if seconds is None:
        return 0
    index = int(track.starts.searchsorted(start - seconds * track.codec.sample_rate, side="right")) - 1
    if index <= 0 or track.starts[index] <= 0:
        return 0
    settling = track.packets[index : int(track.starts.searchsorted(start, side="right"))]
    if track.codec.name == "opus" and any(bytes(packet)[0] < _FIRST_BYTE_OF_CELT for packet in settling):
        return 0
    return index


def _blocks(track: _Track, first: int) -> Iterator[Array]:
    """Float32 blocks of time x channel, from this packet on."""
    codec = track.codec
    rate, channels = codec.sample_rate, codec.layout.nb_channels
    if first > 0:
        # An Opus decoder drops the priming from whatever it decodes first, so it must meet the real start.
        for packet in track.packets[: int(track.starts.searchsorted(0))]:
            codec.decode(packet)
    for packet in [*track.packets[first:], None]:
        for frame in codec.decode(packet):
            if (frame.sample_rate, frame.layout.nb_channels) != (rate, channels):
                raise MediaError("the sound changes its rate or its channels")
            yield _as_floats(frame, channels)


def _as_floats(frame: Any, channels: int) -> Array:
    stored = frame.to_ndarray()
    samples = stored.T if frame.format.is_planar else stored.reshape(-1, channels)
    if samples.dtype.kind == "f":
        return samples.astype(np.float32, copy=False)
    half_range = np.float32(2.0 ** (8 * samples.itemsize - 1))
    scaled = samples.astype(np.float32) / half_range
    return scaled - 1 if samples.dtype.kind == "u" else scaled
