import gc
import signal
import subprocess
import sys
import textwrap
import threading
from itertools import islice

import pytest
from support import ids, numbers, run_python, worker_threads

from headrace._engine.meter import Meter

ENDLESS = numbers(100).shuffle().repeat().batch(4)
NATIVE_WORK = """
import numpy as np, headrace as hr, headrace.transforms as T
images = hr.from_arrays({"x": np.zeros((4, 900, 900, 3), np.uint8)}).repeat()
loader = images.transform("x", T.RandomResizedCrop(300)).batch(32).to_numpy(threads=3)
"""


@pytest.fixture(autouse=True)
def _no_earlier_threads():
    gc.collect()
    assert not worker_threads()


def test_break_and_an_exception_stop_the_threads():
    loader = ENDLESS.to_numpy(threads=3)
    for _ in loader:
        assert worker_threads()
        break
    assert not worker_threads()

    def train():
        for _ in loader:
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError) as still_holding_the_traceback:
        train()
    assert still_holding_the_traceback.tb
    assert not worker_threads()


def test_nothing_starts_before_the_first_next_or_runs_after_the_last_batch_of_a_loop_that_only_waits(monkeypatch):
    monkeypatch.setattr(Meter, "has_time_to_spare", lambda meter: False)
    batches = iter(numbers(50).batch(5).to_numpy(threads=2))
    assert not worker_threads()
    assert len(list(islice(batches, 10))) == 10
    assert not worker_threads()


def test_closing_stops_a_live_iterator_which_then_says_so():
    with ENDLESS.to_numpy(threads=2) as loader:
        batches = iter(loader)
        next(batches)
    assert not worker_threads()
    with pytest.raises(RuntimeError, match="closed"):
        list(batches)
    assert len(next(iter(loader))["id"]) == 4


def test_stopping_does_not_finish_a_chunk_of_slow_samples():
    calls, inside, proceed = [], threading.Event(), threading.Event()

    def slow(id):
        if id >= 50:
            calls.append(id)
            inside.set()
            proceed.wait(60)
        return id

    loader = numbers(500).transform("id", slow, concurrent=True).batch(50).to_numpy(threads=1)
    batches = iter(loader)
    next(batches)
    inside.wait(60)
    (iteration,) = loader._runner._iterations
    threading.Thread(target=lambda: iteration.workers.stopped.wait(60) and proceed.set()).start()
    del batches
    assert (calls, worker_threads()) == ([50], [])


def test_two_loaders_and_two_iterators_at_once():
    first, second = (numbers(999).shuffle().batch(7).to_numpy(epoch=0) for _ in range(2))
    for batches in zip(first, second, second, strict=True):
        assert ids(batches[:1]) * 3 == ids(batches)


def test_exit_with_a_live_iterator_is_quiet():
    assert run_python(NATIVE_WORK + "batches = iter(loader); next(batches)").stderr == ""


def test_ctrl_c_during_native_work():
    code = NATIVE_WORK + textwrap.dedent("""
        import signal, threading
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            for step, _ in enumerate(loader):
                if step == 1:
                    print("running", flush=True)
        except KeyboardInterrupt:
            pass
        print(threading.active_count())
    """)
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "running\n"
        process.send_signal(signal.SIGINT)
        assert (process.communicate(timeout=60)[0], process.returncode) == ("1\n", 0)


def test_after_a_fork_a_new_iterator_works_and_the_old_one_says_why_not():
    code = NATIVE_WORK + textwrap.dedent("""
        import os, sys
        batches = iter(loader)
        next(batches)
        if os.fork() == 0:
            print(next(iter(loader))["x"].shape)
            try:
                [next(batches) for _ in range(99)]
            except RuntimeError as error:
                print(error)
            sys.exit()
        assert os.wait()[1] == 0
        next(batches)
    """)
    shape, error = run_python(code).stdout.splitlines()
    assert (shape, "fork" in error) == ("(32, 300, 300, 3)", True)
