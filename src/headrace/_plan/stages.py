"""Stages change the content of rows, and never their number or order."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, TypeAlias

import numpy as np

from headrace._core.columns import Column, Columns, RaggedRow, columns_from, copy_of, detached, samples_from
from headrace._core.errors import RowError, require_columns
from headrace._core.schema import UNKNOWN, Feature, Schema, conformed, is_numeric, is_ragged
from headrace._core.sounds import SoundRow, keep_rates_in
from headrace._ops.op import name_of, takes_rng
from headrace._order.request import Request
from headrace._plan.collation import collate
from headrace._users_code.asking import asks_for, keywords_for_batch, keywords_for_rows
from headrace._users_code.calling import UsersCode, calling

Wanted: TypeAlias = frozenset[str] | None
"""The columns that something further down the chain uses. None means all."""


class Stage(ABC):
    is_per_sample = True
    """Whether a row's result is independent of which rows share its chunk."""

    @abstractmethod
    def output(self, schema: Schema | None) -> Schema | None:
        """Raises if the stage cannot take this input. None is a schema known only by running the chain."""

    @abstractmethod
    def run(self, columns: Columns, schema: Schema | None, request: Request) -> Columns: ...

    @abstractmethod
    def __str__(self) -> str: ...

    def known_features(self, known: Schema) -> Schema:
        """Like `output`, for an input of which only some columns are known."""
        return known

    def numbered(self, ordinals: Iterator[int]) -> Self:
        """Takes an ordinal for each random op."""
        return self

    def with_seeds_for_torch(self, ordinals: Iterator[int]) -> Self:
        """Takes an ordinal for each transform of torchvision's."""
        return self

    @property
    def random_part(self) -> object:
        """The first op or function in it that draws or asks for the epoch, if any."""
        return None

    @property
    def wants_epoch(self) -> bool:
        """Whether a function in it asks for the epoch."""
        return False

    @property
    def users_code(self) -> list[UsersCode]:
        """In the order in which it runs."""
        return []

    def pruned(self, wanted: Wanted) -> tuple["Stage | None", Wanted]:
        """What is left of the stage if only these columns are used, and the columns that it then needs."""
        return self, None


@dataclass(frozen=True, eq=False)
class Select(Stage):
    names: tuple[str, ...]

    def output(self, schema: Schema | None) -> Schema | None:
        return None if schema is None else self._select(schema)

    def run(self, columns: Columns, schema: Schema | None, request: Request) -> Columns:
        return self._select(columns)

    def known_features(self, known: Schema) -> Schema:
        return {name: known[name] for name in self.names if name in known}

    def _select(self, columns: Mapping[str, Any]) -> dict[str, Any]:
        require_columns(self.names, columns)
        return {name: columns[name] for name in self.names}

    def pruned(self, wanted: Wanted) -> tuple[Stage, Wanted]:
        names = tuple(name for name in self.names if wanted is None or name in wanted)
        return Select(names), frozenset(names)

    def __str__(self) -> str:
        return f"select_columns({', '.join(self.names)})"


@dataclass(frozen=True, eq=False)
class Rename(Stage):
    new_names: Mapping[str, str]

    def output(self, schema: Schema | None) -> Schema | None:
        return None if schema is None else self._rename(schema)

    def run(self, columns: Columns, schema: Schema | None, request: Request) -> Columns:
        return self._rename(columns)

    def known_features(self, known: Schema) -> Schema:
        return {self.new_names.get(name, name): feature for name, feature in known.items()}

    def old_name(self, name: str) -> str:
        return next((old for old, new in self.new_names.items() if new == name), name)

    def _rename(self, columns: Mapping[str, Any]) -> dict[str, Any]:
        require_columns(self.new_names, columns)
        renamed = {self.new_names.get(name, name): value for name, value in columns.items()}
        if len(renamed) < len(columns):
            raise ValueError(f"{self} would give two of the columns {list(columns)} the same name.")
        return renamed

    def pruned(self, wanted: Wanted) -> tuple[Stage, Wanted]:
        if wanted is None:
            return self, None
        kept = {old: new for old, new in self.new_names.items() if new in wanted}
        return Rename(kept), wanted.difference(self.new_names).union(kept)

    def __str__(self) -> str:
        return f"rename_columns({', '.join(f'{old} -> {new}' for old, new in self.new_names.items())})"


@dataclass(frozen=True, eq=False)
class Keep(Stage):
    """Drops spare columns. Unlike `Select`, it does not mind names that belong to another input of a zip."""

    names: frozenset[str]

    def output(self, schema: Schema | None) -> Schema | None:
        return None if schema is None else {name: schema[name] for name in schema if name in self.names}

    def run(self, columns: Columns, schema: Schema | None, request: Request) -> Columns:
        return {name: columns[name] for name in columns if name in self.names}

    def __str__(self) -> str:
        return "drop unused columns"


