"""Reads a docstring's sections and runs its examples, also for the tests that have a framework imported."""

import contextlib
import doctest
import inspect
import re
import textwrap

import numpy as np
import pytest

import headrace as hr
import headrace.transforms as T


def docstring(value):
    """Its own, as one that is inherited describes something else."""
    return inspect.cleandoc(value.__doc__ or "")


def section(text, heading):
    found = re.search(rf"^{heading}:\n((?: .*\n?|\n)+)", text, re.MULTILINE)
    return textwrap.dedent(found[1]) if found else ""


def described(text, heading):
    """The names of the section's entries."""
    return re.findall(r"^\*{0,2}(\w+): +\S", section(text, heading), re.MULTILINE)


def parameters_of(function):
    return [name for name in inspect.signature(function).parameters if name != "self"]


def run_examples(value, folder):
    """In that folder, with `hr`, `T` and `np` given."""
    text = docstring(value)
    given = {"hr": hr, "T": T, "np": np, "__name__": "example"}
    examples = doctest.DocTestParser().get_doctest(text, given, "the docstring", None, 0)
    failures = []
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    with contextlib.chdir(folder):
        results = runner.run(examples, out=failures.append)
    if failures:
        pytest.fail("".join(failures), pytrace=False)
    assert results.attempted == text.count(">>> ") > 0
