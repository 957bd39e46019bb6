"""Which Parquet files are a Delta table's. Its folder also keeps those of earlier versions, until it is vacuumed."""

import io
import json
import posixpath
import re
from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import unquote

from headrace._core.extras import needing_extra
from headrace._storage.file import File
from headrace._storage.sequential import content_of
from headrace._storage.urls import shown

LOG = "_delta_log"
_COMMIT = re.compile(r"(\d{20})\.json")
_CHECKPOINT = re.compile(r"(\d{20})\.checkpoint(?:\.\d{10}\.(\d{10}))?\.parquet")
# With these, the rows and columns of a table are still those of its files.
_HARMLESS_FEATURES = {"columnMapping", "deletionVectors", "timestampNtz", "v2Checkpoint", "vacuumProtocolCheck"}


def live_files(table: str, log: Sequence[File]) -> set[str]:
    """The paths of the latest version's files. `log` is the files of the table's `_delta_log`."""
    live: dict[str, Any] = {}
    settings: dict[str, Any] = {}
    for file in _files_to_replay(table, log):
        try:
            actions = list(_actions_in(file))
            # The actions of a commit have no order, and one path may be both removed and added again.
            for action in actions:
                if action.get("remove"):
                    live.pop(unquote(action["remove"]["path"]), None)
            for action in actions:
                if action.get("add"):
                    live[unquote(action["add"]["path"])] = action["add"].get("deletionVector")
                if action.get("metaData"):
                    configuration = dict(action["metaData"].get("configuration") or {})
                    settings["mapping"] = configuration.get("delta.columnMapping.mode")
                if action.get("protocol"):
                    settings["features"] = set(action["protocol"].get("readerFeatures") or ())
                if action.get("sidecar"):
                    settings["has_sidecars"] = True
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise ValueError(f"{file}, of a Delta table's log, is damaged: {error!r}") from None

    if any(live.values()):
        raise _unreadable(table, "marks deleted rows with deletion vectors")
    if settings.get("mapping") not in (None, "none"):
        raise _unreadable(table, "stores its columns under other names (column mapping)")
    if settings.get("has_sidecars"):
        raise _unreadable(table, "has a checkpoint of version 2")
    if unknown := settings.get("features", set()) - _HARMLESS_FEATURES:
        raise _unreadable(table, f"needs the feature {min(unknown)}")
    if outside := [path for path in live if path.startswith("/") or ":/" in path]:
        raise _unreadable(table, f"has files outside its folder, such as {shown(outside[0])}")
    return {posixpath.join(table, path) for path in live}


def _files_to_replay(table: str, log: Sequence[File]) -> list[File]:
    """The latest whole checkpoint, if there is one, and the commits after it."""
    commits = {int(match[1]): file for file in log if (match := _COMMIT.fullmatch(file.name))}
    checkpoints: dict[tuple[int, int], list[File]] = {}
    for file in log:
        if match := _CHECKPOINT.fullmatch(file.name):
            checkpoints.setdefault((int(match[1]), int(match[2] or 1)), []).append(file)
    whole = {version: parts for (version, count), parts in checkpoints.items() if len(parts) == count}
    start = max(whole, default=-1)
    later = sorted(version for version in commits if version > start)
    if not (whole or later) or later != list(range(start + 1, start + 1 + len(later))):
        raise _unreadable(table, "lacks some commits in its log, or has a checkpoint of version 2")
    return [*whole.get(start, ()), *(commits[version] for version in later)]


def _actions_in(file: File) -> Iterator[dict[str, Any]]:
    content = content_of(file)
    if file.name.endswith(".json"):
        yield from (json.loads(line) for line in content.splitlines() if line.strip())
        return
    with needing_extra("parquet", f"Reading {file}"):
        import pyarrow.parquet

    checkpoint = pyarrow.parquet.ParquetFile(io.BytesIO(content))
    columns = ["add.path", "add.deletionVector", "metaData.configuration", "protocol", "sidecar"]
    yield from checkpoint.read(columns).to_pylist()


def _unreadable(table: str, reason: str) -> ValueError:
    return ValueError(
        f"The Delta table {shown(table)} {reason}, so its files cannot be read as they are. "
        f"Write its rows out as plain Parquet with Spark or the package deltalake, and read that."
    )
