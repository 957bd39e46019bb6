"""Compares the numbers of labelled rows with the groups of records between them, in one column."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from headrace._core.memory import Array
from headrace._sources.csv.amounts import Amounts
from headrace._sources.csv.total_words import Labels

# Small whole numbers must add up exactly, although they too could be rounded.
_LARGEST_SHARE_OF_ROUNDING = 0.011
_FLOAT_ERROR = 1e-9
# A number of so many steps seldom fits by chance.
_MANY_STEPS = 100
_SUMMANDS_IF_WEAK = 2


class GroupSums(NamedTuple):
    """Each has a value for each labelled row."""

    fits: Array
    """Whether its number is the sum or the other summary that its label names."""
    summands: Array
    """How many numbers it sums up. It is 0 unless it fits, and where fitting proves nothing."""
    misses: Array
    """Whether it has a number that does not fit."""


class _Groups(NamedTuple):
    sums: Array
    numbers: Array
    nonzero_numbers: Array
    records: Array
    maxima: Array
    minima: Array
    spreads: Array
    """The sum of the squared distances from the group's mean."""

    @property
    def largest(self) -> Array:
        """The size of the number that is farthest from 0."""
        return np.fmax(np.abs(self.maxima), np.abs(self.minima))


def group_sums(readings: Sequence[Amounts], labels: Labels, is_record: Array, are_on_top: bool) -> GroupSums:
    """For the reading of the column that fits best."""
    compare = _with_groups_below if are_on_top else _with_groups_above
    return max((compare(amounts, labels, is_record) for amounts in readings), key=lambda sums: sums.fits.sum())


def _with_groups_below(amounts: Amounts, labels: Labels, is_record: Array) -> GroupSums:
    turned_amounts = amounts._replace(values=amounts.values[::-1])
    turned_labels = labels.where(slice(None, None, -1))
    turned_labels = turned_labels._replace(rows=len(is_record) - 1 - turned_labels.rows)
    turned = _with_groups_above(turned_amounts, turned_labels, is_record[::-1])
    return GroupSums(*(values[::-1] for values in turned))


def _with_groups_above(amounts: Amounts, labels: Labels, is_record: Array) -> GroupSums:
    groups = _groups_above(amounts.values, labels.rows, is_record)
    stated = amounts.values[labels.rows]
    means = groups.sums / np.maximum(groups.numbers, 1)
    is_sum = labels.summaries["sum"] & _are_close(stated, groups.sums, amounts.step * (groups.numbers + 1) / 2)
    is_mean = labels.summaries["mean"] & _are_close(stated, means, amounts.step)
    is_count = labels.summaries["count"] & labels.is_typical & (stated == groups.records)
    is_maximum = labels.summaries["maximum"] & (stated == groups.maxima)
    is_minimum = labels.summaries["minimum"] & (stated == groups.minima)
    fits = is_sum | is_mean | is_count | is_maximum | is_minimum | _is_spread(stated, groups, labels, amounts.step)

    # A number that only repeats the one above, as in a constant column, proves nothing.
    is_new = stated != amounts.values[labels.rows - 1]
    # In a sorted group, though, a maximum or a minimum has to.
    is_new |= (is_maximum | is_minimum) & (groups.maxima > groups.minima)
    # Small numbers around zero often have one of themselves for their sum.
    is_telling = ~is_sum | (np.abs(stated) > groups.largest) | (np.abs(stated) >= _MANY_STEPS * amounts.step)
    summands = np.where(is_count, groups.records, groups.nonzero_numbers)
    # These often fit by chance, however long their group is, so it takes two groups to prove them.
    is_weak = is_maximum | is_minimum | (is_mean & ~labels.is_typical)
    summands = np.where(is_weak, np.minimum(summands, _SUMMANDS_IF_WEAK), summands)
    summands = np.where(fits & is_new & is_telling & (summands > 1), summands, 0)
    # The first values of an id or of a cumulative column add up to the next one, as in 1, 2, 3 and 1, 1, 2, 4.
    if np.count_nonzero(summands) == 1 and _rises_through(amounts.values, labels.rows[summands.argmax()]):
        summands[:] = 0
    fits = fits | _is_outer_sum(stated, groups, amounts.step, labels.rows)
    return GroupSums(fits, summands, ~fits & ~np.isnan(stated))


