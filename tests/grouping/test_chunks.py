"""Samples pass through a filter, a pack or a bucket with no index in chunks, whose sizes change nothing."""

import itertools
import sys
import threading

import numpy as np
import pytest
from support import ids, numbers, plain

import headrace as hr
from headrace._engine import sizing
from headrace._engine.runner import for_a_look

RAGGED = hr.from_arrays({"id": [[n] * (1 + n % 7) for n in range(700)], "text": [str(n) for n in range(700)]})


@pytest.mark.parametrize("concurrent", [False, True])
def test_a_filter_adds_under_five_calls_a_sample(concurrent):
    batches = numbers(10**5).shuffle().filter(lambda sample: True, concurrent=concurrent).batch(256).take(100)
    next(iter(batches.to_numpy(seed=0)))
    calls = itertools.count()

    def note(frame, event, argument):
        if event in ("call", "c_call") and frame.f_code.co_filename != __file__:
            next(calls)

    threading.setprofile(note)
    sys.setprofile(note)
    try:
        # Its chunks are sized by their cost, which counting would inflate.
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(sizing, "_GROUP_CPU_SECONDS", 1.0)
            patch.setattr(sizing, "_LONGEST_TASK_SECONDS", 1.0)
            all(batches.to_numpy(seed=0, threads=2))
    finally:
        sys.setprofile(None)
        threading.setprofile(None)
    assert next(calls) / (100 * 256) < 5


@pytest.mark.parametrize(
    "chain",
    [
        lambda kept: kept.skip(5, allow_overlap=True).take(300).repeat(2).batch(32),
        lambda kept: kept.pack(8, "id").batch(16),
        lambda kept: kept.bucket(8, by="id", window=50),
    ],
)
def test_batches_and_states_do_not_depend_on_the_chunks(chain, monkeypatch):
    dataset = chain(RAGGED.shuffle().filter(lambda sample: len(sample["id"]) != 3, concurrent=True))

    def steps():
        loader = dataset.to_numpy(seed=1, threads=0)
        return [(plain(batch), loader.state_dict()) for batch in loader]

    in_long_chunks = steps()
    monkeypatch.setattr(sizing, "_MAX_CHUNK_STEPS", 2)
    assert steps() == in_long_chunks


def test_a_filter_gives_columns_the_form_that_they_have_with_an_index():
    def is_kept(sample):
        return len(sample["id"]) == 2

    rows = RAGGED.map(lambda sample: sample)
    with_index, without = (rows.filter(is_kept, columns).batch(8) for columns in ("id", None))
    assert plain(list(without)) == plain(list(with_index))
    assert type(next(iter(without))["id"]) is type(with_index[0]["id"])


def test_a_filter_that_keeps_little_does_not_keep_the_rest_alive(tmp_path):
    hr.from_arrays({"id": np.arange(500), "data": [b"%d" % n for n in range(500)]}).write_tfrecord(tmp_path)
    dataset = hr.read_tfrecord(tmp_path).filter(lambda sample: sample["id"] % 100 == 99, concurrent=True)
    chunks = list(for_a_look(dataset._plan.stream)._outputs(0, ()))
    assert ids(chunk.columns for chunk in chunks) == [99, 199, 299, 399, 499]
    assert all(type(chunk.columns["data"]) is list for chunk in chunks)
