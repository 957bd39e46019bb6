"""A folder that TensorFlow Datasets prepared. Its metadata gives the counts, so nothing is scanned beforehand."""

import json
import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

from headrace._core.blobs import Blobs
from headrace._core.extras import needing_extra
from headrace._core.schema import Feature
from headrace._sources.array_record.source import RECORD, ArrayRecordSource
from headrace._sources.indexing import Indexes, companions
from headrace._sources.sampling import digest
from headrace._sources.text import text_of
from headrace._sources.tfrecord.coded import CodedParser, plain
from headrace._sources.tfrecord.index import TFRecordIndexer
from headrace._sources.tfrecord.inference import infer_schema
from headrace._sources.tfrecord.parsed import ParsedExamples, StoredExamples
from headrace._sources.tfrecord.records import Records
from headrace._sources.tfrecord.source import RecordSource
from headrace._sources.tfrecord.tfds_features import Described, describe
from headrace._storage import urls
from headrace._storage.file import File
from headrace._storage.finding import Storage, located
from headrace._storage.paths import PathLike
from headrace._storage.pointers import refuse_pointer
from headrace._storage.sequential import content_of
from headrace._storage.wildcards import matches

INFO = "dataset_info.json"
_FILE_FORMATS = ("tfrecord", "array_record", "parquet")
"""If a folder holds its records in several of them, the first counts."""
_PARQUET_COLUMN = "data"
_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"
_BOUND = r"\s*(-?[\d_]+(?:\.\d+)?)?(%|shard)?\s*"
_PART = re.compile(rf"\s*([\w-]+)\s*(?:\[{_BOUND}(:){_BOUND}\]|\[\s*(-?\d+)shard\s*\])?\s*")


class Part(NamedTuple):
    source: "SplitSource"
    start: int
    stop: int


