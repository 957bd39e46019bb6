"""Damage that hides a frame never gives a later clip other frames, and sound files that look alike are read."""

import io

import av
import numpy as np
import pytest
from video_files import FRAME_START, UNCHANGED, all_frames, kind_of, packed, packets_of, rewrapped, video, xvid

import headrace as hr
import headrace.transforms as T
from headrace._ops.video.track import Track

FRAGMENTS = "frag_keyframe+empty_moov"
PICTURE_START = b"\0\0\1\0"
UNEVEN_TIMES = tuple(number + number // 7 * 2 for number in range(40))


def clip(file, start=26, frames=3):
    return hr.from_arrays({"video": [file]}).transform("video", T.DecodeVideo(frames, start=start))[0]["video"]


def place_of(file, marker, number=0):
    place = -1
    for _ in range(number + 1):
        place = file.index(marker, place + 1)
    return place


def overwritten(file, place, data):
    return file[:place] + data + file[place + len(data) :]


def spoilt(file, marker, number, offset, data):
    return overwritten(file, place_of(file, marker, number) + offset, data)


def spoilt_packet(file, number, offset, data):
    return overwritten(file, packets_of(file)[number].pos + offset, data)


def with_short_unit():
    """The fourth unit of the transport stream says that it ends with its header."""
    return spoilt(video(format="mpegts", codec="mpeg2video"), b"\0\0\1\xe0", 3, 4, b"\0\x10")


def with_lost_size():
    """The last frame's, as it would be for any frame that ends a chunk."""
    return spoilt(video(), b"stsz", 0, 16 + 4 * 39, bytes(4))


def said_to_be_empty(file, number):
    place = place_of(file, FRAME_START, number) + 5
    return overwritten(file, place, bytes([file[place] & ~0x20]))


def with_one_b_frame():
    """The placeholder repeats the time of the frame that it stands for, as Xvid writes it."""

    def edit(packets):
        results = packed(packets)
        for number, data in enumerate(results):
            if data == UNCHANGED and kind_of(results[number - 1]) == "P":
                first, second = results[number - 1][4:6]
                results[number] = FRAME_START + bytes([first, second & 0xC0 | 0x0F])
        return [data for data in results if data != UNCHANGED][:9]

    return xvid(edit, b_frames=1)


DAMAGE = {
    "time of showing": (lambda: spoilt(video(), b"ctts", 0, 41, b"\x20"), "wrong time in the MP4's tables"),
    "time of MPEG-4": (lambda: spoilt(video(codec="mpeg4"), b"ctts", 0, 41, b"\x20"), "wrong time in the MP4's"),
    "name of the times": (lambda: spoilt(video(), b"ctts", 0, 0, b"x"), "lack the times"),
    "count of the times": (lambda: spoilt(video(), b"ctts", 0, 8, bytes(4)), "lack the times"),
    "count of the sizes": (lambda: spoilt(video(), b"stsz", 0, 15, b"\x1e"), "only 30 of its 40 frames"),
    "huge size": (lambda: spoilt(video(), b"stsz", 0, 16 + 4 * 30, b"\xdd"), "past the end of the file"),
    "lost size": (with_lost_size, "no size to a frame"),
    "name of a fragment": (lambda: spoilt(video(movflags=FRAGMENTS), b"moof", 0, 0, b"x"), "has no header"),
    "first fragment": (lambda: spoilt(video(movflags=FRAGMENTS), b"moof", 0, 0, bytes(64)), "has no header"),
    "name of a run": (lambda: spoilt(video(movflags=FRAGMENTS), b"trun", 1, 0, b"x"), "does not list"),
    "time of the first fragment": (lambda: spoilt(video(movflags=FRAGMENTS), b"tfdt", 0, 13, b"\1"), "in a fragment"),
    "time of a fragment": (lambda: spoilt(video(movflags=FRAGMENTS), b"tfdt", 1, 13, b"\1"), "time in a fragment"),
    "said to be empty": (lambda: said_to_be_empty(video(format="avi", codec="mpeg4"), 4), "says that it has none"),
    "first of a pair": (lambda: spoilt(xvid(packed), FRAME_START, 1, 3, b"\xa6"), "packed together"),
    "second of a pair": (lambda: spoilt(xvid(packed), FRAME_START, 2, 3, b"\xa6"), "packed together"),
    "only B-frame": (lambda: spoilt(with_one_b_frame(), FRAME_START, 2, 3, b"\xa6"), "packed together"),
    "AVI's list": (lambda: spoilt(video(format="avi", codec="mpeg4"), b"movi", 0, -16, bytes(28)), "only 39 of its 40"),
    "size in an AVI": (lambda: spoilt_packet(video(format="avi", codec="mpeg4"), 4, -4, b"\1"), "AVI's index says"),
    "header of MPEG-2": (
        lambda: spoilt(video(format="mpeg", codec="mpeg2video"), PICTURE_START, 5, 2, b"\x55"),
        "lost its header",
    ),
    "length of a unit": (with_short_unit, "longer than its header says"),
    "packet of a program stream": (
        lambda: spoilt(video(format="vob", codec="mpeg2video"), b"\0\0\1\xe0", 0, 2, b"\x55"),
        "outside the packets",
    ),
    "type of an FLV tag": (lambda: spoilt_packet(video(format="flv"), 4, 0, b"\1"), "FLV tag"),
    "FLV frame said to be sound": (lambda: spoilt_packet(video(format="flv"), 4, 0, b"\x08"), "FLV tag"),
    "codec of an FLV tag": (lambda: spoilt_packet(video(format="flv"), 4, 11, b"\xe0"), "only 39 of its 40"),
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_damage_that_hides_a_frame_is_named(kind):
    damaged, cause = DAMAGE[kind]
    with pytest.raises(hr.RecordError, match=cause):
        clip(damaged())


@pytest.mark.parametrize("options", [{}, {"times": UNEVEN_TIMES}, {"codec": "libx265"}], ids=["H.264", "VFR", "HEVC"])
def test_damage_to_the_times_of_an_mp4_gives_the_right_clip_or_an_error(options):
    file = video(**options)
    expected = clip(file)
    rng = np.random.default_rng(0)
    table = place_of(file, b"ctts")
    for place in table + rng.integers(200, size=40):
        try:
            assert np.array_equal(clip(overwritten(file, place, rng.bytes(1))), expected), place - table
        except hr.RecordError:
            continue


def test_packed_frames_are_found_without_the_mark_that_announces_them():
    assert np.array_equal(clip(xvid(packed).replace(b"DivX503", b"lost503")), clip(xvid(packed)))


def test_a_stream_that_appears_late_does_no_harm():
    file = video(format="mpegts")
    stray = (b"\x47\x41\x55\x10\0\0\1\xc0\0\0\x80\0\0").ljust(188, b"\xff")
    for count in range(1, 9):
        streams = b"".join(overwritten(stray, 2, bytes([0x50 + number])) for number in range(count))
        assert np.array_equal(clip(file + streams), clip(file))


def trimmed(packets):
    """As `ffmpeg -ss` and `-t` with `-c copy` leave it: hidden frames first, and no B-frames before the last frame."""
    start = sorted(packet.pts for packet in packets)[15]
    for packet in packets:
        packet.pts -= start
        packet.dts -= start
    return packets[12:26]


def without_some_b_frames(packets):
    return [packet for number, packet in enumerate(packets) if number not in (3, 4, 15)]


def with_a_frame_shown_early(packets):
    """Its time is odd, but its place in the order is right."""
    packets[4].pts -= 400
    return packets


class Pipe(io.RawIOBase):
    def __init__(self):
        self.data = b""

    def writable(self):
        return True

    def write(self, data):
        self.data += data
        return len(data)


def piped_avi():
    pipe = Pipe()
    with av.open(io.BytesIO(video(format="avi", codec="mpeg4"))) as source, av.open(pipe, "w", "avi") as container:
        stream = container.add_stream_from_template(source.streams.video[0])
        for packet in list(source.demux())[:-1]:
            packet.stream = stream
            container.mux(packet)
    return pipe.data


SOUND = {
    "cut MP4": lambda: rewrapped(video(), "mp4", trimmed),
    "cut MP4 of variable rate": lambda: rewrapped(video(times=UNEVEN_TIMES), "mp4", trimmed),
    "odd time and an edit": lambda: rewrapped(video(times=tuple(range(-2, 38))), "mp4", with_a_frame_shown_early),
    "dropped from an MP4": lambda: rewrapped(video(), "mp4", without_some_b_frames),
    "dropped from fragments": lambda: rewrapped(video(), "mp4", without_some_b_frames, movflags=FRAGMENTS),
    "dropped from an FLV": lambda: rewrapped(video(), "flv", without_some_b_frames),
    "dropped from MPEG-2": lambda: rewrapped(
        video(format="mpegts", codec="mpeg2video"), "mpegts", lambda packets: packets[:5] + packets[6:]
    ),
    "frames before the fragments": lambda: video(movflags="frag_keyframe"),
    "stated lengths of units": lambda: rewrapped(video(format="mpegts"), "mpegts", list, omit_video_pes_length="0"),
    "packed and unchanged": lambda: xvid(lambda packets: [*packed(packets)[:4], UNCHANGED, *packed(packets)[4:]]),
    "packed with one B-frame": with_one_b_frame,
    "AVI from a pipe": piped_avi,
}


@pytest.mark.parametrize("kind", SOUND)
def test_sound_files_with_holes_in_time_are_read(kind):
    file = SOUND[kind]()
    expected = all_frames(file).astype(int)
    assert np.abs(clip(file, 0, len(expected)) - expected).max() <= 3


def test_a_pause_before_the_last_frame_does_not_prevent_seeking():
    file = video(times=(*range(39), 90))
    assert Track(np.frombuffer(file, np.uint8)).frame_index() is not None
    assert np.abs(clip(file, 37) - all_frames(file)[37:].astype(int)).max() <= 3
