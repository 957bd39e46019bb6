"""Builds the parts of `split` and `folds`."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from headrace._api import plain_packs
from headrace._core.errors import require_columns
from headrace._core.memory import Array
from headrace._engine.scan import scan
from headrace._order.order import require_finite
from headrace._order.selection import Take
from headrace._order.split import part_sizes
from headrace._order.strata import ChosenPart, even_fold_sizes, parts_by_class, parts_by_group
from headrace._plan.leaks import random_parts, require_separable_samples, separate_parts
from headrace._plan.nodes import Node, Reorder
from headrace._plan.stable import for_scanning, unshuffled


class Division(NamedTuple):
    """The keywords that `split` and `folds` share."""

    by: str | None
    group: str | None
    seed: int
    allow_overlap: bool

    def __str__(self) -> str:
        keywords = {"by": self.by, "group": self.group, "seed": self.seed}
        return ", ".join(f"{name}={value!r}" for name, value in keywords.items() if value is not None)


def split(chain: Node, shares: Sequence[float], division: Division) -> Sequence[Node]:
    if division.by is not None or division.group is not None:
        sizes = part_sizes(shares, require_finite(chain.length, "split()"))
        return _split_by_columns(chain, sizes, division)
    chain = plain_packs.for_splitting(chain, shares)
    sizes = part_sizes(shares, require_finite(chain.length, "split()"))
    parts_of = random_parts if division.allow_overlap else separate_parts
    return parts_of(chain, sizes, division.seed)


def _split_by_columns(chain: Node, sizes: Sequence[int], division: Division) -> list[Node]:
    parts = _part_of_each_sample(chain, sizes, division, "split")
    call = f"split({', '.join(map(str, sizes))}, {division})"
    return [_chosen(chain, parts == part, f"{call}[{part}]") for part in range(len(sizes))]


def folds(chain: Node, count: int, division: Division) -> list[tuple[Node, Node]]:
    length = require_finite(chain.length, "folds()")
    if count > length:
        raise ValueError(f"{count:,} folds need as many samples, but the dataset has only {length:,}.")
    parts = _part_of_each_sample(chain, even_fold_sizes(count, length), division, "folds")
    pairs = []
    for fold in range(count):
        call = f"folds({count}, {division})[{fold}]"
        pairs.append((_chosen(chain, parts != fold, f"{call}[0]"), _chosen(chain, parts == fold, f"{call}[1]")))
    return pairs


def _chosen(chain: Node, is_kept: Array, call: str) -> Node:
    return Reorder(chain, ChosenPart(np.flatnonzero(is_kept), call))


def _part_of_each_sample(chain: Node, sizes: Sequence[int], division: Division, method: str) -> Array:
    for keyword, name in (("by", division.by), ("group", division.group)):
        if not isinstance(name, str | None):
            raise TypeError(f"{keyword} must be a column's name, not {name!r:.80}. hr.zip adds a column to a dataset.")
        if name is not None and chain.schema is not None:
            require_columns([name], chain.schema)
    if not division.allow_overlap:
        require_separable_samples(chain, method)
    classes = np.zeros(sum(sizes), np.int64)
    if not len(classes):
        return classes

    if division.by is not None:
        labels = _scanned(chain, division.by, method)
        if labels.dtype.kind == "f" and (labels != labels.round()).any():
            raise ValueError(f"by needs classes, but {division.by!r} has fractions. Put them into bins with map().")
        classes = _numbered(labels)
    if division.group is None:
        return parts_by_class(classes, sizes, division.seed)
    return parts_by_group(_numbered(_scanned(chain, division.group, method)), classes, sizes, division.seed)


def _scanned(chain: Node, column: str, method: str) -> Array:
    # A selection fixes the seed of a shuffle before it, so the order is found as the parts will see it.
    stable = unshuffled(Reorder(chain, Take(chain.length or 0)))
    if stable is None:
        raise ValueError(f"{method}() cannot go by {column!r} after a shuffle or a draw that changes. Call it first.")
    cheap = for_scanning(stable, (column,))
    if cheap is None:
        raise ValueError(f"{method}() needs values that stay the same, but {column!r} comes from a random function.")
    return np.concatenate(list(scan(cheap, column, f"{method}()")))


def _numbered(values: Array) -> Array:
    """A number from 0 for each distinct value."""
    if values.dtype != object:
        return np.unique(values, return_inverse=True)[1]
    # Sorting texts would take several times as long.
    numbers: dict[object, int] = {}
    return np.array([numbers.setdefault(value, len(numbers)) for value in values.tolist()])
