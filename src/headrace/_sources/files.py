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
from headrace._core.columns import Columns
from headrace._core.errors import Origin, blaming_column, require_columns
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
from headrace._storage.listing import given_files
from headrace._storage.names import is_marker
from headrace._storage.paths import WILDCARD, PathLike, Paths, split_root
from headrace._storage.pointers import refuse_pointers
from headrace._storage.secrets import Withheld, holds_secret, may_pickle_secrets
from headrace._storage.splits import chosen_paths, samples_by_split
from headrace._storage.whole_files import WholeFiles, WholeObjects
from headrace._storage.wildcards import FinishedTree, Match, matches

Key: TypeAlias = Callable[[Path], Hashable]

_FINGERPRINTED_NAMES, _FINGERPRINTED_SIZES = 1024, 16
_NAMED_ORPHANS = 5
_READ_ME = re.compile(r"(readme|licen[cs]e)(\.(txt|md|rst|html))?", re.IGNORECASE)


class FilesSource(IndexedSource):
    """Keeps each column's paths in one flat array, below a root. Records are in the first column's order."""

    def __init__(
        self, patterns: Mapping[str, Any], key: Key | Mapping[str, Key] | None, with_paths: bool, storage: Storage
    ) -> None:
        if not isinstance(patterns, Mapping) or not patterns or not all(isinstance(name, str) for name in patterns):
            raise TypeError("read_files takes a mapping of column names to globs, such as {'image': 'images/*.png'}.")
        keys = key if isinstance(key, Mapping) else dict.fromkeys(patterns, key)
        require_columns(keys, patterns)
        if not all(function is None or callable(function) for function in keys.values()):
            raise TypeError(f"key must be a function of a path, such as lambda path: path.stem; got {key!r}.")
        self._roots: dict[str, str] = {}
        by_key: dict[str, Any] = {}
        with Progress("Listing files", None) as progress:
            for name, pattern in patterns.items():
                root, found = _listed(name, pattern, storage, progress)
                self._roots[name] = os.path.join(root, "")
                alone = len(patterns) == 1
                by_key[name] = (
                    dict(enumerate(p for p, _ in found)) if alone else _keyed(name, root, found, keys.get(name))
                )
        _require_partners(by_key, self._roots)
        order = next(iter(by_key.values()))
        self._names = {name: Blobs.of([os.fsencode(paths[k]) for k in order]) for name, paths in by_key.items()}

        self.length = len(order)
        self._files = {name: self._whole_files(name, storage) for name in patterns}
        self._path_columns = {f"{name}_path": name for name in patterns if with_paths}
        if clashes := self._path_columns.keys() & patterns.keys():
            raise ValueError(f"with_paths would add the column {clashes.pop()!r}, which is a column of files too.")
        self.schema = {**dict.fromkeys(patterns, Feature(bytes)), **dict.fromkeys(self._path_columns, Feature(str))}

    def __getstate__(self) -> Any:
        """Only a URL of a web server has a password or a signature."""
        if may_pickle_secrets() or not any(map(urls.is_http, self._roots.values())):
            return vars(self)
        paths = {name: self._paths(name, np.arange(self.length)) for name in self._names}
        if not any(holds_secret(path) for each in paths.values() for path in each):
            return vars(self)
        names = {name: Blobs.of([os.fsencode(urls.shown(path)) for path in each]) for name, each in paths.items()}
        return Withheld(vars(self), {**vars(self), "_roots": dict.fromkeys(paths, ""), "_names": names})

    def _whole_files(self, name: str, storage: Storage) -> WholeFiles:
        files = WholeFiles()
        if urls.is_url(self._roots[name]):
            storage.expect(paths := self._paths(name, np.arange(self.length)))
            files = WholeObjects(map(storage.file, paths))
        refuse_pointers(map(storage.optional, self._paths(name, spread(self.length, _FINGERPRINTED_SIZES))))
        return files

    @cached_property
    def fingerprint(self) -> str:  # type: ignore[override]
        named, sized = spread(self.length, _FINGERPRINTED_NAMES), spread(self.length, _FINGERPRINTED_SIZES)
        parts: list[Any] = []
        for name in self._names:
            parts += [*self._names[name][named], self._files[name].sizes(sized, self._encoded_paths(name, sized))]
        return digest(parts)

    def __str__(self) -> str:
        return f"read_files({', '.join(self._names)})"

    def _paths(self, name: str, ids: Array) -> list[str]:
        return self._encoded_paths(name, ids).as_paths()

    def _encoded_paths(self, name: str, ids: Array) -> Blobs:
        root = Blobs.of_paths([self._roots[name]])
        return root[np.zeros_like(ids)].followed_by(self._names[name][ids])

    def origins(self, record: int, column: str | None) -> list[Origin]:
        """All partners, since a function may have moved values between columns. The likeliest is first."""
        names = sorted(self._names, key=lambda name: name != column)
        return [Origin(str(self), record, urls.shown(self._paths(name, np.array([record]))[0])) for name in names]

    def cache_key(self) -> str:
        """Without the fingerprint, which has files' sizes: stamps tell which ones changed."""
        firsts = [self._paths(name, np.array([0]))[0] for name in self._names]
        return f"read_files {firsts} {self.length} {list(self.schema)}"

    def stamps(self, request: Request, columns: Sequence[str]) -> Array:
        ids = request.positions
        return reduce(fold, (files.stamps(ids, self._encoded_paths(name, ids)) for name, files in self._files.items()))

    def cache_demand(self, columns: Sequence[str]) -> CacheDemand:
        return reduce(
            CacheDemand.plus, (self._files[name].cache_demand for name in columns if name in self._files), CacheDemand()
        )

    def start_downloads(self, request: Request, columns: Sequence[str], fits: bool) -> None:
        for name in columns:
            if self.cache_demand([name]).size:
                self._files[name].start_downloads(request, self._encoded_paths(name, request.positions))

    def fetch(self, request: Request, columns: Sequence[str]) -> Columns:
        fetched: Columns = {}
        for name in columns:
            if name in self._files:
                with blaming_column(name):
                    fetched[name] = self._files[name].read(request, self._encoded_paths(name, request.positions))
            else:
                paths = self._paths(self._path_columns[name], request.positions)
                fetched[name] = [urls.shown(path) for path in paths]
        return fetched


