"""Runs an example in a process that has imported its framework already."""

import io
import re
import runpy
import sys
from contextlib import redirect_stdout
from unittest.mock import patch

from support import ROOT


def accuracy_in(output):
    return float(re.findall(r"test accuracy ([\d.]+)%", output)[-1])


def accuracy_of(script, records):
    folder = ROOT / "examples"
    as_from_a_shell = patch.multiple(sys, argv=[script, str(records)], path=[str(folder), *sys.path])
    with as_from_a_shell, redirect_stdout(io.StringIO()) as output:
        runpy.run_path(str(folder / script), run_name="__main__")
    return accuracy_in(output.getvalue())
