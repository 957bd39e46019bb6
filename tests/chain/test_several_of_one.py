"""`repeat_each`, `unbatch` and `flat_map`, and functions that ask for `epoch` and `rng`."""

import json
from collections import Counter
from functools import partial
from itertools import islice

import numpy as np
import pytest
from support import ids, numbers, plain

import headrace as hr
import headrace.transforms as T


def pieces(sample, rng):
    """As many as the id's remainder by four, all with one draw."""
    draw = rng.integers(10**9)
    for piece in range(sample["id"] % 4):
        yield {"id": sample["id"] * 10 + piece, "draw": draw}


def pieces_of(count):
    return [number * 10 + piece for number in range(count) for piece in range(number % 4)]


@pytest.mark.parametrize("length", [0, 1, 2, 8, 9, 10, 23, 25])
@pytest.mark.parametrize("count", [1, 2, 3, 6])
def test_repeat_each_keeps_copies_near_but_apart(length, count):
    order = np.array(ids(numbers(length).repeat_each(count).batch(64)))
    assert Counter(order.tolist()) == dict.fromkeys(range(length), count)
    assert length < 2 or (order[1:] != order[:-1]).all()
    assert all(np.ptp(np.flatnonzero(order == number)) < 9 * count for number in range(length))


@pytest.mark.parametrize("size", [2, 4, 6, 10, 16, 32])
def test_no_batch_pairs_a_sample_with_itself(size):
    for batch in numbers(64).shuffle().repeat_each(3).batch(size):
        assert (batch["id"] != np.roll(batch["id"], 1)).all()
        assert (batch["id"] != batch["id"][::-1]).all()


@pytest.mark.parametrize(
    "then",
    [
        lambda copies: copies.batch(3),
        lambda copies: copies.shuffle().batch(7),
        lambda copies: hr.zip([copies]).batch(3),
        lambda copies: copies.filter(lambda sample: True).batch(3),
    ],
)
def test_a_copy_is_never_mixed_with_another(then):
    samples = hr.from_arrays({"image": np.eye(2, dtype=np.float32), "label": [0, 1]})
    for batch in then(samples.repeat_each(21)).transform(["image", "label"], T.MixUp(num_classes=2)):
        assert (batch["image"] > 0).all()
        np.testing.assert_allclose(batch["image"], batch["label"], atol=1e-6)


def test_samples_of_one_class_are_still_mixed_after_repeat_each():
    samples = hr.from_arrays({"image": np.eye(2, dtype=np.float32), "label": [0, 0]}).repeat_each(3)
    assert (samples.batch(3).transform(["image", "label"], T.MixUp(num_classes=2))[0]["image"] > 0).all()


def test_copies_have_draws_of_their_own():
    drawn = numbers(8).map(lambda sample, rng: {"id": rng.integers(10**9)}).repeat_each(3)
    assert len(set(ids(drawn.batch(24)))) == 24


def test_copies_are_not_split():
    for copies in (numbers(8).repeat_each(2), numbers(8).flat_map(lambda sample: [sample] * 2, count=2)):
        with pytest.raises(ValueError, match="copies of one sample"):
            copies.split(0.5, 0.5)


def test_unbatch_of_a_fixed_size_stays_indexed():
    rows = hr.from_arrays({"id": np.arange(12).reshape(4, 3), "name": list("abcd")}).unbatch()
    assert len(rows) == 12
    assert plain(rows[7]) == plain({"id": np.int64(7), "name": "c"})
    assert sorted(ids(rows.shuffle().batch(5))) == list(range(12))
    odd = hr.from_arrays({"id": np.arange(12).reshape(4, 3)}).shuffle().unbatch().filter(lambda x: x["id"] % 2, "id")
    assert sorted(ids(odd.batch(4))) == [1, 3, 5, 7, 9, 11]
    assert ids(rows.cache().batch(5)) == list(range(12))


