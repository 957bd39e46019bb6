"""HTTP requests whose whole answer can be seen. obstore hides the headers, and follows redirects by itself."""

import base64
import errno
import http.client
import os
import ssl
import time
import weakref
from collections import defaultdict
from collections.abc import Generator, Mapping
from functools import cache
from typing import Any, NamedTuple
from urllib.parse import SplitResult, unquote, urlsplit

from headrace._storage.stores.options import checked_header, is_true
from headrace._storage.stores.store import Failure
from headrace._storage.stores.wire import Wire

# Servers and gateways drop idle connections, some without a word.
_IDLE_SECONDS = 15


class _Idle(NamedTuple):
    wire: Wire
    since: float


class Response:
    """Its connection is used again once the body has been read to the end."""

    def __init__(self, method: str, url: str, wire: Wire, idle: list[_Idle]) -> None:
        self.url = url
        self.status, self.headers, self._body = wire.receive(method)
        self._wire: Wire | None = wire
        self._idle = idle

    def pieces(self) -> Generator[bytes, None, None]:
        try:
            yield from self._body
        except OSError as error:
            raise _network_failure(error) from None
        finally:
            self.close()

    def content(self) -> bytes:
        return b"".join(self.pieces())

    def beginning(self) -> bytes:
        """The first piece of a body that matters little, and may be of any size."""
        pieces = self.pieces()
        first = next(pieces, b"")
        next(pieces, None)  # Reaching the end saves the connection.
        pieces.close()
        return first

    def close(self) -> None:
        wire, self._wire = self._wire, None
        if wire and wire.can_be_reused:
            self._idle.append(_Idle(wire, time.monotonic()))
        elif wire:
            wire.close()


class Client:
    """Keeps connections open between requests. Any thread may use it."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        self._options = options
        self._user_agent = checked_header("user-agent", options.get("user_agent", "headrace"))[1]
        self._idle: defaultdict[tuple[int, str], list[_Idle]] = defaultdict(list)
        """By process and origin, since a fork must not use its parent's connections."""
        self._proxies: dict[str, SplitResult | None] = {}
        weakref.finalize(self, _close_all, self._idle)

    def request(self, method: str, url: str, headers: Mapping[str, str], content: bytes | None = None) -> Response:
        """The path and the query of `url` are sent exactly as they are. A redirect is returned, and not followed."""
        origin, target = split_origin(url)
        if origin not in self._proxies:
            self._proxies[origin] = self._proxy_for(urlsplit(origin))
        host = origin.partition("://")[2]
        headers = {"host": host, "user-agent": self._user_agent, "accept-encoding": "identity", **headers}
        proxy = self._proxies[origin]
        if proxy and origin.startswith("http:"):
            target = origin + target
            headers |= _proxy_headers(proxy)

        idle = self._idle[os.getpid(), origin]
        reused = _take_recent(idle)
        while True:
            wire = reused or self._connected(urlsplit(origin), proxy)
            try:
                wire.send(method, target, headers, content)
                return Response(method, url, wire, idle)
            except OSError as error:
                wire.close()
                if not reused or isinstance(error, TimeoutError):
                    raise _network_failure(error) from None
                reused = None  # The server had closed it meanwhile.
            except ValueError:  # Its message may quote a header.
                wire.close()
                raise Failure(errno.EINVAL, "the address or the credentials for {url} hold a bad character") from None

    def _connected(self, origin: SplitResult, proxy: SplitResult | None) -> Wire:
        try:
            connection = self._connection_to(origin, proxy)
            connection.connect()
        except (OSError, http.client.HTTPException) as error:
            raise _network_failure(error) from None
        connection.sock.settimeout(self._options["read_timeout"].total_seconds())
        return Wire(connection.sock)

    def _proxy_for(self, origin: SplitResult) -> SplitResult | None:
        if self._options.get("proxy_url"):
            proxies = {origin.scheme: self._options["proxy_url"], "no": self._options.get("proxy_excludes", "")}
        elif any(name.lower().endswith("_proxy") for name in os.environ):
            from urllib.request import getproxies

            proxies = getproxies()
        else:
            return None
        from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

        proxy = proxies.get(origin.scheme) or proxies.get("all")
        if not proxy or proxy_bypass_environment(origin.netloc, proxies):
            return None
        return urlsplit(proxy if "://" in proxy else f"http://{proxy}")

    def _connection_to(self, origin: SplitResult, proxy: SplitResult | None) -> http.client.HTTPConnection:
        timeout = self._options["connect_timeout"].total_seconds()
        host = f"{proxy.hostname}:{proxy.port or 80}" if proxy else origin.netloc
        if origin.scheme == "http":
            if not is_true(self._options.get("allow_http", True)):
                raise Failure(errno.EINVAL, "{url} would be read without encryption, and allow_http is false")
            return http.client.HTTPConnection(host, timeout=timeout)
        context = _tls_context(
            is_true(self._options.get("allow_invalid_certificates")),
            self._options.get("root_certificate"),
            self._options.get("proxy_ca_certificate"),
        )
        connection = http.client.HTTPSConnection(host, timeout=timeout, context=context)
        if proxy:
            connection.set_tunnel(origin.hostname or "", origin.port or 443, _proxy_headers(proxy))
        return connection


def split_origin(url: str) -> tuple[str, str]:
    """The scheme with the host, and the path with the query. The URL has a path, and no user."""
    scheme, _, rest = url.partition("://")
    host, _, target = rest.partition("/")
    return f"{scheme}://{host}".lower(), f"/{target}"


def basic_authorization(url: SplitResult) -> str:
    """From the user and the password in a URL."""
    pair = f"{unquote(url.username or '')}:{unquote(url.password or '')}"
    return "Basic " + base64.b64encode(pair.encode()).decode()


def _proxy_headers(proxy: SplitResult) -> dict[str, str]:
    return {"proxy-authorization": basic_authorization(proxy)} if proxy.username else {}


def _take_recent(idle: list[_Idle]) -> Wire | None:
    while True:
        try:
            wire, since = idle.pop()
        except IndexError:
            return None
        if time.monotonic() - since < _IDLE_SECONDS:
            return wire
        wire.close()


def _close_all(idle: Mapping[Any, list[_Idle]]) -> None:
    for connections in list(idle.values()):
        for wire, _ in connections:
            wire.close()


@cache
def _tls_context(accepts_any: bool, *authorities: str | bytes | None) -> ssl.SSLContext:
    context = ssl.create_default_context()
    for authority in filter(None, authorities):
        context.load_verify_locations(cadata=authority.decode() if isinstance(authority, bytes) else authority)
    if accepts_any:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    return context


def _network_failure(error: Exception) -> Failure:
    if isinstance(error, ssl.SSLCertVerificationError):
        advice = "To trust another authority, pass storage_options={'verify': path}"
        return Failure(errno.EINVAL, f"the certificate for {{url}} was not accepted ({error.verify_message}). {advice}")
    # The text of an HTTPException may quote the request or the server.
    reason = (error.strerror or str(error)) if isinstance(error, OSError) else type(error).__name__
    return Failure(errno.EIO, f"{{url}}: network error ({reason})", is_answer=False)
