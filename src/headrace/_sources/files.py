"""Files that belong together, with a column for each kind."""

import os
import re
import unicodedata
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import cached_property, reduce
from itertools import takewhile
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from headrace._core.blobs import Blobs
from headrace._core.columns import Column, Columns
from headrace._core.errors import Origin, blaming_column, blaming_rows, require_columns
from headrace._core.memory import Array
from headrace._core.progress import Progress
from headrace._core.schema import Feature
from headrace._order.keys import fold
from headrace._order.request import Request
from headrace._sources.sampling import digest, spread
from headrace._sources.source import IndexedSource
from headrace._storage import urls
from headrace._storage.demand import CacheDemand
from headrace._storage.finding import Storage, located, with_braces_expanded
from headrace._storage.folders import Folders
from headrace._storage.listing import given_files
from headrace._storage.names import is_marker
from headrace._storage.paths import PathLike, Paths
from headrace._storage.secrets import Withheld, holds_secret, may_pickle_secrets
from headrace._storage.splits import chosen_paths, is_split_name, samples_by_split
from headrace._storage.wildcards import FinishedTree, Match, Tree, matches

Key: TypeAlias = Callable[[Path], Hashable]

_FINGERPRINTED_NAMES, _FINGERPRINTED_SIZES = 1024, 16
_NAMED_ORPHANS = 5
_READ_ME = re.compile(r"(readme|licen[cs]e)(\.(txt|md|rst|html))?", re.IGNORECASE)


class FileColumn:
    """The files of one column. Their paths are in one flat array, below a root.

    Args:
        names: For each record, the path of its file below the root, or None if it has none.
    """

    def __init__(self, root: str, names: Sequence[str | None], folders: Folders) -> None:
        self._root = root
        self._names = Blobs.of_paths(name for name in names if name is not None)
        self._numbers: Array | None = None
        """Each record's place in `_names`, or -1. None if every record has a file."""
        if len(self._names) < len(names):
            has_file = np.array([name is not None for name in names])
            self._numbers = np.where(has_file, has_file.cumsum() - 1, -1)
        count = len(self._names)
        self.files = folders.whole_files(root, count, self._paths, spread(count, _FINGERPRINTED_SIZES))

    def __getstate__(self) -> Any:
        """Only a URL of a web server has a password or a signature."""
        if may_pickle_secrets() or not urls.is_http(self._root):
            return vars(self)
        paths = self._paths(np.arange(len(self._names)))
        if not any(map(holds_secret, paths)):
            return vars(self)
        return Withheld(vars(self), {**vars(self), "_root": "", "_names": Blobs.of_paths(map(urls.shown, paths))})

    def _encoded_paths(self, numbers: Array) -> Blobs:
        root = Blobs.of_paths([self._root])
        return root[np.zeros_like(numbers)].followed_by(self._names[numbers])

    def _paths(self, numbers: Array) -> list[str]:
        return self._encoded_paths(numbers).as_paths()

    def _present(self, ids: Array) -> tuple[Array, Array]:
        """The rows that have a file, and the numbers of their files."""
        numbers = ids if self._numbers is None else self._numbers[ids]
        rows = np.flatnonzero(numbers >= 0)
        return rows, numbers[rows]

    def paths(self, ids: Array) -> list[str | None]:
        rows, numbers = self._present(ids)
        return _with_gaps(self._paths(numbers), rows, len(ids))

    def fingerprint_parts(self, length: int) -> list[Any]:
        _, named = self._present(spread(length, _FINGERPRINTED_NAMES))
        _, sized = self._present(spread(length, _FINGERPRINTED_SIZES))
        return [*self._names[named], self.files.sizes(sized, self._encoded_paths(sized))]

    def stamps(self, ids: Array) -> Array:
        rows, numbers = self._present(ids)
        stamps = np.zeros(len(ids), np.int64)
        if len(rows):
            stamps[rows] = self.files.stamps(numbers, self._encoded_paths(numbers))
        return stamps

    def start_downloads(self, request: Request, fits: bool) -> None:
        _, numbers = self._present(request.positions)
        if len(numbers):
            self.files.start_downloads(request.at(numbers), self._encoded_paths(numbers), fits)

    def read(self, request: Request) -> Column:
        if self._numbers is None:
            return self.files.read(request, self._encoded_paths(request.positions))
        rows, numbers = self._present(request.positions)
        contents = []
        if len(rows):
            with blaming_rows(rows):
                contents = self.files.read(request.at(numbers), self._encoded_paths(numbers)).tolist()
        return _with_gaps(contents, rows, len(request.positions))


def _with_gaps(values: list[Any], rows: Array, length: int) -> list[Any]:
    """The values at these rows, and None at the others."""
    filled = [None] * length
    for row, value in zip(rows.tolist(), values, strict=True):
        filled[row] = value
    return filled


