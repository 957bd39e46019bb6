"""Local files that are found by their paths while a loader runs: in a folder, or in a zip archive."""

import os

import numpy as np

from headrace._core.blobs import Blobs
from headrace._core.errors import RowError
from headrace._core.memory import Array
from headrace._order.request import Request
from headrace._storage.finding import Storage
from headrace._storage.folders import Folders
from headrace._storage.whole_files import file_stamps, read_whole_files
from headrace._storage.zip_directory import ZipDirectory
from headrace._storage.zip_members import ZipMembers

_MISSING = -1


class NamedFiles:
    def read(self, paths: list[str], request: Request) -> Blobs:
        return read_whole_files(Blobs.of_paths(paths), request.memory)

    def stamps(self, paths: list[str]) -> Array:
        return file_stamps(Blobs.of_paths(paths))


class NamedMembers(NamedFiles):
    """The members of one zip whose paths begin with `start`."""

    def __init__(self, directory: ZipDirectory, start: str) -> None:
        self._archive = directory.file.path
        names = [name for name in directory.rows if name.startswith(start)]
        if not names:
            raise FileNotFoundError(f"{directory.file} has no file whose path begins with {start!r}.")
        self._ids = {name: number for number, name in enumerate(names)}
        self._members = ZipMembers([(directory, name) for name in names])

    def _ids_of(self, paths: list[str]) -> Array:
        top = os.path.join(self._archive, "")
        names = (os.path.normpath(path).removeprefix(top) for path in paths)
        return np.array([self._ids.get(name, _MISSING) for name in names], np.int64)

    def read(self, paths: list[str], request: Request) -> Blobs:
        ids = self._ids_of(paths)
        if (ids == _MISSING).any():
            raise RowError(int(ids.argmin()), "the zip has no such file")
        return self._members.read(request._replace(positions=ids), Blobs.of_paths(paths))

    def stamps(self, paths: list[str]) -> Array:
        ids = self._ids_of(paths)
        return np.where(ids == _MISSING, _MISSING, self._members.stamps(ids, Blobs.of_paths(paths)))


def named_files(start: str) -> NamedFiles:
    """For files whose absolute paths all begin with this text."""
    if ".zip" not in start.lower() or not (member := Folders(Storage(None)).in_zip(start)):
        return NamedFiles()
    return NamedMembers(*member)
