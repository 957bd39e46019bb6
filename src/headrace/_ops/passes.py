"""The parts of a recipe, with the names and in the form that the C++ core reads.

Sizes are rows of (height, width), and boxes are rows of (top, left, height, width). One row may stand for all images.
"""

from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from headrace._core.blobs import Blobs
from headrace._core.errors import RowError
from headrace._core.memory import Array

INTERPOLATIONS = ("nearest", "bilinear", "bicubic")
BORDERS = ("constant", "edge", "reflect", "symmetric")
MIRRORED, UPSIDE_DOWN, TRANSPOSED = 1, 2, 4
"""The bits of a turn. Transposing comes first."""


class Checking(IntEnum):
    """Where damage is looked for, beyond what a crop needs."""

    NONE = 0
    ALL_OF_JPEGS = 1
    ALL_OF_EVERY_FILE = 2


class Stored(NamedTuple):
    """The images that a recipe starts from."""

    images: Blobs | list[Array]
    headers: Array
    """For each image: its format, which is 0 for raw pixels, its EXIF orientation, and its upright size."""
    channels: int
    sample_bytes: int
    mode: int | None = None
    """What files are decoded to. None if all images are raw."""
    checking: Checking = Checking.NONE
    is_draft: bool = False
    """Whether JPEGs may be decoded smaller. It is set only where nothing but crops comes before a resize."""

    @property
    def arrays(self) -> Any:
        return self.images.arrays if isinstance(self.images, Blobs) else self.images


class Resampling(NamedTuple):
    interpolation: str = "bilinear"
    antialias: bool = True
    align_corners: bool = False

    @property
    def code(self) -> int:
        return INTERPOLATIONS.index(self.interpolation)


class Border(NamedTuple):
    mode: str = "constant"
    fill: tuple[float, ...] = (0,)


class Changes(NamedTuple):
    """What one augmentation does to each image. `changes.py` makes these."""

    table: Array
    fill: bytes = b""
    """One pixel, for what a warp brings into view."""

    @property
    def words(self) -> Array:
        return self.table.view(np.int64).reshape(len(self.table), -1)


class Scaling(NamedTuple):
    """Turns uint8 into the float32 `(x / divisor - mean) * gain`. One mean and gain, or one per channel."""

    divisor: float
    mean: tuple[float, ...] = (0.0,)
    gain: tuple[float, ...] = (1.0,)

    @property
    def only_divides(self) -> bool:
        return set(self.mean) == {0} and set(self.gain) == {1}


class Pass(NamedTuple):
    """Work that needs no image in between. It is done in the order of these fields, each on the last one's result."""

    crop_before_resize: Array | None = None
    resized: Array | None = None
    resampling: Resampling = Resampling()
    crop_after_resize: Array | None = None
    frames: Array | None = None
    """Crops that may reach past the image."""
    border: int = 0
    fill: bytes = b""
    turns: Array | None = None
    changes: tuple[Changes, ...] = ()
    scaling: Scaling | None = None

    def of_rows(self, rows: Array) -> "Pass":
        """The same work for these rows, which may repeat."""
        tables = ("crop_before_resize", "resized", "crop_after_resize", "frames")
        taken: dict[str, Any] = {}
        for name in tables:
            if (table := getattr(self, name)) is not None:
                taken[name] = table_rows(table, rows)
        if self.turns is not None:
            taken["turns"] = self.turns[rows]
        changes = tuple([Changes(table_rows(each.table, rows), each.fill) for each in self.changes])
        return self._replace(changes=changes, **taken)


def table_rows(table: Array, rows: Array) -> Array:
    """A table of one row stands for all rows, and stays as it is."""
    return table if len(table) == 1 else np.ascontiguousarray(table[rows])


def pixel_of(name: str, values: tuple[float, ...], channels: int, dtype: np.dtype[Any]) -> Array:
    pixel = np.array(per_channel(name, values, channels))
    if dtype.kind in "biu" and (pixel.astype(dtype) != pixel).any():
        raise RowError(0, f"{name}={values} does not fit {dtype}")
    return pixel.astype(dtype)


def per_channel(name: str, values: tuple[float, ...], channels: int) -> tuple[float, ...]:
    if len(values) not in (1, channels):
        raise RowError(0, f"{name} has {len(values)} values, but the image has {channels} channels")
    return values * (channels // len(values))


def raw_headers(sizes: Array) -> Array:
    headers = np.empty((len(sizes), 4), np.int64)
    headers[:, :2] = (0, 1)  # Raw pixels, and upright.
    headers[:, 2:] = sizes
    return headers


def boxes_from(corners: Array, sizes: Any) -> Array:
    boxes = np.empty((len(corners), 4), np.int64)
    boxes[:, :2] = corners
    boxes[:, 2:] = sizes
    return boxes
