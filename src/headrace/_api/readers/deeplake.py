"""The reader of Deep Lake's data sets."""

from collections.abc import Iterable

from headrace._api.dataset import Dataset
from headrace._plan.nodes import Read
from headrace._sources.deeplake.source import DeepLakeSource, open_layout
from headrace._storage.finding import Storage, StorageOptions, located
from headrace._storage.paths import PathLike


def read_deeplake(
    path: PathLike,
    *,
    columns: str | Iterable[str] | None = None,
    branch: str | None = None,
    version: str | None = None,
    storage_options: StorageOptions = None,
) -> Dataset:
    """Reads a data set of Deep Lake 3 or 4 in place. Deep Lake need not be installed.

    The columns are the data set's own. Compressed images, sound and video stay encoded, labels are int64, and class
    names become `Dataset.classes`. Data that is compressed with LZ4 needs the extra `deeplake`.

    Args:
        path: The data set's folder, on a disk or in a bucket. Paths of the form `hub://` and `al://` cannot be read.
        columns: The columns to read, which Deep Lake 3 calls tensors. By default all are read.
        branch: The branch to read. By default it is `main`.
        version: A commit's id in Deep Lake 3, and a version or a tag in Deep Lake 4. By default it is the branch's
            latest when the dataset is made.
        storage_options: The credentials, endpoint and other options of the store, if the data is at a URL.

    Example:
        Here `rows-deeplake` is a folder that Deep Lake wrote.

        >>> rows = hr.read_deeplake("rows-deeplake", columns=["id"])
        >>> rows.batch(3)[0]["id"].tolist()
        [0, 1, 2]
    """
    for name, value in (("branch", branch), ("version", version)):
        if value is not None and not (isinstance(value, str) and value):
            raise TypeError(f"{name} must be a name or an id, as text; got {value!r}.")
    names = None
    if columns is not None:
        names = [columns] if isinstance(columns, str) else list(columns)
        if not names:
            raise ValueError("columns is empty. Name at least one, or pass None for all.")
    root = located(path)
    layout = open_layout(root, Storage(storage_options), names, branch, version)
    return Dataset(Read(DeepLakeSource(root, layout)))
