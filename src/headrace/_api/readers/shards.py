"""Readers of tar, Parquet and JSON Lines."""

from collections.abc import Mapping
from typing import Literal

from headrace._api.dataset import Dataset
from headrace._api.readers.files import streamed
from headrace._core.extras import needing_extra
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
    """Reads tar files in WebDataset's layout, where neighbouring members with one name form a sample.

    A member's name is split at the first dot of its last part. What comes before is the column `__key__`, and each
    extension is a column, in lower case. The files may be compressed with gzip, zlib, bzip2, xz or Zstandard.

    Args:
        paths: A file, a folder, a glob, a brace range such as `{000..146}`, or a list of them. Each may be a URL.
        columns: Further columns to make, by name. `{"image": "jpg;png;webp"}` makes one column of several extensions,
            of which the first that a sample has counts. Other extensions stay columns of their own.
            `{"text": "json:caption"}` makes a column of one key of a JSON member, and `"json:audio/seconds as float32"`
            takes a nested key and fixes its type.
        decode: Whether text, class numbers, JSON and arrays are decoded, as their extensions say. Images and pickles
            always stay bytes.
        dots: What the middle of a name with several dots belongs to: the `"key"`, as in `2021.03.14.jpg`, or the
            `"column"`, as in `0.left.jpg`. By default it is the column, and names that suggest otherwise are refused.
        allow_unclosed: Whether to read a tar that lacks its closing zeros. By default such a file is refused as
            truncated.
        stream: Whether the files are read from start to end without an index, so that reading starts at once. The
            dataset then has no length and no indexing, and shuffles only with `shuffle(window=...)`.
        split: The split to read, such as `"train"`, or `"all"`. It is needed if the names of the files or folders tell
            of several splits.
        storage_options: The credentials, endpoint and other options of the store, if the data is at a URL.

    Example:
        >>> import pathlib, tarfile
        >>> with tarfile.open("reviews.tar", "w") as tar:
        ...     for name, text in [("first.txt", "good"), ("first.cls", "1")]:
        ...         _ = pathlib.Path(name).write_text(text)
        ...         tar.add(name)
        >>> sample = hr.read_tar("reviews.tar")[0]
        >>> sample["__key__"], sample["txt"], int(sample["cls"])
        ('first', 'good', 1)
    """
    from headrace._sources.tar.options import TarOptions
    from headrace._sources.tar.source import TarSource
    from headrace._sources.tar.stream import TarStream

    arguments = paths, TarOptions(columns, decode, dots, allow_unclosed), Storage(storage_options, split, "tar")
    return streamed(TarStream(*arguments)) if stream else Dataset(Read(TarSource(*arguments)))


def read_parquet(paths: Paths, *, split: str | None = None, storage_options: StorageOptions = None) -> Dataset:
    """Reads Parquet files. Only the columns and row groups that are in use are fetched and decoded.

    The columns are those of the files. A struct gives a column for each field, named as in `a/b`, and folders such as
    `label=cat` give columns too. Hugging Face's images and sounds are their encoded bytes, and its class names become
    `Dataset.classes`. The reader needs the extra `parquet`.

    Args:
        paths: A file, a folder, a glob, a brace range such as `{000..146}`, or a list of them. Each may be a URL.
        split: The split to read, such as `"train"`, or `"all"`. It is needed if the names of the files or folders tell
            of several splits.
        storage_options: The credentials, endpoint and other options of the store, if the data is at a URL.

    Example:
        >>> import pyarrow as pa, pyarrow.parquet
        >>> pyarrow.parquet.write_table(pa.table({"text": ["good", "bad"], "label": [1, 0]}), "reviews.parquet")
        >>> hr.read_parquet("reviews.parquet").batch(2)[0]
        {'text': ['good', 'bad'], 'label': array([1, 0])}
    """
    with needing_extra("parquet", "read_parquet"):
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
    """Reads JSON Lines files, which have one JSON object on each line.

    Each top-level key is a column, and folders such as `label=cat` give columns too. Lists of numbers are an
    `hr.Ragged` in a batch. The files may be compressed with gzip, zlib, bzip2, xz or Zstandard.

    Args:
        paths: A file, a folder, a glob, a brace range such as `{000..146}`, or a list of them. Each may be a URL.
        features: An `hr.Feature` for each column to read, by name. By default the columns are inferred from all lines,
            or from a sample of them if they take more than 8 MiB.
        stream: Whether the files are read from start to end without an index, so that reading starts at once. The
            dataset then has no length and no indexing, and shuffles only with `shuffle(window=...)`.
        split: The split to read, such as `"train"`, or `"all"`. It is needed if the names of the files or folders tell
            of several splits.
        storage_options: The credentials, endpoint and other options of the store, if the data is at a URL.

    Example:
        >>> with open("chat.jsonl", "w") as file:
        ...     print('{"text": "Hello there", "tokens": [15496, 612]}', file=file)
        ...     print('{"text": "Hi", "tokens": [17250]}', file=file)
        >>> hr.read_jsonl("chat.jsonl").batch(2)[0]["tokens"].tolist()
        [[15496, 612], [17250]]
    """
    from headrace._sources.jsonl.source import JsonlSource, JsonlStream

    arguments = paths, features, Storage(storage_options, split, "jsonl")
    return streamed(JsonlStream(*arguments)) if stream else Dataset(Read(JsonlSource(*arguments)))
