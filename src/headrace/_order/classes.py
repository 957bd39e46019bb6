"""Where the samples of each class are."""

from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np

from headrace._core.memory import Array
from headrace._core.ragged import offsets_from
from headrace._order.order import hash_of


class Classes:
    """Classes are numbered in the order of their labels. It stores runs of one label, so sorted data costs nothing.

    Args:
        pieces: The label of each position, a piece at a time.
        names: What each whole-number label stands for.
    """

    def __init__(self, pieces: Iterable[Array], names: Sequence[str] | None) -> None:
        self._names, self.length = names, 0
        labels, starts = [], []
        for piece in pieces:
            firsts = np.flatnonzero(np.r_[True, piece[1:] != piece[:-1]])
            labels.append(piece[firsts])
            starts.append(firsts + self.length)
            self.length += len(piece)
        self.labels, numbers = np.unique(np.concatenate(labels), return_inverse=True)
        order, run_starts = numbers.argsort(kind="stable"), np.concatenate(starts)
        # With all samples sorted by class, these say where each run begins, and how far it was moved.
        self._run_ranks = offsets_from(np.diff(run_starts, append=self.length)[order])
        self._run_shifts = run_starts[order] - self._run_ranks[:-1]
        self._first_ranks = self._run_ranks[offsets_from(np.bincount(numbers))]
        self.sizes: Array = np.diff(self._first_ranks)

    def __len__(self) -> int:
        return len(self.sizes)

    def positions(self, classes: Array, members: Array) -> Array:
        """Of the `members[i]`-th sample of each class."""
        return self.in_class_order(self._first_ranks[classes] + members)

    def in_class_order(self, ranks: Array) -> Array:
        """The positions that a stable sort by class would bring to these ranks."""
        return ranks + self._run_shifts[self._run_ranks.searchsorted(ranks, side="right") - 1]

    def numbers_of(self, labels: Array) -> Array:
        """Leaves out the labels that no sample has."""
        numbers = self.labels.searchsorted(labels).clip(max=len(self) - 1)
        return numbers[self.labels[numbers] == labels]

    def name_of(self, number: int) -> str | None:
        label = self.labels[number]
        is_named = self._names is not None and isinstance(label, np.integer) and 0 <= label < len(self._names)
        return self._names[label] if is_named and self._names else None

    def describe(self, number: int) -> str:
        name = self.name_of(number)
        return f"class {self.labels[number : number + 1].tolist()[0]!r}{'' if name is None else f' ({name})'}"

    @cached_property
    def identity(self) -> str:
        """Saved states depend on it. It ignores where the pieces happened to cut a run."""
        is_new = np.r_[True, np.diff(self._run_shifts) != 0]
        return hash_of(self.sizes, self._run_ranks[:-1][is_new], self._run_shifts[is_new])
