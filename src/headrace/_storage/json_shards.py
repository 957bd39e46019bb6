"""A `.json` file may be a shard of JSON Lines, as Spark names them, or may describe the shards beside it."""

import json
import re
from collections.abc import Callable, Sequence
from contextlib import suppress

from headrace._storage.compression import DamagedStream, inflate, looks_compressed
from headrace._storage.file import File
from headrace._storage.names import series_of
from headrace._storage.sequential import opened, pieces_of
from headrace._storage.urls import folder_of, name_of, shown

_DESCRIPTION = re.compile(
    r"(.*[-_.])?(info|infos|stats|statistics|meta|metadata|manifest|schema|config|index|spec)\.json"
    r"|(_.*|state|features|dataset_dict|croissant|tokenizer|vocab|special_tokens_map)\.json",
    re.IGNORECASE,
)
_LOOKED_AT_BYTES = 2**20
_FIRST_KEY = re.compile(rb'\{\s*"([^"]*)"')


def json_shards(paths: Sequence[str], shards: Sequence[str], file_at: Callable[[str], File]) -> list[str]:
    """Those of the `.json` files that hold records. `shards` are the files beside them that surely do."""
    descriptions = [path for path in paths if _DESCRIPTION.fullmatch(name_of(path))]
    others = [path for path in paths if not _DESCRIPTION.fullmatch(name_of(path))]
    if shards and others:
        neighbours = _Shards(shards, file_at(shards[0]))
        others = [path for path in others if neighbours.include(file_at(path))]
    # A name such as `manifest.json` is also given to data, which then has many lines like those of the shards.
    known = [*shards, *others]
    keys = _keys_of(_first_lines(file_at(known[0]))[0]) if known and descriptions else None
    return [*others, *(path for path in descriptions if _has_records(file_at(path), keys))]


def _has_records(file: File, keys: set[str] | None) -> bool:
    first, *later = _first_lines(file)
    its_keys = _keys_of(first)
    return bool(later) and its_keys is not None and keys in (None, its_keys)


class _Shards:
    """What is known of the files that surely hold records."""

    def __init__(self, paths: Sequence[str], first: File) -> None:
        self._stems = {name_of(path).partition(".")[0] for path in paths}
        self._folders = set(map(folder_of, paths))
        self._series = set(map(series_of, self._stems))
        self._keys = _keys_of(_first_lines(first)[0])
        self._glob = f"{shown(folder_of(first.path))}/*.{first.name.rpartition('.')[2]}"

    def include(self, file: File) -> bool:
        first, *later = _first_lines(file)
        if (keys := _keys_of(first)) is not None:
            return bool(later) or keys == self._keys
        # `0.json` beside `0.jsonl` describes it or is its original, while `1.json` would be the next shard.
        if folder_of(file.path) not in self._folders or file.name.partition(".")[0] in self._stems:
            return False
        if series_of(file.name) in self._series or self._starts_like_records(file):
            raise ValueError(
                f"{file} lies among JSON Lines and may hold records, but does not start as JSON Lines do. "
                f"Convert it, or leave it out with a glob such as '{self._glob}'."
            )
        return False

    def _starts_like_records(self, file: File) -> bool:
        """Whether it is an array of objects like those of the shards, or starts with a very long one."""
        head = _head_of(file).lstrip()
        if head.startswith(b"["):
            with suppress(ValueError, RecursionError):
                value, _ = json.JSONDecoder().raw_decode(head[1:].lstrip().decode(errors="replace"))
                return isinstance(value, dict) and set(value) == self._keys
            return False
        is_cut = b"\n" not in head.rstrip()
        match = _FIRST_KEY.match(head)
        return bool(is_cut and match and (self._keys is None or match[1].decode(errors="replace") in self._keys))


def _head_of(file: File) -> bytes:
    head = b""
    with opened(file) as content, suppress(DamagedStream):
        for piece in inflate(content) if looks_compressed(content.read(16)) else pieces_of(content):
            head += piece
            if len(head) >= _LOOKED_AT_BYTES:
                break
    return head.removeprefix(b"\xef\xbb\xbf")


def _first_lines(file: File) -> list[bytes]:
    """Up to two that are not blank. The last may be cut."""
    lines = _head_of(file).splitlines()
    return [line.strip() for line in lines if line.strip()][:2] or [b""]


def _keys_of(line: bytes) -> set[str] | None:
    """None unless the line is a whole object."""
    try:
        value = json.loads(line)
    except (ValueError, RecursionError):
        return None
    return set(value) if isinstance(value, dict) else None