def test_unbatch_of_varying_sizes():
    rows = hr.from_arrays({"id": [[1, 2], [], [3]], "words": [["a", "b"], [], ["c"]], "line": [0, 1, 2]})
    batch = next(iter(rows.unbatch("id", "words").batch(3)))
    assert (batch["id"].tolist(), batch["words"], batch["line"].tolist()) == ([1, 2, 3], ["a", "b", "c"], [0, 0, 2])


def test_unbatch_refuses_unequal_lengths():
    with pytest.raises(ValueError, match="columns of one length"):
        hr.from_arrays({"a": np.zeros((2, 3)), "b": np.zeros((2, 4))}).unbatch()
    with pytest.raises(hr.RecordError, match="needs 2 items here, but there are 1") as caught:
        list(hr.from_arrays({"a": [[1, 2], [3]], "b": [[1, 2], [3, 4]], "c": [[1, 2], [3]]}).unbatch())
    assert caught.value.record == 1


def test_unbatch_undoes_batch():
    assert ids(numbers(7).batch(3, drop_last=True).unbatch().batch(4)) == list(range(6))
    with pytest.raises(ValueError, match="before batch"):
        numbers(7).batch(3).map_batches(dict).unbatch()


def test_items_share_their_samples_draw_wherever_they_go():
    twins = numbers(6).flat_map(lambda x, rng: [{"id": x["id"], "draw": rng.integers(10**9)}] * 2, count=2)
    samples = list(twins.shuffle().repeat(2).to_numpy())
    draws = Counter((int(sample["id"]), int(sample["draw"])) for sample in samples)
    assert list(draws.values()) == [2] * 12


def test_a_sample_is_computed_once_for_the_items_of_a_batch():
    calls = []
    triples = numbers(4).flat_map(lambda sample: calls.append(int(sample["id"])) or [sample] * 3, count=3)
    assert triples.batch(12)[0]["id"].tolist() == np.arange(4).repeat(3).tolist()
    assert calls == [0, 1, 2, 3]


def test_a_generator_may_reuse_its_dict_and_arrays():
    def counting(sample):
        result = {"id": np.zeros(1, int)}
        for _ in range(3):
            result["id"] += 1
            yield result

    assert [sample["id"].item() for sample in numbers(1).flat_map(counting)] == [1, 2, 3]


@pytest.mark.parametrize(
    "source", [lambda: numbers(11).shuffle(), lambda: hr.from_iterable([{"id": number} for number in range(11)])]
)
def test_flat_map_resumes_at_every_step(source):
    batches = source().flat_map(pieces).batch(2)
    loader = batches.to_numpy(seed=3)
    seen, states = [], []
    for batch in loader:
        seen.append(batch)
        states.append(json.dumps(loader.state_dict()))
    assert sorted(ids(seen)) == pieces_of(11)
    for step, state in enumerate(states[:-1]):
        resumed = batches.to_numpy(seed=3)
        resumed.load_state_dict(json.loads(state))
        assert plain(list(resumed)) == plain(seen[step + 1 :])


def test_flat_map_goes_on_with_other_ranks():
    items = numbers(20).shuffle().flat_map(pieces)
    expected = ids(items.batch(6).to_numpy())
    first = items.batch(6).to_numpy(steps_per_epoch=5)
    assert ids(islice(first, 2)) == expected[:12]
    shares = []
    for rank in range(3):
        loader = items.batch(2).to_numpy(rank=rank, world_size=3, steps_per_epoch=5)
        loader.load_state_dict(first.state_dict())
        shares.append([batch["id"] for batch in loader])
    assert np.concatenate(shares, axis=1).ravel().tolist() == expected[12:]


def test_an_item_that_fails_later_is_named_or_replaced():
    def fails_on_31(sample):
        assert sample["id"] != 31
        return sample

    items = numbers(8).flat_map(pieces).map(fails_on_31).batch(4)
    with pytest.raises(hr.RecordError) as caught:
        list(items)
    assert caught.value.record == 3
    delivered = ids(items.to_numpy(on_error="replace"))
    assert len(delivered) == 12
    assert set(delivered) == set(pieces_of(8)) - {31}


