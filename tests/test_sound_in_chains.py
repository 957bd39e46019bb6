"""Sound together with the rest: padding, views, functions, writing, and versions of soundfile."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
from sound_files import sound_file, sounds, written

import headrace as hr
import headrace.transforms as T
from headrace._ops.audio import libsndfile


def of_two_rates():
    """Both have 24,000 samples."""
    return sounds([sound_file("wav"), sound_file("wav", 3, 8000)], T.DecodeAudio(mono=True))


def test_buckets_of_known_durations_give_each_sound_with_its_length():
    seconds = [0.3, 0.7, 0.2, 0.5]
    files = hr.from_arrays({"audio": [sound_file("flac", n) for n in seconds], "duration": np.array(seconds)})
    decoded = files.transform("audio", T.DecodeAudio(16000))
    seen = []
    for batch in decoded.shuffle().bucket(by="duration", max_tokens=1.5, lengths=True).to_numpy():
        for sound, length, duration in zip(batch["audio"], batch["audio_length"], batch["duration"], strict=True):
            np.testing.assert_array_equal(sound[:length], decoded[seconds.index(duration)]["audio"])
            assert not sound[length:].any()
            seen.append(duration)
    assert sorted(seen) == sorted(seconds)


def test_a_copy_by_a_function_does_not_hide_mixed_rates():
    by_map = of_two_rates().map(lambda sample: {"audio": np.array(sample["audio"])})
    by_transform = of_two_rates().transform("audio", lambda sound: np.array(sound))
    for dataset in (by_map, by_transform):
        with pytest.raises(hr.RecordError, match=r"8000 Hz.*began with 16000 Hz"):
            dataset.batch(2)[0]


def test_views_need_one_rate():
    clips = {"clips": (2, [T.RandomClip(0.1)])}
    with pytest.raises(ValueError, match="sample_rate=16000"):
        of_two_rates().views("audio", clips)[0]
    first, second = sounds([sound_file("wav")], T.DecodeAudio(8000)).views("audio", clips)[0]["clips"]
    assert first.shape == (800, 1)
    assert not np.array_equal(first, second)


def test_writing_loses_no_rate(tmp_path):
    with pytest.raises(ValueError, match="write_tfrecord does not keep the rate"):
        of_two_rates().write_tfrecord(tmp_path / "own")
    decoded = sounds([sound_file("wav"), sound_file("flac", 1)], T.DecodeAudio(8000, mono=True))
    decoded.write_tfrecord(tmp_path / "one")
    stored = hr.read_tfrecord(tmp_path / "one")
    assert stored.schema["audio"].sample_rate == 8000
    np.testing.assert_array_equal(stored.transform("audio", T.CenterClip(1))[1]["audio"], decoded[1]["audio"])


@pytest.mark.parametrize("copies", [0, 2])
def test_a_flac_with_a_lost_or_repeated_frame_is_damaged(copies):
    file = written(np.arange(4 * 4096) % 2000 / 8192, 8000, "FLAC")
    header = file[file.index(b"\xff\xf8", 42) :][:4]
    second, third = (file.index(header + bytes([number])) for number in (1, 2))
    with pytest.raises(hr.RecordError, match="damaged"):
        sounds([file[:second] + file[second:third] * copies + file[third:]], T.DecodeAudio())[0]


@pytest.fixture
def unknown_soundfile(monkeypatch):
    """What is known of soundfile is forgotten before the test and after it."""
    cached = (libsndfile.addresses, libsndfile.require_mp3)
    for function in cached:
        function.cache_clear()
    yield monkeypatch
    for function in cached:
        function.cache_clear()


@pytest.mark.parametrize("change", ["no private names", "other types"])
def test_a_soundfile_that_cannot_be_called_is_an_import_error(unknown_soundfile, change):
    file = sound_file("wav")
    other = SimpleNamespace(__version__="9.0")
    if change == "other types":
        other._ffi = soundfile._ffi
        other._snd = SimpleNamespace(sf_open_virtual=soundfile._snd.sf_close)
    unknown_soundfile.setitem(sys.modules, "soundfile", other)
    with pytest.raises(ImportError, match=r"soundfile 9\.0.*pip install"):
        sounds([file], T.DecodeAudio())[0]


def test_a_libsndfile_without_mp3_does_not_make_files_seem_damaged(unknown_soundfile):
    file = sound_file("mp3")
    unknown_soundfile.setattr(soundfile, "available_formats", lambda: {"WAV": ""})
    with pytest.raises(ImportError, match="decodes no MP3"):
        list(sounds([file], T.DecodeAudio()).to_numpy(on_error="replace"))
