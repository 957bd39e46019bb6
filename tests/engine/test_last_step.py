"""How ranks share a last step that is not full."""

import json

import numpy as np
import pytest
from support import ROOT, ids, numbers

import headrace as hr


def batches_by_rank(dataset, ranks, state=None, **options):
    loaders = [dataset.to_numpy("id", rank=rank, world_size=ranks, seed=0, **options) for rank in range(ranks)]
    for loader in loaders if state else ():
        loader.load_state_dict(state)
    return [[batch.tolist() for batch in loader] for loader in loaders]


def test_fifty_thousand_samples_on_eight_ranks_count_once():
    ranks = batches_by_rank(numbers(50_000).batch(256), 8)
    assert sorted(id for batches in ranks for batch in batches for id in batch) == list(range(50_000))
    assert [(len(batches), len(batches[-1])) for batches in ranks] == [(25, 106)] * 8


@pytest.mark.parametrize("count", range(1, 26))
def test_shares_are_even_and_only_a_rank_with_none_repeats(count):
    dataset = numbers(count).batch(4)
    ranks = batches_by_rank(dataset, 3, threads=0)
    seen = [id for step in zip(*ranks, strict=True) for batch in step for id in batch]
    last = [len(batches[-1]) for batches in ranks]
    assert seen[:count] == list(range(count))
    assert len(seen) - count == {1: 2, 2: 1}.get(count % 12, 0)
    assert max(last) - min(last) <= 1
    sizes = [len(dataset.to_numpy(rank=rank, world_size=3).sampler) for rank in range(3)]
    assert sizes == [sum(map(len, batches)) for batches in ranks]


def test_a_repeat_is_not_valid():
    loaders = [numbers(5).batch(2).to_numpy("valid", rank=rank, world_size=2, on_error="mask") for rank in range(2)]
    assert [np.concatenate(list(loader)).tolist() for loader in loaders] == [[True] * 3, [True, True, False]]


def test_a_resumed_epoch_shares_out_what_is_left():
    loader = numbers(10).batch(3).to_numpy()
    loader.seek(1)
    assert batches_by_rank(numbers(10).batch(2), 2, loader.state_dict()) == [[[3, 4], [7, 8]], [[5, 6], [9]]]


@pytest.mark.parametrize("case", json.loads((ROOT / "tests/golden/rank_states_v1.json").read_text()))
def test_stored_states_finish_their_epoch_with_the_same_records(case):
    dataset = hr.from_arrays({"id": np.arange(21)}).shuffle().batch(4)
    assert batches_by_rank(dataset, 2, case["state"]) == case["rest"]

    loader = dataset.to_numpy(rank=1, world_size=2)
    loader.load_state_dict(case["state"])
    assert loader.state_dict() == {**case["state"], "version": 2}
    list(loader)
    assert len(ids(loader)) == 10
