"""Works out what kind of data a path holds, and which splits it has."""

import os
import posixpath
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from itertools import islice
from types import MappingProxyType
from typing import Any, NamedTuple

import headrace as hr
from headrace._cli.commands.formats import is_idx, is_jsonl, shard_format
from headrace._cli.commands.splits import idx_columns, split_files
from headrace._sources.indexing import find_shards
from headrace._sources.meta_dataset.folder import SPEC, MetaDatasetFolder
from headrace._sources.meta_dataset.spec import split_named
from headrace._sources.other_formats import other_format
from headrace._sources.tar.columns import with_formats_merged
from headrace._sources.tfrecord.tfds import TfdsFolder
from headrace._sources.tokens.layout import LooksWider, layouts_of
from headrace._sources.tokens.source import SUFFIXES as TOKEN_SUFFIXES
from headrace._storage import urls
from headrace._storage.file import File
from headrace._storage.finding import Storage, StorageOptions, located, with_braces_expanded
from headrace._storage.listing import NothingFound
from headrace._storage.names import IMAGE_SUFFIXES, format_named, is_companion
from headrace._storage.sequential import head_of
from headrace._storage.splits import ALL, in_order, names_for, split_folders
from headrace._storage.wildcards import matches

# More than this are shard numbers, as in `.tfrecord-00001-of-00016`.
_FEW_SUFFIXES = 8
_TRIED_AS_IDX = 64
_LOOKED_AT_BELOW = 1000
# Their readers take `split=`.
_SHARDED = ("tfrecord", "tar", "parquet", "jsonl", "tokens")


class Found(NamedTuple):
    format: str
    """What follows `read_` in the name of its reader."""
    paths: list[str]
    files: list[File]
    """The shards, unless it is a folder of images."""
    storage: Storage
    options: StorageOptions
    splits: Mapping[str, "Found"] = MappingProxyType({})
    split: str | None = None
    """The reader's argument, in a format that has splits of its own."""
    chosen: str | None = None
    """The reader's `split=`, in a format whose splits are told from names."""
    metadata: bool = True
    """Whether tables beside images are read."""
    exclude: tuple[str, ...] = ()
    """What is left out of a folder of images."""

    def part(self, split: str | None) -> "Found":
        """The data of one split, or with `"all"`, of all together. Without a name, there must be only one."""
        where, names = urls.shown(self.paths[0]), ", ".join(self.splits)
        if split is None:
            if len(self.splits) > 1:
                together = "" if self.format == "idx" else f", or pass --split {ALL}"
                raise ValueError(f"{where} has the splits {names}. Name one of them with --split{together}.")
            return next(iter(self.splits.values()), self)
        if self.format == "meta_dataset" and split != ALL:
            split = split_named(split)
        if len(meant := names_for(split, self.splits)) == 1:
            return self.splits[meant[0]]
        if self.format == "tfds":  # Such as train[:10%], which its reader checks.
            return self._replace(files=self.files if split == ALL else [], splits={}, split=split)
        if self.format == "images":
            return self._replace(splits={}, chosen=split)
        if self.format == "meta_dataset" and split == ALL:  # Its class files are TFRecords.
            return self.of_files(self.files)._replace(format="tfrecord")
        if self.format in _SHARDED:
            files = find_shards(self.arguments()[0], self.storage.reading(self.format, split))[0]
            return self._replace(files=files, splits={}, chosen=split)
        if self.format == "beton" and split == ALL:
            return self.of_files(self.files)
        if not self.splits:
            raise ValueError(f"--split was given, but {where} has no splits.")
        raise ValueError(f"{where} has no split {split!r}, but only {names}.")

    def parts(self) -> list["Found"]:
        """All of the data, in pieces that one call reads."""
        if self.format == "images" and not (self.splits or self.chosen):
            return [self.part(ALL)]  # Its reader may find splits further down.
        return [part for split in self.splits.values() for part in split.parts()] or [self]

    def keywords(self) -> dict[str, Any]:
        """Of its reader, apart from the storage options."""
        keywords: dict[str, Any] = {"split": self.chosen} if self.chosen else {}
        if self.format == "images" and not self.metadata:
            keywords["metadata"] = False
        if self.exclude:
            keywords["exclude"] = list(self.exclude)
        return keywords

    def excluding(self, globs: list[str]) -> "Found":
        if self.format != "images":
            raise ValueError("--exclude is for folders of images. Pick other files with a glob.")
        return self._replace(exclude=tuple(globs), splits={name: p.excluding(globs) for name, p in self.splits.items()})

    def without_metadata(self) -> "Found":
        return self._replace(metadata=False, splits={name: p.without_metadata() for name, p in self.splits.items()})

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
        reader = getattr(hr, f"read_{self.format}")
        return with_formats_merged(partial(reader, *self.arguments(), **self.keywords(), storage_options=self.options))

    def refuse_tokens(self) -> None:
        if self.format == "tokens":
            raise ValueError("This command takes no token files, which hr.read_tokens reads as they are.")

    def of_files(self, files: list[File]) -> "Found":
        return Found(self.format, [file.path for file in files], files, self.storage, self.options)


def detect(paths: list[str], options: StorageOptions) -> Found:
    storage = Storage(options, ALL)
    storage.allows_gaps = True  # It is for the readers to refuse, so that `verify` and `index` can still look.
    return _detect(paths, storage, options)


