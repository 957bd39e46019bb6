"""Best-fit decreasing, in time that is linear in the sequences: the core counts equal lengths instead of sorting."""

import numpy as np

from headrace import _native
from headrace._core.memory import Array
from headrace._plan.grouping import Groups

# A table with a row for each length up to this costs less than sorting does, however few the sequences are.
_SMALL_TABLE = 4096


def count_packs(lengths: Array, capacity: int) -> int:
    kinds, length_of_kind = _by_kind(lengths)
    return _native.count_packs(kinds, length_of_kind, capacity)


def packs_of(lengths: Array, capacity: int) -> Groups:
    """The packs in the order in which they were begun, each with its longest sequence first."""
    kinds, length_of_kind = _by_kind(lengths)
    members = np.empty(len(lengths), np.int64)
    scratch = np.empty_like(members)  # NumPy asks for huge pages, which are quicker to touch than the core's own.
    offsets = _native.lay_out_packs(kinds, length_of_kind, capacity, members, scratch)
    return Groups(members, offsets)


def _by_kind(lengths: Array) -> tuple[Array, Array]:
    """Sequences of one kind are equally long. Returns each sequence's kind, and the kinds' lengths in rising order."""
    longest = int(lengths.max(initial=0))
    if longest <= max(len(lengths), _SMALL_TABLE):
        return lengths.astype(np.uint32, copy=False), np.arange(longest + 1)
    distinct, kinds = np.unique(lengths, return_inverse=True)
    return kinds.astype(np.uint32), distinct.astype(np.int64)
