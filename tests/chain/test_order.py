import itertools
import math
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import ids, numbers

import headrace as hr
import headrace.transforms as T


def order(dataset, **options):
    return ids(dataset.batch(4096).to_numpy(**options)) if dataset else []


def many_orders(length, count, **options):
    return np.reshape(order(numbers(length).shuffle(**options).repeat(count)), (count, length))


def assert_even(counts, freedom):
    """A chi-squared test, at about five standard deviations."""
    counts = np.asarray(counts, float)
    assert ((counts - counts.mean()) ** 2 / counts.mean()).sum() < freedom + 5 * math.sqrt(2 * freedom) + 5


@pytest.mark.parametrize("length", sorted({2**power + step for power in range(17) for step in (-1, 0, 1)} | {289, 290}))
def test_a_shuffle_is_a_bijection(length):
    assert sorted(order(numbers(length).shuffle())) == list(range(length))


@pytest.mark.parametrize("length", [2, 3, 5])
def test_small_shuffles_reach_every_permutation_equally(length):
    counts = Counter(map(tuple, many_orders(length, 12_000).tolist()))
    assert_even([counts[p] for p in itertools.permutations(range(length))], math.factorial(length) - 1)


@pytest.mark.parametrize("length", [100, 257, 1000])
def test_large_shuffles_show_no_pattern(length):
    orders = many_orders(length, 2_000_000 // length)
    cells = np.arange(length) * 50 // length * length + orders
    if length % 50 == 0:
        assert_even(np.bincount(cells.ravel()), 49 * (length - 1))
    for distance in (1, 2, math.isqrt(length) + 1):  # The last is a row of the cipher's grid.
        gaps = (orders[:, distance:] - orders[:, :-distance]) % length
        assert_even(np.bincount(gaps.ravel())[1:], length - 2)


def test_the_first_batch_of_class_sorted_data_mixes_all_classes():
    labels = hr.from_arrays({"id": np.arange(1_000_000) // 100_000})
    assert set(labels.shuffle().batch(128)[0]["id"]) == set(range(10))


def test_seed_and_epoch_are_separate_inputs():
    shuffled = numbers(50).shuffle()
    assert len({tuple(order(shuffled, seed=seed, epoch=epoch)) for seed in range(4) for epoch in range(4)}) == 16


def test_a_shuffles_own_seed_and_reshuffle():
    seeded, fixed = numbers(50).shuffle(seed=3), numbers(50).shuffle(reshuffle=False)
    assert order(seeded, seed=1) == order(seeded, seed=2) == order(numbers(50).shuffle(), seed=3)
    assert order(seeded, epoch=1) != order(seeded)
    assert order(fixed.repeat(2), epoch=1) == order(fixed) * 2
    assert order(fixed, seed=1) != order(fixed)


@given(st.integers(1, 3000), st.integers(1, 3500))
def test_a_windowed_shuffle_is_a_bijection(length, window):
    assert sorted(order(numbers(length).shuffle(window))) == list(range(length))


def test_a_windowed_shuffle_reads_few_stretches_from_all_over():
    first = np.sort(order(numbers(100_000).shuffle(window=1280))[:1280])
    assert (np.diff(first) > 1).sum() <= 64
    assert len(set(first // 10_000)) == 10


def test_every_cycle_of_nested_repeats_reshuffles():
    cycles = np.reshape(order(numbers(20).shuffle().repeat(2).repeat(3)), (6, 20))
    assert len({tuple(cycle) for cycle in cycles}) == 6
    assert (np.sort(cycles) == np.arange(20)).all()
    assert cycles[0].tolist() == order(numbers(20).shuffle())


def test_endless_datasets():
    endless = numbers(3).repeat()
    assert ids(itertools.islice(endless.skip(2).batch(2), 3)) == [2, 0, 1, 2, 0, 1]
    assert endless[10**15]["id"] == 1
    for refused in (len, hr.Dataset.shuffle, hr.Dataset.repeat, lambda d: hr.concat([d, d])):
        with pytest.raises((TypeError, ValueError), match=r"endless|ends"):
            refused(endless)


def test_take_skip_and_subset():
    assert order(numbers(10).skip(2).take(3)) == [2, 3, 4]
    assert (len(numbers(3).take(9)), len(numbers(3).skip(9)), len(numbers(3).subset([]))) == (3, 0, 0)
    assert order(numbers(5).subset([4, -5, 4])) == [4, 0, 4]
    assert order(numbers(3).subset(np.array([True, False, True]))) == [0, 2]
    with pytest.raises(IndexError, match="index 5 is outside"):
        numbers(5).subset([0, 5])


@given(st.lists(st.integers(0, 1500), min_size=1, max_size=5), st.integers(0, 9))
def test_the_parts_of_a_split_are_disjoint_and_complete(sizes, seed):
    parts = numbers(sum(sizes)).split(*sizes, seed=seed)
    assert list(map(len, parts)) == sizes
    assert sorted(id for part in parts for id in order(part)) == list(range(sum(sizes)))


def test_a_list_of_fractions_is_refused_with_the_fix():
    with pytest.raises(TypeError, match=r"split\(0.9, 0.1\)"):
        numbers(10).split([0.5, 0.5])


@pytest.mark.parametrize(
    "indices", [{3: "a"}.keys(), frozenset([3]), iter([3])], ids=lambda value: type(value).__name__
)
def test_subset_takes_any_iterable(indices):
    assert ids(numbers(5).subset(indices)) == [3]


def test_a_split_depends_on_its_own_seed_alone():
    validation = numbers(5000).split(0.9, 0.1)[1]
    assert len(validation) == 500
    assert order(validation) == order(validation, seed=7, epoch=3) != order(numbers(5000).split(0.9, 0.1, seed=1)[1])


def test_every_record_is_equally_likely_to_be_held_out():
    held_out = [id for seed in range(200) for id in order(numbers(1500).split(0.8, 0.2, seed=seed)[1], threads=0)]
    assert_even(np.bincount(held_out, minlength=1500), 1499)


def test_splits_that_would_leak_are_refused_with_the_fix():
    shuffled = numbers(10).shuffle().transform("id", T.ToDtype("int8"))
    for leak in (lambda: shuffled.skip(8), lambda: shuffled.split(0.5, 0.5), lambda: shuffled.batch(2).skip(1)):
        with pytest.raises(ValueError, match=r"dataset\.split\(0\.9, 0\.1\)"):
            leak()
    with pytest.raises(ValueError, match="Split first"):
        numbers(10).repeat(2).split(0.5, 0.5)
    with pytest.raises(ValueError, match="add up to 1"):
        numbers(10).split(0.8)


def test_take_and_skip_of_a_fixed_shuffle_never_overlap():
    fixed = numbers(50).shuffle(reshuffle=False)
    assert order(fixed.take(10), seed=1) + order(fixed.skip(10), seed=2, epoch=5) == order(fixed)


def test_two_shuffles_differ_unless_they_are_one_dataset_or_share_a_seed():
    def is_aligned(first, second):
        batch = hr.zip([first, second.rename_columns(id="other")]).batch(50)[0]
        return (batch["id"] == batch["other"]).all()

    shuffled = numbers(50).shuffle()
    assert not is_aligned(shuffled, numbers(50).shuffle())
    assert is_aligned(shuffled, shuffled)
    assert is_aligned(numbers(50).shuffle(seed=1), numbers(50).shuffle(seed=1))


def test_random_functions_differ_by_sample_and_epoch_and_repeat_on_a_rerun():
    def draw(sample, rng):
        return {"id": rng.integers(2**62)}

    runs = [[id for epoch in (0, 1) for id in order(numbers(99).map(draw), epoch=epoch, threads=n)] for n in (1, 4)]
    assert runs[0] == runs[1]
    assert len(set(runs[0])) == 198


def test_transform_and_shuffle_commute():
    def jitter(id, rng):
        return id * 1000 + rng.integers(1000)

    assert order(numbers(99).transform("id", jitter).shuffle()) == order(numbers(99).shuffle().transform("id", jitter))
