"""`RandomAffine`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace._core.memory import Array
from headrace._ops.arguments import Fill, border, positive_range, range_around, resampling, within
from headrace._ops.scene import MaskableGeometricOp, Scene, matrices
from headrace._order.keys import uniform


def affine(centres: Array, degrees: Any = 0, shifts: Any = (0, 0), scales: Any = 1, shears: Any = (0, 0)) -> Array:
    """Shears across and then down, turns clockwise and scales, all about `centres`, and then shifts.

    Centres are rows of (x, y). Shifts and shears are pairs. Any number may be an array with one for each row.
    """
    angles = np.radians(degrees)
    across, down = np.radians(np.broadcast_arrays(*shears))
    cosines, sines = np.cos(angles) * scales, np.sin(angles) * scales
    xs, ys = centres.T

    centre_to_origin = matrices(1, 0, -xs, 0, 1, -ys)
    shear_across = matrices(1, -np.tan(across), 0, 0, 1, 0)
    shear_down = matrices(1, 0, 0, -np.tan(down), 1, 0)
    turn_and_shift = matrices(cosines, -sines, xs + shifts[0], sines, cosines, ys + shifts[1])
    return turn_and_shift @ shear_down @ shear_across @ centre_to_origin


class RandomAffine(MaskableGeometricOp):
    """Turns, shifts, scales and shears by random amounts, and keeps the size.

    Args:
        degrees: `(least, most)` clockwise, or one number for either way.
        translate: The most to shift across and down, as shares of the width and the height.
        scale: `(least, most)`.
        shear: In degrees: across, like `degrees`, or four numbers for across and then down.
        fill: For what comes into view: one value, or one for each channel.
        center: `(x, y)` in pixels. The middle by default.
    """

    _fuses_as = "change"
    _is_random = _needs_one_size = True

    def __init__(
        self,
        degrees: float | Sequence[float],
        translate: Sequence[float] | None = None,
        scale: Sequence[float] | None = None,
        shear: float | Sequence[float] | None = None,
        interpolation: Any = "nearest",
        fill: Fill = 0,
        center: Sequence[float] | None = None,
    ) -> None:
        self._degrees = range_around("degrees", degrees, 0)
        self._translate = np.asarray((0, 0) if translate is None else translate, float)
        if self._translate.shape != (2,) or not ((self._translate >= 0) & (self._translate <= 1)).all():
            raise ValueError(f"translate must be two shares between 0 and 1; got {translate!r}.")
        self._scale = positive_range("scale", (1, 1) if scale is None else scale)
        shears: Any = 0 if shear is None else shear
        across, down = (shears[:2], shears[2:]) if np.size(shears) == 4 else (shears, 0)
        self._shear_across = range_around("shear", across, 0, -89.9, 89.9)
        self._shear_down = range_around("shear", down, 0, -89.9, 89.9)
        self._resampling = resampling(interpolation)
        self._border = border(fill)
        if center is not None and np.shape(center) != (2,):
            raise ValueError(f"center must be (x, y); got {center!r}.")
        self._centre = None if center is None else np.array([center], float)

    def _move(self, scene: Scene, keys: Array) -> None:
        draws = uniform(keys, 6)
        extents = scene.sizes[:, ::-1] * scene.cell  # Width and height.
        centres = extents / 2 if self._centre is None else self._centre
        degrees = within(self._degrees, draws[:, 0])
        shifts = np.rint(within((-1, 1), draws[:, 1:3]) * self._translate * extents).T
        scales = within(self._scale, draws[:, 3])
        shears = (within(self._shear_across, draws[:, 4]), within(self._shear_down, draws[:, 5]))
        forward = affine(centres, degrees, shifts, scales, shears)
        scene.warp(forward, None, self._resampling, self._border)
