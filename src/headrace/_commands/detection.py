"""Works out what kind of data a path holds, and which splits it has."""

import os
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

import headrace as hr
from headrace._commands.formats import is_idx, is_jsonl, shard_format
from headrace._commands.splits import idx_columns, in_order, split_files, split_folders
from headrace._sources.image_folder import IMAGE_SUFFIXES
from headrace._sources.indexing import find_shards
from headrace._sources.meta_dataset.folder import SPEC, MetaDatasetFolder
from headrace._sources.meta_dataset.spec import split_named
from headrace._sources.tfrecord.tfds import TfdsFolder
from headrace._sources.tokens.layout import LooksWider, layouts_of
from headrace._sources.tokens.source import SUFFIXES as TOKEN_SUFFIXES
from headrace._storage import urls
from headrace._storage.file import File
from headrace._storage.finding import Storage, StorageOptions, located

# More than this are shard numbers, as in `.tfrecord-00001-of-00016`.
_FEW_SUFFIXES = 8
_TRIED_AS_IDX = 64


class Found(NamedTuple):
    format: str
    """What follows `read_` in the name of its reader."""
    paths: list[str]
    files: list[File]
    """The shards, unless it is a folder of images."""
    storage: Storage
    options: StorageOptions
    splits: Mapping[str, "Found"] = MappingProxyType({})
    needs_split: bool = False
    """Whether no one call reads all of its splits."""
    split: str | None = None
    """The reader's argument, in a format that has splits of its own."""

    def part(self, split: str | None) -> "Found":
        """The data of one split, or all of it."""
        where, names = urls.shown(self.paths[0]), ", ".join(self.splits)
        if split is None:
            if self.needs_split and len(self.splits) != 1:
                raise ValueError(f"{where} has the splits {names or '(none)'}. Name one of them with --split.")
            return next(iter(self.splits.values())) if self.needs_split else self
        if not self.splits:
            raise ValueError(f"--split was given, but {where} has no splits.")
        split = split_named(split) if self.format == "meta_dataset" and split not in self.splits else split
        if split in self.splits:
            return self.splits[split]
        if self.format == "tfds":  # Such as train[:10%], which its reader checks.
            return self._replace(files=[], splits={}, needs_split=False, split=split)
        raise ValueError(f"{where} has no split {split!r}, but only {names}.")

    def parts(self) -> list["Found"]:
        """All of the data, in pieces that one call reads."""
        return [part for split in self.splits.values() for part in split.parts()] if self.needs_split else [self]

    def arguments(self) -> list[Any]:
        """Of its reader."""
        if self.format == "idx":
            (columns,) = idx_columns(self.files).values()
            return [{name: file.path for name, file in columns.items()}]
        return [self.paths[0] if len(self.paths) == 1 else self.paths, *[self.split] * (self.split is not None)]

    def dataset(self, split: str | None = None) -> hr.Dataset:
        self.refuse_tokens()
        if (part := self.part(split)) is not self:
            return part.dataset()
        if self.format == "beton":
            return hr.concat([hr.read_beton(file.path, storage_options=self.options) for file in self.files])
        return getattr(hr, f"read_{self.format}")(*self.arguments(), storage_options=self.options)

    def without_its_splits(self) -> "Found":
        """What `convert` takes if no split is named: class files are TFRecords, and any subfolders are classes."""
        are_subfolders = self.format == "images" and self.needs_split
        if not (are_subfolders or (self.format == "meta_dataset" and not self.paths[0].endswith(SPEC))):
            return self
        return Found("images" if are_subfolders else "tfrecord", self.paths, self.files, self.storage, self.options)

    def refuse_tokens(self) -> None:
        if self.format == "tokens":
            raise ValueError("This command takes no token files, which hr.read_tokens reads as they are.")

    def of_files(self, files: list[File]) -> "Found":
        return Found(self.format, [file.path for file in files], files, self.storage, self.options)


def detect(paths: list[str], options: StorageOptions) -> Found:
    return _detect(paths, Storage(options), options)


