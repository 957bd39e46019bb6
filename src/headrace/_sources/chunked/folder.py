"""The `index.json` of a folder, and the files that it names."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from headrace._storage import urls
from headrace._storage.file import File
from headrace._storage.finding import Storage, located
from headrace._storage.paths import PathLike
from headrace._storage.pointers import refuse_pointer
from headrace._storage.sequential import content_of
from headrace._storage.wildcards import matches

INDEX = "index.json"
_MAX_INDEX_BYTES = 2**30
_LISTED_SUBFOLDERS = 8


class Unsupported(ValueError):
    """The index is sound, but describes something that cannot be read."""


class IndexedFolder:
    """`path` is the folder, or its index. With a split in `storage`, the subfolder of that name is meant."""

    def __init__(self, path: PathLike, storage: Storage) -> None:
        self._storage = storage
        self.path = located(path).rstrip("/")
        if urls.name_of(self.path) == INDEX:
            self.path = urls.folder_of(self.path)
        if storage.split:
            self.path = urls.inside(self.path, storage.split)
        self.file = self._find_index()
        if self.file not in storage.parsed:
            storage.parsed[self.file] = _json_object_in(self.file)
        self.index: dict[str, Any] = storage.parsed[self.file]

    def _find_index(self) -> File:
        try:
            return refuse_pointer(self._storage.file(urls.inside(self.path, INDEX)))
        except (FileNotFoundError, NotADirectoryError):
            pass
        message = f"{urls.shown(self.path)} is not a folder with an {INDEX}."
        if names := self._subfolders_with_an_index()[:_LISTED_SUBFOLDERS]:
            message += f" Its subfolders {names} have one. Choose one with split=, or read each and use hr.concat."
        raise FileNotFoundError(message)

    def _subfolders_with_an_index(self) -> list[str]:
        if urls.is_http(self.path):
            return []
        try:
            found = matches(self._storage.tree(self.path), ["*", INDEX])
            return sorted(path.partition("/")[0] for path, _ in found)
        except OSError:
            return []

    @contextmanager
    def parsing(self, writer: str) -> Iterator[None]:
        """Whatever goes wrong with the index's values meanwhile is blamed on the index."""
        try:
            yield
        except Unsupported as error:
            raise ValueError(f"{self.file} cannot be read: {error}") from None
        except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
            raise ValueError(f"{self.file} is damaged, or {writer} did not write it: {error!r:.200}") from None

    def path_of(self, name: str) -> str:
        """A name in the index may lead into a subfolder, but not out of the folder."""
        if not name or name.startswith("/") or ".." in name.split("/") or not name.isprintable():
            raise Unsupported(f"it names the shard {name!r}, which is not inside its folder.")
        return urls.inside(self.path, name)

    def shards(self, choices: list[list[str]]) -> list[File]:
        """For each shard, the first of its possible paths at which there is a file."""
        first_choices = [paths[0] for paths in choices]
        self._storage.expect_in(self.path, first_choices)
        return [self._shard(paths) for paths in choices]

    def _shard(self, paths: list[str]) -> File:
        for path in paths:
            try:
                return refuse_pointer(self._storage.file(path))
            except FileNotFoundError:
                continue
        raise FileNotFoundError(f"{urls.shown(paths[0])} is missing, though {self.file} lists it.")


def count_in(value: Any) -> int:
    """A number of records or bytes, from an index."""
    if type(value) is not int or value < 0:
        raise ValueError(f"{value!r} is not a count")
    return value


def _json_object_in(file: File) -> dict[str, Any]:
    if file.size > _MAX_INDEX_BYTES:
        raise ValueError(f"{file} has {file.size:,} bytes, and the limit for an index is 1 GiB.")
    try:
        index = json.loads(content_of(file))
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{file} is not valid JSON: {error}") from None
    if not isinstance(index, dict):
        raise ValueError(f"{file} is not an index of shards, as it holds no JSON object.")
    return index
