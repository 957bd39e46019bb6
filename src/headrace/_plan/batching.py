"""`batch`, and what follows it in a chain."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count
from typing import Any

import numpy as np

from headrace._core.columns import Columns, as_numpy, samples_from
from headrace._core.errors import require_columns
from headrace._core.schema import Schema
from headrace._ops.op import name_of, works_on_batches
from headrace._ops.roles import Roles
from headrace._order.request import Request, request_for
from headrace._plan.collation import collate
from headrace._plan.nodes import Node
from headrace._plan.padding import Padding
from headrace._plan.stages import Rename, Select, Stage, call_on_batch
from headrace._plan.transform import Transform
from headrace._users_code.asking import asks_for, keywords_for_batch
from headrace._users_code.calling import UsersCode, calling


@dataclass(frozen=True)
class Batching:
    size: int
    drop_last: bool = False
    pad: Any = None
    collate: Callable[[list[dict[str, Any]]], Any] | None = None
    functions: tuple[Callable[..., Any] | Transform, ...] = ()
    """From `map_batches`, and transforms with ops on batches."""
    is_given: bool = False
    """Whether the items of a stream are batches already. `size` is then 1, and counts items."""
    is_nested: bool = False
    """Whether each row holds a whole batch, as those of `bucket` and `batch(by=)` do."""
    concurrent: frozenset[int] = frozenset()
    """The indices of the functions that several threads may run at once."""
    padding: Padding | None = None
    """A nested batch has that from its node."""
    method: str = "batch"
    """What the user called."""

    @property
    def users_code(self) -> list[UsersCode]:
        mapped = [self._code_at(index) for index, function in enumerate(self.functions) if callable(function)]
        return [self._collating_code, *mapped] if self.collate else mapped

    @property
    def _collating_code(self) -> UsersCode:
        assert self.collate
        return UsersCode(self.collate, f"collate={name_of(self.collate)}", False)

    def _code_at(self, index: int) -> UsersCode:
        function = self.functions[index]
        assert callable(function)
        return UsersCode(function, f"map_batches({name_of(function)})", index in self.concurrent)

    @cached_property
    def asks(self) -> list[tuple[bool, bool]]:
        """Whether each function asks for `rng`, and whether for `epoch`."""
        return [
            (asks_for(function, "rng"), asks_for(function, "epoch")) if callable(function) else (False, False)
            for function in self.functions
        ]

    @property
    def calls_functions(self) -> bool:
        return bool(self.collate or self.functions)

    @property
    def only_stacks(self) -> bool:
        """Whether an op on its samples does the same before it as after it."""
        return not (self.calls_functions or self.is_nested or self.pad is not None)

    def left_to_device(self, names: Iterable[str]) -> list[str]:
        """Padding and functions must see the final values. Mixing needs only those of its labels."""
        mixings = [function for function in self.functions if isinstance(function, Transform)]
        if self.collate or self.pad is not None or len(mixings) < len(self.functions):
            return []
        return [name for name in names if all(name != mixing.names[-1] for mixing in mixings)]

    @cached_property
    def keeps_ready_arrays(self) -> bool:
        """Whether a slice of plain arrays is a batch as it is."""
        return not self.is_nested and self.padding is None

    def needed_for(self, names: Sequence[str]) -> Sequence[str]:
        """The columns of samples from which these columns of a batch are made."""
        return self.padding.needed_for(names) if self.padding else names

    def features(self, of_samples: Schema) -> Schema:
        """Of one row of a batch. Those after a function were seen in a batch already."""
        return self.padding.features(of_samples) if self.padding and not self.calls_functions else of_samples

    def steps(self, samples: int | None) -> int | None:
        if samples is None:
            return None
        full_batches, rest = divmod(samples, self.size)
        return full_batches + 1 if rest and not self.drop_last else full_batches

    def form(
        self, columns: Columns, rows: int, schema: Schema | None, request: Request, first_row: int
    ) -> dict[str, Any]:
        if self.is_nested:
            columns = samples_from(columns, 1)[0]
            if not self.collate:
                return columns
            rows = len(next(iter(columns.values())))
        if self.collate:
            return _called(self._collating_code, samples_from(columns, rows), request, first_row)
        if self.padding:
            return self.padding.collated(columns, schema, self.pad)
        return collate(columns, schema, self.pad)

    def relabelled(self, stage: Select | Rename) -> "Batching":
        """Each column keeps its padding."""
        return replace(self, pad=stage.known_features(self.pad)) if isinstance(self.pad, Mapping) else self

    def followed_by(self, function: Callable[..., Any] | Transform, concurrent: bool = False) -> "Batching":
        if isinstance(function, Transform):  # Negative ordinals are apart from those of ops on samples.
            function = function.numbered(count(-(len(self.functions) + 1) << 32))
        indices = self.concurrent | {len(self.functions)} if concurrent else self.concurrent
        return replace(self, functions=(*self.functions, function), concurrent=indices)

    def apply_functions(self, batch: dict[str, Any], request: Request, first_row: int) -> dict[str, Any]:
        """The draws of ops on batches are keyed by the batch's first row."""
        for index, function in enumerate(self.functions):
            if isinstance(function, Transform):
                batch = function.run(batch, None, request.rows(slice(first_row, first_row + 1)))
            else:
                wants_rng, wants_epoch = self.asks[index]
                ordinal = -(index + 1) << 32 if wants_rng else None
                keywords = keywords_for_batch(request, first_row, ordinal, wants_epoch)
                batch = _called(self._code_at(index), batch, request, first_row, **keywords)
        return batch

    def __str__(self) -> str:
        options = [str(self.size)]
        if self.drop_last:
            options.append("drop_last=True")
        if self.pad is not None:
            options.append(f"pad={self.pad!r}")
        if self.collate:
            options.append(f"collate={name_of(self.collate)}")
        return f"batch({', '.join(options)})"


