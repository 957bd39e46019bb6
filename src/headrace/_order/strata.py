"""Which part each sample goes to, where a split keeps the shares of classes, or keeps groups whole.

Saved states depend on every result here. Each depends on the seed and the columns alone.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from headrace import _native
from headrace._core.memory import Array
from headrace._core.ragged import offsets_from
from headrace._order.keys import Purpose, fold, key_of, permute, uniform
from headrace._order.selection import Subset

_SAMPLES, _CLASSES, _GROUPS = range(3)
_MOST_CLASSES_TIMES_PARTS = 2**27


@dataclass(frozen=True, eq=False)
class ChosenPart(Subset):
    call: str

    def __str__(self) -> str:
        return self.call


def even_fold_sizes(count: int, length: int) -> tuple[int, ...]:
    size, longer_folds = divmod(length, count)
    return (size + 1,) * longer_folds + (size,) * (count - longer_folds)


def parts_by_class(classes: Array, sizes: Sequence[int], seed: int) -> Array:
    """Lines the samples up by class, in a random order, and deals them out. `classes` are numbers from 0."""
    class_count = int(classes.max()) + 1
    class_ranks = _permutation(class_count, seed, _CLASSES).astype(np.min_scalar_type(class_count))
    shuffled = _permutation(len(classes), seed, _SAMPLES)
    lined_up = shuffled[class_ranks[classes[shuffled]].argsort(kind="stable")]
    parts = np.empty(len(classes), np.min_scalar_type(len(sizes)))
    parts[lined_up] = _turns(sizes)
    return parts


def _permutation(length: int, seed: int, subject: int) -> Array:
    return permute(key_of(Purpose.SPLIT, seed, subject), np.arange(length), length)


def _turns(sizes: Sequence[int]) -> Array:
    """The part of each place in the line. Any stretch of the line gives each part about its share."""
    if tuple(sizes) == even_fold_sizes(len(sizes), sum(sizes)):
        return np.arange(sum(sizes)) % len(sizes)
    times = np.concatenate([(np.arange(size) + 0.5) / max(size, 1) for size in sizes])
    return np.arange(len(sizes)).repeat(sizes)[times.argsort(kind="stable")]


def parts_by_group(groups: Array, classes: Array, sizes: Sequence[int], seed: int) -> Array:
    """The parts come as close to their sizes, and to their shares of each class, as whole groups let them."""
    wanted = np.flatnonzero(sizes)
    group_sizes = np.bincount(groups)
    class_count = int(classes.max()) + 1
    if len(group_sizes) < len(wanted):
        raise ValueError(f"{len(wanted):,} parts need as many groups, but the data has only {len(group_sizes):,}.")
    if class_count * len(wanted) > _MOST_CLASSES_TIMES_PARTS:
        raise ValueError(
            f"{class_count:,} classes in {len(wanted):,} parts are too many to balance: their product may be up to "
            f"{_MOST_CLASSES_TIMES_PARTS:,}. Leave out by=."
        )

    # Large groups go first, so that small ones can even the parts out. The noise lets the seed choose among deals.
    keys = fold(key_of(Purpose.SPLIT, seed, _GROUPS), np.arange(len(group_sizes)))
    noisy_sizes = group_sizes * (0.5 + uniform(keys, 1)[:, 0])
    order = (-noisy_sizes).argsort(kind="stable")
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order))

    sample_ranks = ranks[groups]
    cells, counts = np.unique(sample_ranks * class_count + classes, return_counts=True)
    cell_ranks, cell_classes = np.divmod(cells, class_count)
    offsets = offsets_from(np.bincount(cell_ranks))
    dealt = _native.deal_groups(offsets, cell_classes, counts, class_count, np.array(sizes)[wanted])
    _fill_empty_parts(dealt, group_sizes[order], len(wanted))
    return wanted.astype(np.min_scalar_type(len(sizes)))[dealt][sample_ranks]


def _fill_empty_parts(parts: Array, group_sizes: Array, part_count: int) -> None:
    """A part that is smaller than any group takes the smallest group that another part can spare."""
    for empty in np.flatnonzero(np.bincount(parts, minlength=part_count) == 0):
        spare = np.flatnonzero(np.bincount(parts)[parts] > 1)
        parts[spare[group_sizes[spare].argmin()]] = empty
