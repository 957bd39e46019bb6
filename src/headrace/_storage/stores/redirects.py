"""Follows redirects. Each store says which headers a host may see."""

import errno
import re
from collections.abc import Callable
from urllib.parse import SplitResult, quote, urljoin, urlsplit

from headrace._storage.stores.client import Response, split_origin
from headrace._storage.stores.options import Options, is_true
from headrace._storage.stores.store import Failure

REDIRECTS = (301, 302, 303, 307, 308)
_MOST_REDIRECTS = 10
_LONE_PERCENT = re.compile(r"%(?![0-9a-fA-F]{2})")
_ALLOWED_IN_TARGET = "/?%:@!$&'()*+,;=[]"


def is_redirect(response: Response) -> bool:
    return response.status in REDIRECTS and "location" in response.headers


def followed(
    response: Response, ask: Callable[[str], Response], options: Options, only_origin: str | None = None
) -> Response:
    """The response at the end of all redirects, or the one that leads away from `only_origin`."""
    count = 0
    while is_redirect(response):
        response.beginning()
        url = linked_url(response.url, response.headers["location"])
        if only_origin and split_origin(url)[0] != only_origin:
            break
        loses_encryption = response.url.startswith("https:") and url.startswith("http:")
        if loses_encryption and not is_true(options.client.get("allow_http")):
            advice = "To accept that, pass storage_options={'allow_http': True}"
            raise Failure(errno.EINVAL, f"{{url}} is redirected to a URL without encryption. {advice}")
        count += 1
        if count > _MOST_REDIRECTS:
            raise Failure(errno.ELOOP, f"{{url}} is redirected more than {_MOST_REDIRECTS} times")
        response = ask(url)
    return response


def encoded_target(target: str) -> str:
    """Escapes what a URL may not hold. What is escaped already stays so, since `%2F` is not `/` to every server."""
    return quote(_LONE_PERCENT.sub("%25", target), safe=_ALLOWED_IN_TARGET, errors="surrogateescape")


def linked_url(base: str, link: str) -> str:
    """Where a header of the response for `base` points."""
    try:
        parts = urlsplit(urljoin(base, link))
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid:
        raise Failure(errno.EINVAL, "{url} is redirected to something that is no HTTP URL")
    target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
    sent_bytes = target.encode("latin-1", "replace").decode(errors="surrogateescape")  # Headers are read as Latin-1.
    return origin_of(parts) + encoded_target(sent_bytes)


def origin_of(url: SplitResult) -> str:
    """Without a user, and without the port that goes without saying."""
    host = url.netloc.rpartition("@")[2].lower().removesuffix(":443" if url.scheme == "https" else ":80")
    return f"{url.scheme}://{host if host.isascii() else host.encode('idna').decode()}"
