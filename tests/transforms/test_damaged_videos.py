"""Videos that are damaged, cut or past a limit, and files that name other files."""

import io
import select
import socket

import av
import numpy as np
import pytest
from support import encoded, picture
from video_files import packets_of, rewrapped, video

import headrace as hr
import headrace.transforms as T
from headrace._ops.video import clip, track


def clips(*files, frames=2, start=0):
    return hr.from_arrays({"video": list(files)}).transform("video", T.DecodeVideo(frames, start=start))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"movflags": "frag_keyframe+empty_moov"},
        {"format": "matroska"},
        {"format": "avi"},
        {"format": "flv"},
        {"format": "mpegts"},
    ],
    ids=str,
)
def test_a_cut_file_is_an_error_even_if_the_clip_lies_before_the_cut(options):
    file = video(**options)
    for length in (0, 3, 30, len(file) // 2 + 1, len(file) * 4 // 5 + 1):
        with pytest.raises(hr.RecordError, match=r"record 1.*column 'video'"):
            clips(file, file[:length]).batch(2)[0]


def test_data_after_the_last_box_is_no_damage():
    assert np.array_equal(clips(video() + b"camera's own trailer")[0]["video"], clips(video())[0]["video"])


def with_a_spoilt_packet(file, number):
    packet = packets_of(file)[number]
    middle, end = packet.pos + packet.size // 2, packet.pos + packet.size
    return file[:middle] + bytes(end - middle) + file[end:]


def test_damage_is_not_painted_over():
    damaged = with_a_spoilt_packet(video(), 12)
    with pytest.raises(hr.RecordError, match=r"record 1.*damaged"):
        clips(video(), damaged, start=14).batch(2)[0]
    assert np.array_equal(clips(damaged, start=26)[0]["video"], clips(video(), start=26)[0]["video"])


def test_damage_after_an_open_key_frame():
    file = video(x264="keyint=12:scenecut=0:bframes=3:b-adapt=0:open-gop=1:threads=1")
    keys = [number for number, packet in enumerate(packets_of(file)) if packet.is_keyframe]
    with pytest.raises(hr.RecordError, match="damaged"):
        clips(with_a_spoilt_packet(file, keys[1]), start=14)[0]


@pytest.mark.parametrize("format", ["mp4", "matroska", "avi", "mpegts"])
def test_random_damage_gives_a_clip_or_a_record_error(format):
    rng = np.random.default_rng(0)
    failures = 0
    for _ in range(25):
        file = np.frombuffer(video(8, format), np.uint8).copy()
        file[rng.integers(len(file), size=12)] = rng.integers(256, size=12)
        try:
            assert clips(file.tobytes(), frames=8)[0]["video"].shape[::3] == (8, 3)
        except hr.RecordError:
            failures += 1
    assert failures


@pytest.mark.parametrize(
    ("options", "offset"),
    [
        ({"format": "matroska"}, 0),
        ({"format": "webm", "codec": "libvpx-vp9"}, -3),
        ({"format": "webm", "codec": "libvpx-vp9"}, 0),
        ({"format": "avi", "codec": "mpeg4"}, -8),
        ({"format": "mpegts"}, 0),
    ],
    ids=str,
)
def test_frames_that_ffmpeg_passes_over_do_not_shift_a_later_clip(options, offset):
    file = video(**options)
    place = packets_of(file)[4].pos + offset
    damaged = file[:place] + b"\x85\x85\x85" + file[place + 3 :]
    with pytest.raises(hr.RecordError, match=r"damaged|cut short"):
        clips(damaged, start=26)[0]


def test_a_transport_stream_that_has_lost_a_frame():
    file = video(format="mpegts")
    packets = packets_of(file)
    with pytest.raises(hr.RecordError, match="lost packets"):
        clips(file[: packets[4].pos] + file[packets[5].pos :], start=26)[0]


@pytest.mark.parametrize(
    ("options", "start_code"),
    [({"format": "mpegts"}, b"\0\0\1\x41"), ({"format": "avi", "codec": "mpeg4"}, b"\0\0\1\xb6")],
    ids=["transport stream", "AVI"],
)
def test_a_frame_whose_start_is_spoilt(options, start_code):
    file = video(**options)
    place = file.index(start_code, packets_of(file)[4].pos)
    with pytest.raises(hr.RecordError, match="damaged"):
        clips(file[:place] + b"lost" + file[place + 4 :], start=26)[0]


def test_a_transport_stream_of_variable_rate_is_not_damaged():
    file = video(format="mpegts", times=(*range(9), *range(10, 20)))
    assert clips(file, frames=19)[0]["video"].shape[0] == 19


def test_a_transport_stream_cut_before_its_last_b_frames_is_a_shorter_video():
    file = video(format="mpegts")
    cut = rewrapped(file, "mpegts", lambda packets: packets[:14])  # As `ffmpeg -t` with `-c copy` leaves it.
    assert np.array_equal(clips(cut, start=11)[0]["video"], clips(file, start=11)[0]["video"])


def test_a_live_recording_is_read_unless_it_is_cut():
    file = rewrapped(video(), "matroska", list, live="1")
    assert np.array_equal(clips(file, start=30)[0]["video"], clips(video(), start=30)[0]["video"])
    with pytest.raises(hr.RecordError, match="cut short"):
        clips(file[: packets_of(file)[30].pos + 5])[0]


def test_other_files_are_not_videos():
    sound = io.BytesIO()
    with av.open(sound, "w", "matroska") as container:
        stream = container.add_stream("pcm_s16le", 8000, layout="mono")
        frame = av.AudioFrame.from_ndarray(np.zeros((1, 800), np.int16), "s16", "mono")
        frame.sample_rate = 8000
        container.mux(stream.encode(frame))
    with pytest.raises(hr.RecordError, match="no video stream"):
        clips(sound.getvalue())[0]
    with pytest.raises(hr.RecordError):
        clips(encoded(picture(8, 8), "PNG"), frames=1)[0]


def test_a_change_of_size_within_the_clip():
    joined = video(4, "h264") + video(4, "h264", size=(32, 32))
    with pytest.raises(hr.RecordError, match="changes its size from 48 x 64 to 32 x 32"):
        clips(joined, frames=8)[0]


def lists_of(target):
    yield f"#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXT-X-MEDIA-SEQUENCE:0\n#EXTINF:2,\n{target}\n#EXT-X-ENDLIST\n"
    yield f"ffconcat version 1.0\nfile '{target}'\n"


def test_lists_open_no_file_and_no_url(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "other.ts").write_bytes(video(format="mpegts"))
    with av.open(io.BytesIO(b"ffconcat version 1.0\nfile other.ts\n")) as unguarded:
        assert unguarded.streams.video[0].width == 64

    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/other.ts"
        for target in ("other.ts", tmp_path / "other.ts", url):
            for text in lists_of(target):
                with pytest.raises(hr.RecordError):
                    clips(text.encode())[0]
        assert select.select([server], [], [], 0)[0] == []


def test_the_limit_on_duration():
    with pytest.raises(hr.RecordError, match="hours is above the limit of 12"):
        clips(video(format="matroska", times=(0, 1, 30 * 3600 * 13)))[0]


@pytest.mark.parametrize("format", ["mp4", "mpegts"])
@pytest.mark.parametrize(
    ("module", "limit", "value"),
    [(track, "MOST_FRAMES", 39), (track, "MOST_PIXELS", 3000), (clip, "MOST_CLIP_PIXELS", 6000)],
)
def test_the_limits_on_frames_and_pixels(format, module, limit, value, monkeypatch):
    monkeypatch.setattr(module, limit, value)
    with pytest.raises(hr.RecordError, match=f"above the limit of {value:,}"):
        clips(video(format=format))[0]
