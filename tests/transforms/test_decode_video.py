"""`DecodeVideo`: which frames it gives, their colours, and what follows it in a recipe."""

import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest
from support import example, write_records, write_tar
from video_files import B_FRAMES, all_frames, moving_picture, rewrapped, video

import headrace as hr
import headrace.transforms as T
from headrace import _native
from headrace._ops.video import clip, seeking
from headrace._sample_cache.op_keys import op_key

UNEVEN_TIMES = (0, 1, 2, 5, 6, 7, 8, 14, 15, 16, 20, 21, 22, 23, 24, 25, 26, 30, 31, 32, 33, 40, 41, 42, 43, 44)


def in_order_of_decoding(packets):
    for packet in packets:
        packet.pts = packet.dts = packet.dts + 1024
    return packets


def from_the_second_key_frame(packets):
    keys = [number for number, packet in enumerate(packets) if packet.is_keyframe]
    return packets[keys[1] :]


OPEN_GROUPS = "keyint=10:scenecut=0:bframes=3:b-adapt=0:open-gop=1:threads=1"
KINDS = {
    "B-frames": video,
    "no B-frames": lambda: video(x264="keyint=12:bframes=0"),
    "open groups": lambda: video(x264=OPEN_GROUPS),
    "cut at an open group": lambda: rewrapped(video(x264=OPEN_GROUPS), "matroska", from_the_second_key_frame),
    "gradual refresh": lambda: video(x264="keyint=12:bframes=0:intra-refresh=1:ref=1"),
    "interlaced": lambda: video(x264=f"{B_FRAMES}:interlaced=1", pix_fmt="yuv422p"),
    "variable rate": lambda: video(times=UNEVEN_TIMES),
    "edit list": lambda: video(times=tuple(range(-5, 35))),
    "fragments": lambda: video(movflags="frag_keyframe+empty_moov"),
    "timestamps of decoding": lambda: rewrapped(video(), "mp4", in_order_of_decoding),
    "no first key frame": lambda: rewrapped(video(format="mpegts"), "mpegts", lambda packets: packets[5:]),
    "Matroska": lambda: video(format="matroska"),
    "transport stream": lambda: video(format="mpegts"),
    "FLV": lambda: video(format="flv"),
    "bare H.264": lambda: video(format="h264"),
    "H.264 in AVI": lambda: video(format="avi"),
    "MPEG-4 in AVI": lambda: video(format="avi", codec="mpeg4"),
    "MPEG-2": lambda: video(format="mpeg", codec="mpeg2video"),
    "HEVC": lambda: video(codec="libx265"),
    "VP8": lambda: video(format="webm", codec="libvpx"),
    "VP9": lambda: video(format="webm", codec="libvpx-vp9"),
}


def videos(*files):
    return hr.from_arrays({"video": list(files)})


def decoded(file, *arguments, **options):
    return videos(file).transform("video", T.DecodeVideo(*arguments, **options))[0]["video"]


def distance(ours, theirs):
    assert ours.shape == theirs.shape
    return np.abs(ours.astype(int) - theirs)


def numbers_of(frames, file):
    every = all_frames(file)[:, ::4, ::4].astype(int)
    return [int(np.abs(every - frame[::4, ::4]).sum(axis=(1, 2, 3)).argmin()) for frame in frames]


