"""What lies at the paths that a user gave. Each fact is looked up when a format first asks for it."""

import os
import posixpath
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import islice

from headrace._api.formats.format import Format
from headrace._api.formats.found import Found, split_files
from headrace._sources.file_kinds import ARRAY_SUFFIXES, SOUND_SUFFIXES, VIDEO_SUFFIXES
from headrace._sources.indexing import find_shards
from headrace._storage import urls
from headrace._storage.compression import DamagedStream, looks_compressed
from headrace._storage.file import File
from headrace._storage.finding import Storage, StorageOptions, located, with_braces_expanded
from headrace._storage.names import IMAGE_SUFFIXES, format_named, is_companion, uncompressed
from headrace._storage.sequential import head_of, inflated_head_of
from headrace._storage.splits import ALL
from headrace._storage.wildcards import matches

# More than this are shard numbers, as in `.tfrecord-00001-of-00016`.
_FEW_SUFFIXES = 8
LOOKED_AT_BELOW = 1000


class Place:
    def __init__(self, paths: list[str], storage: Storage, options: StorageOptions, formats: Sequence[Format]) -> None:
        self.paths, self.storage, self.options = paths, storage, options
        self._signed_formats = [format for format in formats if format.signature]
        self.first = located(paths[0]).rstrip("/")
        self.doubts: list[str] = []
        """Sentences on why a format that seemed likely was turned down."""

    def found(self, format: Format) -> Found:
        """With no files and no splits yet."""
        return Found(format, self.paths, [], self.storage, self.options)

    @cached_property
    def may_be_folder(self) -> bool:
        """It takes no request, so a URL may yet be one file."""
        if len(self.paths) > 1:
            return False
        if urls.is_url(self.first):
            return "*" not in self.first and "{" not in self.first
        return os.path.isdir(self.first)

    @cached_property
    def is_folder(self) -> bool:
        return self.may_be_folder and [file.path for file in self.files] != [self.first]

    def expect(self, names: Iterable[str]) -> None:
        """Starts to look for files that `holds` will be asked about."""
        if self.may_be_folder:
            self.storage.expect(urls.inside(self.first, name) for name in names)

    def holds(self, name: str) -> bool:
        """Whether it is a folder with this file. It needs no listing."""
        return self.may_be_folder and self.storage.optional(urls.inside(self.first, name)) is not None

    @cached_property
    def files(self) -> list[File]:
        """Of a folder, only those directly in it, as there may be millions of images below."""
        if not self.may_be_folder:
            given = self.paths[0] if len(self.paths) == 1 else self.paths
            return find_shards(given, self.storage)[0]
        try:
            if urls.is_http(self.first) or (urls.is_url(self.first) and self.storage.is_object(self.first)):
                return find_shards(self.first, self.storage)[0]
            names = (name for name, _ in matches(self.storage.tree(self.first, deep=False), ["*"]))
            paths = (posixpath.join(self.first, name) for name in names)
            return self.storage.files(sorted(path for path in paths if not is_companion(urls.name_of(path))))
        except FileNotFoundError:
            return []

    @cached_property
    def non_images(self) -> list[File]:
        """Reading the start of each of a million images would take long, and a few may lie beside shards."""
        return [file for file in self.files if not file.name.lower().endswith(IMAGE_SUFFIXES)]

    @cached_property
    def _possible_shards(self) -> list[File]:
        """img2dataset describes each `00000.tar` in a `00000.parquet`, which is no shard."""
        tars = (file.path for file in self.non_images if file.path.endswith(".tar"))
        descriptions = {path.removesuffix(".tar") + ".parquet" for path in tars}
        # As with images, there may be too many of these to read the start of each.
        samples = (*SOUND_SUFFIXES, *VIDEO_SUFFIXES, *ARRAY_SUFFIXES)
        others = (file for file in self.non_images if not file.name.lower().endswith(samples))
        return [file for file in others if file.path not in descriptions]

    @cached_property
    def one_of_each_suffix(self) -> list[File]:
        by_suffix = {os.path.splitext(file.name)[1]: file for file in self._possible_shards}
        return list(by_suffix.values())

    @cached_property
    def subfolders(self) -> list[str]:
        if not self.is_folder:
            return []
        return [name for name, is_folder in self.storage.tree(self.first).entries("") if is_folder]

    @cached_property
    def paths_below(self) -> list[str]:
        """The paths from the folder of its first files at any depth."""
        if not self.is_folder:
            return []
        below = matches(self.storage.tree(self.first), ["**"])
        return [path for path, _ in islice(below, LOOKED_AT_BELOW)]

    @cached_property
    def names_below(self) -> list[str]:
        return [urls.name_of(path) for path in self.paths_below]

    def has_names_below(self, format: Format) -> bool:
        return any(format_named(name) == format.name or _has_suffix(name, format) for name in self.names_below)

    @cached_property
    def signed_format(self) -> Format | None:
        """The format whose signature the files have. Raises ValueError if they have several."""
        tried = self.one_of_each_suffix if len(self.one_of_each_suffix) <= _FEW_SUFFIXES else []
        examples = {format: file for file in tried if (format := self.format_of(file))}
        if len(examples) > 1:
            names = " and ".join(file.name for file in examples.values())
            raise ValueError(f"{names} are of different formats. Pick one with a glob, such as '*.tar'.")
        if examples:
            return next(iter(examples))
        return next(filter(None, map(self.format_of, self._possible_shards)), None)

    def format_of(self, file: File) -> Format | None:
        """By the file's content, or if that is damaged, by its name."""
        for head in heads_of(file):
            for format in self._signed_formats:
                if format.signature and format.signature(head):
                    return format
        return next((format for format in self._signed_formats if _has_suffix(file.name, format)), None)

    def shards(self, format: Format) -> Found:
        """All shards of this format. Named files are taken as given, so only one folder or glob has splits."""
        if format.reads_one_file:
            return self._separate_files(format)
        whole = self.found(format)
        files, _ = find_shards(whole.given_paths, self.storage.reading(format.name, ALL))
        whole = whole._replace(files=files)
        if len(self.paths) > 1 or with_braces_expanded(self.first) != [self.first]:
            return whole
        splits = {}
        for name, group in split_files(files).items():
            if name:
                splits[name] = whole._replace(files=group, chosen=name)
            else:
                splits["other"] = whole.of_files(group)
        return whole._replace(splits=splits)

    def _separate_files(self, format: Format) -> Found:
        """Each file is a data set of its own, so what lies beside it is no damaged shard."""
        files = [
            file
            for file in self.non_images
            if any(suffix in file.name for suffix in format.suffixes) or self.format_of(file)
        ]
        whole = self.found(format)._replace(files=files)
        groups = split_files(files) if len(self.paths) == 1 else {}
        return whole._replace(splits={name or "other": whole.of_files(group) for name, group in groups.items()})


def _has_suffix(name: str, format: Format) -> bool:
    return uncompressed(name).lower().endswith(format.suffixes)


def heads_of(file: File) -> list[bytes]:
    """The file's first bytes, followed by the first of its inflated content if it is compressed."""
    heads = [head_of(file)]
    if looks_compressed(heads[0]):
        with suppress(DamagedStream):
            heads.append(inflated_head_of(file))
    return heads
