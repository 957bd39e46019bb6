"""Which Arrow files a path stands for. Hugging Face's folders say so in their metadata. It needs no pyarrow."""

import json
import os
import re
from typing import Any, NamedTuple

from headrace._sources.text import text_of
from headrace._storage import urls
from headrace._storage.file import File
from headrace._storage.finding import Storage, located
from headrace._storage.numbering import require_whole_series
from headrace._storage.paths import WILDCARD, Paths
from headrace._storage.splits import ALL, names_for, names_of_one, no_such_split, several_splits

_SPLITS, _STATE, _INFO = "dataset_dict.json", "state.json", "dataset_info.json"
METADATA_NAMES = (_SPLITS, _STATE, _INFO)
_MAX_METADATA_BYTES = 2**28
# What `map`, `filter` and `shuffle` leave beside the data. They are other versions of the same rows.
_LEFTOVER = re.compile(r"cache-[0-9a-f]{16,}(_\d+_of_\d+)?\.arrow")
_NO_SPLIT = ""


class Part(NamedTuple):
    """One split, or all that was named."""

    files: list[File]
    index_files: tuple[File, ...] = ()
    """If there are any, their rows are the numbers of the part's rows in `files`."""
    features: Any = None
    """As Hugging Face's metadata describes them."""


def find_parts(paths: Paths, storage: Storage) -> list[Part]:
    if isinstance(paths, str | os.PathLike):
        folder = HuggingFaceFolder(located(paths), storage)
        if folder.splits:
            return [folder.part(name) for name in _chosen(folder, storage.split)]
    files = []
    for listing in storage.listings(paths):
        originals = [path for path in listing.paths if not _LEFTOVER.fullmatch(urls.name_of(path))]
        files.append(listing._replace(paths=originals) if listing.glob and originals else listing)
        if listing.glob == ("**",):
            _refuse_several_saved(listing.root, listing.paths, storage)
    return [Part(storage.files_of(files))]


def _refuse_several_saved(root: str, paths: list[str], storage: Storage) -> None:
    """Read as plain files, they would lose their mappings of indices, and different tables would be mixed."""
    for folder in dict.fromkeys(map(urls.folder_of, paths)):
        if HuggingFaceFolder(folder, storage).has_mapping:
            raise ValueError(
                f"{urls.shown(root)} holds a data set with a mapping of indices. Read {urls.shown(folder)}."
            )


def _chosen(folder: "HuggingFaceFolder", split: str | None) -> list[str]:
    where = urls.shown(folder.path)
    if split is None and len(folder.splits) > 1:
        raise several_splits(where, folder.splits)
    if split in (None, ALL):
        return folder.splits
    assert split is not None
    if folder.is_one_saved_dataset and names_for(split, folder.own_names):
        return folder.splits
    names = names_of_one(split, folder.splits, where)
    if not names:
        raise no_such_split(where, split, folder.splits)
    return names


class HuggingFaceFolder:
    """What `save_to_disk` wrote for a `Dataset` or a `DatasetDict`, or what `load_dataset` left in its cache."""

    def __init__(self, path: str, storage: Storage) -> None:
        self.path = path.rstrip("/")
        self._storage = storage
        self._state: dict[str, Any] = {}
        self._cached_names: dict[str, list[str]] = {}
        self.splits: list[str] = []
        """There are none for any other path. A single saved data set has one, without a name."""
        if not self._may_be_folder():
            return
        storage.expect(urls.inside(self.path, name) for name in METADATA_NAMES)
        if described := self._json(_SPLITS):
            self.splits = self._plain_names(described.get("splits"), _SPLITS)
        elif "_data_files" in (state := self._json(_STATE)):
            self._state = state
            self.splits = [_NO_SPLIT]
        elif not urls.is_http(self.path):
            self._cached_names = self._names_in_cache()
            self.splits = list(self._cached_names)

    def _may_be_folder(self) -> bool:
        if not urls.is_url(self.path):
            return os.path.isdir(self.path)
        return (
            not WILDCARD.search(self.path) and "{" not in self.path and not self.path.endswith((".arrow", ".feather"))
        )

    @property
    def is_one_saved_dataset(self) -> bool:
        return bool(self._state)

    @property
    def has_mapping(self) -> bool:
        return bool(self._state.get("_indices_data_files"))

    @property
    def own_names(self) -> list[str]:
        """What split a single saved data set may be. Its folder counts first, as a part keeps its whole's split."""
        folder_name = urls.name_of(self.path)
        is_in_dict = self._storage.optional(urls.inside(urls.folder_of(self.path), _SPLITS)) is not None
        return [folder_name] if is_in_dict else [folder_name, str(self._state.get("_split"))]

    def part(self, split: str) -> Part:
        if self._state:
            index_files = self._listed_files("_indices_data_files") if self.has_mapping else []
            return Part(self._listed_files("_data_files"), tuple(index_files), self._json(_INFO).get("features"))
        if self._cached_names:
            paths = [urls.inside(self.path, name) for name in self._cached_names[split]]
            if not paths:
                raise FileNotFoundError(f"{urls.shown(self.path)} has no file of its split {split!r}.")
            require_whole_series(paths, lambda path: True)
            return Part(self._storage.files(paths), (), self._json(_INFO).get("features"))
        saved = HuggingFaceFolder(urls.inside(self.path, split), self._storage)
        if not saved.is_one_saved_dataset:
            raise FileNotFoundError(f"{urls.shown(saved.path)} has no {_STATE}, so that split was not saved whole.")
        return saved.part(_NO_SPLIT)

    def _json(self, name: str) -> dict[str, Any]:
        """Empty if there is no such file."""
        file = self._storage.optional(urls.inside(self.path, name))
        if file is None:
            return {}
        if file.size > _MAX_METADATA_BYTES:
            raise ValueError(f"{file} has {file.size:,} bytes, and the limit is 256 MiB.")
        try:
            content = json.loads(text_of(file))
        except (json.JSONDecodeError, RecursionError) as error:
            raise ValueError(f"{file} is damaged: {error}.") from None
        return content if isinstance(content, dict) else {}

    def _plain_names(self, names: Any, where: str) -> list[str]:
        """A name with a slash could lead to any file of the machine."""
        if not isinstance(names, list) or not all(map(_is_plain_name, names)):
            raise ValueError(f"The {where} of {urls.shown(self.path)} must list names in that folder: {names!s:.200}.")
        return names

    def _listed_files(self, key: str) -> list[File]:
        entries = self._state[key]
        if isinstance(entries, list):
            entries = [entry.get("filename") if isinstance(entry, dict) else None for entry in entries]
        paths = [urls.inside(self.path, name) for name in self._plain_names(entries, _STATE)]
        self._storage.expect(paths)
        return self._storage.files(paths)

    def _names_in_cache(self) -> dict[str, list[str]]:
        """By split. They are as in `mnist-train.arrow` and `mnist-train-00000-of-00002.arrow`."""
        splits = self._json(_INFO).get("splits")
        if not isinstance(splits, dict):  # TensorFlow Datasets has a file of that name too, with a list.
            return {}
        names = sorted(name for name, _ in self._storage.tree(self.path, deep=False).entries(""))
        by_split = {}
        for split in splits:
            pattern = re.compile(rf".+-{re.escape(split)}(-\d+-of-\d+)?\.arrow")
            by_split[split] = list(filter(pattern.fullmatch, names))
        return by_split if any(by_split.values()) else {}


def _is_plain_name(name: Any) -> bool:
    return isinstance(name, str) and name not in ("", ".", "..") and not re.search(r"[/\0]", name)
