"""IDX files such as MNIST's. Each holds one column of one split."""

import os
import re
from collections.abc import Sequence
from typing import Any

from headrace._api.formats.format import Format
from headrace._api.formats.found import Found
from headrace._api.formats.place import Place, heads_of
from headrace._api.readers.files import read_idx
from headrace._sources.idx import header_of
from headrace._storage.file import File
from headrace._storage.names import uncompressed
from headrace._storage.splits import in_order

_TRIED_FILES = 64
_NAME = re.compile(r"(.*?)[-_.]?(image|label)s?(?:[-_.].*)?", re.IGNORECASE)


def _is_idx(file: File) -> bool:
    """The signature is so short that tokens could start with it, so the size or the name must agree."""
    heads = heads_of(file)
    try:
        header = header_of(file, heads[-1])
    except ValueError:
        return False
    is_compressed = len(heads) > 1
    return is_compressed or header.file_bytes == file.size or "idx" in file.name.lower()


def _columns_by_split(files: Sequence[File]) -> dict[str, dict[str, File]]:
    """Of a file and its compressed copy, which torchvision keeps, the first counts."""
    groups: dict[str, dict[str, File]] = {}
    for file in sorted(files, key=lambda file: file.name):
        stem = uncompressed(file.name)
        if match := _NAME.fullmatch(stem):
            split, column = match[1].replace("t10k", "test"), match[2].lower()
        else:
            split, column = "", os.path.splitext(stem)[0]
        groups.setdefault(split or "all", {}).setdefault(column, file)
    return {name: groups[name] for name in in_order(groups)}


def _by_layout(place: Place) -> Found | None:
    if place.signed_format:
        return None
    files = list(filter(_is_idx, place.non_images[:_TRIED_FILES]))
    if not files:
        return None
    whole = place.found(IDX)._replace(files=files)
    splits = {name: whole.of_files(list(columns.values())) for name, columns in _columns_by_split(files).items()}
    return whole.with_splits(splits) if len(splits) > 1 else whole


def _arguments(found: Found) -> list[Any]:
    (columns,) = _columns_by_split(found.files).values()
    return [{name: file.path for name, file in columns.items()}]


IDX = Format("idx", "IDX", read_idx, by_layout=_by_layout, is_sharded=False, joins_splits=False, arguments=_arguments)
