"""`headrace verify`: reads everything, and names each damaged record instead of stopping at the first."""

import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import typer

import headrace as hr
import headrace.transforms as T
from headrace._api.dataset import plan_of
from headrace._api.formats.format import Format, Keywords
from headrace._api.formats.found import Found
from headrace._cli.commands.arrays import decode_all_arrays
from headrace._cli.commands.images import image_columns
from headrace._cli.commands.media import decode_whole, is_named_as_media, media_columns
from headrace._cli.commands.refused import without_refused_columns
from headrace._cli.wording import counted
from headrace._core.errors import RowError
from headrace._core.machine import available_cpus
from headrace._core.memory import Array
from headrace._core.progress import Progress
from headrace._engine.recovery import name_record
from headrace._ops.media import MediaError
from headrace._order.request import request_for
from headrace._plan.nodes import Node
from headrace._sources.file_kinds import ARRAY_SUFFIXES
from headrace._sources.source import NullValue
from headrace._sources.tfrecord.coded import by_op

_CHUNK_ROWS, _CHUNKS_AT_ONCE = 32, 64


class Verification:
    def __init__(self, found: Found) -> None:
        self._found = found
        self.records = 0
        self._missing_packages: set[str] = set()

    def damage(self) -> Iterator[str]:
        for part in self._found.parts():
            part.raise_if_refused()
            yield from self._of_part(part)
        for cause in sorted(self._missing_packages):
            typer.echo(f"Some files were read but not decoded. {cause}", err=True)

    def _of_part(self, found: Found) -> Iterator[str]:
        try:
            whole = _quietly(found.dataset)
        except (ValueError, FileNotFoundError) as error:
            # Without a check of the framing, only reading the records as bytes verifies them.
            if not found.format.of_files.framing and (raw := _raw_keywords(error, found.format)):
                yield from self._of_part(found.with_reader_options({**found.reader_options, **raw}))
                return
            # One shard that cannot be indexed must not hide the damage in the others.
            shards = found.files if found.format.of_files.is_sharded else []
            lines = [line for file in shards for line in self._of_shard(found.of_files([file]))]
            is_lost_shard = isinstance(error, FileNotFoundError)
            if is_lost_shard or not (lines or _raw_keywords(error, found.format.of_files)):
                yield _one_line(error)
            yield from lines
        else:
            yield from self._of_dataset(lambda: whole, found.format)
            if found.format.file_damage:
                yield from found.format.file_damage(found)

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
            for fault in self._faults_in(without_refused_columns(_quietly(open_dataset)), format):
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
        checker = _Checker(dataset, format, self._missing_packages)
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


def _raw_keywords(error: Exception, format: Format) -> Keywords | None:
    """None unless the error is about records that cannot be parsed, which is no damage."""
    return format.raw_keywords(error) if isinstance(error, ValueError) and format.raw_keywords else None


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
    """Raises unless a sample's image decodes. Samples of a tar may lack the column."""

    def __init__(self, name: str) -> None:
        self._name, self._op = name, T.DecodeImage(verify=True)

    def __call__(self, sample: dict[str, object]) -> None:
        value = sample.get(self._name, [])
        for image in value if isinstance(value, list | np.ndarray) else [value]:
            try:
                by_op(self._op, request_for(np.arange(1)), [image])
            except RowError as error:
                raise ValueError(f"in {self._name!r}, {error.cause}") from None


class _DecodesMedia:
    """Raises unless a sample's sounds and videos decode. In a folder, each file's name says whether it is one."""

    def __init__(self, columns: list[str], is_folder: bool, missing_packages: set[str]) -> None:
        self._columns = columns
        self._is_folder = is_folder
        self._missing_packages = missing_packages

    def __call__(self, sample: dict[str, Any]) -> None:
        for column in self._columns:
            name = sample["path"] if self._is_folder else column
            if sample.get(column) is None or (self._is_folder and not is_named_as_media(name)):
                continue
            try:
                decode_whole(sample[column], name)
            except MediaError as error:
                raise ValueError(f"in {column!r}, {error}") from None
            except ImportError as error:  # That is no damage, and the checksums can be verified all the same.
                self._missing_packages.add(str(error))


def _require_sound_arrays(sample: dict[str, Any]) -> None:
    """Raises if a sample of a folder is a NumPy file that does not decode."""
    if sample["path"].lower().endswith(ARRAY_SUFFIXES):
        try:
            decode_all_arrays(sample["file"])
        except RowError as error:
            raise ValueError(error.cause) from None


class _Fault(NamedTuple):
    text: str
    """The line to print, or the column of a null."""
    is_null: bool = False


class _Checker:
    def __init__(self, dataset: hr.Dataset, format: Format, missing_packages: set[str]) -> None:
        self._dataset = dataset
        self._checks: list[Callable[[dict[str, Any]], None]] = list(map(_Decodes, image_columns(dataset, format)))
        if format.records_are_files and not format.images_are_files:
            self._checks += [_DecodesMedia(["file"], True, missing_packages), _require_sound_arrays]
        elif not format.records_are_files and (media := media_columns(dataset)):
            self._checks.append(_DecodesMedia(media, False, missing_packages))
        self._roots: dict[tuple[str, ...], Node] = {}

    def _checked(self, sample: dict[str, Any]) -> dict[str, bool]:
        """It passes no column on, since a `map` must not pass on a null among numbers."""
        for check in self._checks:
            check(sample)
        return {"is_sound": True}

    def root(self, without: tuple[str, ...] = ()) -> Node:
        """It reads all other columns, and decodes their images, sounds and videos."""
        if without not in self._roots:
            dataset = self._dataset
            if without:
                dataset = dataset.select_columns([name for name in dataset.schema if name not in without])
            if self._checks:
                dataset = dataset.map(self._checked, concurrent=True)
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