def _detect(paths: list[str], storage: Storage, options: StorageOptions) -> Found:
    first = located(paths[0]).rstrip("/")
    may_be_folder = len(paths) == 1 and (not {"*", "{"} & set(first) if urls.is_url(first) else os.path.isdir(first))
    base = Found("images", paths, [], storage, options)
    if urls.name_of(first) == SPEC or (may_be_folder and storage.optional(urls.inside(first, SPEC))):
        return _meta_dataset(base)
    try:
        files = find_shards(first if len(paths) == 1 else paths, storage)[0]
    except FileNotFoundError:
        if not may_be_folder:
            raise
        files = []
    may_be_folder = may_be_folder and [file.path for file in files] != [first]
    # Reading the start of each of a million images would take long, and a few may lie beside shards.
    others = [file for file in files if not file.name.lower().endswith(IMAGE_SUFFIXES)]
    by_suffix = list({os.path.splitext(file.name)[1]: file for file in others}.values())

    def shards(format: str, chosen: list[File]) -> Found:
        found = Found(
            format, paths if len(chosen) == len(files) else [f.path for f in chosen], chosen, storage, options
        )
        groups = split_files(chosen) if may_be_folder else {}
        return found._replace(splits={name: found.of_files(group) for name, group in groups.items()})

    format = _only_format(by_suffix) or next(filter(None, map(shard_format, others)), None)
    if may_be_folder and format in (None, "tfrecord") and (prepared := _tfds(base)):
        return prepared
    if format == "beton":  # Each file is a data set of its own, so what lies beside it is no damaged shard.
        return shards(format, [file for file in others if ".beton" in file.name or shard_format(file)])
    if format:
        return shards(format, others)
    if arrays := list(filter(is_idx, others[:_TRIED_AS_IDX])):
        return _idx(base._replace(format="idx", files=arrays))

    subfolders = [name for name, is_folder in storage.tree(first).entries("") if is_folder] if may_be_folder else []
    if names := split_folders(subfolders):
        return _of_split_folders(base, names)
    if subfolders and storage.optional(urls.inside(urls.inside(first, min(subfolders)), SPEC)):
        raise ValueError(f"{urls.shown(first)} holds data sets of Meta-Dataset. Name one, such as {min(subfolders)}.")
    tokens = [file for file in files if file.name.lower().endswith(TOKEN_SUFFIXES)]
    if may_be_folder and (len(others) < len(files) or subfolders) and not (split_files(tokens) and others == files):
        return base
    # Last, as JSON Lines and arrays often lie beside shards or images to describe them.
    doubt = ""
    if tokens:
        try:
            token_dtype(tokens[0], storage)
            return shards("tokens", tokens)
        except ValueError as error:
            doubt = f" Nor does it pass for tokens: {error}"
    if any(map(is_jsonl, by_suffix)):
        return shards("jsonl", files)
    raise ValueError(
        f"{files[0] if files else urls.shown(first)} is not TFRecord, tar, Parquet or .beton, nor JSON Lines, IDX or a "
        f"folder of images.{doubt}"
    )


def token_dtype(file: File, storage: Storage) -> str | None:
    """The `dtype=` that the file seems to need, if any. Raises ValueError if it holds no tokens."""
    try:
        layouts_of([file], None, storage)
    except LooksWider:
        return "uint32"
    return None


def _only_format(files: list[File]) -> str | None:
    tried = files if len(files) <= _FEW_SUFFIXES else []
    formats = {format: file for file in tried if (format := shard_format(file))}
    if len(formats) > 1:
        names = " and ".join(file.name for file in formats.values())
        raise ValueError(f"{names} are of different formats. Pick one with a glob, such as '*.tar'.")
    return next(iter(formats), None)


def _divided(whole: Found, splits: Mapping[str, Found]) -> Found:
    files = [file for part in splits.values() for file in part.files]
    return whole._replace(files=files, splits=splits, needs_split=True)


def _tfds(base: Found) -> Found | None:
    try:
        prepared = TfdsFolder(base.paths[0], base.storage)
    except FileNotFoundError:
        return None
    whole = base._replace(format="tfds")
    files = {name: base.storage.files(prepared.shard_paths(name)) for name in prepared.splits}
    splits = {name: whole._replace(files=files[name], split=name) for name in in_order(files)}
    return _divided(whole, splits) if any(files.values()) else None


def _meta_dataset(base: Found) -> Found:
    """A lost file is left for the reader to name, so that it hides neither the other splits nor other damage."""
    folder, whole = MetaDatasetFolder(base.paths[0], base.storage), base._replace(format="meta_dataset")
    splits = {
        name: whole._replace(files=list(filter(None, map(base.storage.optional, folder.paths(labels)))), split=name)
        for name, labels in folder.filled_splits().items()
    }
    return _divided(whole, splits)


def _idx(whole: Found) -> Found:
    splits = {name: whole.of_files(list(columns.values())) for name, columns in idx_columns(whole.files).items()}
    return _divided(whole, splits) if len(splits) > 1 else whole


def _of_split_folders(base: Found, names: list[str]) -> Found:
    splits = {name: base._replace(paths=[urls.inside(base.paths[0], name)]) for name in names}
    for name, part in splits.items():
        # An empty one is left for the reader to name, so that it does not hide the others.
        if urls.is_url(part.paths[0]) or base.storage.tree(located(part.paths[0])).entries(""):
            splits[name] = _detect(part.paths, base.storage, base.options)
    return _divided(base._replace(format=splits[names[0]].format), splits)