@pytest.mark.parametrize("kind", KINDS)
def test_a_clip_has_the_frames_of_a_plain_decode(kind):
    file = KINDS[kind]()
    count = len(all_frames(file))
    whole = decoded(file, count, start=0)
    assert distance(whole, all_frames(file)).max() <= 3
    for start, stride in ((1, 1), (10, 1), (11, 2), (12, 3), (count - 5, 2), (2, count // 2 - 2)):
        assert np.array_equal(decoded(file, 3, stride, start=start), whole[start::stride][:3])
    assert np.array_equal(decoded(file, 1, start=1), whole[1:2])
    with pytest.raises(hr.RecordError, match=f"has {count} frames, but the clip needs {count + 1}. Pass pad="):
        decoded(file, count + 1)


def test_an_edit_list_hides_frames():
    assert len(all_frames(KINDS["edit list"]())) == 35
    assert distance(decoded(KINDS["edit list"](), 1, start=0)[0], moving_picture(5)).mean() < 10


@pytest.mark.parametrize(
    "kind", ["B-frames", "no B-frames", "open groups", "Matroska", "transport stream", "HEVC", "VP9"]
)
def test_decoding_starts_at_the_key_frame(kind, monkeypatch):
    packets = []
    original = seeking.decoded
    monkeypatch.setattr(seeking, "decoded", lambda decoder, packet: packets.append(packet) or original(decoder, packet))
    monkeypatch.setattr(clip.Track, "frames_in_order", None)
    decoded(KINDS[kind](), 2, 20, start=15)
    assert 4 <= len(packets) <= 26


@pytest.mark.parametrize("kind", ["B-frames", "MPEG-4 in AVI"])
def test_large_frames_are_decoded_again_and_not_kept(kind, monkeypatch):
    expected = decoded(KINDS[kind](), 4, 3, start=14)
    monkeypatch.setattr(clip, "_KEPT_PIXELS", 0)
    assert np.array_equal(decoded(KINDS[kind](), 4, 3, start=14), expected)


def test_random_starts_cover_all_that_fit_and_depend_only_on_the_seed():
    file = video(8)
    clips = videos(*[file] * 24).transform("video", T.DecodeVideo(3, 2))
    (batch,) = clips.batch(24).to_numpy(seed=1, threads=0)
    assert {tuple(numbers_of(each, file)) for each in batch["video"]} == {(n, n + 2, n + 4) for n in range(4)}
    parts = [part["video"] for part in clips.batch(8).to_numpy(seed=1, threads=2)]
    assert np.array_equal(np.concatenate(parts), batch["video"])


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"frames": 3, "stride": 2, "start": "center"}, [1, 3, 5]),
        ({"frames": 4, "stride": 3, "pad": "last"}, [0, 3, 6, 7]),
        ({"frames": 4, "stride": 3, "start": 4, "pad": "loop"}, [4, 7, 2, 5]),
        ({"frames": 4, "fps": 15, "start": 1}, [1, 3, 5, 7]),
        ({"frames": 3, "stride": 3, "fps": 30, "start": 1}, [1, 4, 7]),
        ({"frames": 4, "fps": 60, "start": 6}, [6, 6, 7, 7]),
        ({"frames": 4, "fps": 10, "start": 0, "pad": "loop"}, [0, 3, 6, 1]),
    ],
)
@pytest.mark.parametrize("format", ["mp4", "matroska", "avi"])
def test_starts_rates_and_padding(format, options, expected):
    file = video(8, format)
    assert numbers_of(decoded(file, **options), file) == expected


def test_a_rate_takes_the_frame_on_show_in_a_video_of_variable_rate():
    file = KINDS["variable rate"]()
    expected = np.searchsorted(UNEVEN_TIMES, np.arange(14) * 3 + 1, side="right") - 1
    assert numbers_of(decoded(file, 14, fps=10, start=1), file) == expected.tolist()


def test_clips_that_do_not_fit():
    with pytest.raises(hr.RecordError, match=r"lasts 0\.267 s, but the clip's last frame is at 0\.300 s"):
        decoded(video(8), 4, fps=10)
    with pytest.raises(hr.RecordError, match="starts at frame 8, but the video has only 8"):
        decoded(video(8), 2, start=8, pad="last")


COLOURS = [
    {"matrix": 1},
    {"matrix": 1, "is_full_range": True},
    {"matrix": 6, "is_full_range": True},
    {"matrix": 9, "pix_fmt": "yuv420p10le"},
    {"matrix": 1, "pix_fmt": "yuv422p"},
    {"pix_fmt": "yuv444p", "size": (47, 61)},
    {"codec": "png", "format": "mov", "pix_fmt": "rgb24", "is_full_range": True},
]


