"""`TimmRandAugment`, whose ops, magnitudes and rims differ from those of torchvision's RandAugment."""

from collections.abc import Callable
from typing import Any

import numpy as np

from headrace._core.memory import Array
from headrace._ops.affine import affine
from headrace._ops.arguments import Fill, border, resampling
from headrace._ops.auto_augment import Uint8Augment
from headrace._ops.changes import AS_PILLOW, Kind
from headrace._ops.scene import Scene, matrices
from headrace._ops.timm_config import FULL_MAGNITUDE, parsed_config
from headrace._order.keys import fold, integers_below, uniform

_MOST_DEGREES = 30
_MOST_SHEAR = 0.3
_MOST_SHIFT = 0.45  # As a share of the side.
_MOVES = ("Rotate", "ShearX", "ShearY", "TranslateXRel", "TranslateYRel")
_BLUR_SIZE = 13  # Three times the largest sigma, either way.
_SKIPPED = -1


def _factor(levels: Array, signs: Array) -> Array:
    return 0.1 + 1.8 * levels


def _increasing_factor(levels: Array, signs: Array) -> Array:
    return np.maximum(0.1, 1 + 0.9 * levels * signs)


def _steps(levels: Array, at_full: int, most: int) -> Array:
    return np.minimum(np.floor(levels * at_full), most)


def _blur_sigma(levels: Array, signs: Array) -> Array:
    """Pillow's radius is the spread of its kernel. A narrow Gaussian, once sampled, spreads less than its sigma."""
    radii = 0.1 + 1.9 * np.minimum(levels, 1)
    sigmas = np.linspace(0.25, 2.1, 64)
    offsets = np.arange(_BLUR_SIZE) - _BLUR_SIZE // 2
    weights = np.exp(-0.5 * (offsets / sigmas[:, None]) ** 2)
    spreads = np.sqrt((weights * offsets**2).sum(axis=1) / weights.sum(axis=1))
    return np.interp(radii, spreads, sigmas)


_ENHANCEMENTS = {
    "Color": Kind.SATURATION,
    "Contrast": Kind.CONTRAST,
    "Brightness": Kind.BRIGHTNESS,
    "Sharpness": Kind.SHARPNESS,
}
# Each op's kind of change, and its amount as a function of levels and signs. A level is 1 at a magnitude of 10.
_RECOLOURINGS: dict[str, tuple[Kind, Callable[[Array, Array], Any]]] = {
    "AutoContrast": (Kind.AUTOCONTRAST, lambda levels, signs: 0),
    "Equalize": (Kind.EQUALIZE, lambda levels, signs: 0),
    "Invert": (Kind.SOLARIZE, lambda levels, signs: 0),
    "Posterize": (Kind.POSTERIZE, lambda levels, signs: _steps(levels, 4, most=8)),
    "PosterizeIncreasing": (Kind.POSTERIZE, lambda levels, signs: 4 - _steps(levels, 4, most=4)),
    "Solarize": (Kind.SOLARIZE, lambda levels, signs: _steps(levels, 256, most=256)),
    "SolarizeIncreasing": (Kind.SOLARIZE, lambda levels, signs: 256 - _steps(levels, 256, most=256)),
    "SolarizeAdd": (Kind.LIFT_SHADOWS, lambda levels, signs: _steps(levels, 110, most=128)),
    "Desaturate": (Kind.SATURATION, lambda levels, signs: 0.5 - 0.5 * np.minimum(levels, 1)),
    "GaussianBlur": (Kind.BLUR, _blur_sigma),
    **{name: (kind, _factor) for name, kind in _ENHANCEMENTS.items()},
    **{f"{name}Increasing": (kind, _increasing_factor) for name, kind in _ENHANCEMENTS.items()},
}


