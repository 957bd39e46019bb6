"""A shuffled `bucket(max_tokens=)` on known lengths."""

import json

import numpy as np
import pytest
from support import ROOT

import headrace as hr

STATES = ROOT / "tests" / "golden" / "budget_states.json"
SECONDS = 1 + np.arange(200) * 37 % 200 / 20


def speech():
    return hr.from_arrays({"id": np.arange(200), "duration": SECONDS}).shuffle()


def budgeted(samples=None, **options):
    return (samples or speech()).bucket(by="duration", **{"max_tokens": 40, "window": 50, **options})


def ids_of(batches):
    return [batch["id"].tolist() for batch in batches]


@pytest.mark.parametrize("options", [{}, {"size": 5}, {"multiple_of": 4}, {"max_tokens": 400}])
def test_every_epoch_has_the_same_number_of_batches(options):
    loader = budgeted(**options).to_numpy()
    epochs = [ids_of(loader) for _ in range(3)]
    assert epochs[0] != epochs[1]
    for epoch in epochs:
        assert len(epoch) == len(loader)
        assert sorted(np.concatenate(epoch)) == list(range(200))
        for ids in epoch:
            width = SECONDS[ids].max()
            if "multiple_of" in options:
                width += -width % options["multiple_of"]
            assert len(ids) * width <= options.get("max_tokens", 40)
            assert len(ids) <= options.get("size", 200)


def test_samples_meet_others_in_each_epoch():
    loader = budgeted().to_numpy()
    first, second = ({frozenset(ids) for ids in ids_of(loader)} for _ in range(2))
    assert len(first & second) < len(first) / 3


def test_empty_sequences_and_datasets():
    assert ids_of(budgeted(hr.from_arrays({"id": [0, 1], "duration": [0, 0]}).shuffle())) in ([[0, 1]], [[1, 0]])
    assert len(speech().filter(lambda sample: False, "id").bucket(by="duration", max_tokens=40)) == 0


def test_each_rank_decodes_only_its_own_samples():
    decoded = []
    samples = speech().transform("id", lambda id: decoded.append(int(id)) or id)
    loader = budgeted(samples).to_numpy(rank=1, world_size=4, remainder="drop", epoch=0)
    decoded.clear()
    received = np.concatenate(ids_of(loader))
    assert set(decoded) == set(received)
    assert len(received) < 80


# The release wrote the states "release ...", and the last version without this index those of "unindexed ...".
CHAINS = {
    "plain": lambda: budgeted().to_numpy(),
    "cut and repeated": lambda: budgeted().take(9).repeat(2).select_columns("id").to_numpy(),
    "ranks": lambda: budgeted().to_numpy(rank=1, world_size=2, steps_per_epoch=25),
}


@pytest.mark.parametrize("version", ["release", "unindexed", "indexed"])
@pytest.mark.parametrize("name", CHAINS)
def test_saved_states_finish_their_epoch(name, version):
    case = json.loads(STATES.read_text())[f"{version} {name}"]
    loader = CHAINS[name]()
    loader.load_state_dict(case["state"])
    batches = iter(loader)
    assert ids_of([next(batches), next(batches)]) == case["rest"][:2]
    again = CHAINS[name]()
    again.load_state_dict(loader.state_dict())
    assert ids_of(batches) == ids_of(again) == case["rest"][2:]


def test_the_epoch_after_an_older_state_is_indexed():
    state = json.loads(STATES.read_text())["release plain"]["state"]
    resumed, fresh = budgeted().to_numpy(), budgeted().to_numpy()
    resumed.load_state_dict(state)
    list(resumed)
    at_end = budgeted().to_numpy()
    at_end.load_state_dict(resumed.state_dict())
    fresh.set_epoch(state["epoch"] + 1)
    assert ids_of(resumed) == ids_of(at_end) == ids_of(fresh)
    assert len(resumed) == len(fresh)
    assert resumed.state_dict() == fresh.state_dict()


@pytest.mark.parametrize("name", ["plain", "cut and repeated"])
def test_trainers_are_told_the_steps_that_an_older_state_has_left(name):
    case = json.loads(STATES.read_text())[f"release {name}"]
    loader = CHAINS[name]()
    steps = len(loader)
    loader.load_state_dict(case["state"])
    assert loader._steps(loader._next_start()) == len(case["rest"])
    assert len(loader) == max(steps, len(case["rest"]))
    list(loader)
    assert loader._steps(loader._next_start()) == len(list(loader)) == steps
