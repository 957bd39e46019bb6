"""Readers of MDS, LitData and ArrayRecord."""

from collections.abc import Mapping
from typing import Literal

from headrace._api.dataset import Dataset
from headrace._core.errors import optional_whole_number
from headrace._core.schema import Feature
from headrace._plan.nodes import Read
from headrace._storage.finding import Storage, StorageOptions
from headrace._storage.paths import PathLike, Paths


def read_mds(path: PathLike, *, split: str | None = None, storage_options: StorageOptions = None) -> Dataset:
    """Reads the MDS shards of MosaicML Streaming, which need not be installed.

    The columns are those that were written, and images stay encoded. A pickled column is refused when it is read, so
    leave it out with `select_columns`. Shards may be compressed. Zstandard, Brotli, Snappy and xxHash hashes need the
    extra `mds`.

    Args:
        path: The folder that holds `index.json`, or that file. It may be a URL.
        split: The subfolder to read, as for MosaicML's `StreamingDataset`.
        storage_options: The credentials, endpoint and other options of the store, if the data is at a URL.

    Example:
        Here `rows-mds` is a folder that `streaming.MDSWriter` wrote.

        >>> rows = hr.read_mds("rows-mds")
        >>> sorted(rows.schema), rows.batch(3)[0]["id"].tolist()
        (['id', 'steps', 'text', 'x'], [0, 1, 2])
    """
    from headrace._sources.chunked.folder import IndexedFolder
    from headrace._sources.chunked.mds import MdsSource

    return Dataset(Read(MdsSource(IndexedFolder(path, Storage(storage_options, split)))))


def read_litdata(
    path: PathLike, *, block_size: int | None = None, split: str | None = None, storage_options: StorageOptions = None
) -> Dataset:
    """Reads the chunks of LitData, which need not be installed.

    Each field of a sample is a column. The fields of a dict are named by their keys, as in `meta/id`, and those of a
    tuple `0`, `1` and so on. A sample that is one value gives the column `value`. Images, sound and video stay encoded.
    A pickled field is refused when it is read, so leave it out with `select_columns`. Chunks that are compressed, or
    are Arrow tables, need the extra `litdata`.

    Args:
        path: The folder that holds `index.json`, or that file. It may be a URL.
        block_size: The number of tokens in a sample, for data that was written with `TokensLoader`. Such data gives the
            column `tokens`. By default each document is a sample.
        split: The subfolder to read.
        storage_options: The credentials, endpoint and other options of the store, if the data is at a URL.

    Example:
        Here `rows-litdata` is a folder that `litdata.optimize` wrote.

        >>> rows = hr.read_litdata("rows-litdata")
        >>> sorted(rows.schema), rows.batch(3)[0]["id"].tolist()
        (['id', 'steps', 'text', 'x'], [0, 1, 2])
    """
    from headrace._sources.chunked.folder import IndexedFolder
    from headrace._sources.chunked.litdata import litdata_source

    block_size = optional_whole_number("block_size", block_size, minimum=1)
    return Dataset(Read(litdata_source(IndexedFolder(path, Storage(storage_options, split)), block_size)))


def read_array_record(
    paths: Paths,
    features: Mapping[str, Feature] | Literal["raw"] | None = None,
    *,
    split: str | None = None,
    storage_options: StorageOptions = None,
) -> Dataset:
    """Reads ArrayRecord files, whose records are Examples, SequenceExamples or any bytes.

    Each feature of the records is a column. The reader needs the extra `array-record`.

    Args:
        paths: A file, a folder, a glob, a brace range such as `{000..146}`, or a list of them. Each may be a URL.
        features: An `hr.Feature` for each column to read, by name. By default the columns are inferred from the
            records. `"raw"` gives each record's bytes as the column `record`.
        split: The split to read, such as `"train"`, or `"all"`. It is needed if the names of the files or folders tell
            of several splits.
        storage_options: The credentials, endpoint and other options of the store, if the data is at a URL.

    Example:
        >>> from array_record.python.array_record_module import ArrayRecordWriter
        >>> writer = ArrayRecordWriter("words.array_record", "group_size:1")
        >>> writer.write(b"hello")
        >>> writer.close()
        >>> hr.read_array_record("words.array_record", "raw")[0]
        {'record': b'hello'}
    """
    from headrace._sources.array_record.examples import array_record_source

    return Dataset(Read(array_record_source(paths, features, Storage(storage_options, split, "array_record"))))