class TfdsFolder:
    def __init__(self, folder: PathLike, storage: Storage) -> None:
        self.storage = storage
        info_file = self._find_info(located(folder).rstrip("/"))
        self.path = urls.folder_of(info_file.path)
        self.info = _json_in(info_file)
        if not _is_of_tfds(self.info):
            raise FileNotFoundError(
                f"{info_file} is not that of TensorFlow Datasets. For its shards, use read_tfrecord."
            )
        self.file_format = _file_format(self.info, info_file)
        # As in protobuf's JSON, a null stands for the default.
        self.splits = {
            split["name"]: {key: value for key, value in split.items() if value is not None}
            for split in self.info.get("splits") or ()
        }
        features = storage.optional(urls.inside(self.path, "features.json"))
        self.described = _described_in(features) if features else Described({}, [""], [])

    def _find_info(self, folder: str) -> File:
        """In the folder of a version, or in the latest version below the folder of a data set."""
        self.storage.expect(urls.inside(folder, name) for name in (INFO, "features.json"))
        if found := self.storage.optional(urls.inside(folder, INFO)):
            return found
        for depth in () if urls.is_http(folder) else (1, 2):
            try:
                found_below = matches(self.storage.tree(folder), [*["*"] * (depth - 1), "[0-9]*[0-9]", INFO])
                below = self.storage.files([urls.inside(folder, path) for path, _ in found_below])
            except (FileNotFoundError, NotADirectoryError):
                break
            if not below:
                continue
            if len(configs := {urls.folder_of(urls.folder_of(file.path)) for file in below}) > 1:
                raise ValueError(f"{folder} holds several data sets or configs. Name one of {sorted(configs)}.")
            return max(below, key=lambda file: [*map(int, re.findall(r"\d+", file.path.split("/")[-2]))])
        try:
            return self.storage.file(urls.inside(folder, INFO))
        except FileNotFoundError as error:
            raise FileNotFoundError(
                f"{str(error).rstrip('.')}. read_tfds downloads nothing: pass the folder that TensorFlow Datasets "
                "has prepared, such as ~/tensorflow_datasets/mnist."
            ) from error

    def classes(self) -> list[str] | None:
        labels = self.described.labels
        if "label" not in labels and len(labels) != 1:
            return None
        name = "label" if "label" in labels else labels[0]
        file = self.storage.optional(urls.inside(self.path, f"{name}.labels.txt"))
        if not file:
            return None
        lines = re.split("[\r\n]", text_of(file))
        return [line.strip() for line in lines if line.strip()] or None

    def parts(self, split: str, verify: bool) -> list[Part]:
        if not isinstance(split, str):
            raise TypeError(f"split must be text such as 'train' or 'train[:10%]'; got {split!r}.")
        texts = list(self.splits) if split.strip() == "all" else split.split("+")
        sources: dict[str, SplitSource] = {}
        parts = []
        for text in texts:
            if not (match := _PART.fullmatch(text)) or match[1] not in self.splits:
                raise ValueError(f"{text!r} is not one of the splits {list(self.splits)}, or a part like train[:10%].")
            name = match[1]
            if name not in sources:
                sources[name] = self._source(name, verify)
            parts.append(Part(sources[name], *_bounds(match, sources[name].counts)))
        return parts

    def _source(self, split: str, verify: bool) -> "SplitSource":
        if self.file_format == "tfrecord":
            return TfdsSource(self, split, verify)
        return WrappedTfdsSource(self, split)

    def name_of(self, split: str) -> str:
        return f"read_tfds({self.info['name']}, {split})"

    def counts_of(self, split: str) -> list[int]:
        """The records of each shard. Old metadata lacks them."""
        return [int(count) for count in self.splits[split].get("shardLengths", ())]

    def fingerprint_of(self, split: str, files: Sequence[File]) -> str:
        sizes = [f"{file.size}" for file in files]
        return digest([self.name_of(split), self.info.get("version", ""), *sizes])

    def parser(self, length: int, survey: Callable[[], Blobs]) -> CodedParser:
        """Features of a kind that is not known here are read as they are stored, which a survey of records tells."""
        unknown = self.described.unknown
        found = infer_schema(survey()) if unknown and length else {}
        stored = {name: plain(name, feature) for name, feature in found.items() if _is_within(name, unknown)}
        columns = stored | self.described.columns
        return CodedParser(dict(sorted(columns.items())))

    def shard_paths(self, split: str) -> list[str]:
        count = len(self.splits[split].get("shardLengths", ())) or int(self.splits[split].get("numShards", 0))
        width = max(5, len(str(count)))
        fixed = {
            "DATASET": self.info["name"],
            "SPLIT": split,
            "FILEFORMAT": self.file_format,
            "NUM_SHARDS": f"{count:0{width}}",
        }
        template = self.splits[split].get("filepathTemplate", _TEMPLATE)
        template = template.replace("{SHARD_X_OF_Y}", "{SHARD_INDEX}-of-{NUM_SHARDS}")
        for key, value in fixed.items():
            template = template.replace(f"{{{key}}}", value)
        return [urls.inside(self.path, template.replace("{SHARD_INDEX}", f"{n:0{width}}")) for n in range(count)]


class TfdsSource(RecordSource):
    """A split in TFRecord files."""

    def __init__(self, folder: TfdsFolder, split: str, verify: bool) -> None:
        name = folder.name_of(split)
        counts = folder.counts_of(split)
        if paths := folder.shard_paths(split):
            folder.storage.expect_in(folder.path, [*paths, *companions(paths[0])])
        files = folder.storage.files(paths)
        indexes = Indexes(files, folder.storage, TFRecordIndexer())
        records = Records(files, indexes.shards if counts else indexes.completed(), verify, counts or None)
        records.is_vouched_for = False  # The fingerprint covers no record.
        super().__init__(name, records, folder.parser(records.length, partial(records.surveyed, name)))
        self.counts = list(records.counts)
        self.classes = folder.classes()
        self.fingerprint = folder.fingerprint_of(split, files)