@dataclass(frozen=True, eq=False)
class Map(Stage):
    function: Callable[..., Any]
    features: Schema | None
    ordinal: int | None = None
    concurrent: bool = False

    def output(self, schema: Schema | None) -> Schema | None:
        return self.features

    def known_features(self, known: Schema) -> Schema:
        return {}

    def numbered(self, ordinals: Iterator[int]) -> Self:
        return replace(self, ordinal=next(ordinals)) if takes_rng(self.function) else self

    @property
    def random_part(self) -> object:
        return self if takes_rng(self.function) or self.wants_epoch else None

    @cached_property
    def wants_epoch(self) -> bool:
        return asks_for(self.function, "epoch")

    @property
    def users_code(self) -> list[UsersCode]:
        return [UsersCode(self.function, str(self), self.concurrent)]

    def run(self, columns: Columns, schema: Schema | None, request: Request) -> Columns:
        samples = samples_from(columns, len(request.positions))
        keywords = keywords_for_rows(request, self.ordinal, self.wants_epoch)
        results = []
        with calling(request, *self.users_code) as before_call:
            for row, sample in enumerate(samples):
                before_call(row)
                given = dict(sample)  # The function may change its dict.
                try:
                    result = self._checked(self.function(sample, **keywords[row]))
                except Exception as error:
                    raise RowError(row, error) from None
                for name, value in result.items():
                    if value is not given.get(name):
                        result[name] = detached(value)
                    elif isinstance(value, np.ndarray) and is_ragged_row(columns[name], row, (schema or {}).get(name)):
                        result[name] = value.view(RaggedRow)
                results.append(result)
        _require_nulls_handled(columns, schema or {}, results)
        keep_rates_in(results, columns)
        return columns_from(results, request.memory, self.features or schema or {})

    def _checked(self, result: Any) -> dict[str, Any]:
        if not isinstance(result, Mapping):
            raise TypeError(f"{self} must return a dict of columns, not {type(result).__name__}")
        if self.features is None:
            return dict(result)
        if result.keys() != self.features.keys():
            raise ValueError(f"{self} returned the columns {list(result)}, but declares {list(self.features)}")
        return {name: conformed(name, result[name], feature) for name, feature in self.features.items()}

    def __str__(self) -> str:
        return f"map({name_of(self.function)})"


def _require_nulls_handled(columns: Columns, schema: Schema, results: list[dict[str, Any]]) -> None:
    """After a function, nothing would know that the column holds numbers, and its batch would become a list."""
    for name, feature in schema.items():
        if is_numeric(feature) and isinstance(column := columns.get(name), list):
            for row, result in enumerate(results):
                if column[row] is None and any(
                    result[key] is None for key in result if key == name or key not in columns
                ):
                    raise RowError(row, "it is null, and map passed that on. Fill it in, or filter it out first", name)


def is_ragged_row(column: Column, row: int, feature: Feature | None) -> bool:
    if isinstance(column, list) and type(column[row]) is SoundRow:  # Another view would lose its rate.
        return False
    return is_ragged(feature or UNKNOWN) or (isinstance(column, list) and type(column[row]) is RaggedRow)


@dataclass(frozen=True, eq=False)
class MapRows(Stage):
    """`map_batches` before `batch`: the function gets the rows of a batch, and must keep their number."""

    function: Callable[..., Any]
    concurrent: bool = False
    ordinal: int | None = None
    is_per_sample = False

    def output(self, schema: Schema | None) -> None:
        return None

    def known_features(self, known: Schema) -> Schema:
        return {}

    def numbered(self, ordinals: Iterator[int]) -> Self:
        return replace(self, ordinal=next(ordinals)) if asks_for(self.function, "rng") else self

    @property
    def random_part(self) -> object:
        return self if asks_for(self.function, "rng") or self.wants_epoch else None

    @cached_property
    def wants_epoch(self) -> bool:
        return asks_for(self.function, "epoch")

    @property
    def users_code(self) -> list[UsersCode]:
        return [UsersCode(self.function, str(self), self.concurrent)]

    def run(self, columns: Columns, schema: Schema | None, request: Request) -> Columns:
        rows = len(request.positions)
        batch = collate(columns, schema)
        keywords = keywords_for_batch(request, 0, self.ordinal, self.wants_epoch)
        with calling(request, *self.users_code) as before_call:
            before_call(0)
            result = call_on_batch(self.function, batch, **keywords)
            for name, values in result.items():
                if not hasattr(values, "__len__") or len(values) != rows:
                    raise ValueError(f"Before batch(), {self} must return {rows} rows of {name!r}, as it was given.")
            return {name: copy_of(values, request.memory) for name, values in result.items()}

    def __str__(self) -> str:
        return f"map_batches({name_of(self.function)})"


def call_on_batch(function: Callable[..., Any], batch: Any, /, **keywords: Any) -> dict[str, Any]:
    result = function(batch, **keywords)
    if not isinstance(result, Mapping):
        raise TypeError(f"{name_of(function)} must return a dict of columns, not {type(result).__name__}.")
    return dict(result)
