"""Opens connections, directly or through a proxy."""

import base64
import errno
import ipaddress
import os
import socket
import ssl
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from typing import Any
from urllib.parse import SplitResult, unquote, urlsplit

from headrace._core.extras import needing_extra
from headrace._storage.stores.options import is_true
from headrace._storage.stores.store import Failure
from headrace._storage.stores.wire import Wire

_USUAL_PORTS = {"http": 80, "https": 443}


def proxy_for(origin: SplitResult, options: Mapping[str, Any]) -> SplitResult | None:
    if options.get("proxy_url"):
        proxies = {origin.scheme: options["proxy_url"], "no": options.get("proxy_excludes", "")}
    elif any(name.lower().endswith("_proxy") for name in os.environ):
        from urllib.request import getproxies

        proxies = getproxies()
    else:
        return None
    proxy = proxies.get(origin.scheme) or proxies.get("all")
    if not proxy or _is_excluded(origin, proxies.get("no", "")):
        return None

    with suppress(ValueError):  # Its message may quote the password.
        parts = urlsplit(proxy if "://" in proxy else f"http://{proxy}")
        if parts.scheme in _USUAL_PORTS and parts.hostname and parts.port != 0:
            return parts
    raise Failure(errno.EINVAL, "the proxy for {url} is no valid http:// or https:// URL", is_answer=False)


def _is_excluded(origin: SplitResult, exclusions: str) -> bool:
    """Clusters list networks such as `10.0.0.0/8` among the names, and urllib knows only names."""
    from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

    for exclusion in exclusions.split(","):
        with suppress(ValueError):
            if ipaddress.ip_address(origin.hostname or "") in ipaddress.ip_network(exclusion.strip(), strict=False):
                return True
    return bool(proxy_bypass_environment(origin.netloc, {"no": exclusions}))


def basic_authorization(url: SplitResult) -> str:
    """From the user and the password in a URL."""
    pair = f"{unquote(url.username or '')}:{unquote(url.password or '')}"
    return "Basic " + base64.b64encode(pair.encode()).decode()


def proxy_headers(proxy: SplitResult) -> dict[str, str]:
    return {"proxy-authorization": basic_authorization(proxy)} if proxy.username else {}


def open_wire(origin: SplitResult, proxy: SplitResult | None, options: Mapping[str, Any]) -> Wire:
    """A proxy is asked for a tunnel to an https:// origin. Any other origin is named in each request to the proxy."""
    peer = proxy or origin
    connected = socket.create_connection((peer.hostname, _port_of(peer)), options["connect_timeout"].total_seconds())
    try:
        connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if peer.scheme == "https":
            connected = _encrypted(connected, peer, options)
        if proxy and origin.scheme == "https":
            host = origin.netloc if origin.port else f"{origin.netloc}:{_port_of(origin)}"
            Wire(connected).become_tunnel(host, proxy_headers(proxy))
            connected = _encrypted(connected, origin, options)
        connected.settimeout(options["read_timeout"].total_seconds())
    except BaseException:
        connected.close()
        raise
    return Wire(connected)


def _port_of(url: SplitResult) -> int:
    return url.port or _USUAL_PORTS[url.scheme]


def _encrypted(connected: socket.socket, peer: SplitResult, options: Mapping[str, Any]) -> Any:
    context = _tls_context(
        is_true(options.get("allow_invalid_certificates")),
        options.get("root_certificate"),
        options.get("proxy_ca_certificate"),
    )
    if isinstance(connected, ssl.SSLSocket):  # `ssl` cannot put one encrypted connection inside another.
        with needing_extra("remote", "Reading through an HTTPS proxy"):
            from urllib3.util.ssltransport import SSLTransport

        return SSLTransport(connected, context, peer.hostname)
    return context.wrap_socket(connected, server_hostname=peer.hostname)


@cache
def _tls_context(accepts_any: bool, *authorities: str | bytes | None) -> ssl.SSLContext:
    context = ssl.create_default_context()
    for authority in filter(None, authorities):
        context.load_verify_locations(cadata=authority.decode() if isinstance(authority, bytes) else authority)
    if accepts_any:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    return context
