"""Readers of what is in memory, or behind users' objects."""

from collections.abc import Iterable, Mapping, Sequence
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
from headrace._sources.tables import columns_of_table, values_of_column
from headrace._sources.users_source import Source, UsersSource
from headrace._users_code.known_safe import is_safe_iterable


def from_arrays(mapping: Mapping[str, Any]) -> Dataset:
    """Columns held in memory: arrays, CPU tensors, lists or `Ragged`s of one length. Arrays are not copied."""
    return Dataset(Read(ArraySource(mapping)))


def from_sequence(obj: Any, names: Sequence[str] | str | None = None, *, concurrent: bool | None = None) -> Dataset:
    """Anything with `len` and indexing, such as a PyTorch dataset.

    Args:
        obj: Its items are dicts, tuples or single values. An Arrow table or a DataFrame gives its rows.
        names: The columns. By default a dict's keys, `item_0`, `item_1`, ... for a tuple, or `item`.
        concurrent: Whether several threads may index `obj` at once. By default they take turns, in the order of the
            samples, unless it is known to be safe: a list, an array, or a data set of torchvision or Hugging Face.
    """
    if (columns := columns_of_table(obj, names)) is not None:
        return from_arrays(columns)
    return Dataset(Read(SequenceSource(values_of_column(obj), names, concurrent)))


def from_iterable(
    obj: Any, batched: bool = False, *, names: Sequence[str] | None = None, concurrent: bool | None = None
) -> Dataset:
    """A `tf.data.Dataset`, a DataLoader, a generator or any other iterable.

    Args:
        obj: An iterable, or a function that returns one. A generator object lasts for one pass only.
        batched: Whether its items are batches already.
        names: A column for each value of an item. Without them, batches keep the form of the items.
        concurrent: Whether a thread may read `obj` in the background. By default it takes turns with the loop, unless
            it is known to be safe: a list, an array, a `tf.data.Dataset`, or a DataLoader with workers.
    """
    if not isinstance(obj, Iterable) and not callable(obj):
        raise TypeError(f"from_iterable takes an iterable, or a function that returns one; got {obj!r}.")
    columns = None if names is None else (names,) if isinstance(names, str) else tuple(names)
    stream = Stream(obj, bool(batched), columns, concurrent=_is_safe_to_read(obj) if concurrent is None else concurrent)
    return Dataset(ReadStream(stream), Batching(1, is_given=True) if batched else None)


def _is_safe_to_read(iterable: Any) -> bool:
    if isinstance(iterable, Dataset):
        return not names_taking_turns(iterable._plan)
    if isinstance(iterable, Loader):
        return not takes_turns_here(iterable._plan, iterable._options.executor != "threads")
    return is_safe_iterable(iterable)


def from_source(source: Source) -> Dataset:
    """The records of your own `Source`."""
    if not isinstance(source, Source):
        raise TypeError(f"from_source takes an instance of hr.Source, not {source!r}. See also from_sequence.")
    name = type(source).__name__
    as_schema(source.schema, f"{name}.schema")
    whole_number(f"{name}.length", source.length)
    if not isinstance(source.fingerprint, str):
        raise TypeError(f"{name}.fingerprint must be a string, not {source.fingerprint!r}.")
    return Dataset(Read(UsersSource(source)))
