"""Which files of a folder are its samples, and what they are called."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from headrace._storage.names import IMAGE_SUFFIXES

SOUND_SUFFIXES = (".aac", ".aif", ".aiff", ".au", ".flac", ".m4a", ".mp3", ".oga", ".ogg", ".opus", ".wav", ".wma")
VIDEO_SUFFIXES = (".avi", ".flv", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".ogv", ".webm", ".wmv")
ARRAY_SUFFIXES = (".npy", ".npz")

_IMAGE_WORDS = "images?|imgs?|photos|pictures|pics|frames|data"
_OTHER_WORDS = "audios?|sounds|wavs?|recordings|clips|videos?|arrays|features|files"


class FileKind(NamedTuple):
    reader: str
    column: str
    plural: str
    """For messages."""
    suffixes: tuple[str, ...]
    """In lower case, with their dots."""
    wrapper: re.Pattern[str]
    """The names of folders that only wrap the data, and are no class."""
    unreadable_suffixes: tuple[str, ...] = ()
    """Of files that are surely meant too, but cannot be decoded."""


def _wrapper(words: str) -> re.Pattern[str]:
    return re.compile(rf"(.*[-_ ]|jpe?g|png)?({words})([-_ \d].*)?", re.IGNORECASE)


IMAGES = FileKind(
    reader="read_images",
    column="image",
    plural="images",
    suffixes=IMAGE_SUFFIXES,
    wrapper=_wrapper(_IMAGE_WORDS),
    unreadable_suffixes=(".heic", ".heif", ".jxl", ".dng", ".exr", ".dcm"),
)


def files_ending_in(suffixes: str | Iterable[str]) -> FileKind:
    """Each suffix may be given as `wav`, `.wav` or `*.wav`."""
    is_several = isinstance(suffixes, Iterable) and not isinstance(suffixes, str)
    given = list(suffixes) if is_several else [suffixes]
    bare = [suffix.lstrip("*").removeprefix(".").lower() if isinstance(suffix, str) else "" for suffix in given]
    if not bare or not all(re.fullmatch(r"[^*?/,;\s]+", suffix) for suffix in bare):
        raise TypeError(f"suffixes must be one such as '.wav', or a list of them; got {suffixes!r}.")
    dotted = tuple(sorted({f".{suffix}" for suffix in bare}))
    return FileKind("read_folder", "file", "files", dotted, _wrapper(f"{_IMAGE_WORDS}|{_OTHER_WORDS}"))
