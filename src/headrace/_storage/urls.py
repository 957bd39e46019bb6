"""Paths that may be URLs. Only an HTTP URL has a query; in a bucket, `?` belongs to the name or the glob."""

import itertools
import posixpath
import re

from headrace._core.redacting import redacted, redacted_url

_SCHEME = re.compile(r"[a-zA-Z][a-zA-Z0-9+]*://")
_HTTP = re.compile(r"https?://", re.IGNORECASE)
_BRACES = re.compile(r"\{(\d+\.\.\d+|[^{},]*(?:,[^{},]*)+)\}")
_MAX_EXPANSIONS = 10_000_000


def is_url(path: str) -> bool:
    return bool(_SCHEME.match(path))


def is_http(path: str) -> bool:
    return bool(_HTTP.match(path))


def is_hub(path: str) -> bool:
    return path.lower().startswith("hf://")


def shown(path: str) -> str:
    """Without a password or a query, either of which may be a secret."""
    return redacted_url(path) if is_url(path) else redacted(path)


def _without_query(path: str) -> tuple[str, str]:
    head, mark, query = path.partition("?") if is_http(path) else (path, "", "")
    return head, mark + query


def name_of(path: str) -> str:
    return posixpath.basename(shown(path) if is_http(path) else path)


def folder_of(path: str) -> str:
    """The query is kept, as a token often opens a whole folder."""
    head, query = _without_query(path)
    return posixpath.dirname(head) + query


def inside(folder: str, name: str) -> str:
    head, query = _without_query(folder)
    return posixpath.join(head, name) + query


def expand_braces(pattern: str) -> list[str]:
    """Ranges such as `{000..146}`, and choices such as `{train,test}`."""
    head, query = _without_query(pattern)
    pieces = _BRACES.split(head)
    choices = [_choices(piece) if index % 2 else [piece] for index, piece in enumerate(pieces)]
    count = 1
    for choice in choices:
        if (count := count * len(choice)) > _MAX_EXPANSIONS:
            raise ValueError(f"{shown(pattern)} stands for more than {_MAX_EXPANSIONS:,} files.")
    return ["".join(parts) + query for parts in itertools.product(*choices)]


def _choices(text: str) -> list[str]:
    if "," in text:
        return text.split(",")
    first, last = text.split("..")
    width = max(len(end) if end.startswith("0") else 0 for end in (first, last))
    step = 1 if int(first) <= int(last) else -1
    return [str(number).zfill(width) for number in range(int(first), int(last) + step, step)[: _MAX_EXPANSIONS + 1]]
