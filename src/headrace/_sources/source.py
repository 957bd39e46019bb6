"""The interface of a source."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headrace._columns import Columns, copy_of
from headrace._errors import Origin, RowError
from headrace._memory import HEAP, Array
from headrace._order.hierarchy import Hierarchy
from headrace._order.request import Request, request_for
from headrace._sample_cache.records import content_stamps
from headrace._schema import Feature
from headrace._storage.load import Load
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

    _is_users_code = False
    """Whether records come from code that could change while the fingerprint does not."""
    _hierarchy: Hierarchy | None = None
    """Of the values of the column `label`."""
    _stored_name = "Source"

    @abstractmethod
    def read(self, ids: NDArray[np.int64], columns: Sequence[str]) -> Mapping[str, Any]:
        """Returns, for each named column, an array, a `Ragged` or a list with one row for each id.

        An `OSError` is retried; any other exception is a damaged record.
        """

    def __str__(self) -> str:
        return type(self).__name__

    @property
    def _code(self) -> list[UsersCode]:
        return [UsersCode(self, f"from_source({type(self).__name__})", bool(self.concurrent), gets_many_rows=True)]

    def _numbered(self, ordinals: Iterator[int]) -> "Source":
        """Takes an ordinal, if its draws are keyed."""
        return self

    def _origin(self, record: int) -> Origin:
        return Origin(str(self), record)

    def _origins(self, record: int, column: str | None) -> list[Origin]:
        return [self._origin(record)]

    def _cache_key(self) -> str:
        """Tells this data from other data in a cache on disk."""
        columns = [f"({name!r}, {_feature_key(feature)})" for name, feature in self.schema.items()]
        return f"{self.fingerprint} {self.length} [{', '.join(columns)}]"

    def _stamps(self, request: Request, columns: Sequence[str]) -> Array:
        """A hash for each record of whatever could change without the fingerprint changing."""
        return request.positions

    def _load(self, columns: Sequence[str]) -> Load:
        return Load()

    def _foresee(self, request: Request, columns: Sequence[str], fits: bool) -> None:
        """Starts to download these records, without waiting. `fits` is whether all that is read stays cached."""
        return

    def _fetch(self, request: Request, columns: Sequence[str]) -> Columns:
        with calling(request, *self._code) as before_call:
            before_call(0)
            return self._checked_read(request, columns)

    def _checked_read(self, request: Request, columns: Sequence[str]) -> Columns:
        try:
            values = self.read(request.positions.copy(), columns)
        except Exception as error:
            if len(request.positions) == 1:
                raise RowError(0, error) from None
            raise UnknownRow from error
        for name in columns:
            if name not in values or len(values[name]) != len(request.positions):
                raise ValueError(f"{self}.read must return the column {name!r} with one row for each id.")
        return {name: copy_of(values[name], request.memory, self.schema[name]) for name in columns}


def _feature_key(feature: Feature) -> str:
    """Caches on disk are found by this text, so its form must never change."""
    arguments = [repr(None if feature.dtype is None else str(feature.dtype))]
    if feature.shape != ():
        arguments.append(repr(feature.shape))
    if feature.default is not None:
        arguments.append(f"default={feature.default!r}")
    if feature.channels_first:
        arguments.append("channels_first=True")
    return f"hr.Feature({', '.join(arguments)})"


class UnknownRow(Exception):
    """A read of several records failed, for the reason in `__cause__`. The engine finds out which one."""


class NullValue(RowError):
    """A sound file has no value where the column needs one."""


class BuiltInSource(Source):
    """Writes straight into the request's memory, and says itself which row failed."""

    @abstractmethod
    def _fetch(self, request: Request, columns: Sequence[str]) -> Columns: ...

    @property
    def _code(self) -> list[UsersCode]:
        return []

    def read(self, ids: NDArray[np.int64], columns: Sequence[str]) -> Mapping[str, Any]:
        return self._fetch(request_for(ids), columns)

    def _stamps(self, request: Request, columns: Sequence[str]) -> Array:
        return content_stamps(self._fetch(request._replace(memory=HEAP), columns), len(request.positions))
