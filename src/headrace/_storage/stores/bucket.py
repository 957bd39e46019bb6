"""Buckets that speak S3's XML protocol, as Google's do too.

They are listed here and not by obstore, which drops the slash that marks a folder, and fails on one odd key.
"""

import errno
from abc import abstractmethod
from collections.abc import Mapping
from datetime import datetime
from typing import Any
from urllib.parse import quote, unquote_plus
from xml.etree import ElementTree

from headrace._storage.stores.client import Response
from headrace._storage.stores.http_store import HttpStore
from headrace._storage.stores.redirects import followed, is_redirect
from headrace._storage.stores.store import Entry, Failure, Page, is_same_folder, version_from_tag, version_from_time

PUBLIC_ADVICE = "Check the credentials; for a public bucket, pass storage_options={'anon': True}"


class BucketStore(HttpStore):
    has_exact_pages = True
    _listing_parameters: Mapping[str, str] = {}
    _has_sent_content = False
    _has_redirected = False

    @abstractmethod
    def _send(self, method: str, path: str, query: str, headers: Mapping[str, str], content: bytes | None) -> Response:
        """`path` lies below the bucket. It and `query` are escaped. Redirects are not followed."""

    def _request(self, method: str, key: str, headers: Mapping[str, str]) -> Response:
        response = self._read(method, "/" + quote(key), "", headers)
        if method == "GET" and response.status in (200, 206):
            self._has_sent_content = True
        return response

    def _read(self, method: str, path: str, query: str, headers: Mapping[str, str]) -> Response:
        """Gateways redirect to the node that has the data, or to a signed URL. Neither gets the credentials."""
        response = self._send(method, path, query, headers, None)
        if not is_redirect(response):
            return response
        self._has_redirected = True
        return followed(response, lambda url: self._client.request(method, url, headers), self._options)

    def put(self, key: str, content: bytes) -> None:
        response = self._send("PUT", "/" + quote(key), "", {}, content)
        if response.status != 200:
            raise self._failure(response)
        response.beginning()

    def page(self, folder: str, deep: bool, following: Any) -> Page:
        parameters = {"list-type": "2", **self._listing_parameters, **(following or {})}
        if folder:
            parameters["prefix"] = folder
        if not deep:
            parameters["delimiter"] = "/"
        # Sorted, as a signature needs them.
        query = "&".join(f"{name}={quote(value, safe='')}" for name, value in sorted(parameters.items()))
        response = self._read("GET", "", query, {})
        if response.status != 200:
            raise self._failure(response)
        try:
            page = _parsed_page(response.content(), folder)
        except (ElementTree.ParseError, KeyError, ValueError):
            raise Failure(errno.EINVAL, "the listing of {url} is not that of a bucket. Check the endpoint") from None
        if following and page.following == following:
            raise Failure(errno.ENOTSUP, "the store of {url} sends the same page of its listing again and again")
        return page


def _parsed_page(text: bytes, folder: str) -> Page:
    root = ElementTree.fromstring(text)
    namespace, _, kind = root.tag.rpartition("}")
    if kind != "ListBucketResult":
        raise ValueError(kind)
    prefix = namespace + "}" if namespace else ""
    is_escaped = root.findtext(prefix + "EncodingType") == "url"

    entries = []
    for element in root.iterfind(prefix + "Contents"):
        fields = {field.tag.removeprefix(prefix): field.text or "" for field in element}
        key = unquote_plus(fields["Key"]) if is_escaped else fields["Key"]
        version = version_from_tag(fields.get("ETag"))
        if not version and fields.get("LastModified"):
            version = version_from_time(datetime.fromisoformat(fields["LastModified"]).timestamp())
        entries.append(Entry(key, int(fields["Size"]), version))

    for element in root.iterfind(f"{prefix}CommonPrefixes/{prefix}Prefix"):
        subfolder = unquote_plus(element.text or "") if is_escaped else element.text or ""
        if is_same_folder(subfolder, folder):
            entries.append(Entry(subfolder, 0, None))

    if token := root.findtext(prefix + "NextContinuationToken"):
        return Page(entries, {"continuation-token": token})
    if root.findtext(prefix + "IsTruncated") == "true":  # To stop here would lose files.
        raise Failure(errno.ENOTSUP, "the store of {url} cuts its listing short, as it lacks ListObjectsV2")
    return Page(entries)
