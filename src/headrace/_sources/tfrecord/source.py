"""TFRecord files as one indexed source, or as a stream."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, Literal, TypeAlias

import numpy as np

from headrace import _native
from headrace._core.blobs import Blobs
from headrace._core.columns import Columns
from headrace._core.errors import Origin, RowError
from headrace._core.memory import Array
from headrace._core.schema import UNKNOWN, Feature, Schema, as_schema
from headrace._ops.stored_roles import StoredRoles
from headrace._order.request import Request, request_for
from headrace._sources import sidecar
from headrace._sources.indexing import Indexes, find_shards, sidecar_in, unusable
from headrace._sources.misspelling import complaint_about_spelling, may_be_absent
from headrace._sources.one_call import OneCallReader
from headrace._sources.shard_stream import ShardStream, as_samples
from headrace._sources.sharded import Ranges, ShardedSource
from headrace._sources.tfrecord.coded import CodedParser, from_sidecar, plain
from headrace._sources.tfrecord.examples import NOT_AN_EXAMPLE
from headrace._sources.tfrecord.index import Scanner, TFRecordIndexer, plain_pieces
from headrace._sources.tfrecord.inference import infer_schema
from headrace._sources.tfrecord.one_call import ExamplesInOneCall
from headrace._sources.tfrecord.records import Records
from headrace._storage import urls
from headrace._storage.compression import DamagedStream
from headrace._storage.file import File, in_short
from headrace._storage.finding import Storage
from headrace._storage.names import NEW_SHARDS
from headrace._storage.paths import Paths

Features: TypeAlias = Schema | Literal["raw"] | None

_RAW = {"record": Feature(bytes)}


class RecordSource(ShardedSource):
    def __init__(self, name: str, records: Records, parser: CodedParser | None) -> None:
        super().__init__(name, records, records.files)
        self._records, self._parser = records, parser
        self.schema = parser.schema if parser else _RAW

    def _offset_of(self, record: int) -> int | None:
        return self._records.offset_in_shard(record)

    def _changeable_shards(self) -> Sequence[File]:
        """The fingerprint covers every record, if it was taken from these very files."""
        return () if self._records.is_vouched_for else self.shards

    def _ranges(self, ids: Array, columns: Sequence[str]) -> Ranges:
        return self._records.indexed_ranges(ids)

    def start_downloads(self, request: Request, columns: Sequence[str], fits: bool) -> None:
        if fits:  # Otherwise whole shards could evict each other before they are scanned.
            self._records.download_unindexed_shards(request)
        super().start_downloads(request, columns, fits)

    def fetch(self, request: Request, columns: Sequence[str]) -> Columns:
        payloads = self._records.payloads(request)
        return self._parser.parse(payloads, columns, request) if self._parser else {"record": payloads}


class TFRecordSource(RecordSource):
    def __init__(self, paths: Paths, features: Features, verify: bool, storage: Storage) -> None:
        files, written = _shards(paths, storage)
        name = f"read_tfrecord({in_short(files)})"
        records = Records(files, Indexes(files, storage, TFRecordIndexer()).completed(), verify)
        parser = given_parser(features, written)
        if parser is None and features is None:
            parser = inferred_parser(records.surveyed(name) if records.length else None, files)
        elif parser and features is not None and records.length and may_be_absent(parser.schema):
            # A survey may take many requests, so the first record has to raise the doubt.
            doubt = misspelling(parser, records.intact(np.arange(1), name))
            if complaint := doubt and misspelling(parser, records.surveyed(name)):
                raise ValueError(complaint)
        super().__init__(name, records, parser)
        self.classes = written["classes"] if written else None
        self.stored_roles = _roles_in(written)

    @cached_property
    def fingerprint(self) -> str:  # type: ignore[override]
        return self._records.fingerprint

    def one_call_reader(self, columns: Sequence[str]) -> OneCallReader | None:
        return ExamplesInOneCall.of(self._records, self._parser, columns) if self._parser else None


class TFRecordStream(ShardStream):
    def __init__(self, paths: Paths, features: Features, verify: bool, storage: Storage) -> None:
        files, written = _shards(paths, storage)
        super().__init__(files, f"read_tfrecord({in_short(files)}, stream=True)")
        self._parser, self._verify = given_parser(features, written), verify
        self.stored_roles = _roles_in(written)
        if self._parser is None and features is None:
            self._parser = inferred_parser(self._first_payloads(), files)
        elif self._parser and features is not None and may_be_absent(self._parser.schema):
            first = self._first_payloads()
            if first is not None and (complaint := misspelling(self._parser, first)):
                raise ValueError(complaint)

    def _first_payloads(self) -> Blobs | None:
        return next((payloads for file in self._files for payloads, _ in self._payloads(file)), None)

    def _payloads(self, file: File) -> Iterator[tuple[Blobs, list[Origin]]]:
        scanner = Scanner(file)
        try:
            for piece in plain_pieces(file):
                record, offset = scanner.records, scanner.offset
                if len(frames := scanner.feed(piece)):
                    starts = enumerate((frames.starts + offset).tolist(), record)
                    origins = [Origin(str(self), number, str(file), start) for number, start in starts]
                    try:
                        yield Blobs(frames.buffer, *_native.unframe(frames.arrays, self._verify)), origins
                    except RowError as error:
                        raise error.naming([origins[error.row]]) from None
        except DamagedStream as error:
            raise scanner.error(str(error)) from None
        scanner.finish()

    def holds_objects(self, name: str) -> bool:
        return bool(self._parser and self._parser.schema.get(name, UNKNOWN).dtype == "object")

    def samples_of(self, file: File) -> Iterator[dict[str, Any]]:
        for payloads, origins in self._payloads(file):
            if self._parser is None:
                yield from ({"record": payload} for payload in payloads)
                continue
            try:
                columns = self._parser.parse(payloads, list(self._parser.schema), request_for(np.arange(len(payloads))))
            except RowError as error:
                raise error.naming([origins[error.row]]) from None
            yield from as_samples(columns, self._parser.schema, len(payloads))


def _shards(paths: Paths, storage: Storage) -> tuple[list[File], Mapping[str, Any] | None]:
    """The files, and what `write_tfrecord` noted about them, if it wrote them all."""
    files, folder = find_shards(paths, storage)
    if folder and storage.split is None and _is_meta_dataset(folder, files, storage):
        raise ValueError(
            f"{urls.shown(folder)} holds the classes of all splits of Meta-Dataset. Choose one with "
            f"read_meta_dataset(folder, 'train'), or pass split='all' to read them together."
        )
    by_folder: dict[str, list[File]] = {} if files else {folder or "": []}
    for file in files:
        by_folder.setdefault(urls.folder_of(file.path), []).append(file)
    noted = [_noted(place, names, storage) for place, names in by_folder.items()]
    if any(note != noted[0] for note in noted) and all(noted):
        raise ValueError(
            "These folders were written with different columns, classes or roles. Read each, and use hr.concat."
        )
    return files, noted[0] if all(noted) else None


def _is_meta_dataset(folder: str, files: list[File], storage: Storage) -> bool:
    is_folder = bool(files) and urls.folder_of(files[0].path) == folder
    return is_folder and storage.optional(urls.inside(folder, "dataset_spec.json")) is not None


def _noted(folder: str, files: list[File], storage: Storage) -> Mapping[str, Any] | None:
    if not (found := sidecar_in(folder, storage)) or not (dataset := found[1].dataset):
        return None
    if dataset.get("unfinished"):
        if storage.optional(urls.inside(folder, f"{NEW_SHARDS}/{sidecar.NAME}")):
            raise ValueError(f"The shards of {urls.shown(folder)} are being replaced. Name the folder, not its files.")
        raise ValueError(f"The writing of {urls.shown(folder)} was interrupted, or is under way. Run it again.")
    listed, names = found[1].shards, {file.name for file in files}
    if not _is_sound(dataset) or not all("ends" in listed[name].index.arrays for name in names & listed.keys()):
        raise unusable(found[0], "is damaged")
    for file in files:
        # A scan would not notice a cut between two records.
        if (
            (entry := listed.get(file.name))
            and file.size < entry.size
            and (not file.size or file.size in entry.index.arrays["ends"])
        ):
            raise ValueError(
                f"{file} has only {file.size:,} of its {entry.size:,} bytes. If that is meant, run `headrace index`."
            )
    if (others := sorted(names - listed.keys())) and names & listed.keys():
        raise ValueError(
            f"{urls.shown(folder)} was written without {others[0]}. Read that file apart, or run `headrace index`."
        )
    return None if others else dataset


def _is_sound(written: Mapping[str, Any]) -> bool:
    try:
        CodedParser({name: from_sidecar(name, column) for name, column in written["columns"].items()})
        _roles_in(written)
        return isinstance(written["classes"], list | None)
    except (AttributeError, LookupError, SyntaxError, TypeError, ValueError):
        return False


def _roles_in(written: Mapping[str, Any] | None) -> StoredRoles | None:
    return StoredRoles.parsed(written["roles"]) if written and "roles" in written else None


def given_parser(features: Features, written: Mapping[str, Any] | None) -> CodedParser | None:
    """A declared feature that is what the sidecar says is decoded as the sidecar says."""
    if (isinstance(features, str) and features == "raw") or (features is None and not written):
        return None
    noted = {name: from_sidecar(name, column) for name, column in written["columns"].items()} if written else {}
    if features is None:
        return CodedParser(noted)
    declared = as_schema(features, 'features, unless "raw",').items()
    columns = {}
    for name, feature in declared:
        is_as_noted = name in noted and noted[name].feature == feature
        columns[name] = noted[name] if is_as_noted else plain(name, feature)
    return CodedParser(columns)


def misspelling(parser: CodedParser, payloads: Blobs) -> str | None:
    return complaint_about_spelling(parser.schema, infer_schema(payloads))


def inferred_parser(payloads: Blobs | None, files: Sequence[File]) -> CodedParser:
    schema = {} if payloads is None else infer_schema(payloads)
    if payloads is not None and not schema:
        raise ValueError(f"Found no features in {', '.join(map(str, files[:3]))}. {NOT_AN_EXAMPLE}")
    return CodedParser({name: plain(name, feature) for name, feature in schema.items()}, inferred=True)
