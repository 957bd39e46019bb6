"""A billion records cost no more to start or resume than a million. Reads and allocations are counted, not time."""

import json

import numpy as np
import pytest
from scale import BATCH, CHAINS, RANKS, Numbers, cost_of, first_batch, late_state

import headrace as hr

BILLION = 10**9


@pytest.mark.parametrize("chain", CHAINS)
@pytest.mark.parametrize("resumes", [False, True], ids=["start", "resume"])
def test_only_the_batch_is_read_and_nothing_is_allocated_for_each_record(chain, resumes):
    small, large = (cost_of(size, chain, late_state(size, chain) if resumes else None) for size in (10**6, BILLION))
    assert small.records_read == large.records_read == BATCH
    assert large.peak_bytes < small.peak_bytes + 100_000
    # In the last step after a windowed shuffle, each rank deals out the positions of all ranks.
    assert small.peak_bytes < 900_000 + ("window" in chain) * 100 * BATCH * RANKS


@pytest.mark.parametrize("chain", CHAINS)
def test_a_small_state_from_a_thousand_ranks_resumes_on_one(chain):
    batches = CHAINS[chain](hr.from_source(Numbers(BILLION))).batch(BATCH)
    many = batches.to_numpy("id", rank=0, world_size=RANKS)
    many.seek(89 * len(many) + len(many) // 2)
    state = json.dumps(many.state_dict())
    one = CHAINS[chain](hr.from_source(Numbers(BILLION))).batch(BATCH * RANKS).to_numpy("id", threads=0)
    one.load_state_dict(json.loads(state))
    step = next(iter(one))
    assert len(state) < 500
    of_last_rank = first_batch(Numbers(BILLION), chain, state).tolist()
    if "window" in chain:
        assert len(set(of_last_rank) & set(step.tolist())) == BATCH
    else:
        assert step[-BATCH:].tolist() == of_last_rank
    assert len(np.unique(step)) == len(step)
    assert 0 <= step.min() <= step.max() < BILLION


@pytest.mark.parametrize("size", [BILLION, 2**32 + 1, 10**12])
def test_one_batch_of_a_shuffle_spreads_evenly_over_all_records(size):
    ids = hr.from_source(Numbers(size)).shuffle().batch(50_000)[size // 60_000]["id"]
    assert len(np.unique(ids)) == len(ids)
    assert np.abs(np.bincount(ids * 10 // size) - 5000).max() < 350


def test_the_parts_of_a_split_share_out_the_last_records_exactly():
    parts = hr.from_source(Numbers(BILLION)).split(0.9, 0.1)
    ends = np.concatenate([part.skip(len(part) - 9000).batch(9000)[0]["id"] for part in parts])
    assert sorted(ends[ends >= BILLION - 5000]) == list(range(BILLION - 5000, BILLION))


def test_threads_read_only_a_bounded_stretch_ahead():
    source = Numbers(BILLION)
    loader = hr.from_source(source).shuffle().batch(BATCH).to_numpy(rank=7, world_size=RANKS, threads=2, prefetch=4)
    loader.seek(10_000)
    next(iter(loader))
    assert BATCH <= source.reads <= 5 * BATCH
