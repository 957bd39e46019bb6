"""A folder of images or other files, with a subfolder for each class."""

import os
from array import array
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import PurePath
from typing import Any

import numpy as np

from headrace._core.blobs import Blobs
from headrace._core.columns import Columns
from headrace._core.errors import Origin, blaming_column
from headrace._core.memory import Array
from headrace._core.progress import Progress
from headrace._core.ragged import offsets_from
from headrace._core.schema import Feature
from headrace._order.request import Request
from headrace._sources.file_kinds import IMAGES, FileKind
from headrace._sources.image_layout import Group, ImageLayout
from headrace._sources.image_metadata import MetadataSource, metadata_columns
from headrace._sources.sampling import digest, spread
from headrace._sources.source import IndexedSource
from headrace._storage import urls
from headrace._storage.demand import CacheDemand
from headrace._storage.file import File
from headrace._storage.finding import Storage, located
from headrace._storage.folders import Folders
from headrace._storage.paths import PathLike
from headrace._storage.splits import training_names

_FINGERPRINTED_NAMES = 1024
_FINGERPRINTED_SIZES = 16


class ImageFolderSource(IndexedSource):
    """Keeps each file's name once, in a flat array, and each folder's path and label once."""

    def __init__(
        self,
        folder: PathLike,
        classes: Sequence[str] | None,
        metadata: bool,
        exclude: Sequence[str],
        storage: Storage,
        kind: FileKind = IMAGES,
    ) -> None:
        self._kind = kind
        folders = Folders(storage)
        self._root = root = folders.located(folder)
        with Progress(f"Listing {kind.plural}", None) as progress:
            tree, is_zip = folders.tree(root), folders.is_zip(root)
            layout = ImageLayout(tree, root, classes, storage.split, exclude, progress.advance, kind, is_zip)
            if classes is None and layout.classes and (training := _training_beside(folder, exclude, folders, kind)):
                layout.number_as(training)
            groups = layout.groups()
        layout.refuse_unreadable_images()
        if not groups:
            raise FileNotFoundError(f"There are no {kind.plural} under {root} (looked for {', '.join(kind.suffixes)}).")
        self.classes = layout.classes
        tables = _tables_for(groups, layout, root, folders) if metadata and layout.metadata_files else []
        columns = _columns_of(tables, groups, layout, root) if tables else {}
        if classes is None and columns and not _folders_are_classes(groups, columns):
            self.classes = None
        if self.classes is not None:
            if loose := [group for group in groups if group.class_name is None]:
                raise layout.loose_images(loose, "class")
            layout.refuse_empty_classes()
        self._keep_names(groups)
        self._files = folders.whole_files(root, self.length, self._paths, spread(self.length, _FINGERPRINTED_SIZES))

        schema = {kind.column: Feature(bytes), "label": Feature("int64"), "path": Feature(str)}
        if self.classes is None:
            del schema["label"]
        columns = {f"metadata/{name}" if name in schema else name: values for name, values in columns.items()}
        self._metadata = MetadataSource(columns) if columns else None
        self.schema = {**schema, **(self._metadata.schema if self._metadata else {})}

        # What a cache on disk must know beyond the root. For a plain folder of images there is nothing.
        self._choices = [top for top in layout.tops if top]
        self._choices += [f"{table}{tuple(table.stamp())}" for table in tables]
        if layout.is_partial:
            self._choices.append(str(storage.split))
        self._choices += exclude
        if kind != IMAGES:
            self._choices += kind.suffixes

    def _keep_names(self, groups: list[Group]) -> None:
        labels = {name: label for label, name in enumerate(self.classes or ())}
        names, name_ends = bytearray(), array("q", [0])
        for group in groups:
            for image in group.images:
                names += os.fsencode(image)
                name_ends.append(len(names))
        self._folders = Blobs.of_paths(os.path.join(self._root, group.folder, "") for group in groups)
        self._labels = np.array([labels.get(group.class_name or "", 0) for group in groups])
        self._first_records = offsets_from([len(group.images) for group in groups])[:-1]
        self._names = np.frombuffer(names, np.uint8)
        self._name_ends = np.array(name_ends, np.min_scalar_type(len(names)))
        self.length = len(name_ends) - 1

    @cached_property
    def fingerprint(self) -> str:  # type: ignore[override]
        ids = spread(self.length, _FINGERPRINTED_NAMES)
        paths = self._paths(ids)
        sized = ids[spread(len(ids), _FINGERPRINTED_SIZES)]
        sizes = self._files.sizes(sized, self._encoded_paths(sized))
        return digest([*(self.classes or ()), *paths, *self._labels[self._folder_of(ids)], sizes])

    def __str__(self) -> str:
        first = self._paths(np.array([0]))[0]
        return f"{self._kind.reader}({first.removeprefix(self._root).lstrip('/')}, ...)"

    def origin(self, record: int) -> Origin:
        return Origin(str(self), record, self._paths(np.array([record]))[0])

    def cache_key(self) -> str:
        """Without the fingerprint, which has files' sizes: stamps tell which ones changed."""
        return " ".join([f"{self._kind.reader} {self._root} {self.length} {self.classes}", *self._choices])

    def stamps(self, request: Request, columns: Sequence[str]) -> Array:
        return self._files.stamps(request.positions, self._encoded_paths(request.positions))

    def cache_demand(self, columns: Sequence[str]) -> CacheDemand:
        return self._files.cache_demand if self._kind.column in columns else CacheDemand()

    def start_downloads(self, request: Request, columns: Sequence[str], fits: bool) -> None:
        if self.cache_demand(columns).size:
            self._files.start_downloads(request, self._encoded_paths(request.positions), fits)

    def _folder_of(self, ids: Array) -> Array:
        return self._first_records.searchsorted(ids, side="right") - 1

    def _paths(self, ids: Array) -> list[str]:
        return self._encoded_paths(ids).as_paths()

    def _encoded_paths(self, ids: Array) -> Blobs:
        starts = self._name_ends[ids].astype(np.int64)
        names = Blobs(self._names, starts, self._name_ends[ids + 1].astype(np.int64) - starts)
        return self._folders[self._folder_of(ids)].followed_by(names)

    def fetch(self, request: Request, columns: Sequence[str]) -> Columns:
        ids = request.positions
        fetched: Columns = {}
        if (name := self._kind.column) in columns:
            with blaming_column(name):
                fetched[name] = self._files.read(request, self._encoded_paths(ids))
        if "label" in columns and self.classes is not None:
            fetched["label"] = labels = request.memory.column(ids.shape, np.int64)
            labels[:] = self._labels[self._folder_of(ids)]
        if "path" in columns:
            fetched["path"] = self._paths(ids)
        if self._metadata:
            fetched |= self._metadata.fetch(request, [name for name in columns if name in self._metadata.schema])
        return fetched