@pytest.mark.parametrize("options", COLOURS, ids=str)
def test_colours_come_back_as_they_were_filmed(options):
    file = video(2, x264="qp=0", **options)
    frames = decoded(file, 2)
    errors = frames[1].astype(int) - moving_picture(1, *frames.shape[1:3])
    is_subsampled = options.get("pix_fmt") not in ("yuv444p", "rgb24")
    assert np.abs(errors).mean() < (6 if is_subsampled else 1)
    # Over whole blocks, what is lost by sharing colours cancels out. A wrong matrix or range does not.
    assert np.abs(errors[:44, :60].reshape(2, 11, 2, 30, 2, 3).mean(axis=(2, 4))).mean() < 2.5
    _native.allow_simd(False)
    try:
        assert np.array_equal(decoded(file, 2), frames)
    finally:
        _native.allow_simd(True)


def test_an_odd_size_with_shared_colours():
    frames = decoded(video(2, "matroska", "ffv1", size=(47, 61)), 2)
    assert distance(frames[1], moving_picture(1, 47, 61)).mean() < 8


ROTATIONS = [(degrees, is_mirrored) for degrees in (0, 90, 180, 270) for is_mirrored in (False, True)]


@pytest.mark.parametrize("rotation", ROTATIONS, ids=str)
def test_frames_are_upright(rotation):
    expected = np.rot90(decoded(video(2), 2), rotation[0] // 90, axes=(1, 2))
    assert np.array_equal(decoded(video(2, rotation=rotation), 2), expected[:, :, ::-1] if rotation[1] else expected)


@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs the ffmpeg command")
def test_the_ffmpeg_command_gives_the_same_frames(tmp_path):
    options = {"times": tuple(range(-5, 9)), "rotation": (90, False), "matrix": 1}
    (tmp_path / "a.mp4").write_bytes(video(**options))
    output = ["-vsync", "passthrough", "-f", "rawvideo", "-pix_fmt", "rgb24", "-"]
    pixels = subprocess.check_output(["ffmpeg", "-v", "error", "-i", tmp_path / "a.mp4", *output])
    theirs = np.frombuffer(pixels, np.uint8).reshape(-1, 64, 48, 3)
    assert distance(decoded(video(**options), len(theirs)), theirs).max() <= 3


@pytest.mark.parametrize("kind", ["B-frames", "variable rate", "edit list", "VP9"])
def test_torchcodec_gives_the_same_frames(kind):
    decoders = pytest.importorskip("torchcodec.decoders")
    theirs = decoders.VideoDecoder(KINDS[kind](), dimension_order="NHWC").get_frames_in_range(9, 24, 2).data.numpy()
    assert distance(decoded(KINDS[kind](), 8, 2, start=9), theirs).max() <= 3


RECIPES = {
    "resized crop": [T.RandomResizedCrop(20), T.RandomHorizontalFlip(), T.Normalize(), T.ChannelsFirst()],
    "crop": [T.RandomCrop((7, 9))],
    "crop after enlarging": [T.Resize((150, 170), "bicubic"), T.RandomCrop(31)],
    "crop after shrinking": [T.CenterCrop(45), T.Resize(19, "bicubic"), T.RandomCrop(3)],
    "aligned corners": [T.Resize((19, 19), antialias=False, align_corners=True), T.RandomCrop(2)],
    "padding": [T.RandomRot90(), T.RandomCrop(50, padding=4, padding_mode="reflect")],
    "colours": [T.CenterCrop(24), T.RandomApply([T.ColorJitter(0.4, 0.4)]), T.RandAugment(), T.RandomErasing(1)],
    "several sizes": [T.Resize(16), T.Grayscale(), T.GaussianBlur(3), T.RandomAffine(20)],
}


@pytest.mark.parametrize("name", RECIPES)
def test_fused_ops_give_what_they_give_on_decoded_clips(name):
    files = videos(*[video(2, rotation=rotation) for rotation in ROTATIONS])
    clips = files.transform("video", T.DecodeVideo(3, start=0, pad="loop"))
    apart = clips.map(lambda sample: sample, features=clips.schema).transform("video", *RECIPES[name])
    fused = clips.transform("video", *RECIPES[name])
    for ours, expected in zip(fused.to_numpy(seed=3), apart.to_numpy(seed=3), strict=True):
        assert np.array_equal(ours["video"], expected["video"])


def test_only_the_wanted_frames_and_box_are_converted(monkeypatch):
    shapes = []
    monkeypatch.setattr(_native, "yuv_to_rgb", lambda *arguments: shapes.append(arguments[-1].shape))
    videos(video()).transform("video", T.DecodeVideo(3, 4), T.RandomCrop((7, 9)))[0]
    assert shapes == [(7, 9, 3)] * 3


def test_videos_of_one_sample_share_their_start():
    pairs = hr.from_arrays({"low": [video(), video(8)], "high": [video(), video()]})
    pairs = pairs.transform(["low", "high"], T.DecodeVideo(2), T.RandomCrop(8))
    assert np.array_equal(pairs[0]["low"], pairs[0]["high"])
    with pytest.raises(hr.RecordError, match=r"has 40 frames in 1\.333 s, but 'low' has 8"):
        pairs[1]


def test_views_of_a_video():
    files = videos(video(), video())
    one_clip = files.transform("video", T.DecodeVideo(2)).views("video", {"crops": (3, [T.RandomCrop(8)])})
    assert one_clip.batch(2)[0]["crops"].shape == (2, 3, 2, 8, 8, 3)
    own_clips = files.views("video", {"clips": (4, [T.DecodeVideo(2), T.CenterCrop(8)])})[0]["clips"]
    assert len(np.unique(own_clips, axis=0)) > 1


def test_a_zip_of_two_clips_of_each_video():
    files = videos(video(), video(8))
    early, late = (files.transform("video", T.DecodeVideo(2, start=start), T.CenterCrop(8)) for start in (0, 5))
    batch = hr.zip([early, late.rename_columns({"video": "late"})]).batch(2)[0]
    assert np.array_equal(batch["video"], early.batch(2)[0]["video"])
    assert np.array_equal(batch["late"], late.batch(2)[0]["video"])


def test_clips_with_a_fixed_start_can_be_cached(tmp_path):
    op = T.DecodeVideo(2, start="center")
    assert op_key(op) == "DecodeVideo(2, start='center')"
    cached = videos(video()).transform("video", op).cache(tmp_path, version="1")
    for _ in range(2):
        (sample,) = cached
        assert np.array_equal(sample["video"], decoded(video(), 2, start=19))
    with pytest.raises(ValueError, match="would repeat its first draws"):
        videos(video()).transform("video", T.DecodeVideo(2)).cache(tmp_path)


def test_tars_and_tfrecords(tmp_path):
    write_tar(tmp_path / "a.tar", [("0.mp4", video()), ("1.mp4", video(8))])
    write_records(tmp_path / "a.tfrecord", [example(mp4=video()), example(mp4=video(8))])
    op = pickle.loads(pickle.dumps(T.DecodeVideo(2, start=3)))
    for source in (hr.read_tar(tmp_path / "a.tar"), hr.read_tfrecord(tmp_path / "a.tfrecord")):
        clips = source.transform("mp4", op)
        assert clips.schema["mp4"] == hr.Feature("uint8", (2, None, None, 3), axes="time height width channel")
        assert np.array_equal(clips.batch(2)[0]["mp4"][1], decoded(video(8), 2, start=3))


@pytest.mark.parametrize(
    "options", [{"frames": 0}, {"stride": 0}, {"fps": 0}, {"fps": "8"}, {"start": -1}, {"start": "end"}, {"pad": True}]
)
def test_bad_arguments(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        T.DecodeVideo(**{"frames": 2, **options})


def test_without_pyav_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(ImportError, match="extra 'video'"):
        T.DecodeVideo(2)


@pytest.mark.parametrize("width", [17, 18, 19, 33, 48])
def test_a_pixel_does_not_depend_on_the_box(width):
    clips = videos(*[video(2)] * 6).transform("video", T.DecodeVideo(1, start=0))
    apart = clips.map(lambda sample: sample, features=clips.schema)
    ours, expected = (each.transform("video", T.RandomCrop((5, width))).batch(6)[0] for each in (clips, apart))
    assert np.array_equal(ours["video"], expected["video"])
