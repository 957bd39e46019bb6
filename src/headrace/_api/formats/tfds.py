"""A folder that TensorFlow Datasets prepared."""

from dataclasses import replace

from headrace._api.formats.chunked import ARRAY_RECORD
from headrace._api.formats.format import Format
from headrace._api.formats.found import Found
from headrace._api.formats.overview import Overview, needs_long_scan, overview_of_all, size_of
from headrace._api.formats.parquet import PARQUET
from headrace._api.formats.place import Place
from headrace._api.formats.tfrecord import TFRECORD
from headrace._api.readers.files import read_tfds
from headrace._sources.tfrecord.tfds import TfdsFolder
from headrace._storage.splits import ALL, in_order

_ASSUMED_SHARD_LENGTH = 256


def _by_layout(place: Place) -> Found | None:
    if not place.is_folder or place.signed_format not in (None, TFRECORD, ARRAY_RECORD, PARQUET):
        return None
    try:
        folder = TfdsFolder(place.paths[0], place.storage)
    except FileNotFoundError:
        return None
    files = {name: place.storage.files(folder.shard_paths(name)) for name in folder.splits}
    if not any(files.values()):
        return None
    whole = place.found(_BY_FILE_FORMAT[folder.file_format])
    return whole.with_splits({name: whole._replace(files=files[name], split=name) for name in in_order(files)})


def _select_split(found: Found, split: str) -> Found:
    """Such as `train[:10%]`, which the reader checks."""
    return found._replace(files=found.files if split == ALL else [], splits={}, split=split)


def _overview(found: Found) -> Overview:
    """The metadata has the counts, but a shard is scanned when it is first read."""
    whole = overview_of_all(found, found.dataset(), {})
    folder = TfdsFolder(found.paths[0], found.storage)
    name = str(found.split)
    files = found.files
    if name not in folder.splits:  # A slice takes its share of the files of its splits.
        sources = dict.fromkeys(part.source for part in folder.parts(name, False))
        files = [file for source in sources for file in source.shards]
        records_in_files = sum(source.length for source in sources)
        size = size_of(files) * len(whole.dataset) // max(1, records_in_files)
        whole = whole._replace(files=len(files), size=size, estimated="size")
    if not needs_long_scan(found._replace(files=files)):
        return whole
    lengths = folder.splits.get(name, {}).get("shardLengths") or [_ASSUMED_SHARD_LENGTH]
    return whole._replace(dataset=whole.dataset.take(int(lengths[0])), part="the first file")


TFDS = Format(
    "tfds",
    "TensorFlow Datasets",
    read_tfds,
    by_layout=_by_layout,
    is_sharded=False,
    stored_as=TFRECORD,
    select_split=_select_split,
    overview=_overview,
)

_BY_FILE_FORMAT = {
    "tfrecord": TFDS,
    "array_record": replace(TFDS, stored_as=ARRAY_RECORD),
    "parquet": replace(TFDS, stored_as=PARQUET, has_opaque_files=True, reads_in_blocks=True),
}
