"""A folder of images."""

from headrace._api.formats.format import Format
from headrace._api.formats.found import Found
from headrace._api.formats.overview import Overview
from headrace._api.formats.place import Place
from headrace._api.readers.files import read_images
from headrace._sources.sampling import spread
from headrace._storage.folders import Folders
from headrace._storage.names import IMAGE_SUFFIXES

_SIZED_IMAGES = 1000


def _by_names_below(place: Place) -> Found | None:
    if not place.is_folder:
        return None
    has_images_at_top = len(place.non_images) < len(place.files)
    if has_images_at_top or any(name.lower().endswith(IMAGE_SUFFIXES) for name in place.names_below):
        return place.found(IMAGES)
    return None


def select_split(found: Found, split: str) -> Found:
    """The reader checks the name."""
    return found._replace(splits={}, chosen=split)


def folder_overview(found: Found) -> Overview:
    dataset = found.dataset()
    count = len(dataset)
    ids = spread(count, _SIZED_IMAGES)
    paths = dataset.select_columns("path").subset(ids).batch(len(ids))[0]["path"]
    folders = Folders(found.storage)
    folders.located(found.paths[0])  # This opens a zip with the URL's query, which the paths of its members lack.
    size = sum(map(folders.size, paths)) * count // len(ids)
    estimated = "size" if len(ids) < count else ""
    return Overview(dataset, count, count, size, {}, dataset.classes, estimated=estimated)


IMAGES = Format(
    "images",
    "image folder",
    read_images,
    by_names_below=_by_names_below,
    is_sharded=False,
    records_are_files=True,
    images_are_files=True,
    select_split=select_split,
    overview=folder_overview,
    is_readers_column=lambda name: name == "path",
)
