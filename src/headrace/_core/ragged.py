"""Rows of different lengths, stored end to end."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray


class Ragged:
    """Holds rows of different lengths end to end, as a batch does for a column whose length varies.

    Row `i` is `values[offsets[i]:offsets[i + 1]]`. A `Ragged` has `len`, indexing, iteration, and slicing with a step
    of 1. Its two arguments are also its attributes.

    Args:
        values: All rows end to end, as an array, a tensor or a list. It is another `Ragged` if the steps of a sequence
            vary in length too.
        offsets: The index in `values` at which each row begins, and then the index at which the last row ends.

    Example:
        >>> rows = hr.Ragged([1, 2, 3, 4, 5], [0, 2, 2, 5])
        >>> len(rows), rows[2].tolist(), rows.lengths.tolist()
        (3, [3, 4, 5], [2, 0, 3])
    """

    __slots__ = ("offsets", "values")

    def __init__(self, values: Any, offsets: Any) -> None:
        self.values: Any = np.asarray(values) if isinstance(values, list | tuple) else values
        self.offsets: Any = np.asarray(offsets, np.int64) if isinstance(offsets, list | tuple) else offsets

    @property
    def lengths(self) -> Any:
        """The length of each row, as the same kind of array as `offsets`."""
        return self.offsets[1:] - self.offsets[:-1]

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, index: int | slice) -> Any:
        rows = range(len(self))[index]
        if isinstance(rows, int):
            return self.values[int(self.offsets[rows]) : int(self.offsets[rows + 1])]
        if rows.step != 1:
            raise IndexError("A Ragged can only be sliced with a step of 1.")
        offsets = self.offsets[rows.start : rows.start + len(rows) + 1]
        return Ragged(self.values[int(offsets[0]) : int(offsets[-1])], offsets - offsets[0])

    def __iter__(self) -> Iterator[Any]:
        return (self.values[start:stop] for start, stop in pairwise(self.offsets.tolist()))

    def tolist(self) -> list[Any]:
        """Returns the rows as Python lists.

        Example:
            >>> hr.Ragged([1, 2, 3], [0, 2, 3]).tolist()
            [[1, 2], [3]]
        """
        return [row.tolist() for row in self]

    def to(self, *arguments: Any, **options: Any) -> "Ragged":
        """Returns the same rows after torch's `Tensor.to`, which trainers call on the parts of a batch.

        The rows must be torch tensors. The offsets go to the device of the values, and keep their dtype.

        Args:
            *arguments: The arguments of `Tensor.to`, such as a device or a dtype.
            **options: Its keyword arguments, such as `non_blocking`.

        Example:
            >>> import torch
            >>> rows = hr.Ragged(torch.tensor([1, 2, 3]), torch.tensor([0, 2, 3]))
            >>> rows.to("cpu", torch.float32).tolist()
            [[1.0, 2.0], [3.0]]
        """
        values = self.values.to(*arguments, **options)
        return Ragged(values, self.offsets.to(values.offsets.device if isinstance(values, Ragged) else values.device))

    def __repr__(self) -> str:
        return f"hr.Ragged(values={self.values!r}, offsets={self.offsets!r})"


def offsets_from(lengths: Any) -> NDArray[np.int64]:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def numbered_within(lengths: NDArray[np.int64]) -> NDArray[np.int64]:
    """The number of each value within its row: lengths of 2 and 3 give 0, 1, 0, 1, 2."""
    ends = lengths.cumsum()
    return np.arange(ends[-1] if len(ends) else 0) - (ends - lengths).repeat(lengths)


def concatenate(parts: Sequence[Any]) -> Any:
    """Joins arrays, or Raggeds, along their first axis."""
    if isinstance(parts[0], Ragged):
        lengths = np.concatenate([part.lengths for part in parts])
        used = [part.values[int(part.offsets[0]) : int(part.offsets[-1])] for part in parts]
        return Ragged(concatenate(used), offsets_from(lengths))
    # An empty Python list becomes float64 of rank 1, which must not decide the dtype or shape of the rest.
    return np.concatenate([part for part in parts if len(part)] or parts[:1])


def ragged_from(rows: Sequence[Any]) -> Ragged:
    return Ragged(concatenate(rows), offsets_from([len(row) for row in rows]))


def map_arrays(convert: Callable[..., Any], value: Any, *arguments: Any) -> Any:
    """Converts the numbers of a column. Lists stay as they are."""
    if isinstance(value, np.ndarray) or (isinstance(value, np.generic) and not isinstance(value, str | bytes)):
        return convert(value, *arguments)
    if isinstance(value, Ragged):
        return Ragged(map_arrays(convert, value.values, *arguments), convert(value.offsets, *arguments))
    return value
