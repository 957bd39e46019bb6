"""Folders in which a log says which files count: Delta Lake, Iceberg, Hudi and Spark's streams."""

import json
import posixpath
import re
from collections.abc import Callable
from typing import TYPE_CHECKING

from headrace._storage import delta
from headrace._storage.file import File
from headrace._storage.numbering import lost_shards
from headrace._storage.sequential import content_of
from headrace._storage.urls import is_url, shown
from headrace._storage.wildcards import LocalTree, Tree

if TYPE_CHECKING:
    from headrace._storage.listing import Finder

_SPARK_PART = re.compile(r"part-\d+-[0-9a-f]{8}-")
_STREAM_LOG = "_spark_metadata"
_STREAM_BATCH = re.compile(r"(\d+)(\.compact)?")


def current_files(
    root: str, paths: list[str], tree: Tree | None, storage: "Finder", would_take: Callable[[str], bool]
) -> list[str]:
    """Leaves out the files that a Delta table has removed or never committed.

    Args:
        tree: All that is below the root, if that is known.
        would_take: Whether a table's file should be among the paths.
    """
    for table in sorted({_above_partitions(folder) for folder in {root, *map(posixpath.dirname, paths)}}):
        inside = table.rstrip("/") + "/"
        known, below = _tree_with(table, root, tree)
        if known:
            _refuse_other_tables(table, known, below)
        if known and not known.is_folder(below + delta.LOG):
            continue
        if not (log := _files_in(inside + delta.LOG, storage)):
            continue
        live = delta.live_files(table, log)
        absent = sorted(live.difference(paths))
        lost = [path[len(inside) :] for path in absent if path.startswith(f"{root}/") and would_take(path)]
        if lost and not storage.allows_gaps:
            raise lost_shards(table, lost)
        paths = [path for path in paths if path in live or not path.startswith(inside)]
    return paths


def streamed_files(paths: list[str], storage: "Finder") -> list[str]:
    """Leaves out the files that a stream of Spark has written but not committed. It writes their rows again."""
    parts: dict[str, list[str]] = {}
    for path in paths:
        if _SPARK_PART.match(posixpath.basename(path)):
            parts.setdefault(_above_partitions(posixpath.dirname(path)), []).append(path)
    uncommitted: set[str] = set()
    for table, its_parts in parts.items():
        folder = posixpath.join(table, _STREAM_LOG)
        if (is_url(folder) or LocalTree(table).is_folder(_STREAM_LOG)) and (log := _files_in(folder, storage)):
            committed = _names_in_stream_log(log)
            uncommitted.update(path for path in its_parts if posixpath.basename(path) not in committed)
    return [path for path in paths if path not in uncommitted]


def _names_in_stream_log(log: list[File]) -> set[str]:
    """Only the names, which are unique. The log has absolute paths, and the folder may have been moved."""
    batches = {file: int(match[1]) for file in log if (match := _STREAM_BATCH.fullmatch(file.name))}
    # A compacted batch repeats all before it.
    first = max((number for file, number in batches.items() if file.name.endswith(".compact")), default=0)
    names: set[str] = set()
    for file in (file for file, number in batches.items() if number >= first):
        try:
            _version, *lines = content_of(file).splitlines()
            names.update(posixpath.basename(json.loads(line)["path"]) for line in lines if line.strip())
        except (LookupError, TypeError, ValueError):
            raise ValueError(f"{file} does not say which files its batch added. Pass a list of the files.") from None
    return names


def _tree_with(table: str, root: str, tree: Tree | None) -> tuple[Tree | None, str]:
    """A tree that holds the table, if there is one that costs no request, and the start of the table's paths in it."""
    if not is_url(table):
        return LocalTree(table), ""
    if tree and f"{table}/".startswith(f"{root}/"):
        return tree, f"{table}/"[len(root) + 1 :]
    return None, ""


def _above_partitions(folder: str) -> str:
    while "=" in posixpath.basename(folder):
        folder = posixpath.dirname(folder)
    return folder


def _files_in(folder: str, storage: "Finder") -> list[File]:
    try:
        entries = storage.tree(folder, deep=False).entries("")
    except PermissionError:
        if not is_url(folder):
            raise
        return []  # A bucket's keys may reach no higher than one partition.
    return [storage.file(f"{folder}/{name}") for name, is_folder in entries if not is_folder]


def _refuse_other_tables(table: str, tree: Tree, below: str) -> None:
    if tree.is_folder(below + delta.LOG):  # Such a table may be described in the other ways too.
        return
    described = tree.entries(below + "metadata") if tree.is_folder(below + "metadata") else []
    is_iceberg = any(name.endswith(".metadata.json") for name, _ in described)
    if is_iceberg or tree.is_folder(below + ".hoodie"):
        raise ValueError(
            f"{shown(table)} is a table of {'Iceberg' if is_iceberg else 'Hudi'}, whose folder also keeps deleted "
            f"rows. Ask that library for the current files, and pass them as a list."
        )
