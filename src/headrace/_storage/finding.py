"""Turns what users type into files, locally or in a store."""

import errno
import os
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

from headrace._storage import urls
from headrace._storage.file import File, local_file
from headrace._storage.paths import (
    WILDCARD,
    PathLike,
    Paths,
    absolute,
    expand_locally,
    is_clutter,
    is_companion,
    split_root,
)
from headrace._storage.remote import Remote
from headrace._storage.transfers import Transfer
from headrace._storage.wildcards import ListedTree, LocalTree, Tree, matches

StorageOptions = Mapping[str, Any] | None


def located(path: PathLike) -> str:
    """A URL as it is, or an absolute path."""
    path = os.fsdecode(path).removeprefix("file://")
    return path if urls.is_url(path) else absolute(path)


class Storage:
    """It remembers what it has found, so it lives only while a source is made. Requests run side by side."""

    def __init__(self, options: StorageOptions, split: str | None = None) -> None:
        if options is not None and not isinstance(options, Mapping):
            raise TypeError(f"storage_options must be a mapping, not {type(options).__name__}.")
        self._remote = Remote(options)
        self.split = split
        self._stats: dict[str, Transfer] = {}
        self._listed: dict[str, File] = {}
        self._listed_folders: set[str] = set()
        self.parsed: dict[File, Any] = {}
        """For files that several parts of a source need."""

    def expect(self, paths: Iterable[str]) -> None:
        """Starts to look for these files."""
        for path in paths:
            if urls.is_url(path) and path not in self._stats and urls.folder_of(path) not in self._listed_folders:
                self._stats[path] = Transfer(partial(self._remote.stat, path)).start()

    def expect_in(self, folder: str, paths: Iterable[str]) -> None:
        """The same for many files of one folder. In a bucket, one listing saves a request for each."""
        if urls.is_url(folder) and not urls.is_http(folder) and folder not in self._listed_folders:
            self.tree(folder, deep=False)
        self.expect(paths)

    def file(self, path: str) -> File:
        if not urls.is_url(path):
            return local_file(path)
        if path in self._listed:
            return self._listed[path]
        if urls.folder_of(path) in self._listed_folders:
            raise FileNotFoundError(f"{urls.shown(path)} does not exist")
        self.expect([path])
        return self._stats[path].result()

    def files(self, paths: list[str]) -> list[File]:
        self.expect(paths)
        return [self.file(path) for path in paths]

    def optional(self, path: str) -> File | None:
        """Servers have many ways to say no: a store refuses, for one, if it may not be listed."""
        try:
            return None if not urls.is_url(path) and os.path.isdir(path) else self.file(path)
        except OSError as error:
            if error.errno == errno.EIO:
                raise
            return None

    def upload(self, url: str, content: bytes) -> None:
        Transfer(partial(self._remote.upload, url, content)).start().result()

    def tree(self, root: str, deep: bool = True) -> Tree:
        if not urls.is_url(root):
            return LocalTree(root)
        root = root.rstrip("/")
        listing = Transfer(lambda transfer: list(self._remote.listing(root, transfer, deep))).start().result()
        self._listed.update((file.path, file) for file in listing)
        self._listed_folders |= {root, *(urls.folder_of(file.path) for file in listing)}
        return ListedTree(file.path[len(root) + 1 :] for file in listing)

    def shards(self, paths: Paths, companions: Callable[[str], Iterable[str]] = lambda path: ()) -> list[File]:
        """Expands a path, a folder, a glob, a brace range or a list of them. Folders and globs are sorted.

        The `companions` of the first are looked for in the same round of requests.
        """
        given = [paths] if isinstance(paths, str | bytes | os.PathLike) else list(paths)
        if not given:
            raise FileNotFoundError("The list of files is empty. Did its glob match nothing?")
        patterns = [expanded for path in given for expanded in with_braces_expanded(located(path))]
        named = [p for p in patterns if urls.is_http(p) or (urls.is_url(p) and not WILDCARD.search(p) and p[-1] != "/")]
        self.expect([*named, *(companions(named[0]) if named else ())])
        return [file for pattern in patterns for file in self._expand(pattern)]

    def _expand(self, pattern: str) -> list[File]:
        if not urls.is_url(pattern):
            return [local_file(path) for path in expand_locally(pattern)]
        if urls.is_http(pattern):
            if "*" in urls.shown(pattern) or urls.shown(pattern).endswith("/"):
                self.tree(pattern)  # It says why it cannot.
            return [self.file(pattern)]
        root, parts = split_root(pattern)
        if not parts and pattern.count("/") > 2 and not pattern.endswith("/"):
            try:
                return [self.file(pattern)]
            except FileNotFoundError:
                pass
        paths = sorted(
            f"{root}/{path}" for path, _ in matches(self.tree(root, len(parts) > 1 or parts == ["**"]), parts or ["*"])
        )
        shards = [path for path in paths if not (is_companion(path) or is_clutter(urls.name_of(path)))]
        if not (found := shards or (paths if parts else [])):
            if parts and (file := self.optional(pattern)):  # Its name only looks like a glob.
                return [file]
            raise FileNotFoundError(f"{'No object matches' if parts else 'There is no data at'} {urls.shown(pattern)}")
        return [self._listed[path] for path in found]


def with_braces_expanded(pattern: str) -> list[str]:
    """A local name that really has braces keeps them."""
    if "{" not in pattern or urls.is_url(pattern):
        return urls.expand_braces(pattern)
    fixed = pattern
    while not os.path.exists(fixed):
        fixed = os.path.dirname(fixed)
    return [fixed + rest for rest in urls.expand_braces(pattern[len(fixed) :])]
