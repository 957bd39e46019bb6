"""Opens as much of one split as is cheap to look at."""

from collections.abc import Iterator
from contextlib import closing, suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import headrace as hr
from headrace._api.dataset import plan_of
from headrace._cli.commands.detection import Found, token_dtype
from headrace._cli.commands.index import INDEXERS
from headrace._preview.samples import first_samples
from headrace._sources.indexing import Indexes
from headrace._sources.meta_dataset.folder import MetaDatasetFolder
from headrace._sources.sampling import spread
from headrace._sources.tar.columns import with_formats_merged
from headrace._sources.tfrecord.examples import NOT_AN_EXAMPLE
from headrace._sources.tfrecord.tfds import TfdsFolder
from headrace._sources.tokens.layout import index_path, layouts_of
from headrace._storage.file import File

SCANNED_BYTES = 256 * 10**6
"""The most that is read to find or to count records."""
_SHARDS = 8
_STREAMED_RECORDS, _STREAMED_BYTES = 256, 32 * 10**6
_SIZED_IMAGES = 1000
_WINDOW = 1024


class Opened(NamedTuple):
    dataset: hr.Dataset
    """All records, or some of them."""
    records: int | None
    files: int
    size: int
    keywords: dict[str, Any]
    """What the reader needs beyond `Found.arguments`."""
    classes: list[str] | None = None
    class_counts: dict[int, int] | None = None
    """Where metadata has them."""
    estimated: str = ""
    """`"records"` or `"size"`, if that is an estimate."""
    part: str = ""
    """What `dataset` covers, unless that is everything."""
    tokens: str = ""


def opened(found: Found) -> Opened:
    if found.format == "tokens":
        return _tokens(found)
    if found.format == "images":
        return _images(found)
    if found.format == "tfds":
        return _tfds(found)
    if found.format == "meta_dataset":
        return _meta_dataset(found)
    return _shards(found)


def _size(files: list[File]) -> int:
    return sum(file.size for file in files)


def _whole(found: Found, dataset: hr.Dataset, keywords: dict[str, Any]) -> Opened:
    return Opened(dataset, len(dataset), len(found.files), _size(found.files), keywords, dataset.classes)


def _needs_long_scan(found: Found) -> bool:
    if found.format not in INDEXERS or _size(found.files) <= SCANNED_BYTES:
        return False
    known = Indexes(found.files, found.storage, INDEXERS[found.format]).shards
    return _size([file for file, shard in zip(found.files, known, strict=True) if not shard]) > SCANNED_BYTES


def _read(found: Found, **options: Any) -> tuple[hr.Dataset, dict[str, Any]]:
    reader = partial(getattr(hr, f"read_{found.format}"), storage_options=found.options, **found.keywords())
    try:
        if found.format == "tar":
            return with_formats_merged(lambda **columns: (reader(*found.arguments(), **options, **columns), columns))
        return reader(*found.arguments(), **options) if options else found.dataset(), {}
    except ValueError as error:
        if found.format != "tfrecord" or NOT_AN_EXAMPLE not in str(error):
            raise
        return reader(*found.arguments(), features="raw", **options), {"features": "raw"}


def _shards(found: Found) -> Opened:
    if not _needs_long_scan(found):
        return _whole(found, *_read(found))
    files, size = found.files, _size(found.files)
    count = min(_SHARDS, SCANNED_BYTES // max(file.size for file in files))
    if count and _size(chosen := [files[number] for number in spread(len(files), count)]):
        dataset, keywords = _read(found.of_files(chosen))
        records, part = round(len(dataset) * size / _size(chosen)), f"{len(chosen)} of {len(files):,} files"
        return Opened(dataset, records, len(files), size, keywords, dataset.classes, estimated="records", part=part)

    streams = [_read(found.of_files([files[number]]), stream=True) for number in spread(len(files), _SHARDS)]
    samples = [sample for stream, _ in streams for sample in _start_of(stream, _STREAMED_BYTES // len(streams))]
    common = [name for name in (samples[0] if samples else ()) if all(name in sample for sample in samples)]
    dataset = hr.from_sequence([{name: sample[name] for name in common} for sample in samples], common)
    part = f"the start of {len(streams)} of {len(files):,} files" if len(files) > 1 else "the start of the file"
    return Opened(dataset, None, len(files), size, streams[0][1], streams[0][0].classes, part=part)


def _start_of(stream: hr.Dataset, most_bytes: int) -> Iterator[dict[str, Any]]:
    with closing(first_samples(plan_of(stream), _STREAMED_RECORDS, 0, 0)) as samples, suppress(hr.RecordError):
        for sample in samples:
            yield sample
            most_bytes -= sum(
                len(v) if isinstance(v, bytes | str) else getattr(v, "nbytes", 0) for v in sample.values()
            )
            if most_bytes < 0:
                return


def _tfds(found: Found) -> Opened:
    """Its metadata has the counts, but a shard is scanned when it is first read."""
    whole = _whole(found, found.dataset(), {})
    folder, name = TfdsFolder(found.paths[0], found.storage), str(found.split)
    files = found.files
    if name not in folder.splits:  # A slice takes its share of the files of its splits.
        sources = dict.fromkeys(part.source for part in folder.parts(name, False))
        files = [file for source in sources for file in source.shards]
        size = _size(files) * len(whole.dataset) // max(1, sum(source.length for source in sources))
        whole = whole._replace(files=len(files), size=size, estimated="size")
    if not _needs_long_scan(found._replace(files=files)):
        return whole
    lengths = folder.splits.get(name, {}).get("shardLengths") or [_STREAMED_RECORDS]
    return whole._replace(dataset=whole.dataset.take(int(lengths[0])), part="the first file")


def _meta_dataset(found: Found) -> Opened:
    folder = MetaDatasetFolder(found.paths[0], found.storage)
    labels, classes = folder.labels(str(found.split)), folder.spec.classes
    counts = {label: classes.counts[label] for label in labels}
    folder.files(labels)  # It names any that is lost.
    shards = _shards(found._replace(format="tfrecord", split=None)) if _needs_long_scan(found) else None
    whole = shards or _whole(found, found.dataset(), {})
    return whole._replace(records=sum(counts.values()), estimated="", classes=classes.names, class_counts=counts)


def _images(found: Found) -> Opened:
    dataset = found.dataset()
    ids = spread(len(dataset), _SIZED_IMAGES)
    paths = dataset.select_columns("path").subset(ids).batch(len(ids))[0]["path"]
    size = _size(list(filter(None, map(found.storage.optional, paths)))) * len(dataset) // len(ids)
    estimated = "size" if len(ids) < len(dataset) else ""
    return Opened(dataset, len(dataset), len(dataset), size, {}, dataset.classes, estimated=estimated)


def _tokens(found: Found) -> Opened:
    dtype = token_dtype(found.files[0], found.storage)
    layouts = layouts_of(found.files, np.dtype(dtype) if dtype else None, found.storage)
    length = max(1, min(_WINDOW, max(layout.row_tokens for layout in layouts) - 1))
    keywords = {"length": length, **({"dtype": dtype} if dtype else {})}
    dataset = _read(found, **keywords)[0]
    dtypes = " and ".join(dict.fromkeys(layout.dtype.name for layout in layouts))
    has_index = (index := index_path(found.files[0])) and found.storage.optional(index)
    is_guess = not (has_index or layouts[0].start)
    tokens = f"{sum(layout.rows * layout.row_tokens for layout in layouts):,} of {dtypes}"
    return _whole(found, dataset, keywords)._replace(tokens=tokens + ", a type that no header confirms" * is_guess)
