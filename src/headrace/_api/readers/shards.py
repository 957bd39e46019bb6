"""Readers of tar, Parquet and JSON Lines."""

from collections.abc import Mapping
from typing import Literal

from headrace._api.dataset import Dataset
from headrace._api.readers.files import streamed
from headrace._core.schema import Feature
from headrace._plan.nodes import Read
from headrace._storage.finding import Storage, StorageOptions
from headrace._storage.paths import Paths


def read_tar(
    paths: Paths,
    *,
    columns: Mapping[str, str] | None = None,
    decode: bool = True,
    dots: Literal["key", "column"] | None = None,
    allow_unclosed: bool = False,
    stream: bool = False,
    split: str | None = None,
    storage_options: StorageOptions = None,
) -> Dataset:
    """WebDataset shards, plain or compressed, as a column for each extension and `__key__`.

    Args:
        columns: Makes one column of several extensions, as in `{"image": "jpg;png;webp"}`. Of those that a sample has,
            the first counts. Other extensions stay columns of their own.
        decode: Whether text, class numbers, JSON and arrays are decoded. Images and pickles always stay bytes.
        dots: What the middle of a name with several dots belongs to: the `"key"`, as in `2021.03.14.jpg`, or the
            `"column"`, as in `0.left.jpg`. By default it is the column, and names that suggest otherwise are refused.
        allow_unclosed: Reads a tar that lacks its closing zeros. By default that is taken for a truncated file.
        stream: As for `read_tfrecord`.
        split: For a folder that holds several splits: the one to read.
    """
    from headrace._sources.tar.options import TarOptions
    from headrace._sources.tar.source import TarSource
    from headrace._sources.tar.stream import TarStream

    arguments = paths, TarOptions(columns, decode, dots, allow_unclosed), Storage(storage_options, split, "tar")
    return streamed(TarStream(*arguments)) if stream else Dataset(Read(TarSource(*arguments)))


def read_parquet(paths: Paths, *, split: str | None = None, storage_options: StorageOptions = None) -> Dataset:
    """Parquet files, of which only the columns and row groups in use are read. It needs pyarrow.

    Folders such as `label=cat` give columns too.

    Args:
        split: For a folder that holds several splits: the one to read.
    """
    from headrace._sources.parquet.source import ParquetSource

    return Dataset(Read(ParquetSource(paths, Storage(storage_options, split, "parquet"))))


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
        split: For a folder that holds several splits: the one to read.
    """
    from headrace._sources.jsonl.source import JsonlSource, JsonlStream

    arguments = paths, features, Storage(storage_options, split, "jsonl")
    return streamed(JsonlStream(*arguments)) if stream else Dataset(Read(JsonlSource(*arguments)))
