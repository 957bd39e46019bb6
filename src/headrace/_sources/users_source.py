"""`Source`, which users subclass, and the adapter through which a plan reads one."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace._core.columns import Columns, copy_of
from headrace._core.errors import RowError
from headrace._core.memory import Array
from headrace._core.schema import Feature
from headrace._order.request import Request
from headrace._sources.source import IndexedSource, UnknownRow
from headrace._users_code.calling import UsersCode, calling


class Source(ABC):
    """The base class of a format of your own, whose records can be read by number.

    Subclass it, set `schema`, `length` and `fingerprint`, write `read`, and pass an instance to `hr.from_source`.
    Shuffling, ranks, resuming and the handling of errors then work as for any other source.

    Example:
        >>> class Squares(hr.Source):
        ...     schema = {"square": hr.Feature("int64")}
        ...     length = 1000
        ...     fingerprint = "squares, version 1"
        ...
        ...     def read(self, ids, columns):
        ...         return {"square": ids**2}
        >>> hr.from_source(Squares()).batch(4)[0]["square"].tolist()
        [0, 1, 4, 9]
    """

    schema: Mapping[str, Feature]
    """An `hr.Feature` for each column, by name."""
    length: int
    """The number of records."""
    fingerprint: str
    """A text that identifies the data in saved states. It should be the same wherever the data is mounted."""
    classes: Sequence[str] | None = None
    """The name of each value of the column `label`. It is optional."""
    concurrent: bool = True
    """Whether several threads may call `read` at once. If not, the calls take turns, in the order of the samples."""

    _stored_name = "Source"

    @abstractmethod
    def read(self, ids: NDArray[np.int64], columns: Sequence[str]) -> Mapping[str, Any]:
        """Returns a mapping with the values of some columns for some records.

        Each column is an array, an `hr.Ragged` or a list, with one row for each id. The result is copied. By default
        several threads call this method at once. An `OSError` is retried, and any other exception counts as a damaged
        record.

        Args:
            ids: The numbers of the records, from 0 to `length - 1`, in any order.
            columns: The names of the columns that are needed. Any others in the result are ignored.

        Example:
            >>> class Words(hr.Source):
            ...     schema = {"word": hr.Feature("str")}
            ...     length = 3
            ...     fingerprint = "three words"
            ...
            ...     def read(self, ids, columns):
            ...         words = ["zero", "one", "two"]
            ...         return {"word": [words[number] for number in ids]}
            >>> hr.from_source(Words())[2]
            {'word': 'two'}
        """

    def __str__(self) -> str:
        return type(self).__name__


class UsersSource(IndexedSource):
    """Keeps the engine's methods off the user's class, where their names could clash with the user's own."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self.kind = type(source)
        self.schema, self.length, self.classes = source.schema, source.length, source.classes

    @property
    def fingerprint(self) -> str:  # type: ignore[override]
        return self._source.fingerprint

    def __str__(self) -> str:
        return str(self._source)

    # Two calls of `from_source` on one object read the same records.

    def __eq__(self, other: object) -> bool:
        return isinstance(other, UsersSource) and other._source is self._source

    def __hash__(self) -> int:
        return id(self._source)

    @property
    def users_code(self) -> list[UsersCode]:
        name = f"from_source({type(self._source).__name__})"
        return [UsersCode(self._source, name, bool(self._source.concurrent), gets_many_rows=True)]

    def stamps(self, request: Request, columns: Sequence[str]) -> Array:
        """The user's fingerprint vouches for the content."""
        return request.positions

    def fetch(self, request: Request, columns: Sequence[str]) -> Columns:
        with calling(request, *self.users_code) as before_call:
            before_call(0)
            return self._checked_read(request, columns)

    def _checked_read(self, request: Request, columns: Sequence[str]) -> Columns:
        try:
            values = self._source.read(request.positions.copy(), columns)
        except Exception as error:
            if len(request.positions) == 1:
                raise RowError(0, error) from None
            raise UnknownRow from error
        for name in columns:
            if name not in values or len(values[name]) != len(request.positions):
                raise ValueError(f"{self}.read must return the column {name!r} with one row for each id.")
        return {name: copy_of(values[name], request.memory, self.schema[name]) for name in columns}
