"""What all stores that speak plain HTTP have in common."""

import errno
from abc import abstractmethod
from collections.abc import Mapping
from typing import Any

from headrace._storage.stores import carriers, responses, store
from headrace._storage.stores.client import Client, Response
from headrace._storage.stores.options import Options
from headrace._storage.stores.store import Body, Entry, Failure, Span, Store

FIRST_BYTE = {"range": "bytes=0-0"}
# A URL that is signed for GET allows no HEAD, and only the answer to a GET has a body that names the cause.
_ASK_AGAIN_WITH_GET = (200, 400, 403, 405, 501)


class HttpStore(Store):
    def __init__(self, options: Options) -> None:
        self._options = options
        self._client = Client(options.client)
        self._carriers = carriers.Carriers()

    @abstractmethod
    def _request(self, method: str, key: str, headers: Mapping[str, str]) -> Response:
        """Asks for an object, with credentials."""

    @abstractmethod
    def _failure(self, response: Response) -> Failure: ...

    @abstractmethod
    def _carrier_for(self, key: str) -> tuple[Any, str] | None:
        """A store of obstore that can download the object, and the object's key in it."""

    def stat(self, key: str) -> Entry:
        response = self._request("HEAD", key, {})
        size = responses.size_of(response)
        # Some servers give a length of 0, or none, in answer to every HEAD.
        if response.status == 200 and size:
            response.content()
            return Entry(key, size, responses.version_of(response))
        if response.status not in _ASK_AGAIN_WITH_GET:
            raise self._failure(response)
        response.content()
        return self._stat_with_get(key)

    def _stat_with_get(self, key: str) -> Entry:
        response = self._request("GET", key, FIRST_BYTE)
        size = responses.size_of(response)
        is_empty = response.status == 416  # It has no first byte.
        if is_empty or (response.status == 206 and size is None):
            response.beginning()
            response = self._request("GET", key, {})
            size = responses.size_of(response)
        if response.status not in (200, 206):
            raise self._failure(response)
        if size is None:
            size = sum(map(len, response.pieces()))
        else:
            response.beginning()
        return Entry(key, size, responses.version_of(response))

    def get(self, key: str, span: Span | None, size: int, is_retry: bool) -> Body:
        if size >= carriers.LEAST_BYTES and not is_retry and carriers.obstore_works_here():
            found = self._carrier_for(key)
            if found:
                return carriers.carried(*found, span, carriers.unexplained)

        headers = {"range": f"bytes={span[0]}-{span[1] - 1}"} if span else {}
        response = self._request("GET", key, headers)
        if response.status not in (200, 206):
            raise self._failure(response)
        if span and response.status == 200:
            response.close()
            raise store.ignores_ranges()
        if responses.first_byte_of(response) != (span[0] if span else 0):
            response.close()
            raise Failure(errno.EINVAL, "the server of {url} sent another range than it was asked for")
        return Body(responses.size_of(response), responses.version_of(response), response.pieces())

    def _web_carrier(self, root: str, headers: Mapping[str, str]) -> Any:
        """It sends these headers with each request for a key below `root`."""

        def make() -> Any:
            return carriers.obstore_stores().HTTPStore.from_url(root, **self._options.obstore_arguments(root, headers))

        return self._carriers.get((root, *headers.items()), make)
