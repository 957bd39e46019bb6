"""Deep Lake 4's log: a folder of numbered commits for each branch, and one for the branches and tags themselves."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from headrace._sources.deeplake.folder import FEW_FILES, MAX_METADATA_BYTES, BadMetadata, Folder
from headrace._sources.deeplake.lz4_data import inflated

LOG = "_deeplake_log"
FIRST_ENTRY = f"{LOG}/_meta/0000000001c00000000.jsonl"
_META = "_meta"
_READER_VERSION = 4
_VERSION = re.compile(r"(\d{10})([a-z])([0-9a-f]{8})")
_EMPTY_VERSION = "0000000000v00000000"
# The letter in a commit's name. A compaction repeats commits that stay in the log, so it is not needed.
_ORDINARY, _REVERT, _COMPACTION = "cm", "w", "o"
_HARMLESS_META = {
    *("commit", "setId", "setName", "setDescription", "setCreatedTime", "setMinWriter"),
    *("setMetadata", "setMetadata2", "addCredsKey"),
}

Action = tuple[str, Any]


class _Commit(NamedTuple):
    version: str
    file: str
    reverts_to: int | None


class _Point(NamedTuple):
    """A branch's id, and the number of one of its commits."""

    branch: str
    number: int


def _number_of(version: str) -> int:
    return int(version[:10])