def _detect(paths: list[str], storage: Storage, options: StorageOptions) -> Found:
    first = located(paths[0]).rstrip("/")
    may_be_folder = len(paths) == 1 and (not {"*", "{"} & set(first) if urls.is_url(first) else os.path.isdir(first))
    base = Found("images", paths, [], storage, options)
    if urls.name_of(first) == SPEC or (may_be_folder and storage.optional(urls.inside(first, SPEC))):
        return _meta_dataset(base)
    try:
        files = _first_level(first, storage) if may_be_folder else find_shards(base.arguments()[0], storage)[0]
    except FileNotFoundError:
        if not may_be_folder:
            raise
        files = []
    may_be_folder = may_be_folder and [file.path for file in files] != [first]
    # Reading the start of each of a million images would take long, and a few may lie beside shards.
    others = [file for file in files if not file.name.lower().endswith(IMAGE_SUFFIXES)]
    by_suffix = list({os.path.splitext(file.name)[1]: file for file in _without_tables_of_tars(others)}.values())

    format = _only_format(by_suffix) or next(filter(None, map(shard_format, _without_tables_of_tars(others))), None)
    if may_be_folder and format in (None, "tfrecord", "parquet") and (prepared := _tfds(base)):
        return prepared
    if format == "beton":  # Each file is a data set of its own, so what lies beside it is no damaged shard.
        return _betons(base, [file for file in others if ".beton" in file.name or shard_format(file)])
    if format:
        return _shards(base, format)
    if arrays := list(filter(is_idx, others[:_TRIED_AS_IDX])):
        return _idx(base._replace(format="idx", files=arrays))

    subfolders = [name for name, is_folder in storage.tree(first).entries("") if is_folder] if may_be_folder else []
    if names := split_folders(subfolders):
        return _of_split_folders(base, names)
    if subfolders and storage.optional(urls.inside(urls.inside(first, min(subfolders)), SPEC)):
        raise ValueError(f"{urls.shown(first)} holds data sets of Meta-Dataset. Name one, such as {min(subfolders)}.")
    tokens = [file for file in files if file.name.lower().endswith(TOKEN_SUFFIXES)]
    if may_be_folder and not (split_files(tokens) and others == files):
        format = _format_below(first, storage) if len(others) == len(files) else "images"
        if format == "images":
            return base
        if format and not (format == "tokens" and tokens):
            return _shards(base, format)
    # Last, as JSON Lines and arrays often lie beside shards or images to describe them.
    doubt = ""
    if tokens:
        try:
            token_dtype(tokens[0], storage)
            return _shards(base, "tokens")
        except ValueError as error:
            doubt = f" Nor does it pass for tokens: {error}"
    if any(map(is_jsonl, by_suffix)):
        return _shards(base, "jsonl")
    if subfolders:
        return base
    if files and not doubt and (advice := other_format(files[0], head_of(files[0]))):
        doubt = f" {advice}."
    raise ValueError(
        f"{files[0] if files else urls.shown(first)} is not TFRecord, tar, Parquet or .beton, nor JSON Lines, IDX or a "
        f"folder of images.{doubt}"
    )


def _first_level(path: str, storage: Storage) -> list[File]:
    """The files directly in a folder, as there may be millions of images below it. A URL may also be one file."""
    if urls.is_http(path) or storage.optional(path):
        return find_shards(path, storage)[0]
    below = (posixpath.join(path, name) for name, _ in matches(storage.tree(path, deep=False), ["*"]))
    return storage.files(sorted(file for file in below if not is_companion(urls.name_of(file))))


def _format_below(folder: str, storage: Storage) -> str | None:
    """Judges by the names of the first files at any depth."""
    paths = (path for path, _ in matches(storage.tree(folder), ["**"]))
    names = [urls.name_of(path) for path in islice(paths, _LOOKED_AT_BELOW)]
    formats = set(map(format_named, names))
    if any(name.lower().endswith(IMAGE_SUFFIXES) for name in names):
        return "images"
    if format := next((format for format in ("tfrecord", "tar", "parquet") if format in formats), None):
        return format
    with suppress(NothingFound):
        if "jsonl" in formats and any(map(is_jsonl, storage.reading("jsonl", ALL).shards(folder))):
            return "jsonl"
    return "tokens" if "tokens" in formats else None


def _without_tables_of_tars(files: list[File]) -> list[File]:
    """img2dataset describes each `00000.tar` in a `00000.parquet`."""
    tables = {file.path.removesuffix(".tar") + ".parquet" for file in files if file.path.endswith(".tar")}
    return [file for file in files if file.path not in tables]


def _shards(base: Found, format: str) -> Found:
    """Files that are named are taken as given, so only one folder or glob has splits."""
    storage = base.storage.reading(format, ALL)
    whole = base._replace(format=format, files=find_shards(base.arguments()[0], storage)[0])
    first = located(base.paths[0])
    is_given = len(base.paths) > 1 or with_braces_expanded(first) != [first]
    splits = {
        name or "other": whole._replace(files=files, chosen=name) if name else whole.of_files(files)
        for name, files in ({} if is_given else split_files(whole.files)).items()
    }
    return whole._replace(splits=splits)


def _betons(base: Found, files: list[File]) -> Found:
    whole = base._replace(format="beton", files=files)
    groups = split_files(files) if len(base.paths) == 1 else {}
    return whole._replace(splits={name or "other": whole.of_files(group) for name, group in groups.items()})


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
    return whole._replace(files=files, splits=splits)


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
    splits = {}
    for name in names:
        path = urls.inside(base.paths[0], name)
        # An empty one is left for the reader to name, so that it does not hide the others.
        is_empty = not urls.is_url(path) and not base.storage.tree(located(path)).entries("")
        part = base if is_empty else _detect([path], base.storage, base.options)
        # Read from the folder above, images have the same labels in every split.
        splits[name] = base._replace(chosen=name) if part.format == "images" else part
    return _divided(base._replace(format=splits[names[0]].format), splits)
