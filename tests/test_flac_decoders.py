"""FLAC is decoded by libFLAC where the build has it, and otherwise by libsndfile. Both must give the same."""

import io

import numpy as np
import pytest
import soundfile
from sound_files import signal, sounds, written

import headrace as hr
import headrace.transforms as T
from headrace import _native

RATE = 8000


@pytest.fixture(autouse=True, params=["libFLAC", "libsndfile"])
def _decoder(request):
    if request.param == "libFLAC" and not _native.uses_libflac():
        pytest.skip("the core was built without libFLAC")
    _native.allow_libflac(request.param == "libFLAC")
    yield
    _native.allow_libflac(True)


def by_soundfile(file):
    return soundfile.read(io.BytesIO(file), dtype="float32", always_2d=True)[0]


@pytest.mark.parametrize("subtype", ["PCM_S8", "PCM_16", "PCM_24"])
@pytest.mark.parametrize("channels", [1, 2, 7])
def test_values_are_exactly_soundfiles(subtype, channels):
    file = written(signal(9000, channels), RATE, "FLAC", subtype)
    expected = by_soundfile(file)
    np.testing.assert_array_equal(sounds([file], T.DecodeAudio())[0]["audio"], expected)
    means = sum(expected.T) / np.float32(channels)
    np.testing.assert_array_equal(sounds([file], T.DecodeAudio(mono=True))[0]["audio"][:, 0], means)


def test_a_clip_owes_nothing_to_the_file_before_it():
    """A thread keeps its decoder, which could take a later start for lost frames and fill them with silence."""
    forms = [(5000, 1, "PCM_16"), (60_000, 1, "PCM_16"), (30_000, 2, "PCM_24"), (90_000, 2, "PCM_24")]
    files = [written(signal(length, channels), RATE, "FLAC", subtype) for length, channels, subtype in forms] * 2
    clips = sounds(files, T.DecodeAudio(), T.CenterClip(0.5)).to_numpy("audio", threads=0)
    for clip, file in zip(clips, files, strict=True):
        whole = by_soundfile(file)
        np.testing.assert_array_equal(clip, whole[(len(whole) - 4000) // 2 :][:4000])


def test_a_frame_with_a_right_checksum_and_wrong_codes_is_damaged():
    file = written(signal(3 * 4096), RATE, "FLAC")
    header = file[file.index(b"\xff\xf8", 42) :][:4]
    subframe = file.index(header + b"\1") + 6
    damaged = np.frombuffer(file, np.uint8).copy()
    # A multiple of the checksum's polynomial, which sets the bit that must be zero at a subframe's start.
    damaged[subframe : subframe + 3] ^= np.uint8([0xC0, 0x02, 0x80])
    dataset = sounds([damaged.tobytes(), file], T.DecodeAudio())
    with pytest.raises(hr.RecordError, match="cannot decode all of its samples"):
        dataset[0]
    np.testing.assert_array_equal(dataset[1]["audio"], by_soundfile(file))
