"""Groups the files that a command has found by their splits."""

import os
import re
from collections.abc import Sequence

from headrace._storage.file import File
from headrace._storage.splits import are_several, below_common_folder, in_order, meaning_of, shards_by_split

_IDX_NAME = re.compile(r"(.*?)[-_.]?(image|label)s?(?:[-_.].*)?", re.IGNORECASE)


def is_for_training(split: str | None) -> bool:
    return meaning_of(split or "") in (None, "train", "trainval")


def split_files(files: Sequence[File]) -> dict[str, list[File]]:
    """Empty unless their paths tell of several splits. Those that name none are under `""`."""
    by_path = dict(zip(below_common_folder([file.path for file in files]), files, strict=True))
    groups = shards_by_split(list(by_path))
    return {name: [by_path[path] for path in paths] for name, paths in groups.items()} if are_several(groups) else {}


def idx_columns(files: Sequence[File]) -> dict[str, dict[str, File]]:
    """The file of each column, by split. Of a file and its gzipped copy, which torchvision keeps, the first counts."""
    groups: dict[str, dict[str, File]] = {}
    for file in sorted(files, key=lambda file: file.name):
        stem = file.name.removesuffix(".gz")
        match = _IDX_NAME.fullmatch(stem)
        split, column = (match[1], match[2].lower()) if match else ("", os.path.splitext(stem)[0])
        groups.setdefault(split.replace("t10k", "test") or "all", {}).setdefault(column, file)
    return {name: groups[name] for name in in_order(groups)}