class FilesSource(IndexedSource):
    """Records are in the order of the first column that is not optional."""

    def __init__(
        self,
        patterns: Mapping[str, Any],
        key: Key | Mapping[str, Key] | None,
        with_paths: bool,
        storage: Storage,
        optional: Sequence[str] = (),
    ) -> None:
        if not isinstance(patterns, Mapping) or not patterns or not all(isinstance(name, str) for name in patterns):
            raise TypeError("read_files takes a mapping of column names to globs, such as {'image': 'images/*.png'}.")
        keys = key if isinstance(key, Mapping) else dict.fromkeys(patterns, key)
        require_columns([*keys, *optional], patterns)
        if not all(function is None or callable(function) for function in keys.values()):
            raise TypeError(f"key must be a function of a path, such as lambda path: path.stem; got {key!r}.")
        required = [name for name in patterns if name not in optional]
        if not required:
            raise ValueError("At least one column must not be optional, as its files say which samples there are.")
        self._path_columns = {f"{name}_path": name for name in patterns if with_paths}
        if clashes := self._path_columns.keys() & patterns.keys():
            raise ValueError(f"with_paths would add the column {clashes.pop()!r}, which is a column of files too.")

        folders = Folders(storage)
        roots: dict[str, str] = {}
        by_key: dict[str, dict[Hashable, str]] = {}
        with Progress("Listing files", None) as progress:
            for name, pattern in patterns.items():
                root, found = _listed(name, pattern, folders, progress)
                roots[name] = os.path.join(root, "")
                if len(patterns) == 1:  # There are no partners to find, so keys may repeat.
                    by_key[name] = {number: path for number, (path, _) in enumerate(found)}
                else:
                    by_key[name] = _keyed(name, root, found, keys.get(name))
        _require_partners(by_key, roots, required)

        order = list(by_key[required[0]])
        self.length = len(order)
        self._columns = {
            name: FileColumn(roots[name], [paths.get(each) for each in order], folders)
            for name, paths in by_key.items()
        }
        self.schema = {**dict.fromkeys(patterns, Feature(bytes)), **dict.fromkeys(self._path_columns, Feature(str))}

    @cached_property
    def fingerprint(self) -> str:  # type: ignore[override]
        return digest([part for column in self._columns.values() for part in column.fingerprint_parts(self.length)])

    def __str__(self) -> str:
        return f"read_files({', '.join(self._columns)})"

    def origins(self, record: int, column: str | None) -> list[Origin]:
        """All partners, since a function may have moved values between columns. The likeliest is first."""
        names = sorted(self._columns, key=lambda name: name != column)
        paths = [self._columns[name].paths(np.array([record]))[0] for name in names]
        return [Origin(str(self), record, urls.shown(path)) for path in paths if path is not None]

    def cache_key(self) -> str:
        """Without the fingerprint, which has files' sizes: stamps tell which ones changed."""
        firsts = [column.paths(np.array([0]))[0] for column in self._columns.values()]
        return f"read_files {firsts} {self.length} {list(self.schema)}"

    def stamps(self, request: Request, columns: Sequence[str]) -> Array:
        return reduce(fold, (column.stamps(request.positions) for column in self._columns.values()))

    def cache_demand(self, columns: Sequence[str]) -> CacheDemand:
        demands = (self._columns[name].files.cache_demand for name in columns if name in self._columns)
        return reduce(CacheDemand.plus, demands, CacheDemand())

    def start_downloads(self, request: Request, columns: Sequence[str], fits: bool) -> None:
        for name in columns:
            if self.cache_demand([name]).size:
                self._columns[name].start_downloads(request, fits)

    def fetch(self, request: Request, columns: Sequence[str]) -> Columns:
        fetched: Columns = {}
        for name in columns:
            if name in self._columns:
                with blaming_column(name):
                    fetched[name] = self._columns[name].read(request)
            else:
                paths = self._columns[self._path_columns[name]].paths(request.positions)
                fetched[name] = [None if path is None else urls.shown(path) for path in paths]
        return fetched


