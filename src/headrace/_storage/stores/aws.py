"""Finds credentials and settings where Amazon's own tools do, and signs requests."""

import errno
import hashlib
import hmac
import os
import threading
import time
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from headrace._core.extras import needing_extra
from headrace._storage.stores.store import Failure, no_credentials

# A machine's metadata service throttles when many ranks and workers start together, and botocore asks only once.
_METADATA_ATTEMPTS = 3


class Keys(NamedTuple):
    access_key: str
    secret_key: str
    token: str | None

    def __repr__(self) -> str:
        return "Keys(...)"


class Profile(NamedTuple):
    """The settings in `~/.aws/config` that say where requests go."""

    region: str | None = None
    endpoint: str | None = None
    addressing_style: str | None = None
    ca_bundle: str | None = None


def read_profile(name: str | None) -> Profile:
    """botocore is slow to import, so it is left alone if there is nothing for it to read."""
    config_file = os.path.expanduser(os.environ.get("AWS_CONFIG_FILE", "~/.aws/config"))
    keys_file = os.path.expanduser(os.environ.get("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials"))
    if not (name or os.path.exists(config_file) or os.path.exists(keys_file)):
        return Profile()
    with needing_extra("remote", "Reading the configuration of AWS"):
        from botocore.configprovider import ConfiguredEndpointProvider

    session = _session(name)
    config = session.get_scoped_config()
    endpoint = None
    if not session.get_config_variable("ignore_configured_endpoint_urls"):
        endpoint = ConfiguredEndpointProvider(session.full_config, config, "s3", environ={}).provide()
    s3_config = config.get("s3") or {}
    return Profile(config.get("region"), endpoint, s3_config.get("addressing_style"), config.get("ca_bundle"))


def _session(profile: str | None) -> Any:
    with needing_extra("remote", "Finding credentials for s3://"):
        from botocore.session import Session

    session = Session(profile=profile)
    if endpoint := os.environ.get("AWS_METADATA_ENDPOINT"):  # obstore's name for it.
        session.set_config_variable("ec2_metadata_service_endpoint", endpoint)
    attempts = session.get_config_variable("metadata_service_num_attempts")
    session.set_config_variable("metadata_service_num_attempts", max(attempts, _METADATA_ATTEMPTS))
    return session


class FoundKeys:
    """From a profile, SSO, a role, a container or the machine. botocore renews them before they expire."""

    def __init__(self, profile: str | None) -> None:
        self._profile = profile
        self._lock = threading.Lock()
        self._credentials: Any = None
        self._lack: Failure | None = None
        self._has_had_keys = False

    def current(self) -> Keys:
        try:
            credentials = self._credentials or self._search()
            keys = Keys(*credentials.get_frozen_credentials()[:3])
        except Failure:
            raise
        except Exception as error:
            # Only its kind is named, for its text may quote what a credential process has printed.
            problem = f"the credentials for {{url}} could not be fetched ({type(error).__name__})"
            number = errno.EIO if self._has_had_keys else errno.EACCES
            self.forget()
            raise Failure(number, f"{problem}. Check the profile, or log in again", is_answer=False) from None
        self._has_had_keys = True
        return keys

    def _search(self) -> Any:
        with self._lock:
            if self._credentials is None and self._lack is None:
                self._credentials = _session(self._profile).get_credentials()
            if self._credentials is not None:
                return self._credentials
            if self._has_had_keys:
                raise Failure(errno.EIO, "the credentials for {url} are no longer found", is_answer=False)
            # Remembered, as a search that ends at the machine's identity takes seconds.
            self._lack = no_credentials("Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or name a profile")
            raise self._lack

    def forget(self) -> None:
        """Another program may have written new keys into the profile."""
        self._credentials = None


def signed_headers(
    keys: Keys, region: str, method: str, url: str, headers: Mapping[str, str], content: bytes | None
) -> dict[str, str]:
    """Adds Signature Version 4 to headers with names in lower case. The URL is escaped, and its query sorted.

    botocore's signer gives the same, but takes as long as the rest of a request, and a fifth of a second to import.
    """
    host, _, target = url.partition("://")[2].partition("/")
    path, _, query = target.partition("?")
    now = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
    day = now[:8]
    content_hash = hashlib.sha256(content or b"").hexdigest()

    all_headers = {**headers, "host": host, "x-amz-content-sha256": content_hash, "x-amz-date": now}
    if keys.token:
        all_headers["x-amz-security-token"] = keys.token
    names = sorted(name for name in all_headers if name == "host" or name.startswith("x-amz-"))
    header_lines = "".join(f"{name}:{' '.join(all_headers[name].split())}\n" for name in names)
    listed_names = ";".join(names)

    request = "\n".join([method, f"/{path}", query, header_lines, listed_names, content_hash])
    scope = f"{day}/{region}/s3/aws4_request"
    text = "\n".join(["AWS4-HMAC-SHA256", now, scope, hashlib.sha256(request.encode()).hexdigest()])
    signature = hmac.digest(_signing_key(keys.secret_key, scope), text.encode(), "sha256").hex()
    fields = f"Credential={keys.access_key}/{scope}, SignedHeaders={listed_names}, Signature={signature}"
    all_headers["authorization"] = f"AWS4-HMAC-SHA256 {fields}"
    return all_headers


@lru_cache(maxsize=16)
def _signing_key(secret_key: str, scope: str) -> bytes:
    key = f"AWS4{secret_key}".encode()
    for part in scope.split("/"):
        key = hmac.digest(key, part.encode(), "sha256")
    return key
