"""The one glob, for disks and buckets. It says what its wildcards matched."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import TypeAlias

from headrace._storage.names import NEW_SHARDS, finished_name, is_passed_over

Match: TypeAlias = tuple[str, tuple[str, ...]]
"""A path below the root, and the text of each wildcard."""

# Neighbouring wildcards count as one.
_WILDCARDS = re.compile(r"((?:[*?]|\[!?\]?[^\]/]*\])+)")
_ONE_WILDCARD = re.compile(r"\*+|\?|\[(!?)(\]?[^\]]*)\]")


class Tree(ABC):
    """Folders by their paths below a root, which is `""`."""

    @abstractmethod
    def all_entries(self, folder: str) -> list[tuple[str, bool]]:
        """Each name, and whether it is a folder."""

    @abstractmethod
    def is_folder(self, path: str) -> bool: ...

    @abstractmethod
    def real(self, folder: str) -> str:
        """Where links lead."""

    def entries(self, folder: str) -> list[tuple[str, bool]]:
        """Without clutter and unfinished files."""
        return [entry for entry in self.all_entries(folder) if not is_passed_over(entry[0])]


class LocalTree(Tree):
    def __init__(self, root: str) -> None:
        self._root = root

    def all_entries(self, folder: str) -> list[tuple[str, bool]]:
        """A broken link counts as a file, so that reading it reports it."""
        with os.scandir(os.path.join(self._root, folder) if folder else self._root) as entries:
            return [(entry.name, _is_folder(entry)) for entry in entries]

    def is_folder(self, path: str) -> bool:
        return os.path.isdir(os.path.join(self._root, path))

    def real(self, folder: str) -> str:
        return os.path.realpath(os.path.join(self._root, folder))


def _is_folder(entry: os.DirEntry[str]) -> bool:
    return os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()  # A link to itself must not raise.


class ListedTree(Tree):
    """The tree that some keys of a bucket make. `folders` are those that exist even if they are empty."""

    def __init__(self, files: Iterable[str], folders: Iterable[str] = ()) -> None:
        self._folders: dict[str, dict[tuple[str, bool], None]] = {"": {}}
        for path in files:
            self._add(path, is_folder=False)
        for path in folders:
            if path not in self._folders:
                self._folders[path] = {}
                self._add(path, is_folder=True)

    def _add(self, path: str, is_folder: bool) -> None:
        """Also adds the folders above it that are new."""
        while path:
            parent, _, name = path.rpartition("/")
            is_parent_known = parent in self._folders
            self._folders.setdefault(parent, {})[name, is_folder] = None
            if is_parent_known:
                return
            path, is_folder = parent, True

    def all_entries(self, folder: str) -> list[tuple[str, bool]]:
        return list(self._folders[folder.rstrip("/")])

    def is_folder(self, path: str) -> bool:
        return path in self._folders

    def real(self, folder: str) -> str:
        return folder


class FinishedTree(Tree):
    """Another tree as it will be once its downloads have ended."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self.unfinished: dict[str, str] = {}
        """Each file that was listed but is not there yet, and the download that stands for it."""

    def all_entries(self, folder: str) -> list[tuple[str, bool]]:
        entries = self._tree.all_entries(folder)
        downloads = {
            finished: name for name, is_folder in entries if (finished := finished_name(name)) and not is_folder
        }
        missing = sorted(downloads.keys() - (name for name, _ in entries)) if downloads else []
        self.unfinished |= {os.path.join(folder, name): os.path.join(folder, downloads[name]) for name in missing}
        return entries + [(name, False) for name in missing]

    def is_folder(self, path: str) -> bool:
        return self._tree.is_folder(path)

    def real(self, folder: str) -> str:
        return self._tree.real(folder)


def matches(tree: Tree, parts: list[str]) -> Iterator[Match]:
    """Files only. Clutter matches only a part that spells it out. The last part's suffix matches in either case."""
    parts = [*parts, "*"] if parts[-1] == "**" else parts
    patterns = [_regex(part, is_last=index == len(parts) - 1) for index, part in enumerate(parts)]

    def descend(below: str, depth: int, texts: tuple[str, ...]) -> Iterator[Match]:
        part, is_last = parts[depth], depth == len(parts) - 1
        if part == "**":
            for inner in _folders_in(tree, below):
                yield from descend(os.path.join(below, inner), depth + 1, (*texts, inner))
        elif not is_last and tree.is_folder(os.path.join(below, part)) and "*" not in part:
            yield from descend(os.path.join(below, part), depth + 1, texts)
        else:
            entries, wants_clutter = _listable_entries(tree, below), is_passed_over(part)
            if is_last and (NEW_SHARDS, True) in entries:
                below = os.path.join(below, NEW_SHARDS)
                entries = tree.all_entries(below)
            for name, is_folder in entries:
                if is_folder == is_last or (is_passed_over(name) and not wants_clutter):
                    continue
                if match := patterns[depth].fullmatch(name):
                    path, found = os.path.join(below, name), (*texts, *match.groups())
                    yield from [(path, found)] if is_last else descend(path, depth + 1, found)

    return descend("", 0, ())


def would_match(parts: list[str], path: str) -> bool:
    """Whether the glob would find this path below its root, if there were such a file."""
    return any(matches(ListedTree([path]), parts))


def _listable_entries(tree: Tree, folder: str) -> list[tuple[str, bool]]:
    try:
        return tree.all_entries(folder)
    except PermissionError as error:
        if not folder:
            raise
        raise PermissionError(
            f"{tree.real(folder)} may not be listed, so files in it could be missed. To read the others all the "
            f"same, pass a narrower glob, or a list of folders or files."
        ) from error


def _folders_in(tree: Tree, top: str, below: str = "", ancestors: tuple[str, ...] = ()) -> Iterator[str]:
    """At any depth, as paths below `top`."""
    folder = os.path.join(top, below).rstrip("/")
    if (real := tree.real(folder)) not in ancestors:  # Or it is a link back up the tree.
        yield below
        for name, is_folder in _listable_entries(tree, folder):
            if is_folder and not is_passed_over(name):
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
