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
_ARRAY_OF_OBJECTS = re.compile(rb"\[\s*\{")


def json_shards(paths: Sequence[str], shards: Sequence[str], file_at: Callable[[str], File]) -> list[str]:
    """Those of the `.json` files that hold records. `shards` are the files beside them that surely do."""
    paths = [path for path in paths if not _DESCRIPTION.fullmatch(name_of(path))]
    if not (shards and paths):
        return paths
    stems = {name_of(path).partition(".")[0] for path in shards}
    series = set(map(series_of, stems))
    keys = _keys_of(_first_lines(file_at(shards[0]))[0])

    def holds_records(path: str) -> bool:
        file = file_at(path)
        first, *others = _first_lines(file)
        its_keys = _keys_of(first)
        if its_keys is not None:
            return bool(others) or its_keys == keys
        is_cut = len(first) >= _LOOKED_AT_BYTES
        # `0.json` beside `0.jsonl` describes it, while `1.json` would be the next shard.
        is_next_shard = series_of(file.name) in series and file.name.partition(".")[0] not in stems
        if is_cut or is_next_shard or _ARRAY_OF_OBJECTS.match(b"".join([first, *others])):
            raise ValueError(
                f"{file} lies among JSON Lines and may hold records, but does not start as JSON Lines do. Convert it, "
                f"or leave it out with a glob such as '{shown(folder_of(shards[0]))}/*.{shards[0].rpartition('.')[2]}'."
            )
        return False

    return list(filter(holds_records, paths))


def _first_lines(file: File) -> list[bytes]:
    """Up to two that are not blank. The last may be cut."""
    head = b""
    with opened(file) as content, suppress(DamagedStream):
        for piece in inflate(content) if looks_compressed(content.read(16)) else pieces_of(content):
            head += piece
            if len(head) >= _LOOKED_AT_BYTES:
                break
    lines = head.removeprefix(b"\xef\xbb\xbf").splitlines()
    return [line.strip() for line in lines if line.strip()][:2] or [b""]


def _keys_of(line: bytes) -> set[str] | None:
    """None unless the line is a whole object."""
    try:
        value = json.loads(line)
    except (ValueError, RecursionError):
        return None
    return set(value) if isinstance(value, dict) else None
