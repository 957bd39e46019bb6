"""HTTP requests whose whole answer can be seen. obstore hides the headers, and follows redirects by itself."""

import errno
import os
import ssl
import time
import weakref
from collections import defaultdict
from collections.abc import Generator, Mapping
from typing import Any, NamedTuple
from urllib.parse import SplitResult, urlsplit

from headrace._storage.stores.options import checked_header, is_true
from headrace._storage.stores.sockets import open_wire, proxy_for, proxy_headers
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
            self._proxies[origin] = proxy_for(urlsplit(origin), self._options)
        host = origin.partition("://")[2]
        headers = {"host": host, "user-agent": self._user_agent, "accept-encoding": "identity", **headers}
        proxy = self._proxies[origin]
        if proxy and origin.startswith("http:"):
            target = origin + target
            headers |= proxy_headers(proxy)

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
        if origin.scheme == "http" and not is_true(self._options.get("allow_http", True)):
            raise Failure(errno.EINVAL, "{url} would be read without encryption, and allow_http is false")
        try:
            return open_wire(origin, proxy, self._options)
        except OSError as error:
            raise _network_failure(error) from None
        except ValueError:  # Its message may quote a password.
            raise Failure(errno.EINVAL, "the host or the port for {url} is not valid", is_answer=False) from None


def split_origin(url: str) -> tuple[str, str]:
    """The scheme with the host, and the path with the query. The URL has a path, and no user."""
    scheme, _, rest = url.partition("://")
    host, _, target = rest.partition("/")
    return f"{scheme}://{host}".lower(), f"/{target}"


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


def _network_failure(error: OSError) -> Failure:
    if isinstance(error, ssl.SSLCertVerificationError):
        advice = "To trust another authority, pass storage_options={'verify': path}"
        return Failure(errno.EINVAL, f"the certificate for {{url}} was not accepted ({error.verify_message}). {advice}")
    reason = error.strerror or str(error)
    return Failure(errno.EIO, f"{{url}}: network error ({reason})", is_answer=False)
