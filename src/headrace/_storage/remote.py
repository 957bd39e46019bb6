"""Object stores and HTTP servers, through obstore. Every failure is an OSError that names the URL and no secret."""

import errno
import os
import random
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import SplitResult, unquote, urlsplit

from headrace._storage.file import File
from headrace._storage.secrets import SENDING_VARIABLE, may_pickle_secrets, secrets_in, withheld
from headrace._storage.transfers import Transfer
from headrace._storage.urls import is_http, shown

_Result = TypeVar("_Result")

_SCHEMES = {"s3": "S3", "s3a": "S3", "gs": "GCS", "gcs": "GCS", "az": "Azure", "abfs": "Azure", "abfss": "Azure"}
_PAUSES = (0.02, 0.05, 0.1, 0.2, 0.5, 1, 2)
_CHUNK_BYTES = 2**17
# A request may take long, but not stall.
_CLIENT = {"connect_timeout": "10s", "read_timeout": "10s", "timeout": "24h"}
# The names that fsspec, and so pandas and Hugging Face, give to obstore's options.
_FSSPEC_NAMES = {
    "key": "access_key_id",
    "secret": "secret_access_key",
    "anon": "skip_signature",
    "region_name": "region",
}
_UNVERSIONED = "unversioned "
_AWS_FILES = {"AWS_SHARED_CREDENTIALS_FILE": "credentials", "AWS_CONFIG_FILE": "config"}

# obstore starts its threads once, in the first process that uses it.
_runtime: dict[str, int] = {}


class RangesIgnored(OSError):
    """The server answers with the whole object, whatever part is asked for."""


