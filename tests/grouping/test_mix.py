from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from support import ids, numbers

import headrace as hr


def mixed(weights, count=None, size=10**6):
    return hr.mix([numbers(size)] * len(weights), weights, count, source_id=True)


def column(dataset, name="source_id", **options):
    return np.concatenate(list(dataset.batch(500).to_numpy(name, **options)))


@settings(max_examples=25)
@given(st.lists(st.integers(0, 9) | st.floats(1e-3, 5), min_size=1, max_size=9).filter(any), st.integers(1, 900))
def test_each_input_gets_its_share_and_is_read_in_order(weights, count):
    dataset = mixed(weights, count, 1000)
    sources, read = column(dataset), column(dataset, "id")
    for number, weight in enumerate(weights):
        assert read[sources == number].tolist() == list(range((sources == number).sum()))
        assert abs((sources == number).sum() - count * weight / sum(weights)) <= (3 if weight else 0)


def test_decimal_weights_are_exact_in_every_block_and_tiny_ones_get_their_turn():
    assert column(mixed([0.7, 0.3], 1000)).reshape(5, 200).sum(axis=1).tolist() == [60] * 5
    assert column(mixed([1, 1e-4], 30_000)).sum() == 3


def test_the_order_within_blocks_is_random_and_new_each_epoch():
    sources = column(mixed([1, 1, 2], 20_000))
    pairs = np.bincount(sources[:-1:2] * 3 + sources[1::2]).reshape(3, 3)
    assert stats.chi2_contingency(pairs).pvalue > 0.001
    assert len({column(mixed([1, 1], 50), seed=s, epoch=e).tobytes() for s, e in [(0, 0), (0, 1), (1, 0)]}) == 3


def test_short_epochs_give_every_input_its_turn():
    loader = mixed([1] * 8, 4).batch(4).to_numpy("source_id", threads=0)
    assert stats.chisquare(np.bincount(np.ravel([next(iter(loader)) for _ in range(100)]), minlength=8)).pvalue > 0.001


def test_any_position_is_computed_directly():
    far = mixed([3, 1], size=10**6).skip(4 * 10**14).take(200)
    assert sorted(column(far, "id")[column(far) == 1]) == list(range(50))


def test_each_input_cycles_on_its_own_and_is_reshuffled():
    small, large = numbers(8).shuffle(), numbers(200).skip(100).shuffle()
    drawn = np.array(ids(hr.mix([small, large], count=200).batch(7)))
    cycles = drawn[drawn < 8][:96].reshape(12, 8)
    assert (np.sort(cycles) == np.arange(8)).all()
    assert len(set(map(bytes, cycles))) == 12
    assert sorted(drawn[drawn >= 100]) == list(range(100, 200))


def test_it_is_endless_by_default_and_adds_no_column():
    endless = hr.mix([numbers(3), numbers(4).repeat(), numbers(0)], [1, 1, 0])
    assert endless.schema.keys() == {"id"}
    with pytest.raises(TypeError, match="endless"):
        len(endless)
    assert len(list(endless.batch(4).to_numpy(steps_per_epoch=5))) == 5


def test_an_error_names_the_record_in_its_own_input():
    faulty = hr.from_sequence([{"id": n} for n in range(4)]).transform("id", lambda n: n // int(n != 2 or None))
    with pytest.raises(hr.RecordError, match=r"from_sequence.*record 2"):
        list(hr.mix([numbers(9), faulty], count=20))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([numbers(2)] * 2, [1]), "each of the 2 datasets"),
        (([numbers(2)] * 2, [1, -1]), "number 1 is -1"),
        (([numbers(2)] * 2, [1, float("nan")]), "finite"),
        (([numbers(2)] * 2, [0, 0]), "above 0"),
        (([numbers(2), numbers(0)],), "Dataset 1 of the mix is empty"),
        (([numbers(2), numbers(2).rename_columns(id="x")],), "mix needs the same columns"),
        (([numbers(2).batch(2)],), "before batch"),
        (([numbers(2).filter(bool)],), "needs an index"),
    ],
)
def test_bad_mixtures_are_refused(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        hr.mix(*arguments)


LABELS = np.random.default_rng(0).permutation(np.repeat([4, 7, 9], [900, 90, 10]))
SKEWED = hr.from_arrays({"id": np.arange(1000), "label": LABELS})


def test_balancing_gives_each_class_and_each_of_its_samples_its_share():
    drawn = column(SKEWED.shuffle().resample("balanced", 2700), "id")
    assert Counter(LABELS[drawn].tolist()) == {4: 900, 7: 900, 9: 900}
    assert np.array_equal(np.bincount(drawn), np.select([LABELS == 4, LABELS == 7], [1, 10], 90))
    assert len(set(LABELS[drawn[:20]])) == 3
    assert len(SKEWED.resample()) == 1000


def test_classes_take_shares_by_label_or_name(tmp_path):
    assert Counter(column(SKEWED.resample({4: 0, 7: 1, 9: 3}, 40), "label").tolist()) == {7: 10, 9: 30}
    for name in ("cat/1.jpg", "cat/2.jpg", "dog/1.jpg"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(b"x")
    assert column(hr.read_images(tmp_path).resample({"dog": 4, "cat": 1}, 10), "label").sum() == 8


def test_samples_are_drawn_in_proportion_to_their_weights_anew_each_epoch():
    weights = np.array([0, 1, 2, 0, 3, 4, 0.5, 0])
    loader = numbers(8).resample(weights, 3).batch(3).to_numpy("id", threads=0)
    epochs = np.array([next(iter(loader)) for _ in range(700)])
    for drawn in (epochs.ravel(), epochs[:, 0]):
        counts = np.bincount(drawn, minlength=8)
        assert not counts[weights == 0].any()
        assert stats.chisquare(counts[weights > 0], (len(drawn) * weights / weights.sum())[weights > 0]).pvalue > 0.001


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: SKEWED.resample([1, 2, 3], 5), "1,000 samples .for classes, pass a mapping"),
        (lambda: SKEWED.resample({4: 1, 7: 1}, 5), "lacks the class 9"),
        (lambda: SKEWED.resample({4: 1, 7: 1, 9: 1, 5: 1}, 5), "class 5 twice, or no sample"),
        (lambda: SKEWED.resample("even", 5), "balanced"),
        (lambda: SKEWED.shuffle().resample(np.ones(1000), 5), "before shuffle"),
        (lambda: SKEWED.repeat().resample(), "ends"),
        (lambda: SKEWED.resample().split(0.5, 0.5), "Split first"),
        (lambda: SKEWED.resample().skip(5), "would leak"),
        (lambda: hr.mix([SKEWED], count=9).skip(5), "would leak"),
        (lambda: numbers(4).resample(), "no column 'label'"),
    ],
)
def test_bad_resampling_is_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()
