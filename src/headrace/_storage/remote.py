"""Object stores and web servers. Every failure is an OSError that names the URL and no secret."""

import errno
import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from functools import partial
from typing import Any, NamedTuple

from headrace._storage.file import File
from headrace._storage.secrets import SENDING_VARIABLE, may_pickle_secrets, secrets_in, withheld
from headrace._storage.stores.connecting import Connection, connect, root_and_key
from headrace._storage.stores.shared_listing import TimedPage, shared_listing
from headrace._storage.stores.store import Body, Entry, Failure, Store, changed, is_same_folder
from headrace._storage.transfers import Transfer
from headrace._storage.urls import is_http, shown

_UNVERSIONED = "unversioned "


class RangesIgnored(OSError):
    """The server answers with the whole object, whatever part is asked for."""


class Contents(NamedTuple):
    """What lies below a folder."""

    files: list[File]
    marked_folders: list[str]
    """The URLs of folders that have an object of their own, as consoles make. They may be empty."""


class Remote:
    """The connections of one source. A copy in another process makes its own."""

    def __init__(
        self, options: Mapping[str, Any] | None, lacks_secrets: bool = False, commits: dict[str, str] | None = None
    ) -> None:
        self._options = dict(options or {})
        self._lacks_secrets = lacks_secrets
        self._commits = dict(commits or {})
        """The commit that each repository of the Hub was found at."""
        self._connections: dict[tuple[int, str], Connection] = {}
        """By process and root, since a fork would inherit locks that threads hold."""
        self._locks: dict[int, threading.Lock] = {}
        self._occasion = os.urandom(8).hex()

    def __reduce__(self) -> tuple[Any, ...]:
        if any(secrets_in(self._options)) and not may_pickle_secrets():
            return withheld(self, self.without_secrets())
        return Remote, (self._options, self._lacks_secrets, self._commits)

    def without_secrets(self) -> "Remote":
        """It refuses every request, rather than make it as somebody else."""
        return Remote(None, lacks_secrets=True)

    def _locate(self, url: str) -> tuple[Connection, str]:
        """The connection to the URL's store, and the URL's key there."""
        if self._lacks_secrets:
            raise PermissionError(
                errno.EACCES,
                f"{shown(url)} needs credentials, which were left out when the dataset was pickled. "
                f"Make the dataset in this process, or set {SENDING_VARIABLE}=1 in the one that pickles it",
            )
        root, key = root_and_key(url)
        process = os.getpid()
        if (process, root) not in self._connections:
            with self._locks.setdefault(process, threading.Lock()):
                if (process, root) not in self._connections:
                    connection = connect(root, url, self._options, self._commits)
                    self._connections[process, root] = connection
                    Transfer(lambda _: connection.store.prepare()).start()
        return self._connections[process, root], key

    def _file(self, url: str, entry: Entry) -> File:
        # If a server states no version, nothing tells when the object changes. So no other source uses its cache.
        return File(url, entry.size, entry.version or _UNVERSIONED + self._occasion, self)

    def stat(self, url: str, transfer: Transfer) -> File:
        (store, patience), key = self._locate(url)
        return self._file(url, patience.retried(url, transfer, partial(store.stat, key)))

    def listing(self, folder: str, transfer: Transfer, deep: bool) -> Contents:
        if is_http(folder):
            raise ValueError(f"{shown(folder)} cannot be listed. Name its files, or use a range such as {{000..146}}.")
        folder = folder.rstrip("/")
        connection, key = self._locate(folder)
        bucket = folder[: len(folder) - len(key)].rstrip("/")
        entries = _all_entries(connection, folder, f"{key}/" if key else "", deep, transfer)

        # Some tools mark a folder with an empty object that has no slash at its end.
        parents = {entry.key.rpartition("/")[0] for entry in entries}
        contents = Contents([], [])
        for entry in entries:
            url = f"{bucket}/{entry.key}"
            if entry.key.endswith("/"):
                contents.marked_folders.append(url.rstrip("/"))
            elif entry.size or entry.key not in parents:
                contents.files.append(self._file(url, entry))
        return contents

    def download(self, file: File, start: int, end: int, write: Callable[[Any], Any], transfer: Transfer) -> None:
        """A response that ends early is continued from its byte offset, with all the patience anew."""
        (store, patience), key = self._locate(file.path)
        download = _Download(store, key, file, start, end, write, transfer)
        while download.position < end:
            try:
                patience.retried(file.path, transfer, download.go_on, is_known=True)
            except OSError as error:
                if error.errno != errno.ESPIPE:
                    raise
                if (start, end) != (0, file.size) or not download.may_ask_for_part:
                    raise RangesIgnored(errno.ENOTSUP, error.strerror) from None
                download.may_ask_for_part = False

    def upload(self, url: str, content: bytes, transfer: Transfer) -> None:
        (store, patience), key = self._locate(url)
        patience.retried(url, transfer, partial(store.put, key, content))


