"""The promises that chains without an index keep."""

import gc
import json
import pickle
import threading
from itertools import islice

import numpy as np
import pytest
from support import ids, numbers, plain, worker_threads

import headrace as hr
from headrace._plan import packing

LENGTHS = np.random.default_rng(0).integers(1, 7, 45)
ROWS = [{"id": id, "tokens": np.full(length, id)} for id, length in enumerate(LENGTHS)]


def is_kept(sample):
    return sample["id"] % 3 != 0


def with_noise(sample, rng):
    return {**sample, "noise": rng.random()}


def source():
    return hr.from_sequence(ROWS).shuffle().map(with_noise)


CHAINS = {
    "filter": lambda: source().filter(is_kept).map(with_noise).batch(4),
    "pack": lambda: source().pack(8).batch(2),
    "bucket": lambda: source().bucket(max_tokens=16, window=10),
    "filter, then pack": lambda: source().filter(is_kept).map(with_noise).pack(8).batch(2),
    "edited": lambda: source().filter(is_kept).take(7).repeat(3).take(19).batch(3),
    "skipped": lambda: hr.from_sequence(ROWS).pack(8).skip(5).batch(2),
    "iterable": lambda: hr.from_iterable(ROWS).filter(is_kept).pack(8).batch(2),
}


@pytest.fixture(autouse=True)
def _small_windows(monkeypatch):
    monkeypatch.setattr(packing, "_PACKS_PER_WINDOW", 5)


@pytest.fixture(params=CHAINS)
def dataset(request):
    return CHAINS[request.param]()


def epochs_of(loader, count=2):
    return [plain(batch) for _ in range(count) for batch in loader]


def test_the_machinery_and_a_peek_change_nothing(dataset):
    expected = epochs_of(dataset.to_numpy(seed=3, threads=0))
    loader = dataset.to_numpy(seed=3, threads=3, prefetch=1)
    assert plain(next(iter(loader))) == expected[0]
    assert epochs_of(pickle.loads(pickle.dumps(loader))) == epochs_of(loader) == expected


@pytest.mark.parametrize("steps_per_epoch", [None, 9])
def test_it_resumes_at_every_step(dataset, steps_per_epoch):
    expected = epochs_of(dataset.to_numpy(seed=3, steps_per_epoch=steps_per_epoch), 3)
    loader, step = dataset.to_numpy(seed=3, steps_per_epoch=steps_per_epoch), 0
    for _ in range(2):
        for _ in loader:
            step += 1
            state = json.loads(json.dumps(loader.state_dict()))
            resumed = dataset.to_numpy(steps_per_epoch=steps_per_epoch, threads=step % 2)
            resumed.load_state_dict(state)
            assert resumed.state_dict() == state
            rest = epochs_of(resumed)[: len(expected) - step]
            assert len(rest) > 3
            assert rest == expected[step : step + len(rest)]


def test_ranks_share_one_state_and_may_change_in_number(dataset):
    def loaders(count):
        return [dataset.to_numpy(steps_per_epoch=12 // count, rank=rank, world_size=count) for rank in range(count)]

    def steps(ranks, count):
        return [plain(batch) for step in islice(zip(*ranks, strict=True), count) for batch in step]

    two, three = loaders(2), loaders(3)
    before = steps(two, 3)
    assert two[0].state_dict() == two[1].state_dict()
    for loader in three:
        loader.load_state_dict(two[0].state_dict())
    assert before + steps(three, None) == steps(loaders(1), None)


@pytest.mark.parametrize("group", [lambda d: d.filter(is_kept), lambda d: d.filter(is_kept).pack(8)])
def test_resuming_reads_at_most_a_window_again(group):
    read = []
    dataset = group(numbers(2000).map(lambda s: read.append(s["id"]) or {**s, "tokens": np.ones(1 + s["id"] % 4)}))
    loader = dataset.to_numpy()
    last = max(ids(islice(loader, 200)))
    resumed = dataset.to_numpy()
    resumed.load_state_dict(loader.state_dict())
    read.clear()
    next(iter(resumed))
    assert min(read) > last - 40


def test_seeking_and_a_state_without_its_cursor_read_forward(dataset):
    expected, loader = epochs_of(dataset.to_numpy(), 1), dataset.to_numpy()
    list(islice(loader, 3))
    state = {name: value for name, value in loader.state_dict().items() if name != "cursor"}
    loader.seek(1)
    assert epochs_of(loader, 1) == expected[1:]
    loader.load_state_dict(state)
    assert epochs_of(loader, 1) == expected[3:]


def test_a_generator_loses_nothing_to_a_look_or_a_peek():
    loader = hr.from_iterable(row for row in ROWS).filter(bool).filter(bool).pack(8).to_numpy()
    next(iter(loader))
    assert sorted(ids(loader)) == list(range(len(ROWS)))


def test_a_failure_waits_for_the_packs_before_it():
    delivered = []
    with pytest.raises(hr.RecordError, match="record 45"):
        delivered.extend(hr.from_iterable([*ROWS, {"id": 45, "tokens": np.zeros(9, int)}]).pack(8))
    assert len(ids(delivered)) > 30


def test_threads_stop_even_inside_a_filter_that_finds_nothing():
    gc.collect()
    is_searching = threading.Event()

    def only_the_first(sample):
        return sample["id"] == 0 or is_searching.set() or False

    kept = numbers(10**6).filter(only_the_first, concurrent=True).filter(bool, concurrent=True)
    batches = iter(kept.to_numpy(threads=2))
    next(batches)
    assert is_searching.wait(60)
    del batches
    assert not worker_threads()
