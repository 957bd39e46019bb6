"""A source file is cut short while a loader reads it."""

import os
from itertools import chain, islice
from pathlib import Path

import pytest
from faults.children import result_of
from faults.data import content, outcome, written

# Small records are mapped, and of more than 16 mapped files, not each is checked in each call.
LAYOUTS = {"mapped": (2, 40, 200), "many mapped": (17, 10, 1000), "read": (2, 12, 40_000), "stream": (2, 40, 200)}
CASES = [(suffix, layout, "threads") for suffix in ("tfrecord", "bin", "jsonl", "tar") for layout in LAYOUTS]
CASES.remove(("bin", "stream", "threads"))
CASES += [("gz", "stream", "threads"), ("png", "many mapped", "threads"), ("jpg", "many mapped", "threads")]
CASES += [("bin", "mapped", "processes")]


def cut_while_read(folder, suffix, layout, executor):
    opened = written(folder, suffix, *LAYOUTS[layout])
    dataset = (opened(stream=True) if layout == "stream" else opened()).batch(2)
    expected, last = content(dataset), max(folder.glob(f"*.{suffix}"))
    batches = iter(dataset.to_numpy(threads=1, prefetch=1, executor=executor))
    first = list(islice(batches, 1))
    # A stream is cut between two records, where nothing in the format shows it.
    os.truncate(last, 0 if (suffix, layout) == ("gz", "stream") else last.stat().st_size // 2)
    return last.name, outcome(lambda: chain(first, batches), expected)


def all_cases(folder):
    return [cut_while_read(Path(folder, str(number)), *case) for number, case in enumerate(CASES)]


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    return dict(zip(CASES, result_of(all_cases, tmp_path_factory.mktemp("cut")), strict=True))


@pytest.mark.parametrize("case", CASES, ids="-".join)
def test_it_is_an_error_that_names_the_file(outcomes, case):
    name, ending = outcomes[case]
    assert name in ending
