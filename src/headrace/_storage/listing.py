"""The one lister: which shards a folder or a glob stands for, on a disk or in a bucket."""

import posixpath
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, Protocol

from headrace._storage import splits, tables
from headrace._storage.commits import committed_files
from headrace._storage.file import File
from headrace._storage.json_shards import json_shards
from headrace._storage.names import (
    NEW_SHARDS,
    SIDECAR,
    finished_name,
    format_named,
    is_companion,
    series_of,
    uncompressed,
)
from headrace._storage.numbering import require_no_gaps, require_whole_series
from headrace._storage.urls import is_url, name_of, shown
from headrace._storage.wildcards import Tree, matches, would_match


class Finder(Protocol):
    """What the lister needs of `Storage`."""

    split: str | None
    format: str | None
    allows_gaps: bool

    def tree(self, root: str, deep: bool = True) -> Tree: ...

    def file(self, path: str) -> File: ...


class NothingFound(FileNotFoundError):
    """A folder or a glob stands for no file."""


class Listing(NamedTuple):
    """The files that one path stands for."""

    paths: list[str]
    root: str = ""
    glob: tuple[str, ...] = ()
    """The parts below the root. There are none if a file was named."""
    split_words: frozenset[tuple[str, ...]] | None = None
    """If one split was chosen, the words such as `train` that each of its paths has."""

    def would_take(self, path: str) -> bool:
        """Whether a file that is missing would have been among the paths."""
        below = _below(self.root, path).replace(f"{NEW_SHARDS}/", "")
        if self.split_words is not None and splits.words_along(below) not in self.split_words:
            return False
        return would_match(list(self.glob), below)


def search(storage: Finder, root: str, parts: list[str]) -> Listing:
    """The shards that match the parts of a glob below `root`, or without parts, those of that folder."""
    root = root.rstrip("/") or "/"
    where = shown(posixpath.join(root, *parts))
    glob = parts or ["**"]
    is_deep = len(glob) > 1 or glob == ["**"]
    tree = storage.tree(root, is_deep)
    matched = sorted({posixpath.join(root, path) for path, _ in matches(tree, glob)})
    listing = Listing([], root, tuple(glob))

    paths = _shards_among(matched, storage.format, storage.file)
    # Failing shards, the other files are passed on. A reader goes by the content, and so reads or names them.
    if parts:
        paths = paths or matched
    else:
        paths = _of_folder(root, paths, storage.format)
        paths = paths or [path for path in matched if _is_in(root, path) and not is_companion(name_of(path))]
    if not paths:
        raise _nothing_found(where, is_folder=not parts)
    if any(format_named(name_of(path)) == "parquet" for path in paths):
        paths = tables.current_files(root, paths, tree if is_deep else None, storage, listing.would_take)
    paths = tables.streamed_files(paths, storage)
    paths = committed_files(paths, partial(_names_in, tree, root), storage.file)
    if not paths:
        raise NothingFound(f"No file in {where} is current: all are marked as removed or unfinished.")

    groups = splits.shards_by_split([_below(root, path) for path in paths])
    chosen = splits.chosen_paths(groups, storage.split, where)
    listing = listing._replace(paths=[path for path in paths if _below(root, path) in chosen])
    if storage.split not in (None, splits.ALL):
        listing = listing._replace(split_words=frozenset(map(splits.words_along, chosen)))
    if not storage.allows_gaps:
        if not parts:
            _refuse_shards_at_two_levels(root, listing.paths, storage.split)
            _refuse_several_versions(root, listing.paths, matched)
        _refuse_compressed_copies(listing.paths)
        require_whole_series(listing.paths, listing.would_take)
        _refuse_unfinished_shards(tree, listing, storage.format)
        # A sidecar lists the shards, so there a gap may be meant.
        folders = set(map(posixpath.dirname, listing.paths))
        indexed = {folder for folder in folders if SIDECAR in _names_in(tree, root, folder)}
        require_no_gaps(
            [path for path in listing.paths if posixpath.dirname(path) not in indexed], paths, listing.would_take
        )
    return listing


def given_files(paths: Sequence[str], split: str | None) -> set[str]:
    """Files that are named are all taken, unless one split of them is asked for."""
    if split in (None, splits.ALL) or not paths:
        return set(paths)
    below = dict(zip(paths, splits.below_common_folder(paths), strict=True))
    chosen = splits.chosen_paths(splits.shards_by_split(list(below.values())), split, "The list of files")
    return {path for path in paths if below[path] in chosen}


def _below(root: str, path: str) -> str:
    return path[len(root) :].lstrip("/")


