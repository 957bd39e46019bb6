"""Windows of token files, as a language model's inputs and targets."""

import os
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from headrace import _native
from headrace._core.blobs import Blobs
from headrace._core.callers import warn_caller
from headrace._core.columns import Columns, in_groups
from headrace._core.errors import RowError, whole_number
from headrace._core.memory import Array
from headrace._core.schema import Feature
from headrace._order.request import Request
from headrace._sources.sampling import digest, spread
from headrace._sources.sharded import Ranges, ShardedSource, ShardTable
from headrace._sources.source import IndexedSource
from headrace._sources.tokens.layout import DType, Layout, layouts_of, token_dtype
from headrace._storage import urls
from headrace._storage.file import File, in_short
from headrace._storage.files import Files
from headrace._storage.finding import Storage, located
from headrace._storage.paths import Paths

SUFFIXES = (".bin", ".npy")
_SHIFTS = {"input": 0, "target": 1}
_FINGERPRINTED_WINDOWS = 32


class TokenSource(ShardedSource):
    def __init__(self, paths: Paths, length: int, stride: int | None, dtype: Any, storage: Storage) -> None:
        self._window = whole_number("length", length, 1) + 1
        self._stride = self._window - 1 if stride is None else whole_number("stride", stride, 1)
        self.schema = dict.fromkeys(_SHIFTS, Feature("int64", (self._window - 1,)))
        given = None if dtype is None else token_dtype(dtype)
        files = _token_files(paths, storage)
        arguments = f"{in_short(files)}, {length}"
        if stride is not None:
            arguments += f", stride={stride}"
        shards, layouts = self._with_windows(files, layouts_of(files, given, storage))

        self._dtypes = list(dict.fromkeys(layout.dtype for layout in layouts))
        self._kinds = np.array([self._dtypes.index(layout.dtype) for layout in layouts])
        self._starts = np.array([layout.start for layout in layouts], np.int64)
        self._widths = np.array([layout.dtype.itemsize for layout in layouts], np.int64)
        self._rows = np.array([layout.rows for layout in layouts], np.int64)
        self._row_tokens = np.array([layout.row_tokens for layout in layouts], np.int64)
        self._stride = min(self._stride, int(self._row_tokens.max()))
        self._row_windows = (self._row_tokens - self._window) // self._stride + 1
        self._steps = self._stride * self._widths
        self._is_flat = (self._rows == 1).all()
        table = ShardTable(shards, self._rows * self._row_windows)
        super().__init__(f"read_tokens({arguments})", table, Files(shards, table.length))

    @property
    def overlapping_neighbours(self) -> int:
        """How many of the windows after one share tokens with it."""
        return 0 if self._row_windows.max() == 1 else (self._window - 1) // self._stride

    @property
    def repeats_targets(self) -> bool:
        """With the default stride, windows share only one token: the last target of one is the next's first input."""
        return self.overlapping_neighbours > 0 and self._stride < self._window - 1

    def _with_windows(self, files: list[File], layouts: list[Layout]) -> tuple[list[File], list[Layout]]:
        """Leaves out the files that hold no window."""
        usable = []
        short = []
        for number, layout in enumerate(layouts):
            if layout.rows and layout.row_tokens >= self._window:
                usable.append(number)
            elif layout.rows and layout.row_tokens:
                short.append(number)
        needs = f"A window takes {self._window:,} tokens, as target is one ahead of input"
        if not usable:
            longest = max(short, key=lambda number: layouts[number].row_tokens, default=0)
            tokens = layouts[longest].row_tokens if short else 0
            where = f"each row of {files[longest]}" if layouts[longest].rows > 1 else files[longest]
            raise ValueError(f"{needs}, but {where} has only {tokens:,}.")
        if short:
            names = in_short([files[number] for number in short])
            warn_caller(f"{needs}, so nothing is read from {names}.")
        return [files[number] for number in usable], [layouts[number] for number in usable]

    @cached_property
    def fingerprint(self) -> str:  # type: ignore[override]
        """Of the tokens, however they are stored."""
        files, offsets, lengths = self._ranges(spread(self.length, _FINGERPRINTED_WINDOWS))
        exact = Files(self.shards, 0, exact=True)
        exact.start_downloads(files, offsets, lengths, None, False)
        windows = [
            exact.read_bytes(*place).view(self._dtypes[self._kinds[place[0]]]).astype(np.int64)
            for place in zip(files, offsets, lengths, strict=True)
        ]
        return digest([f"{self._window} {self._stride} {self._rows.tolist()} {self._row_tokens.tolist()}", *windows])

    def _places(self, ids: Array) -> tuple[Array, Array]:
        """Files and offsets. Each NumPy call hands the GIL over, so the usual cases make few."""
        if self._is_flat and len(self.shards) == 1:
            return np.zeros(len(ids), np.int64), ids * self._steps[0] + self._starts[0]
        files = self._table.shard_of(ids)
        windows = ids - self._table.first_records[files]
        if self._is_flat:
            return files, windows * self._steps[files] + self._starts[files]
        rows, windows = np.divmod(windows, self._row_windows[files])
        row_starts = rows * self._row_tokens[files] * self._widths[files]
        return files, row_starts + windows * self._steps[files] + self._starts[files]

    def _ranges(self, ids: Array, columns: Sequence[str] = ()) -> Ranges:
        files, offsets = self._places(ids)
        return files, offsets, self._window * self._widths[files]

    def _offset_of(self, record: int) -> int:
        _, offsets = self._places(np.array([record]))
        return int(offsets[0])

    def _changeable_shards(self) -> Sequence[File]:
        """A change shows in the stamps of the windows that it touches."""
        return ()

    def stamps(self, request: Request, columns: Sequence[str]) -> Array:
        return IndexedSource.stamps(self, request, columns)

    def fetch(self, request: Request, columns: Sequence[str]) -> Columns:
        if len(self._dtypes) == 1:
            return self._widened(request, columns, self._dtypes[0])
        return in_groups(
            self._kinds[self._places(request.positions)[0]],
            lambda kind, rows: self._widened(request.rows(rows), columns, self._dtypes[kind]),
            request.memory,
        )

    def _widened(self, request: Request, columns: Sequence[str], dtype: DType) -> Columns:
        """Each column gets its own copy: views of one window would not be contiguous, and would change together."""
        files, offsets = self._places(request.positions)
        fetched: dict[str, Any] = {
            name: request.memory.column((len(files), self._window - 1), np.int64) for name in columns
        }
        if self._read_in_one_call(files, offsets, dtype, fetched):
            return fetched
        stored = request.memory.scratch(len(files) * self._window * dtype.itemsize).view(dtype)
        stored = stored.reshape(len(files), self._window)
        if len(files):
            self._files.read(files, offsets, Blobs.rows_of(stored), request.stopped)
        if dtype.kind == "u" and dtype.itemsize == 8 and (too_large := (stored >= 2**63).any(axis=1)).any():
            raise RowError(too_large.argmax(), "a token does not fit int64. Is the dtype right?")
        for name, column in fetched.items():
            np.copyto(column, stored[:, _SHIFTS[name] :][:, : self._window - 1], casting="unsafe")
        return fetched

    def _read_in_one_call(self, files: Array, offsets: Array, dtype: DType, into: dict[str, Array]) -> bool:
        """The long way waits for downloads, checks 64-bit tokens, and names the row of a failure."""
        at_hand = self._files.at_hand
        if at_hand is None or dtype.itemsize == 8 or not dtype.isnative:
            return False
        columns = [(column, _SHIFTS[name]) for name, column in into.items()]
        return _native.read_tokens(at_hand, files, offsets, self._window, dtype.itemsize, dtype.kind == "i", columns)


