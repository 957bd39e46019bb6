"""Finds a folder's spec and class files, and holds them against each other."""

import glob
import os
from collections.abc import Sequence
from contextlib import suppress

from headrace._core.errors import RecordError
from headrace._sources.indexing import companions
from headrace._sources.meta_dataset.fields import BadSpec
from headrace._sources.meta_dataset.spec import parse_spec
from headrace._sources.tfrecord.records import Records
from headrace._sources.tfrecord.summary import indexed
from headrace._storage import urls
from headrace._storage.file import File
from headrace._storage.finding import Storage, located
from headrace._storage.paths import PathLike
from headrace._storage.pointers import refuse_pointer
from headrace._storage.sequential import content_of

SPEC = "dataset_spec.json"
_PICKLED_SPEC = "dataset_spec.pkl"


class MetaDatasetFolder:
    def __init__(self, folder: PathLike, storage: Storage) -> None:
        self._path, self._storage = located(folder).rstrip("/"), storage
        if urls.name_of(self._path) in (SPEC, _PICKLED_SPEC):
            self._path = urls.folder_of(self._path)
        self._spec_file = self._find_spec()
        try:
            self.spec = parse_spec(content_of(self._spec_file))
        except BadSpec as error:
            raise ValueError(f"{self._spec_file}: {error}.") from None

    def _find_spec(self) -> File:
        with suppress(FileNotFoundError, NotADirectoryError):
            return self._storage.file(urls.inside(self._path, SPEC))
        if pickled := self._storage.optional(urls.inside(self._path, _PICKLED_SPEC)):
            raise ValueError(
                f"{pickled} is a pickle, which can run any code, so Headrace does not load it. If you trust it, let "
                f"Meta-Dataset write {SPEC} beside it: "
                f"meta_dataset.data.dataset_spec.load_dataset_spec(folder, convert_from_pkl=True)."
            )
        below = sorted(map(os.path.dirname, glob.glob(f"*/{SPEC}", root_dir=self._path)))
        hint = f" Name one of the data sets in it: {', '.join(below)}." if below else ""
        raise FileNotFoundError(f"There is no {SPEC} in {urls.shown(self._path)}.{hint}")

    def filled_splits(self) -> dict[str, range]:
        """The labels of each split that has images."""
        _, counts, splits, _ = self.spec.classes
        return {name: labels for name, labels in splits.items() if any(counts[labels.start : labels.stop])}

    def labels(self, split: str) -> range:
        if split not in (filled := self.filled_splits()):
            lacking = "images" if self.spec.classes.splits[split] else "classes"
            hint = f" Use {' or '.join(map(repr, filled))}." if filled else ""
            raise ValueError(f"{self._spec_file} gives the split {split!r} no {lacking}.{hint}")
        return filled[split]

    def paths(self, labels: range) -> list[str]:
        """It also starts to look for them."""
        paths = [urls.inside(self._path, self.spec.file_name(label)) for label in labels]
        self._storage.expect_in(self._path, [*paths, *companions(paths[0])])
        return paths

    def files(self, labels: range) -> list[File]:
        files, lost = [], []
        for label, path in zip(labels, self.paths(labels), strict=True):
            try:
                files.append(refuse_pointer(self._storage.file(path)))
            except FileNotFoundError:
                lost.append((label, path))
        if lost:
            label, path = lost[0]
            raise FileNotFoundError(
                f"{urls.shown(path)}, the file of {self.spec.describe(label)}, is missing.{_and_more(lost, labels)}"
            )
        return files

    def records(self, labels: range, verify: bool) -> Records:
        """Every file is indexed now, so that a wrong count stops the program before it trains."""
        files = self.files(labels)
        try:
            records = Records(files, indexed(files, self._storage), verify)
        except RecordError as error:
            label = labels[[str(file) for file in files].index(error.file or "")]
            error.args = (f"{error}. It is the file of {self.spec.describe(label)}.",)
            raise
        counts = self.spec.classes.counts
        if wrong := [row for row in zip(labels, files, records.counts, strict=True) if counts[row[0]] != row[2]]:
            label, file, found = wrong[0]
            raise ValueError(
                f"{file} holds {found:,} records, but {SPEC} gives {self.spec.describe(label)} {counts[label]:,}."
                f"{_and_more(wrong, labels)} Convert the data again, or correct images_per_class."
            )
        return records


def _and_more(faults: Sequence[object], labels: range) -> str:
    if len(faults) <= 1:
        return ""
    return f" In all, {len(faults):,} of the split's {len(labels):,} classes have this fault."
