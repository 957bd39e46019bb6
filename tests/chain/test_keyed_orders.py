"""Machines cut one order, and the epochs of a mixture go on from each other. Released states still finish theirs."""

import json

import pytest
from support import ROOT, ids, numbers

import headrace as hr

STATES = ROOT / "tests" / "golden" / "keyed_states_v1.json"


def blend(count=12, shuffled=True):
    large = numbers(160).skip(100)
    return hr.mix([large.shuffle() if shuffled else large, numbers(4).shuffle()], count=count)


def epochs(dataset, count, **options):
    loader = dataset.batch(5).to_numpy(threads=0, **options)
    return [ids(loader) for _ in range(count)]


@pytest.mark.parametrize("make", [lambda: numbers(64).shuffle(), lambda: numbers(64).shuffle(window=16), blend])
def test_machines_with_seeds_of_their_own_share_an_epoch_out(make):
    dataset = make()
    machines = [epochs(dataset.shard(machine, 4), 2, seed=machine) for machine in range(4)]
    first, second = ([id for machine in machines for id in machine[epoch]] for epoch in range(2))
    assert [first, second] == epochs(dataset.shard(0, 1), 2)
    assert first != second


def test_random_ops_before_a_shard_or_a_mixture_still_follow_the_seed_and_the_epoch():
    noisy = numbers(1).transform("id", lambda id, rng: rng.integers(10**9)).shuffle()
    dataset = hr.mix([noisy], count=4).shard(0, 2)
    assert len({id for seed in range(2) for epoch in epochs(dataset, 2, seed=seed) for id in epoch}) == 8


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize(
    ("make", "count"),
    [
        (lambda shuffled: blend(7, shuffled), 40),
        (lambda shuffled: blend(12, shuffled).shuffle(), 20),
        (lambda shuffled: blend(12, shuffled).repeat(2), 10),
        (lambda shuffled: blend(12, shuffled).repeat().take(240), 1),
        (lambda shuffled: blend(12, shuffled).filter(lambda sample: True), 20),
        (lambda shuffled: hr.mix([blend(10, shuffled), numbers(3)], count=16), 30),
        (lambda shuffled: hr.mix([blend(None, shuffled), numbers(3)], count=14), 40),
    ],
    ids=["odd", "shuffled", "repeated", "endless", "filtered", "nested", "endless within"],
)
def test_all_of_an_input_comes_once_before_any_of_it_comes_again(make, count, shuffled):
    large = [id for epoch in epochs(make(shuffled), count, seed=5) for id in epoch if id >= 100]
    first, second = large[:60], large[60:120]
    assert sorted(first) == sorted(second) == list(range(100, 160))
    assert first != second or not shuffled


CHAINS = {
    "shard": (lambda: numbers(40).shuffle().shard(1, 2), {}),
    "mix": (blend, {}),
    "repeated mix": (lambda: blend().repeat(2), {}),
    "mix in steps": (blend, {"steps_per_epoch": 7}),
    "filtered mix": (lambda: blend().filter(lambda sample: sample["id"] != 1).repeat(2), {}),
    "filtered mix in steps": (lambda: blend().filter(lambda sample: sample["id"] != 1), {"steps_per_epoch": 7}),
}


def loader_of(name, **options):
    make, own = CHAINS[name]
    return make().batch(2).to_numpy(threads=0, **own, **options)


@pytest.mark.parametrize("name", CHAINS)
def test_a_released_state_finishes_its_epoch_even_if_it_is_saved_again(name):
    case, loader = json.loads(STATES.read_text())[name], loader_of(name)
    loader.load_state_dict(case["state"])
    batches = iter(loader)
    begun = ids([next(batches), next(batches)])
    resumed = loader_of(name)
    resumed.load_state_dict(json.loads(json.dumps(loader.state_dict())))
    assert begun + ids(batches) == begun + ids(resumed) == case["rest"]
    if "steps_per_epoch" not in CHAINS[name][1]:
        assert ids(resumed) == ids(loader_of(name, seed=7, epoch=3))


@pytest.mark.parametrize("name", CHAINS)
def test_a_new_state_keeps_the_new_order(name):
    loader, resumed = loader_of(name, seed=7), loader_of(name)
    list(loader), list(loader)
    batches = iter(loader)
    next(batches), next(batches)
    resumed.load_state_dict(loader.state_dict())
    assert ids(resumed) == ids(batches)
