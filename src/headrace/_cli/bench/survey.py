"""Looks at the user's data, and settles what work to do on how much of it."""

from bisect import bisect_right
from dataclasses import replace
from itertools import accumulate, islice
from typing import Any, NamedTuple

import numpy as np

import headrace as hr
from headrace._api.formats.format import Format
from headrace._api.formats.found import Found
from headrace._api.formats.registry import format_called
from headrace._cli.bench.loaders.ours import opened
from headrace._cli.bench.work import CHECKED_SAMPLES, Work
from headrace._cli.commands.refused import without_refused_columns
from headrace._core.progress import Progress
from headrace._core.schema import Feature, feature_of, is_fixed, is_numeric, is_ragged
from headrace._preview.encoded import is_image
from headrace._sources.sampling import spread
from headrace._sources.tar.columns import KEY
from headrace._storage import urls
from headrace._storage.file import File

_MOST_IMAGES = 200_000


class Wishes(NamedTuple):
    split: str | None = None
    columns: list[str] | None = None
    batch_size: int = 64
    image_size: int = 224
    max_bytes: int = 2 * 10**9


def survey(found: Found, wishes: Wishes) -> tuple[Work, str]:
    """Also says which part of the data that is, unless it is all."""
    found, remarks = _chosen(found, wishes.split)
    format = found.format
    if format.is_sharded:
        files = _first_files(found.files, wishes.max_bytes)
        if len(files) < len(found.files):
            remarks.append(f"the first {len(files):,} of {len(found.files):,} files")
        found = found.of_files(files)

    options = {**found.without_metadata().keywords(), "storage_options": found.options}  # No peer reads metadata.
    is_streamed = format.can_stream and found.files[0].size > wishes.max_bytes
    if is_streamed:
        options["stream"] = True
    if format.trial_keywords:
        keywords, remark = format.trial_keywords(found)
        options.update(keywords)
        remarks.append(remark)
    work = Work(
        format.name,
        paths=[file.path for file in found.files] or found.paths,
        columns={},
        images=(),
        batch_size=wishes.batch_size,
        image_size=wishes.image_size,
        samples=None,
        sample_bytes=0,
        reader_calls=found.calls(),
        reader_options=options,
        is_remote=urls.is_url(found.paths[0]),
    )

    dataset = opened(work)
    dataset = dataset.select_columns(wishes.columns) if wishes.columns else without_refused_columns(dataset)
    if not (head := list(islice(dataset, CHECKED_SAMPLES))):
        raise ValueError(f"{urls.shown(found.paths[0])} holds no samples.")
    columns, images = _columns(dataset, head, format, are_chosen=bool(wishes.columns))
    sample_bytes = sum(_size(value) for sample in head for value in sample.values()) // len(head)
    samples = None if is_streamed else len(dataset)
    work = replace(work, columns=columns, images=images, samples=samples, sample_bytes=sample_bytes)
    if format.images_are_files:
        work = _listed(work, wishes.max_bytes)
        if work.subset is not None:
            remarks.append(f"spread over all {samples:,}")
    return work, "; ".join(remarks)


def _first_files(files: list[File], max_bytes: int) -> list[File]:
    """As many as fit, and at least one."""
    ends = list(accumulate(file.size for file in files))
    return files[: max(1, bisect_right(ends, max_bytes))]


def warm_page_cache(work: Work, max_bytes: int) -> None:
    """Or the first loader would wait for the disk on behalf of the others."""
    paths = work.paths if format_called(work.format).is_sharded else map(str, work.listing.get("image", ()))
    if work.is_remote:
        return
    with Progress("Reading the files", None) as progress:
        for path in paths:
            with open(path, "rb", buffering=0) as file:
                while max_bytes > 0 and (piece := file.read(2**22)):
                    max_bytes -= len(piece)
                    progress.advance(len(piece))


def _chosen(found: Found, split: str | None) -> tuple[Found, list[str]]:
    if split is None and "train" in found.splits:
        split = "train"
    found = found.part(split)
    if found.format.stored_as and not found.format.has_opaque_files:  # Every loader reads the plain files.
        if not found.files:
            raise ValueError(f"--split takes the name of a whole split that has data here, and not {split!r}.")
        found = found.of_files(found.files)
    return found, [] if split is None else [f"split {split}"]


def _all_can_batch(name: str, feature: Feature, format: Format) -> bool:
    if name == KEY or (format.is_readers_column and format.is_readers_column(name)):
        return False
    if is_numeric(feature):
        return is_fixed(feature) or is_ragged(feature)
    return feature.shape == () or (feature.dtype == "object" and format.others_decode_objects)


def _columns(
    dataset: hr.Dataset, head: list[dict[str, Any]], format: Format, are_chosen: bool
) -> tuple[dict[str, Feature], tuple[str, ...]]:
    """By default an image with its labels, or else every column that all loaders can batch."""
    columns, images = {}, []
    for name, feature in dataset.schema.items():
        values = [sample.get(name) for sample in head]
        if feature.dtype is None and len(kinds := set(map(feature_of, values))) == 1:
            feature = kinds.pop()
        is_everywhere = all(value is not None for value in values)
        if are_chosen or (is_everywhere and _all_can_batch(name, feature, format)):
            columns[name] = feature
            is_image_file = format.images_are_files and name == "image"
            if is_image_file or (feature.shape == () and all(map(is_image, values))):
                images.append(name)
    if images and not are_chosen:
        images = [max(images, key=lambda name: sum(len(sample[name]) for sample in head))]
        columns = {name: f for name, f in columns.items() if name in images or (is_numeric(f) and f.shape == ())}
    if not columns:
        raise ValueError(f"No column holds numbers, text or bytes. Pick from {list(dataset.schema)} with --columns.")
    return columns, tuple(images)


def _size(value: Any) -> int:
    return len(value) if isinstance(value, bytes | str) else getattr(value, "nbytes", 8)


def _listed(work: Work, max_bytes: int) -> Work:
    """Peers get Headrace's list of files and labels, so that all read the same."""
    assert work.samples
    most = max(1, min(_MOST_IMAGES, max_bytes // max(1, work.sample_bytes)))
    if most < work.samples:
        subset = np.asarray(spread(work.samples, most)).tolist()
        work = replace(work, subset=subset, samples=len(subset))
    sources = {name: "path" if name == "image" else name for name in work.columns}
    table = opened(work).select_columns(sorted(set(sources.values())))
    batch = next(iter(table.batch(len(table))))
    return replace(work, listing={name: np.asarray(batch[of]).tolist() for name, of in sources.items()})
