"""What a plan needs of a source whose records can be read by number."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from types import MappingProxyType

from headrace._core.axes import PLANES
from headrace._core.columns import Columns
from headrace._core.errors import Origin, RowError
from headrace._core.memory import HEAP, Array
from headrace._core.schema import Feature
from headrace._ops.roles import Declared
from headrace._ops.stored_roles import StoredRoles
from headrace._order.hierarchy import Hierarchy
from headrace._order.request import Request
from headrace._sample_cache.records import content_stamps
from headrace._sources.one_call import OneCallReader
from headrace._sources.refused import RefusedColumns, refusal_text
from headrace._storage.demand import CacheDemand
from headrace._users_code.calling import UsersCode


class IndexedSource(ABC):
    schema: Mapping[str, Feature]
    length: int
    fingerprint: str
    """Identifies the data in saved states."""
    classes: Sequence[str] | None = None
    hierarchy: Hierarchy | None = None
    """Of the values of the column `label`."""
    roles: Mapping[str, Declared] | None = None
    """Of the columns that show one scene, as if a first `transform` had given them."""
    describes_upright_images = False
    """Whether its annotations refer to each photo as its EXIF orientation turns it."""
    stored_roles: StoredRoles | None = None
    """Those that `write_tfrecord` noted."""
    is_users_code = False
    """Whether records come from code that could change while the fingerprint does not."""
    refused: Mapping[str, str] = MappingProxyType({})
    """Why some columns of the schema cannot be read. A source that has any calls `require_readable` in `fetch`."""

    @abstractmethod
    def fetch(self, request: Request, columns: Sequence[str]) -> Columns:
        """Writes the records at `request.positions` into the request's memory. Raises `RowError` or `UnknownRow`."""

    @abstractmethod
    def __str__(self) -> str: ...

    def refused_among(self, columns: Sequence[str]) -> dict[str, str]:
        return {name: reason for name, reason in self.refused.items() if name in columns}

    def require_readable(self, columns: Sequence[str]) -> None:
        if reasons := self.refused_among(columns):
            raise RefusedColumns(f"{refusal_text(self, reasons)} Choose the other columns with select_columns.")

    @property
    def overlapping_neighbours(self) -> int:
        """How many of the records after it a record shares data with, as windows of tokens do."""
        return 0

    @property
    def repeats_targets(self) -> bool:
        """Whether two records may hold the same target of a language model."""
        return False

    @property
    def users_code(self) -> list[UsersCode]:
        return []

    def numbered(self, ordinals: Iterator[int]) -> "IndexedSource":
        """Takes an ordinal, if its draws are keyed."""
        return self

    def one_call_reader(self, columns: Sequence[str]) -> OneCallReader | None:
        return None

    def origin(self, record: int) -> Origin:
        return Origin(str(self), record)

    def origins(self, record: int, column: str | None) -> list[Origin]:
        return [self.origin(record)]

    def cache_key(self) -> str:
        """Tells this data from other data in a cache on disk."""
        columns = [f"({name!r}, {_feature_key(feature)})" for name, feature in self.schema.items()]
        return f"{self.fingerprint} {self.length} [{', '.join(columns)}]"

    def stamps(self, request: Request, columns: Sequence[str]) -> Array:
        """A hash for each record of whatever could change without the fingerprint changing."""
        fetched = self.fetch(request._replace(memory=HEAP), columns)
        return content_stamps(fetched, len(request.positions))

    def cache_demand(self, columns: Sequence[str]) -> CacheDemand:
        return CacheDemand()

    def start_downloads(self, request: Request, columns: Sequence[str], fits: bool) -> None:
        """Starts to download these records, without waiting. `fits` is whether all that is read stays cached."""
        return


def _feature_key(feature: Feature) -> str:
    """Caches on disk are found by this text, so its form must never change."""
    arguments = [repr(None if feature.dtype is None else str(feature.dtype))]
    if feature.shape != ():
        arguments.append(repr(feature.shape))
    if feature.default is not None:
        arguments.append(f"default={feature.default!r}")
    if feature.axes == PLANES:
        arguments.append("channels_first=True")
    elif feature.axes is not None:
        arguments.append(f"axes={' '.join(feature.axes)!r}")
    return f"hr.Feature({', '.join(arguments)})"


class UnknownRow(Exception):
    """A read of several records failed, for the reason in `__cause__`. The engine finds out which one."""


class NullValue(RowError):
    """A sound file has no value where the column needs one."""
