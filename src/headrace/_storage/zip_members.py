"""Members of zip archives that are each one value, read where they lie."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from headrace import _native
from headrace._core.blobs import Blobs
from headrace._core.errors import RowError
from headrace._core.memory import HEAP, Array, Memory
from headrace._order.request import Request
from headrace._storage.demand import CacheDemand
from headrace._storage.files import Files
from headrace._storage.whole_files import WholeFiles
from headrace._storage.zip_directory import CHECKSUM, COLUMNS, NAME_CHECKSUM, OFFSET, SIZE, ZipDirectory


def unzipped(framed: Blobs, table: Array, memory: Memory) -> Blobs:
    """The content of each member, verified by its checksum. The members must be known to be readable."""
    contents = Blobs.empty(table[:, SIZE].copy(), memory)
    _native.unzip(framed.arrays, table, contents.arrays)
    return contents


class ZipMembers(WholeFiles):
    """Refuses at once any member that could never be read, such as an encrypted one.

    Args:
        members: For each record, its archive and its path in there.
    """

    def __init__(self, members: Sequence[tuple[ZipDirectory, str]]) -> None:
        numbers: dict[ZipDirectory, int] = {}
        self._archives = np.array([numbers.setdefault(directory, len(numbers)) for directory, _ in members])
        rows = np.array([directory.rows[path] for directory, path in members])
        self._table = np.empty((len(members), COLUMNS), np.int64)
        self._framed_sizes = np.empty(len(members), np.int64)
        for directory, number in numbers.items():
            is_inside = self._archives == number
            self._table[is_inside] = directory.table[rows[is_inside]]
            self._framed_sizes[is_inside] = directory.framed_sizes[rows[is_inside]]
        try:
            _native.require_readable_members(self._table)
        except RowError as error:
            directory, path = members[error.row]
            raise ValueError(f"{directory.file}/{path} cannot be read: {error.cause}.") from None
        files = [directory.file for directory in numbers]
        self._files = Files(files, sum(len(directory.table) for directory in numbers))
        self._share = int(self._framed_sizes.sum()) / sum(file.size for file in files)

    @property
    def cache_demand(self) -> CacheDemand:
        return self._files.cache_demand.part(self._share, is_scattered=False)

    def _ranges(self, ids: Array) -> tuple[Array, Array, Array]:
        return self._archives[ids], self._table[ids, OFFSET], self._framed_sizes[ids]

    def read(self, request: Request, paths: Blobs) -> Blobs:
        archives, offsets, lengths = self._ranges(request.positions)
        framed = self._files.read(archives, offsets, Blobs.empty(lengths, request.memory), request.stopped)
        return unzipped(framed, self._table.take(request.positions, axis=0), request.memory)

    def first_content(self) -> bytes:
        """For a member that is read while a source is made. Raises RowError if it is damaged."""
        archives, offsets, lengths = self._ranges(np.array([0]))
        framed = self._files.read(archives, offsets, Blobs.empty(lengths, HEAP))
        return unzipped(framed, self._table[:1], HEAP).buffer.tobytes()

    def start_downloads(self, request: Request, paths: Blobs, fits: bool = True) -> None:
        if not self._files.is_all_here:
            self._files.start_downloads(*self._ranges(request.positions), request.stopped, fits)

    def sizes(self, ids: Array, paths: Blobs) -> list[int]:
        return self._table[ids, SIZE].tolist()

    def stamps(self, ids: Array, paths: Blobs) -> Array:
        """A member's name, size and checksum say whether it has changed, even if the zip was written anew."""
        fields = (self._table[ids, column] for column in (NAME_CHECKSUM, SIZE, CHECKSUM))
        return reduce(_native.fold, fields)
