"""Looks for files and folders alike on a disk, in a bucket and in a zip."""

import os
import posixpath
from collections.abc import Sequence
from urllib.parse import quote

from headrace._sources.files import FileColumn
from headrace._storage import urls
from headrace._storage.file import File
from headrace._storage.files import Files
from headrace._storage.finding import Storage
from headrace._storage.folders import Folders
from headrace._storage.sequential import content_of
from headrace._storage.wildcards import ListedTree, Tree


class _Subtree(Tree):
    def __init__(self, whole: Tree, top: str) -> None:
        self._whole, self._top = whole, top

    def real(self, folder: str) -> str:
        return posixpath.join(self._top, folder).rstrip("/")

    def all_entries(self, folder: str) -> list[tuple[str, bool]]:
        return self._whole.all_entries(self.real(folder))

    def is_folder(self, path: str) -> bool:
        return self._whole.is_folder(self.real(path))


class ListedOnce(Folders):
    """Lists a zip or a folder of a bucket once, and answers for the folders in there from that listing."""

    def __init__(self, storage: Storage) -> None:
        super().__init__(storage)
        self._listed: dict[str, Tree] = {}

    def tree(self, root: str) -> Tree:
        if not (urls.is_url(root) or self.in_zip(root)):
            return super().tree(root)
        top, below = root.rstrip("/"), ""
        while "/" in top.strip("/") and not self.is_zip(top) and top not in self._listed:
            top, _, name = top.rpartition("/")
            below = posixpath.join(name, below).rstrip("/")
        if top not in self._listed:
            if not self.is_zip(top):
                top, below = root.rstrip("/"), ""
            self._listed[top] = super().tree(top)
        if not self._listed[top].is_folder(below):
            return super().tree(root) if self.is_zip(top) else ListedTree([])  # A zip says what it holds instead.
        return _Subtree(self._listed[top], below)


def joined(folder: str, relative: str) -> str:
    """Resolves `..`, which a bucket or a zip would take for a name. A URL never leaves its bucket or host."""
    if not urls.is_url(folder):
        return os.path.normpath(os.path.join(folder, relative))
    address, mark, query = folder.partition("?") if urls.is_http(folder) else (folder, "", "")
    scheme, _, rest = address.partition("://")
    host, _, path = rest.partition("/")
    below = posixpath.normpath(f"/{path}/{relative}".replace("//", "/"))
    return f"{scheme}://{host}{below}".rstrip("/") + mark + query


def entries_of(folders: Folders, folder: str) -> tuple[list[str], list[str]]:
    """The sorted names of its files, and of its subfolders. Both are empty if there is no such folder."""
    try:
        entries = sorted(folders.tree(folder).entries(""))
    except (FileNotFoundError, NotADirectoryError):
        return [], []
    return [name for name, is_folder in entries if not is_folder], [name for name, is_folder in entries if is_folder]


def has_file(folders: Folders, path: str) -> bool:
    if urls.is_http(path) and not folders.in_zip(path):
        return folders.storage.optional(path) is not None
    return folders.is_file(path)


def ends_of(file: File, count: int) -> tuple[bytes, bytes]:
    """Its first bytes, and its last."""
    if file.held is not None:
        return file.held[:count], file.held[-count:]
    count = min(file.size, count)
    files = Files([file], 0, exact=True)
    return files.read_bytes(0, 0, count).tobytes(), files.read_bytes(0, file.size - count, count).tobytes()


def unwrapped(folders: Folders, root: str) -> str:
    """Most zips wrap their content in one folder."""
    if folders.is_zip(root):
        files, subfolders = entries_of(folders, root)
        if len(subfolders) == 1 and not files:
            return joined(root, subfolders[0])
    return root


def decoded(content: bytes, path: str) -> str:
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(f"{urls.shown(path)} is not UTF-8 text: see byte {error.start}. Save it as UTF-8.") from None


def text_of(folders: Folders, path: str) -> str:
    return decoded(content_of(folders.small_file(path)), path)


def path_of(folders: Folders, root: str, name: str) -> str:
    is_on_web = urls.is_http(root) and not folders.in_zip(root)
    return urls.inside(root, quote(name) if is_on_web else name)


def image_files(folders: Folders, root: str, names: Sequence[str], named_by: str) -> FileColumn:
    """The images that a file names. On a disk, a lost one is an error of its record. Elsewhere it is one at once."""
    if member := folders.in_zip(root):
        directory, inner = member
        for name in names:
            if posixpath.join(inner, name) not in directory.rows:
                raise FileNotFoundError(f"{named_by} names the image {name}, which is not in {urls.shown(root)}.")
    elif urls.is_http(root):
        root, mark, query = root.partition("?")
        names = [quote(name) + mark + query for name in names]
    elif urls.is_url(root):
        folders.tree(root)  # One listing saves a request for each image.
    try:
        return FileColumn(posixpath.join(root, ""), names, folders)
    except FileNotFoundError as error:
        raise FileNotFoundError(f"{named_by} names an image that is not there: {error}") from None


def checked_classes(classes: Sequence[str] | None) -> list[str] | None:
    if classes is None:
        return None
    names = [] if isinstance(classes, str | set | frozenset) else list(classes)
    if not names or not all(isinstance(name, str) for name in names):
        raise TypeError(f"classes must be a list of names, in the order of their labels; got {classes!r:.80}.")
    return names
