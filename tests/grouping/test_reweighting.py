"""A mixture resumes with other weights or more inputs, and each input goes on from where it stood."""

import json
from itertools import chain, islice

import numpy as np
import pytest

import headrace as hr

SIZE = 1000


def source(number):
    ids = np.arange(SIZE) + number * SIZE
    return hr.from_arrays({"id": ids, "tokens": [[1] * (1 + id % 2) for id in ids]}).shuffle()


SOURCES = [source(number) for number in range(3)]


def mixture(weights, count=None):
    return hr.mix(SOURCES[: len(weights)], weights, count)


def ids_of(loader, steps):
    batches = islice(chain.from_iterable(loader for _ in range(steps)), steps)
    return [int(id) for batch in batches for id in getattr(batch["id"], "values", batch["id"])]


def resumed(dataset, earlier, **options):
    loader = dataset.to_numpy(threads=0, **options)
    loader.load_state_dict(json.loads(json.dumps(earlier.state_dict())))
    return loader


def of_source(ids, number):
    return [id for id in ids if id // SIZE == number]


@pytest.mark.parametrize("count", [None, 250])
@pytest.mark.parametrize("options", [{}, {"steps_per_epoch": 7}])
@pytest.mark.parametrize("filtered", [False, True])
def test_each_input_goes_on_in_its_own_order(count, options, filtered):
    def batches(weights):
        return (mixture(weights, count).filter(bool) if filtered else mixture(weights, count)).batch(10)

    loader = batches([3, 1]).to_numpy(seed=5, threads=0, **options)
    seen = ids_of(loader, 25)
    for weights in ([1, 4], [1, 4], [0, 1, 1], [2, 1, 1]):
        loader = resumed(batches(weights), loader, **options)
        ids = ids_of(loader, 27)
        shares = np.bincount(np.array(ids) // SIZE, minlength=len(weights)) / len(ids)
        assert np.allclose(shares, np.divide(weights, sum(weights)), atol=0.07)
        seen += ids
    for number in range(3):
        alone = mixture(np.eye(3)[number], count).batch(130).to_numpy(seed=5, threads=0)
        own = of_source(seen, number)
        assert own == ids_of(alone, 9)[: len(own)]
    assert len(loader.state_dict()["mixture"]["phases"]) == 1


@pytest.mark.parametrize("inner", [lambda d: d, lambda d: d.filter(lambda sample: True)])
def test_a_pack_with_no_index_finishes_its_window_first(inner):
    def packs(weights):
        return inner(mixture(weights)).pack(2, "tokens").batch(32)

    first = packs([1, 0]).to_numpy(seed=5, threads=0)
    seen = ids_of(first, 3)
    second = resumed(packs([1, 1]), first)
    seen += ids_of(second, 2)
    third = resumed(packs([0, 1, 1]), second)
    seen += ids_of(third, 6)
    fourth = resumed(packs([0, 1, 1]), third)
    seen += ids_of(fourth, 5)

    first_window = ids_of(packs([1, 0]).to_numpy(seed=5), 8)
    assert seen[: len(first_window)] == first_window
    assert len(set(seen)) == len(seen)
    assert len(of_source(seen, 0)) in range(len(first_window), len(first_window) + 3)
    assert min(len(of_source(seen, number)) for number in (1, 2)) > 120


def test_ranks_may_change_with_the_weights():
    first = mixture([1, 1]).batch(8).to_numpy()
    ids_of(first, 3)
    whole = ids_of(resumed(mixture([1, 3]).batch(8), first), 1)
    halves = [resumed(mixture([1, 3]).batch(4), first, rank=rank, world_size=2) for rank in range(2)]
    assert ids_of(halves[0], 1) + ids_of(halves[1], 1) == whole


@pytest.mark.parametrize(
    "other", [hr.mix(SOURCES[::-1]), hr.mix(SOURCES[:1]), hr.mix([SOURCES[0], SOURCES[2]]), mixture([1, 2], count=50)]
)
def test_other_inputs_are_refused(other):
    with pytest.raises(ValueError, match=r"different dataset.*at the end of its list"):
        resumed(other, mixture([1, 1]).to_numpy())


def test_a_state_without_weights_fits_only_its_own_and_a_damaged_one_is_named():
    state = mixture([1, 1]).to_numpy().state_dict()
    with pytest.raises(ValueError, match="mixture is damaged"):
        mixture([1, 1]).to_numpy().load_state_dict({**state, "mixture": {"weights": [1, -1], "phases": []}})
    del state["mixture"]
    mixture([1, 1]).to_numpy().load_state_dict(state)
    with pytest.raises(ValueError, match="save it again"):
        mixture([1, 2]).to_numpy().load_state_dict(state)
