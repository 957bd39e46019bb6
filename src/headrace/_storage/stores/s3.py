"""Amazon's S3, and the stores that imitate it."""

import errno
import re
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any
from urllib.parse import quote

from headrace._storage.stores import aws, carriers, responses
from headrace._storage.stores.bucket import PUBLIC_ADVICE, BucketStore
from headrace._storage.stores.client import Response
from headrace._storage.stores.options import Options, from_environment, is_true, without_prefix
from headrace._storage.stores.store import Failure, Store
from headrace._storage.stores.through_obstore import ObstoreStore
from headrace._storage.urls import shown

_KEY_SETTINGS = ("access_key_id", "secret_access_key", "session_token", "token")
_OWN_SETTINGS = {
    *_KEY_SETTINGS,
    *("default_region", "endpoint", "endpoint_url_s3", "profile", "region", "request_payer", "s3"),
    *("signature_version", "skip_signature", "use_ssl", "virtual_hosted_style_request"),
}
_VARIABLES_FOR_OBSTORE = ("s3_express", "server_side_encryption", "sse_customer_key_base64")
_SOURCE_OF_CREDENTIALS = re.compile("credential|role_|identity|metadata|imds|container_|sts_")
_REGION = re.compile(r"[\w-]+", re.ASCII)
_BUCKET = re.compile(r"[\w.:-]+", re.ASCII)
_EXPIRED = ("ExpiredToken", "TokenRefreshRequired", "InvalidTokenId")
_OBSTORE_KEEPS_KEYS = timedelta(seconds=30)


def s3_store(bucket: str, options: Options) -> Store:
    """A setting that only obstore knows, such as one for encryption, leaves all requests to obstore."""
    given = without_prefix(options.settings, "aws_")
    for name in ("bucket", "bucket_name"):
        if given.pop(name, bucket) != bucket:
            raise ValueError(f"{name} names another bucket than the URL does.")
    environment = from_environment("aws_")
    store = S3Store(bucket, options, given, environment)
    others = {name: value for name, value in given.items() if name not in _OWN_SETTINGS}
    if not others and environment.keys().isdisjoint(_VARIABLES_FOR_OBSTORE):
        return store
    return store.through_obstore(others)


