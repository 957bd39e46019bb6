"""`RandAugment` and `TrivialAugmentWide`: random picks from one list of 14 changes."""

from typing import Any, NamedTuple

import numpy as np

from headrace._core.errors import RowError, whole_number
from headrace._core.memory import Array
from headrace._core.schema import Feature
from headrace._ops.affine import affine
from headrace._ops.arguments import Fill, border, resampling
from headrace._ops.changes import Kind
from headrace._ops.roles import Image, Roles
from headrace._ops.scene import MaskableGeometricOp, Scene
from headrace._order.keys import integers_below, uniform

# The first is no change, and the next five are warps.
_CHANGES = np.array(
    [
        *[Kind.NONE] * 6,
        *(Kind.BRIGHTNESS, Kind.SATURATION, Kind.CONTRAST, Kind.SHARPNESS),
        *(Kind.POSTERIZE, Kind.SOLARIZE, Kind.AUTOCONTRAST, Kind.EQUALIZE),
    ]
)
_SHEAR_X, _SHEAR_Y, _TRANSLATE_X, _TRANSLATE_Y, _ROTATE = range(1, 6)
_NEEDS_UINT8 = "takes uint8 images, not {}. Put it before T.Normalize and T.ToDtype"


class _Limits(NamedTuple):
    """What each change does at full strength."""

    shear: float
    shift_share: float
    shift_pixels: float
    degrees: float
    factor: float
    lost_bits: int


class Uint8Augment(MaskableGeometricOp):
    """Picks among warps and changes of colour, some of which exist only for uint8."""

    _fuses_as = "change"
    _is_random = _needs_one_size = True

    def _augment(self, scene: Scene, keys: Array) -> None:
        raise NotImplementedError

    def _output_as(self, feature: Feature, roles: Roles, index: int) -> Feature:
        result = super()._output_as(feature, roles, index)
        if isinstance(roles.each[index], Image) and str(feature.dtype) not in ("None", "uint8"):
            raise TypeError(f"{self} {_NEEDS_UINT8.format(feature.dtype)}.")
        return result

    def _move(self, scene: Scene, keys: Array) -> None:
        for name, pixels in scene.images().items():
            if pixels.dtype != np.uint8:
                raise RowError(0, f"{self} {_NEEDS_UINT8.format(pixels.dtype)}", name)
        self._augment(scene, keys)


class _AutoAugment(Uint8Augment):
    _limits: _Limits
    _picks = 1

    def __init__(self, bins: int, interpolation: Any, fill: Fill) -> None:
        self._bins = whole_number("num_magnitude_bins", bins, 2)
        self._resampling = resampling(interpolation)
        self._border = border(fill)

    def _magnitudes(self, draws: Array) -> Array:
        raise NotImplementedError

    def _augment(self, scene: Scene, keys: Array) -> None:
        draws = uniform(keys, 3 * self._picks).T.reshape(self._picks, 3, len(keys))
        for choice_draws, magnitude_draws, sign_draws in draws:
            signs = np.where(sign_draws < 0.5, -1, 1)
            strengths = self._magnitudes(magnitude_draws) / (self._bins - 1) * signs
            self._change(scene, integers_below(choice_draws, len(_CHANGES)), strengths)

    def _change(self, scene: Scene, choices: Array, strengths: Array) -> None:
        """Strengths are between -1 and 1."""
        moves = (choices >= _SHEAR_X) & (choices <= _ROTATE)
        forward = self._motions(choices, strengths, scene.sizes[:, ::-1] * scene.cell)
        scene.warp(forward, moves, self._resampling, self._border)

        kinds = _CHANGES[choices]
        kept_bits = np.rint(8 - abs(strengths) * self._limits.lost_bits)
        lowest_inverted = np.ceil((1 - abs(strengths)) * 255)
        amounts = 1 + strengths * self._limits.factor
        amounts = np.where(kinds == Kind.SOLARIZE, lowest_inverted, amounts)
        amounts = np.where(kinds == Kind.POSTERIZE, kept_bits, amounts)
        scene.recolour(kinds, amounts)

    def _motions(self, choices: Array, strengths: Array, extents: Array) -> Array:
        def strength_of(change: int) -> Array:
            return strengths * (choices == change)

        limits = self._limits
        reach = extents * limits.shift_share + limits.shift_pixels
        centres = extents / 2 * (choices == _ROTATE)[:, None]  # Shears are about the corner.
        degrees = -limits.degrees * strength_of(_ROTATE)
        shift_across = np.trunc(strength_of(_TRANSLATE_X) * reach[:, 0])
        shift_down = np.trunc(strength_of(_TRANSLATE_Y) * reach[:, 1])
        shear_across = np.degrees(np.arctan(limits.shear * strength_of(_SHEAR_X)))
        shear_down = np.degrees(np.arctan(limits.shear * strength_of(_SHEAR_Y)))
        return affine(centres, degrees, (shift_across, shift_down), shears=(shear_across, shear_down))


