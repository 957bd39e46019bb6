"""`headrace verify`: reads everything, and names each damaged record instead of stopping at the first."""

import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import typer

import headrace as hr
import headrace.transforms as T
from headrace._api.dataset import plan_of
from headrace._api.formats.format import Format
from headrace._api.formats.found import Found
from headrace._cli.commands.images import image_columns
from headrace._cli.wording import counted
from headrace._core.errors import RowError
from headrace._core.machine import available_cpus
from headrace._core.memory import Array
from headrace._core.progress import Progress
from headrace._engine.recovery import name_record
from headrace._order.request import request_for
from headrace._plan.nodes import Node
from headrace._sources.source import NullValue
from headrace._sources.tfrecord.coded import by_op

_CHUNK_ROWS, _CHUNKS_AT_ONCE = 32, 64


class Verification:
    def __init__(self, found: Found) -> None:
        self._found = found
        self.records = 0

    def damage(self) -> Iterator[str]:
        for part in self._found.parts():
            part.raise_if_refused()
            yield from self._of_part(part)

    def _of_part(self, found: Found) -> Iterator[str]:
        try:
            whole = _quietly(found.dataset)
        except (ValueError, FileNotFoundError) as error:
            # One shard that cannot be indexed must not hide the damage in the others.
            shards = found.files if found.format.of_files.is_sharded else []
            lines = [line for file in shards for line in self._of_shard(found.of_files([file]))]
            is_lost_shard = isinstance(error, FileNotFoundError)
            if is_lost_shard or not (lines or _is_about_raw_records(error, found.format.of_files)):
                yield _one_line(error)
            yield from lines
        else:
            yield from self._of_dataset(lambda: whole, found.format)

    def _of_shard(self, shard: Found) -> Iterator[str]:
        if shard.format.framing:
            framing = shard.format.framing(shard.files[0])
            lines = list(framing.damage())
            if framing.is_broken or not _opens(shard):  # Then the checksums are all there is to verify.
                self.records += framing.records
                return iter(lines)
        return self._of_dataset(shard.dataset, shard.format)

    def _of_dataset(self, open_dataset: Callable[..., hr.Dataset], format: Format) -> Iterator[str]:
        nulls = Counter[str]()
        try:
            for fault in self._faults_in(_quietly(open_dataset), format):
                if fault.is_null:
                    nulls[fault.text] += 1
                else:
                    yield fault.text
        except ValueError as error:
            yield _one_line(error)
        for column, count in nulls.items():
            note = f"The column {column!r} is null in {counted(count, 'record')}, which is no damage."
            typer.echo(f"{note} But to read those, leave the column out or pass on_error.", err=True)

    def _faults_in(self, dataset: hr.Dataset, format: Format) -> Iterator["_Fault"]:
        checker = _Checker(dataset, format)
        length = len(dataset)
        rows_at_once = _CHUNK_ROWS * _CHUNKS_AT_ONCE
        with ThreadPoolExecutor(available_cpus()) as pool, Progress("Verifying", length) as progress:
            for start in range(0, length, rows_at_once):
                positions = np.arange(start, min(start + rows_at_once, length))
                checker.root().start_downloads(request_for(positions), False)
                chunks = np.split(positions, range(_CHUNK_ROWS, len(positions), _CHUNK_ROWS))
                for chunk, faults in zip(chunks, pool.map(checker.faults, chunks), strict=True):
                    self.records += len(chunk)
                    progress.advance(len(chunk))
                    yield from faults


def _is_about_raw_records(error: Exception, format: Format) -> bool:
    """Records that are sound but cannot be parsed are no damage."""
    return bool(isinstance(error, ValueError) and format.raw_keywords and format.raw_keywords(error))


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


class _Fault(NamedTuple):
    text: str
    """The line to print, or the column of a null."""
    is_null: bool = False


class _Checker:
    def __init__(self, dataset: hr.Dataset, format: Format) -> None:
        self._dataset, self._images = dataset, image_columns(dataset, format)
        self._roots: dict[tuple[str, ...], Node] = {}

    def root(self, without: tuple[str, ...] = ()) -> Node:
        """It reads all other columns, and decodes their images."""
        if without not in self._roots:
            dataset = self._dataset
            if without:
                dataset = dataset.select_columns([name for name in dataset.schema if name not in without])
            for name in self._images:
                dataset = dataset.map(_Decodes(name), concurrent=True)
            self._roots[without] = plan_of(dataset).root
        return self._roots[without]

    def faults(self, positions: Array, without: tuple[str, ...] = ()) -> list[_Fault]:
        if not len(positions) or (without and len(without) == len(self._dataset.schema)):
            return []
        root, request = self.root(without), request_for(positions)
        try:
            root.fetch(request)
        except RowError as error:
            before, row, after = np.split(positions, [error.row, error.row + 1])
            if isinstance(error, NullValue) and error.column:  # It must not hide damage in the other columns.
                found = [_Fault(error.column, is_null=True), *self.faults(row, (*without, error.column))]
            else:
                found = [_Fault(_one_line(name_record(root, request, error)))]
            return [*self.faults(before, without), *found, *self.faults(after, without)]
        return []


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split())
