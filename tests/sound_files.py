"""Sounds for tests, in files that libsndfile and FFmpeg's encoders write."""

import io
from functools import cache

import av
import numpy as np
import soundfile

import headrace as hr

_OF_SOUNDFILE = {"wav": ("WAV", "PCM_16"), "flac": ("FLAC", "PCM_16"), "mp3": ("MP3", None), "ogg": ("OGG", "VORBIS")}
_OF_PYAV = {"opus": ("ogg", "libopus"), "m4a": ("ipod", "aac"), "alac": ("ipod", "alac")}
KINDS = (*_OF_SOUNDFILE, *_OF_PYAV)


def signal(length, channels=1, seed=0):
    """Rising tones in noise that swells, so that no two stretches are alike."""
    steps = np.arange(length)[:, None]
    tones = 0.3 * np.sin(steps * (0.05 + 0.03 * np.arange(channels) + steps / length / 20))
    noise = np.random.default_rng(seed).normal(0, 0.03, (length, channels)) * (1 + np.sin(steps / 900))
    return np.float32(tones + noise)


def written(samples, rate, format, subtype=None, **options):
    file = io.BytesIO()
    soundfile.write(file, samples, rate, subtype, format=format, **options)
    return file.getvalue()


@cache
def sound_file(kind, seconds=1.5, rate=16000, channels=1, seed=0):
    samples = signal(round(seconds * rate), channels, seed)
    if kind in _OF_SOUNDFILE:
        return written(samples, rate, *_OF_SOUNDFILE[kind])
    return encoded_by_pyav(samples, rate, *_OF_PYAV[kind])


def encoded_by_pyav(samples, rate, format, codec, **options):
    layout = "mono" if samples.shape[1] == 1 else "stereo"
    file = io.BytesIO()
    with av.open(file, "w", format) as container:
        stream = container.add_stream(codec, rate, options, layout=layout)
        frame = av.AudioFrame.from_ndarray(samples.reshape(1, -1), "flt", layout)
        frame.sample_rate, frame.pts = rate, 0
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return file.getvalue()


def sounds(files, *ops):
    return hr.from_arrays({"audio": list(files)}).transform("audio", *ops)
