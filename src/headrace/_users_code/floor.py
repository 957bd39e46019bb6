"""Keeps the turns of two loaders apart if two threads wait for them at once, as those of TensorFlow may.

Two loaders often share something, such as a tokenizer or an open file, that nothing here can see.
"""

import os
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

from headrace._order.request import Cancelled

_POLL_SECONDS = 0.02
# A call may block for ever, or wait for another loader by way of a thread of its own.
_PATIENCE_SECONDS = 10.0
_PATIENCE_AFTER_STOP_SECONDS = 2.0

_Result = TypeVar("_Result")


@dataclass(eq=False)
class Speaker:
    """One turn of one piece of code."""

    name: str
    stopped: threading.Event | None
    thread: int = field(default_factory=threading.get_ident)
    calls: int = 0
    was_passed_over: bool = False
    _seen_calls: int = -1
    _seen_at: float = 0.0

    @property
    def is_stopped(self) -> bool:
        return self.stopped is not None and self.stopped.is_set()

    def is_stuck(self) -> bool:
        """Whether it has been in one call for too long. Those who wait for it keep asking, and so time its calls."""
        if self.calls != self._seen_calls:
            self._seen_calls, self._seen_at = self.calls, time.monotonic()
        patience = _PATIENCE_AFTER_STOP_SECONDS if self.is_stopped else _PATIENCE_SECONDS
        return time.monotonic() - self._seen_at > patience


class _Floor:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._changed = threading.Condition()
        self._holder: Speaker | None = None

    def take(self, speaker: Speaker) -> None:
        with self._changed:
            while (holder := self._holder) is not None:
                if holder.thread == speaker.thread:  # Code that runs a loader of its own.
                    return
                if speaker.is_stopped:
                    raise Cancelled
                if holder.is_stuck():
                    _pass_over(holder, speaker)
                    break
                self._changed.wait(_POLL_SECONDS)
            self._holder = speaker

    def leave(self, speaker: Speaker) -> None:
        with self._changed:
            if self._holder is speaker:
                self._holder = None
                self._changed.notify()

    def lend_during(self, wait: Callable[[], _Result]) -> _Result:
        """For a consumer that waits for its loader. It may itself be users' code, inside another loader."""
        holder = self._holder
        if holder is None or holder.thread != threading.get_ident():
            return wait()
        self.leave(holder)
        try:
            return wait()
        finally:
            self.take(holder)


def _pass_over(holder: Speaker, waiting: Speaker) -> None:
    import logging  # Slow to import, and rarely needed.

    holder.was_passed_over = True
    if not holder.is_stopped:
        logging.getLogger("headrace").warning(
            "One call of %s has taken over %.0f s, so %s no longer waits for it. If they share an object that is not "
            'safe on threads, pass executor="processes".',
            holder.name,
            _PATIENCE_SECONDS,
            waiting.name,
        )


FLOOR = _Floor()
os.register_at_fork(after_in_child=FLOOR.reset)  # Its holder does not live on in the child.
