"""A folder of images, with a subfolder for each class."""

import os
import warnings
from array import array
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from headrace._blobs import Blobs
from headrace._columns import Columns
from headrace._errors import Origin, blaming_column
from headrace._memory import Array
from headrace._order.request import Request
from headrace._progress import Progress
from headrace._schema import Feature
from headrace._sources.sampling import digest, spread
from headrace._sources.source import BuiltInSource
from headrace._storage.finding import Storage, located
from headrace._storage.load import Load
from headrace._storage.paths import PathLike
from headrace._storage.urls import is_url
from headrace._storage.whole_files import WholeFiles, WholeObjects
from headrace._storage.wildcards import Tree

IMAGE_SUFFIXES = (
    *(".avif", ".bmp", ".gif", ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg", ".pbm", ".pgm", ".png", ".pnm"),
    *(".ppm", ".tif", ".tiff", ".webp"),
)
_UNREADABLE_SUFFIXES = (".heic", ".heif", ".jxl", ".dng", ".exr", ".dcm")
_FINGERPRINTED_NAMES = 1024
_FINGERPRINTED_SIZES = 16


class ImageFolderSource(BuiltInSource):
    """Keeps each file's name once, in a flat array, and each folder's path and label once."""

    def __init__(self, folder: PathLike, classes: Sequence[str] | None, storage: Storage) -> None:
        self._root = root = located(folder)
        tree = storage.tree(root)
        class_folders, loose_images = _list(tree, "")
        self.classes = _class_names(root, class_folders, classes)

        self._folders: list[str] = []
        labels, first_records = [], []
        names, name_ends = bytearray(), array("q", [0])
        with Progress("Listing images", None) as progress:
            for label, path, images in self._groups(tree, class_folders, loose_images):
                self._folders.append(os.path.join(root, path, ""))
                labels.append(label)
                first_records.append(len(name_ends) - 1)
                for image in images:
                    names += os.fsencode(image)
                    name_ends.append(len(names))
                progress.advance(len(images))
        self._labels, self._first_records = np.array(labels), np.array(first_records)
        self._names = np.frombuffer(names, np.uint8)
        self._name_ends = np.array(name_ends, np.min_scalar_type(len(names)))

        self.length = len(name_ends) - 1
        if not self.length:
            raise FileNotFoundError(f"There are no images under {root} (looked for {', '.join(IMAGE_SUFFIXES)}).")
        objects = map(storage.file, self._paths(np.arange(self.length))) if is_url(root) else None
        self._files = WholeObjects(objects) if objects else WholeFiles()
        self.schema = {"image": Feature(bytes), "label": Feature("int64"), "path": Feature(str)}
        if self.classes is None:
            del self.schema["label"]
        else:
            self._warn_of_oddities(self.classes, class_folders, loose_images)

    def _groups(
        self, tree: Tree, class_folders: list[str], loose_images: list[str]
    ) -> Iterator[tuple[int, str, list[str]]]:
        if self.classes is None:
            yield 0, "", loose_images
            return
        present = set(class_folders)
        for label, name in enumerate(self.classes):
            if name in present:
                for path, images in _walk(tree, name, (tree.real(""),)):
                    yield label, path, images

    def _warn_of_oddities(self, classes: Sequence[str], class_folders: list[str], loose: list[str]) -> None:
        if empty := sorted(set(class_folders) - {classes[label] for label in self._labels}):
            warnings.warn(f"In {self._root}, {empty} hold no images but still count as classes.", stacklevel=4)
        if loose:
            message = f"{len(loose)} images in {self._root}, such as {loose[0]}, are in no class and are left out."
            warnings.warn(message, stacklevel=4)

    @cached_property
    def fingerprint(self) -> str:  # type: ignore[override]
        ids = spread(self.length, _FINGERPRINTED_NAMES)
        paths = self._paths(ids)
        sized = ids[spread(len(ids), _FINGERPRINTED_SIZES)]
        sizes = self._files.sizes(sized, self._paths(sized))
        return digest([*(self.classes or ()), *paths, *self._labels[self._folder_of(ids)], sizes])

    def __str__(self) -> str:
        first = self._paths(np.array([0]))[0]
        return f"read_images({first.removeprefix(self._root).lstrip('/')}, ...)"

    def _origin(self, record: int) -> Origin:
        return Origin(str(self), record, self._paths(np.array([record]))[0])

    def _cache_key(self) -> str:
        """Without the fingerprint, which has files' sizes: stamps tell which ones changed."""
        return f"read_images {self._root} {self.length} {self.classes}"

    def _stamps(self, request: Request, columns: Sequence[str]) -> Array:
        return self._files.stamps(request.positions, self._paths(request.positions))

    def _load(self, columns: Sequence[str]) -> Load:
        return self._files.load if "image" in columns else Load()

    def _foresee(self, request: Request, columns: Sequence[str], fits: bool) -> None:
        if self._load(columns).size:
            self._files.foresee(request, self._paths(request.positions))

    def _folder_of(self, ids: Array) -> Array:
        return self._first_records.searchsorted(ids, side="right") - 1

    def _paths(self, ids: Array) -> list[str]:
        starts = self._name_ends[ids].astype(np.int64)
        names = Blobs(self._names, starts, self._name_ends[ids + 1].astype(np.int64) - starts)
        folders = self._folder_of(ids).tolist()
        return [self._folders[folder] + os.fsdecode(name) for folder, name in zip(folders, names, strict=True)]

    def _fetch(self, request: Request, columns: Sequence[str]) -> Columns:
        ids = request.positions
        fetched: Columns = {}
        paths = self._paths(ids) if "image" in columns or "path" in columns else []
        if "image" in columns:
            with blaming_column("image"):
                fetched["image"] = self._files.read(request, paths)
        if "label" in columns:
            fetched["label"] = labels = request.memory.column(ids.shape, np.int64)
            labels[:] = self._labels[self._folder_of(ids)]
        if "path" in columns:
            fetched["path"] = paths
        return fetched


def _list(tree: Tree, folder: str) -> tuple[list[str], list[str]]:
    """A folder's subfolders and images, sorted."""
    subfolders, images = [], []
    for name, is_folder in tree.entries(folder):
        if is_folder:
            subfolders.append(name)
        elif name.lower().endswith(IMAGE_SUFFIXES):
            images.append(name)
        elif name.lower().endswith(_UNREADABLE_SUFFIXES):  # Python shows each distinct warning once.
            suffix = os.path.splitext(name)[1].lower()
            warnings.warn(f"read_images leaves out {suffix} files, which it cannot decode.", stacklevel=1)
    return sorted(subfolders), sorted(images)


def _walk(tree: Tree, folder: str, ancestors: tuple[str, ...]) -> Iterator[tuple[str, list[str]]]:
    if (real := tree.real(folder)) in ancestors:  # A link back up the tree.
        return
    subfolders, images = _list(tree, folder)
    if images:
        yield folder, images
    for name in subfolders:
        yield from _walk(tree, os.path.join(folder, name), (*ancestors, real))


def _class_names(root: str, folders: list[str], classes: Sequence[str] | None) -> list[str] | None:
    if classes is None:
        return folders or None
    if isinstance(classes, str | set) or len(set(classes)) != len(classes):
        raise ValueError(f"classes must be a list of different folder names; got {classes!r}.")
    if unknown := sorted(set(folders) - set(classes)):
        raise ValueError(f"{root} has folders that are not in classes=, so they have no label: {unknown}.")
    if not folders:
        raise ValueError(f"classes= was given, but {root} has no subfolders.")
    return list(classes)