def _all_entries(connection: Connection, url: str, prefix: str, deep: bool, transfer: Transfer) -> list[Entry]:
    entries = _listed_entries(connection, url, prefix, deep, transfer)
    if deep:
        return entries
    aliases = {entry.key for entry in entries if is_same_folder(entry.key, prefix)}
    for alias in sorted(aliases):
        entries += _all_entries(connection, url, alias, deep, transfer)
    return [entry for entry in entries if entry.key not in aliases]


def _listed_entries(connection: Connection, url: str, prefix: str, deep: bool, transfer: Transfer) -> list[Entry]:
    """Each page is retried by itself."""
    store, patience = connection
    following = None

    def next_page() -> TimedPage:
        nonlocal following
        asked_ns = time.monotonic_ns()
        entries, following = patience.retried(url, transfer, partial(store.page, prefix, deep, following))
        return TimedPage(asked_ns, entries)

    def later_pages() -> Iterator[TimedPage]:
        while following is not None:
            yield next_page()

    first = next_page()
    if following is not None and store.has_exact_pages:
        # With some stores, one address is another bucket for each account. The first page tells those apart.
        name = repr((store.address, prefix, deep, first.entries))
        return shared_listing(name, first, later_pages(), transfer)
    return [entry for page in (first, *later_pages()) for entry in page.entries]


class _Download:
    """One range of one object, over as many requests as it takes."""

    def __init__(
        self, store: Store, key: str, file: File, start: int, end: int, write: Callable[[Any], Any], transfer: Transfer
    ) -> None:
        self._store = store
        self._key = key
        self._file = file
        self._end = end
        self._write = write
        self._transfer = transfer
        self._is_retry = False
        self.position = start
        self.may_ask_for_part = True

    def go_on(self) -> None:
        """Makes one request. It counts as a failure only if it brings nothing new."""
        before = self.position
        is_retry, self._is_retry = self._is_retry, True
        is_part = self.may_ask_for_part and (before, self._end) != (0, self._file.size)
        span = (before, self._end) if is_part else None
        body = self._store.get(self._key, span, self._end - before, is_retry)
        try:
            with closing(body.pieces):
                self._require_same_object(body)
                self._take(body, before if is_part else 0)
        except Failure as failure:
            if not failure.may_pass or self.position == before:
                raise

    def _require_same_object(self, body: Body) -> None:
        can_compare = self._store.can_change and not self._file.version.startswith(_UNVERSIONED)
        if body.size not in (None, self._file.size) or (can_compare and body.version != self._file.version):
            raise changed()

    def _take(self, body: Body, offset: int) -> None:
        """`offset` is where the body begins in the object."""
        for piece in body.pieces:
            self._transfer.pause()
            if offset + len(piece) > self._file.size:
                raise changed()
            new = memoryview(piece)[self.position - offset : self._end - offset]
            self._write(new)
            offset += len(piece)
            self.position += len(new)
        if self.position < self._end:
            raise Failure(errno.EIO, "{url}: the response ended early")
