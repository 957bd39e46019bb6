"""`DecodeAudio` and the clips: values against other decoders, rates in batches, damage and limits."""

import io
import pickle
import shutil
import socket
import subprocess
import sys

import av
import numpy as np
import pytest
import soundfile
from sound_files import KINDS, encoded_by_pyav, signal, sound_file, sounds, written

import headrace as hr
import headrace.transforms as T
from headrace._cli.commands.inspecting.contents import content_of
from headrace._ops.media import MediaError, opened_media
from headrace._plan.reference import reference_samples

TOLERANCE = 1e-5


def decoded(file, *arguments, **options):
    return sounds([file], T.DecodeAudio(*arguments, **options))[0]["audio"]


def by_pyav(file):
    with av.open(io.BytesIO(file)) as container:
        to_floats = av.AudioResampler("fltp")
        frames = [converted for frame in container.decode(audio=0) for converted in to_floats.resample(frame)]
        return np.concatenate([frame.to_ndarray().T for frame in frames])


def assert_same_sound(ours, theirs):
    """Some versions of FFmpeg keep the padding of AAC's last packet."""
    assert 0 <= len(theirs) - len(ours) < 1024
    np.testing.assert_allclose(ours, theirs[: len(ours)], atol=TOLERANCE)


def assert_clips_are_those_of_a_whole_decode(file, rate=None, mono=False, count=6):
    dataset = sounds([file] * count, T.DecodeAudio(rate, mono), T.RandomClip(0.1))
    whole = decoded(file, rate, mono)
    cut = sounds([np.asarray(whole)] * count, T.RandomClip(0.1, sample_rate=rate or whole.sample_rate))
    assert "decoding only the clip" in dataset.explain()
    np.testing.assert_allclose(dataset.batch(count)[0]["audio"], cut.batch(count)[0]["audio"], atol=TOLERANCE)


@pytest.mark.parametrize("kind", KINDS)
def test_values_are_ffmpegs(kind):
    file = sound_file(kind, channels=2)
    samples = decoded(file)
    assert samples.dtype == np.float32
    assert samples.sample_rate == (48000 if kind == "opus" else 16000)
    assert samples.shape == (1.5 * samples.sample_rate, 2)
    assert_same_sound(samples, by_pyav(file))
    np.testing.assert_allclose(decoded(file, mono=True)[:, 0], samples.mean(axis=1), atol=1e-7)


@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs the ffmpeg command")
def test_files_of_the_ffmpeg_command_decode_as_it_does(tmp_path):
    outputs = {
        "variable.mp3": "-q:a 9",
        "no-tag.mp3": "-q:a 4 -write_xing 0 -write_id3v1 1 -metadata title=x",
        "long-reservoir.mp3": "-b:a 8k -ar 22050",
        "piped.flac": "-seekable 0",
        "piped.wav": "-seekable 0",
        "large.wav": "-rf64 always -c:a pcm_s24le",
        "surround.ogg": "-c:a libvorbis -af pan=5.1|c0=c0|c1=c1|c2=0.5*c0|c4=0.3*c1|c5=0.2*c0",
        "fragments.m4a": "-movflags frag_keyframe+empty_moov",
    }
    (tmp_path / "in.wav").write_bytes(sound_file("wav", 1, 32000, 2))
    encode = " ".join(f"{options} {name}" for name, options in outputs.items())
    inputs = " ".join(f"-i {name}" for name in outputs)
    raw = " ".join(f"-map {index}:a -f f32le {name}.raw" for index, name in enumerate(outputs))
    for arguments in (f"-i in.wav {encode}", f"{inputs} {raw}"):
        subprocess.run(["ffmpeg", "-v", "error", *arguments.split()], cwd=tmp_path, check=True)
    for name in outputs:
        file = (tmp_path / name).read_bytes()
        ours = decoded(file)
        assert_same_sound(ours, np.fromfile(tmp_path / f"{name}.raw", "<f4").reshape(-1, ours.shape[1]))
        assert_clips_are_those_of_a_whole_decode(file)


def test_values_are_torchcodecs():
    decoders = pytest.importorskip("torchcodec.decoders", exc_type=(ImportError, RuntimeError))
    for kind in KINDS:
        file = sound_file(kind, channels=2)
        assert_same_sound(decoded(file), decoders.AudioDecoder(file).get_all_samples().data.numpy().T)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("rate", "mono"), [(None, False), (11025, True)])
def test_a_clip_has_the_samples_of_a_whole_decode(kind, rate, mono):
    assert_clips_are_those_of_a_whole_decode(sound_file(kind, channels=2), rate, mono)


@pytest.mark.parametrize(
    ("format", "subtype", "options"),
    [("MP3", None, {"bitrate_mode": "VARIABLE", "compression_level": 0.9}), ("OGG", None, {}), ("WAV", "GSM610", {})],
)
def test_clips_are_right_all_over_a_file(format, subtype, options):
    file = written(signal(60_000), 44100, format, subtype, **options)
    assert_clips_are_those_of_a_whole_decode(file, count=24)


