"""Which subfolders of a folder of images are classes, which are splits, and which only wrap the rest."""

import os
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import islice
from typing import NamedTuple

from headrace._storage import splits
from headrace._storage.names import IMAGE_SUFFIXES
from headrace._storage.urls import shown
from headrace._storage.wildcards import Tree

METADATA_NAMES = ("metadata.jsonl", "metadata.csv", "metadata.parquet")
_UNREADABLE_SUFFIXES = (".heic", ".heif", ".jxl", ".dng", ".exr", ".dcm")
_WRAPPER = re.compile(
    r"(.*[-_ ]|jpe?g|png)?(images?|imgs?|photos|pictures|pics|frames|data)([-_ \d].*)?", re.IGNORECASE
)
_ANNOTATIONS = re.compile(r"masks?|labels?|annotations?|segmentation\w*|gt|ground_?truth", re.IGNORECASE)
_FEW_KINDS = 4


class Contents(NamedTuple):
    """The sorted names in one folder."""

    subfolders: list[str]
    images: list[str]


class Group(NamedTuple):
    """The images of one folder."""

    class_name: str | None
    folder: str
    images: list[str]


class ImageLayout:
    """Folders are paths below the root. A top is a folder that has the classes as subfolders, or that has none."""

    def __init__(
        self, tree: Tree, root: str, classes: Sequence[str] | None, split: str | None, advance: Callable[[int], None]
    ) -> None:
        if classes is not None and (isinstance(classes, str | set) or len(set(classes)) != len(classes)):
            raise ValueError(f"classes must be a list of different folder names; got {classes!r}.")
        self._tree, self._root, self._given, self._split = tree, root, classes, split
        self._advance, self._real = advance, cache(tree.real)
        self._contents: dict[str, Contents] = {}
        self.metadata_files: set[str] = set()
        """Those that have been met."""
        self.is_partial = False
        """Whether `groups` has left out images of other splits that lie in the tops."""

        top = self._unwrapped("")
        names = self._split_folders(top)
        self._has_split_folders = bool(names)
        chosen = self._chosen(top, names) if names else []
        all_tops = {name: self._unwrapped(os.path.join(top, name)) for name in [*names, *chosen]}
        self.tops = [all_tops[name] for name in chosen] or [top]
        self.classes = self._class_names(list(all_tops.values()))

    def _where(self, folder: str) -> str:
        return shown(os.path.join(self._root, folder).rstrip("/"))

    def _listed(self, folder: str) -> Contents:
        """No folder is listed twice."""
        if folder not in self._contents:
            subfolders, images = [], []
            for name, is_folder in self._tree.entries(folder):
                if is_folder:
                    subfolders.append(name)
                elif name.lower().endswith(IMAGE_SUFFIXES):
                    images.append(name)
                elif name.lower() in METADATA_NAMES:
                    self.metadata_files.add(os.path.join(folder, name))
                elif name.lower().endswith(_UNREADABLE_SUFFIXES):  # Python shows each distinct warning once.
                    suffix = os.path.splitext(name)[1].lower()
                    warnings.warn(f"read_images leaves out {suffix} files, which it cannot decode.", stacklevel=1)
            self._contents[folder] = Contents(sorted(subfolders), sorted(images))
            self._advance(len(images))
        return self._contents[folder]

    def _walk(self, folder: str, ancestors: tuple[str, ...]) -> Iterator[tuple[str, list[str]]]:
        if (real := self._real(folder)) in ancestors:  # A link back up the tree.
            return
        subfolders, images = self._listed(folder)
        if images:
            yield folder, images
        for name in subfolders:
            yield from self._walk(os.path.join(folder, name), (*ancestors, real))

    def _below(self, top: str, name: str) -> Iterator[tuple[str, list[str]]]:
        return self._walk(os.path.join(top, name), (self._real(""), self._real(top)))

    def _filled(self, folder: str) -> Iterator[str]:
        """The subfolders that hold images, at any depth."""
        return (name for name in self._listed(folder).subfolders if any(self._below(folder, name)))

    def _are_given(self, names: Sequence[str]) -> bool:
        return self._given is not None and set(names) <= set(self._given)

    def _unwrapped(self, folder: str) -> str:
        """Goes down through any lone subfolder with a name like `images`, or as in `train/train`."""
        filled = list(islice(self._filled(folder), 2))
        if len(filled) != 1 or self._listed(folder).images or self._are_given(filled):
            return folder
        is_wrapper = _WRAPPER.fullmatch(filled[0]) or filled[0] == os.path.basename(folder)
        return self._unwrapped(os.path.join(folder, filled[0])) if is_wrapper else folder

    def _split_folders(self, top: str) -> list[str]:
        if not any(map(splits.meaning_of, self._listed(top).subfolders)):
            return []
        filled = list(self._filled(top))
        if self._are_given(filled):
            return []
        return splits.split_folders(filled) or [name for name in filled if self._is_split_among(top, name, filled)]

    def _is_split_among(self, top: str, name: str, filled: list[str]) -> bool:
        """Tells a split from the class `train` by its having classes of its own."""
        if not splits.is_split_name(name):
            return False
        inner = set(self._filled(os.path.join(top, name)))
        return len(inner) > 1 and (len(filled) < _FEW_KINDS or inner <= set(filled))

    def _chosen(self, top: str, names: list[str]) -> list[str]:
        filled, loose = list(self._filled(top)), self._listed(top).images
        if self._split is None and (len(filled) > 1 or loose):
            error = splits.several_splits(self._where(top), names)
            raise ValueError(f"{error} If its subfolders are classes, name them in classes=.")
        if self._split is None or self._split == splits.ALL:
            if loose:
                message = f"{len(loose)} images in {self._where(top)} are in no split and are left out."
                warnings.warn(message, stacklevel=1)
            return splits.in_order(filled)
        if not (chosen := splits.names_for(self._split, filled)):
            raise splits.no_such_split(self._where(top), self._split, names)
        return chosen

    def _class_folders(self, top: str) -> list[str]:
        return self._listed(top).subfolders if any(self._filled(top)) else []

    def _class_names(self, all_tops: list[str]) -> list[str] | None:
        own = [self._class_folders(top) for top in self.tops]
        if any(own) and not all(own):
            raise ValueError(f"{self._where(self.tops[own.index([])])} has no classes, but other splits do. Read each.")
        names = {name for folders in own for name in folders}
        if self._given is not None:
            if unknown := sorted(names - set(self._given)):
                where = self._where(self.tops[0])
                raise ValueError(f"{where} has folders that are not in classes=, so they have no label: {unknown}.")
            if not names:
                raise ValueError(f"classes= was given, but {self._where(self.tops[0])} has no subfolders of images.")
            return list(self._given)
        for top in self.tops:
            self._refuse_false_classes(top)
        # A class has one label in all splits, even if some lack it. Splits with classes of their own count from 0.
        each = [self._class_folders(top) for top in all_tops]
        everywhere = {name for folders in each for name in folders}
        are_shared = len(everywhere) < sum(map(len, each))
        return sorted(everywhere if names and are_shared else names) or None

    def _refuse_false_classes(self, top: str) -> None:
        filled = list(islice(self._filled(top), _FEW_KINDS + 1))
        if len(filled) == 1:
            inner = os.path.join(top, filled[0])
            if not self._listed(inner).images and len(list(self._filled(inner))) > 1:
                raise ValueError(
                    f"{self._where(top)} has only one subfolder of images, which has subfolders itself. Read "
                    f"{self._where(inner)} to take those as the classes or splits, or pass classes={filled}."
                )
        are_pairs = any(map(_WRAPPER.fullmatch, filled)) and any(map(_ANNOTATIONS.fullmatch, filled))
        if are_pairs and len(filled) <= _FEW_KINDS:
            raise ValueError(
                f"{self._where(top)} holds {' and '.join(filled)}, which look like images and their annotations. "
                f"Pair them with read_files, or if they are classes, pass classes={filled}."
            )

    def empty_classes(self) -> list[str]:
        return sorted({name for top in self.tops for name in set(self._class_folders(top)) - set(self._filled(top))})

    def groups(self) -> list[Group]:
        """In the order of the records. Images beside class folders have no class, and come first."""
        groups = []
        for top in self.tops:
            present, loose = set(self._class_folders(top)), self._listed(top).images
            if loose:
                groups.append(Group(None, top, loose))
            for name in filter(present.__contains__, self.classes or ()):
                groups += [Group(name, folder, images) for folder, images in self._below(top, name)]
        if self._has_split_folders:
            return groups
        self.is_partial = self._split not in (None, splits.ALL)
        return self._of_one_split(groups)

    def _of_one_split(self, groups: list[Group]) -> list[Group]:
        """Splits may also lie inside the classes, or in a folder without classes, in the names of the images."""
        where = self._where(self.tops[0])
        if self.classes is None and groups:
            chosen = splits.chosen_paths(splits.samples_by_split(groups[0].images), self._split, where)
            return [groups[0]._replace(images=[name for name in groups[0].images if name in chosen])]
        class_folders = [os.path.join(self.tops[0], group.class_name or "") for group in groups]
        insides = [group.folder[len(folder) :] + "/" for group, folder in zip(groups, class_folders, strict=True)]
        chosen = splits.chosen_paths(splits.samples_by_split(insides), self._split, where)
        return [group for group, inside in zip(groups, insides, strict=True) if inside in chosen]
