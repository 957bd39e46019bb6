"""One version of one file, wherever it is."""

import hashlib
import os
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple, TypeAlias

from headrace._storage.cache import Stamp, stamp_of
from headrace._storage.secrets import holds_secret, may_pickle_secrets, withheld
from headrace._storage.urls import name_of, shown

if TYPE_CHECKING:
    from headrace._storage.remote import Remote

Unpack: TypeAlias = Callable[[BinaryIO, int], Iterator[Any]]
"""Takes a compressed file and the size of its content, and yields that content in pieces."""


class File(NamedTuple):
    path: str
    """Or a URL, which may hold secrets. Messages use `str(file)`."""
    size: int
    version: str
    """A local file's time of modification, or an object's ETag. See `Remote._file`."""
    remote: "Remote | None" = None
    packed: "File | None" = None
    """If set, this is the inflated content of that file."""
    held: bytes | None = None
    """If set, this is its content, as of a table that was taken out of a zip."""
    unpack: Unpack | None = None
    """What inflates `packed`, if its first bytes do not say how."""

    def __str__(self) -> str:
        return shown(self.path)

    def __repr__(self) -> str:
        return str(self)

    def __reduce__(self) -> tuple[Any, ...]:
        if self.remote is None or not holds_secret(self.path) or may_pickle_secrets():
            return File, tuple(self)
        return withheld(self, self._replace(path=shown(self.path), remote=self.remote.without_secrets()))

    @property
    def name(self) -> str:
        return name_of(self.path)

    @property
    def is_in_place(self) -> bool:
        """Whether it is read where it lies, and not through the cache."""
        return self.remote is None and self.packed is None

    @property
    def key(self) -> str:
        return _key_of(self.path, self.version, (self.packed or self).size)

    def stamp(self) -> Stamp:
        """As it is now, if it is local."""
        if self.remote or self.held is not None:
            return Stamp(self.size, int(self.key[:15], 16), 0, 0)
        return stamp_of(self.path)


@lru_cache(maxsize=2**12)  # A download asks for its file's key several times.
def _key_of(path: str, version: str, size: int) -> str:
    return hashlib.sha256(os.fsencode(f"{path}\n{version}\n{size}")).hexdigest()[:32]


def in_short(files: Sequence[File]) -> str:
    if len(files) == 1:
        return files[0].name
    return f"{files[0].name} and {len(files) - 1:,} more"


def local_file(path: str) -> File:
    status = os.stat(path)
    return File(path, status.st_size, str(status.st_mtime_ns))
