"""torchvision's conventions for arguments, and draws from the ranges that they give."""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from headrace._core.errors import require_choice, whole_number
from headrace._core.memory import Array
from headrace._ops.passes import BORDERS, INTERPOLATIONS, Border, Resampling

Range: TypeAlias = tuple[float, float]
Fill: TypeAlias = float | Sequence[float] | None

_INTERPOLATION_ALIASES = {"nearest-exact": "nearest", 0: "nearest", 2: "bilinear", 3: "bicubic"}


def size_pair(size: int | Sequence[int], name: str = "size") -> tuple[int, int]:
    sides = [whole_number(name, side, 1) for side in np.ravel(size).tolist()]
    if len(sides) not in (1, 2):
        raise ValueError(f"{name} must be one number or two; got {size!r}.")
    return sides[0], sides[-1]


def margins(padding: int | Sequence[int]) -> tuple[Array, Array]:
    """Returns (top, left) and (bottom, right)."""
    sides = [whole_number("padding", side) for side in np.ravel(padding)]
    if len(sides) not in (1, 2, 4):
        raise ValueError(f"padding must be one, two or four numbers; got {padding!r}.")
    left, top, right, bottom = sides * (4 // len(sides))
    return np.array([top, left]), np.array([bottom, right])


def border(fill: Fill, padding_mode: str = "constant") -> Border:
    require_choice("padding_mode", padding_mode, BORDERS)
    values = np.ravel(0 if fill is None else fill)
    if values.dtype.kind not in "biuf":
        raise TypeError(f"fill must be a number, or one for each channel; got {fill!r}. A mask's is hr.Mask(fill=).")
    return Border(padding_mode, tuple(values.tolist()))


def resampling(interpolation: Any, antialias: bool = False) -> Resampling:
    """Takes a name, or the constant of torchvision or Pillow."""
    name = getattr(interpolation, "value", interpolation)
    name = _INTERPOLATION_ALIASES.get(name, name)
    require_choice("interpolation", name if name in INTERPOLATIONS else interpolation, INTERPOLATIONS)
    return Resampling(name, bool(antialias))


def probability(p: float) -> float:
    if not 0 <= p <= 1:
        raise ValueError(f"p must be between 0 and 1, not {p}.")
    return p


def number_range(name: str, given: Any, lowest: float = -math.inf, highest: float = math.inf) -> Range:
    ends = np.asarray(given, float)
    if ends.shape != (2,) or not (np.isfinite(ends).all() and lowest <= ends[0] <= ends[1] <= highest):
        raise ValueError(f"{name} must be (least, most), between {lowest:g} and {highest:g}; got {given!r}.")
    return float(ends[0]), float(ends[1])


def positive_range(name: str, given: Any) -> Range:
    return number_range(name, given, lowest=1e-9)


def range_around(name: str, given: Any, centre: float, lowest: float = -math.inf, highest: float = math.inf) -> Range:
    """One number is the most that may be added or taken away."""
    if np.ndim(given) == 0 and given < 0:
        raise ValueError(f"As one number, {name} cannot be negative; got {given}.")
    ends = (max(centre - given, lowest), centre + given) if np.ndim(given) == 0 else given
    return number_range(name, ends, lowest, highest)


def within(ends: Range, draws: Array) -> Array:
    return ends[0] + (ends[1] - ends[0]) * draws


def within_logarithmically(ends: Range, draws: Array) -> Array:
    return ends[0] * np.exp(math.log(ends[1] / ends[0]) * draws)
