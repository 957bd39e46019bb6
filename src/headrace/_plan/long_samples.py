"""Keeps the longest samples of an indexed `pack(overflow="split")` in memory.

Their pieces lie all over an epoch, so to read a whole sample for each piece would take quadratic time.
"""

from typing import Any

import numpy as np

from headrace._core.columns import Columns, columns_from, samples_from
from headrace._core.errors import blaming_rows
from headrace._core.memory import HEAP, Array
from headrace._order.request import Request
from headrace._plan.members import Members
from headrace._plan.nodes import Apply, Node
from headrace._plan.packing import Packing

_MOST_PIECES_UNHELD = 64
_MOST_HELD_TOKENS = 2**27
_MOST_READS = 1024


def records_to_hold(below: Node, packing: Packing, lengths: Array) -> Array:
    """The longest ones that fit. Raises if any other would be read too often."""
    if packing.overflow != "split":
        return np.empty(0, np.int64)
    long_records = np.flatnonzero(lengths > _MOST_PIECES_UNHELD * packing.length)
    longest_first = long_records[lengths[long_records].argsort(kind="stable")[::-1]]
    # Each piece has draws of its own.
    is_random = any(isinstance(node, Apply) and node.stage.random_part for node in below.walk())
    room = 0 if is_random else _MOST_HELD_TOKENS
    held = int(lengths[longest_first].cumsum(dtype=np.int64).searchsorted(room, side="right"))

    others = longest_first[held:]
    if len(others) and lengths[others[0]] > _MOST_READS * packing.length:
        reason = "a random step precedes it" if is_random else f"it holds at most {_MOST_HELD_TOKENS:,} tokens"
        raise ValueError(
            f"{packing} would read a sequence of {lengths[others[0]]:,} tokens again for each of its pieces, which is "
            f"limited to {_MOST_READS:,} times. It cannot keep it in memory, as {reason}. Store such sequences in "
            f"parts or as token files, or call shuffle(window=) before pack, which then reads each sequence once."
        )
    return longest_first[:held]


class LongSamples:
    """Each is computed once an epoch, as a function of the user's may give something else the next time."""

    def __init__(self, below: Node, packing: Packing, records: Array) -> None:
        self._below = below
        self._packing = packing
        self._records = records
        self._held: dict[int, tuple[int, dict[str, Any]]] = {}
        """The epoch and the sample, by record."""

    def __reduce__(self) -> tuple[Any, ...]:
        return LongSamples, (self._below, self._packing, self._records)

    def fetch(self, members: Members) -> Columns:
        """The same as `members.fetch()`."""
        if not len(self._records):
            return members.fetch()
        request = members.request
        records = self._below.records(request)
        is_long = np.isin(records, self._records)
        if not is_long.any():
            return members.fetch()

        by_row: dict[int, dict[str, Any]] = {}
        short_rows = np.flatnonzero(~is_long)
        if len(short_rows):
            with blaming_rows(short_rows):
                short_samples = samples_from(members.fetch(request.rows(short_rows)), len(short_rows))
            by_row.update(zip(short_rows.tolist(), short_samples, strict=True))
        for row in np.flatnonzero(is_long).tolist():
            with blaming_rows([row]):
                by_row[row] = self._sample(int(records[row]), members, request.rows(slice(row, row + 1)))

        # To stack the packed columns would copy them.
        samples = [by_row[row] for row in range(len(records))]
        return columns_from(samples, HEAP, self._below.features, self._stays_a_list)

    def _sample(self, record: int, members: Members, row: Request) -> dict[str, Any]:
        epoch = int(row.epochs[0])
        held = self._held.get(record)
        if held is None or held[0] != epoch:
            (sample,) = samples_from(members.fetch(row._replace(memory=HEAP)), 1)
            held = self._held[record] = epoch, sample
        return held[1]

    def _stays_a_list(self, name: str) -> bool:
        feature = self._below.features.get(name)
        return name in self._packing.packed or (feature is not None and feature.dtype == "object")