class S3Store(BucketStore):
    """Settings that are given come first, then those of the environment, and then those of the profile."""

    # XML cannot hold every character that a key can.
    _listing_parameters = {"encoding-type": "url"}  # noqa: RUF012

    def __init__(self, bucket: str, options: Options, given: Mapping[str, Any], environment: Mapping[str, Any]) -> None:
        if not _BUCKET.fullmatch(bucket):
            raise ValueError("That is no name of a bucket. Credentials belong in storage_options, not in the URL.")
        super().__init__(options)
        settings = {**environment, **given}
        self._bucket = bucket
        self._keys = _keys_from(given, environment)

        region = _first(given, environment, "region", "default_region")
        endpoint = _first(given, environment, "endpoint_url_s3", "endpoint")
        needs_profile = isinstance(self._keys, aws.FoundKeys) or not endpoint
        profile = aws.read_profile(given.get("profile")) if needs_profile else aws.Profile()
        self._region = region or profile.region or "us-east-1"
        self._scheme = "https" if is_true(given.get("use_ssl", True)) else "http"
        self._endpoint = (endpoint or profile.endpoint or "").rstrip("/")
        if self._endpoint and "://" not in self._endpoint:
            self._endpoint = f"{self._scheme}://{self._endpoint}"
        # With obstore's setting, an endpoint names the bucket already. With botocore's, it does not.
        self._endpoint_has_bucket = is_true(settings.get("virtual_hosted_style_request"))
        addressing_style = given.get("s3", {}).get("addressing_style", profile.addressing_style)
        self._is_virtual = self._endpoint_has_bucket or addressing_style == "virtual"
        self._bucket_url = self._url_in(self._region)
        self.address = shown(self._bucket_url)

        self._headers = dict(options.headers)
        payer = settings.get("request_payer")
        self._requester_pays = is_true(payer) or str(payer).lower() == "requester"
        bundle = environment.get("ca_bundle") or profile.ca_bundle
        if bundle and self._bucket_url.startswith("https:") and "root_certificate" not in options.client:
            options.trust(bundle)

    def _url_in(self, region: str) -> str:
        if self._endpoint and self._endpoint_has_bucket:
            return self._endpoint
        domain = "amazonaws.com.cn" if region.startswith("cn-") else "amazonaws.com"
        endpoint = self._endpoint or f"{self._scheme}://s3.{region}.{domain}"
        if self._is_virtual:
            return endpoint.replace("://", f"://{self._bucket}.", 1)
        return f"{endpoint}/{quote(self._bucket)}"

    def _current_keys(self) -> aws.Keys | None:
        return self._keys.current() if isinstance(self._keys, aws.FoundKeys) else self._keys

    def _send(self, method: str, path: str, query: str, headers: Mapping[str, str], content: bytes | None) -> Response:
        region = self._region
        response = self._send_to(region, method, path, query, headers, content)
        # For a bucket in another region, S3 answers 301 or 400, and names the region in a header.
        named_region = response.headers.get("x-amz-bucket-region", region)
        if response.status not in (301, 307, 400) or named_region == region or not _REGION.fullmatch(named_region):
            return response
        response.beginning()
        self._region = named_region
        return self._send_to(named_region, method, path, query, headers, content)

    def _send_to(
        self, region: str, method: str, path: str, query: str, headers: Mapping[str, str], content: bytes | None
    ) -> Response:
        url = self._url_in(region) + path
        if url.count("/") == 2:  # The bucket is in the name of the host.
            url += "/"
        if query:
            url += f"?{query}"
        headers = {**self._headers, **headers}
        if self._requester_pays:
            headers["x-amz-request-payer"] = "requester"
        if keys := self._current_keys():
            headers = aws.signed_headers(keys, region, method, url, headers, content)
        return self._client.request(method, url, headers, content)

    def _failure(self, response: Response) -> Failure:
        code = responses.error_code_of(response)
        if code in _EXPIRED:
            problem = f"the credentials for {{url}} have expired ({code})"
            if not isinstance(self._keys, aws.FoundKeys):
                return Failure(errno.EACCES, f"{problem}. Those of a profile or a role would be renewed")
            self._keys.forget()
            return Failure(errno.EIO, problem)
        if code in ("PermanentRedirect", "AuthorizationHeaderMalformed"):
            return Failure(errno.EINVAL, f"{{url}} is in another region ({code}). Set 'region' in storage_options")
        advice = PUBLIC_ADVICE if self._keys else "The request was anonymous, and the bucket needs credentials"
        return responses.failure_of(response, code, advice)

    def prepare(self) -> None:
        self._carrier()

    def _carrier_for(self, key: str) -> tuple[Any, str] | None:
        if not carriers.is_plain_key(key) or self._headers:
            return None
        # obstore would take a session token along a redirect, so the store must first show that it sends none.
        keys = self._current_keys()
        if keys and keys.token and (self._has_redirected or not self._has_sent_content):
            return None
        return self._carrier(), key

    def _carrier(self) -> Any:
        keys = self._current_keys()
        region = self._region

        def make() -> Any:
            arguments = self._options.obstore_arguments(self._bucket_url, {})
            config = {**self._obstore_config(region), **_obstore_credentials(keys)}
            return carriers.obstore_stores().S3Store(self._bucket, **arguments, **config)

        return self._carriers.get((keys, region), make)

    def _obstore_config(self, region: str) -> dict[str, Any]:
        url = self._url_in(region)
        config = {"region": region, "request_payer": self._requester_pays, "virtual_hosted_style_request": True}
        return {**config, "endpoint": url, "aws_endpoint_url_s3": url}

    def through_obstore(self, settings: Mapping[str, Any]) -> Store:
        """The same bucket, with further settings of obstore."""
        if self._endpoint:
            config = self._obstore_config(self._region)
        else:  # obstore derives the endpoint, which for S3 Express is another.
            config = {"region": self._region, "request_payer": self._requester_pays}
            config["virtual_hosted_style_request"] = self._is_virtual
        if not isinstance(self._keys, aws.FoundKeys):
            config |= _obstore_credentials(self._keys)
        elif not any(map(_SOURCE_OF_CREDENTIALS.search, settings)):
            config["credential_provider"] = self._keys_for_obstore
        make = partial(carriers.obstore_stores().S3Store, self._bucket)
        return ObstoreStore(make, self.address, self._options, {**config, **settings})

    def _keys_for_obstore(self) -> dict[str, Any]:
        keys = self._current_keys()
        assert keys
        expiry = datetime.now(UTC) + _OBSTORE_KEEPS_KEYS
        return {"access_key_id": keys[0], "secret_access_key": keys[1], "token": keys.token, "expires_at": expiry}


def _first(given: Mapping[str, Any], environment: Mapping[str, Any], *names: str) -> str | None:
    return next((str(place[name]) for place in (given, environment) for name in names if place.get(name)), None)


def _keys_from(given: Mapping[str, Any], environment: Mapping[str, Any]) -> aws.Keys | aws.FoundKeys | None:
    """None for anonymous requests."""
    if is_true(given.get("skip_signature", environment.get("skip_signature"))):
        return None
    if "unsigned" in str(given.get("signature_version")).lower():
        return None
    if "profile" in given and "access_key_id" not in given:
        return aws.FoundKeys(given["profile"])
    # The environment's token belongs to the environment's key, and not to another that is given.
    access_key = given.get("access_key_id", environment.get("access_key_id"))
    settings = {**environment, **given} if access_key == environment.get("access_key_id") else given
    secret_key = given.get("secret_access_key", environment.get("secret_access_key"))
    if not access_key and not secret_key:
        return aws.FoundKeys(None)
    if not access_key or not secret_key:
        raise ValueError("The credentials are incomplete: access_key_id and secret_access_key go together.")
    return aws.Keys(access_key, secret_key, _first(given, settings, "session_token", "token"))


def _obstore_credentials(keys: aws.Keys | None) -> dict[str, Any]:
    if keys is None:
        return {"skip_signature": True}
    config = {"skip_signature": False, "access_key_id": keys.access_key, "secret_access_key": keys.secret_key}
    if keys.token:
        config["session_token"] = keys.token
    return config
