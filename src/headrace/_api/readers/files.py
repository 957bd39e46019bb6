"""Readers of TFRecords, folders of files, and arrays on disk."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from headrace._api.combining import concat
from headrace._api.dataset import Dataset
from headrace._core.schema import Feature
from headrace._plan.nodes import Read
from headrace._plan.streamed import ReadStream
from headrace._sources.beton import BetonSource
from headrace._sources.files import FilesSource, Key
from headrace._sources.idx import IdxSource
from headrace._sources.image_folder import ImageFolderSource
from headrace._sources.shard_stream import ShardStream
from headrace._sources.stream import Stream
from headrace._sources.tfrecord.source import TFRecordSource, TFRecordStream
from headrace._storage.finding import Storage, StorageOptions, located
from headrace._storage.paths import PathLike, Paths
from headrace._storage.pointers import refuse_pointer


def read_idx(mapping: Mapping[str, PathLike], *, storage_options: StorageOptions = None) -> Dataset:
    """IDX files such as MNIST's, plain or gzipped, one for each column."""
    return Dataset(Read(IdxSource(mapping, Storage(storage_options))))


def read_images(
    folder: PathLike,
    classes: Sequence[str] | None = None,
    *,
    split: str | None = None,
    metadata: bool = True,
    exclude: str | Sequence[str] = (),
    storage_options: StorageOptions = None,
) -> Dataset:
    """Images in a subfolder for each class, as the columns `image` (still encoded), `label` and `path`.

    Args:
        folder: If it has no subfolders, there is no `label`.
        classes: The subfolders in the order of their labels. By default they are sorted.
        split: For a folder that holds splits such as `train/` and `val/`: one of them, or `"all"`.
        metadata: Whether a `metadata.jsonl`, `.csv` or `.parquet` beside the images gives further columns.
        exclude: Globs for files and subfolders to leave out, such as `"*.heic"`. They match the end of a path, or
            with a leading slash, the whole path from `folder`.
        storage_options: Credentials, an endpoint and the like, for a URL. docs/remote.md lists them.
    """
    globs = [exclude] if isinstance(exclude, str) else list(exclude)
    if not all(isinstance(glob, str) and glob for glob in globs):
        raise TypeError(f"exclude must be globs such as '*.heic'; got {exclude!r}.")
    return Dataset(Read(ImageFolderSource(folder, classes, bool(metadata), globs, Storage(storage_options, split))))


def read_files(
    mapping: Mapping[str, Paths],
    *,
    key: Key | Mapping[str, Key] | None = None,
    with_paths: bool = False,
    split: str | None = None,
    storage_options: StorageOptions = None,
) -> Dataset:
    """Files that belong together, such as an image and its mask, as a column of bytes for each.

    Args:
        mapping: Each column's glob, folder or list of files. Partners are the files whose wildcards matched the
            same text; in folders and lists, those with the same name apart from its suffix.
        key: Pairs by this function of a file's `Path` instead. A mapping gives one for each column.
        with_paths: Adds a column `<name>_path` for each.
        split: As for `read_tfrecord`.
    """
    return Dataset(Read(FilesSource(mapping, key, bool(with_paths), Storage(storage_options, split))))


def read_tfrecord(
    paths: Paths,
    features: Mapping[str, Feature] | Literal["raw"] | None = None,
    *,
    verify: bool = True,
    stream: bool = False,
    split: str | None = None,
    storage_options: StorageOptions = None,
) -> Dataset:
    """TFRecord files of Example or SequenceExample records: plain, GZIP or ZLIB.

    Args:
        paths: A file, a folder, a glob, a brace range, or a list of them. Each may be a URL.
        features: The columns to read. Inferred by default; `"raw"` gives each payload as the column `record`.
        verify: Whether to check each payload's checksum.
        stream: Reads the files from start to end instead of indexing them, and so starts at once.
        split: For a folder or glob whose names tell of splits, such as train and test: one of them, or `"all"`.
    """
    arguments = paths, features, verify, Storage(storage_options, split, "tfrecord")
    return streamed(TFRecordStream(*arguments)) if stream else Dataset(Read(TFRecordSource(*arguments)))


def read_tfds(folder: PathLike, split: str, *, verify: bool = True, storage_options: StorageOptions = None) -> Dataset:
    """A folder that TensorFlow Datasets prepared. Nested features are named as in `steps/action`.

    Args:
        folder: That of one version, or one above it, which stands for the latest.
        split: As in TFDS: `"train"`, `"train[:10%]"`, `"train[100:200]+test"` or `"all"`.
    """
    from headrace._sources.tfrecord.tfds import TfdsFolder

    parts = []
    for source, start, stop in TfdsFolder(folder, Storage(storage_options)).parts(split, verify):
        whole = Dataset(Read(source))
        parts.append(whole if (start, stop) == (0, source.length) else whole.take(stop).skip(start))
    return parts[0] if len(parts) == 1 else concat(parts)


def read_beton(path: PathLike, *, storage_options: StorageOptions = None) -> Dataset:
    """An FFCV file. Its images come encoded, whether they are stored as JPEG or raw."""
    return Dataset(Read(BetonSource(refuse_pointer(Storage(storage_options).file(located(path))))))


def read_tokens(
    paths: Paths,
    length: int,
    *,
    stride: int | None = None,
    dtype: Any = None,
    split: str | None = None,
    storage_options: StorageOptions = None,
) -> Dataset:
    """Windows of `.bin` or `.npy` token files, as the int64 columns `input` and `target`, which is one token ahead.

    Args:
        length: The tokens in each column. No window crosses from one file, or row of an array, to the next.
        stride: From the start of one window to the next. By default it is `length`, so each token is a target once.
        dtype: For files with no header and no index of Megatron's. By default a `.bin` file is uint16.
        split: As for `read_tfrecord`.
    """
    from headrace._sources.tokens.source import TokenSource

    return Dataset(Read(TokenSource(paths, length, stride, dtype, Storage(storage_options, split, "tokens"))))


def read_meta_dataset(
    folder: PathLike, split: str, *, verify: bool = True, storage_options: StorageOptions = None
) -> Dataset:
    """A folder that Meta-Dataset's converter wrote, as the columns `image` (still encoded) and `label`.

    Args:
        folder: It holds `dataset_spec.json` and a TFRecord file for each class.
        split: `"train"`, `"valid"` or `"test"`. Labels are the absolute class ids.
    """
    from headrace._sources.meta_dataset.source import MetaDatasetSource

    return Dataset(Read(MetaDatasetSource(folder, split, verify, Storage(storage_options))))


def streamed(shards: ShardStream) -> Dataset:
    return Dataset(ReadStream(Stream(shards, False, None)))
