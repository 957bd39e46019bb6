"""Readers of what is in memory, or behind users' objects."""

from collections.abc import Iterable, Sequence
from typing import Any

from headrace._api.dataset import Dataset
from headrace._api.loader import Loader
from headrace._core.errors import whole_number
from headrace._core.schema import as_schema
from headrace._plan.batching import Batching
from headrace._plan.nodes import Read
from headrace._plan.streamed import ReadStream
from headrace._plan.users_code import names_taking_turns, takes_turns_here
from headrace._sources.arrays import ArraySource
from headrace._sources.sequence import SequenceSource
from headrace._sources.stream import Stream
from headrace._sources.tables import as_arrow_table, columns_of_table, named_arrays, values_of_column
from headrace._sources.users_source import Source, UsersSource
from headrace._users_code.known_safe import is_safe_iterable


def from_arrays(mapping: Any, names: Sequence[str] | str | None = None) -> Dataset:
    """Makes a dataset of columns that are equally long, with a sample for each row.

    Arrays in memory are not copied, and large arrays of HDF5 or Zarr are read when their rows are needed.

    Args:
        mapping: The columns. They may be a mapping of names to arrays, CPU tensors, lists or `hr.Ragged` values, or a
            tuple of those. They may also be a DataFrame of pandas or Polars, an Arrow table, or a group of HDF5 or
            Zarr.
        names: For a tuple, the name of each array. The default is `item_0`, `item_1` and so on, or the fields of a
            named tuple. For anything else, the columns to take, which by default are all.

    Example:
        >>> pairs = hr.from_arrays((np.zeros((3, 8), np.float32), np.arange(3)), names=("x", "y"))
        >>> len(pairs), list(pairs.schema)
        (3, ['x', 'y'])
    """
    table = as_arrow_table(mapping, names)
    if table is None:
        return Dataset(Read(ArraySource(named_arrays(mapping, names))))
    from headrace._sources.arrow.in_memory import TableSource

    return Dataset(Read(TableSource(table)))


def from_sequence(obj: Any, names: Sequence[str] | str | None = None, *, concurrent: bool | None = None) -> Dataset:
    """Makes a dataset of any object that has `len` and indexing, such as a PyTorch dataset.

    Tensors and Pillow images in the items become NumPy arrays.

    Args:
        obj: The object, whose items are dicts, tuples or single values. An Arrow table or a DataFrame gives its rows.
        names: The names of the columns. By default the first item is read to find them. They are then a dict's keys,
            `item_0`, `item_1` and so on for a tuple, or `item` for a single value.
        concurrent: Whether several threads may index `obj` at once. By default they take turns, in the order of the
            samples, unless `obj` is known to be safe: a list, an array, or a data set of torchvision or Hugging Face.

    Example:
        >>> reviews = hr.from_sequence([("good", 1), ("bad", 0)], names=("text", "label"))
        >>> reviews.batch(2)[0]
        {'text': ['good', 'bad'], 'label': array([1, 0])}
    """
    if (columns := columns_of_table(obj, names)) is not None:
        return from_arrays(columns)
    return Dataset(Read(SequenceSource(values_of_column(obj), names, concurrent)))


def from_iterable(
    obj: Any, batched: bool = False, *, names: Sequence[str] | None = None, concurrent: bool | None = None
) -> Dataset:
    """Makes a dataset of any iterable, such as a generator, a DataLoader or a `tf.data.Dataset`.

    The dataset has no index, so it cannot be shuffled, split or indexed. Resuming reads again what it skips, and is
    exact only if the iterable repeats itself.

    Args:
        obj: An iterable, or a function that returns one. A generator object lasts for one pass only, so pass its
            function for more epochs.
        batched: Whether the items are batches already.
        names: A column's name for each value of an item. By default batches keep the form of the items, and the columns
            are a dict's keys, or `item_0`, `item_1` and so on for a tuple.
        concurrent: Whether a thread may read `obj` in the background. By default reading takes turns with the training
            loop, unless `obj` is known to be safe: a list, an array, a `tf.data.Dataset`, or a DataLoader with workers.

    Example:
        >>> def squares():
        ...     for number in range(4):
        ...         yield {"square": number**2}
        >>> [batch["square"].tolist() for batch in hr.from_iterable(squares).batch(2).to_numpy()]
        [[0, 1], [4, 9]]
    """
    if not isinstance(obj, Iterable) and not callable(obj):
        raise TypeError(f"from_iterable takes an iterable, or a function that returns one; got {obj!r}.")
    if isinstance(names, str):
        names = (names,)
    columns = None if names is None else tuple(names)
    if concurrent is None:
        concurrent = _is_safe_to_read(obj)
    stream = Stream(obj, bool(batched), columns, concurrent=concurrent)
    return Dataset(ReadStream(stream), Batching(1, is_given=True) if batched else None)


def _is_safe_to_read(iterable: Any) -> bool:
    if isinstance(iterable, Dataset):
        return not names_taking_turns(iterable._plan)
    if isinstance(iterable, Loader):
        return not takes_turns_here(iterable._plan, iterable._options.executor != "threads")
    return is_safe_iterable(iterable)


def from_source(source: Source) -> Dataset:
    """Makes a dataset of the records of your own format.

    The columns are those of the source's `schema`.

    Args:
        source: An instance of your subclass of `hr.Source`.

    Example:
        >>> class Squares(hr.Source):
        ...     schema = {"square": hr.Feature("int64")}
        ...     length = 1000
        ...     fingerprint = "squares, version 1"
        ...
        ...     def read(self, ids, columns):
        ...         return {"square": ids**2}
        >>> int(hr.from_source(Squares())[12]["square"])
        144
    """
    if not isinstance(source, Source):
        raise TypeError(f"from_source takes an instance of hr.Source, not {source!r}. See also from_sequence.")
    name = type(source).__name__
    as_schema(source.schema, f"{name}.schema")
    whole_number(f"{name}.length", source.length)
    if not isinstance(source.fingerprint, str):
        raise TypeError(f"{name}.fingerprint must be a string, not {source.fingerprint!r}.")
    return Dataset(Read(UsersSource(source)))