def _names_in(tree: Tree, root: str, folder: str) -> list[str]:
    return [name for name, _ in tree.all_entries(_below(root, folder))]


def _is_in(folder: str, path: str) -> bool:
    """Whether it is there, and not in a subfolder."""
    return posixpath.dirname(_below(folder, path)) in ("", NEW_SHARDS)


def _shards_among(paths: list[str], format: str | None, file_at: Callable[[str], File]) -> list[str]:
    """Leaves out companions, and files that are named as another kind of data."""
    if format in ("csv", "hdf5"):  # Beside any other format, these are companions or models.
        return [path for path in paths if format_named(name_of(path)) == format]
    shards = [path for path in paths if not is_companion(name_of(path))]
    if format is None:
        return shards
    kept = [path for path in shards if format_named(name_of(path)) in (format, None) or _is_bin(path)]
    if format == "jsonl":
        in_doubt = [path for path in paths if path.lower().endswith(".json")]
        kept = sorted([*kept, *json_shards(in_doubt, kept, file_at)])
    return kept


def _is_bin(path: str) -> bool:
    """That suffix could be any format's."""
    return path.lower().endswith(".bin")


def _of_folder(root: str, paths: list[str], format: str | None) -> list[str]:
    """Subfolders may hold anything, so a file there counts only if it looks like a shard."""
    named = {path for path in paths if _is_named_as_shard(name_of(path), format)}
    if format == "tokens":  # Any bytes can pass for tokens, while other formats are checked when they are read.
        return sorted(named)
    sure = named | {path for path in paths if _is_in(root, path)}
    if not sure:
        return paths
    series = {series_of(name_of(path)) for path in sure}
    return [path for path in paths if path in sure or (not format_named(path) and _continues(name_of(path), series))]


def _continues(name: str, series: set[str]) -> bool:
    return "-of-" in name or ("." not in uncompressed(name) and series_of(name) in series)


def _is_named_as_shard(name: str, format: str | None) -> bool:
    named = format_named(name)
    return named == format if format else named not in (None, "other", "csv", "hdf5")


def _nothing_found(where: str, is_folder: bool) -> NothingFound:
    if is_url(where):
        return NothingFound(f"There is no data at {where}" if is_folder else f"No object matches {where}")
    return NothingFound(f"The folder {where} holds no data files." if is_folder else f"No file matches {where}")


def _refuse_shards_at_two_levels(root: str, paths: list[str], split: str | None) -> None:
    """The subfolder could as well be a backup, or a converted copy."""
    deeper = [path for path in paths if not _is_in(root, path)]
    if split != splits.ALL and 0 < len(deeper) < len(paths):
        folder = shown(root)
        raise ValueError(
            f"{folder} holds shards, and so do its subfolders, such as {_below(root, deeper[0])}. "
            f"Read '{folder}/**' for all of them, or '{folder}/*' to leave the subfolders out."
        )


def _refuse_several_versions(root: str, paths: list[str], matched: list[str]) -> None:
    described = {posixpath.dirname(path) for path in matched if name_of(path) == "dataset_info.json"}
    folders = sorted(_below(root, folder) for folder in described & set(map(posixpath.dirname, paths)))
    if len(folders) > 1 and not all(map(splits.meaning_of, folders)):
        raise ValueError(
            f"{shown(root)} holds several data sets or versions, such as {folders[0]} and {folders[1]}. "
            f"Name one of them, or read '{shown(root)}/**' for all."
        )


def _refuse_compressed_copies(paths: list[str]) -> None:
    taken = set(paths)
    for path in paths:
        plain = uncompressed(path)
        if plain != path and plain in taken:
            raise ValueError(
                f"{shown(plain)} lies beside {name_of(path)}, which is probably the same data. Pick one kind with "
                f"a glob such as '*{path[len(plain) :]}', or pass a list of files to read both."
            )


def _refuse_unfinished_shards(tree: Tree, listing: Listing, format: str | None) -> None:
    taken = set(listing.paths)
    for folder in dict.fromkeys(map(posixpath.dirname, listing.paths)):
        names = set(_names_in(tree, listing.root, folder))
        for name in sorted(names):
            finished, path = finished_name(name), posixpath.join(folder, name)
            if not finished or finished in names or path in taken or is_companion(finished):
                continue
            is_shard = format is None or format_named(finished) in (format, None)
            if is_shard and listing.would_take(posixpath.join(folder, finished)):
                raise FileNotFoundError(
                    f"{shown(path)} is unfinished, so the shard {finished} is missing. Finish the download, or to "
                    f"read the others all the same, pass a list or a brace range of them."
                )
