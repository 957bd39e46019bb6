"""`headrace verify`: reads everything, and names each damaged record instead of stopping at the first."""

import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import headrace as hr
import headrace.transforms as T
from headrace import _native
from headrace._blobs import Blobs
from headrace._commands.detection import Found
from headrace._commands.images import image_columns
from headrace._engine.recovery import name_record
from headrace._errors import Origin, RowError
from headrace._machine import available_cpus
from headrace._memory import Array
from headrace._order.request import request_for
from headrace._plan.nodes import Node
from headrace._progress import Progress
from headrace._sources.tfrecord.coded import by_op
from headrace._sources.tfrecord.examples import NOT_AN_EXAMPLE
from headrace._sources.tfrecord.index import HEADER_BYTES, plain_pieces
from headrace._storage.compression import DamagedStream
from headrace._storage.file import File

_CHUNK_ROWS, _CHUNKS_AT_ONCE = 32, 64
_SEARCHED_BYTES = 2**16


class Verification:
    def __init__(self, found: Found) -> None:
        self._found, self.records = found, 0

    def damage(self) -> Iterator[str]:
        for part in self._found.parts():
            part.refuse_tokens()
            yield from self._of_part(part)

    def _of_part(self, found: Found) -> Iterator[str]:
        try:
            whole = _quietly(found.dataset)
        except (ValueError, FileNotFoundError) as error:
            # One shard that cannot be indexed must not hide the damage in the others.
            shards = [] if found.format == "idx" else found.files
            lines = [line for file in shards for line in self._of_shard(found, file)]
            is_lost_shard, is_raw = isinstance(error, FileNotFoundError), NOT_AN_EXAMPLE in str(error)
            if is_lost_shard or not (lines or is_raw):
                yield _one_line(error)
            yield from lines
        else:
            yield from self._of_dataset(lambda: whole, found.format)

    def _of_shard(self, found: Found, file: File) -> Iterator[str]:
        alone = found.of_files([file])._replace(format="tfrecord" if found.split else found.format)
        if alone.format == "tfrecord":
            framing = _Framing(file)
            lines = list(framing.damage())
            if framing.is_broken:
                self.records += framing.records
                return iter(lines)
            try:
                alone.dataset()
            except ValueError:  # They are not Examples, so their checksums are all there is to verify.
                self.records += framing.records
                return iter(lines)
        return self._of_dataset(alone.dataset, alone.format)

    def _of_dataset(self, open_dataset: Callable[..., hr.Dataset], format: str) -> Iterator[str]:
        try:
            dataset = _quietly(open_dataset)
            for name in image_columns(dataset, format):
                dataset = dataset.map(_Decodes(name))
            root, length = dataset._plan.root, len(dataset)
            with ThreadPoolExecutor(available_cpus()) as pool, Progress("Verifying", length) as progress:
                for start in range(0, length, _CHUNK_ROWS * _CHUNKS_AT_ONCE):
                    positions = np.arange(start, min(start + _CHUNK_ROWS * _CHUNKS_AT_ONCE, length))
                    root.foresee(request_for(positions), False)
                    chunks = np.split(positions, range(_CHUNK_ROWS, len(positions), _CHUNK_ROWS))
                    for chunk, lines in zip(chunks, pool.map(lambda rows: _failures(root, rows), chunks), strict=True):
                        self.records += len(chunk)
                        progress.advance(len(chunk))
                        yield from lines
        except ValueError as error:
            yield _one_line(error)


def _quietly(open_dataset: Callable[..., hr.Dataset]) -> hr.Dataset:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*`headrace verify` lists")
        return open_dataset()


class _Decodes:
    """Passes a sample on if its image decodes. Samples of a tar may lack the column."""

    def __init__(self, name: str) -> None:
        self._name, self._op = name, T.DecodeImage(verify=True)

    def __call__(self, sample: dict[str, object]) -> dict[str, object]:
        value = sample.get(self._name, [])
        for image in value if isinstance(value, list) else [value]:
            try:
                by_op(self._op, request_for(np.arange(1)), [image])
            except RowError as error:
                raise ValueError(f"in {self._name!r}, {error.cause}") from None
        return sample


def _failures(root: Node, positions: Array) -> list[str]:
    try:
        root.fetch(request := request_for(positions)) if len(positions) else None
    except RowError as error:
        before, after = positions[: error.row], positions[error.row + 1 :]
        return [*_failures(root, before), _one_line(name_record(root, request, error)), *_failures(root, after)]
    return []


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split())


class _Framing:
    """Checks a TFRecord file's checksums. After a damaged length it searches on for the next whole header."""

    def __init__(self, file: File) -> None:
        self._file, self._pending = file, bytearray()
        self.records = self._offset = 0
        self.is_broken = self._is_lost = False

    def damage(self) -> Iterator[str]:
        try:
            for piece in plain_pieces(self._file):
                self._pending += piece
                yield from self._follow()
            if self._pending and not self._is_lost:
                yield self._broken("the file ends inside this record, so it is truncated")
        except DamagedStream as error:
            yield self._broken(str(error))

    def _follow(self) -> Iterator[str]:
        while len(self._pending) >= HEADER_BYTES:
            data = np.frombuffer(bytes(self._pending[:_SEARCHED_BYTES] if self._is_lost else self._pending), np.uint8)
            if self._is_lost:
                starts = np.arange(len(data) - HEADER_BYTES + 1)
                stored = np.lib.stride_tricks.sliding_window_view(data[8:], 4).copy().view("<u4")[:, 0]
                headers = np.flatnonzero(_native.checksums((data, starts, np.full(len(starts), 8))) == stored)
                self._is_lost = not len(headers)
                self._drop(len(starts) if self._is_lost else int(headers[0]))
                continue
            ends, _, fault = _native.scan_buffer(data, 0)
            frames = Blobs.end_to_end(data, np.diff(ends, prepend=0))
            for row in range(len(frames)):
                try:
                    _native.unframe(frames[row : row + 1].arrays, True)
                except RowError as error:
                    yield self._line(str(error.cause))
                self.records, self._offset = self.records + 1, self._offset + int(frames.lengths[row])
            del self._pending[: ends[-1] if len(ends) else 0]
            if not fault:
                return
            yield self._broken(fault)
            self._is_lost = True
            self._drop(1)

    def _drop(self, count: int) -> None:
        del self._pending[:count]
        self._offset += count

    def _broken(self, cause: str) -> str:
        line, self.is_broken = self._line(cause), True
        self.records += 1
        return line

    def _line(self, cause: str) -> str:
        return f"{Origin('', self.records, str(self._file), self._offset)}: {cause}"
