"""Local paths, and the names that are not data."""

import glob
import os
from collections.abc import Iterable
from pathlib import Path
from typing import TypeAlias

PathLike: TypeAlias = str | os.PathLike[str]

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
    # Brackets in the name of a folder that exists are not a pattern.
    root = next(folder for folder in Path(pattern).parents if folder.is_dir())
    found = glob.glob(str(Path(pattern).relative_to(root)), root_dir=root, recursive=True)
    matches = [os.path.join(root, match) for match in found]
    files = _shards(matches) or sorted(filter(os.path.isfile, matches))
    if not files:
        raise FileNotFoundError(f"No file matches {pattern}")
    return files


def is_companion(path: str) -> bool:
    name = os.path.basename(path).lower()
    return name in _COMPANION_NAMES or name.endswith(_COMPANION_SUFFIXES)


def _shards(paths: Iterable[str]) -> list[str]:
    return sorted(p for p in paths if not (is_companion(p) or is_clutter(os.path.basename(p)) or os.path.isdir(p)))
