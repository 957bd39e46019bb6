"""An HDF5 file or a Zarr folder as a source: which of its arrays are splits, and which are columns."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property, reduce
from typing import NamedTuple

from headrace._core.columns import Columns
from headrace._core.errors import Origin, require_columns
from headrace._order.request import Request
from headrace._sources.arrays import ArraySource
from headrace._sources.lazy.column import LazyColumn
from headrace._sources.refused import REFUSED_FEATURE, RefusedColumns, refusal_text
from headrace._sources.sampling import digest, spread
from headrace._storage import splits
from headrace._storage.demand import CacheDemand

_UNNAMED_COLUMN = "item"


class Member(NamedTuple):
    """One array of a store. It has at least one axis."""

    shape: tuple[int, ...]
    column: LazyColumn | None
    refusal: str = ""
    """Why it has no column. It completes "The column ..."."""


class Store(NamedTuple):
    where: str
    members: Mapping[str, Member]
    """By their paths in the store."""


class NeedsNames(ValueError):
    """Not all arrays can be columns. `names` are some that can."""

    def __init__(self, fault: str, names: list[str]) -> None:
        super().__init__(f"{fault} Choose the others, as with names={names!s:.300}.")
        self.names = names

    def __reduce__(self) -> tuple[type[ValueError], tuple[str]]:
        return ValueError, (str(self),)


def splits_of(store: Store) -> dict[str, dict[str, Member]]:
    """The arrays of each split, by the names of their columns. It is empty if the arrays' paths tell of no splits."""
    groups: dict[str, dict[str, Member]] = {}
    unnamed_lengths = []
    named_lengths = []
    for path, member in store.members.items():
        split, column = _split_and_column(path)
        if split is None:
            unnamed_lengths.append(member.shape[0])
            continue
        named_lengths.append(member.shape[0])
        columns = groups.setdefault(split, {})
        columns[path if column in columns else column] = member
    are_several = len(set(map(splits.meaning_of, groups))) > 1
    are_all_in_split_groups = all(splits.is_split_name(path.partition("/")[0]) for path in store.members)
    # Beside an `x` that is as long or longer, `train_mask` and `test_mask` only describe its rows.
    hold_the_samples = max(named_lengths, default=0) > max(unnamed_lengths, default=0)
    if hold_the_samples and (are_several or are_all_in_split_groups):
        return {split: groups[split] for split in splits.in_order(groups)}
    return {}


def _split_and_column(path: str) -> tuple[str | None, str]:
    """`("train", "x")` for `train/x`, `train.zarr/x`, `x_train` and `train_set_x`."""
    *groups, name = path.split("/")
    for depth, group in enumerate(groups):
        if splits.meaning_of(group):
            return group.removesuffix(".zarr"), posixpath.join(*groups[:depth], *groups[depth + 1 :], name)
    words = splits.words_in(name)
    if not words:
        return None, path
    rest = re.sub(rf"[-_ ]?{words[0]}(_?set)?", "", name.removesuffix(".zarr"), count=1, flags=re.IGNORECASE)
    return words[0], posixpath.join(*groups, rest.strip("-_ ") or _UNNAMED_COLUMN)


def sources_of(
    store: Store, reader: str, names: Sequence[str] | None, split: str | None, is_split_chosen: bool = False
) -> list["StoreSource"]:
    """One for each split that is asked for.

    Args:
        is_split_chosen: Whether the store was picked for `split` by its name, so that it need have no splits inside.
    """
    if not store.members:
        raise ValueError(f"{store.where} holds no arrays.")
    by_split = splits_of(store)
    whole = {path or _UNNAMED_COLUMN: member for path, member in store.members.items()}
    are_paths_named = split is None and names is not None and whole.keys() >= set(names)
    if are_paths_named or (not by_split and (split in (None, splits.ALL) or is_split_chosen)):
        return [StoreSource(reader, store.where, _chosen(store.where, whole, names))]

    if split is None and len(by_split) > 1:
        raise splits.several_splits(store.where, by_split)
    chosen = list(by_split) if split in (None, splits.ALL) else splits.names_of_one(split, by_split, store.where)
    if not chosen:
        raise splits.no_such_split(store.where, str(split), by_split)
    places = {name: f"{store.where} ({name})" for name in chosen}
    return [StoreSource(reader, where, _chosen(where, by_split[name], names)) for name, where in places.items()]


def _chosen(where: str, members: Mapping[str, Member], names: Sequence[str] | None) -> Mapping[str, Member]:
    """Those that can be read must be equally long."""
    if names is not None:
        require_columns(names, members)
        members = {name: members[name] for name in names}
    columns = {name: member.column for name, member in members.items() if member.column is not None}
    length = _commonest_length(columns.values())
    fitting = [name for name, column in columns.items() if len(column) == length]
    for name, column in columns.items():
        if len(column) != length:
            raise NeedsNames(
                f"In {where}, the array {name!r} has the shape {members[name].shape}, but {fitting[0]!r} has "
                f"{length:,} rows, so they cannot both be columns.",
                fitting,
            )
    return members


def _commonest_length(columns: Iterable[LazyColumn]) -> int:
    """Of equally common ones, the largest."""
    counts = Counter(map(len, columns))
    return max(counts, key=lambda length: (counts[length], length), default=0)


class StoreSource(ArraySource):
    def __init__(self, reader: str, where: str, members: Mapping[str, Member]) -> None:
        self._name = f"{reader}({posixpath.basename(where)})"
        self._where = where
        self.refused = {name: member.refusal for name, member in members.items() if member.refusal}
        if len(self.refused) == len(members):  # Then nothing tells how many rows there are.
            raise RefusedColumns(refusal_text(self, self.refused))
        super().__init__({name: member.column for name, member in members.items() if not member.refusal})
        self.schema = {name: self.schema.get(name, REFUSED_FEATURE) for name in members}

    def fetch(self, request: Request, columns: Sequence[str]) -> Columns:
        self.require_readable(columns)
        return super().fetch(request, columns)

    def _readable(self, columns: Sequence[str]) -> list[LazyColumn]:
        return [self._columns[name] for name in columns if name not in self.refused]

    @cached_property
    def fingerprint(self) -> str:  # type: ignore[override]
        """Each row that it looks at costs a chunk, and perhaps a download."""
        values = []
        for name in sorted(self._columns):
            values += [name, *(self._value_at(name, row) for row in spread(self.length, 2).tolist())]
        return digest(values)

    def __str__(self) -> str:
        return self._name

    def origin(self, record: int) -> Origin:
        return Origin(self._name, record, self._where)

    def cache_demand(self, columns: Sequence[str]) -> CacheDemand:
        shared_files = {column.files for column in self._readable(columns) if column.files is not None}
        return reduce(CacheDemand.plus, (files.cache_demand for files in shared_files), CacheDemand())

    def start_downloads(self, request: Request, columns: Sequence[str], fits: bool) -> None:
        for column in self._readable(columns):
            if column.files is not None and not column.files.is_all_here:
                column.files.start_downloads(*column.ranges(request.positions, fits), request.stopped, fits)