def _listed(name: str, pattern: Paths, folders: Folders, progress: Progress) -> tuple[str, list[Match]]:
    """A root, and the files below it. A list keeps its order, and the rest is sorted."""
    if isinstance(pattern, str) and not pattern:
        raise ValueError(f"The pattern for {name!r} is empty.")
    if not isinstance(pattern, str | bytes | os.PathLike):
        return _given(name, sorted(pattern) if isinstance(pattern, set | frozenset) else pattern, folders)
    pattern = located(pattern)
    expanded = with_braces_expanded(pattern)
    if expanded != [pattern]:
        return _given(name, expanded, folders)
    pattern = folders.located(pattern)
    if folders.is_file(pattern):
        return _given(name, [pattern], folders)

    root, parts = folders.split_root(pattern)
    is_folder = not parts
    if is_folder:
        parts = ["**"]
    tree = FinishedTree(folders.tree(root))
    if is_folder and folders.is_zip(root) and (wrapper := _lone_folder(tree)):
        root = os.path.join(root, wrapper)  # So that `images.zip` pairs with `masks.zip`.
        tree = FinishedTree(folders.tree(root))
    found: dict[str, tuple[str, ...]] = {}
    for path, texts in matches(tree, parts):
        file_name = os.path.basename(path)
        if not _READ_ME.fullmatch(file_name) and not (parts[-1].endswith("*") and is_marker(file_name)):
            found.setdefault(*(_by_name(path) if is_folder else (path, texts)))
        progress.advance(1)
    if not found:
        raise FileNotFoundError(f"No file {'is in' if is_folder else 'matches'} {pattern}, for the column {name!r}.")
    chosen = chosen_paths(samples_by_split(list(found)), folders.storage.split, urls.shown(pattern))
    if missing := [path for path in tree.unfinished if path in chosen]:
        raise FileNotFoundError(
            f"{urls.shown(os.path.join(root, tree.unfinished[missing[0]]))} is unfinished, so a file for {name!r} is "
            f"missing. Finish the download, or to read the others all the same, pass a list of them."
        )
    return root, sorted((path, texts) for path, texts in found.items() if path in chosen)


def _lone_folder(tree: Tree) -> str | None:
    """The folder that holds all the rest, unless it is a split."""
    entries = [(name, is_folder) for name, is_folder in tree.entries("") if not _READ_ME.fullmatch(name)]
    if len(entries) != 1:
        return None
    name, is_folder = entries[0]
    return name if is_folder and not is_split_name(name) else None


def _given(name: str, files: Iterable[PathLike], folders: Folders) -> tuple[str, list[Match]]:
    paths = [folders.located_file(path) for path in files]
    if not paths:
        raise FileNotFoundError(f"The list of files for {name!r} is empty. Did its glob match nothing?")
    chosen = given_files(paths, folders.storage.split)
    paths = [path for path in paths if path in chosen]
    if odd := next((path for path in paths if not folders.may_be_listed_file(path)), None):
        raise FileNotFoundError(f"The list for {name!r} must name single files, and {odd} is none.")
    root = _common_folder(paths)
    if any(map(urls.is_url, paths)) and not urls.is_url(root):
        raise ValueError(f"The files for {name!r} must all be local, or all be in one bucket or on one server.")
    # In a URL, `a//b` is not `a/b`, so a path below the root may begin with a slash.
    start = len(os.path.join(root, ""))
    return root, [_by_name(path[start:]) for path in paths]


def _common_folder(paths: list[str]) -> str:
    folders = {path.partition("?")[0].rpartition("/")[0] for path in paths}
    levels = zip(*(folder.split("/") for folder in folders), strict=False)
    common_parts = [parts[0] for parts in takewhile(lambda parts: len(set(parts)) == 1, levels)]
    return "/".join(common_parts).rstrip("/") or "/"


def _by_name(path: str) -> Match:
    return path, os.path.split(os.path.splitext(path)[0].lstrip("/"))


def _keyed(name: str, root: str, found: list[Match], key: Key | None) -> dict[Hashable, str]:
    paths: dict[Hashable, str] = {}
    folder = os.path.join(root, "")
    for path, texts in found:
        try:
            # macOS decomposes accented letters in names, and other systems do not.
            value = key(Path(folder + path)) if key else unicodedata.normalize("NFC", "/".join(filter(None, texts)))
            is_taken = value in paths
        except Exception as error:
            error.add_note(f"Raised for the key of {urls.shown(folder + path)}, in the column {name!r}.")
            raise
        if is_taken:
            first, second = (urls.shown(folder + each) for each in (paths[value], path))
            raise ValueError(
                f"{first} and {second}, both for {name!r}, have the key "
                f"{value!r}, so their partners are ambiguous. Narrow the pattern, or pass a key= that differs."
            )
        paths[value] = path
    return paths


def _require_partners(
    by_key: Mapping[str, Mapping[Hashable, str]], roots: Mapping[str, str], required: Sequence[str]
) -> None:
    """Each file must have a partner in every required column."""
    complete = set(by_key[required[0]]).intersection(*(by_key[name] for name in required[1:]))
    if all(complete.issuperset(paths) for paths in by_key.values()):
        return
    lines, count = [], 0
    for name, paths in by_key.items():
        orphans = [key for key in paths if key not in complete]
        count += len(orphans)
        for key in orphans[:_NAMED_ORPHANS]:
            lacking = " or ".join(repr(other) for other in required if key not in by_key[other])
            lines.append(f"  {urls.shown(roots[name] + paths[key])} (key {key!r}) has no {lacking}")
    if count > len(lines):
        lines.append("  ...")
    subject = "file has" if count == 1 else "files have"
    advice = (
        "Partners are files whose wildcards matched the same text. To pair them another way, pass key=. "
        "If a column's files may be absent, name it in optional=."
    )
    raise ValueError("\n".join([f"{count:,} {subject} no partner:", *lines, advice]))
