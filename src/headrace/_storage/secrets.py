"""Keeps passwords and signatures out of pickles, which end up in checkpoints and logs.

A pickle holds a ticket in a secret's place. The process that issued it, and its later forks, get the secret back.
Any other process gets a stand-in. Only a pickle that is on its way to a worker holds the secret itself.
"""

import inspect
import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

from headrace._storage.urls import shown

SENDING_VARIABLE = "HEADRACE_PICKLE_SECRETS"
_NOT_SECRET = re.compile(
    "region|endpoint|bucket|container|account_name|timeout|agent|base_url|patience|^(profile|project|verify)$|_style",
    re.IGNORECASE,
)
# What `token` may be to gcsfs, other than a secret.
_WORDS_FOR_TOKEN = ("anon", "cache", "cloud", "google_default")
# Where google-auth, obstore and aiohttp take objects that hold credentials.
_NAMES_OF_OBJECTS = ("token", "credential_provider", "auth")
_SHORTEST_SECRET = 4
_HARMLESS_PARAMETERS = {"alt", "dl", "download", "raw", "versionid"}

_is_sending = ContextVar("is_sending", default=False)
_tickets: dict[int, bytes] = {}
_secrets: dict[bytes, Any] = {}


def secrets_in(options: Mapping[str, Any]) -> Iterator[str]:
    for name, value in options.items():
        if isinstance(value, bytes):
            value = value.decode("latin-1")
        if name in ("headers", "default_headers") and isinstance(value, Mapping):
            # The name of a header says nothing about its value.
            for header in value.values():
                yield from secrets_in({"header": header})
        elif isinstance(value, Mapping):
            yield from secrets_in(value)
        elif isinstance(value, str) and _may_be_secret(name, value):
            yield value
        elif _is_credentials_object(name, value):
            yield repr(value)


def _is_credentials_object(name: str, value: Any) -> bool:
    """A function is pickled by its name, but any other object with all that it holds."""
    is_plain = value is None or isinstance(value, str | bool | os.PathLike) or inspect.isfunction(value)
    return name in _NAMES_OF_OBJECTS and not is_plain


def _may_be_secret(name: str, value: str) -> bool:
    if len(value) < _SHORTEST_SECRET or value.lower() in ("true", "false", *_WORDS_FOR_TOKEN):
        return False
    return not _NOT_SECRET.search(name) or holds_secret(value)


def holds_secret(path: str) -> bool:
    """Servers name their signatures as they like, so any unknown parameter counts as one."""
    if shown(path) == path:
        return False
    head, _, query = path.partition("?")
    names = {name.lower() for name, _ in parse_qsl(query, keep_blank_values=True)}
    return shown(head) != head or not names <= _HARMLESS_PARAMETERS


@contextmanager
def sending_secrets() -> Iterator[None]:
    """For pickling what a worker needs."""
    token = _is_sending.set(True)
    try:
        yield
    finally:
        _is_sending.reset(token)


def may_pickle_secrets() -> bool:
    """Also while multiprocessing starts a process, as for DataLoader's workers or a trainer's ranks."""
    context = sys.modules.get("multiprocessing.context")
    is_spawning = context is not None and context.get_spawning_popen() is not None
    return _is_sending.get() or is_spawning or os.environ.get(SENDING_VARIABLE, "") == "1"


def withheld(secret: Any, stand_in: Any) -> tuple[Any, ...]:
    """A result for `__reduce__`. The secret stays in memory until the process ends."""
    ticket = _tickets.setdefault(id(secret), os.urandom(16))
    _secrets[ticket] = secret
    return _redeemed, (ticket, stand_in)


class Withheld(NamedTuple):
    """The same for a part of what is pickled."""

    secret: Any
    stand_in: Any

    def __reduce__(self) -> tuple[Any, ...]:
        return withheld(self.secret, self.stand_in)


def _redeemed(ticket: bytes, stand_in: Any) -> Any:
    return _secrets.get(ticket, stand_in)
