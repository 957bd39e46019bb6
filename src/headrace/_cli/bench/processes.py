"""Processes that take orders, and that can be frozen or ended with all that they started."""

import multiprocessing
import os
import signal
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing import resource_tracker
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any, NamedTuple, Self

from headrace._core.failures import one_line, wants_traceback

_SPAWN = multiprocessing.get_context("spawn")
_GLANCE_SECONDS = 0.2
_QUIET_AND_OFFLINE = {
    "TF_CPP_MIN_LOG_LEVEL": "3",
    "NO_GCE_CHECK": "true",
    "DO_NOT_TRACK": "1",
    "ENABLE_PYGRAIN_PROMETHEUS_TELEMETRY": "false",
    "HF_HUB_OFFLINE": "1",
    "HF_DATASETS_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_UPDATE_DOWNLOAD_COUNTS": "0",
    "HF_DATASETS_DISABLE_PROGRESS_BARS": "1",
}
_FOLDERS = ("HEADRACE_CACHE", "HF_HOME", "HF_DATASETS_CACHE", "KERAS_HOME")
# These would hide the Hub, the user's token for it, and a Google machine's identity. No peer is given a URL.
_ONLY_FOR_LOCAL_DATA = ("HF_HUB_OFFLINE", "HF_HOME", "NO_GCE_CHECK")


@contextmanager
def workspace(is_remote: bool = False) -> Iterator[Path]:
    """A temporary folder that takes the caches of this process and of those that it starts."""
    before = os.environ.copy()
    with tempfile.TemporaryDirectory(prefix="headrace-bench-") as folder:
        variables = {**_QUIET_AND_OFFLINE, "TMPDIR": folder}
        variables |= {name: os.path.join(folder, name.lower()) for name in _FOLDERS}
        if is_remote:
            for name in _ONLY_FOR_LOCAL_DATA:
                del variables[name]
        os.environ.update(variables)
        try:
            yield Path(folder)
        finally:
            os.environ.clear()
            os.environ.update(before)


class RunnerFailed(RuntimeError):
    """It raised, crashed or hung."""


class _Raised(NamedTuple):
    message: str


class Runner:
    """Calls `serve(connection, *arguments)` in a new process, which leads a process group of its own."""

    def __init__(self, serve: Callable[..., None], *arguments: Any, is_silent: bool = False) -> None:
        self._connection, theirs = _SPAWN.Pipe()
        self._process = _SPAWN.Process(target=_main, args=(serve, theirs, arguments, is_silent))
        self._theirs = theirs

    def __enter__(self) -> Self:
        # Until it has its own group, Ctrl-C would reach it too. Starting the tracker lifts the mask, so that is first.
        resource_tracker.ensure_running()
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        with ExitStack() as unless_started:
            unless_started.callback(self.kill)
            try:
                self._process.start()
            finally:
                signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            unless_started.pop_all()
        self._theirs.close()
        return self

    def __exit__(self, *exception: object) -> None:
        self.kill()

    def send(self, order: Any) -> None:
        with suppress(ConnectionError):  # If it has died, `receive` says how.
            self._connection.send(order)

    def receive(self, timeout: float = float("inf")) -> Any:
        deadline = time.monotonic() + timeout
        # Forked workers hold the pipe open, so its end does not tell of a crash.
        while not self._connection.poll(_GLANCE_SECONDS):
            if not self._process.is_alive() and not self._connection.poll():
                raise self._crash()
            if time.monotonic() > deadline:
                raise RunnerFailed(f"it gave no answer in {timeout:g} s")
        try:
            answer = self._connection.recv()
        except (EOFError, ConnectionError):
            raise self._crash() from None
        if isinstance(answer, _Raised):
            raise RunnerFailed(answer.message)
        return answer

    def ask(self, order: Any, timeout: float) -> Any:
        """Lets it run only until it answers, and ends it if it fails."""
        self.send(order)
        self.thaw()
        try:
            answer = self.receive(timeout)
        except RunnerFailed:
            self.kill()
            raise
        self.freeze()
        return answer

    def freeze(self) -> None:
        self._signal(signal.SIGSTOP)

    def thaw(self) -> None:
        self._signal(signal.SIGCONT)

    def join(self) -> None:
        self._process.join()

    def kill(self) -> None:
        if self._process.pid and not self._connection.closed:
            self._process.kill()
            self._signal(signal.SIGKILL)
            self._process.join()
            self._connection.close()

    def _signal(self, number: int) -> None:
        assert self._process.pid
        with suppress(ProcessLookupError, PermissionError):  # The second is how macOS says that only zombies are left.
            os.killpg(self._process.pid, number)

    def _crash(self) -> RunnerFailed:
        self.kill()
        code = self._process.exitcode or 0
        return RunnerFailed(f"it crashed ({signal.strsignal(-code) if code < 0 else f'exit code {code}'})")


def _main(serve: Callable[..., None], driver: Connection, arguments: tuple[Any, ...], is_silent: bool) -> None:
    os.setpgid(0, 0)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    if is_silent and not wants_traceback():
        nowhere = os.open(os.devnull, os.O_WRONLY)
        os.dup2(nowhere, 1)
        os.dup2(nowhere, 2)
    try:
        serve(driver, *arguments)
    except Exception as error:
        traceback.print_exc()
        driver.send(_Raised(one_line(error)))


def _end_with_parent() -> None:
    """A frozen group needs no such help: the system hangs up on it when it is orphaned."""
    parent = multiprocessing.parent_process()
    assert parent
    wait([parent.sentinel])
    os.killpg(0, signal.SIGKILL)