class Remote:
    """The connections of one source. A copy in another process makes its own."""

    def __init__(self, options: Mapping[str, Any] | None, lacks_secrets: bool = False) -> None:
        self._options, self._lacks_secrets = dict(options or {}), lacks_secrets
        self._stores: dict[str, Any] = {}
        self._occasion = os.urandom(8).hex()

    def __reduce__(self) -> tuple[Any, ...]:
        if any(secrets_in(self._options)) and not may_pickle_secrets():
            return withheld(self, self.without_secrets())
        return Remote, (self._options, self._lacks_secrets)

    def without_secrets(self) -> "Remote":
        """It refuses every request, rather than make it as somebody else."""
        return Remote(None, lacks_secrets=True)

    def _locate(self, url: str) -> tuple[Any, str]:
        """A store, and the URL's key in it."""
        if self._lacks_secrets:
            raise PermissionError(
                errno.EACCES,
                f"{shown(url)} needs credentials, which were left out when the dataset was pickled. "
                f"Make the dataset in this process, or set {SENDING_VARIABLE}=1 in the one that pickles it",
            )
        if _runtime.setdefault("process", os.getpid()) != os.getpid():
            advice = "Fork before any URL is read, or start the child with 'spawn'"
            raise OSError(
                errno.ENOTSUP, f"{shown(url)} cannot be read after a fork, which obstore does not survive. {advice}"
            )
        if is_http(url):
            parts = _parts_of(url)
            root, key = parts._replace(path="", fragment="").geturl(), unquote(parts.path).strip("/")
        else:
            scheme, _, rest = url.partition("://")
            bucket, _, key = rest.partition("/")
            root = f"{scheme.lower().replace('gcs', 'gs')}://{bucket}"
        if (store := self._stores.get(root)) is None:
            store = self._stores.setdefault(root, self._connect(root, url))
        return store, key

    def _connect(self, root: str, url: str) -> Any:
        scheme = root.partition("://")[0].lower()
        if scheme not in (*_SCHEMES, "http", "https"):
            raise ValueError(f"{scheme}:// cannot be read. Use a local path, s3://, gs://, az:// or http(s)://.")
        try:
            from obstore import store
        except ImportError:
            raise ImportError(f"Reading {shown(url)} needs the package obstore. Install it.") from None

        given = {**self._options, **self._options.get("client_kwargs", {})}
        config = {_FSSPEC_NAMES.get(name, name): value for name, value in given.items() if value is not None}
        config.pop("client_kwargs", None)
        client = {**_CLIENT, **config.pop("client_options", {})}
        endpoints = [value for name, value in (*config.items(), *os.environ.items()) if "endpoint" in name.lower()]
        is_plain = scheme == "http" or any(str(endpoint).startswith("http://") for endpoint in endpoints)
        client.setdefault("allow_http", str(config.pop("allow_http", is_plain)).lower() == "true")
        # Retries are ours, so that they can go on from a byte offset and stop with the loader.
        common = {"client_options": client, "retry_config": {"max_retries": 0}}
        try:
            if is_http(url):
                return store.HTTPStore.from_url(root, **common)
            if _SCHEMES[scheme] == "S3":
                config = {**_from_aws_profile(config), **config}
            return getattr(store, f"{_SCHEMES[scheme]}Store").from_url(root, **common, **config)
        except Exception as error:
            raise ValueError(f"storage_options for {shown(url)}: {self._reason(error)}") from None

    def stat(self, url: str, transfer: Transfer) -> File:
        store, key = self._locate(url)

        def ask() -> Any:
            try:
                return store.head(key)
            except Exception as error:
                if not (is_http(url) and _status(error) in (403, 405, 501)):
                    raise
            return store.get(key, options={"range": (0, 1)}).meta  # A URL that is signed for GET allows no HEAD.

        meta = self._retried(url, transfer, ask)
        return File(url, meta["size"], self._version(meta), self)

    def _version(self, meta: Mapping[str, Any]) -> str:
        """If a server states none, nothing tells when the object changes. So no other source uses what this caches."""
        return _stated_version(meta) or _UNVERSIONED + self._occasion

    def listing(self, folder: str, transfer: Transfer, deep: bool) -> Iterator[File]:
        if is_http(folder):
            raise ValueError(f"{shown(folder)} cannot be listed. Name its files, or use a range such as {{000..146}}.")
        store, key = self._locate(folder := folder.rstrip("/"))
        bucket = folder[: len(folder) - len(key)].rstrip("/")

        def ask() -> list[Any]:
            if not deep:
                return store.list_with_delimiter(key or None)["objects"]
            return [meta for page in store.list(key or None, chunk_size=1000) for meta in page if not transfer.pause()]  # type: ignore[func-returns-value]

        metas = self._retried(folder, transfer, ask)
        # Consoles mark a folder with an empty object, which obstore lists under the folder's name.
        folders = {key, *(meta["path"].rpartition("/")[0] for meta in metas)}
        files = (meta for meta in metas if meta["size"] or meta["path"] not in folders)
        return (File(f"{bucket}/{meta['path']}", meta["size"], self._version(meta), self) for meta in files)

    def download(self, file: File, start: int, end: int, write: Callable[[Any], Any], transfer: Transfer) -> None:
        """A response that ends early is continued from its byte offset."""
        store, key = self._locate(file.path)
        position, may_ask_for_part = start, True

        def go_on() -> None:
            is_part = may_ask_for_part and (position, end) != (0, file.size)
            response = store.get(key, options={"range": (position, end)} if is_part else {})
            stated = None if file.version.startswith(_UNVERSIONED) else file.version
            if (response.meta["size"], _stated_version(response.meta)) != (file.size, stated):
                raise _Final(errno.ESTALE, f"{file} changed after the dataset was made; make the dataset again")
            take(response, position if is_part else 0)

        def take(response: Any, offset: int) -> None:
            nonlocal position
            for chunk in response.stream(_CHUNK_BYTES):
                transfer.pause()
                new, offset = memoryview(chunk)[position - offset : end - offset], offset + len(chunk)
                try:
                    write(new)
                except OSError as error:
                    raise _Final(*error.args) from None
                position += len(new)
            if position < end:
                raise ConnectionError("the response ended early")

        while position < end:
            before = position
            try:
                self._retried(file.path, transfer, go_on, has_progressed=lambda: position > before)  # noqa: B023
            except RangesIgnored:
                if (start, end) != (0, file.size) or not may_ask_for_part:
                    raise
                may_ask_for_part = False

    def upload(self, url: str, content: bytes, transfer: Transfer) -> None:
        store, key = self._locate(url)
        self._retried(url, transfer, lambda: store.put(key, content))

    def _retried(
        self, url: str, transfer: Transfer, ask: Callable[[], _Result], has_progressed: Callable[[], bool] = bool
    ) -> Any:
        for attempt in count():
            try:
                return ask()
            except _Final as error:
                raise OSError(*error.args) from None
            except Exception as error:
                if has_progressed():
                    return None
                failure = self._as_os_error(error, url)
            # Raised out here, so that the original, with its secrets, is not attached.
            if failure.errno != errno.EIO or attempt == len(_PAUSES):
                raise failure
            transfer.pause(_PAUSES[attempt] * (0.5 + _jitter.random()))

    def _as_os_error(self, error: Exception, url: str) -> OSError:
        """EIO is what may pass."""
        status, kind = _status(error), type(error).__name__
        if isinstance(error, FileNotFoundError) or kind == "NotFoundError" or status == 404:
            return FileNotFoundError(errno.ENOENT, f"{shown(url)} does not exist")
        if kind in ("PermissionDeniedError", "UnauthenticatedError") or status in (401, 403):
            advice = "Check the credentials; for a public bucket, pass storage_options={'skip_signature': True}"
            return PermissionError(errno.EACCES, f"access to {shown(url)} was refused. {advice}")
        if re.search("range request not supported|non-partial response", str(error), re.IGNORECASE):
            return RangesIgnored(errno.ENOTSUP, f"the server of {shown(url)} ignores ranges")
        if status == 416:
            return OSError(errno.ESTALE, f"{shown(url)} changed after the dataset was made; make the dataset again")
        is_final = isinstance(error, ValueError) or (status is not None and status < 500 and status not in (408, 429))
        return OSError(errno.EINVAL if is_final else errno.EIO, f"{shown(url)}: {self._reason(error)}")

    def _reason(self, error: Exception) -> str:
        """The first line, without URLs, the server's own text or anything that was given as a secret."""
        reason = re.sub(r"\w+://\S+", "it", str(error).partition("\n")[0])
        reason = re.sub(r"(status code: \d{3}[^:]*):.*", r"\1", reason)
        for secret in secrets_in(self._options):
            reason = reason.replace(secret, "***")
        return reason


