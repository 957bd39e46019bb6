"""Works out what kind of data a path holds, and which splits it has. Strong evidence is tried before weak."""

from collections.abc import Iterable

from headrace._api.formats.folders import found_in_zip
from headrace._api.formats.format import Detector, Format
from headrace._api.formats.found import Found
from headrace._api.formats.images import IMAGES
from headrace._api.formats.place import Place
from headrace._api.formats.registry import FORMATS
from headrace._sources import file_kinds
from headrace._sources.other_formats import other_format
from headrace._storage import urls
from headrace._storage.finding import Storage, StorageOptions, located
from headrace._storage.sequential import head_of
from headrace._storage.splits import ALL, split_folders


def detect(paths: list[str], options: StorageOptions) -> Found:
    storage = Storage(options, ALL)
    storage.allows_gaps = True  # It is for the readers to refuse, so that `verify` and `index` can still look.
    place = Place(paths, storage, options, FORMATS)
    return found_in_zip(place) or _detect(place)


def _detect(place: Place) -> Found:
    place.expect(name for format in FORMATS for name in format.marks)
    if found := _first_found(place, (format.by_layout for format in FORMATS)):
        return found
    if place.signed_format:
        return place.shards(place.signed_format)
    if names := split_folders(place.subfolders):
        return _of_split_folders(place, names)
    for format in FORMATS:
        if found := _by_names_below(place, format):
            return found
    if found := _first_found(place, (format.by_guess for format in FORMATS)):
        return found
    if place.subfolders and _may_lack_only_images(place):
        return place.found(IMAGES)
    raise _unknown_format(place)


def _may_lack_only_images(place: Place) -> bool:
    """Whether a tree has no files, or images that cannot be decoded. The reader of images says best what is wrong."""
    names = [name.lower() for name in place.names_below]
    return not names or any(name.endswith(file_kinds.IMAGES.unreadable_suffixes) for name in names)


def _first_found(place: Place, detectors: Iterable[Detector | None]) -> Found | None:
    for detector in detectors:
        if detector and (found := detector(place)):
            return found
    return None


def _by_names_below(place: Place, format: Format) -> Found | None:
    if format.by_names_below:
        return format.by_names_below(place)
    if format.suffixes and not format.reads_one_file and place.has_names_below(format):
        return place.shards(format)
    return None


def _of_split_folders(place: Place, names: list[str]) -> Found:
    splits = {}
    for name in names:
        path = urls.inside(place.paths[0], name)
        # An empty folder is left for the reader to name, so that it does not hide the others.
        is_empty = not urls.is_url(path) and not place.storage.tree(located(path)).entries("")
        part = place.found(IMAGES) if is_empty else _detect(Place([path], place.storage, place.options, FORMATS))
        if part.format.records_are_files:  # Read from the folder above, files have the same labels in every split.
            part = place.found(part.format)._replace(chosen=name, suffixes=part.suffixes)
        splits[name] = part
    # A class may have files of another suffix in each split.
    suffixes = tuple(sorted({suffix for part in splits.values() for suffix in part.suffixes}))
    splits = {name: part._replace(suffixes=suffixes) for name, part in splits.items()}
    return place.found(splits[names[0]].format)._replace(suffixes=suffixes).with_splits(splits)


def _unknown_format(place: Place) -> ValueError:
    if place.subfolders:
        place.doubts.append("For files of any kind in a folder for each class, use hr.read_folder(folder, suffixes).")
    culprit = place.files[0] if place.files else urls.shown(place.first)
    if place.files and not place.doubts and (advice := other_format(place.files[0], head_of(place.files[0]))):
        return ValueError(f"{culprit} cannot be read. {advice}.")
    titles = ", ".join(sorted((format.title for format in FORMATS), key=str.lower))
    return ValueError(" ".join([f"{culprit} is in none of the known formats ({titles}).", *place.doubts]))
