"""Token files. Any bytes can pass for tokens, and arrays often lie beside other data, so detection is cautious."""

import numpy as np

from headrace._api.formats.format import Format, Keywords
from headrace._api.formats.found import Found, split_files
from headrace._api.formats.overview import Overview, overview_of_all
from headrace._api.formats.place import Place
from headrace._api.readers.files import read_tokens
from headrace._sources.tokens.layout import LooksWider, index_path, layouts_of
from headrace._sources.tokens.source import SUFFIXES
from headrace._storage.file import File
from headrace._storage.finding import Storage
from headrace._storage.splits import split_folders

_WINDOW = 1024


def _needed_dtype(file: File, storage: Storage) -> str | None:
    """The `dtype=` that the file seems to need, if any. Raises ValueError if it holds no tokens."""
    try:
        layouts_of([file], None, storage)
    except LooksWider:
        return "uint32"
    return None


def _named_as_tokens(place: Place) -> list[File]:
    return [file for file in place.files if file.name.lower().endswith(SUFFIXES)]


def _by_layout(place: Place) -> Found | None:
    """Such as `train.bin` and `val.bin`, which count for more than what lies in subfolders."""
    has_images = len(place.non_images) < len(place.files)
    if place.signed_format or has_images or not split_files(_named_as_tokens(place)):
        return None
    return None if split_folders(place.subfolders) else _by_guess(place)


def _by_guess(place: Place) -> Found | None:
    files = _named_as_tokens(place)
    if not files:
        return place.shards(TOKENS) if place.has_names_below(TOKENS) else None
    try:
        _needed_dtype(files[0], place.storage)
        return place.shards(TOKENS)
    except ValueError as error:
        doubt = f"It does not pass for tokens: {error}"
        if doubt not in place.doubts:
            place.doubts.append(doubt)
        return None


def _overview(found: Found) -> Overview:
    dtype = _needed_dtype(found.files[0], found.storage)
    layouts = layouts_of(found.files, np.dtype(dtype) if dtype else None, found.storage)
    longest_row = max(layout.row_tokens for layout in layouts)
    keywords: Keywords = {"length": max(1, min(_WINDOW, longest_row - 1))}
    if dtype:
        keywords["dtype"] = dtype
    dataset, _ = found.read(**keywords)

    count = sum(layout.rows * layout.row_tokens for layout in layouts)
    dtypes = dict.fromkeys(layout.dtype.name for layout in layouts)
    tokens = f"{count:,} of {' and '.join(dtypes)}"
    index = index_path(found.files[0])
    has_header = layouts[0].start > 0
    if not (has_header or (index and found.storage.optional(index))):
        tokens += ", a type that no header confirms"
    return overview_of_all(found, dataset, keywords)._replace(tokens=tokens)


def _trial_keywords(found: Found) -> tuple[Keywords, str]:
    keywords = {"length": _WINDOW, "dtype": _needed_dtype(found.files[0], found.storage)}
    return keywords, f"windows of {_WINDOW:,} tokens"


TOKENS = Format(
    "tokens",
    "token files",
    read_tokens,
    by_layout=_by_layout,
    by_guess=_by_guess,
    refusal="This command takes no token files, which hr.read_tokens reads as they are.",
    overview=_overview,
    trial_keywords=_trial_keywords,
)
