"""The host's share of rendering on a GPU: it writes a program for each image, in memory that the GPU can copy from."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from headrace import _native
from headrace._core.columns import DeviceColumn
from headrace._core.memory import Allocate, Array
from headrace._ops.endings import Ending
from headrace._ops.pixels import Pixels

_FACTS = ("start", "length", "scratch_bytes", "steps", "most_pixels", "has_photo", "refusal")
PROGRAM = np.dtype([(name, np.int64) for name in (*_FACTS, "block", "height", "width", "is_rendered")])
"""The C++ core fills in the first of these. `is_rendered` says that the CPU has done all but the ending."""

REFUSALS = (
    "",
    "not a JPEG",
    "progressive, or not in one scan of Huffman codes",
    "neither YCbCr nor grey",
    "unusual sampling or tables",
    "markers that are missing or out of place",
    "decoded at a smaller size by draft=True",
    "too large",
)
"""Why the kernels leave an image to the CPU, by the C++ core's number."""


class Form(NamedTuple):
    """What all images of a column have in common once they are rendered."""

    pixel: tuple[int, ...]
    dtype: np.dtype[Any]
    has_channels_first: bool
    is_planar: bool
    """In memory. Channels may come first in the shape and yet lie side by side."""

    @property
    def channels(self) -> int:
        return self.pixel[0] if self.pixel else 1

    def shapes(self, sizes: Array) -> Array:
        """Takes rows of (height, width)."""
        if self.has_channels_first:
            return np.insert(sizes, 0, self.channels, axis=1)
        return np.insert(sizes, 2, self.channels, axis=1) if self.pixel else sizes

    def row_bytes(self, sizes: Array) -> Array:
        return sizes.prod(axis=1) * self.channels * self.dtype.itemsize


@dataclass(frozen=True, eq=False)
class Staged(DeviceColumn):
    """A program for each row. Each lies in one of the blocks."""

    programs: Array
    blocks: tuple[Array, ...]
    form: Form

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        assert all(part.form == parts[0].form for part in parts), "the kernels would write past the batch"
        tables, blocks = [], list[Array]()
        for part in parts:
            tables.append(part.programs.copy())
            tables[-1]["block"] += len(blocks)
            blocks += part.blocks
        return cls(np.concatenate(tables), tuple(blocks), parts[0].form)

    def __len__(self) -> int:
        return len(self.programs)

    def __getitem__(self, rows: slice | Array) -> Self:
        return type(self)(self.programs[rows], self.blocks, self.form)

    @property
    def sizes(self) -> Array:
        return np.column_stack([self.programs["height"], self.programs["width"]])

    @property
    def shapes(self) -> Array:
        return self.form.shapes(self.sizes)

    @property
    def nbytes(self) -> int:
        return int(self.form.row_bytes(self.sizes).sum())


class Stager:
    """Stages rows of one chunk. With `interleaves`, channels lie side by side even where they come first."""

    def __init__(self, pixels: Pixels, ending: Ending, allocate: Allocate, interleaves: bool = False) -> None:
        pixels.require_within_limit()
        self._pixels, self._allocate = pixels, allocate
        self._ending = ending._replace(is_planar=ending.is_planar and not interleaves)
        self._form = Form(pixels.pixel, ending.dtype, ending.is_planar, self._ending.is_planar)

    def for_gpu(self, rows: Array, most_bytes: int) -> Staged:
        """A row with a `refusal` has no program. One reason is to need more than `most_bytes` on the device."""
        return self._staged(rows, *_native.stage_recipes(self._pixels, self._ending, rows, self._allocate, most_bytes))

    def rendered_on_cpu(self, rows: Array) -> Staged:
        staged = self._staged(rows, *_native.stage_rendered(self._pixels, self._ending, rows, self._allocate))
        staged.programs["is_rendered"] = True
        return staged

    def _staged(self, rows: Array, block: Array, facts: Array) -> Staged:
        table = np.zeros((len(rows), PROGRAM.itemsize // 8), np.int64)
        table[:, : len(_FACTS)] = facts.reshape(-1, len(_FACTS))
        programs, sizes = table.view(PROGRAM)[:, 0], self._pixels.sizes
        programs["height"], programs["width"] = (sizes if len(sizes) == 1 else sizes[rows]).T
        return Staged(programs, (block,), self._form)
