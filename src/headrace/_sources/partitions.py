"""Hive's partition columns, whose values are in the names of folders, as in `year=2024/label=cat/part-0.parquet`."""

import re
from collections.abc import Collection, Sequence
from itertools import takewhile
from typing import TypeAlias
from urllib.parse import unquote

from headrace._storage.file import File

Partition: TypeAlias = dict[str, int | str | None]
"""The values of one file."""

_FOLDER = re.compile(r"([^=]+)=([^=]*)")
_NULL = "__HIVE_DEFAULT_PARTITION__"
# Only what an int64 gives back as it was written, so a code such as 007 stays text.
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")


def partitions_of(files: Sequence[File], as_text: Collection[str] = ()) -> list[Partition]:
    """A column holds integers if all its values are such and it is not among `as_text`, and otherwise text."""
    folders = [str(file).split("/")[:-1] for file in files]
    depth = _depth_of_table(folders)
    texts = [_texts_in(names[depth:]) for names in folders]
    text_columns = set(as_text)
    for values in texts:
        text_columns.update(name for name, text in values.items() if text is not None and not _INTEGER.fullmatch(text))
    return [
        {name: text if text is None or name in text_columns else int(text) for name, text in values.items()}
        for values in texts
    ]


def _depth_of_table(folders: list[list[str]]) -> int:
    """The table is the deepest folder that holds all files and is no partition. Names above it mean nothing."""
    levels = zip(*folders, strict=False)
    shared = [names[0] for names in takewhile(lambda names: len(set(names)) == 1, levels)]
    while shared and _FOLDER.fullmatch(shared[-1]):
        shared.pop()
    return len(shared)


def _texts_in(folder_names: list[str]) -> dict[str, str | None]:
    matches = filter(None, map(_FOLDER.fullmatch, folder_names))
    return {unquote(match[1]): None if match[2] == _NULL else unquote(match[2]) for match in matches}
