"""A cache neither freezes random code, nor serves what other code has stored."""

import random
from functools import partial

import numpy as np
import pytest
import torch
from support import numbers, plain

import headrace as hr
import headrace.transforms as T


@pytest.fixture(params=["memory", "disk"])
def where(request, tmp_path):
    return {} if request.param == "memory" else {"path": tmp_path, "version": 1}


def values(dataset, name="x", **options):
    return np.concatenate(list(dataset.batch(16).to_numpy(name, **options))).tolist()


class Items:
    def __init__(self, get):
        self.get = get

    def __len__(self):
        return 40

    def __getitem__(self, index):
        return {"x": self.get(index)}


class Noise(hr.Source):
    schema, length, fingerprint = {"x": hr.Feature("float64")}, 40, "noise"

    def read(self, ids, columns):
        return {"x": np.random.default_rng().random(len(ids))}


def xs(count=40):
    return numbers(count).rename_columns(id="x")


NOISY = {
    "map": lambda: xs().map(lambda _: {"x": random.random()}),
    "function": lambda: xs().transform("x", lambda x: torch.rand(())),
    "from_sequence": lambda: hr.from_sequence(Items(lambda _: np.random.default_rng().integers(10**9))),
    "source": lambda: hr.from_source(Noise()),
    "rows that are mixed": lambda: xs().map_batches(lambda batch: {"x": batch["x"] - batch["x"].max()}),
    "one late sample in many": lambda: xs().transform("x", lambda x: random.random() if x > 30 else 0.0),
}


@pytest.mark.parametrize("kind", NOISY)
def test_code_that_does_not_repeat_itself_is_refused_unless_that_is_meant(where, kind):
    with pytest.raises(ValueError, match=r"the column 'x' of .*record \d+.*check=False") as caught:
        values(NOISY[kind]().cache(**where), on_error="replace", threads=0)
    assert not isinstance(caught.value, hr.RecordError)
    frozen = NOISY[kind]().cache(check=False, **where)
    assert values(frozen) == values(frozen)


def test_random_code_is_refused_on_threads_and_in_worker_processes(tmp_path):
    for executor in ("threads", "processes"):
        with pytest.raises(ValueError, match="check=False"):
            values(NOISY["map"]().cache(tmp_path, version=executor), executor=executor, threads=2)


def test_rounding_and_values_of_any_kind_pass(where):
    def wobble(sample):
        floats = np.float32([1, 0, np.nan, np.inf]) + np.float32(1e-6 * random.random())
        return {"x": floats, "other": {"a": [float("nan"), "é", None], "b": floats}, "text": str(sample["x"])}

    for _ in range(2):
        assert values(xs().map(wobble).cache(**where), "text") == [str(x) for x in range(40)]


def test_few_samples_are_computed_again(tmp_path):
    calls = []
    chain = xs(1000).transform("x", lambda x: calls.append(x) or x)
    for expected in (1000 + 245, 15):
        calls.clear()
        loader = chain.cache(tmp_path, version=1).batch(10).to_numpy(threads=0)
        assert plain(list(loader)) == plain(list(loader))
        assert len(calls) == expected


@pytest.mark.parametrize("threads", [0, 3])
def test_the_checks_leave_the_global_generators_as_they_were(tmp_path, threads):
    def draws(x):
        random.random(), np.random.rand(), torch.rand(1)
        return x

    def next_draws(check):
        random.seed(0), np.random.seed(0), torch.manual_seed(0)
        for _ in range(2):
            values(xs().transform("x", draws).cache(tmp_path, version=str(check), check=check), threads=threads)
        return random.random(), np.random.rand(), torch.rand(1).item()

    assert next_draws(check=True) == next_draws(check=False)


class Offset:
    """Its setting is in a dict, where the name of a cache's file does not see it."""

    def __init__(self, amount):
        self.settings = {"amount": amount}

    def __call__(self, x):
        return x + self.settings["amount"]


@pytest.mark.parametrize(
    "chain", [lambda n: hr.from_sequence(Items(Offset(n))), lambda n: xs().transform("x", Offset(n))]
)
def test_the_samples_of_another_object_are_refused(tmp_path, chain):
    for _ in range(2):
        assert values(chain(1).cache(tmp_path, version=1)) == list(range(1, 41))
        with pytest.raises(ValueError, match=r"holds other samples.*pass another version="):
            values(chain(2).cache(tmp_path, version=1))
    assert values(chain(2).cache(tmp_path, version=2)) == list(range(2, 42))


def test_objects_that_filled_one_file_together_are_told_apart(tmp_path):
    ours, theirs = (xs().transform("x", Offset(n)).cache(tmp_path, version=1) for n in (1, 2))
    values(ours.take(37))
    values(theirs.skip(37))
    with pytest.raises(ValueError, match="record 37 differs"):
        values(ours, threads=0)


def replaced(x, table):
    return table[x]


def table_with(last):
    return [*range(39), last]


def defined(source):
    scope = {"__name__": "script"}
    exec(source, scope)
    return scope["function"]


EDITS = {
    "list": lambda n: partial(replaced, table=table_with(n)),
    "array": lambda n: partial(replaced, table=np.array(table_with(n))),
    "dict": lambda n: partial(replaced, table=dict(enumerate(table_with(n)))),
    "body": lambda n: defined(f"def function(x): return {n} if x == 39 else x"),
    "default": lambda n: defined(f"def function(x, last=[{n}]): return last[0] if x == 39 else x"),
    "helper": lambda n: defined(f"def last(): return {n}\ndef function(x): return last() if x == 39 else x"),
    "method": lambda n: defined(f"class A:\n def __call__(self, x): return {n} if x == 39 else x\nfunction = A()"),
}


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_that_changes_one_sample_gets_its_own_file(tmp_path, edit):
    for last in (100, 200, 100):
        assert values(xs().transform("x", EDITS[edit](last)).cache(tmp_path, version=1)) == table_with(last)
    assert len(list(tmp_path.glob("*.samples-v1"))) == 2


def test_another_default_of_a_built_in_op_starts_a_new_file(tmp_path, monkeypatch):
    def corner():
        return (
            hr.from_arrays({"x": np.ones((1, 4, 4), np.uint8)}).transform("x", T.Pad(1)).cache(tmp_path)[0]["x"][0, 0]
        )

    assert corner() == 0
    monkeypatch.setattr(T.Pad.__init__.__wrapped__, "__defaults__", (7, "constant"))
    assert corner() == 7


def test_the_shards_in_a_zip_keep_their_own_samples(tmp_path):
    parts = [hr.zip([xs(8).shard(index, 2), numbers(4)]).cache(tmp_path) for index in range(2)]
    assert [values(part) for part in parts] == [[0, 1, 2, 3], [4, 5, 6, 7]]