def _listed(name: str, pattern: Paths, storage: Storage, progress: Progress) -> tuple[str, list[Match]]:
    """A root, and the files below it. A list keeps its order, and the rest is sorted."""
    if isinstance(pattern, str) and not pattern:
        raise ValueError(f"The pattern for {name!r} is empty.")
    if not isinstance(pattern, str | bytes | os.PathLike):
        return _given(name, sorted(pattern) if isinstance(pattern, set | frozenset) else pattern, storage.split)
    pattern = located(pattern)
    expanded = with_braces_expanded(pattern)
    if expanded != [pattern] or _is_one_file(pattern, storage):
        return _given(name, expanded, storage.split)
    root, parts = split_root(pattern)
    if is_folder := not parts or os.path.isdir(pattern):
        root, parts = pattern.rstrip("/") or "/", ["**"]
    found: dict[str, tuple[str, ...]] = {}
    tree = FinishedTree(storage.tree(root))
    for path, texts in matches(tree, parts):
        file_name = os.path.basename(path)
        if not _READ_ME.fullmatch(file_name) and not (parts[-1].endswith("*") and is_marker(file_name)):
            found.setdefault(*(_by_name(path) if is_folder else (path, texts)))
        progress.advance(1)
    if not found:
        raise FileNotFoundError(f"No file {'is in' if is_folder else 'matches'} {pattern}, for the column {name!r}.")
    chosen = chosen_paths(samples_by_split(list(found)), storage.split, urls.shown(pattern))
    if missing := [path for path in tree.unfinished if path in chosen]:
        raise FileNotFoundError(
            f"{urls.shown(os.path.join(root, tree.unfinished[missing[0]]))} is unfinished, so a file for {name!r} is "
            f"missing. Finish the download, or to read the others all the same, pass a list of them."
        )
    return root, sorted((path, texts) for path, texts in found.items() if path in chosen)


def _is_one_file(pattern: str, storage: Storage) -> bool:
    if not urls.is_url(pattern):
        return os.path.isfile(pattern)
    return urls.is_http(pattern) or (not WILDCARD.search(pattern) and storage.is_object(pattern))


def _given(name: str, files: Iterable[PathLike], split: str | None) -> tuple[str, list[Match]]:
    if not (paths := [located(path) for path in files]):
        raise FileNotFoundError(f"The list of files for {name!r} is empty. Did its glob match nothing?")
    chosen = given_files(paths, split)
    paths = [path for path in paths if path in chosen]
    if odd := next((p for p in paths if not urls.is_url(p) and not os.path.isfile(p)), None):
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


def _require_partners(by_key: Mapping[str, Mapping[Hashable, str]], roots: Mapping[str, str]) -> None:
    first = next(iter(by_key.values()))
    if all(paths.keys() == first.keys() for paths in by_key.values()):
        return
    lines, count = [], 0
    for name, paths in by_key.items():
        orphans = [key for key in paths if not all(key in other for other in by_key.values())]
        count += len(orphans)
        for key in orphans[:_NAMED_ORPHANS]:
            lacking = " or ".join(repr(other) for other in by_key if key not in by_key[other])
            lines.append(f"  {urls.shown(roots[name] + paths[key])} (key {key!r}) has no {lacking}")
    if count > len(lines):
        lines.append("  ...")
    subject = "file has" if count == 1 else "files have"
    advice = "Partners are files whose wildcards matched the same text. To pair them another way, pass key=."
    raise ValueError("\n".join([f"{count:,} {subject} no partner:", *lines, advice]))
