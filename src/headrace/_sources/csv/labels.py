"""Numbers a column of class names, alike in every split."""

import os
import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from headrace._storage import urls
from headrace._storage.file import File
from headrace._storage.finding import Storage
from headrace._storage.names import format_named, uncompressed
from headrace._storage.splits import training_names

_CLASS_NUMBER = r"^(-?(0|[1-9]\d{0,17}))(\.0*)?$"


def names_in(cells: Any) -> Any:
    """An empty cell is null. macOS decomposes accented letters, which must not make another class."""
    encoded = pc.utf8_trim_whitespace(cells).combine_chunks().dictionary_encode()
    composed = [unicodedata.normalize("NFC", name) for name in encoded.dictionary.to_pylist()]
    names = pa.array(composed, pa.large_string()).take(encoded.indices)
    return pc.if_else(pc.equal(names, ""), None, names)


def as_class_numbers(names: Any) -> Any:
    """None unless all are whole numbers. pandas writes `3.0` in a column that has a gap."""
    if not pc.all(pc.match_substring_regex(names, _CLASS_NUMBER)).as_py():
        return None
    return pc.replace_substring_regex(names, _CLASS_NUMBER, r"\1").cast(pa.int64())


def sorted_classes(names: Any) -> list[str]:
    return sorted(pc.unique(names).drop_null().to_pylist())


def classes_after(training: Sequence[str], own: Sequence[str]) -> list[str]:
    """Classes that the training split lacks come last. Splits that share no class each count from 0."""
    known = set(training)
    if own and known.isdisjoint(own):
        return list(own)
    return [*training, *(name for name in own if name not in known)]


def training_files(file: File, storage: Storage) -> list[File]:
    """The training split beside a held-out file: all `train-*.csv` for `val-0.csv`, or `train/` for `val/a.csv`."""
    folder = urls.folder_of(file.path)
    wanted = {_series(name) for name in training_names(file.name)}
    if wanted and urls.is_http(folder):  # A web server has no listing.
        beside = (storage.optional(urls.inside(folder, name)) for name in training_names(file.name))
        return list(islice(filter(None, beside), 1))
    if wanted and (names := [name for name in _tables_in(folder, storage) if _series(name) in wanted]):
        return storage.files([urls.inside(folder, name) for name in names])
    if urls.is_http(folder):
        return []
    for folder_name in training_names(urls.name_of(folder)):
        other_folder = urls.inside(urls.folder_of(folder), folder_name)
        if names := _tables_in(other_folder, storage):
            return storage.files([urls.inside(other_folder, name) for name in names])
    return []


def _series(name: str) -> str:
    """What the files of one split have in common."""
    return re.sub(r"[-_.]?\d+|-of", "", uncompressed(name))


def _tables_in(folder: str, storage: Storage) -> list[str]:
    if not urls.is_url(folder) and not os.path.isdir(folder):
        return []
    with suppress(FileNotFoundError, PermissionError):
        names = (name for name, is_folder in storage.tree(folder, deep=False).entries("") if not is_folder)
        return sorted(name for name in names if format_named(name) == "csv")
    return []
