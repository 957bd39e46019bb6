"""A progress bar that appears only if the work turns out slow, and only where someone is watching."""

import sys
import threading
import time
from typing import Any, Self

_PATIENCE_SECONDS = 1.0


class Progress:
    """Any thread may `advance`. Once the `with` block is left, that raises, which stops those threads."""

    def __init__(self, description: str, total: int | None) -> None:
        self._description, self._total = description, total
        self._done = 0
        self._due = time.monotonic() + _PATIENCE_SECONDS
        self._lock = threading.Lock()
        self._closed = False
        self._bar: Any = None

    def advance(self, amount: int) -> None:
        with self._lock:
            if self._closed:
                raise RuntimeError(f"{self._description} was abandoned.")
            self._done += amount
            if self._bar is None and time.monotonic() > self._due:
                self._bar = self._start_bar()
            if self._bar is not None:
                self._bar.update(self._bar.task_ids[0], completed=self._done, description=self._description)

    def describe(self, description: str) -> None:
        """Names the step that begins, and shows the bar at once, as steps that have names are slow."""
        self._description, self._due = description, 0
        self.advance(0)

    def _start_bar(self) -> Any:
        from rich import console, progress

        output = console.Console(file=sys.stderr)
        watched = output.is_terminal or output.is_jupyter
        bar = progress.Progress(
            console=output, refresh_per_second=4, transient=True, redirect_stdout=False, disable=not watched
        )
        bar.add_task(self._description, total=self._total)
        bar.start()
        return bar

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._closed = True
            if self._bar is not None:
                self._bar.stop()
