"""How long a failing store is waited for."""

import errno
import logging
import math
import random
import time
from collections.abc import Callable
from typing import TypeVar

from headrace._storage.stores.store import Failure
from headrace._storage.transfers import Transfer
from headrace._storage.urls import shown

_Result = TypeVar("_Result")

PATIENCE_VARIABLE = "HEADRACE_STORE_PATIENCE"
# The Hugging Face Hub counts requests in windows of five minutes, and a whole window has to fit.
DEFAULT_SECONDS = 330.0
# For a host that has never answered, as its name is probably wrong.
_BRIEF_SECONDS = 4.0
_FIRST_PAUSE_SECONDS = 0.02
_LONGEST_PAUSE_SECONDS = 10.0
_SILENT_SECONDS = 10.0
_SECONDS_BETWEEN_NOTICES = 60.0
# The layers above try a failed read again, and must not multiply the patience.
_EXHAUSTED_SECONDS = 10.0

_log = logging.getLogger("headrace")
# Apart from the global generator, which users seed.
_jitter = random.Random()
_addresses_that_answered: set[str] = set()


class Patience:
    """Shared by all requests to one store, so that they pause together and report once."""

    def __init__(self, address: str, seconds: float) -> None:
        self._address = address
        self._seconds = seconds
        self._quiet_until = -math.inf
        self._exhausted_until = -math.inf
        self._next_notice = -math.inf

    def retried(self, url: str, transfer: Transfer, attempt: Callable[[], _Result], is_known: bool = False) -> _Result:
        """Repeats `attempt` while its failures may pass. `is_known` says that the object has been seen before."""
        began = time.monotonic()
        pause = _FIRST_PAUSE_SECONDS
        transfer.pause(self._quiet_until - began)
        while True:
            try:
                result = attempt()
            except Failure as caught:
                failure = caught
            else:
                _addresses_that_answered.add(self._address)
                return result
            # Errors are raised out here, so that no library's exception, with its secrets, is attached.
            if failure.is_answer or is_known:
                _addresses_that_answered.add(self._address)
            if not failure.may_pass:
                raise OSError(failure.number, failure.text_for(shown(url)))
            self._wait(failure, shown(url), began, pause * (0.5 + _jitter.random()), transfer)
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)

    def _wait(self, failure: Failure, shown_url: str, began: float, pause: float, transfer: Transfer) -> None:
        """Returns when the next attempt is due, or raises if there is to be none."""
        now = time.monotonic()
        problem = failure.text_for(shown_url)
        has_answered = self._address in _addresses_that_answered
        seconds = self._seconds if has_answered else min(self._seconds, _BRIEF_SECONDS)
        deadline = began + seconds
        if failure.retry_after:
            problem += f", with a request to wait {failure.retry_after:.0f} s"
        if now + failure.retry_after >= deadline or now < self._exhausted_until:
            self._exhausted_until = now + min(seconds, _EXHAUSTED_SECONDS)
            if not has_answered:
                raise OSError(errno.EIO, f"{problem}. {self._address} has never answered, so check that address")
            advice = f"To wait longer, set {PATIENCE_VARIABLE} or storage_options={{'patience': seconds}}"
            raise OSError(errno.EIO, f"{problem}. A store is waited for {seconds:g} s. {advice}")

        self._quiet_until = max(self._quiet_until, now + failure.retry_after)
        due = min(max(now, self._quiet_until) + pause, deadline)
        while now < due:
            self._report(problem, now, began, deadline)
            transfer.pause(min(due - now, _SILENT_SECONDS / 10))
            now = time.monotonic()

    def _report(self, problem: str, now: float, began: float, deadline: float) -> None:
        if now - began < _SILENT_SECONDS or now < self._next_notice:
            return
        self._next_notice = now + _SECONDS_BETWEEN_NOTICES
        _log.warning(
            "Headrace has waited %.0f s, and will try for %.0f s more: %s.", now - began, deadline - now, problem
        )
