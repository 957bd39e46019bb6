"""Folders of files that are each one value: on a disk, in a bucket, or in a zip archive.

A zip counts as a folder, so its members have paths such as `photos.zip/cat/1.jpg`.
"""

import os
import re
from collections.abc import Callable, Iterator

import numpy as np

from headrace._core.errors import RowError
from headrace._core.memory import Array
from headrace._storage import urls
from headrace._storage.file import File
from headrace._storage.finding import Storage, located
from headrace._storage.paths import WILDCARD, PathLike, split_root
from headrace._storage.pointers import refuse_pointer, refuse_pointers
from headrace._storage.whole_files import WholeFiles, WholeObjects
from headrace._storage.wildcards import Tree
from headrace._storage.zip_directory import SIZE, ZipDirectory
from headrace._storage.zip_members import ZipMembers

_END_OF_ZIP_NAME = re.compile(r"\.zip(?=/|$)", re.IGNORECASE)


class Folders:
    """Like a `Storage`, it lives only while a source is made."""

    def __init__(self, storage: Storage) -> None:
        self.storage = storage
        self._zips: dict[str, ZipDirectory | None] = {}
        """By path. None for what is only named like one."""

    def located(self, path: PathLike) -> str:
        """An absolute path or a URL. That of a zip loses its password and query, which only the archive needs."""
        path = located(path)
        if not urls.is_http(path):
            return path
        address, mark, query = path.partition("?")
        for archive in _possible_zips(address):
            if self._zip_at(archive + mark + query):
                return urls.shown(archive) + address[len(archive) :]
        return path

    def located_file(self, path: PathLike) -> str:
        """The same for a file in a list, where a zip itself is not opened."""
        path = located(path)
        return self.located(path) if ".zip/" in path.lower() else path

    def _zip_at(self, path: str) -> ZipDirectory | None:
        name = urls.shown(path) if urls.is_http(path) else path
        if name not in self._zips:
            self._zips[name] = ZipDirectory(refuse_pointer(self.storage.file(path))) if self._is_file(path) else None
        return self._zips[name]

    def _is_file(self, path: str) -> bool:
        if not urls.is_url(path):
            return os.path.isfile(path)
        return urls.is_http(path) or (not WILDCARD.search(path) and self.storage.is_object(path))

    def in_zip(self, path: str) -> tuple[ZipDirectory, str] | None:
        """The zip that a located path leads into, and the rest of the path."""
        for archive in _possible_zips(path):
            if directory := self._zip_at(archive):
                return directory, path[len(archive) :].strip("/")
        return None

    def is_zip(self, path: str) -> bool:
        member = self.in_zip(path)
        return member is not None and not member[1]

    def is_file(self, path: str) -> bool:
        """Whether it is one file, and no folder, zip or glob."""
        if member := self.in_zip(path):
            directory, inner = member
            return inner in directory.rows
        return self._is_file(path)

    def split_root(self, pattern: str) -> tuple[str, list[str]]:
        """The folder that a glob starts from, and the parts below it. A folder has no parts."""
        if not (member := self.in_zip(pattern)):
            is_folder = not urls.is_url(pattern) and os.path.isdir(pattern)
            return (pattern.rstrip("/") or "/", []) if is_folder else split_root(pattern)
        directory, inner = member
        root = pattern.rstrip("/").removesuffix(inner).rstrip("/")
        parts = inner.split("/") if inner else []
        tree, folder = directory.tree(""), ""
        # Brackets in the name of a folder that exists are no wildcards.
        while parts and tree.is_folder(os.path.join(folder, parts[0])):
            folder = os.path.join(folder, parts.pop(0))
        return os.path.join(root, folder).rstrip("/"), parts

    def tree(self, root: str) -> Tree:
        if member := self.in_zip(root):
            directory, inner = member
            return directory.tree(inner)
        return self.storage.tree(root)

    def size(self, path: str) -> int:
        """0 if there is no such file."""
        if member := self._member(path):
            directory, inner = member
            return int(directory.table[directory.rows[inner], SIZE])
        file = self.storage.optional(path)
        return file.size if file else 0

    def _member(self, path: str) -> tuple[ZipDirectory, str] | None:
        """None also for a zip itself, which is not opened."""
        return self.in_zip(path) if ".zip/" in path.lower() else None

    def small_file(self, path: str) -> File:
        """One that describes the data, and that is read whole."""
        if not (member := self._member(path)):
            return refuse_pointer(self.storage.file(path))
        try:
            content = ZipMembers([member]).first_content()
        except RowError as error:
            if isinstance(error.cause, OSError):
                raise error.cause from None
            raise ValueError(f"{path} cannot be read: {error.cause}.") from None
        return File(path, len(content), member[0].file.version, held=content)

    def whole_files(self, root: str, count: int, paths_of: Callable[[Array], list[str]], checked: Array) -> WholeFiles:
        """What reads some files below a root.

        Args:
            paths_of: Gives the paths of the files with these numbers. Those of a local folder are never all needed.
            checked: The numbers of the few that are checked for being pointers of Git LFS.
        """
        if any(self._zips.values()) and (members := self._members(root, paths_of(np.arange(count)))):
            return ZipMembers(members)
        files = WholeFiles()
        if urls.is_url(root):
            paths = paths_of(np.arange(count))
            self.storage.expect(paths)
            files = WholeObjects(map(self.storage.file, paths))
        refuse_pointers(map(self.storage.optional, paths_of(checked)))
        return files

    def _members(self, root: str, paths: list[str]) -> list[tuple[ZipDirectory, str]]:
        """Empty if they are ordinary files."""
        if above := self.in_zip(root):
            directory, folder = above
            start = len(os.path.join(root, ""))
            prefix = os.path.join(folder, "")
            return [(directory, prefix + path[start:]) for path in paths]
        members = [member for path in paths if (member := self._member(path))]
        if 0 < len(members) < len(paths):
            raise ValueError(f"The files below {urls.shown(root)} must all be in zip archives, or all outside them.")
        return members

    def may_be_listed_file(self, path: str) -> bool:
        """In a list, a zip is a file like any other. A URL is looked for later, together with the rest."""
        if member := self._member(path):
            directory, inner = member
            return inner in directory.rows
        return urls.is_url(path) or os.path.isfile(path)


def _possible_zips(path: str) -> Iterator[str]:
    """The starts of the path that are named like a zip."""
    for match in _END_OF_ZIP_NAME.finditer(path):
        start = path[: match.end()]
        is_host = urls.is_url(start) and start.count("/") == 2
        if not is_host:
            yield start
