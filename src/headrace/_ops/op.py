"""The interface of an op, as users extend it and as the built-in ops implement it."""

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from types import MethodType
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from headrace._core.columns import MISSING, Column, Columns, column_from, detached
from headrace._core.errors import RowError, blaming_column
from headrace._core.memory import Array
from headrace._core.schema import UNKNOWN, Feature
from headrace._core.sounds import has_own_rates, with_rate_kept
from headrace._ops.endings import ToPlanes, ValueMap
from headrace._ops.pixels import Pixels
from headrace._ops.roles import Boxes, Image, Mask, Roles
from headrace._order.keys import generators
from headrace._order.request import Request
from headrace._users_code.asking import asks_for, epoch_of_each_row
from headrace._users_code.calling import UsersCode, calling

Pending: TypeAlias = Column | Pixels
"""A column between two ops of one transform."""


class Chunk(NamedTuple):
    """What an op is run on, apart from the values."""

    request: Request
    names: tuple[str, ...]
    features: tuple[Feature, ...]
    roles: Roles
    keys: Array
    """One for each row, if the op is random. The columns share them, and so share their draws."""
    chosen: Array | None = None
    """Inside `RandomApply` or `RandomChoice`: whether each row is to change. See `Op._can_skip_rows`."""
    concurrent: bool = False
    """Whether users' code in the op was declared safe on several threads."""

    def for_column(self, index: int) -> "Chunk":
        return self._replace(names=(self.names[index],), features=(self.features[index],), roles=Roles.plain(1))


class Op:
    """The base class of ops. Subclass it to write a transform of your own.

    Write `apply`, and if the op is random, write `draw` too. `output` is optional. Beside masks or boxes, set
    `is_geometric`. The calls of your op take turns, unless you pass `concurrent=True` to `Dataset.transform`.

    An op runs only inside `Dataset.transform`, and cannot be called on an image. A built-in op cannot be changed once
    it is made.

    Example:
        >>> class RandomRoll(T.Op):
        ...     def draw(self, rng, value):
        ...         return rng.integers(len(value))
        ...
        ...     def apply(self, value, parameters):
        ...         return np.roll(value, parameters)
        >>> pairs = hr.from_arrays({"a": [[1, 2, 3]], "b": [[1, 2, 3]]})
        >>> sample = pairs.transform(["a", "b"], RandomRoll())[0]
        >>> sample["a"].tolist() == sample["b"].tolist()
        True
    """

    is_geometric: bool | None = None
    """Whether the op moves pixels, and does not just change their values. It must be set beside masks or boxes.

    A geometric op is applied to `hr.Mask` columns too. It cannot move boxes, instance masks or keypoints.
    """

    def draw(self, rng: "np.random.Generator", value: Any) -> Any:
        """Returns the random parameters for one sample. Leave it out if the op is not random.

        Args:
            rng: The sample's own generator. Draw only from it, so that a run can be repeated and resumed.
            value: The sample's value in the first column that the op acts on.

        Example:
            >>> class RandomGain(T.Op):
            ...     def draw(self, rng, value):
            ...         return rng.uniform(1, 2)
            ...
            ...     def apply(self, value, parameters):
            ...         return value * parameters
            >>> louder = hr.from_arrays({"x": np.ones(3)}).transform("x", RandomGain())
            >>> 1 <= float(louder[0]["x"]) <= 2
            True
        """
        return None

    def apply(self, value: Any, parameters: Any) -> Any:
        """Returns the new value of one column of one sample.

        Args:
            value: The column's value, such as a NumPy array.
            parameters: What `draw` returned, which is the same for all columns of the sample. It is None if the op has
                no `draw`.

        Example:
            >>> class Double(T.Op):
            ...     def apply(self, value, parameters):
            ...         return 2 * value
            >>> hr.from_arrays({"x": [[1, 2]]}).transform("x", Double())[0]["x"].tolist()
            [2, 4]
        """
        raise NotImplementedError(f"{type(self).__name__} does not define apply(value, parameters).")

    def output(self, feature: Feature) -> Feature:
        """Returns the `Feature` of the op's result, for `Dataset.schema` and for later ops.

        It is called when the chain is built, and may raise an error if the op cannot take this input. Without it, the
        result's dtype and shape are unknown.

        Args:
            feature: What the column holds before the op.

        Example:
            >>> class Mean(T.Op):
            ...     def apply(self, value, parameters):
            ...         return value.mean()
            ...
            ...     def output(self, feature):
            ...         return hr.Feature("float64")
            >>> hr.from_arrays({"x": np.ones((4, 3))}).transform("x", Mean()).schema
            {'x': hr.Feature('float64')}
        """
        return UNKNOWN

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"

    _fuses_as = "python"
    """What the op notes on `Pixels`, or "python" or "array" if it needs its images rendered."""
    _works_on_batches = False
    _minds_axes = False
    """Whether it must know which axes are the height and the width."""
    _is_geometric = False
    """Whether it wraps code of another library that is known to move pixels."""
    _only_views_input = False
    """Whether it never changes or passes on the arrays that it is given, so that a cache may lend it its own."""
    _drafted: tuple[str, ...] | None = None
    """The columns whose draft meets a resize. None unless the op decodes drafts."""

    @property
    def _acts_on(self) -> tuple[type, ...]:
        """Columns of other roles pass through."""
        return (Image, Mask) if self.is_geometric else (Image,)

    def _require_roles(self, roles: Roles) -> None:
        if self.is_geometric is None and roles.has(Mask | Boxes):
            raise TypeError(f"Beside masks or boxes, {self} must set is_geometric to True or False.")
        if self.is_geometric and (roles.has(Boxes) or len(set(roles.zooms.values())) > 1):
            raise TypeError(f"{self} cannot move boxes, or images of several scales. A function gets all the columns.")

    def _output_as(self, feature: Feature, roles: Roles, index: int) -> Feature:
        return self.output(feature) if isinstance(roles.each[index], self._acts_on) else feature

    def _inner_ops(self) -> list["Op"]:
        return []

    def _users_code(self, concurrent: bool) -> list[UsersCode]:
        """In the order in which it runs. `concurrent` is what the user declared."""
        return [UsersCode(self, f"transform({type(self).__name__})", concurrent)]

    def _can_skip_rows(self, features: Sequence[Feature]) -> bool:
        """Whether it leaves alone the rows that are not `Chunk.chosen`, given images with these features."""
        return False

    def _when_skipped(self) -> list["Op"]:
        """What `RandomApply` runs in its place."""
        return []

    def _drafting(self, names: tuple[str, ...]) -> "Op":
        """The op as it runs if these columns go on to a resize, by way of crops at most."""
        return self

    def _on_device(self, feature: Feature) -> ValueMap | ToPlanes | None:
        """What a device would do in its place, if the op can move there."""
        return None

    @property
    def _is_random(self) -> bool:
        return type(self).draw is not Op.draw

    def _run(self, columns: list[Pending], chunk: Chunk) -> list[Pending]:
        takes_part = [isinstance(role, self._acts_on) for role in chunk.roles.each]
        if not any(takes_part):
            return columns
        first_column = takes_part.index(True)

        def transform(values: tuple[Any, ...], rng: Any) -> list[Any]:
            parameters = self.draw(rng, values[first_column]) if rng else None
            results = list(values)
            for index, value in enumerate(values):
                if takes_part[index]:
                    results[index] = self.apply(value, parameters)
            return results

        return run_per_sample(self, transform, columns, chunk, self._is_random)


