"""Stages that add one number to each sample, for a filter, a pack or a bucket to go by."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from headrace._core.columns import Columns, samples_from
from headrace._core.errors import RowError, require_columns
from headrace._core.memory import Array
from headrace._core.schema import UNKNOWN, Schema
from headrace._ops.op import name_of
from headrace._order.request import Request
from headrace._plan.grouping import Grouping
from headrace._plan.stages import Stage, Wanted
from headrace._users_code.asking import asks_for, keywords_for_rows
from headrace._users_code.calling import UsersCode, calling

MEASURE = "\0measure"


@dataclass(frozen=True, eq=False)
class Measuring(Stage):
    names: tuple[str, ...] | None
    """The columns that it looks at, or None for all."""

    @abstractmethod
    def _measure(self, columns: Columns, request: Request) -> Array: ...

    def output(self, schema: Schema | None) -> Schema | None:
        if schema is None:
            return None
        require_columns(self.names or (), schema)
        return {**schema, MEASURE: UNKNOWN}

    def pruned(self, wanted: Wanted) -> tuple[Stage, Wanted]:
        if wanted is None or self.names is None:
            return self, None
        return self, wanted.difference([MEASURE]).union(self.names)

    def run(self, columns: Columns, schema: Schema | None, request: Request) -> Columns:
        require_columns(self.names or (), columns)
        return {**columns, MEASURE: self._measure(columns, request)}


@dataclass(frozen=True, eq=False)
class EvaluateFilter(Measuring):
    function: Callable[..., Any]
    concurrent: bool = False

    @property
    def random_part(self) -> object:
        return self if self.wants_epoch else None

    @cached_property
    def wants_epoch(self) -> bool:
        return asks_for(self.function, "epoch")

    @property
    def users_code(self) -> list[UsersCode]:
        return [UsersCode(self.function, str(self), self.concurrent)]

    def _measure(self, columns: Columns, request: Request) -> Array:
        shown = columns if self.names is None else {name: columns[name] for name in self.names}
        verdicts = np.empty(len(request.positions), bool)
        samples = samples_from(shown, len(verdicts))
        keywords = keywords_for_rows(request, None, self.wants_epoch)
        with calling(request, *self.users_code) as before_call:
            for row, sample in enumerate(samples):
                before_call(row)
                try:
                    verdict = self.function(sample, **keywords[row])
                    if verdict is None:  # A forgotten return would drop everything.
                        raise TypeError(f"{self} must return True or False, not None")
                    verdicts[row] = bool(verdict)
                except Exception as error:
                    raise RowError(row, error) from None
        return verdicts

    def __str__(self) -> str:
        return f"filter({name_of(self.function)})"


@dataclass(frozen=True, eq=False)
class MeasureLengths(Measuring):
    grouping: Grouping

    def _measure(self, columns: Columns, request: Request) -> Array:
        return self.grouping.lengths(columns)

    def __str__(self) -> str:
        return str(self.grouping)