class TimmRandAugment(Uint8Augment):
    """Does timm's RandAugment, as set by the string that timm's scripts take as `--aa`.

    Its changes and magnitudes differ from those of `RandAugment`. It takes uint8 images, and also moves masks and
    boxes.

    Args:
        config: `"rand"`, and then any of these sections, joined by dashes. `m9` is the magnitude, on a scale to 10,
            which is the default. `mstd0.5` is its standard deviation, and above 100 makes it uniform from 0. `mmax15`
            lets it go past 10. `n2` is the number of changes to pick, and `p0.5` the probability that each is made;
            those two are the defaults. `inc1` makes all changes grow stronger with the magnitude. `tweights`, `t3a` and
            `t3aw` choose timm's other sets of changes. Any other section is an error.
        interpolation: How new pixels are computed: `"nearest"`, `"bilinear"`, `"bicubic"`, or `"random"` for either of
            the last two.
        fill: The value of the area that comes into view. It is one number, or one for each channel, in the image's own
            range. timm's `create_transform` passes the mean colour, which for ImageNet is `(124, 116, 104)`.

    Example:
        >>> photos = hr.from_arrays({"image": np.zeros((4, 32, 32, 3), np.uint8)})
        >>> augment = T.TimmRandAugment("rand-m9-mstd0.5-inc1", "bicubic", fill=(124, 116, 104))
        >>> photos.transform("image", augment).batch(4)[0]["image"].shape
        (4, 32, 32, 3)
    """

    def __init__(self, config: str, interpolation: Any = "random", fill: Fill = 128) -> None:
        self._config = parsed_config(config)
        interpolations = ("bilinear", "bicubic") if interpolation == "random" else (interpolation,)
        self._resamplings = [resampling(each) for each in interpolations]
        self._rim = border(fill, AS_PILLOW)

    def _augment(self, scene: Scene, keys: Array) -> None:
        for layer, picks in enumerate(self._picks(keys).T):
            draws = uniform(fold(keys, np.array([layer])), 5)
            picks = np.where(draws[:, 0] < self._config.probability, picks, _SKIPPED)
            levels = self._magnitudes(draws[:, 1], draws[:, 2]) / FULL_MAGNITUDE
            signs = np.where(draws[:, 3] < 0.5, -1, 1)
            rows_by_op = {name: picks == index for index, name in enumerate(self._config.ops)}
            self._warp(scene, rows_by_op, levels * signs, draws[:, 4])
            _recolour(scene, rows_by_op, levels, signs)

    def _picks(self, keys: Array) -> Array:
        """The index of the op for each row and layer."""
        config = self._config
        if config.weights is None:
            return integers_below(uniform(keys, config.layers), len(config.ops))
        # The order of waits that are exponential at these rates is that of weighted draws without replacement.
        waits = -np.log1p(-uniform(keys, len(config.ops))) / config.weights
        return waits.argsort(axis=1)[:, : config.layers]

    def _magnitudes(self, first_draws: Array, second_draws: Array) -> Array:
        config = self._config
        if config.has_uniform_magnitude:
            magnitudes = config.magnitude * first_draws
        else:
            normal = np.sqrt(-2 * np.log1p(-first_draws)) * np.cos(2 * np.pi * second_draws)
            magnitudes = config.magnitude + config.magnitude_std * normal
        return np.clip(magnitudes, 0, config.highest_magnitude)

    def _warp(self, scene: Scene, rows_by_op: dict[str, Array], strengths: Array, filter_draws: Array) -> None:
        """Strengths are levels with a sign."""
        filters = integers_below(filter_draws, len(self._resamplings))
        no_rows = np.zeros(len(strengths), bool)
        for index, own_resampling in enumerate(self._resamplings):
            rows = np.array([rows_by_op.get(name, no_rows) & (filters == index) for name in _MOVES])
            turns, shears_across, shears_down, shifts_across, shifts_down = np.where(rows, strengths, 0)
            extents = scene.sizes[:, ::-1] * scene.cell  # Width and height.
            shifts = _MOST_SHIFT * np.column_stack([shifts_across, shifts_down]) * extents
            # A row has at most one of the motions. Shears are about the corner.
            sliding = matrices(1, _MOST_SHEAR * shears_across, shifts[:, 0], _MOST_SHEAR * shears_down, 1, shifts[:, 1])
            turning = affine(extents / 2, _MOST_DEGREES * turns)
            scene.warp(sliding @ turning, np.logical_or.reduce(rows), own_resampling, self._rim)


def _recolour(scene: Scene, rows_by_op: dict[str, Array], levels: Array, signs: Array) -> None:
    kinds = np.full(len(levels), Kind.NONE)
    amounts = np.zeros(len(levels))
    for name, rows in rows_by_op.items():
        if name in _RECOLOURINGS:
            kind, amount_of = _RECOLOURINGS[name]
            kinds[rows] = kind
            amounts[rows] = amount_of(levels[rows], signs[rows])
    scene.recolour(kinds, amounts, _BLUR_SIZE, _BLUR_SIZE)  # Only a blur reads the last two.
