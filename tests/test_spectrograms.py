"""`MelSpectrogram`, `AmplitudeToDB` and the masks: against torchaudio, and on the simulated GPU."""

import numpy as np
import pytest
import torch
import torchaudio.transforms as theirs
from sound_files import signal, sound_file, sounds

import headrace as hr
import headrace.transforms as T
from headrace._ops.audio import masking

OPTIONS = [
    {"n_mels": 40},
    {
        "sample_rate": 22050,
        "n_fft": 512,
        "win_length": 301,
        "hop_length": 100,
        "f_min": 50,
        "f_max": 7000,
        "n_mels": 30,
    },
    {"n_mels": 40, "norm": "slaney", "mel_scale": "slaney", "power": 1.0, "normalized": True, "center": False},
    {"n_mels": 20, "pad": 7, "pad_mode": "constant", "normalized": "frame_length", "power": 1.5},
    {"n_mels": 20, "n_fft": 255, "pad_mode": "replicate", "window_fn": torch.hamming_window},
    {"pad_mode": "circular", "window_fn": torch.hann_window, "wkwargs": {"periodic": False}},
]


def on_device(dataset):
    loader = dataset.to_torch(device="cuda")
    return np.concatenate([batch["audio"].float().numpy() for batch in loader]), loader.explain()


def on_host(dataset):
    return np.concatenate([batch["audio"].float().numpy() for batch in dataset.to_torch()])


def spectrograms(values, *ops):
    named = hr.from_arrays({"x": values}).with_axes(x="time frequency channel")
    return named.transform("x", *ops).batch(len(values))[0]["x"]


@pytest.mark.filterwarnings("ignore:At least one mel filterbank")
@pytest.mark.parametrize("options", OPTIONS, ids=range(len(OPTIONS)))
def test_mel_values_are_torchaudios_on_the_host_and_on_the_device(options, simulated):
    waveform = signal(3001, 2)
    expected = theirs.MelSpectrogram(**options)(torch.from_numpy(waveform.T)).numpy().T
    dataset = sounds(waveform[None], T.MelSpectrogram(**options))
    assert dataset.schema["audio"].shape == expected.shape
    np.testing.assert_allclose(dataset[0]["audio"], expected, atol=1e-5 * expected.max())
    moved, plan = on_device(dataset.batch(1))
    assert "on the device: MelSpectrogram" in plan
    np.testing.assert_allclose(moved[0], expected, atol=1e-5 * expected.max())


def test_a_long_sound_without_channels():
    waveform = signal(80_000)[:, 0]
    expected = theirs.MelSpectrogram(n_mels=40)(torch.from_numpy(waveform)).numpy().T
    ours = sounds(waveform[None], T.MelSpectrogram(n_mels=40))[0]["audio"]
    np.testing.assert_allclose(ours, expected, atol=1e-5 * expected.max())


@pytest.mark.parametrize("arguments", [(), ("magnitude", 30)])
def test_decibels_are_torchaudios_for_each_sample(arguments):
    values = np.float32(np.random.default_rng(0).random((2, 9, 5, 2)) ** 20) * np.float32([1, 100])[:, None, None, None]
    expected = theirs.AmplitudeToDB(*arguments)(torch.from_numpy(values))
    np.testing.assert_allclose(spectrograms(values, T.AmplitudeToDB(*arguments)), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("TimeMasking", (12,)),
        ("TimeMasking", (30, False, 0.3)),
        ("FrequencyMasking", (25,)),
        ("SpecAugment", (2, 9, 2, 6, False, 0.4)),
        ("SpecAugment", (1, 9, 1, 6, False, 1.0, True)),
    ],
)
def test_masks_are_torchaudios_given_the_same_draws(name, arguments, monkeypatch):
    rng = np.random.default_rng(1)
    values = np.float32(rng.random((1, 30, 16, 2)) + 1)
    for draws in rng.random((8, 8)):
        left = iter(draws.tolist())
        monkeypatch.setattr(masking, "uniform", lambda keys, count, draws=draws: draws[None, :count])
        monkeypatch.setattr(torch, "rand", lambda size, left=left: torch.tensor([next(left)]))
        expected = getattr(theirs, name)(*arguments)(torch.from_numpy(values[0].T)).numpy().T
        np.testing.assert_allclose(spectrograms(values, getattr(T, name)(*arguments))[0], expected, rtol=1e-6)


def test_samples_have_masks_of_their_own_and_channels_only_if_asked():
    ones = np.ones((8, 50, 4, 2), np.float32)
    shared, apart = spectrograms(ones, T.TimeMasking(30)), spectrograms(ones, T.TimeMasking(30, iid_masks=True))
    assert len({sample.tobytes() for sample in shared}) > 4
    assert (shared[..., 0] == shared[..., 1]).all()
    assert (apart[..., 0] != apart[..., 1]).any()
    assert ones.all()


@pytest.mark.parametrize("mono", [False, True])
def test_the_device_gives_the_hosts_batches_with_the_same_masks(mono, simulated):
    files = [sound_file("flac", channels=2, seed=seed % 2) for seed in range(7)]
    ops = [T.MelSpectrogram(n_mels=32), T.AmplitudeToDB(top_db=80), T.SpecAugment(2, 9, 2, 9), T.Normalize(-9, 20)]
    dataset = sounds(files, T.DecodeAudio(16000, mono), T.RandomClip(0.25), *ops, T.TimeMasking(5)).shuffle().batch(3)
    moved, plan = on_device(dataset)
    assert f"on the device: {' + '.join(map(repr, ops))} + TimeMasking(5) of audio" in plan
    np.testing.assert_allclose(moved, on_host(dataset), atol=1e-4)


def test_a_waveform_without_channels_moves_with_its_cast(simulated):
    ops = [T.MelSpectrogram(n_mels=20), T.AmplitudeToDB(), T.FrequencyMasking(9), T.ToDtype("float16")]
    dataset = sounds(signal(2000, 4).T.copy(), *ops).batch(2)
    moved, plan = on_device(dataset)
    assert "ToDtype('float16') of audio" in plan
    np.testing.assert_allclose(moved, on_host(dataset), atol=0.04)


def test_padded_batches_stay_on_the_host(simulated):
    files = [sound_file("wav"), sound_file("wav", 1)]
    dataset = sounds(files, T.DecodeAudio(16000), T.MelSpectrogram(n_mels=20)).batch(2, pad=0)
    batches, plan = on_device(dataset)
    assert "on the device" not in plan
    assert batches.shape == (2, 121, 20, 1)


def test_a_wrong_rate_or_a_short_sound_is_refused():
    files = [sound_file("wav", 3, 8000)]
    with pytest.raises(ValueError, match="is for 16000 Hz, but the column's rate is 8000 Hz"):
        sounds(files, T.DecodeAudio(8000), T.MelSpectrogram())
    with pytest.raises(hr.RecordError, match="its rate is 8000 Hz"):
        sounds(files, T.DecodeAudio(), T.MelSpectrogram())[0]
    with pytest.raises(hr.RecordError, match="needs at least 201"):
        sounds(files, T.DecodeAudio(), T.CenterClip(0.025), T.MelSpectrogram(8000))[0]


def test_masks_need_named_axes_and_image_ops_refuse_a_spectrogram():
    with pytest.raises(TypeError, match="time frequency"):
        sounds(np.ones((1, 9, 9), np.float32), T.TimeMasking(3))
    with pytest.raises(TypeError, match="audio"):
        sounds([signal(999)], T.MelSpectrogram(), T.RandomHorizontalFlip())
