"""What reading ahead tells the windowed shuffles of a chain, and what they remember from one stride to the next."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from headrace._core.memory import Array


class Spans(NamedTuple):
    """For each row, a stretch of neighbouring records. It may wrap around the end of the input."""

    starts: Array
    ends: Array

    def chosen(self, rows: Array) -> "Spans":
        return Spans(self.starts[rows], self.ends[rows])

    def first_of_each(self) -> Array:
        """The first row of each span. Spans with the same end count as one."""
        return np.sort(np.unique(self.ends, return_index=True)[1])

    def expanded(self) -> tuple[Array, Array]:
        """Returns the row of each record in the spans, and that record."""
        sizes = self.ends - self.starts
        rows = np.arange(len(sizes)).repeat(sizes)
        within = np.arange(len(rows)) - (sizes.cumsum() - sizes)[rows]
        return rows, self.starts[rows] + within


@dataclass
class Foresight:
    pieces: int = 1
    """How many pieces of a run to ask for at once, at most. The cache must hold that many windows."""
    rank: int = 0
    ranks: int = 1
    """Among how many ranks the lanes are dealt. It is 1 if every rank reads every lane."""
    latest_blocks: dict[object, Array] = field(default_factory=dict)
    """For each shuffle, the ends of the blocks that the stride before met."""
    latest_in_lanes: dict[object, Array] = field(default_factory=dict)
    """For each shuffle and each of its lanes, the end of the span that was asked for last."""
