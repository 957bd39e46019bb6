"""What every kind of store offers. Each method makes one attempt, and `Patience` repeats those that may pass."""

import errno
from abc import ABC, abstractmethod
from collections.abc import Generator
from typing import Any, NamedTuple, TypeAlias

Span: TypeAlias = tuple[int, int]
"""The first byte of a range, and the byte after its last."""


class Entry(NamedTuple):
    """One object. A key that ends in a slash stands for a folder."""

    key: str
    size: int
    version: str | None


class Page(NamedTuple):
    """A part of a listing."""

    entries: list[Entry]
    following: Any = None
    """What the store needs to give the next page. The last page has None."""


class Body(NamedTuple):
    """An answer to a download, with the size and the version of the whole object."""

    size: int | None
    version: str | None
    pieces: Generator[Any, None, None]
    """Closing it gives up the rest."""


class Failure(Exception):
    """Why an attempt failed. It holds no secret.

    Args:
        number: Its `errno`. EIO is what may pass.
        template: The message, with `{url}` for the object.
        is_answer: Whether the store itself said so, as opposed to being out of reach.
        retry_after: The seconds that the store asked to be left alone for.
    """

    def __init__(self, number: int, template: str, is_answer: bool = True, retry_after: float = 0) -> None:
        super().__init__(template)
        self.number = number
        self.template = template
        self.is_answer = is_answer
        self.retry_after = retry_after

    @property
    def may_pass(self) -> bool:
        return self.number == errno.EIO

    def text_for(self, shown_url: str) -> str:
        return self.template.replace("{url}", shown_url)


class Store(ABC):
    """One bucket, web server or repository."""

    address: str
    """Where its requests go, without any secret."""
    has_exact_pages = False
    """Whether each page of a listing is one request, made when the page is asked for."""
    can_change = True
    """Whether a key may come to stand for other bytes while a dataset reads it."""

    def prepare(self) -> None:  # noqa: B027
        """Does what downloads will need. It runs beside the first request, which mostly waits."""

    @abstractmethod
    def stat(self, key: str) -> Entry: ...

    @abstractmethod
    def page(self, folder: str, deep: bool, following: Any) -> Page:
        """`folder` is empty or ends in a slash. `following` is None, or comes from the page before."""

    @abstractmethod
    def get(self, key: str, span: Span | None, size: int, is_retry: bool) -> Body:
        """`size` is the number of bytes that are expected. Without a span, the whole object is asked for."""

    @abstractmethod
    def put(self, key: str, content: bytes) -> None: ...


def is_same_folder(key: str, folder: str) -> bool:
    """To a bucket, `a//` and `a/./` are subfolders of `a/`. To a disk, they are `a/` itself."""
    return key in (f"{folder}/", f"{folder}./")


def missing() -> Failure:
    return Failure(errno.ENOENT, "{url} does not exist")


def changed() -> Failure:
    return Failure(
        errno.ESTALE,
        "{url} changed after the dataset was made; make the dataset again. "
        "If it did not change, several mirrors with different ETags may answer to that name, so name one of them",
    )


def ignores_ranges() -> Failure:
    return Failure(errno.ESPIPE, "the server of {url} ignores ranges")


def no_credentials(where_to_put_them: str) -> Failure:
    return Failure(
        errno.EACCES,
        f"no credentials were found for {{url}}. {where_to_put_them}. "
        "For a public bucket, pass storage_options={'anon': True}",
    )


def version_from_tag(tag: str | None) -> str | None:
    """Listings and responses differ in how they quote an ETag."""
    return (tag or "").removeprefix("W/").strip('"') or None


def version_from_time(timestamp: float) -> str | None:
    """Listings and responses differ in the precision of times. The time 0 stands for a missing date."""
    seconds = int(timestamp)
    return str(seconds) if seconds else None
