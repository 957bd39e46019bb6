"""Folders of MDS shards and of LitData's chunks, and ArrayRecord files."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from headrace._api.formats.format import Format
from headrace._api.formats.found import Found
from headrace._api.formats.place import Place
from headrace._api.formats.tfrecord import raw_keywords
from headrace._api.readers.chunked import read_array_record, read_litdata, read_mds
from headrace._sources.array_record.readers import SIGNATURE
from headrace._sources.chunked.folder import INDEX, IndexedFolder
from headrace._sources.chunked.litdata_index import is_litdata, litdata_paths
from headrace._sources.chunked.mds import is_mds, mds_paths, shards_with_wrong_hashes
from headrace._storage import urls

_FIRST_MDS_SHARDS = [f"shard.00000.mds{suffix}" for suffix in ("", ".zstd", ".gz", ".br", ".bz2", ".snappy")]
_FIRST_LITDATA_CHUNKS = ["chunk-0-0.bin", "chunk-0-0.zstd.bin"]


def _by_index(
    place: Place,
    format: Format,
    is_of_format: Callable[[dict[str, Any]], bool],
    paths_of_shards: Callable[[IndexedFolder], list[list[str]]],
    first_shards: list[str],
) -> Found | None:
    """The names that the writer gives its first shard tell the format if the index is damaged."""
    is_index = len(place.paths) == 1 and urls.name_of(place.first) == INDEX
    if not (is_index or place.holds(INDEX)):
        return None
    try:
        folder = IndexedFolder(place.first, place.storage.reading(format.name, None))
    except ValueError:  # Other data may have a file of that name.
        return place.found(format) if any(map(place.holds, first_shards)) else None
    if not is_of_format(folder.index):
        return None
    found = place.found(format)
    with suppress(FileNotFoundError, ValueError):  # The reader says what is wrong.
        found = found._replace(files=folder.shards(paths_of_shards(folder)))
    return found


def _mds_by_layout(place: Place) -> Found | None:
    return _by_index(place, MDS, is_mds, mds_paths, _FIRST_MDS_SHARDS)


def _litdata_by_layout(place: Place) -> Found | None:
    return _by_index(place, LITDATA, is_litdata, litdata_paths, _FIRST_LITDATA_CHUNKS)


def _mds_damage(found: Found) -> Iterator[str]:
    return shards_with_wrong_hashes(IndexedFolder(found.paths[0], found.storage.reading(MDS.name, None)))


MDS = Format(
    "mds", "MDS", read_mds, by_layout=_mds_by_layout, is_sharded=False, joins_splits=False, file_damage=_mds_damage
)

LITDATA = Format(
    "litdata",
    "LitData",
    read_litdata,
    by_layout=_litdata_by_layout,
    is_sharded=False,
    joins_splits=False,
    has_nulls=True,
)

ARRAY_RECORD = Format(
    "array_record",
    "ArrayRecord",
    read_array_record,
    signature=lambda head: head.startswith(SIGNATURE),
    suffixes=(".array_record", ".arrayrecord"),
    raw_keywords=raw_keywords,
)
