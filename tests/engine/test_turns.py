"""Users' code that is right under DataLoader is right on threads."""

import logging
import random
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from itertools import islice
from queue import SimpleQueue

import numpy as np
import pytest
from support import ids, numbers, worker_threads

import headrace as hr
import headrace.transforms as T
from headrace._engine import turns
from headrace._users_code import floor


class Log:
    """Notes each call, and whether another was under way."""

    def __init__(self):
        self.calls, self.overlaps, self._busy = [], 0, threading.Lock()

    def __call__(self, value):
        is_alone = self._busy.acquire(blocking=False)
        self.overlaps += not is_alone
        time.sleep(0.00005)
        self.calls += np.ravel(value).tolist()
        if is_alone:
            self._busy.release()
        return value


class Items:
    def __init__(self, get, length=48):
        self.get, self.length = get, length

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return self.get(index)


class Applying(T.Op):
    def __init__(self, function):
        self.function = function

    def apply(self, value, parameters):
        return self.function(value)


class OneAtATime(hr.Source):
    schema = {"id": hr.Feature("int64")}  # noqa: RUF012
    length, fingerprint, concurrent = 48, "one at a time", False

    def __init__(self, function):
        self.function = function

    def read(self, ids, columns):
        return {"id": self.function(ids)}


def on_id(function):
    return lambda sample: {"id": function(sample["id"])}


MAY_BE_DECLARED = {
    "from_sequence": lambda f, **given: hr.from_sequence(Items(f), "id", **given).batch(4),
    "map": lambda f, **given: numbers(48).map(on_id(f), **given).batch(4),
    "function": lambda f, **given: numbers(48).transform("id", f, **given).batch(4),
    "op": lambda f, **given: numbers(48).transform("id", Applying(f), **given).batch(4),
    "branch": lambda f, **given: numbers(48).transform("id", T.RandomApply([f], p=1), **given).batch(4),
    "filter": lambda f, **given: numbers(48).filter(lambda sample: f(sample["id"]) >= 0, **given).batch(4),
    "on rows": lambda f, **given: numbers(48).map_batches(on_id(f), **given).batch(4),
    "on batches": lambda f, **given: numbers(48).batch(4).map_batches(on_id(f), **given),
    "iterable": lambda f, **given: hr.from_iterable(lambda: map(f, range(48)), names="id", **given).batch(4),
    "stream": lambda f, **given: hr.from_iterable(range(48), names="id").map(on_id(f), **given).batch(4),
}
KINDS = {
    **MAY_BE_DECLARED,
    "from_source": lambda f: hr.from_source(OneAtATime(f)).batch(4),
    "collate": lambda f: numbers(48).batch(4, collate=lambda rows: {"id": f(np.array([row["id"] for row in rows]))}),
}


@pytest.mark.parametrize("chain", KINDS.values(), ids=KINDS)
def test_calls_take_turns_in_the_order_of_positions(chain):
    log = Log()
    assert ids(chain(log).to_numpy(threads=4)) == list(range(48))
    assert (log.calls, log.overlaps) == (list(range(48)), 0)


@pytest.mark.parametrize("chain", MAY_BE_DECLARED.values(), ids=MAY_BE_DECLARED)
def test_declared_code_runs_at_once(chain):
    assert "take turns" in chain(Log()).explain()
    assert "take turns" not in chain(Log(), concurrent=True).explain()


def test_two_threads_meet_in_declared_code():
    both = threading.Barrier(2, timeout=10)
    dataset = numbers(2).transform("id", Applying(lambda id: both.wait() * 0 + id), concurrent=True)
    assert ids(dataset.batch(2).to_numpy(threads=2)) == [0, 1]


def test_work_between_two_turns_runs_at_once():
    both, first, last = threading.Barrier(2, timeout=10), Log(), Log()
    dataset = hr.from_sequence(Items(first, 2), "id").map(on_id(lambda id: both.wait() * 0 + id), concurrent=True)
    assert ids(dataset.map(on_id(last)).batch(2).to_numpy(threads=2)) == first.calls == last.calls == [0, 1]


def test_a_function_after_a_mixture_sees_the_order_of_positions():
    shared, last = Log(), Log()
    parts = [hr.from_sequence(Items(lambda id, start=start: start + shared(id), 24), "id") for start in (0, 24)]
    delivered = ids(hr.concat(parts).shuffle().map(on_id(last)).batch(6).to_numpy(threads=4))
    assert (last.calls, shared.overlaps) == (delivered, 0)


def test_stages_loaders_and_an_iterable_do_not_overlap():
    log = Log()
    loaders = [numbers(48).map(on_id(log)).transform("id", log).batch(4).to_numpy(threads=3) for _ in range(2)]
    assert len(list(zip(*loaders, strict=True))) == 12
    stream = hr.from_iterable(lambda: map(log, range(48)), names="id").map(on_id(log))
    assert ids(stream.batch(4).to_numpy(threads=3)) == list(range(48))
    assert log.overlaps == 0


