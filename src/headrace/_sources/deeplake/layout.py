"""Where the values of one version of a data set lie, whichever Deep Lake wrote it."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np

from headrace._core.memory import Array
from headrace._core.schema import Shape
from headrace._sources.deeplake.lz4_data import MAX_RATIO
from headrace._sources.shapes import is_within_limits
from headrace._storage.file import File

MAX_ROWS = 2**32
MAX_RANK = 8
NO_SAMPLE = -1
"""Stands for the sample of a row that has no value in some column."""
# A run of empty samples takes no room, so even a tiny chunk may have this many.
_SAMPLES_IN_ANY_CHUNK = 2**20
_NUMBER_TYPES = {
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "float32", "float64", "complex64", "complex128"),
}


class Unsupported(ValueError):
    """A column cannot be read, though the others can. The message completes "the column ..."."""


class Kind(Enum):
    """What the bytes of a sample are."""

    NUMBERS = auto()
    ENCODED = auto()
    """A file, such as an image, sound or video."""
    BYTES = auto()
    TEXT = auto()
    JSON = auto()
    POLYGONS = auto()


class Framing(Enum):
    """What comes before the samples of a chunk."""

    TABLES = auto()
    SEQUENCE_TABLES = auto()
    ARRAY = auto()
    NOTHING = auto()


class Chunk(NamedTuple):
    file: File
    samples: int
    framing: Framing = Framing.TABLES
    compression: str | None = None
    """Of all its samples together: `lz4`, or the format of one picture that has them side by side."""
    is_tile: bool = False


class Tiling(NamedTuple):
    """A sample that was too large for one chunk."""

    shape: tuple[int, ...]
    tile_shape: tuple[int, ...]
    samples: list[int]
    """Those that hold its tiles, in C order."""


class RowRuns(NamedTuple):
    """Maps rows to stored samples. In each run both count up together, unless the sample is `NO_SAMPLE`."""

    first_rows: Array
    first_samples: Array

    def samples_of(self, rows: Array) -> Array:
        runs = self.first_rows.searchsorted(rows, side="right") - 1
        firsts = self.first_samples[runs]
        return np.where(firsts == NO_SAMPLE, NO_SAMPLE, firsts + rows - self.first_rows[runs])


class SizeRuns(NamedTuple):
    """Deep Lake's table of neighbours that have one size: samples in bytes, or sequences in samples."""

    sizes: Array
    starts: Array
    lasts: Array
    """The number of each run's last member."""

    @classmethod
    def of(cls, table: Array) -> "SizeRuns":
        sizes, starts, lasts = table.astype(np.int64).reshape(-1, 3).T
        if (np.diff(lasts, prepend=-1) < 0).any() or (table < 0).any():
            raise ValueError("a table of sizes is out of order")
        return cls(sizes, starts, lasts)

    @property
    def members(self) -> int:
        return int(self.lasts[-1]) + 1 if len(self.lasts) else 0

    def spans_of(self, members: Array) -> tuple[Array, Array]:
        """The start and the size of each."""
        runs = self.lasts.searchsorted(members)
        firsts = np.where(runs > 0, self.lasts[runs - 1] + 1, 0)
        sizes = self.sizes[runs]
        return self.starts[runs] + (members - firsts) * sizes, sizes


@dataclass(frozen=True)
class SampleType:
    kind: Kind
    dtype: Any = None
    """As stored. Only numbers and polygons have one."""
    shape: Shape | None = ()
    is_class_label: bool = False

    def __post_init__(self) -> None:
        if self.kind is not Kind.NUMBERS or self.shape is None:
            return
        has_bad_size = any(size is not None and (type(size) is not int or size < 0) for size in self.shape)
        if has_bad_size or len(self.shape) > MAX_RANK or not is_within_limits(self.shape, self.dtype.itemsize):
            raise Unsupported(f"has the shape {self.shape}, beyond the limits of {MAX_RANK} axes and 2 GiB")


@dataclass(frozen=True)
class StoredColumn:
    """Its samples are numbered through its chunks, and include those that were deleted or replaced."""

    type: SampleType
    chunks: Sequence[Chunk]
    length: int
    _: KW_ONLY
    has_lz4_samples: bool = False
    rows: RowRuns | None = None
    """None if each row has the sample, or the sequence, of its own number."""
    sequences: SizeRuns | None = None
    tilings: Mapping[int, Tiling] = field(default_factory=dict)
    """By the sample of the first tile."""
    class_names: Sequence[str] | None = None

    def __post_init__(self) -> None:
        for chunk in self.chunks:
            if not 0 <= chunk.samples <= max(_SAMPLES_IN_ANY_CHUNK, MAX_RATIO * chunk.file.size):
                raise ValueError(f"{chunk.file} is too small for its {chunk.samples:,} samples")
        samples = sum(chunk.samples for chunk in self.chunks)
        if max(samples, self.length) > MAX_ROWS:
            raise ValueError(f"a column has more than the limit of {MAX_ROWS:,} samples")
        if self.sequences is not None:
            sizes, starts, lasts = self.sequences
            ends = starts + sizes.astype(float) * np.diff(lasts, prepend=-1)
            if (ends > samples).any():
                raise ValueError("a column has fewer samples than its sequences need")


class Layout(NamedTuple):
    columns: dict[str, StoredColumn]
    refused: dict[str, str]
    """Why each of the other columns that were asked for cannot be read."""


def number_type(name: Any) -> np.dtype[Any]:
    if not isinstance(name, str) or name not in _NUMBER_TYPES:
        raise Unsupported(f"holds values of the type {name}")
    return np.dtype(name)
