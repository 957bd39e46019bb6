"""Tiny videos, written with PyAV, and their frames as a plain decode from the start gives them."""

import io
from fractions import Fraction
from functools import cache

import av
import numpy as np

HEIGHT, WIDTH = 48, 64
B_FRAMES = "keyint=12:min-keyint=12:scenecut=0:bframes=3:b-adapt=0:threads=1"
FRAME_START = b"\0\0\x01\xb6"
# A P-frame at 30 frames a second that has no pixels.
UNCHANGED = FRAME_START + bytes([0b01_0_1_0000, 0b0_1_0_01111])


@cache
def scenery(height, width):
    rows, columns = np.indices((height + 80, width + 240))
    waves = [np.sin(rows / down + columns / across) for down, across in ((9, 7), (-5, 13), (17, -6))]
    return (128 + 110 * np.stack(waves, axis=-1)).astype(np.uint8)


def moving_picture(number, height=HEIGHT, width=WIDTH):
    """No two are alike."""
    return np.ascontiguousarray(scenery(height, width)[number:, 3 * number :][:height, :width])


@cache
def video(
    count=40,
    format="mp4",
    codec="libx264",
    x264=B_FRAMES,
    times=None,
    size=(HEIGHT, WIDTH),
    pix_fmt="yuv420p",
    matrix=2,
    is_full_range=False,
    rotation=None,
    movflags=None,
    b_frames=2,
):
    """`times` are in frames of 1/30 s. Those below 0 make an edit list. `rotation` is (degrees, is mirrored)."""
    options = {
        "libx264": {"x264-params": x264, "preset": "veryfast"},
        "libx265": {"x265-params": "keyint=12:bframes=3:log-level=none:pools=none", "preset": "ultrafast"},
        "libvpx": {"g": "12", "auto-alt-ref": "1", "lag-in-frames": "8", "cpu-used": "8"},
        "libvpx-vp9": {"g": "12", "cpu-used": "8", "deadline": "realtime"},
        "mpeg4": {"g": "12", "bf": str(b_frames)},
        "mpeg2video": {"g": "12", "bf": "2"},
    }
    file = io.BytesIO()
    with av.open(file, "w", format, container_options={"movflags": movflags} if movflags else {}) as container:
        stream = container.add_stream(codec, 30, options.get(codec, {}), height=size[0], width=size[1], pix_fmt=pix_fmt)
        stream.codec_context.thread_count = 1
        stream.codec_context.colorspace = matrix
        stream.codec_context.color_range = 2 if is_full_range else 1
        if rotation:
            stream.set_display_rotation(rotation[0], hflip=rotation[1])
        conversion = {"dst_colorspace": {1: "ITU709", 9: "BT2020"}.get(matrix, "ITU601"), "threads": 1}
        conversion["dst_color_range"] = "JPEG" if is_full_range else "MPEG"
        for number, time in enumerate(times or range(count)):
            frame = av.VideoFrame.from_ndarray(moving_picture(number, *size)).reformat(format=pix_fmt, **conversion)
            frame.pts, frame.time_base = time, Fraction(1, 30)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return file.getvalue()


def rewrapped(data, format, edit, **options):
    """The same packets in another container. `edit` takes their list, and returns those to write."""
    file = io.BytesIO()
    with av.open(io.BytesIO(data)) as source, av.open(file, "w", format, options) as container:
        stream = container.add_stream_from_template(source.streams.video[0])
        for packet in edit([packet for packet in source.demux(video=0) if packet.size]):
            packet.stream = stream
            container.mux(packet)
    return file.getvalue()


def packets_of(file):
    with av.open(io.BytesIO(file)) as container:
        return [packet for packet in container.demux(video=0) if packet.size]


def xvid(edit, b_frames=2):
    """An AVI whose packets `edit` has changed, as bytes."""

    def edited(packets):
        results = [av.Packet(data) for data in edit(list(map(bytes, packets)))]
        for number, packet in enumerate(results):
            packet.pts = packet.dts = number
            packet.time_base = packets[0].time_base
            packet.is_keyframe = kind_of(bytes(packet)) == "I"
        return results

    return rewrapped(video(format="avi", codec="mpeg4", b_frames=b_frames), "avi", edited)


def kind_of(data):
    return "IPBS"[data[data.index(FRAME_START) + 4] >> 6] if FRAME_START in data else None


def packed(packets):
    """As DivX stores B-frames, and as in HMDB51."""
    groups = []
    for data in packets:
        if kind_of(data) == "B":
            groups[-1].append(data)
        else:
            groups.append([data])
    groups[0][0] = groups[0][0].replace(FRAME_START, b"\0\0\x01\xb2DivX503b1393p" + FRAME_START)
    results = []
    for first, *b_frames in groups:
        results += [first + b_frames[0], *b_frames[1:], UNCHANGED] if b_frames else [first]
    return results


@cache
def all_frames(data):
    """Converted by FFmpeg, and not turned upright."""
    reformatter = av.video.reformatter.VideoReformatter()
    with av.open(io.BytesIO(data)) as container:
        container.streams.video[0].codec_context.thread_count = 1
        frames = list(container.decode(video=0))
    rgb = [reformatter.reformat(each, format="rgb24", src_color_range=each.color_range, threads=1) for each in frames]
    return np.stack([frame.to_ndarray() for frame in rgb])
