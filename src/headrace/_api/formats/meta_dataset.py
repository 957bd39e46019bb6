"""A folder that Meta-Dataset's converter wrote."""

from headrace._api.formats.format import CountedClasses, Format
from headrace._api.formats.found import Found
from headrace._api.formats.place import Place
from headrace._api.formats.tfrecord import TFRECORD
from headrace._api.readers.files import read_meta_dataset
from headrace._sources.meta_dataset.folder import SPEC, MetaDatasetFolder
from headrace._sources.meta_dataset.spec import split_named
from headrace._storage import urls
from headrace._storage.splits import ALL


def _by_layout(place: Place) -> Found | None:
    if urls.name_of(place.first) != SPEC and not place.holds(SPEC):
        return None
    folder = MetaDatasetFolder(place.paths[0], place.storage)
    whole = place.found(META_DATASET)
    splits = {}
    for name, labels in folder.filled_splits().items():
        # A lost file is left for the reader to name, so that it hides neither the other splits nor other damage.
        files = [file for path in folder.paths(labels) if (file := place.storage.optional(path))]
        splits[name] = whole._replace(files=files, split=name)
    return whole.with_splits(splits)


def _refuse_several_data_sets(place: Place) -> None:
    first = min(place.subfolders, default=None)
    if first and place.holds(f"{first}/{SPEC}"):
        raise ValueError(f"{urls.shown(place.first)} holds data sets of Meta-Dataset. Name one, such as {first}.")


def _select_split(found: Found, split: str) -> Found | None:
    if split == ALL:
        return found.of_files(found.files)
    return found.splits.get(split_named(split))


def _counted_classes(found: Found) -> CountedClasses:
    folder = MetaDatasetFolder(found.paths[0], found.storage)
    labels = folder.labels(str(found.split))
    folder.files(labels)  # It names any file that is lost.
    classes = folder.spec.classes
    return CountedClasses(classes.names, {label: classes.counts[label] for label in labels})


META_DATASET = Format(
    "meta_dataset",
    "Meta-Dataset",
    read_meta_dataset,
    by_layout=_by_layout,
    marks=(SPEC,),
    by_names_below=_refuse_several_data_sets,
    is_sharded=False,
    stored_as=TFRECORD,
    select_split=_select_split,
    counted_classes=_counted_classes,
)
