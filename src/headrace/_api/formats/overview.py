"""As much of one split as is cheap to look at, with the size of the whole."""

from collections.abc import Sequence
from typing import NamedTuple

from headrace._api.dataset import Dataset
from headrace._api.formats.format import Keywords
from headrace._api.formats.found import Found
from headrace._sources.indexing import Indexes
from headrace._storage.file import File

SCANNED_BYTES = 256 * 10**6
"""The most that is read to find or to count records."""


class Overview(NamedTuple):
    dataset: Dataset
    """All records, or some of them."""
    records: int | None
    files: int
    size: int
    keywords: Keywords
    """What the reader needs beyond `Found.keywords`."""
    classes: list[str] | None = None
    class_counts: dict[int, int] | None = None
    """Where metadata has them."""
    estimated: str = ""
    """`"records"` or `"size"`, if that is an estimate."""
    part: str = ""
    """What `dataset` covers, unless that is everything."""
    tokens: str = ""
    columns: list[str] | None = None
    """Those that can be read, unless all can."""


def size_of(files: Sequence[File]) -> int:
    return sum(file.size for file in files)


def overview_of_all(found: Found, dataset: Dataset, keywords: Keywords) -> Overview:
    return Overview(dataset, len(dataset), len(found.files), size_of(found.files), keywords, dataset.classes)


def needs_long_scan(found: Found) -> bool:
    indexer = found.format.of_files.indexer
    if indexer is None or size_of(found.files) <= SCANNED_BYTES:
        return False
    known = Indexes(found.files, found.storage, indexer).shards
    unindexed = [file for file, shard in zip(found.files, known, strict=True) if not shard]
    return size_of(unindexed) > SCANNED_BYTES
