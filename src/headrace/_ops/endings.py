"""The last ops of a uint8 column, in the form in which a device does them.

A uint8 value has only 256 levels, so any run of value ops comes down to a table. The CPU fills that table with the
ops' own code, and the device thus gives the CPU's bits.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from headrace._core.blobs import bytes_of
from headrace._core.memory import Array


class ValueMap(NamedTuple):
    """An op whose result depends only on a value and its channel."""

    compute: Callable[[Array], Array]
    """Takes pixels x channels."""
    channels: int = 1
    """1 if it treats all channels alike."""
    channels_first: bool = False


class ToPlanes:
    """`ChannelsFirst`."""


class Lookup(NamedTuple):
    table: Array
    """256 x channels, or 256 x 1 for all channels."""
    channels_first: bool
    """Of the input."""
    makes_planes: bool
    is_of_views: bool = False
    """Whether each row is a stack of views, and the above is said of one view."""

    @classmethod
    def of(cls, ops: Sequence[ValueMap | ToPlanes]) -> "Lookup":
        maps = [op for op in ops if isinstance(op, ValueMap)]
        channels = max((op.channels for op in maps), default=1)
        levels = np.arange(256, dtype=np.uint8)[:, None].repeat(channels, axis=1)
        makes_planes = len(maps) < len(ops)
        channels_first = not makes_planes and any(op.channels_first for op in maps if op.channels > 1)
        return cls(mapped(levels, ops), channels_first, makes_planes)

    @property
    def growth(self) -> int:
        """How many times larger a row becomes on the device."""
        return self.table.itemsize

    def shape_after(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """Of a batch."""
        if not self.makes_planes:
            return shape
        leading_axes = 2 if self.is_of_views else 1
        height, width, *pixel = shape[leading_axes:]
        channels = pixel[0] if pixel else 1
        return *shape[:leading_axes], channels, height, width


def mapped(pixels: Array, ops: Sequence[ValueMap | ToPlanes]) -> Array:
    for op in ops:
        if isinstance(op, ValueMap):
            pixels = op.compute(pixels)
    return pixels


class Erasures(NamedTuple):
    """A box to paint over in each image. It is empty where nothing is erased."""

    boxes: Array
    values: Array
    """Pixels x channels."""
    starts: Array
    counts: Array
    """Each image's pixels among the values: one for all of its box, or one for each place in it."""

    @property
    def arrays(self) -> tuple[Array, Array, Array]:
        """As the C++ core takes them."""
        pixel_bytes = self.values.shape[1] * self.values.itemsize
        return bytes_of(self.values), self.starts * pixel_bytes, self.counts * pixel_bytes


class Ending(NamedTuple):
    """What the GPU's kernels do after a recipe, on the way into the batch."""

    table: Array
    """256 x channels."""
    is_planar: bool
    erasures: tuple[Erasures, ...] = ()
    """Their values have the table's dtype."""

    @classmethod
    def of(cls, lookup: Lookup, channels: int, erasures: Sequence[Erasures] = ()) -> "Ending":
        table = np.ascontiguousarray(np.broadcast_to(lookup.table, (256, channels)))
        return cls(table, lookup.makes_planes, tuple(erasures))

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.table.dtype

    @property
    def table_bytes(self) -> Array:
        return bytes_of(self.table)

    @property
    def value_bytes(self) -> int:
        return self.table.itemsize
