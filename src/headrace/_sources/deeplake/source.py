"""One version of a Deep Lake data set, as numbered rows."""

import hashlib
import os
from collections.abc import Sequence

import numpy as np

from headrace._core.callers import warn_caller
from headrace._core.columns import Columns
from headrace._core.errors import Origin, blaming_column, require_columns
from headrace._core.memory import Array
from headrace._order.request import Request
from headrace._sources.deeplake import version3, version4
from headrace._sources.deeplake.column import ColumnReader
from headrace._sources.deeplake.folder import Folder
from headrace._sources.deeplake.layout import Layout, StoredColumn
from headrace._sources.deeplake.log import LOG
from headrace._sources.refused import REFUSED_FEATURE, RefusedColumns, refusal_text
from headrace._sources.source import IndexedSource
from headrace._storage import urls
from headrace._storage.demand import CacheDemand
from headrace._storage.file import File
from headrace._storage.finding import Storage

_HOSTED_SCHEMES = ("hub://", "al://")


def open_layout(
    root: str, storage: Storage, columns: Sequence[str] | None, branch: str | None, version: str | None
) -> Layout:
    if root.lower().startswith(_HOSTED_SCHEMES):
        raise ValueError(
            f"{urls.shown(root)} is on Activeloop's service, which only Deep Lake can reach. "
            "Copy it to a folder or a bucket with deeplake.copy, and read that."
        )
    if not urls.is_url(root) and not os.path.isdir(root):
        raise FileNotFoundError(f"{root} is no folder. Give the folder of a Deep Lake data set.")
    folder = Folder(root, storage)

    def choose(names: Sequence[str]) -> Sequence[str]:
        try:
            require_columns(columns or (), names)
        except ValueError as error:
            raise ValueError(f"{folder}: {error}") from None
        return columns or names

    if folder.entries(LOG):
        return version4.layout_of(folder, branch, version, choose)
    if folder.has(version3.DATASET_META):
        return version3.layout_of(folder, branch, version, choose)
    raise FileNotFoundError(f"{folder} is no Deep Lake data set: it has neither {LOG} nor {version3.DATASET_META}.")


def files_of(columns: Sequence[StoredColumn]) -> list[File]:
    return [chunk.file for column in columns for chunk in column.chunks]


class DeepLakeSource(IndexedSource):
    def __init__(self, root: str, layout: Layout) -> None:
        self._root = urls.shown(root.rstrip("/"))
        columns = layout.columns
        self.refused = layout.refused
        if self.refused and not columns:  # Then nothing tells how many rows there are.
            raise RefusedColumns(refusal_text(self, self.refused))
        if not columns:
            raise ValueError(f"{self._root} has no columns at this version. Was it committed?")
        self.length = self._common_length(columns)
        self._readers = {name: ColumnReader(name, column) for name, column in columns.items()}
        self.schema = {name: reader.feature for name, reader in self._readers.items()}
        self.schema |= dict.fromkeys(self.refused, REFUSED_FEATURE)
        self.classes = None if "label" in self.refused else _classes_of(columns)
        self.fingerprint = _fingerprint_of(columns)

    def _common_length(self, columns: dict[str, StoredColumn]) -> int:
        lengths = {name: column.length for name, column in columns.items()}
        shortest = min(lengths.values())
        if shortest < max(lengths.values()):
            warn_caller(
                f"The tensors of {self._root} have different lengths, {lengths}. As in Deep Lake, there are as many "
                "rows as the shortest has. To leave that one out, name the others in columns=."
            )
        return shortest

    def __str__(self) -> str:
        return f"read_deeplake({urls.name_of(self._root)})"

    def origin(self, record: int) -> Origin:
        return Origin(str(self), record, self._root)

    def cache_key(self) -> str:
        """Deep Lake 3 rewrites a chunk in place until it is committed."""
        stamps = [tuple(file.stamp()) for file in files_of([reader.stored for reader in self._readers.values()])]
        return f"{super().cache_key()} {stamps}"

    def stamps(self, request: Request, columns: Sequence[str]) -> Array:
        return request.positions

    def cache_demand(self, columns: Sequence[str]) -> CacheDemand:
        demand = CacheDemand()
        for reader in self._readers_of(columns):
            demand = demand.plus(reader.samples.files.cache_demand)
        return demand

    def start_downloads(self, request: Request, columns: Sequence[str], fits: bool) -> None:
        for reader in self._readers_of(columns):
            reader.start_downloads(request, fits)

    def _readers_of(self, columns: Sequence[str]) -> list[ColumnReader]:
        return [self._readers[name] for name in columns if name not in self.refused]

    def fetch(self, request: Request, columns: Sequence[str]) -> Columns:
        self.require_readable(columns)
        fetched = {}
        for name in columns:
            with blaming_column(name):
                fetched[name] = self._readers[name].read(request)
        return fetched


def _classes_of(columns: dict[str, StoredColumn]) -> Sequence[str] | None:
    """Those of the column `label`, or else of the only column that has any."""
    if "label" in columns:
        return columns["label"].class_names
    named = [column.class_names for column in columns.values() if column.class_names]
    return named[0] if len(named) == 1 else None


def _fingerprint_of(columns: dict[str, StoredColumn]) -> str:
    """Chunks have random names, which a copy of the folder keeps."""
    hashed = hashlib.sha256()
    for name, column in columns.items():
        chunks = [(chunk.file.name, chunk.file.size, chunk.samples) for chunk in column.chunks]
        hashed.update(ascii((name, chunks)).encode())
        for table in (*(column.rows or ()), *(column.sequences or ())):
            hashed.update(np.asarray(table, "<i8").tobytes())
    return hashed.hexdigest()
