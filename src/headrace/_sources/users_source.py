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
    """Records that can be read by number. Subclass it, and pass an instance to `hr.from_source`."""

    schema: Mapping[str, Feature]
    """The columns."""
    length: int
    """The number of records."""
    fingerprint: str
    """Identifies the data in saved states. It should be the same wherever the data is mounted."""
    classes: Sequence[str] | None = None
    """The names that the column `label` counts through, if any."""
    concurrent: bool = True
    """Whether several threads may call `read` at once. If not, the calls take turns, in the order of the samples."""

    _stored_name = "Source"

    @abstractmethod
    def read(self, ids: NDArray[np.int64], columns: Sequence[str]) -> Mapping[str, Any]:
        """Returns, for each named column, an array, a `Ragged` or a list with one row for each id.

        An `OSError` is retried; any other exception is a damaged record.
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
