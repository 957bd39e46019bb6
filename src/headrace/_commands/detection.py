"""Works out what kind of data a path holds."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import headrace as hr
from headrace._sources.beton import is_beton
from headrace._sources.image_folder import IMAGE_SUFFIXES
from headrace._sources.indexing import find_shards
from headrace._sources.tar import index as tar
from headrace._sources.tfrecord import index as tfrecord
from headrace._sources.tfrecord.tfds import TfdsFolder
from headrace._sources.tokens.source import SUFFIXES as TOKEN_SUFFIXES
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
# More than this are shard numbers, as in `.tfrecord-00001-of-00016`.
_FEW_SUFFIXES = 8
_SUFFIXES = {".tfrecord": "tfrecord", ".tfrecords": "tfrecord", ".tar": "tar", ".tgz": "tar", ".parquet": "parquet"}
_JSONL_NAME = re.compile(r"\.(jsonl?|ndjson)(\.\w+)?$", re.IGNORECASE)
_JSONL_START = re.compile(rb'(\xef\xbb\xbf)?\s*{\s*"')


class Found(NamedTuple):
    format: str
    paths: list[str]
    files: list[File]
    """The shards, unless it is a folder of images."""
    storage: Storage
    options: StorageOptions

    def dataset(self, split: str | None = None) -> hr.Dataset:
        given = self.paths[0] if len(self.paths) == 1 else self.paths
        if self.format == "tfds":
            if split is None:
                raise ValueError(f"{urls.shown(self.paths[0])} is a TFDS folder. Name one of its splits with --split.")
            return hr.read_tfds(self.paths[0], split, storage_options=self.options)
        if split is not None:
            raise ValueError(f"--split is for TFDS folders, and this is {self.format}.")
        if self.format == "images":
            return hr.read_images(self.paths[0], storage_options=self.options)
        if self.format == "beton":
            return hr.concat([hr.read_beton(file.path, storage_options=self.options) for file in self.files])
        return getattr(hr, f"read_{self.format}")(given, storage_options=self.options)


def detect(paths: list[str], options: StorageOptions) -> Found:
    storage, first = Storage(options), located(paths[0]).rstrip("/")
    may_be_folder = len(paths) == 1 and (urls.is_url(first) or os.path.isdir(first)) and not {"*", "{"} & set(first)
    try:
        files = find_shards(first if len(paths) == 1 else paths, storage)[0]
    except FileNotFoundError:
        if not may_be_folder:
            raise
        files = []
    # Reading the start of each of a million images would take long, and a few may lie beside shards.
    others = [file for file in files if not file.name.lower().endswith(IMAGE_SUFFIXES)]
    by_suffix = {os.path.splitext(file.name)[1]: file for file in others}
    formats = (
        {format: file for file in by_suffix.values() if (format := _format_of(file))}
        if len(by_suffix) <= _FEW_SUFFIXES
        else {}
    )
    if len(formats) > 1:
        names = " and ".join(file.name for file in formats.values())
        raise ValueError(f"{names} are of different formats. Pick one with a glob, such as '*.tar'.")
    format = next(iter(formats), None) or next(filter(None, map(_format_of, others)), None)
    if may_be_folder and format in (None, "tfrecord") and (shards := _tfds_shards(first, storage)):
        return Found("tfds", paths, shards, storage, options)
    if format:
        return Found(format, paths if len(others) == len(files) else [f.path for f in others], others, storage, options)
    if may_be_folder and (
        len(others) < len(files) or any(is_folder for _, is_folder in storage.tree(first).entries(""))
    ):
        return Found("images", paths, [], storage, options)
    # Last, as JSON Lines often lie beside shards or images to describe them.
    if any(map(_is_jsonl, by_suffix.values())):
        return Found("jsonl", paths, files, storage, options)
    may_be_tokens = any(file.name.lower().endswith(TOKEN_SUFFIXES) for file in files)
    raise ValueError(
        f"{files[0] if files else urls.shown(first)} is not TFRecord, tar, Parquet or .beton, nor JSON Lines or a "
        f"folder of images.{' The commands take no token files, which read_tokens reads as they are.' * may_be_tokens}"
    )


def _tfds_shards(folder: str, storage: Storage) -> list[File]:
    try:
        prepared = TfdsFolder(folder, storage)
    except FileNotFoundError:
        return []
    return storage.files([path for split in prepared.splits for path in prepared.shard_paths(split)])


def _format_of(file: File) -> str | None:
    """By its content, or if that is damaged, by its name."""
    by_content = (format for head in _heads(file) for format, matches in _FORMATS.items() if matches(head))
    return next(by_content, _SUFFIXES.get(os.path.splitext(file.name.removesuffix(".gz"))[1].lower()))


def _is_jsonl(file: File) -> bool:
    return bool(_JSONL_NAME.search(file.name) or _JSONL_START.match(_heads(file)[-1]))


def _heads(file: File) -> list[bytes]:
    heads = [head_of(file)]
    with suppress(DamagedStream):
        heads += [inflated_head_of(file)] if looks_compressed(heads[0]) else []
    return heads
