"""Works out what kind of data a path holds."""

import os
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import headrace as hr
from headrace._sources import sidecar
from headrace._sources.beton import is_beton
from headrace._sources.image_folder import IMAGE_SUFFIXES
from headrace._sources.indexing import sidecar_in
from headrace._sources.tar import index as tar
from headrace._sources.tfrecord import index as tfrecord
from headrace._sources.tfrecord.tfds import INFO
from headrace._storage import urls
from headrace._storage.compression import DamagedStream, looks_compressed
from headrace._storage.file import File
from headrace._storage.finding import Storage, StorageOptions, located
from headrace._storage.sequential import head_of, inflated_head_of

_FORMATS: dict[str, Callable[[bytes], bool]] = {
    "tfrecord": tfrecord.is_header,
    "tar": tar.is_header,
    "parquet": lambda head: head.startswith(b"PAR1"),
    "beton": is_beton,
}
_SUFFIXES = {".tfrecord": "tfrecord", ".tfrecords": "tfrecord", ".tar": "tar", ".tgz": "tar", ".parquet": "parquet"}


class Found(NamedTuple):
    format: str
    paths: list[str]
    files: list[File]
    """The shards, unless it is a folder of images or of TFDS."""
    storage: Storage
    options: StorageOptions

    def dataset(self, split: str | None = None) -> hr.Dataset:
        given = self.paths[0] if len(self.paths) == 1 else self.paths
        if self.format == "tfds":
            if split is None:
                raise ValueError(f"{urls.shown(self.paths[0])} is a TFDS folder. Name one of its splits with --split.")
            return hr.read_tfds(self.paths[0], split, storage_options=self.options)
        if self.format == "images":
            return hr.read_images(self.paths[0], storage_options=self.options)
        if self.format == "beton":
            return hr.concat([hr.read_beton(file.path, storage_options=self.options) for file in self.files])
        return getattr(hr, f"read_{self.format}")(given, storage_options=self.options)


def detect(paths: list[str], options: StorageOptions) -> Found:
    storage, first = Storage(options), located(paths[0]).rstrip("/")
    may_be_folder = len(paths) == 1 and (urls.is_url(first) or os.path.isdir(first)) and not {"*", "{"} & set(first)
    if may_be_folder and storage.optional(urls.inside(first, INFO)):
        return Found("tfds", paths, [], storage, options)
    try:
        files = storage.shards(paths)
    except (FileNotFoundError, ValueError):
        if not may_be_folder:
            raise
        if not (found := sidecar_in(first, storage)):
            return Found("images", paths, [], storage, options)
        files = storage.files([urls.inside(first, name) for name in found[1].shards])
        return Found(found[1].format, paths, files, storage, options)
    if may_be_folder and any(file.name.lower().endswith(IMAGE_SUFFIXES) for file in files):
        return Found("images", paths, [], storage, options)
    if format := next(filter(None, map(_format_of, files)), None):
        return Found(format, paths, files, storage, options)
    if may_be_folder and any(is_folder for _, is_folder in storage.tree(first).entries("")):
        return Found("images", paths, [], storage, options)
    raise ValueError(f"{files[0]} is not TFRecord, tar, Parquet or .beton, and has no {sidecar.NAME} beside it.")


def _format_of(file: File) -> str | None:
    """By its content, or if that is damaged, by its name."""
    heads = [head_of(file)]
    with suppress(DamagedStream):
        heads += [inflated_head_of(file)] if looks_compressed(heads[0]) else []
    by_content = (format for head in heads for format, matches in _FORMATS.items() if matches(head))
    return next(by_content, _SUFFIXES.get(os.path.splitext(file.name.removesuffix(".gz"))[1].lower()))
