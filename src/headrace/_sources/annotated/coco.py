"""Opens an annotation file of COCO's format, with its images."""

import io
import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress

from headrace._sources.annotated.coco_json import CocoOptions, classes_in_text, parse_coco
from headrace._sources.annotated.places import ListedOnce, decoded, ends_of, has_file, image_files, joined, path_of
from headrace._sources.annotated.source import AnnotatedImages
from headrace._sources.annotated.table import Table, key_of, stored_or_parsed
from headrace._sources.sampling import spread
from headrace._storage import urls
from headrace._storage.compression import DamagedStream, inflate, looks_compressed
from headrace._storage.finding import Storage
from headrace._storage.folders import Folders
from headrace._storage.paths import PathLike
from headrace._storage.sequential import content_of
from headrace._storage.splits import meaning_of, training_names

_TRIED_IMAGES = 4
_END_BYTES = 2**20


def coco_source(
    annotations: PathLike, images: PathLike | None, options: CocoOptions, storage: Storage
) -> AnnotatedImages:
    folders = ListedOnce(storage)
    path = folders.located(annotations)
    shown = urls.shown(path)
    if not has_file(folders, path):
        storage.file(path)  # It says why, if the file is lost or access is refused.
        raise ValueError(f"read_coco takes a JSON file, and not the folder {shown}. hr.read finds the file in there.")
    training = None if options.classes else _training_file_beside(folders, path)
    key = key_of(*options, _stamp(folders, path), training and _stamp(folders, training))

    def parse() -> Table:
        training_classes = _classes_in(folders, training) if training else None
        return parse_coco(_content(folders, path), shown, options, training_classes)

    table = stored_or_parsed("coco", shown if urls.is_url(path) else path, options, key, parse)
    names = table.blobs.pop("file_name").as_paths()
    roots = _usual_image_folders(path) if images is None else [folders.located(images)]
    root = _folder_with_images(folders, list(dict.fromkeys(roots)), names, shown)
    files = image_files(folders, root, [_below(root, name, shown) for name in names], shown)
    return AnnotatedImages(f"read_coco({urls.name_of(path)})", key, files, table, normalized=False)


def _stamp(folders: Folders, path: str) -> tuple[object, ...]:
    """A zip's own stamp tells of a change without inflating the member."""
    member = folders.in_zip(path)
    file = member[0].file if member else folders.storage.file(path)
    return tuple(file.stamp())


def _training_file_beside(folders: Folders, path: str) -> str | None:
    """Such as `train.json` beside `val.json`, or `train/coco.json` beside `valid/coco.json`."""
    name, folder = urls.name_of(path), urls.folder_of(path)
    candidates = [*training_names(name), *(f"../{other}/{name}" for other in training_names(urls.name_of(folder)))]
    paths = (joined(folder, candidate) for candidate in candidates)
    return next((path for path in paths if has_file(folders, path)), None)


def _classes_in(folders: Folders, path: str) -> list[str] | None:
    """The categories are nearly always at an end of the file, which spares reading the rest."""
    with suppress(ValueError):  # The file's own reader will say what is wrong with it.
        for end in ends_of(folders.small_file(path), _END_BYTES):
            if classes := classes_in_text(end.decode(errors="replace")):
                return classes
        return classes_in_text(decoded(_content(folders, path), path))
    return None


def _content(folders: Folders, path: str) -> bytes:
    content = content_of(folders.small_file(path))
    if looks_compressed(content[:16]):
        try:
            content = b"".join(inflate(io.BytesIO(content)))
        except DamagedStream as error:
            raise ValueError(f"{urls.shown(path)} cannot be inflated: {error}.") from None
    return content


def split_in_name(path: str) -> str | None:
    """Such as `val2017` for `instances_val2017.json`."""
    return next(filter(meaning_of, re.split(r"[_.\s]", urls.name_of(path))), None)


def _usual_image_folders(path: str) -> Iterator[str]:
    """Those that are named after the file come first, since splits may have images of the same names."""
    own_folder = urls.folder_of(path)
    stem = urls.name_of(path).partition(".")[0].removeprefix("instances_")
    for name in filter(None, (split_in_name(path), stem)):
        for layout in ("{}", "{}/images", "images/{}", "../{}", "../{}/images", "../images/{}"):
            yield joined(own_folder, layout.format(name))
    for layout in (".", "images", "data", "../images", ".."):
        yield joined(own_folder, layout)


def _folder_with_images(folders: Folders, roots: list[str], names: list[str], file: str) -> str:
    tried = [posixpath.normpath(names[number]) for number in spread(len(names), _TRIED_IMAGES)]
    for root in roots:
        if any(has_file(folders, path_of(folders, root, _below(root, name, file))) for name in tried):
            return root
    where = urls.shown(roots[0]) if len(roots) == 1 else "any of the usual folders"
    raise FileNotFoundError(
        f"{file} names images such as {names[0]}, which are not in {where}. Pass the folder that those names start "
        f"from, as in read_coco(annotations, images)."
    )


def _below(root: str, name: str, file: str) -> str:
    """An annotation file may come from anyone, so it must not lead to files outside the folder."""
    if not name.startswith(("/", ".")) and "/." not in name and "//" not in name:
        return name
    prefix = posixpath.join(root, "")
    below = posixpath.normpath(name).removeprefix(prefix)
    if below.startswith(("/", "../")):
        below = joined(root, below).removeprefix(prefix)
    if below.startswith("/") or urls.is_url(below):
        raise ValueError(
            f"{file} names the image {name}, which is outside {urls.shown(root)}. Pass a folder that holds all "
            f"images, as in read_coco(annotations, images), with names that start from there."
        )
    return below