class UnchangeableOp(Op):
    """Keeps its settings under private names, so any other would be ignored. A user's subclass has its own."""

    def __setattr__(self, name: str, value: Any) -> None:
        is_users_subclass = not type(self).__module__.startswith("headrace.")
        if not (name.startswith("_") or is_users_subclass):
            raise AttributeError(
                f"{self} cannot be changed, so setting {name!r} would have no effect. Make a new op with that "
                f"argument, and a new chain and loader with it."
            )
        super().__setattr__(name, value)


class _SignatureOfInit:
    """For `help()`. Early releases of Python 3.11 show the parameters of `__new__` if `__init__` is inherited."""

    def __get__(self, op: Op | None, kind: type[Op]) -> inspect.Signature | None:
        if op is not None:
            return None
        return inspect.signature(MethodType(kind.__init__, kind))


class BuiltInOp(UnchangeableOp):
    """Works on a whole column at a time."""

    _fuses_as = "array"

    def _run_column(self, column: Pending, feature: Feature, chunk: Chunk) -> Pending:
        raise NotImplementedError

    def _require_roles(self, roles: Roles) -> None:
        pass

    def _run(self, columns: list[Pending], chunk: Chunk) -> list[Pending]:
        results = list(columns)
        for index, role in enumerate(chunk.roles.each):
            if isinstance(role, self._acts_on):
                with blaming_column(chunk.names[index]):
                    op = self._for_masks() if isinstance(role, Mask) else self
                    results[index] = op._run_column(columns[index], chunk.features[index], chunk)
        return results

    def _output_as(self, feature: Feature, roles: Roles, index: int) -> Feature:
        role = roles.each[index]
        if not isinstance(role, self._acts_on):
            return feature
        op = self._for_masks() if isinstance(role, Mask) else self
        return op.output(feature)

    def _for_masks(self) -> "BuiltInOp":
        return self

    def _users_code(self, concurrent: bool) -> list[UsersCode]:
        return [code for op in self._inner_ops() for code in op._users_code(concurrent)]

    __signature__ = _SignatureOfInit()

    def __new__(cls, *arguments: Any, **options: Any) -> Any:
        op = super().__new__(cls)
        op._call = [_exactly(argument) for argument in arguments]
        op._call += [f"{name}={_exactly(value)}" for name, value in options.items()]
        return op

    _call: list[str]
    """The arguments as text. Caches on disk are keyed by it."""

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(self._call)})"


