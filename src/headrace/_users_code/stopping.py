"""Tells the loops over users' functions that nobody waits for their results any more."""

import threading


class StopSignal(threading.Event):
    """An event that can be read with no call, as those loops read it for each sample. It is never cleared."""

    was_given = False

    def set(self) -> None:
        self.was_given = True
        super().set()
