"""A file's video stream: its packets and its decoder."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from typing import Any

import numpy as np

from headrace._core.memory import Array
from headrace._ops.media import MediaError, opened_media, package_of_extra
from headrace._ops.video.avi import lacks_list_of_frames, require_listed_sizes
from headrace._ops.video.containers import is_cut_short
from headrace._ops.video.flv import count_frame_tags
from headrace._ops.video.fragments import require_whole_fragments
from headrace._ops.video.h264 import is_idr
from headrace._ops.video.listing import FrameIndex, Listing, frame_index, listing_of_packets
from headrace._ops.video.matroska import count_blocks
from headrace._ops.video.mp4 import listing_of_mp4
from headrace._ops.video.mp4_damage import has_miscounted_times, require_whole_tables
from headrace._ops.video.mpeg2 import MOST_ROWS_TO_CHECK, require_picture_headers
from headrace._ops.video.mpeg4 import listing_of_mpeg4
from headrace._ops.video.mpeg4_damage import require_whole_frames
from headrace._ops.video.program_stream import require_pictures_in_packets
from headrace._ops.video.sampling import Timeline
from headrace._ops.video.times import have_odd_times
from headrace._ops.video.transport import require_whole_stream

MOST_FRAMES = 1_000_000
MOST_HOURS = 12
MOST_PIXELS = 8192 * 8192

# What FFmpeg leaves in an AVI's header if it cannot go back to fill the number in.
_UNKNOWN_AVI_FRAMES = 2**30
# Only those that hold their own data. Playlists and concat lists name other files.
_CONTAINERS = ("mov", "matroska", "avi", "mpegts", "mpeg", "flv", "ivf", "ogg", "asf", "gif", "h264", "hevc")
# These store the time of each frame. For others, such as AVI, FFmpeg makes times up.
_TIMED_CONTAINERS = frozenset({"mov", "matroska", "mpegts", "flv", "ivf"})
# These also store when it is decoded.
_TWICE_TIMED_CONTAINERS = frozenset({"mov", "mpegts", "flv"})
# In these a packet is one frame. MPEG-4 Part 2, for one, may pack two into a packet, or none.
_CODECS_OF_WHOLE_FRAMES = frozenset({"h264", "hevc", "vp8", "vp9", "av1", "mjpeg", "prores", "ffv1", "png"})
# In these every frame is a key frame, so the order of the packets is enough.
_CODECS_OF_STILLS = frozenset({"mjpeg", "png"})
# For these, FFmpeg hands the decoder an MP4's packets just as they are stored.
_CODECS_READ_FROM_TABLES = frozenset({"h264", "hevc", "vp9", "av1"})
_MPEG_1_AND_2 = frozenset({"mpeg1video", "mpeg2video"})


class Track:
    """It never seeks in the container, which is inexact. An MP4 lists its packets, and other files are read through."""

    def __init__(self, file: Array) -> None:
        self._file = file
        self._listing_of_tables: Listing | None = None
        self._packets: list[Any] | None = None
        if is_cut_short(file.data):
            raise MediaError("the video file is cut short")
        with self._opened() as container:
            stream = _video_stream(container)
            self._number: int = stream.index
            self.decoder = stream.codec_context
            self.codec: str = self.decoder.codec.canonical_name
            self._container_name = container.format.name.split(",")[0]
            self._tick = float(stream.time_base)
            self._rate = float(stream.average_rate or stream.guessed_rate or 0)
            if self._container_name != "avi" or stream.frames != _UNKNOWN_AVI_FRAMES:
                seconds = (stream.duration or 0) * self._tick
                _require_within_limits(max(stream.frames, len(stream.index_entries)), seconds)
            _require_frame_within_limit(self.decoder.height, self.decoder.width)
            if self._container_name == "mov" and self.codec in _CODECS_READ_FROM_TABLES:
                self._listing_of_tables = listing_of_mp4(file.data, stream, next(container.demux(stream)))
            else:
                self._packets = self._read_packets(container)
        self.decoder.thread_count = 1  # The loader's threads have the cores.

    def _opened(self, **options: str) -> AbstractContextManager[Any]:
        # FFmpeg would decode a frame to learn about the stream, which takes ten times as long as the rest of opening.
        return opened_media(self._file.data, _CONTAINERS, "video", codec_whitelist="none", **options)

    def _all_packets(self) -> list[Any]:
        if self._packets is None:
            with self._opened() as container:
                self._packets = self._read_packets(container)
        return self._packets

    def _read_packets(self, container: Any) -> list[Any]:
        """Raises if FFmpeg has passed over any, since all later frames would then have wrong numbers."""
        stream = _video_stream(container)
        name, data = self._container_name, self._file.data
        listed = len(stream.index_entries) if name in ("mov", "avi") else 0
        listed_sizes = [entry.size for entry in stream.index_entries] if name == "avi" else []
        packets = _packets_of(container, stream)
        if name == "mov":
            require_whole_tables(data, stream.index, packets, self._order_without_edits)
            require_whole_fragments(data, stream.id, packets)
        elif name == "avi":
            require_listed_sizes(packets, listed_sizes)
            listed = stream.frames if lacks_list_of_frames(data) else listed
        elif name == "matroska" and packets:
            listed = count_blocks(data, packets[0].pos)
        elif name == "flv":
            listed = count_frame_tags(data)
        elif name == "mpegts":
            require_whole_stream(self._file, stream.id, packets)
        elif name == "mpeg" and self.codec in _MPEG_1_AND_2:
            require_pictures_in_packets(data)
        if len(packets) < listed:
            raise MediaError(f"the video is damaged: only {len(packets):,} of its {listed:,} frames can be read")
        return [packet for packet in packets if packet.size]  # An empty one would end the decoding.

    def _order_without_edits(self) -> list[int]:
        """The places of an MP4's packets, hidden or not, in the order in which the decoder gives their frames."""
        with self._opened(ignore_editlist="1") as container:
            stream = _video_stream(container)
            decoder = stream.codec_context
            decoder.thread_count = 1
            decoder.options = {"max_pixels": str(MOST_PIXELS)}
            packets = [packet for packet in _packets_of(container, stream) if packet.size]
            for packet in packets:
                packet.pts = packet.pos
            order = []
            for packet in (*packets, None):
                with suppress(package_of_extra("av", "video").FFmpegError):  # A hidden frame need not be whole.
                    order += [frame.pts for frame in decoder.decode(packet) if frame.pts is not None]
        return order

    def prepare_decoder(self, first_packets: Sequence[Any]) -> bool:
        """For decoding that starts at each of these. Returns whether the decoder will stop at every fault.

        A strict one would refuse a sound H.264 stream that mentions frames before the start. The other kind still
        marks the frames that it has painted over, but may drop one silently.
        """
        is_strict = self.codec != "h264" or all(is_idr(packet, self.decoder.extradata) for packet in first_packets)
        checks = "crccheck+explode" if is_strict else "crccheck"
        self.decoder.options = {"err_detect": checks, "max_pixels": str(MOST_PIXELS)}
        return is_strict

    def frame_index(self) -> FrameIndex | None:
        """None if only decoding can tell which frames there are."""
        listing = self._listing_of_tables or self._listing_of_packets()
        return None if listing is None else frame_index(listing)

    def _listing_of_packets(self) -> Listing | None:
        packets = self._all_packets()
        is_timed = self._container_name in _TIMED_CONTAINERS
        is_avi = self._container_name == "avi"
        if self.codec == "mpeg4" and (is_timed or is_avi):
            times = [packet.dts if is_avi else packet.pts for packet in packets]
            return listing_of_mpeg4(packets, times, self.decoder.extradata)
        if self._container_name in _TWICE_TIMED_CONTAINERS and have_odd_times(packets):
            return None
        if self._container_name == "mov" and has_miscounted_times(self._file.data, self._number):
            return None
        if (is_timed and self.codec in _CODECS_OF_WHOLE_FRAMES) or (is_avi and self.codec in _CODECS_OF_STILLS):
            return listing_of_packets(packets, self.codec)
        return None

    def timeline(self, stamps: Sequence[int | None] | Array, last_duration: int | None) -> Timeline:
        """Of frames with these timestamps. If those are not times of showing, the stream's rate gives the times."""
        if not len(stamps):
            raise MediaError("the video has no frames")
        times = np.array(stamps, float) * self._tick  # None becomes NaN.
        if np.isfinite(times).all() and (np.diff(times) > 0).all():
            timeline = Timeline.of(times, (last_duration or 0) * self._tick)
        elif self._rate:
            timeline = Timeline.of(np.arange(len(times)) / self._rate, 1 / self._rate)
        else:
            raise MediaError("the video has neither timestamps nor a frame rate")
        _require_within_limits(len(times), timeline.end)
        return timeline

    def frames_in_order(self) -> Iterator[Any]:
        """Decodes from the start."""
        packets = self._all_packets()
        if self.codec == "mpeg4":
            require_whole_frames(packets, self.decoder.extradata)
        if self.codec in _MPEG_1_AND_2 and self.decoder.height <= MOST_ROWS_TO_CHECK:
            require_picture_headers(packets)
        self.prepare_decoder(packets[:1])
        for packet in (*packets, None):
            yield from decoded(self.decoder, packet)


