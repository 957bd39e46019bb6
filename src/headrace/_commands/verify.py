"""`headrace verify`: reads everything, and names each damaged record instead of stopping at the first."""

import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import headrace as hr
import headrace.transforms as T
from headrace._commands.detection import Found
from headrace._commands.images import image_columns
from headrace._engine.recovery import name_record
from headrace._errors import RowError
from headrace._machine import available_cpus
from headrace._memory import Array
from headrace._order.request import request_for
from headrace._plan.nodes import Node
from headrace._progress import Progress
from headrace._sources.tfrecord.coded import by_op
from headrace._sources.tfrecord.examples import NOT_AN_EXAMPLE
from headrace._sources.tfrecord.framing import FramingCheck
from headrace._storage.file import File

_CHUNK_ROWS, _CHUNKS_AT_ONCE = 32, 64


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
            framing = FramingCheck(file)
            lines = list(framing.damage())
            if framing.is_broken or not _opens(alone):  # Then the checksums are all there is to verify.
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


def _opens(found: Found) -> bool:
    try:
        found.dataset()
    except ValueError:
        return False
    return True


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
    if not len(positions):
        return []
    try:
        root.fetch(request := request_for(positions))
    except RowError as error:
        before, after = positions[: error.row], positions[error.row + 1 :]
        return [*_failures(root, before), _one_line(name_record(root, request, error)), *_failures(root, after)]
    return []


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split())
