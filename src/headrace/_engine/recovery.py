"""Fetches a chunk in spite of damaged records and flaky storage."""

import time
import traceback
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice, pairwise

import numpy as np

from headrace._core.columns import Columns
from headrace._core.errors import Origin, RecordError, RowError, spare_its_row
from headrace._core.memory import Array
from headrace._order.keys import Purpose, uniform
from headrace._order.request import Cancelled, Request, request_for
from headrace._plan.nodes import Node
from headrace._plan.unindexed import on_another_sample
from headrace._sources.source import UnknownRow

_RETRY_PAUSES = (0.02, 0.1, 0.5)
_REPLACEMENT_DRAWS = 64
_MOST_STAND_INS = 256
# A filter with no index may turn most draws down.
_FILTERED_DRAWS = 2**14


@dataclass
class Fetched:
    """The chunk's rows in order, up to the first that failed for good."""

    pieces: list[Columns] = field(default_factory=list)
    sizes: list[int] = field(default_factory=list)
    replaced: list[tuple[int, RecordError]] = field(default_factory=list)
    failure: BaseException | None = None

    def add(self, piece: Columns, size: int) -> None:
        self.pieces.append(piece)
        self.sizes.append(size)

    @classmethod
    def joined(cls, parts: Iterable["Fetched"]) -> "Fetched":
        whole = cls()
        for part in parts:
            whole.replaced += [(sum(whole.sizes) + row, error) for row, error in part.replaced]
            whole.pieces += part.pieces
            whole.sizes += part.sizes
            if part.failure is not None:
                whole.failure = part.failure
                break
        return whole


def name_record(root: Node, request: Request, error: RowError) -> Exception:
    return _named(root, request.rows(slice(error.row, error.row + 1)), error)


def origins_at(root: Node, seed: int, epoch: int, position: int, column: str | None) -> list[Origin]:
    return root.origins(request_for(np.array([position]), seed, epoch), column)


def _named(root: Node, row: Request, error: RowError) -> Exception:
    return error.naming(root.origins_of(row, error))


