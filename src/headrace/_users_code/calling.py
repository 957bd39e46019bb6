"""What every call of users' code goes through."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any, NamedTuple, cast

from headrace._core.errors import RowError
from headrace._order.keys import Purpose
from headrace._order.request import Cancelled, Request
from headrace._users_code.floor import FLOOR, Speaker
from headrace._users_code.lazy_files import noting_first_call
from headrace._users_code.reads import count_before_call, note_reads_since
from headrace._users_code.stopping import StopSignal

# Apart from the ordinals of all ops.
_ORDINAL_OF_WORKER_SEEDS = 1 << 60
# What sqlite3 and signal say.
_THREAD_FAULTS = ("can only be used in that same thread", "only works in main thread")
_NEVER_GIVEN = StopSignal()

BeforeCall = Callable[[int], None]
"""Takes the row that the next call is for. It raises `Cancelled` if nobody waits for that row any more."""


class UsersCode(NamedTuple):
    owner: Any
    """The function, op or data set itself."""
    name: str
    """For messages."""
    concurrent: bool
    """Whether several threads may run it at once."""
    gets_many_rows: bool = False


@contextmanager
def calling(request: Request, code: UsersCode) -> Iterator[BeforeCall]:
    """Within it, the code may be called for the request's rows. It first waits for their turn, if they need one."""
    reads_before = count_before_call()
    try:
        if request.worker_seeds:
            keys = request.keys(Purpose.AUGMENT, _ORDINAL_OF_WORKER_SEEDS).tolist()
            yield partial(_seed_for_row, request, keys, code.name)
        elif code.concurrent or not request.ticket:  # With no ticket, it runs in the thread that wants its result.
            with noting_first_call(code.owner), _naming_thread_faults(code.name):
                yield partial(_require_wanted, _signal_of(request))
        else:
            turn = turn_in_line(request, code.owner, code.name)
            with turn as speaker, noting_first_call(code.owner), _naming_thread_faults(code.name):
                yield partial(_note_progress, _signal_of(request), speaker)
    finally:
        note_reads_since(reads_before)


@contextmanager
def on_the_floor(speaker: Speaker) -> Iterator[None]:
    try:
        FLOOR.take(speaker)
        yield
    finally:
        FLOOR.leave(speaker)


@contextmanager
def turn_in_line(request: Request, code: object, name: str) -> Iterator[Speaker]:
    ticket, line, speaker = request.ticket, request.ticket.line, Speaker(name, request.stopped)
    paused = request.stopwatch.paused if request.stopwatch else nullcontext
    try:
        with paused():
            line.enter(ticket, code)
            if line.shares_floor:
                FLOOR.take(speaker)
        yield speaker
    finally:
        FLOOR.leave(speaker)
        if speaker.was_passed_over:  # Or each of its calls could hold the other loaders up as long again.
            line.shares_floor = False
        with paused():
            line.leave(ticket, code, name)


@contextmanager
def _naming_thread_faults(name: str) -> Iterator[None]:
    """They are no damage of one record, so `on_error` must not see them."""
    try:
        yield
    except Exception as error:
        cause = error.cause if isinstance(error, RowError) else error.__cause__ or error
        is_on_our_thread = threading.current_thread().name == "headrace"
        if is_on_our_thread and isinstance(cause, Exception) and any(text in str(cause) for text in _THREAD_FAULTS):
            raise RuntimeError(
                f"{name} uses something that works in one thread only ({cause}). Pass threads=0 to the loader, which "
                f"then runs everything in your thread."
            ) from cause
        raise


def _seed_for_row(request: Request, keys: list[int], name: str, row: int) -> None:
    request.raise_if_stopped()
    request.worker_seeds.seed(keys[row], name)


def _signal_of(request: Request) -> StopSignal:
    """Outside worker processes, only the engine's threads can be stopped."""
    return cast(StopSignal, request.stopped or _NEVER_GIVEN)


def _require_wanted(signal: StopSignal, row: int) -> None:
    if signal.was_given:
        raise Cancelled


def _note_progress(signal: StopSignal, speaker: Speaker, row: int) -> None:
    """It runs for each sample, so it reads no clock and calls no helper."""
    if signal.was_given:
        raise Cancelled
    speaker.calls += 1
