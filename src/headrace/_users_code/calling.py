"""What every call of users' code goes through."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any, NamedTuple

from headrace._order.keys import Purpose
from headrace._order.request import Request
from headrace._users_code.floor import FLOOR, Speaker
from headrace._users_code.lazy_files import noting_first_call

# Apart from the ordinals of all ops.
_ORDINAL_OF_WORKER_SEEDS = 1 << 60

BeforeCall = Callable[[int], None]
"""Takes the row that the next call is for. It raises `Cancelled` if nobody waits for that row any more."""


class UsersCode(NamedTuple):
    owner: Any
    """The function, op or data set itself."""
    name: str
    """For messages."""
    concurrent: bool
    """Whether several threads may run it at once."""


@contextmanager
def calling(request: Request, code: UsersCode) -> Iterator[BeforeCall]:
    """Within it, the code may be called for the request's rows. It first waits for their turn, if they need one."""
    if request.worker_seeds:
        keys = request.keys(Purpose.AUGMENT, _ORDINAL_OF_WORKER_SEEDS).tolist()
        yield partial(_seed_for_row, request, keys, code.name)
    elif code.concurrent:
        with noting_first_call(code.owner):
            yield lambda row: request.raise_if_stopped()
    else:
        speaker = Speaker(code.name, request.stopped)
        turn = _turn_in_line(request, code.owner, speaker) if request.ticket else on_the_floor(speaker)
        with turn, noting_first_call(code.owner):
            yield partial(_note_progress, request, speaker)


@contextmanager
def on_the_floor(speaker: Speaker) -> Iterator[None]:
    try:
        FLOOR.take(speaker)
        yield
    finally:
        FLOOR.leave(speaker)


@contextmanager
def _turn_in_line(request: Request, code: object, speaker: Speaker) -> Iterator[None]:
    ticket, line = request.ticket, request.ticket.line
    try:
        with request.stopwatch.paused() if request.stopwatch else nullcontext():
            line.enter(ticket, code)
            if line.shares_floor:
                FLOOR.take(speaker)
        line.draws.turn_begins()
        try:
            yield
        finally:
            line.draws.turn_ends()
    finally:
        FLOOR.leave(speaker)
        if speaker.was_passed_over:  # Or each of its calls could hold the other loaders up as long again.
            line.shares_floor = False
        line.leave(ticket, code, speaker.name)


def _seed_for_row(request: Request, keys: list[int], name: str, row: int) -> None:
    request.raise_if_stopped()
    request.worker_seeds.seed(keys[row], name)


def _note_progress(request: Request, speaker: Speaker, row: int) -> None:
    request.raise_if_stopped()
    speaker.call_began_at = time.monotonic()
