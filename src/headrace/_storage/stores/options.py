"""Reads `storage_options`, under the names of obstore and of fsspec."""

import os
import re
from collections.abc import Mapping
from datetime import timedelta
from pathlib import Path
from typing import Any

from headrace._storage.stores.patience import DEFAULT_SECONDS, PATIENCE_VARIABLE

_SYNONYMS = {
    "anon": "skip_signature",
    "endpoint_url": "endpoint",
    "key": "access_key_id",
    "profile_name": "profile",
    "region_name": "region",
    "requester_pays": "request_payer",
    "secret": "secret_access_key",
}
# These tune fsspec's own caches and pools, and so mean nothing here.
_FSSPEC_TUNING = {
    *("asynchronous", "block_size", "cache_regions", "cache_timeout", "cache_type", "default_block_size"),
    *("default_cache_type", "default_fill_cache", "listings_expiry_time", "max_concurrency", "max_pool_connections"),
    *("retries", "skip_instance_cache", "tcp_keepalive", "trust_env", "use_listings_cache"),
}
_CLIENT_OPTIONS = {
    *("allow_http", "allow_invalid_certificates", "connect_timeout", "default_content_type", "default_headers"),
    *("http1_only", "http2_keep_alive_interval", "http2_keep_alive_timeout", "http2_keep_alive_while_idle"),
    *("http2_max_frame_size", "http2_only", "pool_idle_timeout", "pool_max_idle_per_host", "proxy_ca_certificate"),
    *("proxy_excludes", "proxy_url", "randomize_addresses", "read_timeout", "root_certificate", "timeout"),
    "user_agent",
}
# A request may take long, but not stall.
_TIMEOUTS = {"connect_timeout": "10s", "read_timeout": "10s", "timeout": "24h"}
_DURATION_PART = re.compile(r"\s*(\d+\.?\d*(?:e-?\d+)?)\s*([a-z]*)\s*")
_UNITS = {"": 1, "ms": 0.001, "msec": 0.001, "millis": 0.001}
_UNITS |= dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1)
_UNITS |= dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60)
_UNITS |= dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600)
_UNITS |= dict.fromkeys(("d", "day", "days"), 86400)
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_HEADER_VALUE = re.compile(r"[\t -~\xa0-\xff]*")


class Options:
    """`storage_options`, sorted by what they are for. A bad one is a ValueError that does not quote a secret."""

    def __init__(self, given: Mapping[str, Any]) -> None:
        self.settings = _flattened(given)
        """Those of the store itself. Each kind of store takes its own from here."""
        client_options = self.settings.pop("client_options", {})
        self.client: dict[str, Any] = _TIMEOUTS | {name.lower(): value for name, value in client_options.items()}
        """Those of the connections, under obstore's names."""
        self.patience = self._take_patience()
        self._take_connection_settings()
        if unknown := self.client.keys() - _CLIENT_OPTIONS:
            raise ValueError(f"client_options has no option {min(unknown)!r}.")
        headers = {**self.client.pop("default_headers", {}), **self.settings.pop("headers", {})}
        self.headers = dict(checked_header(name, value) for name, value in headers.items())
        """By their names in lower case."""

    def _take_patience(self) -> float:
        if "patience" in self.settings:
            return seconds_in(self.settings.pop("patience"), "patience")
        return seconds_in(os.environ.get(PATIENCE_VARIABLE) or DEFAULT_SECONDS, PATIENCE_VARIABLE)

    def _take_connection_settings(self) -> None:
        for name in ("connect_timeout", "read_timeout"):
            seconds = seconds_in(self.settings.pop(name, self.client[name]), name)
            self.client[name] = timedelta(seconds=seconds)
        if "allow_http" in self.settings:
            self.client["allow_http"] = is_true(self.settings.pop("allow_http"))
        if proxies := self.settings.pop("proxies", None):
            self.client["proxy_url"] = proxies.get("https") or proxies.get("http")
        verify = self.settings.pop("verify", True)
        if str(verify).lower() == "false":
            self.client["allow_invalid_certificates"] = True
        elif not is_true(verify):
            self.trust(verify)

    def trust(self, bundle: str | os.PathLike[str]) -> None:
        """Accepts the certificate authorities in that file too."""
        self.client["root_certificate"] = Path(bundle).expanduser().read_text()

    def obstore_arguments(self, url: str, headers: Mapping[str, str]) -> dict[str, Any]:
        """For any store of obstore whose requests go to `url`."""
        client = {"allow_http": url.lower().startswith("http://"), **self.client}
        if headers:
            client["default_headers"] = dict(headers)
        # Retries are ours, so that they can go on from a byte offset and stop with the loader.
        return {"client_options": client, "retry_config": {"max_retries": 0}}


def _flattened(given: Mapping[str, Any]) -> dict[str, Any]:
    """fsspec nests what it passes on to botocore or aiohttp, and obstore takes its settings in `config` too."""
    merged = dict(given)
    for group in ("config", "client_kwargs", "config_kwargs"):
        merged.update(merged.pop(group, None) or {})
    settings = {}
    for name, value in merged.items():
        lower = name.lower()
        if value is not None and lower not in _FSSPEC_TUNING:
            settings[_SYNONYMS.get(lower, lower)] = value
    return settings


def without_prefix(settings: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    """obstore takes `aws_region` for `region`, and so on."""
    short_names = (name.removeprefix(prefix) for name in settings)
    return {_SYNONYMS.get(name, name): value for name, value in zip(short_names, settings.values(), strict=True)}


def from_environment(prefix: str) -> dict[str, Any]:
    """The variables that start with a prefix such as `aws_`, as settings."""
    variables = {name.lower(): value for name, value in os.environ.items() if value}
    return without_prefix({name: value for name, value in variables.items() if name.startswith(prefix)}, prefix)


def is_true(value: Any) -> bool:
    """The command line and the environment give text."""
    return str(value).lower() in ("1", "true", "on", "yes", "y")


def seconds_in(duration: Any, name: str) -> float:
    if isinstance(duration, timedelta):
        return duration.total_seconds()
    text = str(duration).lower()
    parts = _DURATION_PART.findall(text)
    if not parts or _DURATION_PART.sub("", text) or any(unit not in _UNITS for _, unit in parts):
        raise ValueError(f"{name} must be a number of seconds, or a time such as '20min'; got {duration!r}.")
    return sum(float(number) * _UNITS[unit] for number, unit in parts)


def checked_header(name: str, value: str | bytes) -> tuple[str, str]:
    """A line break would end the header, and start another."""
    text = value.decode("latin-1") if isinstance(value, bytes) else str(value)
    if not _HEADER_NAME.fullmatch(name):
        raise ValueError("The name of a header may hold only letters, digits and signs such as '-'.")
    if not _HEADER_VALUE.fullmatch(text):
        raise ValueError(f"The value for the header {name} holds a line break, or another character that it may not.")
    return name.lower(), text