def _groups_above(values: Array, rows: Array, is_record: Array) -> _Groups:
    """A row that directly follows another such row, as a grand total does, gets all records above it."""
    is_member = is_record[: rows[-1] + 1].copy()
    is_member[rows] = False
    numbers = np.where(is_member, values[: len(is_member)], np.nan)
    has_number = ~np.isnan(numbers)
    summands = np.where(has_number, numbers, 0)
    starts = np.append(0, rows[:-1] + 1)
    has_members = np.logical_or.reduceat(is_member, starts)

    def by_group(join: np.ufunc, of_rows: Array) -> Array:
        of_groups = join.reduceat(of_rows, starts)
        return np.where(has_members, of_groups, join.accumulate(of_groups))

    counts = by_group(np.add, has_number)
    # The squares of large numbers would round their small differences away.
    offsets = np.where(has_number, numbers - numbers[has_number.argmax()], 0)
    spreads = by_group(np.add, offsets**2) - by_group(np.add, offsets) ** 2 / np.maximum(counts, 1)
    return _Groups(
        sums=by_group(np.add, summands),
        numbers=counts,
        nonzero_numbers=by_group(np.add, summands != 0),
        records=by_group(np.add, is_member),
        maxima=by_group(np.fmax, numbers),
        minima=by_group(np.fmin, numbers),
        spreads=np.maximum(spreads, 0),
    )


def _is_spread(stated: Array, groups: _Groups, labels: Labels, step: float) -> Array:
    """Whether it is the variance or the deviation that its label names, of a sample or of a whole population."""
    is_spread = np.zeros(len(stated), np.bool_)
    for divisors in (groups.numbers - 1, groups.numbers):
        variances = groups.spreads / np.maximum(divisors, 1)
        deviations = np.sqrt(variances)
        is_spread |= labels.summaries["deviation"] & _are_close(stated, deviations, step)
        # A variance is a square, so the rounding of its numbers weighs more.
        is_spread |= labels.summaries["variance"] & _are_close(stated, variances, step * (1 + 2 * deviations))
    # For a group of one number, a spreadsheet writes an error such as `#DIV/0!`.
    is_meant = labels.summaries["deviation"] | labels.summaries["variance"]
    return is_spread | (is_meant & (groups.numbers < 2) & np.isnan(stated))


def _is_outer_sum(stated: Array, groups: _Groups, step: float, rows: Array) -> Array:
    """Whether a row that directly follows another sums up the groups since the last such run of rows."""
    follows_another = np.diff(rows, prepend=-1) == 1
    # Such a row has all records above it, so the difference between two of them is what lies in between.
    sums = np.diff(groups.sums[follows_another], prepend=0)
    numbers = np.diff(groups.numbers[follows_another], prepend=0)
    is_sum = np.zeros(len(rows), np.bool_)
    is_sum[follows_another] = (numbers > 1) & _are_close(stated[follows_another], sums, step * (numbers + 1) / 2)
    return is_sum


def _are_close(stated: Array, computed: Array, rounding: Array | float) -> Array:
    size = np.abs(stated)
    tolerance = np.minimum(rounding, _LARGEST_SHARE_OF_ROUNDING * size) + _FLOAT_ERROR * (size + 1)
    return np.abs(stated - computed) <= tolerance


def _rises_through(values: Array, row: int) -> bool:
    """Whether the numbers never fall from the first row to the one after this."""
    return row + 1 < len(values) and bool((np.diff(np.abs(values[: row + 2])) >= 0).all())
