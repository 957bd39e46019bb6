"""A clone made without Git LFS has a few lines of text in place of each large file."""

from collections.abc import Iterable

from headrace._storage.file import File
from headrace._storage.sequential import head_of

_START = b"version https://git-lfs"
# A pointer has a URL, a hash and a size. Files of other sizes need not be opened.
_SIZES = range(120, 150)


def refuse_pointer(file: File) -> File:
    """Returns the file, unless it is a pointer."""
    if file.size in _SIZES and head_of(file).startswith(_START):
        raise ValueError(f"{file} is a pointer of Git LFS, and not the data. Run `git lfs pull`.")
    return file


def refuse_pointers(files: Iterable[File | None]) -> None:
    """For a few of many small files. One that is absent is left for the step that reads it to name."""
    for file in filter(None, files):
        refuse_pointer(file)
