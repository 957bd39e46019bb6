"""`resample`: draws with replacement, by weight."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from headrace._core.memory import Array
from headrace._order.classes import Classes
from headrace._order.keys import Purpose, fold, integers_below, permute, uniform
from headrace._order.order import Order, hash_of
from headrace._order.request import Request

_STRATUM, _POINT = np.array([0]), np.array([1])


@dataclass(frozen=True, eq=False)
class Resample(Order):
    """The weights lie end to end, and are cut into `count` equal strata. Each gives one draw, in a keyed order.

    Unlike independent draws, this gives every class and every sample its share in each epoch, to within two.
    """

    weights: Array = field(repr=False)
    """Of each sample, or of each class."""
    classes: Classes | None = field(repr=False)
    count: int
    ordinal: int = 0

    seed = None
    selects = scatters = is_drawn = True

    @cached_property
    def _ends(self) -> Array:
        return (self.weights / self.weights.max()).cumsum()

    def length(self, available: int | None) -> int:
        return self.count

    def map(self, request: Request, available: int | None) -> Request:
        keys, ends = request.order_keys(Purpose.RESAMPLE, self.ordinal), self._ends
        strata = permute(fold(keys, _STRATUM), request.positions, self.count)
        points = (strata + uniform(fold(fold(keys, _POINT), strata), 1)[:, 0]) / self.count * ends[-1]
        points = np.minimum(points, np.nextafter(ends[-1], 0))
        drawn = ends.searchsorted(points, side="right")
        if self.classes is None:
            return request.at(drawn)
        starts, sizes = np.where(drawn > 0, ends[drawn - 1], 0), self.classes.sizes[drawn]
        members = np.minimum(integers_below((points - starts) / (ends[drawn] - starts), sizes), sizes - 1)
        return request.at(self.classes.positions(drawn, members))

    def __str__(self) -> str:
        return f"resample({len(self.weights):,} {'class' if self.classes else 'sample'} weights, {self.count})"

    def identity(self) -> str:
        call = f"resample({len(self.weights):,} {'class' if self.classes else 'sample'} weights, {self.count})"
        return f"{call}#{self.ordinal} {hash_of(self.weights)} {self.classes.identity if self.classes else ''}"


def checked_weights(weights: Any, count: int, things: str) -> Array:
    """A private copy, as float64."""
    try:
        array = np.array(np.asarray(weights), np.float64)
    except (TypeError, ValueError):
        raise TypeError(f"weights must be numbers, not {weights!r:.80}.") from None
    if array.shape != (count,):
        raise ValueError(
            f"weights must have one number for each of the {count:,} {things}; got the shape {array.shape}."
        )
    if len(wrong := np.flatnonzero(~np.isfinite(array) | (array < 0))):
        raise ValueError(f"weights must be finite and not negative, but number {wrong[0]} is {array[wrong[0]]}.")
    if not array.any():
        raise ValueError("At least one of the weights must be above 0.")
    return array


def class_weights(weights: Mapping[Any, float], classes: Classes) -> Array:
    """Takes labels or names. A class that is left out could be an oversight, so each must be there."""
    left, found = dict(weights), []
    for number, label in enumerate(classes.labels.tolist()):
        if (key := label if label in left else classes.name_of(number)) not in left:
            raise ValueError(f"weights lacks the {classes.describe(number)}. Give it 0 to leave it out.")
        found.append(left.pop(key))
    if absent := [key for key, weight in left.items() if weight]:
        raise ValueError(f"weights has the class {absent[0]!r} twice, or no sample is of that class.")
    return checked_weights(found, len(classes), "classes")
