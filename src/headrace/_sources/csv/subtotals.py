"""Finds the rows of subtotals between a table's records. Besides a word, it takes numbers that add up."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc

from headrace._core.memory import Array
from headrace._sources.csv.amounts import readings_of
from headrace._sources.csv.group_sums import GroupSums, group_sums
from headrace._sources.csv.total_words import Labels, labels_in

_COMPARED_COLUMNS = 64
_JUDGED_LABELS = 32
# The groups of subtotals are named on the left, and each labelled column is compared with each column of numbers.
_FIRST_LABELLED_COLUMNS = 3
# Fewer numbers add up to the next one by chance.
_FEWEST_SUMMANDS = 4
_FEWEST_SUMMANDS_IF_TYPICAL = 2
_SUMMANDS_THAT_A_MISS_CANCELS = 2
# Subtotals may also hold ratios, and the keys of their groups.
_SMALLEST_SHARE_OF_SUMS = 1 / 3
_LONG_GROUP = 1000
_NEIGHBOURS = 32


class Subtotals(NamedTuple):
    column: str
    """The one that has their labels."""
    rows: Array
    """Those whose numbers sum up their groups."""
    doubtful_rows: Array
    """Those that are labelled alike, but whose numbers do not."""
    are_on_top: bool
    """Whether each stands above its group."""


def subtotals_in(columns: Mapping[str, Any], are_expected: bool) -> list[Subtotals]:
    """Each level of subtotals. If they are expected and none adds up, the rows that are labelled so are doubtful."""
    compared = dict(islice(columns.items(), _COMPARED_COLUMNS))
    labelled = {name: labels for name, cells in compared.items() if (labels := labels_in(cells))}
    if not labelled:
        return []
    # A group's sum leaves out the subtotals of other levels, but a bare `total` in another column may also be a class.
    guesses = [[labels.rows[labels.is_typical] for labels in labelled.values()]]
    if len(labelled) > 1 and not all(labels.is_typical.all() for labels in labelled.values()):
        guesses.append([labels.rows for labels in labelled.values()])
    results = [_levels_without(np.concatenate(rows), compared, labelled) for rows in guesses]
    levels = max(results, key=lambda levels: sum(len(level.rows) for level in levels))
    if levels or not are_expected:
        return levels
    return [
        Subtotals(name, labels.rows[:0], labels.rows[labels.is_typical], are_on_top=False)
        for name, labels in labelled.items()
    ]


def _levels_without(rows: Array, columns: Mapping[str, Any], labelled: Mapping[str, Labels]) -> list[Subtotals]:
    """If those rows belong to no group."""
    is_record = np.ones(len(next(iter(columns.values()))), np.bool_)
    is_record[rows] = False
    levels: list[Subtotals] = []
    for tried, (name, labels) in enumerate(labelled.items()):
        if tried == _FIRST_LABELLED_COLUMNS and not levels:
            break
        levels.extend(_levels_in(name, labels, columns, is_record))
    return levels


def _levels_in(name: str, labels: Labels, columns: Mapping[str, Any], is_record: Array) -> Iterator[Subtotals]:
    """The typical labels are first tried alone, so that a record such as `Colgate Total` does not split a group."""
    if typical := _level(name, labels.where(labels.is_typical), columns, is_record):
        yield typical
        labels = labels.where(~labels.is_typical)
    if not labels.is_typical.all() and (rest := _level(name, labels, columns, is_record)):
        yield rest


def _level(name: str, labels: Labels, columns: Mapping[str, Any], is_record: Array) -> Subtotals | None:
    """The first few labels decide, so that a common class such as `total` costs little."""
    if not len(labels.rows):
        return None
    count = _judged_count(labels)
    judged = labels.where(slice(count))
    stop = int(labels.rows[count]) if len(labels.rows) > count else len(is_record)
    is_grouped = _is_grouped(columns[name][:stop], count)
    # A mean lies among its numbers, and `average` is a common class.
    if not judged.summaries["sum"].any() and not is_grouped:
        return None
    numeric = [cells for other, cells in columns.items() if other != name and _has_numbers(cells, judged.rows)]
    are_long = stop > _LONG_GROUP * len(judged.rows) and not judged.is_typical.all()
    tried = [cells for cells in numeric if not are_long or _stand_out(cells, judged.rows)]
    readings = [readings_of(cells[:stop]) for cells in tried]

    for are_on_top in (False, True):
        sums = [group_sums(each, judged, is_record[:stop], are_on_top) for each in readings]
        if _are_proof(sums, _needed_summands(judged, is_grouped), len(numeric)):
            summed = [cells for cells, each in zip(tried, sums, strict=True) if _surplus(each) > 0]
            fits = [group_sums(readings_of(cells), labels, is_record, are_on_top).fits for cells in summed]
            fit = np.any(fits, axis=0)
            return Subtotals(name, labels.rows[fit], labels.rows[~fit], are_on_top)
    return None


def _judged_count(labels: Labels) -> int:
    """A group of one record proves nothing, so the judged labels reach on until enough have longer groups."""
    has_longer_group = np.diff(labels.rows, prepend=-1) > 2
    count = has_longer_group.cumsum().searchsorted(_JUDGED_LABELS) + 1
    return min(int(count), len(labels.rows))


def _is_grouped(cells: Any, labels: int) -> bool:
    """Whether its value changes only before and after each label."""
    filled = cells.filter(pc.not_equal(cells, ""))
    changes = pc.sum(pc.not_equal(filled[1:], filled[:-1]), min_count=0).as_py()
    return bool(changes <= 2 * labels)


def _has_numbers(cells: Any, rows: Array) -> bool:
    return any(not np.isnan(reading.values).all() for reading in readings_of(_picked(cells, rows)))


def _stand_out(cells: Any, rows: Array) -> bool:
    """The sum of a long group exceeds the numbers around it. Checking that spares reading the whole column."""
    distances = np.arange(-_NEIGHBOURS, _NEIGHBOURS + 1)
    around = np.clip(rows[:, None] + distances, 0, len(cells) - 1)
    for reading in readings_of(_picked(cells, around.ravel())):
        sizes = np.abs(np.nan_to_num(reading.values)).reshape(around.shape)
        largest_other = np.where(np.isin(around, rows), 0, sizes).max(axis=1)
        if np.mean(sizes[:, _NEIGHBOURS] > largest_other) >= 1 / 2:
            return True
    return False


def _picked(cells: Any, rows: Array) -> Any:
    """pyarrow's `take` would first copy all chunks into one."""
    distinct, places = np.unique(rows, return_inverse=True)
    is_picked = np.zeros(distinct[-1] + 1, np.bool_)
    is_picked[distinct] = True
    return cells[: len(is_picked)].filter(is_picked).take(places)


