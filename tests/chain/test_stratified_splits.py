"""`split` with `by` and `group`, and `folds`."""

import numpy as np
import pytest
from sklearn.model_selection import StratifiedGroupKFold

import headrace as hr


def table(**columns):
    return hr.from_arrays({"id": np.arange(len(next(iter(columns.values())))), **columns})


def ids_of(part, **options):
    return np.concatenate([batch["id"] for batch in part.batch(10_000).to_numpy(**options)])


def imbalance(labels, parts):
    """What scikit-learn minimises."""
    counts = np.array([np.bincount(labels[part], minlength=labels.max() + 1) for part in parts])
    return (counts / counts.sum(axis=0)).std(axis=0).mean()


@pytest.mark.parametrize(("shares", "error"), [((0.8, 0.2), 1), ((0.7, 0.2, 0.1), 2), ((0.2,) * 5, 1)])
def test_each_part_gets_its_share_of_each_class(shares, error):
    labels = np.random.default_rng(0).zipf(1.5, 1000) % 50
    parts = list(map(ids_of, table(label=labels).split(*shares, by="label")))
    assert sorted(np.concatenate(parts)) == list(range(1000))
    for share, part in zip(shares, parts, strict=True):
        assert len(part) == round(1000 * share)
        assert abs(np.bincount(labels[part], minlength=50) - share * np.bincount(labels, minlength=50)).max() < error


@pytest.mark.parametrize("groups", [15, 60, 200])
@pytest.mark.parametrize("are_pure", [False, True])
def test_folds_keep_groups_whole_and_balance_as_well_as_scikit_learn(groups, are_pure):
    rng = np.random.default_rng(groups)
    patients = rng.permutation(np.arange(groups).repeat(rng.geometric(0.1, groups)))
    labels = rng.choice(3, len(patients), p=[0.6, 0.3, 0.1])
    labels = np.unique(labels[patients] if are_pure else labels, return_inverse=True)[1]
    dataset = table(label=labels, patient=[f"p{number}" for number in patients])
    pairs = [(ids_of(train), ids_of(rest)) for train, rest in dataset.folds(5, by="label", group="patient")]
    for train, validation in pairs:
        assert sorted([*train, *validation]) == list(range(len(labels)))
        assert set(patients[train]).isdisjoint(patients[validation])
    ours = [validation for _, validation in pairs]
    assert sorted(np.concatenate(ours)) == list(range(len(labels)))
    theirs = [validation for _, validation in StratifiedGroupKFold(5).split(labels, labels, patients)]
    assert imbalance(labels, ours) <= 1.1 * imbalance(labels, theirs)


@pytest.mark.parametrize("groups_in_a_class", [1, 2, 5, 500])
def test_unequal_parts_of_groups_get_their_sizes(groups_in_a_class):
    patients = np.arange(1000).repeat(np.random.default_rng(0).geometric(0.2, 1000))
    dataset = table(label=patients // groups_in_a_class, patient=patients)
    parts = dataset.split(0.8, 0, 0.2, by="label", group="patient")
    assert [len(part) / len(dataset) for part in parts] == pytest.approx([0.8, 0, 0.2], abs=0.005)


def test_a_small_part_gets_a_group():
    assert list(map(len, table(patient=[0] * 50 + [1] * 40 + [2] * 10).split(0.99, 0.01, group="patient"))) == [90, 10]


def test_parts_depend_on_their_seed_alone():
    dataset = table(label=np.arange(20) % 2, patient=np.arange(20) // 2)
    for keywords, expected in [({"by": "label"}, [4, 5, 8, 13]), ({"group": "patient"}, [6, 7, 10, 11])]:
        assert ids_of(dataset.split(0.8, 0.2, **keywords)[1], seed=3).tolist() == expected
        assert ids_of(dataset.split(0.8, 0.2, seed=1, **keywords)[1]).tolist() != expected


def test_groups_stay_whole_after_a_fixed_shuffle():
    dataset = table(patient=np.arange(200) // 4).shuffle(reshuffle=False)
    train, validation = dataset.split(0.5, 0.5, group="patient")
    joined = hr.concat([table(patient=np.arange(3)).shuffle(), train.shuffle()]).skip(3, allow_overlap=True)
    assert set(ids_of(joined, seed=1) // 4).isdisjoint(ids_of(validation, seed=2) // 4)


@pytest.mark.parametrize("divide", [lambda d, **k: d.split(0.5, 0.5, **k), lambda d, **k: d.folds(2, **k)])
def test_leaks_and_bad_columns_are_refused(divide, tmp_path):
    dataset = table(label=np.arange(8) % 2, price=np.arange(8) / 3, site=np.zeros(8, int))
    np.arange(100, dtype=np.uint16).tofile(tmp_path / "tokens.bin")
    windows = hr.read_tokens(tmp_path / "tokens.bin", 4).map(lambda sample: {"label": 0})
    for chain, keywords, message in [
        (dataset.shuffle(), {"by": "label"}, "would leak"),
        (dataset.shuffle(), {"by": "label", "allow_overlap": True}, "after a shuffle"),
        (dataset.repeat(2), {"group": "label"}, "repeated data"),
        (hr.concat([dataset, dataset]), {"by": "label"}, "repeated data"),
        (windows, {"by": "label"}, "share tokens"),
        (dataset.map(lambda sample, rng: {"label": rng.integers(2)}), {"by": "label"}, "random"),
        (dataset, {"by": "price"}, "bins"),
        (dataset, {"group": "site"}, "only 1"),
        (dataset, {"group": "patient"}, "patient"),
    ]:
        with pytest.raises((ValueError, KeyError), match=message):
            divide(chain, **keywords)
    assert len(divide(dataset.repeat(2), group="id", allow_overlap=True)) == 2
