"""Large bodies come through obstore.

Python's `ssl` takes the GIL back after each record of 16 KiB, which would slow both the download and the training
step. obstore takes it once for a large piece. But obstore cannot say enough about a failure, so a request that fails
here is repeated through `Client`.
"""

import errno
import os
import re
import threading
from collections.abc import Callable, Generator, Hashable
from typing import Any

from headrace._core.extras import needing_extra
from headrace._storage.stores.store import Body, Failure, Span, version_from_tag, version_from_time

LEAST_BYTES = 2**18
_PIECE_BYTES = 2**18
_KEPT_CARRIERS = 256
# obstore refuses empty parts, `.`, `..` and control characters, and strips slashes from the ends.
_ODD_KEY = re.compile(r"(^|/)\.{0,2}(/|$)|[\x00-\x1f\x7f]")

_first_user: dict[str, int] = {}


def obstore_works_here() -> bool:
    """obstore starts its threads once, in the first process that uses it, so a later fork has none."""
    return _first_user.setdefault("process", os.getpid()) == os.getpid()


def obstore_stores() -> Any:
    with needing_extra("remote", "Reading from a URL"):
        from obstore import store
    return store


def is_plain_key(key: str) -> bool:
    return not _ODD_KEY.search(key)


class Carriers:
    """Stores of obstore, which are dear to make, by what they were made from."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._carriers: dict[Hashable, Any] = {}

    def get(self, identity: Hashable, make: Callable[[], Any]) -> Any:
        with self._lock:
            if identity not in self._carriers:
                if len(self._carriers) == _KEPT_CARRIERS:
                    del self._carriers[next(iter(self._carriers))]
                self._carriers[identity] = _made(make)
            return self._carriers[identity]


def _made(make: Callable[[], Any]) -> Any:
    try:
        return make()
    except ImportError:
        raise
    except Exception as error:  # Its text may quote a secret.
        problem = f"obstore does not accept the storage_options for {{url}} ({type(error).__name__})"
        raise Failure(errno.EINVAL, problem, is_answer=False) from None


def carried(carrier: Any, key: str, span: Span | None, explain: Callable[[Exception], Failure]) -> Body:
    """Starts a download. `explain` turns an exception of obstore into a failure."""
    try:
        response = carrier.get(key, options={"range": span} if span else {})
    except Exception as error:
        raise explain(error) from None

    def pieces() -> Generator[Any, None, None]:
        try:
            yield from response.stream(_PIECE_BYTES)
        except Exception as error:
            raise explain(error) from None

    meta = response.meta
    return Body(meta["size"], version_in(meta), pieces())


def version_in(meta: dict[str, Any]) -> str | None:
    return version_from_tag(meta["e_tag"]) or version_from_time(meta["last_modified"].timestamp())


def unexplained(error: Exception) -> Failure:
    """For a failure that the next attempt will look into."""
    return Failure(errno.EIO, "{url}: the download failed", is_answer=False)
