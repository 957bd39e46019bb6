"""Which subfolders of a folder of images or other files are classes, which are splits, and which only wrap the rest."""

import glob
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from itertools import islice
from pathlib import PurePosixPath
from typing import NamedTuple

from headrace._sources.file_kinds import IMAGES, FileKind
from headrace._storage import splits
from headrace._storage.names import finished_name, is_passed_over
from headrace._storage.paths import is_clutter
from headrace._storage.urls import shown
from headrace._storage.wildcards import Tree

METADATA_NAMES = ("metadata.jsonl", "metadata.csv", "metadata.parquet")
_ANNOTATIONS = re.compile(r"masks?|labels?|annotations?|segmentation\w*|gt|ground_?truth", re.IGNORECASE)
_FEW_KINDS = 4


class Contents(NamedTuple):
    """The sorted names in one folder."""

    subfolders: list[str]
    images: list[str]
    unreadable: list[str]
    """Images in other formats and unfinished downloads, unless an image of the same name stands for them."""


class Group(NamedTuple):
    """The images of one folder."""

    class_name: str | None
    folder: str
    images: list[str]


class ImageLayout:
    """Folders are paths below the root. A top is a folder that has the classes as subfolders, or that has none.

    The files of any kind are called images here.

    Args:
        is_zip: Whether the root is a zip archive. A lone folder at its top is no class, whatever its name.
    """

    def __init__(
        self,
        tree: Tree,
        root: str,
        classes: Sequence[str] | None,
        split: str | None,
        exclude: Sequence[str],
        advance: Callable[[int], None],
        kind: FileKind = IMAGES,
        is_zip: bool = False,
    ) -> None:
        if classes is not None and not isinstance(classes, Iterable):
            raise TypeError(
                f"classes must be a list of folder names; got {classes!r}. "
                'To apply an op, write dataset.transform("image", op).'
            )
        if classes is not None and (isinstance(classes, str | set) or len(set(classes)) != len(classes)):
            raise ValueError(f"classes must be a list of different folder names; got {classes!r}.")
        self._tree, self._root, self._given, self._split = tree, root, classes, split
        self._advance, self._real = advance, cache(tree.real)
        self._exclude = exclude
        self._kind = kind
        self._is_zip = is_zip
        self._training: ImageLayout | None = None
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
        self._all_tops = list(dict.fromkeys([*self.tops, *all_tops.values()]))
        self._training_tops = [top for name, top in all_tops.items() if splits.meaning_of(name) == "train"]
        self.classes = self._class_names()

    def number_as(self, training: "ImageLayout") -> None:
        """Gives the classes of a held-out split the labels that they have in the training split beside it."""
        if self.classes and training.classes and not set(self.classes).isdisjoint(training.classes):
            self.classes = _with_further(training.classes, self.classes)
            self._training = training

    def _where(self, folder: str) -> str:
        return shown(os.path.join(self._root, folder).rstrip("/"))

    def _listed(self, folder: str) -> Contents:
        """No folder is listed twice."""
        if folder not in self._contents:
            subfolders, images, others = [], [], []
            for name, is_folder in self._tree.all_entries(folder):
                if self._exclude and any(map(PurePosixPath("/", folder, name).match, self._exclude)):
                    continue
                if is_passed_over(name):
                    if not is_clutter(name) and (finished_name(name) or "").lower().endswith(self._kind.suffixes):
                        others.append(name)
                elif is_folder:
                    subfolders.append(name)
                elif name.lower() in METADATA_NAMES:
                    self.metadata_files.add(os.path.join(folder, name))
                elif name.lower().endswith(self._kind.suffixes):
                    images.append(name)
                elif name.lower().endswith(self._kind.unreadable_suffixes):
                    others.append(name)
            stems = set(map(_stem_of, images)) if others else set()
            unreadable = [name for name in others if _stem_of(name) not in stems]
            self._contents[folder] = Contents(sorted(subfolders), sorted(images), sorted(unreadable))
            self._advance(len(images))
        return self._contents[folder]

    def _walk(self, folder: str, ancestors: tuple[str, ...]) -> Iterator[tuple[str, list[str]]]:
        if (real := self._real(folder)) in ancestors:  # A link back up the tree.
            return
        subfolders, images, _ = self._listed(folder)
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
        name = filled[0]
        is_top_of_zip = self._is_zip and not folder and not splits.split_folders(filled)
        is_wrapper = is_top_of_zip or self._kind.wrapper.fullmatch(name) or name == os.path.basename(folder)
        return self._unwrapped(os.path.join(folder, name)) if is_wrapper else folder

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
                raise self.loose_images([Group(None, top, loose)], "split")
            return splits.in_order(filled)
        if not (chosen := splits.names_of_one(self._split, filled, self._where(top))):
            raise splits.no_such_split(self._where(top), self._split, names)
        return chosen

    def _class_folders(self, top: str) -> list[str]:
        return self._listed(top).subfolders if any(self._filled(top)) else []

    def _class_names(self) -> list[str] | None:
        own = [self._class_folders(top) for top in self.tops]
        if any(own) and not all(own):
            raise ValueError(f"{self._where(self.tops[own.index([])])} has no classes, but other splits do. Read each.")
        names = {name for folders in own for name in folders}
        if self._given is not None:
            if unknown := sorted(filter(self._is_filled, names - set(self._given))):
                where = self._where(self.tops[0])
                raise ValueError(f"{where} has folders that are not in classes=, so they have no label: {unknown}.")
            if not names:
                where = self._where(self.tops[0])
                raise ValueError(f"classes= was given, but {where} has no subfolders of {self._kind.plural}.")
            return list(self._given)
        for top in self.tops:
            self._refuse_false_classes(top)
        # A class has one label in all splits, even if some lack it. Splits with classes of their own count from 0.
        each = [self._class_folders(top) for top in self._all_tops]
        everywhere = {name for folders in each for name in folders}
        if not names or len(everywhere) == sum(map(len, each)):
            return sorted(names) or None
        trained = {name for top in self._training_tops for name in self._class_folders(top)}
        return _with_further(sorted(trained), everywhere)

    def _refuse_false_classes(self, top: str) -> None:
        filled = list(islice(self._filled(top), _FEW_KINDS + 1))
        if len(filled) == 1:
            inner = os.path.join(top, filled[0])
            if not self._listed(inner).images and len(list(self._filled(inner))) > 1:
                raise ValueError(
                    f"{self._where(top)} has only one subfolder of {self._kind.plural}, which has subfolders itself. "
                    f"Read {self._where(inner)} to take those as the classes or splits, or pass classes={filled}."
                )
        are_pairs = any(map(self._kind.wrapper.fullmatch, filled)) and any(map(_ANNOTATIONS.fullmatch, filled))
        if are_pairs and len(filled) <= _FEW_KINDS:
            raise ValueError(
                f"{self._where(top)} holds {' and '.join(filled)}, which look like {self._kind.plural} and their "
                f"annotations. Pair them with read_files, or if they are classes, pass classes={filled}."
            )

    def _is_filled(self, name: str, tops: Sequence[str] = ()) -> bool:
        """Whether the class has images in the splits that are read, or in these."""
        return any(name in self._listed(top).subfolders and any(self._below(top, name)) for top in tops or self.tops)

    def refuse_empty_classes(self) -> None:
        """A folder such as `logs/` would shift the labels after it. One with images in another split is a class."""
        if self._given is not None or self.classes is None:
            return
        layouts = [self, self._training] if self._training else [self]
        filled = [name for name in self.classes if any(each._is_filled(name, each._all_tops) for each in layouts)]
        if filled != self.classes[: len(filled)]:
            empty = min(set(self.classes) - set(filled))
            raise ValueError(
                f"In {self._where('')}, the subfolder {empty} holds no {self._kind.plural}, and would shift the labels "
                f"of the classes after it. If it is no class, pass exclude=[{empty!r}] (--exclude). If it is, pass "
                f"classes=."
            )

    def refuse_unreadable_images(self) -> None:
        """Call it after `groups`, which lists the folders."""
        insides = tuple(os.path.join(top, "") for top in self.tops)
        for folder, contents in self._contents.items():
            if contents.unreadable and os.path.join(folder, "").startswith(insides):
                name = contents.unreadable[0]
                fault = "is an unfinished download" if finished_name(name) else "is in a format that cannot be decoded"
                raise ValueError(
                    f"{self._where(os.path.join(folder, name))} {fault}. To read the other {self._kind.plural} all the "
                    f"same, pass exclude=['*{os.path.splitext(name)[1]}'] (--exclude)."
                )

    def loose_images(self, groups: list[Group], lacking: str) -> ValueError:
        """The error for images that lie beside the folders of the classes or splits."""
        suffixes = {(group.folder, os.path.splitext(name)[1]) for group in groups for name in group.images}
        patterns = sorted(os.path.join("/", glob.escape(folder), f"*{suffix}") for folder, suffix in suffixes)
        count = sum(len(group.images) for group in groups)
        return ValueError(
            f"{count} {self._kind.plural} in {self._where(groups[0].folder)}, such as {groups[0].images[0]}, are in no "
            f"{lacking}. To leave them out, pass exclude={patterns} (--exclude). To read all without labels, use "
            f"read_files."
        )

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
        """Splits may also lie inside the classes, or in the names of the images."""
        where = self._where(self.tops[0])
        class_folders = [os.path.join(self.tops[0], group.class_name or "") for group in groups]
        insides = [group.folder[len(folder) :] + "/" for group, folder in zip(groups, class_folders, strict=True)]
        by_folder = splits.samples_by_split(insides)
        names = (name for group in groups for name in group.images)
        classes_are_splits = self.classes is not None and all(map(splits.meaning_of, self.classes))
        if groups and not (any(by_folder) or classes_are_splits) and all(map(splits.words_in, names)):
            by_name = splits.samples_by_split([name for group in groups for name in group.images])
            chosen = splits.chosen_paths(by_name, self._split, where)
            groups = [group._replace(images=[name for name in group.images if name in chosen]) for group in groups]
            return [group for group in groups if group.images]
        chosen = splits.chosen_paths(by_folder, self._split, where)
        return [group for group, inside in zip(groups, insides, strict=True) if inside in chosen]


def _with_further(trained: list[str], names: Iterable[str]) -> list[str]:
    """Classes that only held-out splits have come last, so that they change no label of the training split."""
    return [*trained, *sorted(set(names) - set(trained))]


def _stem_of(name: str) -> str:
    return os.path.splitext(finished_name(name) or name)[0]
