"""Which store a URL belongs to. Each kind is imported when it is first used."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import SplitResult, urlsplit

from headrace._storage.secrets import secrets_in
from headrace._storage.stores.options import Options
from headrace._storage.stores.patience import Patience
from headrace._storage.stores.store import Store
from headrace._storage.urls import is_http, shown

_SCHEMES = ("s3", "s3a", "gs", "gcs", "az", "abfs", "abfss", "hf", "http", "https")


class Connection(NamedTuple):
    store: Store
    patience: Patience


def root_and_key(url: str) -> tuple[str, str]:
    """The URL of the store, and the key in it."""
    if is_http(url):
        parts = _parts_of(url)
        query = f"?{parts.query}" if parts.query else ""
        return f"{parts.scheme}://{parts.netloc}", (parts.path or "/") + query
    scheme, _, rest = url.partition("://")
    if scheme.lower() == "hf":
        from headrace._storage.stores.hub import split_hub_url

        return split_hub_url(url)
    bucket, _, key = rest.partition("/")
    return f"{scheme.lower()}://{bucket}", key


def _parts_of(url: str) -> SplitResult:
    with suppress(ValueError):  # Its message may quote the password.
        parts = urlsplit(url)
        if parts.hostname and parts.port != 0:
            return parts
    raise ValueError(f"{shown(url)} is no valid URL. In a password, escape signs such as / as urllib.parse.quote does.")


def connect(root: str, url: str, given: Mapping[str, Any], commits: dict[str, str]) -> Connection:
    """It makes no request. `url` is for messages, and `commits` for `HubStore`."""
    scheme = root.partition("://")[0].lower()
    if scheme not in _SCHEMES:
        raise ValueError(f"{scheme}:// cannot be read. Use a local path, s3://, gs://, az://, hf:// or http(s)://.")
    try:
        options = Options(given)
        store = _store_at(scheme, root, options, commits)
        return Connection(store, Patience(store.address, options.patience))
    except ImportError:
        raise
    except Exception as error:
        from headrace._storage.stores.through_obstore import reason_without_secrets

        reason = reason_without_secrets(error, list(secrets_in(given)))
    # Raised out here, so that the original, with its secrets, is not attached.
    raise ValueError(f"storage_options for {shown(url)}: {reason}")


def _store_at(scheme: str, root: str, options: Options, commits: dict[str, str]) -> Store:
    bucket = root.partition("://")[2]
    if scheme in ("s3", "s3a"):
        from headrace._storage.stores.s3 import s3_store

        return s3_store(bucket, options)
    if scheme in ("gs", "gcs"):
        from headrace._storage.stores.google import google_store

        return google_store(bucket, options)
    if scheme in ("az", "abfs", "abfss"):
        from headrace._storage.stores.azure import azure_store

        return azure_store(root, options)
    if scheme == "hf":
        from headrace._storage.stores.hub import HubStore

        return HubStore(root, options, commits)
    from headrace._storage.stores.web import WebStore

    # Settings of buckets are passed over, as one list of paths may hold both kinds of URL.
    return WebStore(root, options)
