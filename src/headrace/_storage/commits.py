"""Databricks marks each job that writes to a folder with `_started_<id>`, and then with `_committed_<id>`."""

import json
import posixpath
import re
from collections.abc import Callable

from headrace._storage.file import File
from headrace._storage.sequential import content_of

_MARKER = re.compile(r"_(started|committed)_(\d+)")
_JOB_OF_FILE = re.compile(r"-tid-(\d+)")


def committed_files(
    paths: list[str], names_in: Callable[[str], list[str]], file_at: Callable[[str], File]
) -> list[str]:
    """Leaves out the files of jobs that never finished, and those that a later job has replaced."""
    jobs = {path: match[1] for path in paths if (match := _JOB_OF_FILE.search(posixpath.basename(path)))}
    marked, added, removed = set(), set(), set()
    for folder in set(map(posixpath.dirname, jobs)):
        for marker in filter(None, map(_MARKER.fullmatch, names_in(folder))):
            marked.add((folder, marker[2]))
            if marker[1] == "committed":
                its_added, its_removed = _changes_in(file_at(posixpath.join(folder, marker[0])), folder)
                added |= its_added
                removed |= its_removed
    uncommitted = {path for path, job in jobs.items() if (posixpath.dirname(path), job) in marked} - added
    return [path for path in paths if path not in uncommitted and path not in removed]


def _changes_in(marker: File, folder: str) -> tuple[set[str], set[str]]:
    content = content_of(marker)
    try:
        changes = json.loads(content)
        added, removed = ({posixpath.join(folder, name) for name in changes[key]} for key in ("added", "removed"))
    except (LookupError, TypeError, ValueError):
        raise ValueError(f"{marker} does not say which files its job added. Pass a list of the files.") from None
    return added, removed
