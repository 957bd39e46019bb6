"""Paths and globs as users type them."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import TypeAlias

from headrace._storage.urls import is_url

PathLike: TypeAlias = str | os.PathLike[str]
Paths: TypeAlias = PathLike | Iterable[PathLike]

_COLLAPSED_URL = re.compile(r"(https?|s3a?|gc?s|az|abfss?|hf):/", re.IGNORECASE)
WILDCARD = re.compile(r"[*?[]")
# What operating systems, archivers and file servers leave beside data. So does any name with a leading dot.
_CLUTTER = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "lost+found", "thumbs.db", "desktop.ini"}


def is_clutter(name: str) -> bool:
    return name.startswith(".") or name.lower() in _CLUTTER


def absolute(path: PathLike) -> str:
    """The same file even after the program changes its working directory."""
    path = os.fsdecode(path)
    if "://" in path:
        raise ValueError(f"This has to be a local path, and {path.split('://')[0]}:// is remote.")
    if collapsed := _COLLAPSED_URL.match(path):
        raise ValueError(f"pathlib turns {collapsed[1]}:// into {collapsed[1]}:/, so give a URL as a str, not a Path.")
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
