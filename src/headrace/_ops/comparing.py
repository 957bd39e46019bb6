"""Compares an image before and after a function. It finds new sizes, flips, shifts, rotations and zooms."""

from enum import Enum, auto
from typing import Any

import numpy as np

from headrace._core.columns import is_numbers
from headrace._core.memory import Array
from headrace._ops.layouts import looks_channels_first
from headrace._ops.matching import LEAST_SIDE, best_correlations

# Among fewer pixels, a function on values may give a mirror image by chance.
_FEWEST_PIXELS = 16
_ALIKE, _UNLIKE = 0.95, 0.7
# With these, about half of all warped photos are found, so one of a few samples will be. A streak of blur passes,
# though it fits a little better a few pixels away.
_ALIKE_AFTER_WARP, _GAIN_OF_WARP, _EDGES_IN_PLACE = 0.9, 0.25, 0.5


class Change(Enum):
    NONE_SEEN = auto()
    TURNED = auto()
    """Flipped, transposed or rotated, or shifted or zoomed within its frame."""
    RESIZED = auto()
    """Cropped, padded or stretched."""
    EXTENDED = auto()
    """Padded at the right and the bottom only, so each pixel is where it was."""


def change_between(before: Any, after: Any) -> Change:
    if not (_is_picture(before) and _is_picture(after)):
        return Change.NONE_SEEN
    old, new = _planes_last(before), _planes_last(after)
    old_grey, new_grey = _grey(old), _grey(new)
    if _is_turned(old_grey, new_grey) or _is_warped(old_grey, new_grey):
        return Change.TURNED
    size = old.shape[:2]
    # With other channels it may be no image any more, but patches or features.
    if size in (after.shape[:2], after.shape[-2:]) or old.shape[2] != new.shape[2]:
        return Change.NONE_SEEN
    corner = new[: size[0], : size[1]]
    if corner.shape == old.shape and _is_alike(old_grey, _grey(corner)):
        return Change.EXTENDED
    return Change.RESIZED


def _is_picture(value: Any) -> bool:
    return is_numbers(value) and value.ndim in (2, 3) and value.size > 0 and value.dtype.kind != "c"


def _planes_last(image: Array) -> Array:
    return np.moveaxis(image, 0, -1) if looks_channels_first(image.shape) else np.atleast_3d(image)


def _grey(image: Array) -> Array:
    return np.nan_to_num(image.astype(np.float32), posinf=0, neginf=0).mean(axis=2, dtype=np.float64)


def _is_turned(old: Array, new: Array) -> bool:
    is_in_place = old.shape == new.shape
    if old.size < _FEWEST_PIXELS or (is_in_place and np.array_equal(old, new)):
        return False
    turns = [old[::-1], old[:, ::-1], old[::-1, ::-1]]
    turns += [old.T, *(turn.T for turn in turns)]
    turns = [turn for turn in turns if turn.shape == new.shape]
    if any(np.array_equal(turn, new) for turn in turns):
        return True
    # Some images are like their own mirror image, or like that of their negative.
    if is_in_place and abs(_correlation(old, new)) > _UNLIKE:
        return False
    return any(_correlation(turn, new) > _ALIKE for turn in turns)


def _is_warped(old: Array, new: Array) -> bool:
    if old.shape != new.shape or min(old.shape) < LEAST_SIDE:
        return False
    if abs(_correlation(np.diff(old), np.diff(new))) > _EDGES_IN_PLACE:
        return False
    in_place, moved = best_correlations(old, new)
    return moved > _ALIKE_AFTER_WARP and moved - abs(in_place) > _GAIN_OF_WARP


def _is_alike(first: Array, second: Array) -> bool:
    return np.array_equal(first, second) or _correlation(first, second) > _ALIKE


def _correlation(first: Array, second: Array) -> float:
    first, second = first - first.mean(), second - second.mean()
    spread = np.linalg.norm(first) * np.linalg.norm(second)
    return float((first * second).sum() / spread) if spread else 0.0
