"""The tables of MP4 and the frame headers of MPEG-4 Part 2 number frames as a plain decode does."""

import io
from functools import cache

import av
import numpy as np
import pytest
from video_files import FRAME_START, UNCHANGED, all_frames, packed, video, xvid

import headrace as hr
import headrace.transforms as T
from headrace._ops.video import listing, seeking, track


def decoded(file, *arguments, **options):
    return hr.from_arrays({"video": [file]}).transform("video", T.DecodeVideo(*arguments, **options))[0]["video"]


@cache
def with_sound():
    file = io.BytesIO()
    with av.open(io.BytesIO(video())) as source, av.open(file, "w", "mov") as container:
        sound = container.add_stream("pcm_s16le", 3000, layout="mono")
        stream = container.add_stream_from_template(source.streams.video[0])
        for number, packet in enumerate(packet for packet in source.demux() if packet.size):
            packet.stream = stream
            container.mux(packet)
            if number % 3 == 0:
                frame = av.AudioFrame.from_ndarray(np.zeros((1, 300), np.int16), "s16", "mono")
                frame.sample_rate, frame.pts = 3000, number * 100
                container.mux(sound.encode(frame))
    return file.getvalue()


def with_edit_lasting(file, milliseconds):
    duration = file.index(b"elst") + 12
    return file[:duration] + milliseconds.to_bytes(4, "big") + file[duration + 4 :]


MP4S = {
    "B-frames": video,
    "no B-frames": lambda: video(x264="keyint=12:bframes=0"),
    "variable rate": lambda: video(times=(0, 1, 2, 5, 6, 7, 8, 14, 15, 16, 20, 21, 22, 29)),
    "start trimmed": lambda: video(times=tuple(range(-5, 35))),
    "end trimmed": lambda: with_edit_lasting(video(), 1250),
    "delayed": lambda: video(times=tuple(range(9, 29))),
    "negative offsets": lambda: video(movflags="negative_cts_offsets"),
    "sound between the chunks": with_sound,
    "HEVC": lambda: video(codec="libx265"),
    "VP9": lambda: video(codec="libvpx-vp9"),
}


@pytest.mark.parametrize("kind", MP4S)
def test_the_tables_of_an_mp4_list_ffmpegs_packets(kind, monkeypatch):
    with av.open(io.BytesIO(MP4S[kind]())) as container:
        packets = [packet for packet in container.demux(video=0) if packet.size]
    theirs = listing.listing_of_packets(packets, "")
    monkeypatch.setattr(track, "_packets_of", None)
    ours = track.Track(np.frombuffer(MP4S[kind](), np.uint8)).frame_index().listing
    for field in ("stamps", "durations", "is_key", "is_shown"):
        assert getattr(ours, field).tolist() == getattr(theirs, field).tolist(), field
    assert [bytes(ours.packet(number)) for number in range(len(packets))] == list(map(bytes, packets))
    assert np.abs(decoded(MP4S[kind](), 2, start=12) - all_frames(MP4S[kind]())[12:14].astype(int)).max() <= 3


def from_xvid(packets):
    """Only the first packet names the encoder, for which FFmpeg takes another inverse DCT."""
    first = packets[0].replace(b"Lavc", b"XviD0050 ")
    later = [data[data.index(FRAME_START) :] for data in packets[1:]]
    return [first, b"\x7f", b"\x7f", *later]


MPEG4S = {
    "no B-frames": lambda: video(format="avi", codec="mpeg4", b_frames=0),
    "B-frames": lambda: video(format="avi", codec="mpeg4"),
    "dropped frames": lambda: video(format="avi", codec="mpeg4", b_frames=0, times=(*range(9), *range(14, 45))),
    "packed": lambda: xvid(packed),
    "packed and cut": lambda: xvid(lambda packets: packed(packets)[:-2]),
    "unchanged frames": lambda: xvid(lambda packets: [*packets[:5], UNCHANGED, *packets[5:]], b_frames=0),
    "Xvid": lambda: xvid(from_xvid),
    "in MP4": lambda: video(codec="mpeg4"),
    "in Matroska": lambda: video(format="matroska", codec="mpeg4"),
    "Motion JPEG": lambda: video(format="avi", codec="mjpeg", pix_fmt="yuvj420p", is_full_range=True),
}


@pytest.mark.parametrize("kind", MPEG4S)
def test_avi_and_mpeg4_are_decoded_from_the_key_frame(kind, monkeypatch):
    file = MPEG4S[kind]()
    count = len(all_frames(file))
    with monkeypatch.context() as patch:
        patch.setattr(track.Track, "frame_index", lambda self: None)
        whole = decoded(file, count, start=0)
        by_rate = decoded(file, 9, fps=10, start=2)

    monkeypatch.setattr(track.Track, "frames_in_order", None)
    for start in (0, 10, 11, 12, 13, 23, count - 3):
        assert np.array_equal(decoded(file, 2, 2, start=start), whole[start::2][:2])
    if kind != "Xvid":  # Its fillers take no time.
        assert np.array_equal(decoded(file, 9, fps=10, start=2), by_rate)
    with pytest.raises(hr.RecordError, match=f"has {count} frames"):
        decoded(file, count + 1)

    packets = []
    original = seeking.decoded
    monkeypatch.setattr(seeking, "decoded", lambda decoder, packet: packets.append(packet) or original(decoder, packet))
    decoded(file, 2, start=27)
    assert len(packets) <= 12


@pytest.mark.parametrize(
    "edit",
    [lambda packets: [*packets, UNCHANGED], lambda packets: [packets[0], packets[1] + packets[2], *packets[3:]]],
    ids=["unchanged at the end", "packed without saying so"],
)
def test_unusual_mpeg4_is_counted_by_decoding(edit):
    file = xvid(edit)
    expected = all_frames(file)[-3:].astype(int)
    assert np.abs(decoded(file, 3, start=len(all_frames(file)) - 3) - expected).max() <= 3
