"""Replays Deep Lake 4's log. Rows are added in blocks, and a row's id is its block's id and its number there."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from headrace._core.memory import Array
from headrace._core.ragged import offsets_from
from headrace._sources.deeplake.folder import Folder
from headrace._sources.deeplake.layout import (
    MAX_ROWS,
    NO_SAMPLE,
    Chunk,
    Framing,
    Kind,
    Layout,
    RowRuns,
    SampleType,
    SizeRuns,
    StoredColumn,
    Unsupported,
)
from headrace._sources.deeplake.log import Log, unknown_action
from headrace._sources.deeplake.types4 import class_names_in, compression_named, sample_type_of

_HARMLESS = {"commit", "createIndex", "dropIndex", "addInvertedBlock", "addCredsKey", "foldWal"}
_FRAMINGS = {"1": Framing.TABLES, "2": Framing.ARRAY, "3": Framing.SEQUENCE_TABLES, "v": Framing.NOTHING}
# A further key could change where the data lies, so it is refused.
_KNOWN_FILE_KEYS = {"p", "c", "b", "st", "hs", "h", "s", "sh", "f", "f2", "n", "x", "cs"}


class _Span(NamedTuple):
    """Rows, numbered as if none had been deleted."""

    start: int
    rows: int


class _Write(NamedTuple):
    """The values that one action gave to some rows of a column."""

    spans: list[_Span]
    files: list[tuple[str, int, int]]
    """The name, the rows and the bytes of each."""
    description: Any
    sequences: Any


@dataclass
class _Column:
    name: str
    type: Any
    writes: list[_Write] = field(default_factory=list)
    metadata: dict[str, Any] = field(default_factory=dict)


class _Table:
    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self.columns: dict[int, _Column] = {}
        self._blocks: dict[int, _Span] = {}
        self.rows_ever = 0
        self.deleted: list[_Span] = []

    def apply(self, kind: str, details: Any) -> None:
        if kind == "createColumn":
            self.columns[details["i"]] = _Column(_text(details["n"]), details["t"])
        elif kind == "renameColumn":
            self.columns[details["i"]].name = _text(details["n"])
        elif kind == "dropColumn":
            self.columns.pop(details["i"], None)
        elif kind in ("setColumnMetadata", "setColumnMetadata2"):
            self.columns[details["i"]].metadata.update(details["d"])
        elif kind == "addBlock":
            self._add_block(details)
        elif kind == "updateData":
            self._update(details)
        elif kind == "deleteRows":
            self.deleted += self._spans_of(details["rowIds"])
        elif kind not in _HARMLESS:
            raise unknown_action(self._folder, kind)

    def _add_block(self, details: Any) -> None:
        data = details["d"]
        names = [data.get("x", "") + name for name in data["p"]]
        files = list(zip(names, map(_count, data["n"]), data["b"], strict=True))
        count = sum(rows for _, rows, _ in files)
        if details["b"] not in self._blocks:
            self._blocks[details["b"]] = _Span(self.rows_ever, count)
            self.rows_ever = _count(self.rows_ever + count)
        block = self._blocks[details["b"]]
        if block.rows != count:
            raise ValueError("the columns of a block have different numbers of rows")
        self._note(details, _Write([block], files, data, details.get("si")))

    def _update(self, details: Any) -> None:
        data = details["f"]
        spans = self._spans_of(details["r"])
        if sum(span.rows for span in spans) != _count(data["s"]):
            raise ValueError("an update has more or fewer values than rows")
        self._note(details, _Write(spans, [(data["p"], data["s"], data["b"])], data, details.get("si")))

    def _note(self, details: Any, write: _Write) -> None:
        if details["c"] in self.columns:  # Another branch may have dropped it.
            self.columns[details["c"]].writes.append(write)

    def _spans_of(self, row_ids: Any) -> list[_Span]:
        """Each entry is an id, or an id and the count of those from it on."""
        spans = []
        for entry in row_ids:
            row_id, count = entry if isinstance(entry, list) else (entry, 1)
            block = self._blocks[row_id >> 32]
            number = row_id & 0xFFFFFFFF
            if number + _count(count) > block.rows:
                raise ValueError("it names a row that does not exist")
            spans.append(_Span(block.start + number, count))
        return spans


def _count(value: Any) -> int:
    if type(value) is not int or not 0 <= value <= MAX_ROWS:
        raise ValueError(f"{value!r} is no count of rows up to the limit of {MAX_ROWS:,}")
    return value


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError(f"{value!r} is no name")
    return value


def layout_of(
    folder: Folder, branch: str | None, version: str | None, choose: Callable[[Sequence[str]], Sequence[str]]
) -> Layout:
    """`choose` picks the names of the columns to read."""
    table = _Table(folder)
    for file, (kind, details) in Log(folder).actions(branch, version):
        with folder.parsing(file):
            table.apply(kind, details)
    columns = {column.name: column for column in table.columns.values()}
    if len(columns) < len(table.columns):
        raise ValueError(f"{folder} has two columns of one name, from different branches.")

    layout = Layout({}, {})
    for name in choose(list(columns)):
        try:
            with folder.parsing(f"the log of the column {name!r}"):
                layout.columns[name] = _stored(folder, columns[name], table)
        except Unsupported as error:
            layout.refused[name] = str(error)
    return layout


def _stored(folder: Folder, column: _Column, table: _Table) -> StoredColumn:
    is_sequence = column.type["k"] == "sequence"
    sample_type = sample_type_of(column.type["d"]["type"] if is_sequence else column.type)
    chunks: list[Chunk] = []
    sample_compressions = set()
    sequence_runs: list[tuple[int, int]] = []
    for write in column.writes:
        framing, chunk_compression, sample_compression = _storage_of(write.description, sample_type)
        sample_compressions.add(sample_compression == "lz4")
        counts = [rows for _, rows, _ in write.files]
        if is_sequence != (framing is Framing.SEQUENCE_TABLES) or (framing is Framing.NOTHING and set(counts) != {1}):
            raise Unsupported("is stored in a layout that is not supported")
        if is_sequence:
            runs, counts = _sequences_of(write.sequences, counts)
            sequence_runs += runs
        for (name, _, size), count in zip(write.files, counts, strict=True):
            file = folder.file(name)
            if file.size != size:
                raise OSError(f"{file} has {file.size:,} bytes, and the log says {size}. It was not copied whole.")
            chunks.append(Chunk(file, count, framing, chunk_compression))
    if len(sample_compressions) > 1:
        raise Unsupported("has samples that are compressed in different ways")

    rows, length = _row_runs([span for write in column.writes for span in write.spans], table)
    names = column.metadata.get("class_names")
    return StoredColumn(
        sample_type,
        chunks,
        length,
        has_lz4_samples=True in sample_compressions,
        rows=rows,
        sequences=_joined_runs(sequence_runs) if is_sequence else None,
        class_names=class_names_in(names) if names and sample_type.is_class_label else None,
    )


def _storage_of(description: Any, sample_type: SampleType) -> tuple[Framing, str | None, str | None]:
    """The framing of some files, the compression of their chunks, and that of their samples."""
    if unknown := description.keys() - _KNOWN_FILE_KEYS:
        raise Unsupported(f"has files that the log describes with the unknown key {min(unknown)!r}")
    if any(description["c"]):
        raise Unsupported("has files that lie in another data set")
    format = description["f2"] if "f2" in description else description["f"]
    if format["t"] not in _FRAMINGS:
        raise Unsupported(f"has chunks of the unknown format {format['t']!r}")
    framing, details = _FRAMINGS[format["t"]], format["d"]
    chunk_compression = compression_named(details.get("c"))
    sample_compression = compression_named(details.get("s"))
    if chunk_compression not in (None, "lz4"):
        raise Unsupported(f"has chunks that are compressed as {chunk_compression}")

    is_encoded = framing is Framing.NOTHING or sample_compression not in (None, "lz4")
    if is_encoded != (sample_type.kind is Kind.ENCODED):
        raise Unsupported(f"has samples whose compression, {sample_compression}, does not fit its type")
    if sample_type.kind is Kind.NUMBERS and details["t"]["t"]["d"] != sample_type.dtype.name:
        raise Unsupported(f"has chunks of {details['t']['t']['d']}, though its type is {sample_type.dtype}")
    return framing, chunk_compression, sample_compression


def _sequences_of(table: Any, rows_of_files: list[int]) -> tuple[list[tuple[int, int]], list[int]]:
    """Runs of sequences as their length and their count, and the number of items in each file."""
    sizes, _, lasts = SizeRuns.of(np.array([list(map(_count, run)) for run in table], np.int64))
    runs = list(zip(sizes.tolist(), np.diff(lasts, prepend=-1).tolist(), strict=True))
    # One more sequence marks the end of the last file.
    joined = _joined_runs([*runs, (0, 1)])
    if joined.members != sum(rows_of_files) + 1:
        raise ValueError("it has more or fewer sequences than rows")
    first_items, _ = joined.spans_of(offsets_from(rows_of_files))
    return runs, np.diff(first_items).tolist()


def _joined_runs(runs: list[tuple[int, int]]) -> SizeRuns:
    _count(sum(size * count for size, count in runs))
    sizes, counts = np.array(runs, np.int64).reshape(-1, 2).T
    return SizeRuns(sizes, offsets_from(sizes * counts)[:-1], counts.cumsum() - 1)


def _row_runs(written: list[_Span], table: _Table) -> tuple[RowRuns | None, int]:
    """Where each row's latest value is, and the number of rows. The spans' values are stored in this order."""
    spans = np.array([*written, *table.deleted], np.int64).reshape(-1, 2)
    starts, ends = spans[:, 0], spans.sum(axis=1)
    # Between two neighbouring cuts, all rows have had the same fate.
    cuts = np.unique(np.concatenate([starts, ends, [0, table.rows_ever]]))
    pieces = list(zip(cuts.searchsorted(starts).tolist(), cuts.searchsorted(ends).tolist(), strict=True))

    first_samples = np.full(len(cuts) - 1, NO_SAMPLE)
    stored = 0
    for span, (first, end) in zip(written, pieces, strict=False):
        first_samples[first:end] = stored + cuts[first:end] - span.start
        stored += span.rows
    are_kept = np.ones(len(cuts) - 1, bool)
    for first, end in pieces[len(written) :]:
        are_kept[first:end] = False

    first_rows: Array = offsets_from(np.diff(cuts)[are_kept])
    runs = RowRuns(first_rows[:-1], first_samples[are_kept])
    is_identity = np.array_equal(runs.first_rows, runs.first_samples)
    return None if is_identity else runs, int(first_rows[-1])
