"""Globs that say what their wildcards matched."""

import os
import re
from collections.abc import Iterable, Iterator
from typing import Protocol, TypeAlias

from headrace._storage.paths import is_clutter

Match: TypeAlias = tuple[str, tuple[str, ...]]
"""A path below the root, and the text of each wildcard."""

# Neighbouring wildcards count as one.
_WILDCARDS = re.compile(r"((?:[*?]|\[!?\]?[^\]/]*\])+)")
_ONE_WILDCARD = re.compile(r"\*+|\?|\[(!?)(\]?[^\]]*)\]")


class Tree(Protocol):
    """Folders by their paths below a root, which is `""`."""

    def entries(self, folder: str) -> list[tuple[str, bool]]:
        """Each name, and whether it is a folder. Clutter is left out."""

    def is_folder(self, path: str) -> bool: ...

    def real(self, folder: str) -> str:
        """Where links lead."""


class LocalTree:
    def __init__(self, root: str) -> None:
        self._root = root

    def entries(self, folder: str) -> list[tuple[str, bool]]:
        """A broken link counts as a file, so that reading it reports it."""
        with os.scandir(os.path.join(self._root, folder) if folder else self._root) as entries:
            return [(entry.name, _is_folder(entry)) for entry in entries if not is_clutter(entry.name)]

    def is_folder(self, path: str) -> bool:
        return os.path.isdir(os.path.join(self._root, path))

    def real(self, folder: str) -> str:
        return os.path.realpath(os.path.join(self._root, folder))


def _is_folder(entry: os.DirEntry[str]) -> bool:
    return os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()  # A link to itself must not raise.


class ListedTree:
    def __init__(self, paths: Iterable[str]) -> None:
        self._folders: dict[str, dict[tuple[str, bool], None]] = {"": {}}
        for path in paths:
            is_folder = False
            while path:
                path, _, name = path.rpartition("/")
                is_known = path in self._folders
                self._folders.setdefault(path, {})[name, is_folder] = None
                path, is_folder = "" if is_known else path, True

    def entries(self, folder: str) -> list[tuple[str, bool]]:
        return [entry for entry in self._folders[folder.rstrip("/")] if not is_clutter(entry[0])]

    def is_folder(self, path: str) -> bool:
        return path in self._folders

    def real(self, folder: str) -> str:
        return folder


def matches(tree: Tree, parts: list[str]) -> Iterator[Match]:
    """Files only, without clutter. The last part's suffix matches in either case."""
    parts = [*parts, "*"] if parts[-1] == "**" else parts
    patterns = [_regex(part, is_last=index == len(parts) - 1) for index, part in enumerate(parts)]

    def descend(below: str, depth: int, texts: tuple[str, ...]) -> Iterator[Match]:
        is_last = depth == len(parts) - 1
        if parts[depth] == "**":
            for inner in _folders_in(tree, below):
                yield from descend(os.path.join(below, inner), depth + 1, (*texts, inner))
        elif not is_last and tree.is_folder(os.path.join(below, parts[depth])) and "*" not in parts[depth]:
            yield from descend(os.path.join(below, parts[depth]), depth + 1, texts)
        else:
            for name, is_folder in tree.entries(below):
                if is_folder != is_last and (match := patterns[depth].fullmatch(name)):
                    path, found = os.path.join(below, name), (*texts, *match.groups())
                    yield from [(path, found)] if is_last else descend(path, depth + 1, found)

    return descend("", 0, ())


def _folders_in(tree: Tree, top: str, below: str = "", ancestors: tuple[str, ...] = ()) -> Iterator[str]:
    """At any depth, as paths below `top`."""
    folder = os.path.join(top, below).rstrip("/")
    if (real := tree.real(folder)) not in ancestors:  # Or it is a link back up the tree.
        yield below
        for name, is_folder in tree.entries(folder):
            if is_folder:
                yield from _folders_in(tree, top, os.path.join(below, name), (*ancestors, real))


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