def _token_files(paths: Paths, storage: Storage) -> list[File]:
    """A folder also holds the likes of nanoGPT's meta.pkl, and those could not be told from tokens."""
    given = [paths] if isinstance(paths, str | bytes | os.PathLike) else list(paths)
    named = {located(path).rstrip("/") for path in given}
    try:
        found = storage.shards(given)
    except (FileNotFoundError, PermissionError):  # A bucket that may not be listed refuses what it does not have.
        completed = [_with_suffix_if_prefix(located(path), storage) for path in given]
        if completed == list(map(located, given)):
            raise
        found = storage.shards(completed)

    def holds_tokens(file: File) -> bool:
        return file.name.lower().endswith(SUFFIXES) or urls.folder_of(file.path) not in named

    files = list(filter(holds_tokens, found))
    named_folders = named & {urls.folder_of(file.path) for file in found}
    bare_folders = named_folders - {urls.folder_of(file.path) for file in files}
    if bare_folders:
        folder = urls.shown(min(bare_folders))
        raise FileNotFoundError(f"{folder} holds no .bin or .npy files. Name others with a glob.")
    return files


def _with_suffix_if_prefix(path: str, storage: Storage) -> str:
    """Megatron names a dataset by what its `.bin` and its `.idx` have in common."""
    is_bucket_or_host = urls.is_url(path) and path.count("/") == 2
    if is_bucket_or_host or os.path.isdir(path) or storage.optional(path):
        return path
    is_prefix = storage.optional(f"{path}.idx") and storage.optional(f"{path}.bin")
    return f"{path}.bin" if is_prefix else path