@pytest.mark.parametrize(("bits", "application"), [("8000", "voip"), ("64000", "lowdelay")])
def test_late_clips_of_a_steady_tone_in_opus(bits, application):
    tone = np.float32(0.125 * np.sin(2 * np.pi * 220 * np.arange(48000) / 16000))[:, None]
    file = encoded_by_pyav(tone, 16000, "ogg", "libopus", b=bits, application=application)
    assert_clips_are_those_of_a_whole_decode(file)


def test_resampling_keeps_a_tone_and_its_phase():
    def tone(rate, length):
        return 0.5 * np.sin(2 * np.pi * 440 * np.arange(length) / rate)

    samples = decoded(written(tone(44100, 22051), 44100, "WAV", "FLOAT"), 16000)
    assert samples.shape == (8001, 1)
    np.testing.assert_allclose(samples[200:-200, 0], tone(16000, 8001)[200:-200], atol=1e-5)


def test_random_clips_reach_every_start_and_the_center_clip_is_the_middle():
    ramp = written(np.arange(8) / 8, 4, "WAV", "FLOAT")
    clips = sounds([ramp] * 80, T.DecodeAudio(mono=True), T.RandomClip(1)).batch(80)[0]["audio"]
    assert set((clips[:, 0, 0] * 8).tolist()) == {0, 1, 2, 3, 4}
    assert (sounds([ramp], T.DecodeAudio(), T.CenterClip(1))[0]["audio"][:, 0] * 8).tolist() == [2, 3, 4, 5]


def test_a_clip_in_a_later_transform_or_after_a_cache_is_the_same():
    files = [sound_file("flac", seed=seed) for seed in range(3)]
    whole = sounds(files, T.DecodeAudio(16000))
    later = whole.shuffle().transform("audio", T.RandomClip(0.2))
    assert "decoding only the clip" in later.explain()
    expected = np.stack([sample["audio"] for sample in reference_samples(later._node, 3)])
    np.testing.assert_array_equal(later.batch(3)[0]["audio"], expected)
    cached = whole.cache().shuffle().transform("audio", T.RandomClip(0.2))
    np.testing.assert_array_equal(cached.batch(3)[0]["audio"], expected)


