"""The interface of an op, as users extend it and as the built-in ops implement it."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from headrace._columns import MISSING, Column, column_from, detached
from headrace._errors import RowError, blaming_column
from headrace._memory import Array
from headrace._order.keys import generators
from headrace._order.request import Request
from headrace._schema import UNKNOWN, Feature
from headrace.transforms._pixels import Pixels

Pending: TypeAlias = Column | Pixels
"""A column between two ops of one transform."""


class Chunk(NamedTuple):
    """What an op is run on, apart from the values."""

    request: Request
    names: tuple[str, ...]
    features: tuple[Feature, ...]
    keys: Array
    """One for each row, if the op is random. The columns share them, and so share their draws."""


class Rescale(NamedTuple):
    """For a device: `x * scale + shift` as a float dtype, with one value or one for each channel."""

    scale: tuple[float, ...]
    shift: tuple[float, ...]
    channels_first: bool
    dtype: str


class ToPlanes:
    """For a device: `ChannelsFirst`."""


class Op:
    """A transform of one sample. Subclass it and write `apply`; if it is random, write `draw` too."""

    def draw(self, rng: "np.random.Generator", value: Any) -> Any:
        """Returns the random parameters for a sample, given the value of its first column."""
        return None

    def apply(self, value: Any, parameters: Any) -> Any:
        """Returns the new value. Each column of a joint transform gets the same parameters."""
        raise NotImplementedError(f"{type(self).__name__} does not define apply(value, parameters).")

    def output(self, feature: Feature) -> Feature:
        """Describes the result, or raises if the op cannot take this input. Optional."""
        return UNKNOWN

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"

    _role = "python"
    """What the op does to `Pixels`, for `explain()`."""

    def _on_device(self, feature: Feature) -> Rescale | ToPlanes | None:
        """What a device would do in its place, if the op can move there."""
        return None

    @property
    def _is_random(self) -> bool:
        return type(self).draw is not Op.draw

    def _run(self, columns: list[Pending], chunk: Chunk) -> list[Pending]:
        def transform(values: tuple[Any, ...], rng: Any) -> list[Any]:
            parameters = self.draw(rng, values[0]) if rng else None
            return [self.apply(value, parameters) for value in values]

        return run_per_sample(transform, columns, chunk, self._is_random)


class BuiltInOp(Op):
    """Works on a whole column at a time."""

    _role = "array"

    def _run_column(self, column: Pending, feature: Feature, chunk: Chunk) -> Pending:
        raise NotImplementedError

    def _run(self, columns: list[Pending], chunk: Chunk) -> list[Pending]:
        results = []
        for name, column, feature in zip(chunk.names, columns, chunk.features, strict=True):
            with blaming_column(name):
                results.append(self._run_column(column, feature, chunk))
        return results

    def __new__(cls, *arguments: Any, **options: Any) -> Any:
        op = super().__new__(cls)
        op._call = [*map(repr, arguments), *(f"{name}={value!r}" for name, value in options.items())]
        return op

    _call: list[str]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(self._call)})"


class Function(Op):
    """A plain callable among the ops. It gets all the columns in one call."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, self._takes_rng = function, takes_rng(function)

    def __repr__(self) -> str:
        return name_of(self._function)

    @property
    def _is_random(self) -> bool:
        return self._takes_rng

    def _run(self, columns: list[Pending], chunk: Chunk) -> list[Pending]:
        def transform(values: tuple[Any, ...], rng: Any) -> Any:
            result = self._function(*values, rng=rng) if rng else self._function(*values)
            if result is None:
                raise TypeError(f"{self} returned None instead of the new value")
            if len(values) > 1 and not (isinstance(result, tuple | list) and len(result) == len(values)):
                raise TypeError(f"{self} must return a tuple with a value for each of {chunk.names}")
            return result if len(values) > 1 else [result]

        return run_per_sample(transform, columns, chunk, self._takes_rng)


def settle(column: Pending) -> Column:
    return column.render() if isinstance(column, Pixels) else column


def run_per_sample(
    transform: Callable[[tuple[Any, ...], Any], Any], columns: list[Pending], chunk: Chunk, is_random: bool
) -> list[Pending]:
    settled = []
    for name, column in zip(chunk.names, columns, strict=True):
        with blaming_column(name):
            settled.append(settle(column))
    rngs = generators(chunk.keys) if is_random else [None] * len(settled[0])
    results = []
    for row, (values, rng) in enumerate(zip(zip(*settled, strict=True), rngs, strict=True)):
        chunk.request.raise_if_stopped()
        try:
            if any(value is MISSING for value in values):
                raise ValueError("the sample lacks this column")
            pairs = zip(transform(values, rng), values, strict=True)
            results.append([new if new is old else detached(new) for new, old in pairs])
        except Exception as error:
            raise RowError(row, error, ", ".join(chunk.names)) from None
    return [column_from(values, chunk.request.memory) for values in zip(*results, strict=True)]


def takes_rng(function: Callable[..., Any]) -> bool:
    try:
        return "rng" in inspect.signature(function).parameters
    except ValueError:  # Some built-in functions have no signature.
        return False


def name_of(function: Callable[..., Any]) -> str:
    return getattr(function, "__name__", type(function).__name__)
