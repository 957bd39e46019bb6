"""Augmentations as tables, with a row of parameters for each image. `native/kernels/change.h` has their arithmetic."""

from enum import IntEnum
from typing import Any

import numpy as np

from headrace._core.errors import RowError
from headrace._core.memory import Array
from headrace._ops.passes import Border, Changes, Resampling, pixel_of
from headrace._ops.pixels import INTERPOLATED_DTYPES, Pixels

_CHANGE = np.dtype([("kind", np.int32), ("interpolation", np.int32), ("values", np.float32, 6)])
AS_PILLOW = "edge"
"""As the mode of a warp's border, it asks for Pillow's cubic, and for a rim that does not fade into the fill."""


class Kind(IntEnum):
    """As `ChangeKind` in the C++ core, which says what each one's values are."""

    NONE = 0
    BRIGHTNESS = 1
    CONTRAST = 2
    SATURATION = 3
    HUE = 4
    SHARPNESS = 5
    POSTERIZE = 6
    SOLARIZE = 7
    AUTOCONTRAST = 8
    EQUALIZE = 9
    GREY = 10
    BLUR = 11
    WARP = 12
    REQUIRE_UNIT_RANGE = 13
    LIFT_SHADOWS = 14
    PILLOW_WARP = 15
    NOISE = 16


def changes_of(kinds: Any, *values: Any, chosen: Array | None = None) -> Changes:
    """Each argument is one value for all images, or one for each. Images that are not `chosen` stay as they are."""
    kinds = kinds if chosen is None else np.where(chosen, kinds, Kind.NONE)
    table = np.zeros(np.broadcast(kinds, *values).size, _CHANGE)
    table["kind"] = kinds
    for index, value in enumerate(values):
        table["values"][:, index] = value
    return Changes(table)


def recoloured(pixels: Pixels, changes: Changes, pixel: tuple[int, ...] | None = None) -> Pixels:
    if pixels.channels not in (1, 3):
        _refuse(changes, f"this op takes images of one or three channels, not {pixels.channels}")
    return filtered(pixels, changes, pixel)


def filtered(pixels: Pixels, changes: Changes, pixel: tuple[int, ...] | None = None) -> Pixels:
    """For changes that compute with the values of any number of channels."""
    if pixels.dtype not in INTERPOLATED_DTYPES:
        _refuse(changes, f"this op takes uint8, uint16 or float32, not {pixels.dtype}. See T.ToDtype")
    return pixels.changed(changes, pixel)


def warped(pixels: Pixels, backward: Array, chosen: Array | None, resampling: Resampling, border: Border) -> Pixels:
    """Each 3 x 3 matrix takes an output pixel to where it is in the input."""
    interpolates = resampling.interpolation != "nearest"
    kind = Kind.PILLOW_WARP if interpolates and border.mode == AS_PILLOW else Kind.WARP
    top_rows = backward.reshape(-1, 9).T[:6]
    table = changes_of(kind, *top_rows, chosen=chosen).table
    table["interpolation"] = resampling.code
    changes = Changes(table, pixel_of("fill", border.fill, pixels.channels, pixels.dtype).tobytes())
    # Bytes can be moved, whatever they mean.
    return filtered(pixels, changes) if interpolates else pixels.changed(changes)


def _refuse(changes: Changes, cause: str) -> None:
    """Only an image that would change is at fault."""
    if len(rows := np.flatnonzero(changes.table["kind"])):
        raise RowError(rows[0], cause)