class Log:
    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._commits: dict[str, dict[int, _Commit]] = {}
        self._branch_names: dict[str, str] = {}
        self._forks: dict[str, _Point] = {}
        self._tag_names: dict[str, str] = {}
        self._tagged: dict[str, _Point] = {}
        self._merges: dict[_Point, _Point] = {}
        """The source, by the commit that merged it."""
        if folder.is_remote:
            names = [name for name in folder.names_below(LOG) if ".jsonl" in name]
            if len(names) <= FEW_FILES:
                folder.load(names)
        numbers = self._live_numbers(self._head(_META))
        for file, (kind, details) in self._actions_of([_Point(_META, number) for number in numbers]):
            with folder.parsing(file):
                self._note(kind, details)

    def _note(self, kind: str, details: Any) -> None:
        if kind in ("createBranch", "renameBranch"):
            self._branch_names[details["id"]] = details["name"]
            if details.get("parent"):
                self._forks[details["id"]] = _Point(details["parent"], _number_of(details["version"]))
        elif kind == "deleteBranch":
            self._branch_names.pop(details["id"], None)
        elif kind == "mergeBranch":
            source, destination = (
                _Point(details[side]["branch"], _number_of(details[side]["version"]))
                for side in ("source", "destination")
            )
            self._merges[destination] = source
        elif kind in ("createTag", "renameTag"):
            self._tag_names[details["id"]] = details["name"]
            if kind == "createTag" and not details.keys() - {"id", "name", "branch_id", "message", "version"}:
                self._tagged[details["id"]] = _Point(details["branch_id"], _number_of(details["version"]))
        elif kind == "deleteTag":
            self._tag_names.pop(details["id"], None)
        elif kind == "setMinReader":
            if details["minReader"] > _READER_VERSION:
                raise BadMetadata(f"{self._folder} needs a reader of version {details['minReader']}, which is too new.")
        elif kind not in _HARMLESS_META:
            raise unknown_action(self._folder, kind)

    def actions(self, branch: str | None, version: str | None) -> Iterator[tuple[str, Action]]:
        """All that made this version, in order, each with the name of its file."""
        with self._folder.parsing(LOG):
            applied: dict[_Point, None] = {}
            self._gather(self._point_of(branch, version), applied)
        return self._actions_of(list(applied))

    def _point_of(self, branch: str | None, version: str | None) -> _Point:
        ids = {name: branch_id for branch_id, name in self._branch_names.items()}
        name = branch or "main"
        if name not in ids:
            raise BadMetadata(f"{self._folder} has no branch {name!r}, but only {list(ids)}.")
        if version is None:
            return self._head(ids[name])
        tags = {tag: tag_id for tag_id, tag in self._tag_names.items()}
        if version in tags:
            if tags[version] not in self._tagged:
                raise BadMetadata(f"In {self._folder}, the tag {version!r} is a saved query, which cannot be read.")
            point = self._tagged[tags[version]]
            if branch and point.branch != ids[name]:
                raise BadMetadata(f"In {self._folder}, the tag {version!r} is not on the branch {branch!r}.")
            return point
        if version != _EMPTY_VERSION and all(each.version != version for each in self._commits_of(ids[name]).values()):
            raise BadMetadata(
                f"{self._folder} has no tag {version!r}, and no such version on the branch {name!r}. "
                f"Its tags are {list(tags)}, and its branches, for branch=, are {list(ids)}."
            )
        return _Point(ids[name], _number_of(version))

    def _gather(self, point: _Point, applied: dict[_Point, None]) -> None:
        """Adds the commits that lead to this point. A merge brings those of its source that are still lacking."""
        if point.branch in self._forks:
            self._gather(self._forks[point.branch], applied)
        numbers = self._live_numbers(point)
        for number in numbers:
            commit = _Point(point.branch, number)
            if commit in applied:
                continue
            if commit in self._merges:
                self._gather(self._merges[commit], applied)
            applied[commit] = None
        reverted = set(range(1, point.number + 1)).difference(numbers)
        if any(_Point(point.branch, number) in applied for number in reverted):
            raise BadMetadata(f"{self._folder} merges a branch that reverted shared commits, which cannot be read.")

    def _head(self, branch: str) -> _Point:
        return _Point(branch, max(self._commits_of(branch), default=0))

    def _live_numbers(self, point: _Point) -> list[int]:
        """The branch's commits up to this one, without those that were reverted by then."""
        commits = self._commits_of(point.branch)
        numbers = []
        kept = point.number
        for number in range(point.number, 0, -1):
            if number not in commits:
                raise BadMetadata(f"{self._folder} lacks commit {number} of {LOG}/{point.branch}.")
            if (target := commits[number].reverts_to) is not None:
                kept = min(kept, target)
            elif number <= kept:
                numbers.append(number)
        return numbers[::-1]

    def _commits_of(self, branch: str) -> dict[int, _Commit]:
        if branch in self._commits:
            return self._commits[branch]
        commits: dict[int, _Commit] = {}
        for name in self._folder.entries(f"{LOG}/{branch}"):
            if not name[:1].isdigit() or not name.endswith((".json", ".jsonl", ".lz4")):
                continue
            version = name.removesuffix(".lz4").removesuffix(".jsonl")
            file = f"{LOG}/{branch}/{name}"
            match = _VERSION.fullmatch(version)
            if not match or match[2] not in _ORDINARY + _REVERT + _COMPACTION:
                raise BadMetadata(f"{self._folder} has {file}, which is not a commit as Deep Lake 4.7 names them.")
            if match[2] == _COMPACTION:
                continue
            if _number_of(version) in commits:
                raise BadMetadata(f"{self._folder} has two commits with the number of {file}.")
            commits[_number_of(version)] = _Commit(version, file, int(match[3], 16) if match[2] == _REVERT else None)
        self._commits[branch] = commits
        return commits

    def _actions_of(self, points: list[_Point]) -> Iterator[tuple[str, Action]]:
        files = [self._commits[branch][number].file for branch, number in points]
        self._folder.load(files)
        for file in files:
            with self._folder.parsing(file):
                content = self._folder.content(file)
                if file.endswith(".lz4"):
                    content = inflated(content, MAX_METADATA_BYTES)
                actions = [action for line in content.splitlines() for action in json.loads(line).items()]
                if not actions:
                    raise ValueError("it is empty")
            for action in actions:
                yield file, action


def unknown_action(folder: Folder, kind: str) -> BadMetadata:
    return BadMetadata(f"The log of {folder} has the action {kind!r}, which is not supported.")