class Fetcher:
    """Operators stop at their first bad row. This goes back for the rows around it."""

    def __init__(self, root: Node, replaces: bool) -> None:
        self._root, self._replaces = root, replaces

    def fetch(self, request: Request) -> Fetched:
        fetched = Fetched()
        try:
            self._fetch_into(fetched, request)
        except Cancelled:
            fetched.failure = Cancelled()  # Its traceback would keep the chunk's buffers in a cycle.
        except BaseException as failure:  # Even SystemExit belongs to the thread that asked.
            fetched.failure = failure
        return fetched

    def fetch_again(self, request: Request, earlier: Fetched, columns: Columns, rows: Array) -> Fetched:
        """Replaces these rows of what was fetched earlier. `columns` are its pieces, joined."""
        is_again = np.zeros(sum(earlier.sizes), bool)
        is_again[rows] = True

        def run_of(start: int, stop: int) -> Fetched:
            if is_again[start]:
                return self.fetch(request.rows(slice(start, stop)))
            piece = {name: column[start:stop] for name, column in columns.items()}
            replaced = [(row - start, error) for row, error in earlier.replaced if start <= row < stop]
            return Fetched([piece], [stop - start], replaced)

        edges = [0, *(np.flatnonzero(np.diff(is_again)) + 1).tolist(), len(is_again)]
        fetched = Fetched.joined(run_of(start, stop) for start, stop in pairwise(edges))
        if fetched.failure is None:
            fetched.failure = earlier.failure
        return fetched

    def _attempt(self, request: Request) -> Columns | RowError | UnknownRow:
        request.raise_if_stopped()
        if request.worker_seeds:
            request.worker_seeds.start_over()
        try:
            return self._root.fetch(request)
        except (RowError, UnknownRow) as error:
            return error.with_traceback(None)  # Its frames hold the chunk's buffers.

    def _fetch_into(self, fetched: Fetched, request: Request) -> None:
        rows = len(request.positions)
        outcome = self._attempt(request) if rows else None
        if isinstance(outcome, RowError):
            self._fetch_into(fetched, request.rows(slice(outcome.row)))
            self._recover(fetched, request.rows(slice(outcome.row, outcome.row + 1)), outcome)
            self._fetch_halves(fetched, request.rows(slice(outcome.row + 1, None)))
        elif isinstance(outcome, UnknownRow):
            replaced, cause = len(fetched.replaced), outcome.__cause__
            self._fetch_halves(fetched, request)
            if len(fetched.replaced) == replaced and cause and not isinstance(cause, OSError):
                raise cause  # No single record repeats it, but it did happen.
        elif outcome is not None:
            fetched.add(outcome, rows)

    def _fetch_halves(self, fetched: Fetched, request: Request) -> None:
        """Halving keeps many bad rows in one chunk from costing quadratic time."""
        middle = len(request.positions) // 2
        self._fetch_into(fetched, request.rows(slice(middle)))
        self._fetch_into(fetched, request.rows(slice(middle, None)))

    def _recover(self, fetched: Fetched, row: Request, error: RowError) -> None:
        outcome = self._retried(row, error)
        if isinstance(outcome, RowError):
            damages = [self._damage(row, outcome)]
            outcome = self._mended(row, outcome, damages) or self._replacement(row, damages[0])
            fetched.replaced += [(sum(fetched.sizes), damage) for damage in damages]
        fetched.add(outcome, 1)

    def _damage(self, row: Request, error: RowError) -> RecordError:
        """Raises it, unless it is to be replaced."""
        damage = _named(self._root, row, error)
        if not self._replaces or not isinstance(damage, RecordError):
            raise damage
        damage.add_note(_forget_traceback(error))
        return damage

    def _mended(self, row: Request, error: RowError, damages: list[RecordError]) -> Columns | None:
        """An episode, pack or bucket without its damaged members, if it can be made so."""
        while error.member is not None and len(row.damaged) < _MOST_STAND_INS:
            row = row._replace(damaged=(*row.damaged, error.member))
            if not isinstance(outcome := self._retried(row, self._attempt(row)), RowError):
                for damage in damages if error.member_is_left_out else ():
                    spare_its_row(damage)
                return outcome
            if (error := outcome).member is not None:
                damages.append(self._damage(row, error))
        return None

    def _retried(self, row: Request, outcome: Columns | RowError | UnknownRow) -> Columns | RowError:
        """Tries one row again for as long as its failure is one of I/O."""
        for pause in _RETRY_PAUSES:
            if isinstance(outcome, RowError) and outcome.is_io_failure:
                row.stopped.wait(pause) if row.stopped else time.sleep(pause)
                outcome = self._attempt(row)
        assert not isinstance(outcome, UnknownRow), "a read of one record knows its row"
        return outcome

    def _replacement(self, row: Request, damage: RecordError) -> Columns:
        """Another sample of the same dataset, drawn by the damaged one's position and augmented as it would be."""
        draws = uniform(row.keys(Purpose.REPLACE, 0), _FILTERED_DRAWS if row.supplied else _REPLACEMENT_DRAWS)
        others = (other for draw in draws.reshape(-1, 1) if (other := on_another_sample(self._root, row, draw)))
        for other in islice(others, _REPLACEMENT_DRAWS):
            outcome = self._retried(other, self._attempt(other))
            if not isinstance(outcome, RowError):
                return outcome
            if outcome.is_io_failure:
                raise name_record(self._root, other, outcome)
            _forget_traceback(outcome)
        damage.add_note(f"Up to {_REPLACEMENT_DRAWS} other samples were drawn to replace it, and none was sound.")
        raise damage


def _forget_traceback(error: RowError) -> str:
    """Returns it as text. Its frames refer to the error in turn, and would keep the chunk's buffers alive."""
    if isinstance(error.cause, str):
        return ""
    text = "".join(traceback.format_tb(error.cause.__traceback__))
    cause: BaseException | None = error.cause
    while cause is not None and cause.__traceback__ is not None:
        cause.__traceback__, cause = None, cause.__cause__ or cause.__context__
    return text
