"""Looks at the user's data, and settles what work to do on how much of it."""

import os
from bisect import bisect_right
from dataclasses import replace
from itertools import accumulate, islice
from typing import Any, NamedTuple

import numpy as np

import headrace as hr
from headrace._cli.bench.loaders.ours import opened
from headrace._cli.bench.work import CHECKED_SAMPLES, Work
from headrace._cli.commands.detection import Found, token_dtype
from headrace._core.progress import Progress
from headrace._core.schema import Feature, feature_of, is_fixed, is_numeric, is_ragged
from headrace._preview.encoded import is_image
from headrace._sources.sampling import spread
from headrace._sources.tfrecord import index as tfrecord
from headrace._storage import urls
from headrace._storage.file import File
from headrace._storage.sequential import head_of

_STREAMABLE = ("tfrecord", "tar", "jsonl")
_SHARDED = (*_STREAMABLE, "parquet", "beton", "tokens")
_TOKENS = 1024
_MOST_IMAGES = 200_000


class Wishes(NamedTuple):
    split: str | None = None
    columns: list[str] | None = None
    batch_size: int = 64
    image_size: int = 224
    max_bytes: int = 2 * 10**9


def survey(found: Found, wishes: Wishes) -> tuple[Work, str]:
    """Also says which part of the data that is, unless it is all."""
    found, parts = _chosen(found, wishes.split)
    files, options = found.files, dict[str, Any](storage_options=found.options)
    if found.format in _SHARDED:
        files = files[: max(1, bisect_right([*accumulate(file.size for file in files)], wishes.max_bytes))]
        parts += [f"the first {len(files):,} of {len(found.files):,} files"] * (len(files) < len(found.files))
    if is_streamed := found.format in _STREAMABLE and files[0].size > wishes.max_bytes:
        options["stream"] = True
    if found.format == "images":
        options.update(found.without_metadata().keywords())  # No peer reads it.
    if found.format == "idx":
        options["mapping"] = found.arguments()[0]
    if found.format == "tokens":
        options.update(length=_TOKENS, dtype=token_dtype(files[0], found.storage))
        parts.append(f"windows of {_TOKENS:,} tokens")
    is_remote = urls.is_url(found.paths[0])
    paths = [file.path if is_remote else os.path.abspath(file.path) for file in files] or found.paths
    compression = _compression(files[0]) if found.format == "tfrecord" else ""
    work = Work(
        found.format, paths, {}, (), wishes.batch_size, wishes.image_size, None, 0, options, is_remote, compression
    )

    dataset = opened(work)
    dataset = dataset.select_columns(wishes.columns) if wishes.columns else dataset
    if not (head := list(islice(dataset, CHECKED_SAMPLES))):
        raise ValueError(f"{urls.shown(found.paths[0])} holds no samples.")
    columns, images = _columns(dataset, head, found.format, are_chosen=bool(wishes.columns))
    sample_bytes = sum(_size(value) for sample in head for value in sample.values()) // len(head)
    samples = None if is_streamed else len(dataset)
    work = replace(work, columns=columns, images=images, samples=samples, sample_bytes=sample_bytes)
    if found.format == "images":
        work = _listed(work, wishes.max_bytes)
        parts += [f"spread over all {samples:,}"] * (work.subset is not None)
    return work, "; ".join(parts)


def warm_page_cache(work: Work, max_bytes: int) -> None:
    """Or the first loader would wait for the disk on behalf of the others."""
    paths = work.paths if work.format in _SHARDED else map(str, work.listing.get("image", ()))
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
    if found.format in ("tfds", "meta_dataset"):  # Every loader reads these as the plain TFRecords that they are.
        if not found.files:
            raise ValueError(f"--split takes the name of a whole split that has data here, and not {split!r}.")
        found = found.of_files(found.files)._replace(format="tfrecord")
    return found, [f"split {split}"] * (split is not None)


def _compression(file: File) -> str:
    head = head_of(file)
    return "" if tfrecord.is_header(head) else "GZIP" if head.startswith(b"\x1f\x8b") else "ZLIB"


def _columns(
    dataset: hr.Dataset, head: list[dict[str, Any]], format: str, are_chosen: bool
) -> tuple[dict[str, Feature], tuple[str, ...]]:
    """By default an image with its labels, or else every column that all loaders can batch."""
    columns = {}
    for name, feature in dataset.schema.items():
        values = [sample.get(name) for sample in head]
        if feature.dtype is None and len(kinds := set(map(feature_of, values))) == 1:
            feature = kinds.pop()
        is_common = (is_fixed(feature) or is_ragged(feature)) if is_numeric(feature) else feature.shape == ()
        is_common = is_common or (format == "tar" and feature.dtype == "object")
        is_ours = name == "__key__" or (format, name) == ("images", "path") or (format == "parquet" and "/" in name)
        if are_chosen or (is_common and not is_ours and all(value is not None for value in values)):
            columns[name] = feature
    images = [
        name
        for name, feature in columns.items()
        if (format, name) == ("images", "image") or (feature.shape == () and all(is_image(s.get(name)) for s in head))
    ]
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
