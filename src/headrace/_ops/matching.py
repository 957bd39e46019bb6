"""Looks for the middle of one grey image in shifted, rotated and zoomed copies of another of the same size."""

import numpy as np

from headrace._core.memory import Array

# In fewer pixels, something would match by chance.
LEAST_SIDE = 24
# Thumbnails have up to twice this side.
_SIDE = 40
_ANGLES = np.radians(np.arange(-180, 180, 4))
_ZOOMS = 1.05 ** np.arange(-8, 9)
_MOVES = np.concatenate([np.exp(1j * _ANGLES), _ZOOMS])
"""As factors for positions in the complex plane."""


def best_correlations(old: Array, new: Array) -> tuple[float, float]:
    """That of the middle of `new` with `old` in place, and after the best move."""
    old, new = _thumbnail(old), _thumbnail(new)
    margin = len(new) // 5
    middle = new[margin:-margin, margin:-margin]
    if not (old.std() and middle.std()):
        return 0.0, 0.0
    old = (old - old.mean()) / old.std()
    in_place = _correlations(old[None], middle)[0, margin, margin]
    return float(in_place), float(_correlations(_moved_copies(old), middle).max())


def _thumbnail(image: Array) -> Array:
    """Of the central square, so that a rotation stays one."""
    factor = max(1, min(image.shape) // _SIDE)
    side = min(image.shape) // factor
    top, left = ((length - side * factor) // 2 for length in image.shape)
    square = image[top : top + side * factor, left : left + side * factor]
    return np.asarray(square.reshape(side, factor, side, factor).mean(axis=(1, 3)))


def _moved_copies(square: Array) -> Array:
    centre = (len(square) - 1) / 2
    offsets = np.arange(len(square)) - centre
    sources = (offsets + 1j * offsets[:, None]) * _MOVES[:, None, None]
    rows, columns = (np.rint(part + centre).astype(int) for part in (sources.imag, sources.real))
    return np.asarray(square[rows.clip(0, len(square) - 1), columns.clip(0, len(square) - 1)])


def _correlations(squares: Array, patch: Array) -> Array:
    """For each square, and each place where the patch fits into it."""
    shape = squares.shape[1:]
    places = shape[0] - len(patch) + 1

    def weighted_sums(values: Array, weights: Array) -> Array:
        products = np.fft.rfft2(values) * np.fft.rfft2(weights, shape).conj()
        return np.fft.irfft2(products, shape)[:, :places, :places]

    evenly = np.full(patch.shape, 1 / patch.size)
    variances = weighted_sums(squares**2, evenly) - weighted_sums(squares, evenly) ** 2
    covariances = weighted_sums(squares, (patch - patch.mean()) / patch.std() / patch.size)
    return np.asarray(covariances / np.sqrt(np.maximum(variances, 1e-6)))  # A flat place matches nothing.
