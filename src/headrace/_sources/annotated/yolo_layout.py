"""Finds the splits, the images and the names of classes of a YOLO data set."""

import posixpath
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from headrace._core.extras import needing_extra
from headrace._sources.annotated.places import entries_of, has_file, joined, text_of, unwrapped
from headrace._sources.file_kinds import IMAGES
from headrace._storage import urls
from headrace._storage.folders import Folders
from headrace._storage.splits import ALL, is_split_name, names_of_one, split_folders
from headrace._storage.wildcards import matches

YAML_SUFFIXES = (".yaml", ".yml")
_USUAL_YAML_NAMES = ("data.yaml", "dataset.yaml", "data.yml", "dataset.yml")
_CLASS_LISTS = ("classes.txt", "obj.names", "labels/classes.txt")
_NULLS = ("", "null", "Null", "NULL", "~", "None")
_MOST_CLASSES, _MOST_KEYPOINTS = 10**6, 10**4


class Description(NamedTuple):
    """What the label files do not say."""

    classes: list[str] | None = None
    keypoint_shape: tuple[int, int] | None = None
    flip_pairs: list[list[int]] | None = None


class YoloLayout:
    def __init__(self, folders: Folders, path: str) -> None:
        self._folders = folders
        self._yaml: str | None = None
        self._settings: dict[str, Any] = {}
        if urls.name_of(path).lower().endswith(YAML_SUFFIXES):
            self.root = urls.folder_of(path)
            self._require_loaded(path)
        else:
            self.root = unwrapped(folders, joined(path, "."))
            self._find_yaml(self.root)

        self.splits = self._splits_of_yaml() or self._splits_of_folders()
        """The folders or lists of images of each split, as they are written."""
        self._base = self._settings.get("path")
        for above in self._folders_above():
            if not self._yaml:
                with suppress(PermissionError):
                    self._find_yaml(above)

    def _folders_above(self) -> Iterator[str]:
        """Those that may describe a root such as `images/train` or `train/images`."""
        folder = self.root
        for _ in range(2):
            name = urls.name_of(folder)
            if name != "images" and not is_split_name(name):
                return
            folder = joined(folder, "..")
            yield folder

    def _find_yaml(self, folder: str) -> None:
        names = [name for name in entries_of(self._folders, folder)[0] if name.lower().endswith(YAML_SUFFIXES)]
        usual = [name for name in _USUAL_YAML_NAMES if name in names]
        if usual:
            self._require_loaded(joined(folder, usual[0]))
            return
        describing = [name for name in names if self._load(joined(folder, name))]
        if len(describing) > 1:
            raise ValueError(f"{urls.shown(folder)} has {' and '.join(describing)}. Pass one of these files.")

    def _require_loaded(self, path: str) -> None:
        if not self._load(path):
            raise ValueError(f"{urls.shown(path)} does not describe YOLO data: it has neither names nor nc.")

    def _load(self, path: str) -> bool:
        """Returns whether the file describes YOLO data."""
        with needing_extra("yolo", f"Reading {urls.shown(path)}"):
            import yaml
        try:
            # This loader makes only texts, lists and mappings, so classes such as `no` and `007` keep their names.
            settings = yaml.load(text_of(self._folders, path), yaml.BaseLoader)
        except (yaml.YAMLError, RecursionError) as error:
            raise ValueError(f"{urls.shown(path)} is not valid YAML: {error}") from None
        if not isinstance(settings, dict) or not settings.keys() & {"names", "nc"}:
            return False
        self._yaml = path
        self._settings = {key: value for key, value in settings.items() if value and value not in _NULLS}
        return True

    def _error(self, fault: str) -> ValueError:
        return ValueError(f"In {urls.shown(self._yaml or self.root)}, {fault}.")

    def _splits_of_yaml(self) -> dict[str, list[str]]:
        splits = {}
        for name, value in self._settings.items():
            if is_split_name(name):
                places = value if isinstance(value, list) else [value]
                if not all(isinstance(place, str) for place in places):
                    raise self._error(f"{name} must be a path or a list of paths")
                splits[name] = places
        return splits

    def _splits_of_folders(self) -> dict[str, list[str]]:
        subfolders = entries_of(self._folders, self.root)[1]
        if "images" in subfolders:
            names = split_folders(entries_of(self._folders, joined(self.root, "images"))[1])
            return {name: [f"images/{name}"] for name in names}
        return {name: [name] for name in split_folders(subfolders)}

    def images(self, split: str | None) -> list[str]:
        """Sorted within each folder, and in their order within each list."""
        paths = []
        for written in self._places_of(split):
            place = self._located(written)
            paths += self._listed_in(place) if place.lower().endswith(".txt") else self._images_below(place)
        if not paths:
            raise FileNotFoundError(f"There are no images in {urls.shown(self.root)}.")
        return list(dict.fromkeys(paths))

    def _places_of(self, split: str | None) -> list[str]:
        where = urls.shown(self._yaml or self.root)
        if not self.splits:
            if split not in (None, ALL):
                raise ValueError(f"split was given, but {where} has no splits.")
            return ["."]
        if split is None and len(self.splits) > 1:
            raise ValueError(f"{where} has the splits {', '.join(self.splits)}. Name one with split=, or pass 'all'.")
        names = list(self.splits) if split is None or split == ALL else names_of_one(split, self.splits, where)
        if not names:
            raise ValueError(f"{where} has no split {split!r}, but only {', '.join(self.splits)}.")
        return [place for name in names for place in self.splits[name]]

    def _located(self, written: str) -> str:
        for relative in self._readings_of(written.replace("\\", "/")):
            path = joined(self.root, relative)
            is_list = path.lower().endswith(".txt")
            try:
                if has_file(self._folders, path) if is_list else any(entries_of(self._folders, path)):
                    return path
            except PermissionError:
                if path.startswith(self.root):  # Any other is only a guess.
                    raise
        if written == ".":
            raise FileNotFoundError(f"{urls.shown(self.root)} is empty, or is no folder.")
        raise FileNotFoundError(str(self._error(f"the images are said to be in {written}, but nothing is there")))

    def _readings_of(self, written: str) -> Iterator[str]:
        """Paths often hold on another machine only, and Roboflow's have a `../` too many. So their ends count too."""
        if isinstance(self._base, str):
            yield posixpath.join(self._base.replace("\\", "/"), written)
        yield written
        parts = written.strip("/").split("/")
        for start in range(1, len(parts)):
            if parts[start:] != ["images"]:  # That folder may hold all splits.
                yield "/".join(parts[start:])

    def _images_below(self, folder: str) -> list[str]:
        if "images" in entries_of(self._folders, folder)[1]:
            folder = joined(folder, "images")
        names = sorted(name for name, _ in matches(self._folders.tree(folder), ["**"]))
        for name in names:
            if name.lower().endswith(IMAGES.unreadable_suffixes):
                raise ValueError(f"{urls.shown(folder)}/{name} cannot be decoded. Convert it to JPEG or PNG.")
        return [f"{folder}/{name}" for name in names if name.lower().endswith(IMAGES.suffixes)]

    def _listed_in(self, listing: str) -> list[str]:
        """The first line settles how many leading folders of each line belong to another machine."""
        lines = [line.strip().replace("\\", "/") for line in text_of(self._folders, listing).splitlines()]
        lines = list(filter(None, lines))
        if not lines:
            return []
        for line in lines:
            if not line.lower().endswith(IMAGES.suffixes):
                raise ValueError(f"{urls.shown(listing)} must list images, but has the line {line!r:.80}.")
        folder, parts = urls.folder_of(listing), lines[0].split("/")
        for start in range(len(parts)):
            prefix = "".join(f"{part}/" for part in parts[:start])
            if has_file(self._folders, joined(folder, lines[0].removeprefix(prefix))):
                return [joined(folder, line.removeprefix(prefix)) for line in lines]
        raise FileNotFoundError(f"{urls.shown(listing)} names the image {lines[0]}, which is not there.")

    def description(self) -> Description:
        if not self._yaml:
            return Description(self._listed_classes())
        shape = self._keypoint_shape()
        return Description(self._classes(), shape, self._flip_pairs(shape[0]) if shape else None)

    def _listed_classes(self) -> list[str] | None:
        for folder in (self.root, *self._folders_above()):
            for name in _CLASS_LISTS:
                if has_file(self._folders, path := joined(folder, name)):
                    return [line.strip() for line in text_of(self._folders, path).rstrip().splitlines()] or None
        return None

    def _whole_numbers(self, key: str, values: Any) -> list[int]:
        if not (isinstance(values, list) and all(isinstance(value, str) and value.isdecimal() for value in values)):
            raise self._error(f"{key} needs whole numbers")
        return list(map(int, values))

    def _classes(self) -> list[str]:
        names = self._settings.get("names")
        count = self._whole_numbers("nc", [self._settings["nc"]])[0] if "nc" in self._settings else None
        if names is None and count is not None:
            if count > _MOST_CLASSES:
                raise self._error(f"nc is {count:,}, and the limit is {_MOST_CLASSES:,}")
            return [f"class_{label}" for label in range(count)]
        if isinstance(names, dict):
            by_label = dict(zip(self._whole_numbers("names", list(names)), names.values(), strict=True))
            if sorted(by_label) != list(range(len(names))):
                raise self._error("names must number its classes from 0, with no gaps")
            names = [by_label[label] for label in range(len(names))]
        if not (isinstance(names, list) and all(isinstance(name, str) for name in names)):
            raise self._error("names must be a list of names, or a mapping of numbers to names")
        if count not in (None, len(names)):
            raise self._error(f"nc is {count}, but there are {len(names)} names")
        return names

    def _keypoint_shape(self) -> tuple[int, int] | None:
        if "kpt_shape" not in self._settings:
            return None
        shape = self._whole_numbers("kpt_shape", self._settings["kpt_shape"])
        if len(shape) != 2 or not 0 < shape[0] <= _MOST_KEYPOINTS or shape[1] not in (2, 3):
            raise self._error(f"kpt_shape must be [points, 2] or [points, 3], with 1 to {_MOST_KEYPOINTS:,} points")
        return shape[0], shape[1]

    def _flip_pairs(self, points: int) -> list[list[int]] | None:
        if "flip_idx" not in self._settings:
            return None
        partners = self._whole_numbers("flip_idx", self._settings["flip_idx"])
        numbers = list(range(points))
        if sorted(partners) != numbers or [partners[partner] for partner in partners] != numbers:
            raise self._error(f"flip_idx must give each of the {points} keypoints its partner, or the point itself")
        return [[point, partner] for point, partner in enumerate(partners) if point < partner]
