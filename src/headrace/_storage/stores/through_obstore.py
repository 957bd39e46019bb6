"""A store that obstore speaks to on its own: Azure, and other buckets with settings that only obstore knows."""

import errno
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from headrace._storage.secrets import secrets_in
from headrace._storage.stores import carriers, store
from headrace._storage.stores.bucket import PUBLIC_ADVICE
from headrace._storage.stores.options import Options
from headrace._storage.stores.store import Body, Entry, Failure, Page, Span, Store

_Result = TypeVar("_Result")

_PAGE_ENTRIES = 1000
_STATUS = re.compile(r"status(?: code)?: (\d{3})")
_CREDENTIAL_SEARCH = re.compile(
    r"token request|oauth2/|/latest/(api|meta-data)/|computeMetadata|credentials were found"
)
_NO_RANGES = re.compile("range request not supported|non-partial response", re.IGNORECASE)
_ODD_KEY = re.compile("empty path segment|illegal character sequence|invalid path", re.IGNORECASE)


@dataclass
class _Cursor:
    """How far a listing has come. A stream that has failed is replaced by one that starts after the last key."""

    stream: Any = None
    last_key: str | None = None


class ObstoreStore(Store):
    """`make` takes `config` and the options of the client, and returns a store of obstore."""

    def __init__(self, make: Callable[..., Any], address: str, options: Options, config: Mapping[str, Any]) -> None:
        self.address = address
        self._secrets = list(secrets_in({**config, "headers": options.headers}))
        self._has_answered = False
        arguments = options.obstore_arguments(address, options.headers)
        if config.get("use_emulator"):
            arguments["client_options"]["allow_http"] = True
        self._store = make(**arguments, **config)

    def _asked(self, ask: Callable[[], _Result]) -> _Result:
        _require_obstore()
        try:
            result = ask()
        except Exception as error:
            raise self._failure(error) from None
        self._has_answered = True
        return result

    def stat(self, key: str) -> Entry:
        meta = self._asked(lambda: self._store.head(key))
        return Entry(key, meta["size"], carriers.version_in(meta))

    def get(self, key: str, span: Span | None, size: int, is_retry: bool) -> Body:
        _require_obstore()
        self._has_answered = True  # Perhaps in the process that made the dataset.
        return carriers.carried(self._store, key, span, self._failure)

    def put(self, key: str, content: bytes) -> None:
        self._asked(lambda: self._store.put(key, content))

    def page(self, folder: str, deep: bool, following: Any) -> Page:
        prefix = folder.rstrip("/") or None
        if not deep:
            metas = self._asked(lambda: self._store.list_with_delimiter(prefix)["objects"])
            return Page([self._entry_of(meta) for meta in metas])

        cursor: _Cursor = following or _Cursor()
        stream, cursor.stream = cursor.stream, None  # It is put back unless it fails.
        if stream is None:
            stream = self._asked(
                lambda: iter(self._store.list(prefix, offset=cursor.last_key, chunk_size=_PAGE_ENTRIES))
            )
        metas = self._asked(lambda: next(stream, []))
        if not metas:
            return Page([])
        entries = [self._entry_of(meta) for meta in metas]
        cursor.stream, cursor.last_key = stream, entries[-1].key
        return Page(entries, cursor)

    def _entry_of(self, meta: dict[str, Any]) -> Entry:
        """obstore drops the slash that marks a folder. If no empty object has the name that is left, it was there."""
        key = meta["path"]
        if not meta["size"]:
            try:
                self.stat(key)
            except Failure as failure:
                if failure.number != errno.ENOENT:
                    raise
                key += "/"
        return Entry(key, meta["size"], carriers.version_in(meta))

    def _failure(self, error: Exception) -> Failure:
        text, kind = str(error), type(error).__name__
        stated = _STATUS.search(text)
        status = int(stated[1]) if stated else None
        reason = reason_without_secrets(error, self._secrets)
        is_passing = status is None or status >= 500 or status in (408, 429)

        if _CREDENTIAL_SEARCH.search(text):
            if self._has_answered:
                return Failure(
                    errno.EIO, f"the credentials for {{url}} could not be renewed: {reason}", is_answer=False
                )
            return store.no_credentials("Put them in storage_options, or in the store's environment variables")
        if isinstance(error, FileNotFoundError) or kind == "NotFoundError" or status == 404:
            return store.missing()
        if kind in ("PermissionDeniedError", "UnauthenticatedError") or status in (401, 403):
            return Failure(errno.EACCES, f"access to {{url}} was refused. {PUBLIC_ADVICE}")
        if _NO_RANGES.search(text):
            return store.ignores_ranges()
        if status == 416:
            return store.changed()
        if _ODD_KEY.search(text):
            advice = "Rename that object, or name the files to read"
            return Failure(errno.EINVAL, f"{{url}} has a key that this store cannot be asked for: {reason}. {advice}")
        if isinstance(error, ValueError) or not is_passing:
            return Failure(errno.EINVAL, f"{{url}}: {reason}")
        return Failure(errno.EIO, f"{{url}}: {reason}", is_answer=status is not None)


def _require_obstore() -> None:
    if not carriers.obstore_works_here():
        advice = "Fork before any URL is read, or start the child with 'spawn'"
        raise Failure(errno.ENOTSUP, f"{{url}} cannot be read after a fork, which obstore does not survive. {advice}")


def reason_without_secrets(error: Exception, secrets: list[str]) -> str:
    """The first line, without URLs, the server's own text or anything that was given as a secret."""
    reason = str(error).partition("\n")[0]
    reason = re.sub(r"\b(?!hf:)\w+://\S+", "it", reason)
    reason = re.sub(r"(status code: \d{3}[^:]*):.*", r"\1", reason)
    for secret in secrets:
        reason = reason.replace(secret, "***")
    return reason
