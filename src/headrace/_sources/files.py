"""Files that belong together, with a column for each kind."""

import os
import unicodedata
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import cached_property, reduce
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from headrace._blobs import Blobs
from headrace._columns import Columns
from headrace._errors import Origin, blaming_column, require_columns
from headrace._memory import Array
from headrace._order.keys import fold
from headrace._order.request import Request
from headrace._progress import Progress
from headrace._schema import Feature
from headrace._sources.sampling import digest, spread
from headrace._sources.source import BuiltInSource
from headrace._storage.local import file_stamps, read_whole_files
from headrace._storage.paths import PathLike, absolute, is_companion
from headrace._storage.wildcards import Match, matches, split_root

Key: TypeAlias = Callable[[Path], Hashable]

_FINGERPRINTED_NAMES, _FINGERPRINTED_SIZES = 1024, 16
_NAMED_ORPHANS = 5


class FilesSource(BuiltInSource):
    """Keeps each column's paths in one flat array, below a root. Records are in the first column's order."""

    def __init__(self, patterns: Mapping[str, Any], key: Key | Mapping[str, Key] | None, with_paths: bool) -> None:
        if not isinstance(patterns, Mapping) or not patterns or not all(isinstance(name, str) for name in patterns):
            raise TypeError("read_files takes a mapping of column names to globs, such as {'image': 'images/*.png'}.")
        keys = key if isinstance(key, Mapping) else dict.fromkeys(patterns, key)
        require_columns(keys, patterns)
        self._roots: dict[str, str] = {}
        by_key: dict[str, Any] = {}
        with Progress("Listing files", None) as progress:
            for name, pattern in patterns.items():
                root, found = _listed(name, pattern, progress)
                self._roots[name] = os.path.join(root, "")
                alone = len(patterns) == 1
                by_key[name] = (
                    dict(enumerate(p for p, _ in found)) if alone else _keyed(name, root, found, keys.get(name))
                )
        _require_partners(by_key, self._roots)
        order = next(iter(by_key.values()))
        self._names = {name: Blobs.of([os.fsencode(paths[k]) for k in order]) for name, paths in by_key.items()}

        self.length = len(order)
        self._path_columns = {f"{name}_path": name for name in patterns if with_paths}
        if clashes := self._path_columns.keys() & patterns.keys():
            raise ValueError(f"with_paths would add the column {clashes.pop()!r}, which is a column of files too.")
        self.schema = {**dict.fromkeys(patterns, Feature(bytes)), **dict.fromkeys(self._path_columns, Feature(str))}

    @cached_property
    def fingerprint(self) -> str:  # type: ignore[override]
        named, sized = spread(self.length, _FINGERPRINTED_NAMES), spread(self.length, _FINGERPRINTED_SIZES)
        parts: list[Any] = []
        for name in self._names:
            sizes = [os.path.getsize(path) if os.path.isfile(path) else 0 for path in self._paths(name, sized)]
            parts += [*self._names[name][named], sizes]
        return digest(parts)

    def __str__(self) -> str:
        return f"read_files({', '.join(self._names)})"

    def _paths(self, name: str, ids: Array) -> list[str]:
        return [self._roots[name] + os.fsdecode(path) for path in self._names[name][ids]]

    def _origins(self, record: int, column: str | None) -> list[Origin]:
        """All partners, since a function may have moved values between columns. The likeliest is first."""
        names = sorted(self._names, key=lambda name: name != column)
        return [Origin(str(self), record, self._paths(name, np.array([record]))[0]) for name in names]

    def _cache_key(self) -> str:
        return f"{super()._cache_key()} {list(self._roots.values())}"

    def _stamps(self, request: Request, columns: Sequence[str]) -> Array:
        return reduce(fold, (file_stamps(self._paths(name, request.positions)) for name in self._names))

    def _fetch(self, request: Request, columns: Sequence[str]) -> Columns:
        fetched: Columns = {}
        for name in columns:
            paths = self._paths(self._path_columns.get(name, name), request.positions)
            with blaming_column(name):
                fetched[name] = paths if name in self._path_columns else read_whole_files(paths, request.memory)
        return fetched


def _listed(name: str, pattern: PathLike | Iterable[PathLike], progress: Progress) -> tuple[str, list[Match]]:
    """A root, and the files below it. A list keeps its order, and the rest is sorted."""
    if not isinstance(pattern, str | bytes | os.PathLike):
        paths = [os.path.normpath(absolute(path)) for path in pattern]
        if not paths:
            raise FileNotFoundError(f"The list of files for {name!r} is empty. Did its glob match nothing?")
        root = os.path.commonpath(set(map(os.path.dirname, paths)))
        return root, [_by_name(path[len(root) :].lstrip(os.sep)) for path in paths]
    pattern = absolute(pattern)
    if os.path.isfile(pattern):
        return _listed(name, [pattern], progress)
    is_folder = os.path.isdir(pattern)
    root, parts = (pattern, ["**"]) if is_folder else split_root(pattern)
    found = []
    for path, texts in matches(root, parts):
        found.append(_by_name(path) if is_folder else (path, texts))
        progress.advance(1)
    if is_folder or parts[-1].endswith("*"):  # No suffix was asked for.
        data = [match for match in found if not is_companion(match[0])]
        found = data if len(data) > len(found) / 2 else found
    if not found:
        raise FileNotFoundError(f"No file {'is in' if is_folder else 'matches'} {pattern}, for the column {name!r}.")
    return root, sorted(found)


def _by_name(path: str) -> Match:
    return path, os.path.split(os.path.splitext(path)[0])


def _keyed(name: str, root: str, found: list[Match], key: Key | None) -> dict[Hashable, str]:
    paths: dict[Hashable, str] = {}
    for path, texts in found:
        # macOS decomposes accented letters in names, and other systems do not.
        value = key(Path(root, path)) if key else unicodedata.normalize("NFC", "/".join(filter(None, texts)))
        if value in paths:
            raise ValueError(
                f"{os.path.join(root, paths[value])} and {os.path.join(root, path)}, both for {name!r}, have the key "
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
            lines.append(f"  {roots[name]}{paths[key]} (key {key!r}) has no {lacking}")
    raise ValueError(
        "\n".join([f"{count:,} {'file has' if count == 1 else 'files have'} no partner:", *lines])
        + "\n  ..." * (count > len(lines))
        + "\nPartners are files whose wildcards matched the same text. To pair them another way, pass key=."
    )
