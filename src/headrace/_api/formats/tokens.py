"""Token files. Any bytes can pass for tokens, and arrays often lie beside other data, so detection is cautious."""

import warnings

import numpy as np

from headrace._api.formats.format import Format, Keywords
from headrace._api.formats.found import Found, split_files
from headrace._api.formats.overview import Overview, overview_of_all
from headrace._api.formats.place import Place
from headrace._api.readers.files import read_tokens
from headrace._ops.npy import header_of
from headrace._sources.tokens.layout import LooksWider, index_path, layouts_of
from headrace._sources.tokens.source import SUFFIXES
from headrace._storage.file import File
from headrace._storage.finding import Storage
from headrace._storage.sequential import head_of
from headrace._storage.splits import split_folders

_WINDOW = 1024
_SMALLEST_SHARD_BYTES = 4 * 2**20
FEWEST_UNLIKE_SAMPLES = 16
"""Fewer arrays with unlike names, such as `x.npy` and `y.npy`, are more likely whole columns or splits."""


def _needed_dtype(file: File, storage: Storage) -> str | None:
    """The `dtype=` that the file seems to need, if any. Raises ValueError if it holds no tokens."""
    try:
        layouts_of([file], None, storage)
    except LooksWider:
        return "uint32"
    return None


def may_be_tokens(file: File, is_one_of_many: bool = False) -> bool:
    """False for a `.npy` file whose header shows something else, such as an image.

    Args:
        is_one_of_many: Whether there are several such files, named or laid out as samples are.
    """
    try:
        header = header_of(head_of(file))
    except ValueError:  # Many token files have no header, whatever their name.
        return True
    if header.dtype.kind not in "iu" or len(header.shape) not in (1, 2):
        return False
    if len(header.shape) == 1:
        return True
    is_small_sample = is_one_of_many and file.size < _SMALLEST_SHARD_BYTES
    return header.dtype.itemsize > 1 and not is_small_sample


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
        found = place.shards(TOKENS) if place.has_names_below(TOKENS) else None
        return found if found and may_be_tokens(found.files[0]) else None
    try:
        _needed_dtype(files[0], place.storage)
        if not may_be_tokens(files[0], len(files) >= FEWEST_UNLIKE_SAMPLES):
            raise ValueError(f"{files[0]} looks like an image. If they are tokens, call read_tokens.")
        return place.shards(TOKENS)
    except ValueError as error:
        doubt = f"It does not pass for tokens: {error}"
        if doubt not in place.doubts:
            place.doubts.append(doubt)
        return None


def _doubt_about(file: File) -> str:
    """Empty unless it is an array with two axes, which nothing in the file tells from an image or a table."""
    try:
        header = header_of(head_of(file))
    except ValueError:
        return ""
    if len(header.shape) != 2:
        return ""
    rows, columns = header.shape
    return (
        f"{file.name} holds {rows:,} x {columns:,} of {header.dtype.name}, so it may also be a table or an image. "
        "For a sample for each row, use hr.from_arrays({'x': np.load(path)}). For a sample for each file, use "
        "hr.read_folder(folder, '.npy') and T.DecodeNpy."
    )


def _require_length(found: Found, keywords: Keywords) -> None:
    """By passing it, the user confirms the guess that these are tokens."""
    if "length" not in keywords:
        first = found.files[0]
        request = f"{first} seems to hold tokens. To read it so, pass length=, the number of tokens in a window."
        raise TypeError(f"{request} {_doubt_about(first)}".rstrip())


def _overview(found: Found) -> Overview:
    dtype = _needed_dtype(found.files[0], found.storage)
    layouts = layouts_of(found.files, np.dtype(dtype) if dtype else None, found.storage)
    longest_row = max(layout.row_tokens for layout in layouts)
    keywords: Keywords = {"length": max(1, min(_WINDOW, longest_row - 1))}
    if dtype:
        keywords["dtype"] = dtype
    dataset, _ = found.read(**keywords)
    if doubt := _doubt_about(found.files[0]):
        warnings.warn(f"Each row is taken for a sequence of tokens, which is a guess. {doubt}", stacklevel=2)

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
    require_keywords=_require_length,
    refusal="This command takes no token files, which hr.read_tokens reads as they are.",
    overview=_overview,
    trial_keywords=_trial_keywords,
)
