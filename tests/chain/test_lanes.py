"""The lanes of a windowed shuffle: what ranks share, how well it mixes, and states of the order before it."""

import json
from itertools import islice
from unittest import mock

import numpy as np
import pytest
from support import ROOT, ids, numbers
from window_cases import CASES

import headrace as hr
from headrace._order import schedule as schedule_module
from headrace._order.schedule import Cursor
from headrace._plan.dealing import LaneSeating

CHAINS = {
    "plain": lambda: numbers(301).shuffle(window=128),
    "repeat": lambda: numbers(150).shuffle(window=64).skip(3, allow_overlap=True).repeat(2),
    "mix": lambda: hr.mix([numbers(200).shuffle(window=64), numbers(9)], count=301),
}


@pytest.mark.parametrize("options", [{}, {"remainder": "mask"}, {"steps_per_epoch": 9}])
@pytest.mark.parametrize("name", CHAINS)
def test_a_step_has_the_same_samples_on_any_number_of_ranks(name, options):
    def steps(ranks):
        batches = CHAINS[name]().batch(48 // ranks)
        shares = [batches.to_numpy(rank=rank, world_size=ranks, threads=0, **options) for rank in range(ranks)]
        real = [[batch["id"][batch.get("valid", slice(None))].tolist() for batch in share] for share in shares]
        return [sorted(id for share in step for id in share) for step in zip(*real, strict=True)]

    assert steps(1) == steps(3) == steps(4)


@pytest.mark.parametrize(("ranks", "size"), [(4, 7), (16, 32)])
def test_each_rank_reads_regions_of_its_own(ranks, size):
    batches = numbers(64 * 56).shuffle(window=256).batch(size)
    for rank in (0, ranks - 1):
        share = np.sort(ids(batches.to_numpy(rank=rank, world_size=ranks)))
        assert (np.diff(share) > 1).sum() <= 64 // ranks


def test_ranks_on_a_single_machine_take_consecutive_slices(monkeypatch):
    dataset = CHAINS["plain"]()
    order = ids(dataset)
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    assert ids(dataset.batch(8).to_numpy(rank=1, world_size=2))[:8] == order[8:16]


def test_a_window_mixes_data_that_is_sorted_by_class():
    def classes(window):
        batches = islice(numbers(100_000).shuffle(window).batch(256).to_numpy("id"), 30)
        return np.mean([len(set(batch // 500)) for batch in batches])

    assert classes(6400) > 0.8 * classes(None)


@pytest.mark.parametrize("name", CASES)
def test_a_state_of_version_1_finishes_its_epoch(name):
    make, steps, later_order_is_new = CASES[name]
    case = json.loads((ROOT / "tests" / "golden" / "window_states_v1.json").read_text())[name]
    first, second = (make().batch(4).to_numpy(steps_per_epoch=steps) for _ in range(2))
    first.load_state_dict(case["state"])
    seen = ids(islice(first, 2))
    second.load_state_dict(json.loads(json.dumps(first.state_dict())))
    assert second.state_dict()["version"] == 2
    assert seen + ids(second) == case["rest"]
    ids(second)
    later = ids(second)
    assert (later != case["two epochs later"]) == later_order_is_new
    if later_order_is_new:
        new_run = make().batch(4).to_numpy(steps_per_epoch=steps, seed=7)
        new_run.set_epoch(4)
        assert later == ids(new_run)
    if name != "filter":
        ranks = [make().batch(2).to_numpy(steps_per_epoch=steps, rank=rank, world_size=2) for rank in range(2)]
        for loader in ranks:
            loader.load_state_dict(first.state_dict())
        assert ids(batch for step in zip(*ranks, strict=True) for batch in step) == case["rest"][8:]


@pytest.mark.parametrize("is_endless", [False, True])
def test_ranks_finish_an_epoch_of_version_1_in_consecutive_slices(is_endless):
    joined = hr.concat([numbers(100).shuffle(window=16), numbers(20)])
    dataset, steps = (joined.repeat(), 15) if is_endless else (joined, None)
    state = {**dataset.batch(8).to_numpy(steps_per_epoch=steps).state_dict(), "version": 1, "delivered": 8}

    def rest_of_epoch(ranks):
        batches = dataset.batch(8 // ranks)
        loaders = [batches.to_numpy(steps_per_epoch=steps, rank=rank, world_size=ranks) for rank in range(ranks)]
        for loader in loaders:
            loader.load_state_dict(state)
        return ids(batch for step in zip(*loaders, strict=True) for batch in step)

    assert rest_of_epoch(2) == rest_of_epoch(1)


@pytest.mark.parametrize(
    ("batch", "ranks", "steps_per_epoch"), [(7, 3, None), (64, 16, None), (50, 1000, 9), (5, 2, 999)]
)
@pytest.mark.parametrize("remainder", ["short", "wrap"])
def test_a_ranks_rows_by_arithmetic_are_those_of_sorting_whole_steps(
    monkeypatch, batch, ranks, steps_per_epoch, remainder
):
    records = hr.from_arrays({"id": np.arange(1001 if ranks < 16 else 120_001)})
    chain = records.shuffle(window=300).skip(3, allow_overlap=True).repeat(2).batch(batch)

    def rows_of(rank):
        options = {"steps_per_epoch": steps_per_epoch} if steps_per_epoch else {"remainder": remainder}
        schedule = chain.to_numpy(rank=rank, world_size=ranks, **options)._schedule()
        steps = schedule.steps_left(Cursor(0))
        jobs = [(0, steps), (0, 2), (1, 1), (steps // 2 - 1, 3), (steps - 1, 1)]
        return [schedule.rows(Cursor(0), *job).final_positions.tolist() for job in jobs]

    with mock.patch.object(schedule_module, "by_seat", wraps=schedule_module.by_seat) as shortcut:
        quick = [rows_of(rank) for rank in (0, 1, ranks - 1)]
    assert shortcut.called
    monkeypatch.setattr(LaneSeating, "first_in_lanes", lambda *_: None)
    monkeypatch.setattr(schedule_module, "_MOST_ROWS_DEALT_AT_ONCE", 2**40)
    assert quick == [rows_of(rank) for rank in (0, 1, ranks - 1)]
