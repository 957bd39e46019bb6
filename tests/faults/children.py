"""Runs a test module's function in a process of its own, so that a hang, a crash or a stray process is a failure."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryFile

import psutil

EXECUTORS = ("threads", "processes")
_TESTS = Path(__file__).parents[1]
_PATIENCE_SECONDS = 120
_CALL = """
import importlib, json, signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits it ignored.
module, name, *arguments = sys.argv[1:]
print(json.dumps(getattr(importlib.import_module(module), name)(*arguments)))
"""


def wait_until(condition):
    deadline = time.monotonic() + _PATIENCE_SECONDS / 2
    while not condition():
        assert time.monotonic() < deadline, "it waited in vain"
        time.sleep(0.005)


class Child(subprocess.Popen):
    """Its output goes to files, as a pipe would stay open for as long as anything that it started."""

    def __init__(self, function, arguments, output, errors):
        module = f"faults.{Path(function.__code__.co_filename).stem}"
        path = os.pathsep.join(
            [str(_TESTS), str(_TESTS.parent / "benchmarks"), *filter(None, [os.getenv("PYTHONPATH")])]
        )
        command = [sys.executable, "-c", _CALL, module, function.__name__, *map(str, arguments)]
        environment, self._files = {**os.environ, "PYTHONPATH": path}, (output, errors)
        super().__init__(command, stdout=output, stderr=errors, env=environment, start_new_session=True)

    def ended(self, code=0):
        """Returns its output and its errors, once all that it started has ended too."""
        self.wait(_PATIENCE_SECONDS)
        wait_until(lambda: not any(map(self._is_living_member, psutil.pids())))
        output, errors = (os.pread(file.fileno(), 10**6, 0).decode() for file in self._files)
        assert self.returncode == code, errors[-6000:]
        return output, errors

    def result(self):
        return json.loads(self.ended()[0])

    def _is_living_member(self, pid):
        with suppress(OSError, psutil.Error):
            return os.getpgid(pid) == self.pid and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        return False


@contextmanager
def started(function, *arguments):
    """The arguments arrive as text."""
    with TemporaryFile() as output, TemporaryFile() as errors, Child(function, arguments, output, errors) as child:
        try:
            yield child
        except BaseException:
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
            raise


def result_of(function, *arguments):
    with started(function, *arguments) as child:
        return child.result()
