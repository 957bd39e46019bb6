"""Google Cloud Storage, through its XML API, with credentials from Google's own library."""

import errno
import json
import os
import threading
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote

from headrace._core.extras import needing_extra
from headrace._storage.stores import carriers, responses
from headrace._storage.stores.bucket import PUBLIC_ADVICE, BucketStore
from headrace._storage.stores.client import Response
from headrace._storage.stores.options import Options, checked_header, from_environment, is_true, without_prefix
from headrace._storage.stores.store import Failure, Store, no_credentials
from headrace._storage.stores.through_obstore import ObstoreStore
from headrace._storage.urls import shown

_ENDPOINT = "https://storage.googleapis.com"
_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]
_KEY_FILES = ("service_account", "service_account_path", "application_credentials")
_SETTINGS = {
    *_KEY_FILES,
    *("access", "base_url", "bearer_token", "consistency", "endpoint", "project", "request_payer"),
    *("service_account_key", "skip_signature", "token"),
}
# What gcsfs takes as `token` to mean that credentials are to be looked for.
_SEARCHES = ("google_default", "cloud", "cache")


def google_store(bucket: str, options: Options) -> Store:
    given = without_prefix(options.settings, "google_")
    if given.keys() <= _SETTINGS:
        return GoogleStore(bucket, options, given)
    address = shown(given.get("base_url", _ENDPOINT))
    return ObstoreStore(partial(carriers.obstore_stores().GCSStore, bucket), address, options, options.settings)


class GoogleStore(BucketStore):
    def __init__(self, bucket: str, options: Options, given: Mapping[str, Any]) -> None:
        super().__init__(options)
        environment = from_environment("google_")
        settings = {**environment, **given}
        # google-auth reads GOOGLE_APPLICATION_CREDENTIALS by itself. The others are obstore's.
        variables = {name: value for name, value in environment.items() if name.startswith(("service_", "bearer_"))}
        self._is_anonymous = is_true(settings.get("skip_signature")) or given.get("token") == "anon"
        self._source = None if self._is_anonymous else _source_in(given) or _source_in(variables)
        """An access token, the content of a key file, or credentials of google-auth. None for the default ones."""
        self._credentials: Any = None
        self._lock = threading.Lock()
        self._has_had_token = False
        self._lacks_credentials = False

        key_file = self._source if isinstance(self._source, dict) else {}
        self._is_anonymous |= bool(key_file.get("disable_oauth"))  # These two fields are obstore's, for emulators.
        endpoint = given.get("endpoint") or settings.get("base_url") or key_file.get("gcs_base_url")
        endpoint = endpoint or os.environ.get("STORAGE_EMULATOR_HOST") or _ENDPOINT
        if "://" not in endpoint:
            endpoint = f"http://{endpoint}"
        self._bucket_url = f"{endpoint.rstrip('/')}/{quote(bucket)}"
        self.address = shown(self._bucket_url)

        # Otherwise an object with `Content-Encoding: gzip` is inflated on the way, and has no length and no ranges.
        self._headers = {"accept-encoding": "gzip", **options.headers}
        if payer := _paying_project(given):
            self._headers.update([checked_header("x-goog-user-project", payer)])

    def _all_headers(self) -> dict[str, str]:
        if self._is_anonymous:
            return self._headers
        token = self._source if isinstance(self._source, str) else self._token()
        return {**self._headers, "authorization": f"Bearer {token}"}

    def _token(self) -> str:
        with needing_extra("remote", "Finding credentials for gs://"):
            from google.auth import exceptions
            from google.auth.transport.requests import Request

        with self._lock:
            if self._lacks_credentials:  # Remembered, as a search that ends at the machine's identity takes seconds.
                raise _no_credentials()
            try:
                self._credentials = self._credentials or _credentials_from(self._source)
                if not self._credentials.valid:
                    self._credentials.refresh(Request())
            except exceptions.GoogleAuthError as error:
                if isinstance(error, exceptions.DefaultCredentialsError) and self._source is None:
                    self._lacks_credentials = not self._has_had_token
                    raise _no_credentials() from None
                # Only its kind is named, for its text may quote the credentials.
                problem = f"the credentials for {{url}} could not be fetched ({type(error).__name__})"
                may_pass = self._has_had_token or error.retryable
                raise Failure(errno.EIO if may_pass else errno.EACCES, problem, is_answer=False) from None
            self._has_had_token = True
            return str(self._credentials.token)

    def _send(self, method: str, path: str, query: str, headers: Mapping[str, str], content: bytes | None) -> Response:
        url = self._bucket_url + path + (f"?{query}" if query else "")
        return self._client.request(method, url, {**self._all_headers(), **headers}, content)

    def _failure(self, response: Response) -> Failure:
        return responses.failure_of(response, responses.error_code_of(response), PUBLIC_ADVICE)

    def _carrier_for(self, key: str) -> tuple[Any, str] | None:
        if not carriers.is_plain_key(key) or self._options.headers:
            return None
        return self._web_carrier(self._bucket_url, self._all_headers()), key


def _source_in(settings: Mapping[str, Any]) -> Any:
    if "bearer_token" in settings:
        return settings["bearer_token"]
    if "service_account_key" in settings:
        return json.loads(settings["service_account_key"])
    token = settings.get("token")
    paths = [settings[name] for name in _KEY_FILES if name in settings]
    if isinstance(token, str | os.PathLike) and (str(token).endswith(".json") or os.path.isfile(token)):
        paths.insert(0, token)
    if paths:
        return json.loads(Path(paths[0]).expanduser().read_bytes())
    return None if token in _SEARCHES else token


def _credentials_from(source: Any) -> Any:
    import google.auth

    if source is None:
        return google.auth.default(scopes=_SCOPES)[0]
    if isinstance(source, dict) and source.get("type") == "service_account":
        from google.oauth2.service_account import Credentials

        return Credentials.from_service_account_info(source, scopes=_SCOPES)
    if isinstance(source, dict):
        return google.auth.load_credentials_from_dict(source, scopes=_SCOPES)[0]
    return source


def _paying_project(given: Mapping[str, Any]) -> str | None:
    """gcsfs takes True for the setting `project`, or the name of another."""
    payer = given.get("request_payer", False)
    if not is_true(payer):
        return None if str(payer).lower() == "false" else str(payer)
    if "project" not in given:
        raise ValueError("requester_pays needs the 'project' that pays.")
    return str(given["project"])


def _no_credentials() -> Failure:
    return no_credentials("Run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS")
