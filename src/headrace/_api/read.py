"""`read`: the one reader for data of any known format."""

import os
from typing import Any

from headrace._api.dataset import Dataset
from headrace._storage.finding import StorageOptions
from headrace._storage.paths import Paths


def read(path: Paths, *, split: str | None = None, storage_options: StorageOptions = None, **options: Any) -> Dataset:
    """Tells the format of some data, and calls that format's reader.

    The columns are those that the reader gives. `headrace inspect` prints the call that is made. If the guess is wrong,
    call the right reader yourself.

    Args:
        path: A file, a folder, a zip, a glob, a brace range, or a list of files. Each may be a URL.
        split: The split to read, such as `"train"`, or `"all"`. It is needed if the data holds several splits.
        storage_options: The credentials, endpoint and other options of the store, if the data is at a URL.
        **options: Further arguments of the format's reader, such as `length` for token files.

    Example:
        >>> _ = hr.from_arrays({"label": np.arange(3)}).write_tfrecord("digits")
        >>> len(hr.read("digits"))
        3
    """
    from headrace._api.formats.detection import detect  # It imports the sources of all formats.

    given = [path] if isinstance(path, str | bytes | os.PathLike) else list(path)
    if not given:
        raise FileNotFoundError("The list of files is empty. Did its glob match nothing?")
    if split is not None and not (isinstance(split, str) and split):
        raise TypeError(f"split must be a name such as 'train', or 'all'; got {split!r}.")
    part = detect([os.fsdecode(each) for each in given], storage_options).part(split, option="split=")
    while part.splits:
        part = part.part(None, option="split=")
    dataset, _ = part.read(**options)
    return dataset