def _are_proof(sums: Sequence[GroupSums], needed_summands: int, numeric_columns: int) -> bool:
    fitting_columns = sum(map(_mostly_fit, sums))
    if fitting_columns < _SMALLEST_SHARE_OF_SUMS * numeric_columns:
        return False
    summands = sum(max(0, _surplus(each)) for each in sums)
    # Each further column of numbers is another chance for a record to fit.
    return summands >= needed_summands + numeric_columns - fitting_columns


def _surplus(sums: GroupSums) -> int:
    """How much speaks for subtotals in one column, counted in summands."""
    return int(sums.summands.sum()) - _SUMMANDS_THAT_A_MISS_CANCELS * int(sums.misses.sum())


def _mostly_fit(sums: GroupSums) -> bool:
    return bool(sums.fits.sum() >= max(1, sums.misses.sum()))


def _needed_summands(labels: Labels, is_grouped: bool) -> int:
    """A mean lies among its numbers, so it fits by chance more often than a sum does."""
    # `Colgate Total` may be a product beside `Colgate`, unless the column is sorted into groups.
    are_typical = labels.is_typical if is_grouped else labels.has_word_of_tables
    are_typical_sums = are_typical.all() and labels.summaries["sum"].all()
    return _FEWEST_SUMMANDS_IF_TYPICAL if are_typical_sums else _FEWEST_SUMMANDS