class WrappedTfdsSource(ParsedExamples):
    """A split in ArrayRecord or Parquet files. They hold the same Examples as TFRecord files would."""

    def __init__(self, folder: TfdsFolder, split: str) -> None:
        name = folder.name_of(split)
        counts = folder.counts_of(split)
        paths = folder.shard_paths(split)
        folder.storage.expect_in(folder.path, paths)
        files = folder.storage.files(paths)
        if folder.file_format == "parquet" and files:
            stored = _in_parquet(files, counts, folder.storage)
        else:
            stored = StoredExamples(ArrayRecordSource(name, files, counts), RECORD)
        super().__init__(name, stored, folder.parser(stored.source.length, stored.surveyed))
        self.counts = stored.source.records_per_shard
        self.classes = folder.classes()
        self.fingerprint = folder.fingerprint_of(split, files)


SplitSource: TypeAlias = TfdsSource | WrappedTfdsSource


def _in_parquet(files: list[File], counts: list[int], storage: Storage) -> StoredExamples:
    with needing_extra("parquet", "Reading TFDS in Parquet"):
        from headrace._sources.parquet.source import ParquetSource

    source = ParquetSource([file.path for file in files], storage.reading("parquet", None))
    if source.schema.get(_PARQUET_COLUMN) != Feature(bytes):
        raise ValueError(f"{files[0]} lacks the column {_PARQUET_COLUMN!r} of serialized Examples. Use read_parquet.")
    for file, stored, expected in zip(files, source.records_per_shard, counts, strict=False):
        if stored != expected:
            raise ValueError(f"{file} holds {stored:,} records, but its metadata says {expected:,}.")
    return StoredExamples(source, _PARQUET_COLUMN)


def _file_format(info: dict[str, Any], info_file: File) -> str:
    own = info.get("fileFormat") or "tfrecord"
    others = str(info.get("alternativeFileFormats"))
    for file_format in _FILE_FORMATS:
        if file_format == own or file_format in others:
            return file_format
    raise ValueError(
        f"{info_file} says that its shards are {own}, and read_tfds reads only {', '.join(_FILE_FORMATS)}. "
        "Prepare it with one of those as its file_format, or pass tfds.data_source(...) to hr.from_sequence."
    )


def _is_within(key: str, roots: Sequence[str]) -> bool:
    return any(not root or f"{key}/".startswith(f"{root}/") for root in roots)


def _is_of_tfds(info: Any) -> bool:
    """Hugging Face, among others, writes a file of the same name."""
    try:
        splits = info.get("splits") or []
        counts = (n for split in splits for n in (split.get("numShards") or 0, *(split.get("shardLengths") or ())))
        names = info["name"], *(split["name"] for split in splits)
        return all(isinstance(name, str) for name in names) and all(int(count) >= 0 for count in counts)
    except (AttributeError, KeyError, OverflowError, TypeError, ValueError):
        return False


def _described_in(file: File) -> Described:
    tree = _json_in(file)
    try:
        return describe(tree)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{file} does not describe features as TensorFlow Datasets does: {error!r}") from error


def _json_in(file: File) -> Any:
    content = content_of(refuse_pointer(file))
    try:
        return json.loads(content)
    except ValueError as error:
        raise ValueError(f"{file} is not valid JSON: {error}") from None


def _bounds(match: re.Match[str], counts: list[int]) -> tuple[int, int]:
    """As TFDS slices: per cent to the nearest record, and other bounds as Python does."""
    _, start, start_unit, is_range, stop, stop_unit, shard = match.groups()
    total, unit = sum(counts), start_unit or stop_unit
    if shard:
        if not -len(counts) <= int(shard) < len(counts):
            raise ValueError(f"{match[0]}: there are only {len(counts)} shards.")
        start, stop, unit = shard, str(int(shard) % len(counts) + 1), "shard"
    elif not is_range:
        return 0, total

    def place(text: str | None, default: int) -> int:
        if text is None:
            return default
        if unit == "%":
            if abs(float(text)) > 100:
                raise ValueError(f"{match[0]}: a share is at most 100%.")
            return round(float(text) * total / 100)
        return sum(counts[: int(text)]) if unit == "shard" else int(text)

    first, end, _ = slice(place(start, 0), place(stop, total)).indices(total)
    return first, max(first, end)
