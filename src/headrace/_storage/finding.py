"""Turns what users type into files, locally or in a store."""

import copy
import errno
import os
import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import cache, partial
from typing import Any

from headrace._storage import urls
from headrace._storage.file import File, local_file
from headrace._storage.listing import Listing, NothingFound, given_files, search
from headrace._storage.paths import WILDCARD, PathLike, Paths, absolute, split_root
from headrace._storage.pointers import refuse_pointer
from headrace._storage.remote import Remote
from headrace._storage.splits import NoSuchSplit
from headrace._storage.transfers import Transfer
from headrace._storage.wildcards import ListedTree, LocalTree, Tree

StorageOptions = Mapping[str, Any] | None


def located(path: PathLike) -> str:
    """A URL as it is, or an absolute path."""
    path = os.fsdecode(path).removeprefix("file://")
    return path if urls.is_url(path) else absolute(path)


class Storage:
    """It remembers what it has found, so it lives only while a source is made. Requests run side by side.

    Args:
        split: The split that folders and globs stand for, or `"all"`.
        format: What follows `read_` in the name of the reader. It tells the shards from what lies beside them.
    """

    def __init__(self, options: StorageOptions, split: str | None = None, format: str | None = None) -> None:
        if split is not None and not (isinstance(split, str) and split):
            raise TypeError(f"split must be a name such as 'train', or 'all'; got {split!r}.")
        if options is not None and not isinstance(options, Mapping):
            raise TypeError(f"storage_options must be a mapping, not {type(options).__name__}.")
        self._remote = Remote(options)
        self.split, self.format = split, format
        self.allows_gaps = False
        """For the commands that look at whatever is there."""
        self._interrupted = threading.Event()
        self._stats: dict[str, Transfer] = {}
        self._listed: dict[str, File] = {}
        self._listed_folders: set[str] = set()
        self._trees: dict[tuple[str, bool], Tree] = {}
        self.parsed: dict[File, Any] = {}
        """For files that several parts of a source need."""

    def reading(self, format: str | None, split: str | None) -> "Storage":
        """One for another format or split, which shares what this one finds."""
        other = copy.copy(self)
        other.format, other.split = format, split
        return other

    def expect(self, paths: Iterable[str]) -> None:
        """Starts to look for these files."""
        for path in paths:
            if urls.is_url(path) and path not in self._stats and urls.folder_of(path) not in self._listed_folders:
                self._stats[path] = self._started(partial(self._remote.stat, path))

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
        return self._result_of(self._stats[path])

    def files(self, paths: list[str]) -> list[File]:
        self.expect(paths)
        return [refuse_pointer(self.file(path)) for path in paths]

    def optional(self, path: str) -> File | None:
        """Servers have many ways to say no: a store refuses, for one, if it may not be listed."""
        try:
            return None if not urls.is_url(path) and os.path.isdir(path) else self.file(path)
        except OSError as error:
            if error.errno == errno.EIO:
                raise
            return None

    def is_object(self, url: str) -> bool:
        """Whether a URL in a bucket names one file. Some tools mark a folder with an empty object of its name."""
        if url.endswith("/") or url.count("/") == 2:
            return False
        file = self.optional(url)
        if file is None:
            return False
        with suppress(PermissionError):  # A bucket that may not be listed has no folders to read.
            return bool(file.size) or not self.tree(url).entries("")
        return True

    def upload(self, url: str, content: bytes) -> None:
        self._result_of(self._started(partial(self._remote.upload, url, content)))

    def tree(self, root: str, deep: bool = True) -> Tree:
        if not urls.is_url(root):
            return LocalTree(root)
        root = root.rstrip("/")
        if (root, deep) not in self._trees:
            self._trees[root, deep] = self._list(root, deep)
        return self._trees[root, deep]

    def _list(self, root: str, deep: bool) -> Tree:
        contents = self._result_of(self._started(partial(self._remote.listing, root, deep=deep)))
        files: dict[str, File] = {}
        for file in contents.files:
            other = files.setdefault(_as_on_disk(root, file.path), file)
            if other.version != file.version:
                raise ValueError(f"{other} and {file} differ, but would be the same file on a disk. Rename one.")
        by_url = {f"{root}/{path}": file for path, file in files.items()}
        self._listed.update(by_url)
        self._listed.update((file.path, file) for file in contents.files)  # A key such as `a//b` may be named too.
        self._listed_folders.update([root, *map(urls.folder_of, by_url)])
        return ListedTree(files, [_as_on_disk(root, folder) for folder in contents.marked_folders])

    def _started(self, work: Callable[[Transfer], Any]) -> Transfer:
        return Transfer(work, self._interrupted).start()

    def _result_of(self, transfer: Transfer) -> Any:
        try:
            return transfer.result()
        except KeyboardInterrupt:
            self._interrupted.set()  # Or the requests would go on waiting for a store, in the background.
            raise

    def shards(self, paths: Paths, companions: Callable[[str], Iterable[str]] = lambda path: ()) -> list[File]:
        """Expands a path, a folder, a glob, a brace range or a list of them. Folders and globs are sorted.

        The `companions` of the first are looked for in the same round of requests.
        """
        return self.files_of(self.listings(paths, companions))

    def listings(self, paths: Paths, companions: Callable[[str], Iterable[str]] = lambda path: ()) -> list[Listing]:
        """What each of the paths stands for."""
        given = [paths] if isinstance(paths, str | bytes | os.PathLike) else list(paths)
        if not given:
            raise FileNotFoundError("The list of files is empty. Did its glob match nothing?")
        patterns = [expanded for path in given for expanded in with_braces_expanded(located(path))]
        named = [p for p in patterns if urls.is_http(p) or (urls.is_url(p) and not WILDCARD.search(p) and p[-1] != "/")]
        self.expect([*named, *(companions(named[0]) if named else ())])
        # It is enough that one of the paths holds the split.
        searched: dict[str, Listing | None] = {}
        chosen: set[str] = set()
        misses: list[NoSuchSplit] = []
        for pattern in dict.fromkeys(patterns):
            try:
                searched[pattern] = self._search(pattern)
            except NoSuchSplit as miss:
                misses.append(miss)
        try:
            chosen = given_files([pattern for pattern, listing in searched.items() if not listing], self.split)
        except NoSuchSplit as miss:
            misses.append(miss)
        listings = [searched[p] or Listing([p]) for p in patterns if searched.get(p) or p in chosen]
        if misses and not listings:
            raise misses[0]
        return listings

    def files_of(self, listings: list[Listing]) -> list[File]:
        """A file counts as often as it is named. Otherwise it counts once, however many globs or links lead to it."""
        real_folder = cache(os.path.realpath)

        def identity(path: str) -> tuple[str, str]:
            folder, name = os.path.split(path)
            return folder if urls.is_url(path) else real_folder(folder), name

        taken = {identity(path) for listing in listings if not listing.glob for path in listing.paths}
        paths = []
        for listing in listings:
            for path in listing.paths:
                if not listing.glob or identity(path) not in taken:
                    paths.append(path)
                    taken.add(identity(path))
        return self.files(paths)

    def _search(self, pattern: str) -> Listing | None:
        """None if the pattern names one file."""
        if urls.is_http(pattern):
            if "*" in urls.shown(pattern) or urls.shown(pattern).endswith("/"):
                self.tree(pattern)  # It says why it cannot.
            self.file(pattern)
            return None
        if not urls.is_url(pattern):
            if os.path.isfile(pattern):
                return None
            return search(self, pattern, []) if os.path.isdir(pattern) else search(self, *split_root(pattern))
        root, parts = split_root(pattern)
        if not parts and pattern.count("/") > 2 and not pattern.endswith("/"):
            with suppress(FileNotFoundError):
                self.file(pattern)  # It says why access is refused.
                if self.is_object(pattern):
                    return None
        try:
            return search(self, root, parts)
        except NothingFound:
            if parts and self.optional(pattern):  # Its name only looks like a glob.
                return None
            raise


def _as_on_disk(root: str, url: str) -> str:
    """The path of an object below `root`, without the parts that a disk ignores, as in `a//b` and `a/./b`."""
    below = url[len(root) :]
    if "//" not in below and "/./" not in below:
        return below[1:]
    return "/".join(part for part in below.split("/") if part not in ("", "."))


def with_braces_expanded(pattern: str) -> list[str]:
    """A local name that really has braces keeps them."""
    if "{" not in pattern or urls.is_url(pattern):
        return urls.expand_braces(pattern)
    fixed = pattern
    while not os.path.exists(fixed):
        fixed = os.path.dirname(fixed)
    return [fixed + rest for rest in urls.expand_braces(pattern[len(fixed) :])]