class RandAugment(_AutoAugment):
    """Makes several randomly chosen changes to an image, all of one strength.

    The changes are shearing, shifting, rotating, posterizing, solarizing, equalizing, stretching the contrast, changing
    the brightness, colour, contrast or sharpness, and doing nothing. Unlike torchvision's op, this one also moves masks
    and boxes. It takes uint8 images, and its changes of colour need one or three channels.

    Args:
        num_ops: How many changes are made to each image.
        magnitude: The strength of the changes, from 0 to `num_magnitude_bins - 1`.
        num_magnitude_bins: The number of steps on the scale of strengths. It is at least 2.
        interpolation: How new pixels are computed: `"nearest"`, `"bilinear"` or `"bicubic"`, or torchvision's or
            Pillow's constant for one of them.
        fill: The value of the area that comes into view. It is one number, or one for each channel, in the image's own
            range. None stands for 0.

    Example:
        >>> photos = hr.from_arrays({"image": np.zeros((4, 20, 40, 3), np.uint8)})
        >>> photos.transform("image", T.RandAugment(num_ops=2, magnitude=9))[0]["image"].shape
        (20, 40, 3)
    """

    _limits = _Limits(shear=0.3, shift_share=150 / 331, shift_pixels=0, degrees=30, factor=0.9, lost_bits=4)

    def __init__(
        self,
        num_ops: int = 2,
        magnitude: int = 9,
        num_magnitude_bins: int = 31,
        interpolation: Any = "nearest",
        fill: Fill = None,
    ) -> None:
        super().__init__(num_magnitude_bins, interpolation, fill)
        self._picks = whole_number("num_ops", num_ops)
        self._magnitude = whole_number("magnitude", magnitude)
        if magnitude >= num_magnitude_bins:
            raise ValueError(f"magnitude must be below num_magnitude_bins={num_magnitude_bins}; got {magnitude}.")

    def _magnitudes(self, draws: Array) -> Array:
        return np.full(len(draws), self._magnitude)


class TrivialAugmentWide(_AutoAugment):
    """Makes one randomly chosen change to an image, of a random strength.

    The changes are shearing, shifting, rotating, posterizing, solarizing, equalizing, stretching the contrast, changing
    the brightness, colour, contrast or sharpness, and doing nothing. Unlike torchvision's op, this one also moves masks
    and boxes. It takes uint8 images, and its changes of colour need one or three channels.

    Args:
        num_magnitude_bins: The number of strengths to choose from. It is at least 2.
        interpolation: How new pixels are computed: `"nearest"`, `"bilinear"` or `"bicubic"`, or torchvision's or
            Pillow's constant for one of them.
        fill: The value of the area that comes into view. It is one number, or one for each channel, in the image's own
            range. None stands for 0.

    Example:
        >>> photos = hr.from_arrays({"image": np.zeros((4, 20, 40, 3), np.uint8)})
        >>> photos.transform("image", T.TrivialAugmentWide())[0]["image"].shape
        (20, 40, 3)
    """

    _limits = _Limits(shear=0.99, shift_share=0, shift_pixels=32, degrees=135, factor=0.99, lost_bits=6)

    def __init__(self, num_magnitude_bins: int = 31, interpolation: Any = "nearest", fill: Fill = None) -> None:
        super().__init__(num_magnitude_bins, interpolation, fill)

    def _magnitudes(self, draws: Array) -> Array:
        return integers_below(draws, self._bins)
