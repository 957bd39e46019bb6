"""Readers of TFRecords, folders of files, and arrays on disk."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from headrace._api.arguments import column_names
from headrace._api.combining import concat
from headrace._api.dataset import Dataset
from headrace._core.schema import Feature
from headrace._plan.nodes import Read
from headrace._plan.streamed import ReadStream
from headrace._sources.beton import BetonSource
from headrace._sources.file_kinds import files_ending_in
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
    """Reads IDX files, such as those of MNIST.

    Each file gives one column, and its first axis counts the samples. The files may be compressed with gzip, zlib,
    bzip2, xz or Zstandard.

    Args:
        mapping: The path or URL of each column's file, by the column's name. The files must hold equally many samples.
        storage_options: The credentials, endpoint and other options of the store, if the data is at a URL.

    Example:
        >>> import pathlib
        >>> header = bytes([0, 0, 8, 1, 0, 0, 0, 3])  # One axis of three unsigned bytes.
        >>> _ = pathlib.Path("labels-idx1-ubyte").write_bytes(header + bytes([5, 0, 4]))
        >>> hr.read_idx({"label": "labels-idx1-ubyte"}).batch(3)[0]["label"].tolist()
        [5, 0, 4]
    """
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
    """Reads images that lie in a subfolder for each class.

    The columns are `image`, `label` and `path`. `image` holds the file's bytes, which `T.DecodeImage` decodes. `label`
    is an index into `Dataset.classes`. Files count as images by their suffix, and each class's folder is searched to
    any depth.

    Args:
        folder: The folder's path or URL. It may be a zip, or a folder in one, as in `"photos.zip/train"`. If it has no
            subfolders, there is no `label`.
        classes: The names of the subfolders, in the order of their labels. By default they are sorted, and a class has
            the same label in every split.
        split: The split to read, or `"all"`. It is needed if the folder holds splits such as `train/` and `val/`.
        metadata: Whether a `metadata.jsonl`, `metadata.csv` or `metadata.parquet` beside the files gives further
            columns. Each of its rows names its file in `file_name`.
        exclude: Globs for files and subfolders to leave out, such as `"*.heic"`. They match the end of a path, or with
            a leading slash, the whole path from `folder`.
        storage_options: The credentials, endpoint and other options of the store, if the data is at a URL.

    Example:
        >>> import os, PIL.Image
        >>> for name in ("cat", "dog"):
        ...     os.makedirs(f"pets/{name}")
        ...     PIL.Image.new("RGB", (40, 20)).save(f"pets/{name}/1.jpg")
        >>> pets = hr.read_images("pets").transform("image", T.DecodeImage())
        >>> pets.classes, int(pets[1]["label"]), pets[1]["image"].shape
        (['cat', 'dog'], 1, (20, 40, 3))
    """
    storage = Storage(storage_options, split)
    return Dataset(Read(ImageFolderSource(folder, classes, bool(metadata), _globs(exclude), storage)))


def read_folder(
    folder: PathLike,
    suffixes: str | Sequence[str],
    classes: Sequence[str] | None = None,
    *,
    split: str | None = None,
    metadata: bool = True,
    exclude: str | Sequence[str] = (),
    storage_options: StorageOptions = None,
) -> Dataset:
    """Reads files of any kind that lie in a subfolder for each class, such as sounds, videos or arrays.

    The columns are `file`, `label` and `path`. `file` holds the file's bytes, and `label` is an index into
    `Dataset.classes`.

    Args:
        folder: The folder's path or URL. It may be a zip, or a folder in one. If it has no subfolders, there is no
            `label`.
        suffixes: The suffixes of the files to read, such as `".wav"` or `[".mp4", ".webm"]`. They match in upper or
            lower case.
        classes: The names of the subfolders, in the order of their labels. By default they are sorted, and a class has
            the same label in every split.
        split: The split to read, or `"all"`. It is needed if the folder holds splits such as `train/` and `val/`.
        metadata: Whether a `metadata.jsonl`, `metadata.csv` or `metadata.parquet` beside the files gives further
            columns. Each of its rows names its file in `file_name`.
        exclude: Globs for files and subfolders to leave out, as for `read_images`.
        storage_options: The credentials, endpoint and other options of the store, if the data is at a URL.

    Example:
        >>> import os
        >>> for name in ("chair", "table"):
        ...     os.makedirs(f"shapes/{name}")
        ...     np.save(f"shapes/{name}/0.npy", np.zeros((5, 3), np.float32))
        >>> shapes = hr.read_folder("shapes", ".npy").transform("file", T.DecodeNpy())
        >>> shapes.classes, shapes[1]["file"].shape
        (['chair', 'table'], (5, 3))
    """
    kind = files_ending_in(suffixes)
    storage = Storage(storage_options, split)
    return Dataset(Read(ImageFolderSource(folder, classes, bool(metadata), _globs(exclude), storage, kind)))


def _globs(exclude: str | Sequence[str]) -> list[str]:
    globs = [exclude] if isinstance(exclude, str) else list(exclude)
    if not all(isinstance(glob, str) and glob for glob in globs):
        raise TypeError(f"exclude must be globs such as '*.heic'; got {exclude!r}.")
    return globs


def read_files(
    mapping: Mapping[str, Paths],
    *,
    key: Key | Mapping[str, Key] | None = None,
    optional: str | Sequence[str] = (),
    with_paths: bool = False,
    split: str | None = None,
    storage_options: StorageOptions = None,
) -> Dataset:
    """Reads files that belong together, such as an image and its mask, as one sample.

    Each key of `mapping` is a column of bytes. Samples are in the sorted order of the first column that is not
    optional, or in the order of its list. A file without a partner is an error.

    Args:
        mapping: Each column's glob, folder or list of files, by the column's name. Under globs, partners are the files
            whose wildcards matched the same text. In folders and lists, they have the same name apart from its suffix.
            A zip counts as a folder, as in `"data.zip/masks/*.png"`.
        key: A function of a file's `Path`. If it is given, partners are the files for which it returns the same value.
            A mapping gives a function for each column.
        optional: The columns whose file a sample may lack. The value is then None.
        with_paths: Whether to add a column `<name>_path` for each column.
        split: The split to read, such as `"train"`, or `"all"`. It is needed if the names of the files or folders tell
            of several splits.
        storage_options: The credentials, endpoint and other options of the store, if the data is at a URL.

    Example:
        >>> import pathlib
        >>> _ = pathlib.Path("1.question").write_text("2 + 2")
        >>> _ = pathlib.Path("1.answer").write_text("4")
        >>> hr.read_files({"question": "*.question", "answer": "*.answer"})[0]
        {'question': b'2 + 2', 'answer': b'4'}
    """
    optional_names = column_names("optional", [optional]) if optional else ()
    return Dataset(Read(FilesSource(mapping, key, bool(with_paths), Storage(storage_options, split), optional_names)))


def read_tfrecord(
    paths: Paths,
    features: Mapping[str, Feature] | Literal["raw"] | None = None,
    *,
    verify: bool = True,
    stream: bool = False,
    split: str | None = None,
    storage_options: StorageOptions = None,
) -> Dataset:
    """Reads TFRecord files of Example or SequenceExample records, without TensorFlow.

    Each feature of the records is a column. A feature whose length varies is an `hr.Ragged` in a batch. The files may
    be compressed with gzip, zlib, bzip2, xz or Zstandard. Files without an index are scanned once, and the result is
    kept in the cache folder.

    Args:
        paths: A file, a folder, a glob, a brace range such as `{000..146}`, or a list of them. Each may be a URL.
        features: An `hr.Feature` for each column to read, by name. By default the columns are inferred from all
            records, or from a sample of them if they take more than 8 MiB. `"raw"` gives each record's bytes as the
            column `record`.
        verify: Whether the checksum of each record's content is verified.
        stream: Whether the files are read from start to end without an index, so that reading starts at once. The
            dataset then has no length and no indexing, and shuffles only with `shuffle(window=...)`.
        split: The split to read, such as `"train"`, or `"all"`. It is needed if the names of the files or folders tell
            of several splits.
        storage_options: The credentials, endpoint and other options of the store, if the data is at a URL.

    Example:
        >>> _ = hr.from_arrays({"label": [3, 1, 4]}).write_tfrecord("digits")
        >>> digits = hr.read_tfrecord("digits", {"label": hr.Feature("int32")})
        >>> digits.batch(3)[0]
        {'label': array([3, 1, 4], dtype=int32)}
    """
    arguments = paths, features, verify, Storage(storage_options, split, "tfrecord")
    return streamed(TFRecordStream(*arguments)) if stream else Dataset(Read(TFRecordSource(*arguments)))


def read_tfds(folder: PathLike, split: str, *, verify: bool = True, storage_options: StorageOptions = None) -> Dataset:
    """Reads a folder that TensorFlow Datasets (TFDS) prepared. TFDS need not be installed.

    Each feature is a column, and nested features are named as in `steps/action`. Images stay encoded, and the names of
    the labels become `Dataset.classes`. The shards may be TFRecord, or with the extras `array-record` and `parquet`,
    ArrayRecord or Parquet.

    Args:
        folder: The path or URL of one version's folder. A folder above it stands for the latest version.
        split: The records to read, in TFDS's notation: `"train"`, `"train[:10%]"`, `"train[100:200]+test"` or `"all"`.
        verify: Whether the checksum of each record's content is verified. False applies only to TFRecord.
        storage_options: The credentials, endpoint and other options of the store, if the data is at a URL.

    Example:
        Here `digits-tfds` is such a folder, with ten records in the split `train`.

        >>> len(hr.read_tfds("digits-tfds", "train[:80%]"))
        8
    """
    from headrace._sources.tfrecord.tfds import TfdsFolder

    parts = []
    for source, start, stop in TfdsFolder(folder, Storage(storage_options)).parts(split, verify):
        whole = Dataset(Read(source))
        parts.append(whole if (start, stop) == (0, source.length) else whole.take(stop).skip(start))
    return parts[0] if len(parts) == 1 else concat(parts)


def read_beton(path: PathLike, *, storage_options: StorageOptions = None) -> Dataset:
    """Reads a `.beton` file of FFCV, which need not be installed.

    Each field is a column, and JSON is parsed. Images come encoded, whether they are stored as JPEG or raw, so
    `T.DecodeImage` takes them all. Custom fields cannot be read.

    Args:
        path: The file's path or URL.
        storage_options: The credentials, endpoint and other options of the store, if the data is at a URL.

    Example:
        Here `pets.beton` is such a file, with the fields `image` and `label`.

        >>> pets = hr.read_beton("pets.beton").transform("image", T.DecodeImage())
        >>> pets[1]["image"].shape, int(pets[1]["label"])
        ((8, 8, 3), 1)
    """
    return Dataset(Read(BetonSource(refuse_pointer(Storage(storage_options).file(located(path))))))


def read_tokens(
    paths: Paths,
    length: int,
    *,
    stride: int | None = None,
    dtype: Any = None,
    boundaries: bool = False,
    end_token: int | None = None,
    split: str | None = None,
    storage_options: StorageOptions = None,
) -> Dataset:
    """Reads windows of consecutive tokens from `.bin` or `.npy` files, for training a language model.

    The columns are `input` and `target`, both int64, and `target` is one token ahead. The files may be those of
    nanoGPT, llm.c, Megatron, fairseq or LitGPT. No window crosses from one file, or one row of an array, to the next,
    and a tail that fills no window is left out.

    Args:
        paths: A file, a folder, a glob, a brace range such as `{000..146}`, or a list of them. Each may be a URL.
            Megatron's prefix, which is the path without `.bin`, names a file too.
        length: The number of tokens in each of the two columns.
        stride: The number of tokens from the start of one window to that of the next. By default it is `length`, so no
            token is a target twice.
        dtype: The type of the stored tokens, for files that have neither a header nor an index of Megatron's. By
            default such a `.bin` file is little-endian uint16.
        boundaries: Whether documents are kept apart. That adds the columns `position_ids` and `segment_ids`, as
            `Dataset.pack` does, and `target` is -100 where it would be the first token of the next document.
        end_token: The id that ends each document, for `boundaries`. By default Megatron's index says where documents
            end.
        split: The split to read, such as `"train"`, or `"all"`. It is needed if the names of the files or folders tell
            of several splits.
        storage_options: The credentials, endpoint and other options of the store, if the data is at a URL.

    Example:
        >>> np.arange(100, dtype=np.uint16).tofile("train.bin")
        >>> window = hr.read_tokens("train.bin", 4)[1]
        >>> window["input"].tolist(), window["target"].tolist()
        ([4, 5, 6, 7], [5, 6, 7, 8])
    """
    from headrace._sources.tokens.boundaries import TokensWithBoundaries
    from headrace._sources.tokens.source import TokenSource

    storage = Storage(storage_options, split, "tokens")
    if boundaries:
        return Dataset(Read(TokensWithBoundaries(paths, length, stride, dtype, storage, end_token)))
    if end_token is not None:
        raise ValueError("end_token says where documents end, and has no effect without boundaries=True.")
    return Dataset(Read(TokenSource(paths, length, stride, dtype, storage)))


def read_meta_dataset(
    folder: PathLike, split: str, *, verify: bool = True, storage_options: StorageOptions = None
) -> Dataset:
    """Reads a folder that Meta-Dataset's converter wrote, for episodes or for batches.

    The columns are `image`, which is still encoded, and `label`. Labels are the absolute class ids, so
    `Dataset.classes` names the classes of all splits. A folder of precomputed features has `image/embedding` in place
    of `image`.

    Args:
        folder: The path or URL of the folder that holds `dataset_spec.json` and a TFRecord file for each class.
        split: The classes to read: `"train"`, `"valid"` or `"test"`.
        verify: Whether the checksum of each record's content is verified.
        storage_options: The credentials, endpoint and other options of the store, if the data is at a URL.

    Example:
        Here `birds-meta-dataset` is such a folder, with classes of two and of three images.

        >>> birds = hr.read_meta_dataset("birds-meta-dataset", "train")
        >>> birds.batch(5)[0]["label"].tolist()
        [0, 0, 1, 1, 1]
    """
    from headrace._sources.meta_dataset.source import MetaDatasetSource

    return Dataset(Read(MetaDatasetSource(folder, split, verify, Storage(storage_options))))


def streamed(shards: ShardStream) -> Dataset:
    return Dataset(ReadStream(Stream(shards, False, None)))
