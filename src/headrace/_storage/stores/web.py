"""Web servers. Credentials go to the host that they were given for, and never follow a redirect to another."""

import errno
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote, urlsplit

from headrace._storage.stores import carriers, responses
from headrace._storage.stores.client import Response, split_origin
from headrace._storage.stores.http_store import FIRST_BYTE, HttpStore
from headrace._storage.stores.options import Options
from headrace._storage.stores.redirects import encoded_target, followed, origin_of
from headrace._storage.stores.sockets import basic_authorization
from headrace._storage.stores.store import Failure, Page

_KEPT_LOCATIONS = 10_000
# obstore sends these as they are. It would encode any other character in its own way.
_PLAIN_ENDING = re.compile(r"(/[\w.~=-]+)+$", re.ASCII)


class WebStore(HttpStore):
    """A key is the path of a URL with its query."""

    def __init__(self, root: str, options: Options) -> None:
        super().__init__(options)
        parts = urlsplit(root)
        self.address = origin_of(parts)
        self._headers = dict(options.headers)
        if parts.username is not None:
            self._headers.setdefault("authorization", basic_authorization(parts))
        self._locations: dict[str, str] = {}
        """By key, where a download ended up. Going there at once saves a request for each range."""

    def _url_of(self, key: str) -> str:
        return self.address + encoded_target(key)

    def _credentials(self) -> Mapping[str, str]:
        """Any header may be one."""
        return self._headers

    def _headers_for(self, url: str) -> Mapping[str, str]:
        origin = split_origin(url)[0]
        is_own = origin in (self.address, self.address.replace("http://", "https://"))
        return self._credentials() if is_own else {}

    def _followed(self, method: str, url: str, headers: Mapping[str, str], stays_on_host: bool = False) -> Response:
        """The response at the end of all redirects, or with `stays_on_host` the one that leads elsewhere."""

        def ask(location: str) -> Response:
            return self._client.request(method, location, {**self._headers_for(location), **headers})

        return followed(ask(url), ask, self._options, self.address if stays_on_host else None)

    def _request(self, method: str, key: str, headers: Mapping[str, str]) -> Response:
        if method != "GET":
            return self._followed(method, self._url_of(key), headers)
        url = self._url_of(key)
        location = self._locations.get(key, url)
        response = self._followed(method, location, headers)
        if location != url and response.status not in (200, 206):
            self._locations.pop(key, None)
            if response.status < 500 and response.status != 429:  # A redirect often leads to a URL that expires.
                response.beginning()
                response = self._followed(method, url, headers)
        if response.status in (200, 206):
            if len(self._locations) >= _KEPT_LOCATIONS:
                self._locations.clear()
            self._locations.setdefault(key, response.url)
        return response

    def _failure(self, response: Response) -> Failure:
        advice = "Check the credentials: user:password@ in the URL, or storage_options={'headers': {...}}"
        return responses.failure_of(response, responses.error_code_of(response), advice)

    def _carrier_for(self, key: str) -> tuple[Any, str] | None:
        url = self._locations.get(key) or self._final_url(key)
        headers = self._headers_for(url)
        # If the server starts to redirect, obstore drops this header and would pass on any other.
        if headers.keys() - {"authorization"}:
            return None
        path, mark, query = url.partition("?")
        origin, path = split_origin(path)
        ending = _PLAIN_ENDING.search(path)
        if not ending or not carriers.is_plain_key(ending[0][1:]):
            return self._web_carrier(url, headers), ""
        root = origin + path[: ending.start()] + mark + query
        return self._web_carrier(root, headers), unquote(ending[0][1:])

    def _final_url(self, key: str) -> str:
        """obstore may follow redirects only if it has nothing secret to take along."""
        if self._is_public(key):
            return self._url_of(key)
        response = self._request("GET", key, FIRST_BYTE)
        if response.status not in (200, 206):
            raise self._failure(response)
        response.beginning()
        return self._locations.get(key, response.url)  # One for all threads, so that they share a carrier.

    def _is_public(self, key: str) -> bool:
        return not self._headers and "?" not in key

    def page(self, folder: str, deep: bool, following: Any) -> Page:
        raise Failure(errno.ENOTSUP, "{url} cannot be listed")

    def put(self, key: str, content: bytes) -> None:
        raise Failure(errno.EROFS, "{url} cannot be written. Write the file locally, and upload it")
