"""Explains the silence when an iterable that takes turns waits for the loop, while the loop reads it ahead."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from headrace._engine.workers import Workers

_PATIENCE_SECONDS = 10.0


class StallWatch:
    """The loop's own thread is stuck in such a read, so another one must speak. It cannot tell slow from stuck."""

    def __init__(self, name: str, workers: Workers) -> None:
        self._name, self._stopped = name, workers.stopped
        self._began_at: float | None = None
        workers.start_thread(self._watch)

    @contextmanager
    def reading_ahead(self) -> Iterator[None]:
        self._began_at = time.monotonic()
        try:
            yield
        finally:
            self._began_at = None

    def _watch(self) -> None:
        while not self._stopped.wait(_PATIENCE_SECONDS / 10):
            began_at = self._began_at
            if began_at is not None and time.monotonic() - began_at > _PATIENCE_SECONDS:
                self._tell()
                return

    def _tell(self) -> None:
        import logging  # Slow to import, and rarely needed.

        logging.getLogger("headrace").warning(
            "Reading ahead in %s has held the loop up for %.0f s. If the iterable waits for something that the loop "
            "does, it will wait for ever: pass prefetch=0 to the loader.",
            self._name,
            _PATIENCE_SECONDS,
        )
