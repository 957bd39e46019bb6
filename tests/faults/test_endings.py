"""Ctrl-C, a kill, an exit or a fork comes while work is under way."""

import os
import signal
import sys
import threading
import time
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
from faults.children import EXECUTORS, result_of, started, wait_until
from faults.data import RIGHT, content, outcome, written

import headrace as hr
import headrace.transforms as T

SEQUENCES = hr.from_arrays({"tokens": [[n] * (n % 9 + 1) for n in range(200)]})
_live = []


def signalling(flag, verdict):
    """A slow function that shows, from any process, that it is being called."""

    def function(sample):
        Path(flag).touch()
        time.sleep(0.002)
        return sample if verdict is None else verdict

    return function


def endless_work(folder, executor):
    """Each would take minutes or for ever, and touches the file `flag` once it has begun."""
    flag, many = folder / "flag", SEQUENCES.repeat(10**4)
    numbers, images = hr.from_arrays({"id": np.arange(10**6)}), np.zeros((2, 600, 600, 3), np.uint8)

    def drain(batches):
        with batches.to_numpy(threads=2 if executor == "threads" else 1, executor=executor) as loader:
            for _ in loader:
                flag.touch()

    yield partial(drain, hr.from_arrays({"x": images}).repeat().transform("x", T.RandomResizedCrop(200)).batch(16))
    yield partial(drain, many.filter(signalling(flag, False)).pack(64).batch(2))
    if executor == "threads":
        yield partial(drain, many.filter(signalling(flag, False)).batch(2))
        yield partial(drain, many.map(signalling(flag, None), features=many.schema).pack(2**16).batch(2))
        yield partial(numbers.filter, signalling(flag, True), columns=["id"])
        yield partial(numbers.map(signalling(flag, None), features=numbers.schema).write_tfrecord, folder / "shards")


def interrupt_each(folder, executor):
    def press():
        wait_until((folder / "flag").exists)
        time.sleep(0.05)
        os.killpg(0, signal.SIGINT)  # As a terminal does.

    folder, interrupted = Path(folder), []
    for work in endless_work(folder, executor):
        (folder / "flag").unlink(missing_ok=True)
        (presser := threading.Thread(target=press)).start()
        try:
            work()
        except KeyboardInterrupt:
            interrupted.append(True)
        presser.join()
        wait_until(lambda: not [thread for thread in threading.enumerate() if thread.name.startswith("headrace")])
    return len(interrupted)


@pytest.mark.parametrize(("executor", "count"), [("threads", 6), ("processes", 2)])
def test_ctrl_c_in_native_work_a_filter_a_pack_a_scan_and_a_writer(tmp_path, executor, count):
    with started(interrupt_each, tmp_path, executor) as child:
        assert child.ended() == (f"{count}\n", "")
    assert not list(tmp_path.glob("shards/.*"))


def exit_amid_work(folder, executor):
    slow = SEQUENCES.repeat().map(signalling(Path(folder, "flag"), None))
    for dataset in (slow.batch(8), slow.filter(lambda sample: True).bucket(2, window=4)):
        _live.append(iter(dataset.to_numpy(threads=1, executor=executor)))
        next(_live[-1])
    sys.exit(3)


@pytest.mark.parametrize("executor", EXECUTORS)
def test_exit_with_live_iterators_is_quiet_and_keeps_its_code(tmp_path, executor):
    with started(exit_amid_work, tmp_path, executor) as child:
        assert child.ended(3) == ("", "")


def fork_amid_work(folder, executor):
    """The child reads and fills the same cache, and its exit must not take the parent's workers along."""
    plain = written(Path(folder, "shards"), "tfrecord")()
    cached = plain.cache(Path(folder, "samples")).shuffle()
    chains = [(plain.shuffle().batch(4), cached.batch(4))]
    chains += [(SEQUENCES.filter(bool).pack(16).select_columns("tokens").batch(2),) * 2] * (executor == "threads")
    endings = []
    for reference, dataset in chains:
        expected, loader = content(reference), dataset.to_numpy(threads=1, prefetch=2, epoch=0, executor=executor)
        next(batches := iter(loader))
        if not (child := os.fork()):
            inherited, fresh = outcome(lambda: batches, expected[1:]), outcome(lambda: loader, expected)  # noqa: B023
            sys.exit(None if "fork" in inherited and fresh == RIGHT else f"{inherited}; {fresh}")
        endings.append((os.waitpid(child, 0)[1], outcome(lambda: batches, expected[1:])))
    return endings


@pytest.mark.parametrize("executor", EXECUTORS)
def test_both_sides_of_a_fork_get_the_right_data(tmp_path, executor):
    assert {tuple(ending) for ending in result_of(fork_amid_work, tmp_path, executor)} == {(0, RIGHT)}


def squares(folder, flag=None):
    def square(sample):
        if flag and sample["id"] == 150:
            Path(flag).touch()
            time.sleep(600)
        return {"x": np.full(999, sample["id"] ** 2)}

    rows = hr.from_arrays({"id": np.arange(300)}).map(square)
    return (rows.cache(folder, version="1") if folder else rows).batch(4)


def fill_until_killed(folder):
    list(squares(Path(folder, "samples"), Path(folder, "flag")).to_numpy(threads=2, executor="processes"))


def test_a_killed_trainer_leaves_no_worker_and_a_sound_cache(tmp_path):
    with started(fill_until_killed, tmp_path) as child:
        wait_until((tmp_path / "flag").exists)
        child.kill()
        child.ended(-signal.SIGKILL)
    assert next(tmp_path.glob("samples/*.samples-v1")).stat().st_size > 8000
    assert outcome(lambda: squares(tmp_path / "samples"), content(squares(None))) == RIGHT


def index_until_killed(path, flag):
    def hang(*arguments):
        Path(flag).touch()
        time.sleep(600)

    os.rename = hang  # It has inflated the file, and holds the locks of both the index and the copy.
    hr.read_tfrecord(path)


def test_a_process_that_waits_for_an_index_takes_over_from_a_killed_one(tmp_path, cache):
    opened, endings = written(tmp_path / "gz", "gz", files=1), []
    expected = content(written(tmp_path / "plain", "tfrecord", files=1)())
    with started(index_until_killed, tmp_path / "gz" / "00.gz", tmp_path / "flag") as child:
        wait_until((tmp_path / "flag").exists)
        (waiter := threading.Thread(target=lambda: endings.append(outcome(opened, expected)), daemon=True)).start()
        child.kill()
        child.ended(-signal.SIGKILL)
    waiter.join(60)
    assert endings == [RIGHT]
    assert not list(cache.rglob("*.draft"))


def two_loaders(folder):
    """They fill one cache, and one is closed while the other is under way."""
    first, second = (squares(folder).to_numpy(threads=1, prefetch=2, executor="processes") for _ in range(2))

    def interleaved():
        batches = iter(first)
        with second:
            for ours, theirs in zip(islice(batches, 30), second, strict=False):
                assert content([ours]) == content([theirs])
                yield ours
        yield from batches

    return outcome(interleaved, content(squares(None)))


def test_two_loaders_with_workers_at_once(tmp_path):
    assert result_of(two_loaders, tmp_path) == RIGHT
