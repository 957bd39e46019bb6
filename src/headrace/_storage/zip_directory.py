"""What a zip archive's directory says: the name of each member, and where it lies."""

import numpy as np

from headrace import _native
from headrace._core.memory import Array
from headrace._storage.file import File
from headrace._storage.files import Files
from headrace._storage.wildcards import ListedTree

# The columns of a table of members, as native/bindings/zip.cpp fills them.
OFFSET, PACKED_SIZE, SIZE, CHECKSUM, METHOD, FLAGS, IS_LINK, NAME_CHECKSUM = range(8)
COLUMNS = 8

# The closing records, with the longest comment.
_TAIL_BYTES = 56 + 20 + 22 + 65535
_HEADER_BYTES = 30
# With the longest name and extra fields.
_MAX_HEADER_BYTES = _HEADER_BYTES + 2 * 65535
_MAX_DIRECTORY_BYTES = 2**31
_MAX_NAME_BYTES = 4096
_MAX_DEPTH = 100


class ZipDirectory:
    """Members have the paths that unpacking would give them. Of two with one name, the later counts."""

    def __init__(self, file: File) -> None:
        self.file = file
        self.rows: dict[str, int] = {}
        """Each file's row in `table`."""
        self._folders: list[str] = []
        try:
            self.table, names, directory_start = _read_directory(file)
            self.framed_sizes = _framed_sizes(self.table, directory_start)
            """The bytes to read for each member, from its header on."""
            self._note_names(names)
        except ValueError as error:
            raise ValueError(f"{file} cannot be read: {error}.") from None

    def _note_names(self, names: list[tuple[bytes, bool]]) -> None:
        for row, (stored, is_utf8) in enumerate(names):
            name = _decoded(stored, is_utf8).replace("\\", "/")  # Some writers on Windows use its separator.
            parts = [part for part in name.split("/") if part not in ("", ".", "..")]
            if len(stored) > _MAX_NAME_BYTES or len(parts) > _MAX_DEPTH:
                raise ValueError(f"the name {name!r:.100} is above the limit of 4,096 bytes or {_MAX_DEPTH} levels")
            path = "/".join(parts)
            if name.endswith("/") or not path:
                self._folders.append(path)
                continue
            if path in self.rows and names[self.rows[path]][0] != stored:
                raise ValueError(f"two members with different names would both be unpacked to {path!r}")
            self.rows[path] = row

    def tree(self, folder: str) -> ListedTree:
        """What lies below one of its folders, or with `""`, all of it."""
        prefix = f"{folder}/" if folder else ""
        files = [path[len(prefix) :] for path in self.rows if path.startswith(prefix)]
        folders = [path[len(prefix) :] for path in self._folders if path.startswith(prefix)]
        if folder and not (files or folders or folder in self._folders):
            top = sorted({path.partition("/")[0] for path in self.rows})
            raise FileNotFoundError(f"{self.file} has no folder {folder!r}. At its top are {top!s:.300}.")
        return ListedTree(files, folders)


def _read_directory(file: File) -> tuple[Array, list[tuple[bytes, bool]], int]:
    """Returns the table of members, their names, and where the directory starts."""
    content = Files([file], 0, exact=True)
    tail_start = max(0, file.size - _TAIL_BYTES)
    tail = content.read_bytes(0, tail_start, file.size - tail_start)
    start, size, count, prefix = _native.zip_directory(tail, tail_start)
    if size > _MAX_DIRECTORY_BYTES:
        raise ValueError("its directory is above the limit of 2 GiB")
    cells, names = _native.zip_members(content.read_bytes(0, start, size), start, count, prefix)
    return cells.reshape(-1, COLUMNS), names, start


def _framed_sizes(table: Array, directory_start: int) -> Array:
    """Only a member's own header says how long that header is, so a member is read up to the next one."""
    order = table[:, OFFSET].argsort()
    room = np.empty(len(table), np.int64)
    room[order] = np.diff(table[order, OFFSET], append=directory_start)
    if (room < _HEADER_BYTES + table[:, PACKED_SIZE]).any():
        raise ValueError("its members overlap, so it is damaged or a zip bomb")
    return np.minimum(room, _MAX_HEADER_BYTES + table[:, PACKED_SIZE])


def _decoded(name: bytes, is_utf8: bool) -> str:
    """The format says code page 437 unless a name is marked, but macOS and Linux write UTF-8 without the mark."""
    try:
        return name.decode()
    except UnicodeDecodeError:
        return name.decode(errors="surrogateescape") if is_utf8 else name.decode("cp437")
