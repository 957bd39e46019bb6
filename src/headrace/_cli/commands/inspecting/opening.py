"""Opens as much of one split as is cheap to look at."""

from collections.abc import Iterator
from contextlib import closing, suppress
from typing import Any

import headrace as hr
from headrace._api.dataset import plan_of
from headrace._api.formats import overview
from headrace._api.formats.format import Keywords
from headrace._api.formats.found import Found
from headrace._api.formats.overview import Overview, needs_long_scan, overview_of_all, size_of
from headrace._preview.samples import first_samples
from headrace._sources.sampling import spread

_SHARDS = 8
_STREAMED_RECORDS, _STREAMED_BYTES = 256, 32 * 10**6


def opened(found: Found) -> Overview:
    if found.format.overview:
        return found.format.overview(found)
    classes = found.format.counted_classes(found) if found.format.counted_classes else None
    data = _some_shards(found) if needs_long_scan(found) else overview_of_all(found, *_read(found))
    if classes is None:
        return data
    records = sum(classes.counts.values())
    return data._replace(records=records, estimated="", classes=classes.names, class_counts=classes.counts)


def _read(found: Found, **keywords: Any) -> tuple[hr.Dataset, Keywords]:
    """Records that cannot be parsed are read as bytes. Also returns the keywords that the reader turned out to need."""
    try:
        return found.read(**keywords)
    except ValueError as error:
        raw = found.format.raw_keywords(error) if found.format.raw_keywords else None
        if raw is None:
            raise
        return found.read(**keywords, **raw)[0], raw


def _some_shards(found: Found) -> Overview:
    files, size = found.files, size_of(found.files)
    count = min(_SHARDS, overview.SCANNED_BYTES // max(file.size for file in files))
    chosen = [files[number] for number in spread(len(files), count)] if count else []
    if not size_of(chosen):
        if found.format.of_files.can_stream:
            return _starts_of_shards(found)
        chosen = [next(file for file in files if file.size)]
    dataset, keywords = _read(found.of_files(chosen))
    records = round(len(dataset) * size / size_of(chosen))
    part = f"{len(chosen)} of {len(files):,} files"
    return Overview(dataset, records, len(files), size, keywords, dataset.classes, estimated="records", part=part)


def _starts_of_shards(found: Found) -> Overview:
    files = found.files
    streams = [_read(found.of_files([files[number]]), stream=True) for number in spread(len(files), _SHARDS)]
    samples = [sample for stream, _ in streams for sample in _start_of(stream, _STREAMED_BYTES // len(streams))]
    common = [name for name in samples[0] if all(name in sample for sample in samples)] if samples else []
    dataset = hr.from_sequence([{name: sample[name] for name in common} for sample in samples], common)
    part = f"the start of {len(streams)} of {len(files):,} files" if len(files) > 1 else "the start of the file"
    first_stream, keywords = streams[0]
    return Overview(dataset, None, len(files), size_of(files), keywords, first_stream.classes, part=part)


def _start_of(stream: hr.Dataset, most_bytes: int) -> Iterator[dict[str, Any]]:
    with closing(first_samples(plan_of(stream), _STREAMED_RECORDS, 0, 0)) as samples, suppress(hr.RecordError):
        for sample in samples:
            yield sample
            most_bytes -= sum(map(_bytes_in, sample.values()))
            if most_bytes < 0:
                return


def _bytes_in(value: Any) -> int:
    return len(value) if isinstance(value, bytes | str) else getattr(value, "nbytes", 0)
