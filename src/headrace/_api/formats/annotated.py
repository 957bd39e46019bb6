"""Images with annotations in the format of COCO or of YOLO."""

import re
from contextlib import suppress

import numpy as np

from headrace._api.formats.format import Format
from headrace._api.formats.found import Found
from headrace._api.formats.images import select_split
from headrace._api.formats.overview import Overview
from headrace._api.formats.place import Place
from headrace._api.readers.annotated import read_coco, read_yolo
from headrace._sources.annotated.coco import split_in_name
from headrace._sources.annotated.places import ListedOnce, ends_of, entries_of, has_file, joined, unwrapped
from headrace._sources.annotated.yolo_layout import YAML_SUFFIXES, YoloLayout
from headrace._sources.sampling import spread
from headrace._storage import urls
from headrace._storage.folders import Folders
from headrace._storage.splits import in_order, split_folders

_END_BYTES = 2**16
_SIZED_IMAGES = 16
# More files than this in one folder are each about one image.
_MOST_JSON_FILES = 16
_START_OF_OBJECT = re.compile(rb'(\xef\xbb\xbf)?\s*{\s*"')
_NEXT_JSON_LINE = re.compile(rb"}\s*\n\s*{")
_LIST = re.compile(rb'"(images|annotations|categories)"\s*:\s*\[')


def _is_coco(folders: Folders, path: str) -> bool:
    """By both ends of the file, as its lists are long and come in any order."""
    head, tail = ends_of(folders.small_file(path), _END_BYTES)
    if not _START_OF_OBJECT.match(head) or _NEXT_JSON_LINE.search(head):
        return False
    ends = head + tail
    lists = set(_LIST.findall(ends))
    has_objects = b'"category_id"' in ends and b'"bbox"' in ends
    return bool(lists) and (has_objects or (b"categories" in lists and b'"file_name"' in ends))


def _coco_files_in(folders: Folders, folder: str) -> list[str]:
    names = [name for name in entries_of(folders, folder)[0] if name.lower().endswith(".json")]
    # COCO's own folder also has captions, and keypoints for the same images.
    names = [name for name in names if name.startswith("instances_")] or names
    paths = [joined(folder, name) for name in names] if len(names) <= _MOST_JSON_FILES else []
    return [path for path in paths if _is_coco(folders, path)]


def _coco_splits(folders: Folders, root: str) -> dict[str, str]:
    """The annotation file of each split."""
    subfolders = entries_of(folders, root)[1]
    paths = _coco_files_in(folders, root)
    if not paths and "annotations" in subfolders:
        paths = _coco_files_in(folders, joined(root, "annotations"))
    if paths:
        names = [split_in_name(path) or "" for path in paths]
        if "" in names or len(set(names)) < len(names):
            names = [urls.name_of(path).rpartition(".")[0] for path in paths]
        return dict(zip(names, paths, strict=True))
    inner = {name: _coco_files_in(folders, joined(root, name)) for name in split_folders(subfolders)}
    return {name: paths[0] for name, paths in inner.items() if len(paths) == 1}


def _folder_without_shards(place: Place, folders: Folders) -> str | None:
    """Annotations often lie beside the shards that were made of them."""
    if len(place.paths) > 1:
        return None
    root = folders.located(place.paths[0])
    if folders.in_zip(root):
        return unwrapped(folders, root)
    if place.is_folder and not urls.is_http(root) and not place.signed_format:
        return root
    return None


def _coco_by_layout(place: Place, folders: Folders | None = None) -> Found | None:
    folders = folders or ListedOnce(place.storage)
    whole = place.found(COCO)
    if len(place.paths) == 1 and urls.name_of(place.first).lower().endswith(".json"):
        path = folders.located(place.paths[0])
        return whole if has_file(folders, path) and _is_coco(folders, path) else None
    root = _folder_without_shards(place, folders)
    files = _coco_splits(folders, root) if root else {}
    if not files:
        return None
    parts = {name: whole._replace(paths=[files[name]]) for name in in_order(files)}
    is_one_file = len(files) == 1 and not split_folders(list(files))
    return next(iter(parts.values())) if is_one_file else whole.with_splits(parts)


def _has_label_folder(folders: Folders, folder: str) -> bool:
    """Beside `images`, and with text files, since a folder of that name may also hold masks."""
    if not {"images", "labels"} <= set(entries_of(folders, folder)[1]):
        return False
    labels = joined(folder, "labels")
    files, subfolders = entries_of(folders, labels)
    if subfolders:
        files += entries_of(folders, joined(labels, subfolders[-1]))[0]
    return 2 * sum(name.lower().endswith(".txt") for name in files) >= max(len(files), 1)


def _yolo_by_layout(place: Place, folders: Folders | None = None) -> Found | None:
    folders = folders or ListedOnce(place.storage)
    if len(place.paths) == 1 and urls.name_of(place.first).lower().endswith(YAML_SUFFIXES):
        return _yolo_splits(place, YoloLayout(folders, folders.located(place.paths[0])))
    root = _folder_without_shards(place, folders)
    if root is None:
        return None
    files, subfolders = entries_of(folders, root)
    inner = [joined(root, name) for name in split_folders(subfolders)]
    if any(_has_label_folder(folders, folder) for folder in (root, *inner)):
        return _yolo_splits(place, YoloLayout(folders, root))
    if "data.yaml" in files:
        with suppress(ValueError, ImportError):  # It may describe other data.
            return _yolo_splits(place, YoloLayout(folders, root))
    return None


def _yolo_splits(place: Place, layout: YoloLayout) -> Found:
    whole = place.found(YOLO)
    return whole.with_splits({name: whole._replace(chosen=name) for name in in_order(layout.splits)})


def annotated_in_zip(place: Place, folders: Folders) -> Found | None:
    found = _yolo_by_layout(place, folders) or _coco_by_layout(place, folders)
    return found and found._replace(is_zipped=True)


def _overview(found: Found) -> Overview:
    dataset = found.dataset()
    count = len(dataset)
    ids = spread(count, _SIZED_IMAGES)
    paths = dataset.select_columns("path").subset(ids).batch(len(ids))[0]["path"]
    size = sum(map(Folders(found.storage).size, paths)) * count // len(ids)
    labels = dataset.select_columns("labels").batch(count)[0]["labels"].values
    present, objects = np.unique(labels, return_counts=True)
    counts = dict(zip(present.tolist(), objects.tolist(), strict=True))
    estimated = "size" if len(ids) < count else ""
    return Overview(dataset, count, count, size, {}, dataset.classes, counts or None, estimated)


COCO = Format(
    "coco",
    "COCO",
    read_coco,
    by_layout=_coco_by_layout,
    is_sharded=False,
    images_are_files=True,
    joins_splits=False,
    overview=_overview,
    is_readers_column=lambda name: name != "image",
)
YOLO = Format(
    "yolo",
    "YOLO",
    read_yolo,
    by_layout=_yolo_by_layout,
    is_sharded=False,
    images_are_files=True,
    select_split=select_split,
    overview=_overview,
    is_readers_column=lambda name: name != "image",
)
