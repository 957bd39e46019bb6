"""Arrow, with the folders of Hugging Face, and CSV."""

from contextlib import suppress

from headrace._api.formats.format import Format
from headrace._api.formats.found import Found
from headrace._api.formats.place import Place
from headrace._api.readers.tables import read_arrow, read_csv
from headrace._sources.arrow.folders import METADATA_NAMES, HuggingFaceFolder, find_parts
from headrace._sources.arrow.signature import is_arrow
from headrace._storage.file import File
from headrace._storage.names import format_named, is_companion
from headrace._storage.splits import ALL


def _hugging_face_by_layout(place: Place) -> Found | None:
    if not place.may_be_folder:
        return None
    try:
        folder = HuggingFaceFolder(place.first, place.storage)
    except ValueError:  # Other data may have a file of such a name. If it is Arrow, the reader names the damage.
        return None
    if not folder.splits:
        return None
    whole = place.found(ARROW)
    if folder.is_one_saved_dataset:
        return whole._replace(files=_files_of(folder, folder.splits[0]))
    splits = {name: whole._replace(files=_files_of(folder, name), chosen=name) for name in folder.splits}
    return whole.with_splits(splits)


def _files_of(folder: HuggingFaceFolder, split: str) -> list[File]:
    """It is for the reader to say that a file is lost."""
    with suppress(FileNotFoundError):
        return folder.part(split).files
    return []


def _select_split(found: Found, split: str) -> Found:
    """The reader checks the name."""
    if split == ALL:
        return found._replace(splits={}, chosen=split)
    files = [
        file for part in find_parts(found.given_paths, found.storage.reading("arrow", split)) for file in part.files
    ]
    return found._replace(files=files, splits={}, chosen=split)


def _csv_by_guess(place: Place) -> Found | None:
    """Such files also lie beside other data to describe it, so a folder must hold nothing else."""
    names = place.names_below if place.is_folder else [file.name for file in place.files]
    tables = [name for name in names if format_named(name) == CSV.name]
    if tables and all(format_named(name) == CSV.name or is_companion(name) for name in names):
        return place.shards(CSV)
    return None


ARROW = Format(
    "arrow",
    "Arrow",
    read_arrow,
    by_layout=_hugging_face_by_layout,
    marks=METADATA_NAMES,
    signature=is_arrow,
    suffixes=(".arrow", ".arrows", ".feather"),
    select_split=_select_split,
    is_readers_column=lambda name: "/" in name,  # A field of a struct.
    has_nulls=True,
)

CSV = Format("csv", "CSV", read_csv, by_guess=_csv_by_guess, has_nulls=True)
