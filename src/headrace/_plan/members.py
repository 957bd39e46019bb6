"""For nodes whose rows are made of several rows of their input: episodes, packs and buckets."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import Any

import numpy as np

from headrace._core.columns import MISSING, Columns
from headrace._core.errors import Origin, RowError, blaming_rows
from headrace._core.memory import Array
from headrace._core.ragged import Ragged, numbered_within, offsets_from
from headrace._core.schema import UNKNOWN, Feature, Schema, is_ragged
from headrace._core.sounds import refuse_own_rates
from headrace._order.keys import fold
from headrace._order.request import Request
from headrace._plan.collation import collate, is_ready
from headrace._plan.nodes import Node
from headrace._sources.source import UnknownRow


class MadeOfMembers(Node):
    """Its rows are its records, and its columns are not those of its inputs."""

    @property
    def record_count(self) -> int:
        return self.length or 0

    def records(self, request: Request) -> Array:
        return request.positions

    def origins(self, request: Request, column: str | None) -> list[Origin]:
        return [Origin(str(self), int(request.positions[0]))]


class Members:
    """The rows of `below` that a request's rows are made of. Row `i` has `sizes[i]` of them."""

    def __init__(self, below: Node, request: Request, positions: Array, sizes: Array, first_slots: Any = 0) -> None:
        self._below = below
        self._owners = np.arange(len(sizes)).repeat(sizes)
        owners = request.rows(self._owners)
        slots = numbered_within(sizes) + first_slots
        if owners.slots is not None:  # The rows are themselves members of groups.
            slots = fold(owners.slots, slots)
        self.request = owners._replace(positions=positions, slots=slots, damaged=())

    def fetch(self, some: Request | None = None) -> Columns:
        """All members, or some rows of their request."""
        request = self.request if some is None else some
        try:
            return self._below.fetch(request)
        except UnknownRow as failure:  # The engine could narrow it down only to a whole group.
            for row in range(len(request.positions)):
                with blaming_rows([row]):
                    self._below.fetch(request.rows(slice(row, row + 1)))
            cause = failure.__cause__ or failure
        raise RowError(0, cause) if isinstance(cause, OSError) else cause

    def stamps(self, rows: int) -> Array:
        """One for each of the request's rows, from those of its members."""
        stamps = np.zeros(rows, np.int64)
        np.add.at(stamps, self._owners, fold(self._below.stamps(self.request), self.request.positions))
        return stamps

    @contextmanager
    def blamed(self, may_be_mended: bool = False) -> Iterator[None]:
        """Turns the failure of a member into that of its row, which still names the member's record."""
        try:
            yield
        except RowError as error:
            member = self.request.rows(slice(error.row, error.row + 1))
            error.origins = self._below.origins_of(member, error)
            error.member = int(member.positions[0]) if may_be_mended else None
            error.row = int(self._owners[error.row])
            raise


def nested(columns: Columns, sizes: Array, schema: Schema, are_equal: bool = False) -> Columns:
    """Makes one value of each group's rows, as a batch of them would be. `are_equal` is whether sizes never vary."""
    refuse_own_rates(columns, "A stack of views, an episode or a pack")
    offsets = offsets_from(sizes)
    result: Columns = {}
    for name, column in columns.items():
        if not (isinstance(column, np.ndarray) and is_ready(column, schema.get(name, UNKNOWN))):
            result |= each_group({name: column}, offsets, lambda group: collate(group, schema))
        elif are_equal:
            result[name] = column.reshape(len(sizes), sizes[0], *column.shape[1:])
        else:
            result[name] = Ragged(column, offsets)
    return result


def each_group(columns: Columns, offsets: Array, form: Callable[[Columns], dict[str, Any]]) -> Columns:
    groups = []
    for start, end in pairwise(offsets.tolist()):
        with blaming_rows(range(start, end)):
            groups.append(form({name: column[start:end] for name, column in columns.items()}))
    names = dict.fromkeys(name for group in groups for name in group)
    return {name: [group.get(name, MISSING) for group in groups] for name in names}


def feature_of_group(member: Feature, size: int | None) -> Feature:
    # A `Ragged` of `Ragged`s has neither size fixed.
    shape = None if member.shape is None else (None if is_ragged(member) else size, *member.shape)
    return Feature(member.dtype, shape, channels_first=member.channels_first)
