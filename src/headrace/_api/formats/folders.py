"""Folders and zips whose files are each a sample: images, sound, video or arrays."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from headrace._api.formats.annotated import annotated_in_zip
from headrace._api.formats.format import Format
from headrace._api.formats.found import Found
from headrace._api.formats.images import IMAGES, folder_overview, select_split
from headrace._api.formats.place import LOOKED_AT_BELOW, Place
from headrace._api.formats.tokens import FEWEST_UNLIKE_SAMPLES, may_be_tokens
from headrace._api.readers.files import read_folder
from headrace._sources.annotated.places import ListedOnce
from headrace._sources.file_kinds import ARRAY_SUFFIXES, SOUND_SUFFIXES, VIDEO_SUFFIXES
from headrace._storage.names import IMAGE_SUFFIXES, format_named, is_companion, series_of
from headrace._storage.splits import split_folders
from headrace._storage.wildcards import Tree, matches

# Of kinds with equally many files the first counts, as the others then tend to be its annotations.
_KINDS = (IMAGE_SUFFIXES, VIDEO_SUFFIXES, SOUND_SUFFIXES, ARRAY_SUFFIXES)


def _paths_in(tree: Tree) -> Iterator[str]:
    return (path for path, _ in matches(tree, ["**"]))


def _suffix_of(path: str) -> str:
    return os.path.splitext(path)[1].lower()


def _commonest_kind(paths: Iterable[str]) -> tuple[str, ...] | None:
    """The suffixes of that kind. None if there are as many shards, beside which a few such files may lie."""
    names = [os.path.basename(path) for path in paths]
    counts = Counter(map(_suffix_of, names))
    totals = {kind: sum(counts[suffix] for suffix in kind) for kind in _KINDS}
    commonest = max(totals, key=totals.__getitem__)
    return commonest if totals[commonest] > sum(map(_is_named_as_shard, names)) else None


def _is_named_as_shard(name: str) -> bool:
    if is_companion(name) or _suffix_of(name) in ARRAY_SUFFIXES:
        return False
    return format_named(name) not in (None, "other", "hdf5")


def _of_kind(place: Place, tree: Tree, kind: tuple[str, ...]) -> Found:
    """All names are looked at, as a suffix that only the last class has must not be left out."""
    suffixes = sorted(set(map(_suffix_of, _paths_in(tree))).intersection(kind))
    return place.found(FOLDER)._replace(suffixes=tuple(suffixes))


def _are_samples(place: Place, paths: list[str]) -> bool:
    """Whether the arrays among these files are one sample each."""
    arrays = [path for path in paths if _suffix_of(path) in ARRAY_SUFFIXES]
    series = {series_of(os.path.basename(path)) for path in arrays}
    is_in_classes = len({os.path.dirname(path) for path in arrays}) > 1
    are_numbered = len(series) == 1 and len(arrays) > 1
    if not (is_in_classes or are_numbered or len(arrays) >= FEWEST_UNLIKE_SAMPLES):
        return False
    first = place.storage.file(os.path.join(place.first, min(arrays)))
    return _suffix_of(first.name) == ".npz" or not may_be_tokens(first, is_one_of_many=True)


def _by_names_below(place: Place) -> Found | None:
    kind = _commonest_kind(place.paths_below)
    if kind is None or kind is IMAGE_SUFFIXES:
        return None
    if kind is ARRAY_SUFFIXES and not _are_samples(place, place.paths_below):
        return None
    return _of_kind(place, place.storage.tree(place.first), kind)


def found_in_zip(place: Place) -> Found | None:
    """None if the path leads into no zip, or to a zip of other data."""
    folders = ListedOnce(place.storage)
    if len(place.paths) > 1 or not folders.in_zip(root := folders.located(place.paths[0])):
        return None
    if annotated := annotated_in_zip(place, folders):
        return annotated
    tree = folders.tree(root)
    kind = _commonest_kind(islice(_paths_in(tree), LOOKED_AT_BELOW))
    if kind is None:
        place.doubts.append("The zip holds no images, sound, video or arrays. For other files, use hr.read_folder.")
        return None
    whole = place.found(IMAGES) if kind is IMAGE_SUFFIXES else _of_kind(place, tree, kind)
    whole = whole._replace(is_zipped=True)
    subfolders = _subfolders(tree, "")
    if len(subfolders) == 1 and not split_folders(subfolders):  # Most zips wrap their content in one folder.
        subfolders = _subfolders(tree, subfolders[0])
    return whole.with_splits({name: whole._replace(chosen=name) for name in split_folders(subfolders)})


def _subfolders(tree: Tree, folder: str) -> list[str]:
    return [name for name, is_folder in tree.entries(folder) if is_folder]


def _arguments(found: Found) -> list[Any]:
    return [found.given_paths, list(found.suffixes)]


FOLDER = Format(
    "folder",
    "folder of files",
    read_folder,
    by_names_below=_by_names_below,
    is_sharded=False,
    records_are_files=True,
    select_split=select_split,
    arguments=_arguments,
    overview=folder_overview,
    is_readers_column=lambda name: name == "path",
)
