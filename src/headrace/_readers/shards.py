"""Readers of tar, Parquet and JSON Lines."""

from collections.abc import Mapping

from headrace._dataset import Dataset
from headrace._plan.nodes import Read
from headrace._readers.files import streamed
from headrace._schema import Feature
from headrace._storage.finding import Storage, StorageOptions
from headrace._storage.paths import Paths


def read_tar(
    paths: Paths,
    *,
    decode: bool = True,
    stream: bool = False,
    split: str | None = None,
    storage_options: StorageOptions = None,
) -> Dataset:
    """WebDataset shards, plain or compressed, as a column for each extension and `__key__`.

    Args:
        decode: Whether text, class numbers, JSON and arrays are decoded. Images and pickles always stay bytes.
        stream: As for `read_tfrecord`.
    """
    from headrace._sources.tar.source import TarSource, TarStream

    arguments = paths, bool(decode), Storage(storage_options, split)
    return streamed(TarStream(*arguments)) if stream else Dataset(Read(TarSource(*arguments)))


def read_parquet(paths: Paths, *, split: str | None = None, storage_options: StorageOptions = None) -> Dataset:
    """Parquet files, of which only the columns and row groups in use are read. It needs pyarrow."""
    from headrace._sources.parquet.source import ParquetSource

    return Dataset(Read(ParquetSource(paths, Storage(storage_options, split))))


def read_jsonl(
    paths: Paths,
    *,
    features: Mapping[str, Feature] | None = None,
    stream: bool = False,
    split: str | None = None,
    storage_options: StorageOptions = None,
) -> Dataset:
    """JSON Lines files, plain or compressed, as a column for each top-level key. Lists of numbers are ragged.

    Args:
        features: The columns to read. Inferred by default.
        stream: As for `read_tfrecord`.
    """
    from headrace._sources.jsonl.source import JsonlSource, JsonlStream

    arguments = paths, features, Storage(storage_options, split)
    return streamed(JsonlStream(*arguments)) if stream else Dataset(Read(JsonlSource(*arguments)))