def with_ops_on_batches(
    batching: Batching | None, names: tuple[str, ...], roles: Roles | None, ops: Sequence[Any], chain: Node
) -> Batching:
    if batching is None or not all(map(works_on_batches, ops)):
        raise ValueError("MixUp and CutMix work on whole batches. Give them a transform() of their own, after batch().")
    if not batching.calls_functions and chain.schema is not None:
        require_columns(names, chain.schema)
    known = {} if batching.collate else chain.features
    for function in batching.functions:
        known = function.known_features(known) if isinstance(function, Transform) else {}
    return batching.followed_by(Transform.of(names, roles, ops, known))


def checked_pad(pad: Any, schema: Schema | None) -> Any:
    if isinstance(pad, Mapping):
        require_columns(pad, pad if schema is None else schema)
        return {name: checked_pad(value, None) for name, value in pad.items()}
    if pad is not None and not isinstance(pad, int | float | np.number):
        raise TypeError(f"pad must be a number, or a mapping of columns to numbers; got {pad!r}.")
    if isinstance(pad, bool):
        return 0 if pad else None
    return pad


def as_batch_function(stage: Stage) -> Callable[[dict[str, Any]], Any]:
    """For selecting and renaming after a function has made the batch."""

    def function(batch: dict[str, Any]) -> Any:
        return stage.run(batch, None, request_for(np.arange(0)))

    function.__name__ = str(stage)
    return function


def _called(code: UsersCode, batch: Any, request: Request, first_row: int, **keywords: Any) -> dict[str, Any]:
    with calling(request, code) as before_call:
        before_call(first_row)
        return _as_batch(call_on_batch(code.owner, batch, **keywords))


def _as_batch(columns: dict[str, Any]) -> dict[str, Any]:
    """Arrays as every framework can take them: contiguous and writable."""
    batch = {}
    for name, value in columns.items():
        if hasattr(value, "__array__"):
            value = as_numpy(value)
        if isinstance(value, np.ndarray):
            holds_numbers = value.dtype.kind not in "OSTU"
            value = np.require(value, requirements=["C", "W"]) if holds_numbers else value.tolist()
        batch[name] = value
    return batch
