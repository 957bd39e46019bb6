"""Paths and globs as users type them, and the names that are not data."""

import fnmatch
import os
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TypeAlias

from headrace._storage.urls import is_url

PathLike: TypeAlias = str | os.PathLike[str]
Paths: TypeAlias = PathLike | Iterable[PathLike]

WILDCARD = re.compile(r"[*?[]")
# What operating systems, archivers and file servers leave beside data. So does any name with a leading dot.
_CLUTTER = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "lost+found", "thumbs.db", "desktop.ini"}
# What people and tools put beside shards. Any other file is read, so a damaged shard is never passed over.
_COMPANION_NAMES = {"_success", "_metadata", "_common_metadata", "readme", "license", "licence"}
_COMPANION_SUFFIXES = (
    *(".csv", ".html", ".idx", ".index", ".ipynb", ".json", ".log", ".md", ".md5", ".pbtxt", ".py"),
    *(".sh", ".sha256", ".tfindex", ".tsv", ".txt", ".yaml", ".yml"),
)


def is_clutter(name: str) -> bool:
    return name.startswith(".") or name.lower() in _CLUTTER


def absolute(path: PathLike) -> str:
    """The same file even after the program changes its working directory."""
    path = os.fsdecode(path)
    if "://" in path:
        raise ValueError(f"This has to be a local path, and {path.split('://')[0]}:// is remote.")
    return str(Path(path).expanduser().absolute())


def split_root(pattern: str) -> tuple[str, list[str]]:
    """The part of a glob before any wildcard, and the parts below it. Brackets in a folder that exists are none."""
    if is_url(pattern):
        scheme, _, rest = pattern.rstrip("/").partition("://")
        bucket, *parts = rest.split("/")
        fixed = next((index for index, part in enumerate(parts) if WILDCARD.search(part)), len(parts))
        return "/".join([f"{scheme}://{bucket}", *parts[:fixed]]), parts[fixed:]
    root = next(folder for folder in Path(pattern).parents if folder.is_dir())
    return str(root), list(Path(pattern).relative_to(root).parts)


def expand_locally(pattern: str) -> list[str]:
    """A path, a folder or a glob."""
    if os.path.isfile(pattern):
        return [pattern]
    if os.path.isdir(pattern):
        files = _shards(os.path.join(pattern, name) for name in os.listdir(pattern))
        if not files:
            raise FileNotFoundError(
                f"The folder {pattern} holds no data files. To look in its subfolders, use a glob: "
                f"{os.path.join(pattern, '**', '*')}"
            )
        return files
    matches = list(_globbed(*split_root(pattern)))
    files = _shards(matches) or sorted(filter(os.path.isfile, matches))
    if not files:
        raise FileNotFoundError(f"No file matches {pattern}")
    return files


def _globbed(path: str, parts: Sequence[str], ancestors: tuple[str, ...] = ()) -> Iterator[str]:
    """As a recursive `glob.glob`, which would pass over a folder that it fails to list, and so lose shards."""
    if not parts:
        yield from [path] if os.path.lexists(path) else []
    elif not WILDCARD.search(part := parts[0]):
        yield from _globbed(os.path.join(path, part), parts[1:])
    elif os.path.isdir(path):
        names = [name for name in _names_in(path) if part.startswith(".") or not name.startswith(".")]
        if part != "**":
            for name in fnmatch.filter(names, part):
                yield from _globbed(os.path.join(path, name), parts[1:])
        elif (real := os.path.realpath(path)) not in ancestors:  # Or it is a link back up the tree.
            yield from _globbed(path, parts[1:] or ["*"])
            for name in names:
                yield from _globbed(os.path.join(path, name), parts, (*ancestors, real))


def _names_in(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except PermissionError:  # A wide glob may well meet other people's folders.
        if not is_clutter(os.path.basename(folder)):
            warnings.warn(f"{folder} may not be listed, so any files in it are left out.", stacklevel=1)
        return []


def is_companion(path: str) -> bool:
    name = os.path.basename(path).lower()
    return name in _COMPANION_NAMES or name.endswith(_COMPANION_SUFFIXES)


def _shards(paths: Iterable[str]) -> list[str]:
    return sorted(p for p in paths if not (is_companion(p) or is_clutter(os.path.basename(p)) or os.path.isdir(p)))