@pytest.mark.parametrize("rate", [16000, 8000])
def test_a_short_sound_is_an_error_unless_padding_is_asked_for(rate):
    file = sound_file("flac")
    with pytest.raises(hr.RecordError, match=r"lasts 1\.5 s.*pad_if_needed=True"):
        sounds([file], T.DecodeAudio(rate), T.RandomClip(2))[0]
    padded = sounds([file], T.DecodeAudio(rate), T.RandomClip(2, pad_if_needed=True))[0]["audio"]
    np.testing.assert_array_equal(padded, np.pad(decoded(file, rate), ((0, rate // 2), (0, 0))))


def test_the_columns_of_one_transform_share_their_clip():
    pair = {"clean": [sound_file("wav")] * 2, "noisy": [sound_file("wav"), sound_file("wav", 1)]}
    dataset = hr.from_arrays(pair).transform(["clean", "noisy"], T.DecodeAudio(), T.RandomClip(0.1))
    np.testing.assert_array_equal(dataset[0]["clean"], dataset[0]["noisy"])
    with pytest.raises(hr.RecordError, match="no clip fits both"):
        dataset[1]


@pytest.mark.parametrize("after", [[], [T.RandomClip(0.5)], [T.Normalize(0, 2)], [lambda sound: sound * 2]])
def test_a_batch_of_mixed_rates_is_an_error_unless_a_rate_is_given(after):
    files = [sound_file("wav"), sound_file("flac"), sound_file("wav", 3, 8000), sound_file("flac", 3, 8000)]
    dataset = sounds(files, T.DecodeAudio(mono=True), *after)
    assert len(list(dataset.batch(2, pad=0))) == 2
    with pytest.raises(hr.RecordError, match=r"record 2.*8000 Hz.*began with 16000 Hz"):
        dataset.batch(4, pad=0)[0]
    assert len(sounds(files, T.DecodeAudio(8000), *after).batch(4, pad=0)[0]["audio"]) == 4


def test_rates_cannot_be_mixed_by_way_of_a_cache_a_pack_a_map_or_a_concat():
    files = [sound_file("wav")]
    with pytest.raises(ValueError, match="does not keep the rate"):
        sounds(files, T.DecodeAudio()).cache()
    with pytest.raises(ValueError, match="could mix rates"):
        sounds(files, T.DecodeAudio(mono=True)).pack(99_999)
    with pytest.raises(hr.RecordError, match="8000 Hz"):
        sounds([*files, sound_file("wav", 3, 8000)], T.DecodeAudio(mono=True)).map(dict).batch(2)[0]
    with pytest.raises((TypeError, ValueError), match="sample_rate=8000"):
        hr.concat([sounds(files, T.DecodeAudio(16000)), sounds(files, T.DecodeAudio(8000))])


def test_padding_adds_no_silent_channels():
    dataset = sounds([sound_file("wav"), sound_file("wav", channels=2)], T.DecodeAudio(16000))
    with pytest.raises(hr.RecordError, match=r"2 channels.*mono=True"):
        dataset.batch(2, pad=0)[0]


def test_a_sound_keeps_its_rate_only_while_it_keeps_its_length():
    sound = decoded(sound_file("wav"))
    assert pickle.loads(pickle.dumps(sound * 2)).sample_rate == 16000
    assert sound[::2].sample_rate is None
    assert type(sound.max()) is np.float32


def test_a_clip_of_arrays_needs_their_rate():
    with pytest.raises(TypeError, match="sample_rate=16000"):
        sounds([signal(100)], T.RandomClip(1))
    with pytest.raises(TypeError, match="channel x time"):
        sounds([signal(100).T], T.RandomClip(1, sample_rate=10))


def test_tags_around_the_frames_change_nothing():
    before, after = b"ID3\4\0\0\0\0\0\5hello", b"TAG" + b"x" * 125
    for kind in ("mp3", "flac"):
        np.testing.assert_array_equal(decoded(before + sound_file(kind) + after), decoded(sound_file(kind)))


@pytest.mark.parametrize("kind", KINDS)
def test_a_cut_file_is_named_even_if_the_clip_is_whole(kind):
    file = sound_file(kind, channels=2)
    for size in (0, 3, 30, len(file) * 9 // 10, len(file) - 100):
        with pytest.raises(hr.RecordError, match=r"record 1.*column 'audio'"):
            sounds([file, file[:size]], T.DecodeAudio(), T.CenterClip(0.01)).batch(2)[0]


@pytest.mark.parametrize("kind", ["flac", "ogg", "opus", "mp3"])
def test_damage_outside_the_clip_is_found(kind):
    file = bytearray(sound_file(kind, channels=2))
    place = len(file) * 8 // 10
    size = 1500 if kind == "mp3" else 1  # An MP3 has no checksums, so only the loss of a header shows.
    file[place : place + size] = bytes(byte ^ 0x55 for byte in file[place : place + size])
    with pytest.raises(hr.RecordError, match="damaged"):
        sounds([bytes(file)], T.DecodeAudio(), T.CenterClip(0.01))[0]


@pytest.mark.parametrize("kind", KINDS)
def test_changed_bytes_give_a_clip_or_a_record_error(kind):
    rng = np.random.default_rng(0)
    for _ in range(12):
        file = np.frombuffer(sound_file(kind, 0.3), np.uint8).copy()
        file[rng.integers(-700, 200, 3)] = rng.integers(0, 256, 3)
        try:
            clip = sounds([file.tobytes()], T.DecodeAudio(8000, True), T.CenterClip(0.1, True))[0]["audio"]
        except hr.RecordError:
            continue
        assert clip.shape == (800, 1)


def test_limits_are_checked_before_decoding():
    with pytest.raises(hr.RecordError, match="65 channels"):
        decoded(written(np.zeros((4, 65)), 8000, "WAV"))
    with pytest.raises(hr.RecordError, match=r"25\.0 hours"):
        decoded(written(np.zeros(25 * 3600), 1, "WAV"))
    with pytest.raises(hr.RecordError, match="the limit is 536,870,912"):
        decoded(written(np.zeros(80_000), 1, "WAV"), 48000)
    with pytest.raises(hr.RecordError, match="no samples"):
        decoded(written(np.zeros(0), 8000, "WAV"))


def test_data_opens_no_other_file_or_url(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    soundfile.write("other.wav", signal(800), 8000)
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/other.ts"
        playlist = f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{url}\n#EXT-X-ENDLIST\n".encode()
        for data in (playlist, b"ffconcat version 1.0\nfile other.wav\n"):
            with pytest.raises(hr.RecordError, match="not WAV, FLAC"):
                decoded(data)
            for formats in (["mov"], ["hls", "concat", "wav", "mpegts"]):
                with pytest.raises(MediaError), opened_media(data, formats, "audio") as container:
                    next(container.decode(audio=0))
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_a_missing_package_names_the_extra(monkeypatch):
    file = sound_file("opus")
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(ImportError, match="extra 'audio'"):
        decoded(file)


def test_inspect_describes_sounds():
    files = [sound_file("flac"), sound_file("mp3"), sound_file("wav", 3, 8000), sound_file("flac")[:99]]
    content = content_of("audio", [{"audio": file} for file in files])
    assert content.summary == "FLAC/MP3/WAV, 8000/16000 Hz, mono, 1.50 to 3.00 s; 1 cannot be read"
    assert repr(content.decoder) == "DecodeAudio(16000, mono=True)"


def test_preview_draws_files_waveforms_and_spectrograms():
    def colours(dataset):
        return {colour for _, colour in dataset.preview(count=1).convert("RGB").getcolors(2**16)}

    files, ink = [sound_file("flac")], (30, 80, 160)
    assert ink in colours(hr.from_arrays({"audio": files}))
    assert ink in colours(sounds(files, T.DecodeAudio(), T.RandomClip(1)).batch(1))
    assert ink not in colours(sounds(files, T.DecodeAudio(), T.MelSpectrogram(n_mels=40)))