def _exactly(argument: Any) -> str:
    """Arrays and tensors round their numbers when they print."""
    if type(argument) is list:
        return f"[{', '.join(map(_exactly, argument))}]"
    if type(argument) is tuple:
        items = ", ".join(map(_exactly, argument))
        return f"({items},)" if len(argument) == 1 else f"({items})"
    if hasattr(argument, "tolist") and not isinstance(argument, type):
        return repr(argument.tolist())
    return repr(argument)


class Function(Op):
    """A plain callable among the ops. It gets all the columns in one call."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._takes_rng = takes_rng(function)
        self._may_want_epoch = asks_for(function, "epoch")

    def __repr__(self) -> str:
        return name_of(self._function)

    @property
    def _is_random(self) -> bool:
        return self._takes_rng

    def _users_code(self, concurrent: bool) -> list[UsersCode]:
        return [UsersCode(self._function, f"transform({self})", concurrent)]

    def _require_roles(self, roles: Roles) -> None:
        pass

    def _output_as(self, feature: Feature, roles: Roles, index: int) -> Feature:
        return UNKNOWN

    def _run(self, columns: list[Pending], chunk: Chunk) -> list[Pending]:
        wants_epoch = self._may_want_epoch and asks_for(self._function, "epoch", len(columns))
        epochs = iter(epoch_of_each_row(chunk.request)) if wants_epoch else None

        def transform(values: tuple[Any, ...], rng: Any) -> Any:
            function = partial(self._function, epoch=next(epochs)) if epochs else self._function
            result = function(*values, rng=rng) if rng else function(*values)
            if result is None:
                raise TypeError(f"{self} returned None instead of the new value")
            if len(values) == 1:
                return [result]
            if not isinstance(result, tuple | list) or len(result) != len(values):
                raise TypeError(f"{self} must return a tuple with a value for each of {chunk.names}")
            return result

        return run_per_sample(self, transform, columns, chunk, self._takes_rng)


def rendered(column: Pending) -> Column:
    return column.render() if isinstance(column, Pixels) else column


def all_rendered(columns: list[Pending], chunk: Chunk) -> Columns:
    results = {}
    for name, column in zip(chunk.names, columns, strict=True):
        with blaming_column(name):
            results[name] = rendered(column)
    return results


def run_per_sample(
    op: Op, transform: Callable[[tuple[Any, ...], Any], Any], columns: list[Pending], chunk: Chunk, is_random: bool
) -> list[Pending]:
    """Calls `transform(values, rng)` for each row, and makes columns of what it returns."""
    inputs = list(all_rendered(columns, chunk).values())
    rngs = generators(chunk.keys) if is_random else [None] * len(inputs[0])
    rows = zip(*inputs, strict=True)
    results = []
    with calling(chunk.request, *op._users_code(chunk.concurrent)) as before_call:
        for row, (values, rng) in enumerate(zip(rows, rngs, strict=True)):
            before_call(row)
            try:
                if any(value is MISSING for value in values):
                    raise ValueError("the sample lacks this column")
                # The user's code may keep or reuse what it has made.
                pairs = zip(transform(values, rng), values, strict=True)
                results.append([new if new is old else detached(new) for new, old in pairs])
            except Exception as error:
                raise RowError(row, error, ", ".join(chunk.names)) from None
    outputs: list[Pending] = []
    for values, given in zip(zip(*results, strict=True), inputs, strict=True):
        kept = list(map(with_rate_kept, values, given)) if has_own_rates(given) else values
        outputs.append(column_from(kept, chunk.request.memory))
    return outputs


def works_on_batches(op: Any) -> bool:
    return isinstance(op, Op) and op._works_on_batches


def takes_rng(function: Callable[..., Any]) -> bool:
    try:
        return "rng" in inspect.signature(function).parameters
    except ValueError:  # Some built-in functions have no signature.
        return False


def name_of(function: Callable[..., Any]) -> str:
    return getattr(function, "__name__", type(function).__name__)