@pytest.mark.parametrize("chain", KINDS.values(), ids=KINDS)
def test_no_call_runs_beside_the_loop(chain):
    log = Log()
    for _ in chain(log).to_numpy(threads=3):
        calls = len(log.calls)
        time.sleep(0.0005)
        assert len(log.calls) == calls


def test_a_stand_in_meets_a_filter_only_while_the_loop_waits():
    def damaged(sample):
        time.sleep(0.0002)
        return sample if sample["id"] % 8 else {}["id"]

    log = Log()
    kept = numbers(48).map(dict, concurrent=True).filter(lambda sample: log(sample["id"]) >= 0)
    for _ in kept.map(damaged, concurrent=True).batch(4).to_numpy(threads=2, on_error="replace", max_errors=None):
        calls = len(log.calls)
        time.sleep(0.002)
        assert len(log.calls) == calls
    assert len(log.calls) > 48


@pytest.mark.parametrize("threads", [1, 4])
def test_each_piece_of_code_is_a_fixed_number_of_batches_ahead(threads):
    first, second, on_batches = Log(), Log(), Log()
    dataset = hr.from_sequence(Items(first, 128), "id").map(dict, concurrent=True).map(on_id(second))
    loader = dataset.batch(16).map_batches(on_id(on_batches)).to_numpy(threads=threads)
    done = [tuple(len(log.calls) // 16 for log in (first, second, on_batches)) for _ in loader]
    assert done[:5] == [(1, 1, 1), (3, 3, 3), (5, 5, 4), (7, 6, 5), (8, 7, 6)]


@pytest.mark.parametrize(
    "source", [hr.from_sequence(Items(int, 64), "id"), hr.from_iterable(iter(range(64)), names="id")]
)
def test_work_after_the_code_goes_on_beside_the_step(source):
    has_begun, is_done = threading.Event(), threading.Event()

    def work(id):
        if id == 47:  # In the third batch.
            assert has_begun.wait(10)
            is_done.set()
        return id

    batches = iter(source.transform("id", work, concurrent=True).batch(16).to_numpy(threads=2))
    assert ids(islice(batches, 2)) == list(range(32))
    has_begun.set()
    assert is_done.wait(10)


def test_large_samples_are_not_computed_far_ahead():
    log = Log()
    large = numbers(64).map(lambda sample: {"x": np.empty(2**23 + log(sample["id"]) * 0, np.uint8)})
    assert (len(list(islice(large.to_numpy(threads=2), 2))), log.calls) == (2, [0, 1, 2])


def test_waiting_tasks_add_no_cores():
    log = Log()
    dataset = numbers(96).map(on_id(log), concurrent=True).map(dict).map(on_id(log), concurrent=True).map(on_id(int))
    assert (ids(dataset.batch(16).to_numpy(threads=1)), log.overlaps) == (list(range(96)), 0)


def test_an_iterable_may_wait_for_the_loop():
    fed = SimpleQueue()
    fed.put(0)
    for batch in hr.from_iterable(iter(partial(fed.get, timeout=10), 5), names="id").batch(1).to_numpy():
        fed.put(batch["id"].item() + 1)
    assert batch["id"].item() == 4


def test_an_object_of_one_thread_names_the_way_out():
    with closing(sqlite3.connect(":memory:")) as table:
        dataset = hr.from_sequence(Items(lambda id: table.execute("select ?", (id,)).fetchone()[0], 4), "id").batch(2)
        with pytest.raises(RuntimeError, match=r"from_sequence.*threads=0"):
            list(dataset.to_numpy(on_error="replace"))
        assert ids(dataset.to_numpy(threads=0)) == [0, 1, 2, 3]


@pytest.mark.parametrize("module", [np.random, random])
def test_code_that_seeds_leaves_the_loop_fresh_draws(module):
    def seeding(id):
        drawn = module.random()
        module.seed(0)
        return drawn

    module.seed(0)
    loader = hr.from_sequence(Items(seeding, 16), "x").batch(16).to_numpy("x", threads=2)
    assert len({module.random() for _ in range(4) for _ in loader}) == 4
    assert len({batch[0] for _ in range(4) for batch in loader}) == 4


def test_seeds_stay_off_the_generators_of_gpus(monkeypatch):
    torch = pytest.importorskip("torch")
    generator = torch.Generator()
    monkeypatch.setattr(torch.cuda, "default_generators", (generator,))
    loader = numbers(1).map(lambda sample: generator.manual_seed(0) and sample).batch(1).to_numpy(threads=1)
    assert len({torch.rand(1, generator=generator).item() for _ in range(4) for _ in loader}) == 4


def drawing(module, fails_at=()):
    def draw(sample):
        time.sleep(random.SystemRandom().random() / 1e4)
        value = module.random()
        if sample["id"] in fails_at:
            raise ValueError("damaged")
        return {"id": sample["id"], "x": sample.get("x", 0) / 2 + value}

    return draw


def plainly(loader, module):
    return [batch["x"].tolist() for batch in loader]


def beside_a_model(loader, module):
    return [(batch["x"].tolist(), step % 2 and module.random()) for step, batch in enumerate(loader)]


def after_a_peek_and_a_break(loader, module):
    first = [next(iter(loader)), *islice(loader, 3)]
    return plainly([*first, *loader], module)


@pytest.mark.parametrize("is_filtered", [False, True])
@pytest.mark.parametrize("script", [plainly, beside_a_model, after_a_peek_and_a_break])
@pytest.mark.parametrize(
    ("source", "module"), [(numbers(64), np.random), (hr.from_iterable(range(64), names="id"), random)]
)
def test_a_seeded_script_repeats(source, module, script, is_filtered):
    def run(seed, threads):
        module.seed(seed)
        dataset = source.map(drawing(module))
        dataset = dataset.filter(lambda sample: sample["x"] > 0.1) if is_filtered else dataset
        return script(dataset.map(drawing(module)).batch(8).to_numpy(threads=threads), module)

    assert run(0, 4) == run(0, 2) != run(1, 4)


def test_draws_repeat_with_no_threads_and_with_a_loader_inside_the_epoch():
    def run(threads):
        np.random.seed(0)
        loader, inner = (numbers(n).map(drawing(np.random)).batch(4).to_numpy(threads=threads) for n in (64, 8))
        return [(batch["x"].tolist(), plainly(inner, np.random)) for batch in islice(loader, 7)]

    assert (run(0), run(3)) == (run(0), run(3))


def test_draws_repeat_with_replacements_and_retries():
    def run():
        np.random.seed(0)
        flaky = {20, 41}

        def read(index):
            if index in flaky:
                flaky.remove(index)
                raise OSError("not now")
            return {"id": index, "x": np.random.random()}

        dataset = hr.from_sequence(Items(read)).map(drawing(np.random, fails_at=(3, 4, 30))).batch(8)
        return plainly(dataset.to_numpy(threads=4, on_error="replace"), np.random)

    first = run()
    assert (first, len(first)) == (run(), 6)


def test_an_error_ends_the_threads_that_wait():
    dataset = numbers(64).map(on_id(Log())).map(drawing(random, fails_at=(21,))).batch(8)
    with pytest.raises(hr.RecordError, match="record 21"):
        list(dataset.to_numpy(threads=4))
    assert not worker_threads()


def test_code_may_use_other_datasets_and_loaders():
    inner = numbers(4).map(on_id(Log()))
    nested = numbers(4).map(on_id(lambda id: inner[int(id)]["id"] + sum(ids(inner.batch(2).to_numpy(threads=2)))))
    assert ids(nested.batch(2).to_numpy(threads=2)) == [6, 7, 8, 9]


def in_another_thread(function):
    def by_way_of_a_thread(id):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(function, int(id)).result()

    return by_way_of_a_thread


def test_code_may_index_a_dataset_in_a_thread_of_its_own(monkeypatch, caplog):
    monkeypatch.setattr(floor, "_PATIENCE_SECONDS", 0.05)
    look_up = in_another_thread(lambda id: numbers(4).map(dict)[id]["id"])
    assert ids(numbers(4).transform("id", look_up).batch(2).to_numpy(threads=2)) == [0, 1, 2, 3]
    assert not caplog.text


def test_code_that_waits_for_a_loader_in_its_own_thread_goes_on(monkeypatch, caplog):
    monkeypatch.setattr(floor, "_PATIENCE_SECONDS", 0.05)
    load = in_another_thread(lambda id: ids(numbers(4).map(dict).batch(4).to_numpy(threads=1))[id])
    assert ids(numbers(4).transform("id", load).batch(2).to_numpy(threads=2)) == [0, 1, 2, 3]
    assert caplog.text.count("no longer waits") == 1


@pytest.mark.parametrize("concurrent", [False, True])
def test_the_loader_says_once_that_turns_are_the_limit(monkeypatch, caplog, concurrent):
    def slow(sample):
        time.sleep(0.001)
        return sample

    monkeypatch.setattr(turns, "_SECONDS_WORTH_A_MESSAGE", 0)
    monkeypatch.setattr(turns, "_MUCH_IN_TURNS", 0.01)
    loader = numbers(32).map(slow, concurrent=concurrent).batch(4).to_numpy(threads=2)
    with caplog.at_level(logging.WARNING, "headrace"):
        assert ids(loader) == ids(loader)
    told = ["map(slow)" in message and "concurrent=True" in message for message in caplog.messages]
    assert told == ([] if concurrent else [True])
