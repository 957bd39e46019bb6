"""Small text files that describe data, such as lists of class names."""

from headrace._storage.file import File
from headrace._storage.pointers import refuse_pointer
from headrace._storage.sequential import content_of


def text_of(file: File) -> str:
    """Another encoding is not guessed, as a wrong guess would change names without notice."""
    try:
        return content_of(refuse_pointer(file)).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ValueError(f"{file} is not UTF-8 text, from line {line} on. Save it as UTF-8.") from None
