"""The triangular filters of the mel scale, as torchaudio defines them."""

import math

import numpy as np

from headrace._core.memory import Array

# Slaney's scale is linear up to this frequency, and logarithmic above it.
_KNEE_HERTZ = 1000.0
_HERTZ_IN_A_MEL = 200 / 3
_KNEE_MELS = _KNEE_HERTZ / _HERTZ_IN_A_MEL
_LOG_STEP = math.log(6.4) / 27


def mel_filters(
    bins: int, rate: int, band: tuple[float, float], count: int, scale: str, has_equal_areas: bool
) -> Array:
    """The weight of each bin of a spectrum in each filter, as bins x filters."""
    lowest, highest = (_to_mels(hertz, scale) for hertz in band)
    corners = _to_hertz(np.linspace(lowest, highest, count + 2), scale)
    lefts, peaks, rights = corners[:-2], corners[1:-1], corners[2:]
    frequencies = np.linspace(0, rate // 2, bins)[:, None]
    rising = (frequencies - lefts) / (peaks - lefts)
    falling = (rights - frequencies) / (rights - peaks)
    weights = np.maximum(0, np.minimum(rising, falling))
    if has_equal_areas:
        weights *= 2 / (rights - lefts)
    return weights.astype(np.float32)


def _to_mels(hertz: float, scale: str) -> float:
    if scale == "htk":
        return 2595 * math.log10(1 + hertz / 700)
    if hertz < _KNEE_HERTZ:
        return hertz / _HERTZ_IN_A_MEL
    return _KNEE_MELS + math.log(hertz / _KNEE_HERTZ) / _LOG_STEP


def _to_hertz(mels: Array, scale: str) -> Array:
    if scale == "htk":
        return 700 * (10 ** (mels / 2595) - 1)
    above_the_knee = _KNEE_HERTZ * np.exp(_LOG_STEP * (mels - _KNEE_MELS))
    return np.where(mels < _KNEE_MELS, mels * _HERTZ_IN_A_MEL, above_the_knee)


class SparseFilters:
    """Applies filters without BLAS, whose threads would fight the loader's, and whose sums depend on their number."""

    def __init__(self, weights: Array) -> None:
        is_used = weights.T != 0
        is_used[~is_used.any(axis=1), 0] = True  # `reduceat` needs a term in each sum.
        filters, self._bins = np.nonzero(is_used)
        self._weights = weights[self._bins, filters]
        self._firsts = filters.searchsorted(np.arange(weights.shape[1]))

    def __call__(self, spectra: Array) -> Array:
        """The last axis has the bins, and then the filters."""
        terms = spectra.take(self._bins, axis=-1)
        terms *= self._weights
        return np.add.reduceat(terms, self._firsts, axis=-1)