@pytest.mark.parametrize(
    ("function", "count", "message"),
    [
        (lambda sample: sample, None, "must yield dicts"),
        (lambda sample: None, None, "must yield dicts"),
        (lambda sample: [sample], 2, "gave 1 samples"),
        (lambda sample: iter(lambda: sample, None), 2, "more samples than count=2"),
    ],
)
def test_flat_map_checks_its_results(function, count, message):
    with pytest.raises(hr.RecordError, match=message):
        list(numbers(2).flat_map(function, count=count))


def test_a_shuffle_that_would_not_mix_the_items_is_refused():
    with pytest.raises(TypeError, match="needs an index"):
        numbers(4).flat_map(pieces).shuffle()


@pytest.mark.parametrize(
    "chain",
    [
        lambda data: data.map(lambda sample, epoch: {"id": sample["id"] + epoch}).batch(2),
        lambda data: data.transform("id", lambda value, *, epoch, rng: value + epoch).batch(2),
        lambda data: data.flat_map(lambda sample, epoch: [{"id": sample["id"] + epoch}]).batch(2),
        lambda data: data.map_batches(lambda batch, epoch: {"id": batch["id"] + epoch}).batch(2),
        lambda data: data.batch(2).map_batches(lambda batch, epoch: {"id": batch["id"] + epoch}),
        lambda data: numbers(9).filter(lambda sample, epoch: 0 <= sample["id"] - epoch < 4, "id").batch(2),
    ],
)
def test_functions_get_the_epoch(chain):
    loader = chain(numbers(4)).to_numpy()
    assert [ids(loader) for _ in range(3)] == [[0, 1, 2, 3], [1, 2, 3, 4], [2, 3, 4, 5]]


def test_an_epoch_that_something_else_fills_is_left_alone():
    def add(sample, epoch):
        return {"id": sample["id"] + epoch}

    assert ids(numbers(2).map(partial(add, epoch=5)).batch(2)) == [5, 6]
    table = hr.from_arrays({"id": [1, 2], "epoch": [10, 20]})
    assert ids(table.transform(["id", "epoch"], lambda value, epoch: (value + epoch, epoch)).batch(2)) == [11, 22]


def test_the_epoch_is_refused_where_it_would_be_wrong():
    dated = numbers(4).map(lambda sample, epoch: {"id": epoch})
    assert ids(dated.batch(3).to_numpy(steps_per_epoch=2)) == [0, 0, 0, 0, 1, 1]
    with pytest.raises(ValueError, match="would always be 0"):
        dated.repeat().batch(2).to_numpy(steps_per_epoch=2)
    with pytest.raises(ValueError, match="each round of repeat"):
        dated.filter(lambda sample: True).repeat(2)
    with pytest.raises(ValueError, match="first epoch's results"):
        dated.cache()


def noise(batch, rng):
    return {"id": rng.integers(10**9, size=len(batch["id"]))}


@pytest.mark.parametrize(
    "batches",
    [numbers(12).map_batches(noise).batch(3), numbers(12).batch(3).map_batches(noise)],
    ids=["before", "after"],
)
def test_each_batch_gets_a_generator_of_its_own(batches):
    loader = batches.to_numpy(seed=1)
    first, second = ids(loader), ids(loader)
    assert len({*first, *second, *ids(batches.to_numpy(seed=2))}) == 36
    assert ids(batches.to_numpy(seed=1, threads=0)) == first


def test_a_ragged_column_stays_ragged_through_flat_map():
    doubled = hr.from_arrays({"tokens": [[1, 2], [3]]}).flat_map(lambda sample: [sample, sample], count=2)
    assert doubled.batch(2)[0]["tokens"].offsets.tolist() == [0, 2, 4]
