"""A loader for `headrace bench` that misbehaves as it is told to."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np


def batches(work, fault=None, pid_file=None):
    print("noise")
    print("noise", file=sys.stderr)
    if pid_file and not work.is_check:
        Path(pid_file).write_text(str(subprocess.Popen(["sleep", "600"]).pid))
    if fault == "raises":
        raise KeyError("column")
    if fault == "hangs":
        time.sleep(600)
    yield {"id": np.arange(work.batch_size) + (fault == "differs")}
    if fault == "crashes":
        os.kill(os.getpid(), signal.SIGKILL)
    while True:
        yield {"id": np.arange(work.batch_size)}
