"""Opens a YOLO data set: images, and a label file for each image that has objects."""

import hashlib
import os
import posixpath
from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np

from headrace._core.errors import RowError
from headrace._core.progress import Progress
from headrace._order.request import request_for
from headrace._sources.annotated.places import ListedOnce, decoded, entries_of, image_files
from headrace._sources.annotated.source import AnnotatedImages
from headrace._sources.annotated.table import Table, key_of, stored_or_parsed
from headrace._sources.annotated.yolo_labels import parse_labels
from headrace._sources.annotated.yolo_layout import YoloLayout
from headrace._sources.files import FileColumn
from headrace._storage import urls
from headrace._storage.finding import Storage
from headrace._storage.folders import Folders
from headrace._storage.paths import PathLike
from headrace._storage.splits import meaning_of

_FILES_AT_ONCE = 1024


def yolo_source(
    given: PathLike, classes: list[str] | None, masks: bool, keypoints: bool, storage: Storage
) -> AnnotatedImages:
    folders = ListedOnce(storage)
    path = folders.located(given)
    shown = urls.shown(path)
    layout = YoloLayout(folders, path)
    description = layout.description()
    if classes is not None:
        if description.classes not in (None, classes):
            raise ValueError(f"{shown} names other classes itself. To number them anew, use with_classes().")
        description = description._replace(classes=classes)
    if keypoints and not description.keypoint_shape:
        raise ValueError(f"keypoints=True needs a data.yaml with kpt_shape, such as [17, 3], and {shown} has none.")

    image_paths = layout.images(storage.split)
    label_paths = _label_files(folders, image_paths)
    if not any(label_paths) and meaning_of(storage.split or "") != "test":
        raise FileNotFoundError(
            f"No image of {shown} has a label file. That of {urls.shown(image_paths[0])} would be a .txt file of the "
            f"same name, in labels/ in place of images/, or beside it. For images alone, use hr.read_images."
        )
    root = _common_folder(image_paths)
    names = [image[len(root) :] for image in image_paths]
    images = image_files(folders, root.rstrip("/") or "/", names, shown)
    labels = _LabelFiles(folders, label_paths)

    def parse() -> Table:
        return parse_labels(labels.texts(), description, masks, keypoints)

    options = storage.split, masks, keypoints
    key = key_of(*options, *description, labels.version())
    table = stored_or_parsed("yolo", shown if urls.is_url(path) else path, options, key, parse)
    call = f"read_yolo({urls.name_of(path.rstrip('/'))}{f', {storage.split}' if storage.split else ''})"
    source = AnnotatedImages(call, key, images, table, normalized=True)
    source.describes_upright_images = True  # YOLO's trainers decode with OpenCV, which follows EXIF.
    return source


def _common_folder(paths: list[str]) -> str:
    """With its last slash. `os.path.commonpath` would spoil a URL."""
    start = os.path.commonprefix(paths)  # noqa: RUF071
    return start[: start.rfind("/") + 1]


def _label_files(folders: Folders, images: list[str]) -> list[str | None]:
    """None for a background image."""

    @cache
    def by_stem(image_folder: str) -> dict[str, str]:
        above, found, below = f"{image_folder}/".rpartition("/images/")
        parallel = [f"{above}/labels/{below}".rstrip("/")] if found else []
        for folder in (*parallel, image_folder):
            names = [name for name in entries_of(folders, folder)[0] if name.lower().endswith(".txt")]
            if names:
                return {posixpath.splitext(name)[0]: f"{folder}/{name}" for name in names}
        return {}

    paths = []
    for image in images:
        folder, _, name = image.rpartition("/")
        paths.append(by_stem(folder).get(name.rpartition(".")[0]))
    return paths


class _LabelFiles:
    def __init__(self, folders: Folders, paths: list[str | None]) -> None:
        self._paths = paths
        self._column = None
        if present := list(filter(None, paths)):
            root = _common_folder(present)
            self._column = FileColumn(root, [path and path[len(root) :] for path in paths], folders)

    def version(self) -> str:
        """Changes when a file does, and when an image gains or loses its file."""
        ids = np.arange(len(self._paths))
        stamps = self._column.stamps(ids) if self._column else ids
        return hashlib.sha256(stamps.tobytes()).hexdigest()

    def texts(self) -> Iterator[tuple[str, str]]:
        """The name and the text of each image's file. Both are empty for a background image."""
        with Progress("Reading labels", len(self._paths)) as progress:
            for start in range(0, len(self._paths), _FILES_AT_ONCE):
                paths = self._paths[start : start + _FILES_AT_ONCE]
                for path, content in zip(paths, self._contents(start, len(paths)), strict=True):
                    yield (urls.shown(path), decoded(content, path)) if path and content else ("", "")
                progress.advance(len(paths))

    def _contents(self, start: int, count: int) -> list[bytes | None]:
        if self._column is None:
            return [None] * count
        request = request_for(np.arange(start, start + count))
        try:
            self._column.start_downloads(request, fits=True)
            contents: Any = self._column.read(request)
            return list(contents)
        except RowError as error:
            kind = OSError if isinstance(error.cause, OSError) else ValueError
            raise kind(f"{urls.shown(self._paths[start + error.row] or '')} cannot be read: {error.cause}.") from None
