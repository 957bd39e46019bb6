"""The files of a data set, by their names within its folder."""

import json
import posixpath
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from headrace._core.blobs import Blobs
from headrace._core.errors import RowError
from headrace._core.memory import HEAP
from headrace._sources.deeplake.layout import Unsupported
from headrace._storage import urls
from headrace._storage.file import File
from headrace._storage.files import Files
from headrace._storage.finding import Storage
from headrace._storage.pointers import refuse_pointer

MAX_METADATA_BYTES = 2**28
"""Of one file, after inflating."""
# Up to this many files, one round of requests for all the metadata is faster than a round for each step.
FEW_FILES = 128


class BadMetadata(ValueError):
    """The message names the data set or one of its files."""


class Folder:
    """In a bucket, one listing answers every question about which files there are."""

    def __init__(self, root: str, storage: Storage) -> None:
        self._root = root.rstrip("/")
        self._storage = storage
        self._tree = storage.tree(self._root)
        self._entries: dict[str, dict[str, bool]] = {}
        self._contents: dict[str, bytes] = {}
        self.is_remote = urls.is_url(root)

    def __str__(self) -> str:
        return urls.shown(self._root)

    def entries(self, folder: str) -> dict[str, bool]:
        """Each name, and whether it is a folder. A folder that does not exist has none."""
        if folder not in self._entries:
            self._entries[folder] = dict(self._tree.all_entries(folder)) if self._tree.is_folder(folder) else {}
        return self._entries[folder]

    def names_below(self, folder: str, without: str = "") -> Iterator[str]:
        """The files at any depth, apart from those in folders of the name `without`."""
        for name, is_folder in self.entries(folder).items():
            path = posixpath.join(folder, name)
            if not is_folder:
                yield path
            elif name != without:
                yield from self.names_below(path, without)

    def has(self, name: str) -> bool:
        # Names come from the metadata, which must not lead to files outside the data set.
        if {"", ".", ".."} & set(name.split("/")) or "\0" in name:
            raise BadMetadata(f"{self} refers to {name!r}, which is no name of a file inside it.")
        parent, _, last = name.rpartition("/")
        return self.entries(parent).get(last) is False

    def file(self, name: str) -> File:
        if not self.has(name):
            raise FileNotFoundError(f"{self} lacks its file {name}, so it was not copied whole.")
        return self._storage.file(urls.inside(self._root, name))

    def load(self, names: Iterable[str]) -> None:
        """Reads those of these files that exist, side by side, for `content` to give."""
        wanted = [name for name in names if name not in self._contents and self.has(name)]
        if not wanted:
            return
        files = [refuse_pointer(self.file(name)) for name in wanted]
        for file in files:
            if file.size > MAX_METADATA_BYTES:
                raise BadMetadata(f"{file} has {file.size:,} bytes, and the limit for metadata is 256 MiB.")
        numbers = np.arange(len(files))
        contents = Blobs.empty(np.array([file.size for file in files], np.int64), HEAP)
        try:
            Files(files, 0).read(numbers, np.zeros_like(numbers), contents)
        except RowError as error:
            number = getattr(error.cause, "errno", None)
            raise OSError(number, f"{files[error.row]} could not be read: {error.cause}") from None
        self._contents.update(zip(wanted, contents.tolist(), strict=True))

    def content(self, name: str) -> bytes:
        self.file(name)
        self.load([name])
        return self._contents[name]

    def json(self, name: str) -> Any:
        with self.parsing(name):
            return json.loads(self.content(name))

    @contextmanager
    def parsing(self, what: str) -> Iterator[None]:
        """Metadata is JSON of any form, so a key that is missing or a value of the wrong type means damage."""
        try:
            yield
        except (BadMetadata, Unsupported):
            raise
        except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError) as error:
            cause = error if isinstance(error, ValueError) else f"{type(error).__name__}: {error}"
            raise BadMetadata(f"{self}: {what} is damaged, or of an unknown release of Deep Lake ({cause}).") from None