def _training_beside(folder: PathLike, exclude: Sequence[str], folders: Folders, kind: FileKind) -> ImageLayout | None:
    """The folder `train` beside a root such as `val`, or `train.zip` beside `val.zip`, if that can be read."""
    root = folders.located(folder)
    parent, name = os.path.split(root.rstrip("/"))
    if urls.is_http(root):  # The same password or token often opens the sibling.
        parent = urls.folder_of(located(folder).rstrip("/"))
    if parent.endswith(":"):  # The root is a whole bucket.
        return None
    stem, suffix = os.path.splitext(name) if folders.is_zip(root) else (name, "")
    for training in training_names(stem):
        with suppress(FileNotFoundError, NotADirectoryError, PermissionError, ValueError):
            sibling = folders.located(urls.inside(parent, training + suffix))
            tree, is_zip = folders.tree(sibling), folders.is_zip(sibling)
            layout = ImageLayout(tree, sibling, None, None, exclude, lambda count: None, kind, is_zip)
            if layout.classes:
                return layout
    return None


def _tables_for(groups: list[Group], layout: ImageLayout, root: str, folders: Folders) -> list[File]:
    """The metadata files in the images' folders, and in those above them."""
    above = {str(folder) for group in groups for folder in (PurePath(group.folder), *PurePath(group.folder).parents)}
    names = sorted(name for name in layout.metadata_files if str(PurePath(name).parent) in above)
    return [folders.small_file(os.path.join(root, name)) for name in names]


def _columns_of(tables: list[File], groups: list[Group], layout: ImageLayout, root: str) -> dict[str, list[Any]]:
    images = [os.path.join(root, group.folder, image) for group in groups for image in group.images]
    tops = [] if layout.is_partial else [os.path.join(root, top) for top in layout.tops]
    return metadata_columns(tables, images, tops)


def _folders_are_classes(groups: list[Group], columns: dict[str, list[Any]]) -> bool:
    """They are not if the metadata also describes images beside them, or has labels that go across them."""
    folders = [group.class_name for group in groups for _ in group.images]
    if None in folders:
        return False
    if "label" not in columns:
        return True
    labels = list(map(repr, columns["label"]))
    return len(set(zip(folders, labels, strict=True))) == len(set(folders)) == len(set(labels))
