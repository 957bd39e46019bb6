"""`MelSpectrogram` and `AmplitudeToDB`. They work on one sample at a time, so no value depends on its batch."""

import hashlib
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from headrace._core.columns import column_from
from headrace._core.errors import RowError, optional_whole_number, require_choice, whole_number
from headrace._core.memory import Array
from headrace._core.schema import Feature
from headrace._core.sounds import ASK_FOR_ONE_RATE, SPECTROGRAMS, rate_of
from headrace._ops.audio.inputs import require_floats, require_floats_in, require_waveform, require_waveform_in
from headrace._ops.audio.limits import MOST_VALUES
from headrace._ops.audio.mel_filters import SparseFilters, mel_filters
from headrace._ops.op import BuiltInOp, Chunk, Pending, rendered

_NUMPY_PAD_MODES = {"reflect": "reflect", "constant": "constant", "replicate": "edge", "circular": "wrap"}
_LARGEST_FFT = 2**16
_MOST_MELS = 2**11
_VALUES_AT_ONCE = 2**17  # So that a long sound takes little memory beyond its result.
LEAST_AMPLITUDE = 1e-10


class Mel(NamedTuple):
    """All that decides the values of a `MelSpectrogram`."""

    window: Array
    """As long as the FFT, and with any normalization in it."""
    hop: int
    zeros: int
    """They are put before and after the sound, and the margins outside them."""
    margin: int
    margin_mode: str
    power: float
    filters: Array

    def frame_count(self, length: int) -> int:
        return (length + 2 * self.zeros + 2 * self.margin - len(self.window)) // self.hop + 1

    @property
    def fewest_samples(self) -> int:
        """A margin is made of the sound itself."""
        for_margin = {"reflect": self.margin + 1, "circular": self.margin}.get(self.margin_mode, 1)
        for_one_frame = len(self.window) - 2 * self.margin
        return max(for_margin, for_one_frame) - 2 * self.zeros