def _parts_of(url: str) -> SplitResult:
    with suppress(ValueError):  # Its message may quote the password.
        parts = urlsplit(url)
        if parts.port is None or parts.port > 0:
            return parts
    raise ValueError(f"{shown(url)} is no valid URL. In a password, escape signs such as / as urllib.parse.quote does.")


def _from_aws_profile(config: Mapping[str, Any]) -> dict[str, Any]:
    """obstore knows the environment and the machine's identity, but not the files of the AWS tools."""
    names = " ".join([*config, *(name for name in os.environ if name.startswith("AWS_"))]).lower()
    files = (os.environ.get(variable, f"~/.aws/{name}") for variable, name in _AWS_FILES.items())
    if re.search("access_key_id|skip_signature|credential_provider", names) or not any(
        Path(f).expanduser().exists() for f in files
    ):
        return {}
    from obstore.auth.boto3 import Boto3CredentialProvider

    with suppress(ValueError):  # The files may hold only settings.
        return {"credential_provider": Boto3CredentialProvider()}
    return {}


class _Final(Exception):
    """An OSError's arguments, for a failure that is not the network's."""


# Apart from the global generator, which users seed.
_jitter = random.Random()


def _status(error: Exception) -> int | None:
    found = re.search(r"status(?: code)?: (\d{3})", str(error))
    return int(found[1]) if found else None


def _stated_version(meta: Mapping[str, Any]) -> str | None:
    """Listings and responses differ in how they quote tags, and in the precision of times."""
    if tag := (meta["e_tag"] or "").removeprefix("W/").strip('"'):
        return tag
    seconds = int(meta["last_modified"].timestamp())  # obstore gives 0 for a missing date.
    return str(seconds) if seconds else None
