"""Tells splits such as train and val from the names of folders and files."""

import os
import re
from collections.abc import Iterable, Sequence

from headrace._storage.file import File

_WORDS = ("train", "training", "val", "valid", "validation", "dev", "eval", "test", "testing")
_FOLDER = re.compile(rf"({'|'.join(_WORDS)})([-_]?\d+)?", re.IGNORECASE)
_IN_NAME = re.compile(rf"(?<![a-z])({'|'.join(_WORDS)})(?![a-z])")
_IDX_NAME = re.compile(r"(.*?)[-_.]?(image|label)s?(?:[-_.].*)?", re.IGNORECASE)


def in_order(names: Iterable[str]) -> list[str]:
    """Training comes first."""

    def rank(name: str) -> tuple[int, str]:
        return _WORDS.index(match[1]) if (match := _IN_NAME.search(name.lower())) else len(_WORDS), name

    return sorted(names, key=rank)


def is_for_training(split: str | None) -> bool:
    match = _IN_NAME.search((split or "").lower())
    return not match or match[1].startswith("train")


def split_folders(subfolders: Sequence[str]) -> list[str]:
    """Empty if they are more likely classes, among which there may well be a train."""
    named = [name for name in subfolders if _FOLDER.fullmatch(name)]
    others = len(subfolders) - len(named)
    return in_order(named) if not others or len(named) >= max(2, others) else []


def split_files(files: Sequence[File]) -> dict[str, list[File]]:
    """Empty unless each file names its split, and there are several."""
    groups: dict[str, list[File]] = {}
    for file in files:
        if len(words := set(_IN_NAME.findall(file.name.lower()))) != 1:
            return {}
        groups.setdefault(words.pop(), []).append(file)
    return {name: groups[name] for name in in_order(groups)} if len(groups) > 1 else {}


def idx_columns(files: Sequence[File]) -> dict[str, dict[str, File]]:
    """The file of each column, by split. Of a file and its gzipped copy, which torchvision keeps, the first counts."""
    groups: dict[str, dict[str, File]] = {}
    for file in sorted(files, key=lambda file: file.name):
        stem = file.name.removesuffix(".gz")
        match = _IDX_NAME.fullmatch(stem)
        split, column = (match[1], match[2].lower()) if match else ("", os.path.splitext(stem)[0])
        groups.setdefault(split.replace("t10k", "test") or "all", {}).setdefault(column, file)
    return {name: groups[name] for name in in_order(groups)}
