"""Threads that wait for storage. They end when they have no work, so there is nothing to shut down."""

import atexit
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from headrace._order.request import Cancelled

# Enough to hide an object store's latency, and few enough for its limit on requests.
_THREADS = 32
_STOP_CHECK_SECONDS = 0.05
_IDLE_SECONDS, _EXIT_SECONDS = 0.2, 2.0


class Transfer:
    """Runs `work(self)` in the background, unless `stopped` is set first."""

    def __init__(self, work: Callable[["Transfer"], Any], stopped: threading.Event | None = None) -> None:
        self._work: Callable[[Transfer], Any] | None = work
        self._stopped = stopped
        # Plain locks: Ctrl-C inside an Event's `wait` can leave that in a state which breaks `set`.
        self._claim, self._unfinished = threading.Lock(), threading.Lock()
        self._unfinished.acquire()
        self.is_done = False
        self._result: Any = None
        self.failure: BaseException | None = None

    def start(self, urgent: bool = False) -> "Transfer":
        _pool.add(self, urgent)
        return self

    @property
    def is_stopped(self) -> bool:
        return _pool.is_exiting or (self._stopped is not None and self._stopped.is_set())

    def pause(self, seconds: float = 0) -> None:
        """Work calls this between its steps. It raises if nobody wants the result any more."""
        if not seconds and not self.is_stopped:
            return
        deadline = time.monotonic() + seconds
        while not self.is_stopped:
            if (left := deadline - time.monotonic()) <= 0:
                return
            time.sleep(min(left, _STOP_CHECK_SECONDS))
        raise Cancelled

    def run(self) -> None:
        if self._claim.acquire(blocking=False) and self._work:
            try:
                self.pause()
                self._result = self._work(self)
            except BaseException as failure:
                self.failure = failure
            self._work, self.is_done = None, True
            self._unfinished.release()

    def wait(self, stopped: threading.Event | None = None) -> None:
        if threading.current_thread() in _pool.threads:  # If all of them waited, none would be left to run it.
            self.run()
        while not self.is_done:
            self.wait_briefly(stopped)

    def wait_briefly(self, stopped: threading.Event | None) -> None:
        if self._unfinished.acquire(timeout=_STOP_CHECK_SECONDS):
            self._unfinished.release()
        elif stopped is not None and stopped.is_set():
            raise Cancelled

    def result(self) -> Any:
        self.wait()
        if self.failure is not None:
            raise self.failure
        return self._result


def finished_in_order(transfers: Sequence[Transfer], stopped: threading.Event | None) -> Iterator[Transfer]:
    """For a caller that needs all of them. It sleeps until the last ends, rather than be woken by each."""
    unfinished = list(transfers)
    may_sleep = threading.current_thread() not in _pool.threads
    for transfer in transfers:
        while may_sleep and not transfer.is_done:
            while unfinished[-1].is_done and unfinished[-1] is not transfer:
                unfinished.pop()
            unfinished[-1].wait_briefly(stopped)
        transfer.wait(stopped)
        yield transfer


class _Pool:
    def __init__(self) -> None:
        self.is_exiting = False
        self.reset()

    def reset(self) -> None:
        self._lock = threading.RLock()
        self._arrival = threading.Condition(self._lock)
        self._queue: deque[Transfer] = deque()
        self._idle = 0
        self.threads: set[threading.Thread] = set()

    def add(self, transfer: Transfer, urgent: bool) -> None:
        with self._lock:  # Not the condition, whose `with` is Python code that Ctrl-C can leave locked.
            (self._queue.appendleft if urgent else self._queue.append)(transfer)
            self._arrival.notify()
            if len(self._queue) <= self._idle or len(self.threads) >= _THREADS:
                return
            self.threads.add(thread := threading.Thread(target=self._work, name="headrace-transfer", daemon=True))
        try:
            thread.start()
        except RuntimeError:  # The process may have no more threads. Those that it has will do the work.
            self.threads.discard(thread)
            if not self.threads:
                raise

    def _work(self) -> None:
        while True:
            with self._arrival:
                self._idle += 1
                self._arrival.wait_for(lambda: self._queue or self.is_exiting, _IDLE_SECONDS)
                self._idle -= 1
                if not self._queue:
                    self.threads.discard(threading.current_thread())
                    return
                transfer = self._queue.popleft()
            transfer.run()
            del transfer

    def stop(self) -> None:
        """A thread that returns from native code into a finalised interpreter can abort the process."""
        self.is_exiting, deadline = True, time.monotonic() + _EXIT_SECONDS
        with self._arrival:
            self._arrival.notify_all()
        for thread in self.threads.copy():
            if thread.is_alive():
                thread.join(max(0, deadline - time.monotonic()))


_pool = _Pool()
os.register_at_fork(after_in_child=_pool.reset)
atexit.register(_pool.stop)