class MelSpectrogram(BuiltInOp):
    """Turns a sound of time x channel into a float32 spectrogram of time x frequency x channel, on the mel scale.

    The arguments are torchaudio's, and the result is torchaudio's with its axes reversed. A sound without a channel
    axis gives time x frequency.

    Args:
        sample_rate: The sound's rate in hertz. A sound that is known to have another rate is an error.
        n_fft: The size of the Fourier transform, from 2 to 65,536 samples.
        win_length: The size of the window in samples. It is at most `n_fft`, which is also the default.
        hop_length: The samples from one window to the next. By default it is half of the window.
        f_min: The lowest frequency, in hertz.
        f_max: The highest frequency, in hertz. By default it is half of the rate.
        pad: How many zeros are put before and after the sound.
        n_mels: The number of mel filters, which is the size of the frequency axis. It is at most 2,048.
        window_fn: A function that makes a window of a given size, as `torch.hamming_window` does. The default is a
            periodic Hann window.
        power: The exponent of the magnitudes: 1 for amplitude, and 2 for power.
        normalized: True or `"window"` divides the transform by the window's norm, and `"frame_length"` divides it by
            the square root of `n_fft`.
        wkwargs: Further keyword arguments of `window_fn`.
        center: Whether the sound is padded, so that frame `t` has its middle at sample `t * hop_length`.
        pad_mode: How `center` pads: `"reflect"`, `"constant"`, `"replicate"` or `"circular"`.
        onesided: It has no effect, as in torchaudio.
        norm: `"slaney"` gives all filters the same area. By default they are not scaled.
        mel_scale: The formula of the scale: `"htk"` or `"slaney"`.

    Example:
        >>> sounds = hr.from_arrays({"audio": np.zeros((4, 16000, 1), np.float32)})
        >>> sounds.transform("audio", T.MelSpectrogram(16000, hop_length=160, n_mels=80))[0]["audio"].shape
        (101, 80, 1)
    """

    def __init__(
        self,
        sample_rate: int = 16000,
        n_fft: int = 400,
        win_length: int | None = None,
        hop_length: int | None = None,
        f_min: float = 0.0,
        f_max: float | None = None,
        pad: int = 0,
        n_mels: int = 128,
        window_fn: Callable[..., Any] | None = None,
        power: float = 2.0,
        normalized: bool | str = False,
        wkwargs: Mapping[str, Any] | None = None,
        center: bool = True,
        pad_mode: str = "reflect",
        onesided: bool | None = None,
        norm: str | None = None,
        mel_scale: str = "htk",
    ) -> None:
        self._rate = whole_number("sample_rate", sample_rate, 1)
        n_fft = whole_number("n_fft", n_fft, 2)
        n_mels = whole_number("n_mels", n_mels, 1)
        win_length = optional_whole_number("win_length", win_length, 1) or n_fft
        hop = optional_whole_number("hop_length", hop_length, 1) or max(1, win_length // 2)
        band = (f_min, self._rate // 2 if f_max is None else f_max)
        require_choice("normalized", normalized, (False, True, "window", "frame_length"))
        require_choice("pad_mode", pad_mode, _NUMPY_PAD_MODES)
        require_choice("norm", norm, (None, "slaney"))
        require_choice("mel_scale", mel_scale, ("htk", "slaney"))
        if n_fft > _LARGEST_FFT or n_mels > _MOST_MELS:
            raise ValueError(f"n_fft must be at most {_LARGEST_FFT:,}, and n_mels {_MOST_MELS:,}; got {self}.")
        if win_length > n_fft:
            raise ValueError(f"win_length must be at most n_fft, which is {n_fft}; got {win_length}.")
        if not 0 <= band[0] < band[1] < math.inf:
            raise ValueError(f"f_min must be at least 0, and below f_max; got {band[0]} and {band[1]}.")
        if power is None or not 0 < power < math.inf:
            raise ValueError(f"power must be a positive number, not {power!r}.")

        window = _fitted(_window(win_length, window_fn, wkwargs or {}), n_fft, normalized)
        filters = mel_filters(n_fft // 2 + 1, self._rate, band, n_mels, mel_scale, norm == "slaney")
        margin = n_fft // 2 if center else 0
        self._mel = Mel(window, hop, whole_number("pad", pad), margin, pad_mode, float(power), filters)
        self._filtered = SparseFilters(filters)
        if window_fn is not None:
            # A cache's key holds the call. A function's address differs in each run, and says nothing of its values.
            digest = hashlib.sha256(window.tobytes()).hexdigest()[:12]
            self._call = [re.sub(r" at 0x\w+", "", argument) for argument in self._call]
            self._call.append(f"<window {digest}>")

    def output(self, feature: Feature) -> Feature:
        require_waveform(self, feature, self._rate)
        require_floats(self, feature)
        if feature.shape is None and feature.axes is None:
            # A function's result may or may not have channels, and later ops need named axes. So it gets a channel.
            return Feature("float32", (None, self._mel.filters.shape[1], None), axes=SPECTROGRAMS[1])
        length, *channels = feature.shape or (None,) * len(feature.axes or ())
        if length is not None and length < self._mel.fewest_samples:
            raise ValueError(f"{self._too_short(length)}.")
        frames = None if length is None else self._mel.frame_count(length)
        return Feature("float32", (frames, self._mel.filters.shape[1], *channels), axes=SPECTROGRAMS[len(channels)])

    def _too_short(self, length: int) -> str:
        return f"the sound has {length} samples, but {self} needs at least {self._mel.fewest_samples}"

    def _run_column(self, column: Pending, feature: Feature, chunk: Chunk) -> Pending:
        has_channels = self.output(feature).axes == SPECTROGRAMS[1]
        spectrograms = []
        for row, sound in enumerate(rendered(column)):
            chunk.request.raise_if_stopped()
            self._require_suitable(row, sound)
            samples = np.asarray(sound, np.float32)
            spectrogram = self._of_sound(samples if samples.ndim == 2 else samples[:, None])
            spectrograms.append(spectrogram if has_channels else spectrogram[..., 0])
        return column_from(spectrograms, chunk.request.memory)

    def _require_suitable(self, row: int, sound: Any) -> None:
        require_waveform_in(row, sound)
        require_floats_in(row, sound)
        if rate_of(sound) not in (None, self._rate):
            raise RowError(row, f"its rate is {rate_of(sound)} Hz, but {self} is for {self._rate}. {ASK_FOR_ONE_RATE}")
        if len(sound) < self._mel.fewest_samples:
            raise RowError(row, self._too_short(len(sound)))
        spectrogram_values = self._mel.frame_count(len(sound)) * self._mel.filters.shape[1]
        values = max(spectrogram_values, 2 * self._mel.zeros) * math.prod(sound.shape[1:])
        if values > MOST_VALUES:
            raise RowError(row, f"its spectrogram takes {values:,} values, and the limit is {MOST_VALUES:,}")

    def _of_sound(self, sound: Array) -> Array:
        mel = self._mel
        if mel.zeros:
            sound = np.pad(sound, ((mel.zeros, mel.zeros), (0, 0)))
        if mel.margin:
            mode: Any = _NUMPY_PAD_MODES[mel.margin_mode]
            sound = np.pad(sound, ((mel.margin, mel.margin), (0, 0)), mode)
        frames = sliding_window_view(sound, len(mel.window), axis=0)[:: mel.hop]  # Time x channel x window.
        result = np.empty((len(frames), mel.filters.shape[1], sound.shape[1]), np.float32)
        step = max(1, _VALUES_AT_ONCE // max(1, frames[0].size))
        for first in range(0, len(frames), step):
            spectra = np.fft.rfft(frames[first : first + step] * mel.window)
            powers = np.square(spectra.real) + np.square(spectra.imag)
            if mel.power != 2:
                powers **= mel.power / 2
            result[first : first + step] = self._filtered(powers).swapaxes(1, 2)
        return result


def _window(length: int, window_fn: Callable[..., Any] | None, options: Mapping[str, Any]) -> Array:
    if window_fn is None:
        if options:
            raise ValueError("wkwargs are the arguments of window_fn, so pass that too, as in torch.hann_window.")
        return np.hanning(length + 1)[:-1] if length > 1 else np.ones(1)
    window = np.asarray(window_fn(length, **options)).astype(np.float64)
    if window.shape != (length,):
        raise ValueError(f"window_fn must give {length} values, but its result has the shape {window.shape}.")
    return window


def _fitted(window: Array, n_fft: int, normalized: bool | str) -> Array:
    """The transform is linear, so normalizing the window normalizes the spectrum."""
    if normalized == "frame_length":
        window = window / math.sqrt(n_fft)
    elif normalized:
        window = window / math.sqrt(np.square(window).sum())
    before = (n_fft - len(window)) // 2
    return np.pad(window, (before, n_fft - len(window) - before)).astype(np.float32)


class Decibels(NamedTuple):
    """All that decides the values of an `AmplitudeToDB`."""

    multiplier: float
    top_db: float | None


class AmplitudeToDB(BuiltInOp):
    """Turns a spectrogram into float32 decibels, as torchaudio does for one sample.

    Values below 1e-10 count as 1e-10.

    Args:
        stype: What the values are. `"power"` gives 10 times their decimal logarithm, and `"magnitude"` 20 times.
        top_db: The most decibels by which a value may lie below the sample's highest. Lower values are raised to that.
            80 is usual, and by default there is no such floor.

    Example:
        >>> powers = hr.from_arrays({"x": np.float32([[[100, 1, 0]]])})
        >>> powers.transform("x", T.AmplitudeToDB(top_db=80))[0]["x"].round().tolist()
        [[20.0, 0.0, -60.0]]
    """

    def __init__(self, stype: str = "power", top_db: float | None = None) -> None:
        require_choice("stype", stype, ("power", "magnitude"))
        if top_db is not None and not top_db >= 0:
            raise ValueError(f"top_db cannot be negative; got {top_db}.")
        self._decibels = Decibels(10.0 if stype == "power" else 20.0, None if top_db is None else float(top_db))

    def output(self, feature: Feature) -> Feature:
        require_floats(self, feature)
        return replace(feature, dtype="float32", default=None, sample_rate=None)

    def _run_column(self, column: Pending, feature: Feature, chunk: Chunk) -> Pending:
        multiplier, top_db = self._decibels
        results = []
        for row, values in enumerate(rendered(column)):
            require_floats_in(row, values)
            decibels = multiplier * np.log10(np.maximum(np.asarray(values, np.float32), LEAST_AMPLITUDE))
            if top_db is not None and decibels.size:
                decibels = np.maximum(decibels, decibels.max() - np.float32(top_db))
            results.append(decibels.astype(np.float32, copy=False))
        return column_from(results, chunk.request.memory)
