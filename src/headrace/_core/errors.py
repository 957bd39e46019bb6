"""Errors that name a record, and the checks of arguments that every module makes."""

import difflib
import operator
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, SupportsInt

from headrace._core.private_errors import without_private_class
from headrace._core.redacting import redacted


class Origin(NamedTuple):
    """Where a record is stored."""

    source: str
    record: int
    file: str | None = None
    offset: int | None = None

    def __str__(self) -> str:
        offset = "" if self.offset is None else f" at offset {self.offset}"
        return f"{redacted(self.file or self.source)}, record {self.record}{offset}"


class _NamesRecord:
    _origins: tuple[Origin, ...] = ()
    file: str | None = None
    record: int | None = None
    """Counted from 0 within the file, or within the source if a file holds one record."""
    column: str | None = None


class RecordError(_NamesRecord, ValueError):
    """A `ValueError` that says that a record is damaged, or that an op or a function failed on it.

    If a function of yours raised, its exception is the `__cause__`. A loader with `on_error="replace"` or
    `on_error="mask"` goes on past such records.

    Attributes:
        file: The path or URL of the record's file, or None if there is none.
        record: The record's number, or None if it is unknown. It counts from 0 within the file, or within the source if
            each file holds one record.
        column: The name of the column, or None if no single column is at fault.

    Example:
        >>> photos = hr.from_arrays({"image": [b"no image"]}).transform("image", T.DecodeImage())
        >>> try:
        ...     photos[0]
        ... except hr.RecordError as error:
        ...     print(error.record, error.column)
        0 image
    """

    _spoils_its_row = True


class ReadError(_NamesRecord, OSError):
    """An `OSError` that says that a record could not be fetched, even after retries.

    The data may well be sound, so a loader's `on_error` never hides this error.

    Attributes:
        file: The path or URL of the record's file, or None if there is none.
        record: The record's number, or None if it is unknown. It counts from 0 within the file, or within the source if
            each file holds one record.
        column: The name of the column, or None if no single column is at fault.

    Example:
        >>> notes = hr.from_arrays({"note": ["lost.txt"]}).transform("note", T.ReadFile())
        >>> try:
        ...     notes[0]
        ... except hr.ReadError as error:
        ...     print(error.record, error.column)
        0 note
    """


class RowError(Exception):
    """A failure in one row of a chunk. Operators know only the row; the engine finds the record."""

    involves_partners = False
    """Whether the row's other columns may be at fault as much as `column`."""
    origins: list[Origin] | None = None
    """If the row is made of several samples: the records of the one that failed."""
    member: int | None = None
    """Its position, if the row can be made without it."""
    member_is_left_out = False
    """Whether no other sample takes its place then."""

    def __init__(self, row: SupportsInt, cause: str | Exception, column: str | None = None) -> None:
        super().__init__(row, cause, column)
        self.row, self.cause, self.column = int(row), cause, column

    def naming(self, origins: list[Origin]) -> RecordError | ReadError:
        """The error that users see."""
        column = "" if self.column is None else f", column {self.column!r}"
        raised = None if isinstance(self.cause, str) else without_private_class(self.cause)
        cause = str(self.cause) if raised is None else f"{type(raised).__name__}: {raised}"
        message = f"{' and '.join(map(str, origins))}{column}: {redacted(cause)}"
        error = ReadError(message) if self.is_io_failure else RecordError(message)
        error.file = origins[0].file and redacted(origins[0].file)
        error.record, error.column = origins[0].record, self.column
        error._origins = tuple(origins)
        error.__cause__ = raised
        return error

    @property
    def is_io_failure(self) -> bool:
        if not isinstance(self.cause, OSError):
            return False
        innermost = self.cause.__traceback__
        while innermost and innermost.tb_next:
            innermost = innermost.tb_next
        module = innermost.tb_frame.f_globals.get("__name__", "") if innermost else ""
        # Pillow reports damaged images as an OSError without an error number.
        return self.cause.errno is not None or not module.startswith("PIL.")


def origins_of(error: RecordError) -> tuple[Origin, ...]:
    """They tell one damaged record from another."""
    return error._origins


def spoils_its_row(error: RecordError) -> bool:
    return error._spoils_its_row


def spare_its_row(error: RecordError) -> None:
    """The damaged record is left out of its episode, pack or bucket, whose other members are sound."""
    error._spoils_its_row = False


class blaming_column:
    """Names the column in a `RowError`. Each op enters one, and a class costs a quarter of a generator's calls."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, RowError):
            error.column = error.column or self._name


@contextmanager
def blaming_rows(rows: Any) -> Iterator[None]:
    """For work on some rows of a chunk."""
    try:
        yield
    except RowError as error:
        error.row = int(rows[error.row])
        raise


def require_columns(names: Iterable[str], available: Collection[str]) -> None:
    for name in names:
        if name not in available:
            close = difflib.get_close_matches(str(name), map(str, available), n=1)
            hint = f" Did you mean {close[0]!r}?" if close else ""
            raise ValueError(f"There is no column {name!r}; the columns are {list(available)}.{hint}")


def whole_number(name: str, value: Any, minimum: int = 0) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be a whole number, not {value!r}.")
    if value < minimum:
        raise ValueError(f"{name} must be at least {minimum}, not {value}.")
    return operator.index(value)


def optional_whole_number(name: str, value: Any, minimum: int = 0) -> int | None:
    return None if value is None else whole_number(name, value, minimum)


def require_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")
