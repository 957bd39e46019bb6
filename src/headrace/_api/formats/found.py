"""Data whose format is known: its files, its splits, and the call that reads it."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

from headrace._api.dataset import Dataset
from headrace._api.formats.format import Format, Keywords
from headrace._sources.indexing import find_shards
from headrace._storage import urls
from headrace._storage.file import File
from headrace._storage.finding import Storage, StorageOptions
from headrace._storage.splits import ALL, are_several, below_common_folder, names_for, shards_by_split


class Found(NamedTuple):
    format: Format
    paths: list[str]
    files: list[File]
    """The shards. A folder of images has none."""
    storage: Storage
    options: StorageOptions
    splits: Mapping[str, "Found"] = MappingProxyType({})
    split: str | None = None
    """The reader's second argument, in a format that has splits of its own."""
    chosen: str | None = None
    """The reader's `split=`, in a format whose splits are told from names."""
    metadata: bool = True
    """Whether tables beside images are read."""
    exclude: tuple[str, ...] = ()
    """What is left out of a folder of files."""
    suffixes: tuple[str, ...] = ()
    """Those of the files that count, if the reader must be told."""
    is_zipped: bool = False
    reader_options: Mapping[str, Any] = MappingProxyType({})
    """Further keywords of the reader, which the user gave."""

    def part(self, split: str | None, option: str = "--split") -> "Found":
        """The data of one split, or with `"all"`, of all together. Without a name, there must be only one.

        Args:
            option: How the user names a split, for messages.
        """
        if split is None:
            return self._only_part(option)
        meant = names_for(split, self.splits)
        if len(meant) == 1:
            return self.splits[meant[0]]
        if part := self._undetected_part(split):
            return part
        where = urls.shown(self.paths[0])
        if not self.splits:
            raise ValueError(f"{option} was given, but {where} has no splits.")
        raise ValueError(f"{where} has no split {split!r}, but only {', '.join(self.splits)}.")

    def _only_part(self, option: str) -> "Found":
        if len(self.splits) <= 1:
            return next(iter(self.splits.values()), self)
        advice = f"Name one of them with {option}"
        if self.format.joins_splits:
            value = repr(ALL) if option.endswith("=") else f" {ALL}"
            advice += f", or pass {option}{value}"
        raise ValueError(f"{urls.shown(self.paths[0])} has the splits {', '.join(self.splits)}. {advice}.")

    def _undetected_part(self, split: str) -> "Found | None":
        if self.format.select_split:
            return self.format.select_split(self, split)
        if not self.format.is_sharded:
            return None
        if self.format.reads_one_file:
            return self.of_files(self.files) if split == ALL else None
        files, _ = find_shards(self.given_paths, self.storage.reading(self.format.name, split))
        return self._replace(files=files, splits={}, chosen=split)

    def parts(self) -> list["Found"]:
        """All of the data, in pieces that each have one split."""
        if self.splits:
            return [part for split in self.splits.values() for part in split.parts()]
        if self.format.records_are_files and not self.chosen:
            return [self.part(ALL)]  # The reader may find splits further down.
        return [self]

    def of_files(self, files: list[File]) -> "Found":
        """These files alone, without the metadata of their folder."""
        alone = Found(self.format.of_files, [file.path for file in files], files, self.storage, self.options)
        return alone._replace(reader_options=self.reader_options)

    def with_splits(self, splits: Mapping[str, "Found"]) -> "Found":
        files = [file for part in splits.values() for file in part.files]
        return self._replace(files=files, splits=splits)

    def excluding(self, globs: list[str]) -> "Found":
        if not self.format.records_are_files:
            raise ValueError("--exclude is for folders of images. Pick other files with a glob.")
        splits = {name: part.excluding(globs) for name, part in self.splits.items()}
        return self._replace(exclude=tuple(globs), splits=splits)

    def with_reader_options(self, options: Keywords) -> "Found":
        splits = {name: part.with_reader_options(options) for name, part in self.splits.items()}
        return self._replace(reader_options=options, splits=splits)

    def without_metadata(self) -> "Found":
        splits = {name: part.without_metadata() for name, part in self.splits.items()}
        return self._replace(metadata=False, splits=splits)

    @property
    def given_paths(self) -> str | list[str]:
        """As a reader takes them."""
        return self.paths[0] if len(self.paths) == 1 else self.paths

    def calls(self) -> list[list[Any]]:
        """The positional arguments of each call of the reader."""
        if self.format.arguments:
            return [self.format.arguments(self)]
        if self.format.reads_one_file:
            return [[file.path] for file in self.files]
        if self.split is not None:
            return [[self.given_paths, self.split]]
        return [[self.given_paths]]

    def keywords(self) -> Keywords:
        """The reader's keywords, apart from the storage options."""
        keywords: Keywords = {}
        if self.chosen:
            keywords["split"] = self.chosen
        if self.format.records_are_files and not self.metadata:
            keywords["metadata"] = False
        if self.exclude:
            keywords["exclude"] = list(self.exclude)
        return {**keywords, **self.reader_options}

    def read(self, **keywords: Any) -> tuple[Dataset, Keywords]:
        """Also returns the further keywords that the reader asked for."""
        keywords = {**self.keywords(), **keywords, "storage_options": self.options}
        if self.format.require_keywords:
            self.format.require_keywords(self, keywords)
        asked_for: Keywords = {}
        while True:
            try:
                return self.format.read_calls(self.calls(), **keywords | asked_for), asked_for
            except ValueError as error:
                wanted = self.format.keywords_asked_by(error) if self.format.keywords_asked_by else None
                if not wanted or wanted == asked_for:
                    raise
                asked_for = wanted

    def dataset(self, split: str | None = None) -> Dataset:
        self.raise_if_refused()
        part = self.part(split)
        return self.read()[0] if part is self else part.dataset()

    def raise_if_refused(self) -> None:
        if self.format.refusal:
            raise ValueError(self.format.refusal)


def split_files(files: Sequence[File]) -> dict[str, list[File]]:
    """Empty unless their paths tell of several splits. The files that name no split are under `""`."""
    by_path = dict(zip(below_common_folder([file.path for file in files]), files, strict=True))
    groups = shards_by_split(list(by_path))
    if not are_several(groups):
        return {}
    return {name: [by_path[path] for path in paths] for name, paths in groups.items()}
