"""Starts and ends a worker's process. It is a new Python and no fork, so CUDA in this process does no harm.

`multiprocessing` would run the user's script again in each worker, which then needs a `__main__` guard.
"""

import fcntl
import inspect
import math
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import cloudpickle
import psutil

from headrace._engine.backends.backend import POLL_SECONDS, WorkerDied
from headrace._engine.backends.process_worker import Setup
from headrace._engine.backends.shared_file import SharedFile
from headrace._order.request import Cancelled

# Each worker has one core, so libraries must not start a thread for every core in each.
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "RAYON_NUM_THREADS")
# A process that is stuck in the kernel, as on a lost network disk, does not end even when it is killed.
_SECONDS_TO_END = 1.0
_STANDARD_STREAMS = 3

# Ctrl-C reaches the whole group, and is the parent's to handle. Headrace itself may lie on the parent's path only.
_PROGRAM = """
import signal, sys
from multiprocessing.connection import Connection
signal.signal(signal.SIGINT, signal.SIG_IGN)
signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
connection = Connection(int(sys.argv[1]))
sys.path[:] = connection.recv()
from headrace._engine.backends.process_worker import serve
serve(connection)
"""


class Child:
    """One process, and the socket to it. It owes one reply from the start, and one for each task."""

    def __init__(self, plan: SharedFile, plan_sizes: list[int], mailbox: SharedFile, grace_seconds: float) -> None:
        self._connection, their_end = multiprocessing.Pipe()
        with their_end, ExitStack() as copies:
            # A program that has closed its standard input may have got that number for one of these.
            passed = []
            for descriptor in (their_end.fileno(), plan.descriptor, mailbox.descriptor):
                passed.append(fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, _STANDARD_STREAMS))
                copies.callback(os.close, passed[-1])
            self.process = _start_python(passed)
        _, plan_there, mailbox_there = passed
        authkey = bytes(multiprocessing.current_process().authkey)
        self.send(_module_path())
        self.send(Setup(os.getpid(), plan_there, plan_sizes, mailbox_there, grace_seconds, sys.argv, authkey))

    def send(self, value: Any) -> None:
        message = cloudpickle.dumps(value)
        with suppress(ConnectionError):  # It has died, as the wait for its reply will tell.
            self._connection.send_bytes(message)

    def wait_for_reply(self, stopped: threading.Event, deadline: float = math.inf) -> None:
        """Raises `Cancelled` once `stopped` is set, and `WorkerDied` if it has died or the deadline has passed."""
        while not self._connection.poll(POLL_SECONDS):
            if stopped.is_set():
                raise Cancelled
            if time.monotonic() > deadline:
                raise WorkerDied("it did not stop")
            # A process that users' code has forked keeps the socket open.
            if self.process.poll() is not None:
                raise self._death()

    def take_reply(self) -> Any:
        try:
            return self._connection.recv()
        except (EOFError, OSError):
            raise self._death() from None

    def _death(self) -> WorkerDied:
        try:
            code = self.process.wait(_SECONDS_TO_END)
        except subprocess.TimeoutExpired:
            return WorkerDied("it closed its socket")
        for known in signal.Signals:
            if code == -known:
                return WorkerDied(f"it ended with {known.name}")
        return WorkerDied(f"it ended with exit code {code}")


def kill(children: Sequence[Child]) -> None:
    """With the programs that users' code has started in them."""
    living = [child.process for child in children if child.process.poll() is None]
    if not living:
        return
    descendants = _descendants_of([process.pid for process in living])
    for process in living:
        process.kill()
    for descendant in descendants:
        with suppress(psutil.Error):
            descendant.kill()
    deadline = time.monotonic() + _SECONDS_TO_END
    for process in living:
        with suppress(subprocess.TimeoutExpired):
            process.wait(max(0, deadline - time.monotonic()))


def _descendants_of(pids: list[int]) -> list[psutil.Process]:
    """`Process.children` would go through all of the machine's processes once for each worker."""
    children_of = defaultdict(list)
    with suppress(psutil.Error, OSError):  # The workers must end even if no descriptor is left for this.
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                children_of[process.ppid()].append(process)
    found = []
    parents = list(pids)
    while parents:
        children = children_of.pop(parents.pop(), [])
        found += children
        parents += [child.pid for child in children]
    return found


def _start_python(descriptors: list[int]) -> "subprocess.Popen[bytes]":
    """The first descriptor is the socket."""
    command = [sys.executable, "-P", "-X", "faulthandler", "-c", _PROGRAM, str(descriptors[0])]
    environment = dict.fromkeys(_THREAD_VARIABLES, "1") | dict(os.environ)
    # The child inherits this thread's mask, so Ctrl-C cannot reach it before it ignores that.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        return subprocess.Popen(command, stdin=subprocess.DEVNULL, env=environment, pass_fds=descriptors)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _module_path() -> list[str]:
    """A notebook imports from its working folder, and may have left that since. So its modules' folders are added."""
    path = list(sys.path)
    if "" not in path:
        return path
    for name, module in sys.modules.copy().items():
        if "." in name:
            continue
        spec = inspect.getattr_static(module, "__spec__", None)  # A plain look would load a lazy module.
        if spec is None or spec.name != name or not spec.has_location:
            continue
        is_package = spec.submodule_search_locations is not None
        folder = Path(spec.origin).parent
        folder = folder.parent if is_package else folder
        if str(folder) not in path:
            path.append(str(folder))
    return path
