"""Datasets on the Hugging Face Hub, as in `hf://datasets/owner/name@revision/path`."""

import errno
import json
import os
import re
import threading
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, unquote

from headrace._core.extras import needing_extra
from headrace._storage.stores import responses, store
from headrace._storage.stores.client import Response
from headrace._storage.stores.options import Options, checked_header, is_true
from headrace._storage.stores.redirects import REDIRECTS, linked_url
from headrace._storage.stores.store import Entry, Failure, Page
from headrace._storage.stores.web import WebStore

# As in the Hub's client, only these two kinds of revision may hold slashes that are not escaped.
_URL = re.compile(
    r"hf://datasets/(?P<repository>[\w.-]+/[\w.-]+)"
    r"(?:@(?P<revision>refs/convert/[\w.-]+|refs/pr/\d+|[^/*?\[]+))?"
    r"(?:/(?P<key>.*))?",
    re.IGNORECASE | re.DOTALL,
)
_NEXT_PAGE = re.compile(r'<([^>]*)>\s*;\s*rel="?next"?')
_COMMIT = re.compile(r"[0-9a-f]{40}")
_LOG_IN = "run `hf auth login`, set HF_TOKEN, or pass storage_options={'token': ...}"


def split_hub_url(url: str) -> tuple[str, str]:
    """The repository with its revision, as a URL, and the path in it."""
    match = _URL.fullmatch(url)
    if not match:
        raise ValueError("A URL of the Hub has the form hf://datasets/owner/name/path, or .../name@revision/path.")
    end = match.end("revision") if match["revision"] else match.end("repository")
    return url[:end], match["key"] or ""


class HubStore(WebStore):
    """It reads one commit throughout, even if the branch moves on.

    Args:
        commits: The commit that each root stands for. Copies of the dataset in other processes get them too.
    """

    can_change = False

    def __init__(self, root: str, options: Options, commits: dict[str, str]) -> None:
        with needing_extra("remote", f"Reading {root}"):
            from huggingface_hub import constants, utils
        settings = dict(options.settings)
        endpoint = settings.pop("endpoint", None) or os.environ.get("HF_ENDPOINT") or constants.ENDPOINT
        super().__init__(endpoint, options)
        self._endpoint = self.address + "".join(endpoint.rstrip("/").partition("://")[2].partition("/")[1:])
        self._token = settings.pop("token", None)
        if str(self._token).lower() in ("true", "false"):
            self._token = is_true(self._token)
        if is_true(settings.pop("skip_signature", False)):
            self._token = False
        if settings:
            raise ValueError(f"The Hub has no option {min(settings)!r}. It takes 'token' and 'endpoint'.")
        self._token_to_send = utils.get_token_to_send
        self._credentials()  # A token that is asked for and absent is an error now.

        match = _URL.fullmatch(root)
        assert match
        self._root = root
        self._repository = match["repository"]
        self._revision = unquote(match["revision"] or "main")
        self._commits = commits
        self._commit_lock = threading.Lock()

    def _credentials(self) -> Mapping[str, str]:
        token = self._token_to_send(self._token)  # Each time, as the Hub's client renews tokens that expire.
        if not token:
            return self._headers
        return dict([checked_header("authorization", f"Bearer {token}")], **self._headers)

    def _is_public(self, key: str) -> bool:
        return False  # The Hub limits requests, so each file's redirect is followed once and remembered.

    def _followed(self, method: str, url: str, headers: Mapping[str, str], stays_on_host: bool = False) -> Response:
        if is_true(os.environ.get("HF_HUB_OFFLINE")):
            raise Failure(errno.ENETDOWN, "{url} cannot be read while HF_HUB_OFFLINE is set", is_answer=False)
        return super()._followed(method, url, headers, stays_on_host)

    def _commit(self) -> str:
        if self._root not in self._commits:
            with self._commit_lock:
                if self._root not in self._commits:
                    self._commits[self._root] = self._find_commit()
        return self._commits[self._root]

    def _find_commit(self) -> str:
        if _COMMIT.fullmatch(self._revision):
            return self._revision
        revision = quote(self._revision, safe="")
        info, _ = self._json_at(f"{self._endpoint}/api/datasets/{self._repository}/revision/{revision}?expand=sha")
        commit = info.get("sha") if isinstance(info, dict) else None
        if not _COMMIT.fullmatch(str(commit)):
            raise _not_the_hub()
        return str(commit)

    def _json_at(self, url: str) -> tuple[Any, Response]:
        response = self._followed("GET", url, {})
        if response.status != 200:
            raise self._failure(response)
        try:
            return json.loads(response.content()), response
        except ValueError:
            raise _not_the_hub() from None

    def _url_of(self, key: str) -> str:
        return f"{self._endpoint}/datasets/{self._repository}/resolve/{self._commit()}/{quote(key)}"

    def stat(self, key: str) -> Entry:
        if not key:
            raise store.missing()  # A repository is no file.
        response = self._followed("HEAD", self._url_of(key), {}, stays_on_host=True)
        if response.status not in (200, *REDIRECTS):
            raise self._failure(response)
        response.beginning()
        # A large file lies on another host, and the redirect to it has its size and its hash.
        headers = response.headers
        size = headers.get("x-linked-size") or (headers.get("content-length") if response.status == 200 else None)
        if not (size and size.isdecimal() and int(size)):
            return self._stat_with_get(key)
        return Entry(key, int(size), store.version_from_tag(headers.get("x-linked-etag") or headers.get("etag")))

    def page(self, folder: str, deep: bool, following: Any) -> Page:
        below = "/" + quote(folder.rstrip("/"), safe="") if folder else ""
        tree = f"{self._endpoint}/api/datasets/{self._repository}/tree/{self._commit()}{below}"
        try:
            items, response = self._json_at(following or f"{tree}?recursive={str(deep).lower()}&expand=false")
        except Failure as failure:
            if failure.template != store.missing().template or following:
                raise
            return Page([])  # As in a bucket, a folder that is not there has no files.
        try:
            entries = [_entry_of(item) for item in items if item["type"] == "file"]
        except (KeyError, TypeError):
            raise _not_the_hub() from None
        link = _NEXT_PAGE.search(response.headers.get("link", ""))
        return Page(entries, linked_url(response.url, link[1]) if link else None)

    def _failure(self, response: Response) -> Failure:
        response.beginning()
        code = response.headers.get("x-error-code")
        if code == "RevisionNotFound":
            return Failure(errno.ENOENT, f"{{url}} does not exist: the dataset has no revision {self._revision!r}")
        if code == "GatedRepo":
            return Failure(errno.EACCES, f"{{url}} is gated. Accept its terms on the Hub, and {_LOG_IN}")
        # The Hub does not tell a stranger whether a private dataset exists.
        if code == "RepoNotFound" or response.status == 401:
            problem = "the token gives no access to it" if self._credentials() else "no credentials were found"
            return Failure(
                errno.EACCES, f"{{url}} does not exist, or it is private and {problem}. To log in, {_LOG_IN}"
            )
        return responses.failure_of(response, "", f"To log in, {_LOG_IN}")


def _entry_of(item: Mapping[str, Any]) -> Entry:
    """The version is the hash of the content, so a new commit keeps the cached copies of the files that it keeps."""
    large_file = item.get("lfs")
    return Entry(item["path"], item["size"], large_file["oid"] if large_file else item["oid"])


def _not_the_hub() -> Failure:
    return Failure(errno.EINVAL, "the answer for {url} is not one of the Hub. Check HF_ENDPOINT")
