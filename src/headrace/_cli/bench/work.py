"""The work that every loader is given."""

from dataclasses import dataclass, field
from typing import Any

from headrace._core.schema import Feature

CHECKED_SAMPLES = 64
_BUFFER_SAMPLES, _BUFFER_BYTES = 10_000, 2**30


@dataclass(frozen=True)
class Work:
    format: str
    """Its name."""
    paths: list[str]
    """The shards, in order, or the folder of images."""
    columns: dict[str, Feature]
    images: tuple[str, ...]
    """The columns to decode, crop and flip."""
    batch_size: int
    image_size: int
    samples: int | None
    """None if the data is streamed, as it is too large to index first."""
    sample_bytes: int
    reader_calls: list[list[Any]] = field(default_factory=list)
    """The positional arguments of each call of Headrace's reader."""
    reader_options: dict[str, Any] = field(default_factory=dict)
    is_remote: bool = False
    subset: list[int] | None = None
    listing: dict[str, list[object]] = field(default_factory=dict)
    """For a folder of images: the columns, with paths in place of the images."""
    is_check: bool = False
    """Asks for the samples in stored order, and for whole images, so that loaders can be compared one by one."""

    @property
    def buffer(self) -> int:
        """The samples in the shuffle buffer of a loader that reads files from start to end."""
        return max(1, min(self.samples or _BUFFER_SAMPLES, _BUFFER_SAMPLES, _BUFFER_BYTES // max(1, self.sample_bytes)))

    @property
    def is_tiny(self) -> bool:
        return self.samples is not None and self.samples < 2048