def decoded(decoder: Any, packet: Any) -> list[Any]:
    """The frames that are ready after this packet. None stands for the end, and gives the rest."""
    if packet is not None and packet.is_corrupt:
        raise MediaError("the video is damaged: a packet is incomplete")
    try:
        frames: list[Any] = decoder.decode(packet)
    except package_of_extra("av", "video").FFmpegError as error:
        cause = f"the video is damaged, or its frames are above the limit of {MOST_PIXELS:,} pixels"
        raise MediaError(f"{cause}. FFmpeg says: {error.strerror}") from None
    for frame in frames:
        if frame.is_corrupt:
            raise MediaError("the video is damaged: a frame cannot be decoded whole")
    return frames


def _video_stream(container: Any) -> Any:
    """The first one that is not a cover picture."""
    cover = package_of_extra("av", "video").stream.Disposition.attached_pic
    for stream in container.streams.video:
        if not stream.disposition & cover:
            if stream.codec_context is None:
                raise MediaError("FFmpeg has no decoder for the video's codec")
            return stream
    raise MediaError("the file has no video stream")


def _packets_of(container: Any, stream: Any) -> list[Any]:
    for other in container.streams:
        if other is not stream:
            other.discard = package_of_extra("av", "video").stream.Discard.all
    packets = []
    with suppress(IndexError):  # PyAV may raise it after the last packet, if a stream has appeared since opening.
        for packet in container.demux(stream):
            packets.append(packet)
            if len(packets) > MOST_FRAMES + 1:
                raise MediaError(f"the video is above the limit of {MOST_FRAMES:,} frames")
    return packets[:-1]  # PyAV adds an empty one.


def _require_within_limits(frames: int, seconds: float) -> None:
    if frames > MOST_FRAMES:
        raise MediaError(f"a video of {frames:,} frames is above the limit of {MOST_FRAMES:,}")
    if seconds > MOST_HOURS * 3600:
        raise MediaError(f"a video of {seconds / 3600:,.1f} hours is above the limit of {MOST_HOURS}")


def _require_frame_within_limit(height: int, width: int) -> None:
    if height * width > MOST_PIXELS:
        raise MediaError(f"a frame of {height} x {width} is above the limit of {MOST_PIXELS:,} pixels")
