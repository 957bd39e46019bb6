"""Turns the values of a column of images back into something to look at."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageOps

from headrace._core.memory import Array
from headrace._core.schema import kind_of
from headrace._ops.layouts import looks_channels_first
from headrace._ops.video.containers import is_video
from headrace._preview.encoded import UNREADABLE, is_image, open_image
from headrace._preview.lineage import Traits
from headrace._preview.videos import frames_of_video
from headrace._sources.sampling import spread

LARGEST_SIDE = 384
_SMALLEST_UNDECLARED_SIDE = 5  # Anything narrower is more likely boxes or points.
_SLACK = 0.02  # For half precision, and for the overshoot of a bicubic resize.
_TWELVE_BITS = 4095
_NOT_FINITE = (255, 0, 255)
_CHECKER = 8


class Picture(NamedTuple):
    image: Image.Image
    """RGB, and no larger than a sheet shows it."""
    size: tuple[int, int]
    """The width and height as delivered."""
    fault: str = ""


def frames_of(value: Any, is_declared: bool, most: int) -> list[Any]:
    """The image that this value is, or a few of the sequence that it is. Empty for anything else."""
    if is_video(value):
        return frames_of_video(value, most)
    if _is_one_image(value, is_declared):
        return [value]
    is_sequence = isinstance(value, list) or (isinstance(value, np.ndarray) and value.ndim in (3, 4))
    if is_sequence and len(value) and _is_one_image(value[0], is_declared):
        return [value[index] for index in spread(len(value), most).tolist()]
    return []


def _is_one_image(value: Any, is_declared: bool) -> bool:
    if isinstance(value, bytes):
        return is_declared or is_image(value)
    if not (isinstance(value, np.ndarray) and value.ndim in (2, 3) and value.size and kind_of(value.dtype) in "biuf"):
        return False
    shape = value.shape[1:] + value.shape[:1] if looks_channels_first(value.shape) else value.shape
    has_channels = shape[2:] in ((1,), (3,), (4,))
    return is_declared or has_channels or (len(shape) == 2 and min(shape) >= _SMALLEST_UNDECLARED_SIDE)


def channels_last(array: Array, traits: Traits) -> Array:
    if array.ndim == 2:
        return array[..., None]
    if traits.axes is not None:
        return np.moveaxis(array, 0, -1) if traits.channels_first else array
    # A function may have moved them back.
    looks_last = array.shape[2] <= 4 < array.shape[0] and traits.white is None and traits.role is None
    is_first = (traits.channels_first and not looks_last) or looks_channels_first(array.shape)
    return np.moveaxis(array, 0, -1) if is_first else array


class Developer:
    """Maps all images of one column by one rule, so that they can be compared."""

    def __init__(self, values: Sequence[Any], traits: Traits) -> None:
        self._traits, self._constants = traits, traits.normalized
        self._black, self._white = 0.0, 255.0
        self.remarks: list[str] = []
        if arrays := [channels_last(value, traits) for value in values if isinstance(value, np.ndarray)]:
            self._choose_range(arrays)
            if (channels := max(array.shape[2] for array in arrays)) > 4:
                self.remarks.append(f"the first 3 of {channels} channels")
            if not all(np.isfinite(array).all() for array in arrays):
                self.remarks.append("magenta is NaN or infinite")

    def _choose_range(self, arrays: list[Array]) -> None:
        dtypes = {array.dtype.name for array in arrays}
        fits = all(len(mean) in (1, a.shape[2]) for pair in self._constants for mean in pair for a in arrays)
        if not fits or any(kind_of(array.dtype) != "f" for array in arrays):
            self._constants = ()
        if dtypes == {"uint8"}:
            return
        low, high = self._range(arrays)
        if dtypes == {"uint16"}:
            white = 65535.0 if high > _TWELVE_BITS else None
        else:
            white = self._traits.white if fits else None
            white = white or (1.0 if low >= -_SLACK and high <= 1 + _SLACK else None)
        if white:
            self._white = white
            self.remarks += ["Normalize undone"] * bool(self._constants)
            return
        self._constants = ()
        self._black, self._white = self._range(arrays)
        self.remarks.append(f"stretched from {self._black:.4g} (black) to {self._white:.4g} (white)")

    def _range(self, arrays: list[Array]) -> tuple[float, float]:
        finite = (values[np.isfinite(values)] for values in map(self._restored, arrays))
        ends = [end for values in finite if values.size for end in (float(values.min()), float(values.max()))]
        return min(ends, default=0), max(ends, default=0)

    def _restored(self, array: Array) -> Array:
        values: Array = array.astype(np.float64 if array.itemsize > 4 else np.float32)
        for mean, std in reversed(self._constants):
            values = values * np.array(std, np.float32) + np.array(mean, np.float32)
        return values

    def picture(self, value: Any) -> Picture:
        if isinstance(value, bytes):
            return _decoded(value, self._traits.is_upright)
        array = channels_last(value, self._traits)
        if array.dtype != np.uint8 or (self._black, self._white) != (0, 255):
            shares = (self._restored(array) - self._black) / (self._white - self._black or 1)
            array = np.rint(np.nan_to_num(shares).clip(0, 1) * 255).astype(np.uint8)
            if (is_broken := ~np.isfinite(shares).all(axis=2)).any():
                array = np.where(np.atleast_3d(is_broken), np.array(_NOT_FINITE, np.uint8), _colours(array)[..., :3])
        return _shrunk(Image.fromarray(np.ascontiguousarray(_colours(array))))


def _colours(array: Array) -> Array:
    """RGB or RGBA."""
    channels = array.shape[2]
    return array[..., {1: [0, 0, 0], 2: [0, 0, 0, 1], 4: [0, 1, 2, 3]}.get(channels, [0, 1, 2])]


def _decoded(data: bytes, is_upright: bool) -> Picture:
    try:
        image = open_image(data)
        if is_upright:
            ImageOps.exif_transpose(image, in_place=True)
        size = image.size
        image.draft(None, (LARGEST_SIDE, LARGEST_SIDE))
        if image.mode.startswith(("I", "F")):  # Pillow would clip these at 255.
            array = np.asarray(image)
            return Developer([array], Traits()).picture(array)
        return _shrunk(image.convert("RGBA" if image.has_transparency_data else "RGB"))._replace(size=size)
    except UNREADABLE:
        return blank((_CHECKER, _CHECKER))._replace(fault="cannot be decoded")


def blank(size: tuple[int, int]) -> Picture:
    return _shrunk(Image.new("RGB", size, (64, 64, 64)))


def _shrunk(image: Image.Image) -> Picture:
    size = image.size
    image.thumbnail((LARGEST_SIDE, LARGEST_SIDE))
    if image.mode == "RGBA":
        rows, columns = np.indices((image.height, image.width)) // _CHECKER
        checkers = Image.fromarray(np.where((rows + columns) % 2, 170, 220).astype(np.uint8))
        image = Image.alpha_composite(checkers.convert("RGBA"), image).convert("RGB")
    return Picture(image, size)
