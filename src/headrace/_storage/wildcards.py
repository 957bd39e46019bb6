"""Globs that say what their wildcards matched."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TypeAlias

from headrace._storage.paths import is_clutter

Match: TypeAlias = tuple[str, tuple[str, ...]]
"""A path below the root, and the text of each wildcard."""

# Neighbouring wildcards count as one.
_WILDCARDS = re.compile(r"((?:[*?]|\[!?\]?[^\]/]*\])+)")
_ONE_WILDCARD = re.compile(r"\*+|\?|\[(!?)(\]?[^\]]*)\]")


def split_root(pattern: str) -> tuple[str, list[str]]:
    """The folder that exists, and the parts below it. Brackets in the name of that folder are not a pattern."""
    path = Path(pattern)
    root = next(folder for folder in path.parents if folder.is_dir())
    return str(root), list(path.relative_to(root).parts)


def matches(root: str, parts: list[str]) -> Iterator[Match]:
    """Files only, without clutter. The last part's suffix matches in either case."""
    parts = [*parts, "*"] if parts[-1] == "**" else parts
    patterns = [_regex(part, is_last=index == len(parts) - 1) for index, part in enumerate(parts)]

    def descend(below: str, depth: int, texts: tuple[str, ...]) -> Iterator[Match]:
        folder, is_last = os.path.join(root, below), depth == len(parts) - 1
        if parts[depth] == "**":
            for inner in _tree(folder, "", ()):
                yield from descend(os.path.join(below, inner), depth + 1, (*texts, inner))
        elif not is_last and os.path.isdir(os.path.join(folder, parts[depth])) and "*" not in parts[depth]:
            yield from descend(os.path.join(below, parts[depth]), depth + 1, texts)
        else:
            for name, is_folder in _entries(folder):
                if is_folder != is_last and (match := patterns[depth].fullmatch(name)):
                    path, found = os.path.join(below, name), (*texts, *match.groups())
                    yield from [(path, found)] if is_last else descend(path, depth + 1, found)

    return descend("", 0, ())


def _entries(folder: str) -> list[tuple[str, bool]]:
    """A broken link counts as a file, so that reading it reports it."""
    with os.scandir(folder) as entries:
        return [(entry.name, entry.is_dir()) for entry in entries if not is_clutter(entry.name)]


def _tree(top: str, below: str, ancestors: tuple[str, ...]) -> Iterator[str]:
    real = os.path.realpath(os.path.join(top, below))
    if real not in ancestors:  # Or it is a link back up the tree.
        yield below
        for name, is_folder in _entries(real):
            if is_folder:
                yield from _tree(top, os.path.join(below, name), (*ancestors, real))


def _regex(part: str, is_last: bool) -> re.Pattern[str]:
    *pieces, ending = _WILDCARDS.split(part)
    head = [f"({_ONE_WILDCARD.sub(_translated, p)})" if index % 2 else re.escape(p) for index, p in enumerate(pieces)]
    stem, dot, suffix = ending.rpartition(".")
    tail = rf"{re.escape(stem)}\.(?i:{re.escape(suffix)})" if is_last and dot else re.escape(ending)
    return re.compile("".join(head) + tail, re.DOTALL)


def _translated(wildcard: re.Match[str]) -> str:
    if wildcard[0][0] != "[":
        return "." if wildcard[0] == "?" else ".*"
    members = "-".join(map(re.escape, wildcard[2].split("-")))
    return f"[{'^' * bool(wildcard[1])}{members}]" if members else re.escape(wildcard[0])
