import numpy as np
import pytest
from support import encoded, ids, numbers, picture, plain, write_files

import headrace as hr
import headrace.transforms as T


def is_kept(sample):
    return sample["id"] % 3 != 0


CHAINS = {
    "plain": (lambda: numbers(40), True),
    "shuffled": (lambda: numbers(40).split(0.8, 0.2)[0].shuffle(), True),
    "fixed shuffle": (lambda: numbers(40).shuffle(reshuffle=False), True),
    "part of a fixed shuffle": (lambda: numbers(40).shuffle(reshuffle=False).take(25), True),
    "repeated": (lambda: numbers(7).shuffle().repeat(4), True),
    "joined": (lambda: hr.concat([numbers(9).shuffle(), numbers(30).skip(20).cache()]).shuffle(window=8), True),
    "filtered": (lambda: numbers(40).shuffle().filter(lambda sample: sample["id"] % 2, "id"), True),
    "mapped": (lambda: numbers(40).map(lambda sample: {"id": sample["id"] + 1}).shuffle(), True),
    "part of a shuffle": (lambda: numbers(40).shuffle().take(25), False),
    "random": (lambda: numbers(40).transform("id", lambda id, rng: rng.integers(99)), False),
    "zipped": (lambda: hr.zip([numbers(40).shuffle(), numbers(40).rename_columns(id="x")]), False),
    "mixed": (lambda: hr.mix([numbers(5), numbers(50)], count=30), False),
    "iterable": (lambda: hr.from_iterable([{"id": id} for id in range(20)]), False),
}


@pytest.mark.parametrize("name", CHAINS)
def test_it_keeps_the_same_samples_with_columns_and_without(name):
    dataset, stays_indexed = CHAINS[name][0](), CHAINS[name][1]
    assert ("Not indexed" not in dataset.filter(is_kept, ["id"]).explain()) == stays_indexed
    for options in ({"seed": 0}, {"seed": 4, "epoch": 2}):
        expected = [id for id in ids(dataset.to_numpy(**options)) if id % 3]
        assert ids(dataset.filter(is_kept, ["id"]).batch(4).to_numpy(**options)) == expected
        assert ids(dataset.filter(is_kept).batch(4).to_numpy(**options)) == expected


def test_a_scan_sees_each_sample_once_and_only_its_columns():
    seen = []
    dataset = hr.from_arrays({"id": np.arange(9), "x": [b"no image"] * 9}).transform("x", T.DecodeImage()).cache()
    assert len(dataset.filter(lambda sample: seen.append(list(sample)) or is_kept(sample), "id")) == 6
    assert seen == [["id"]] * 9


def test_rounds_of_a_repeat_can_be_mixed_up():
    assert sorted(ids(numbers(9).shuffle().filter(is_kept, "id").repeat(5).shuffle().batch(16))) == sorted(
        [1, 2, 4, 5, 7, 8] * 5
    )


def test_a_shuffle_may_follow_without_an_index():
    after, before = numbers(30).filter(is_kept).map(dict).shuffle(), numbers(30).shuffle().filter(is_kept)
    assert ids(after.to_numpy(seed=3)) == ids(before.to_numpy(seed=3)) != ids(numbers(30).filter(is_kept))


def test_parts_of_a_fixed_shuffle_stay_apart_whatever_the_loaders_seeds():
    kept = numbers(30).shuffle(reshuffle=False).filter(bool).filter(bool)
    assert sorted(ids(kept.take(20).to_numpy(seed=1)) + ids(kept.skip(20).to_numpy(seed=2))) == list(range(30))


def test_nothing_may_be_left():
    assert not numbers(5).filter(lambda _: False, "id")
    assert not numbers(0).filter(is_kept, "id")
    assert list(numbers(5).filter(lambda _: False).repeat().batch(2)) == []
    with pytest.raises(RuntimeError, match="ended after 0"):
        list(numbers(5).filter(lambda _: False).to_numpy(steps_per_epoch=2))


def test_columns_keep_their_form_and_classes_their_names(tmp_path):
    dataset = hr.from_arrays({"tokens": [[1], [2], [3, 4]], "note": [{"a": 1}, [1, 2], None]})
    assert plain(list(dataset.filter(lambda _: True).batch(2))) == plain(list(dataset.batch(2)))
    assert isinstance(next(iter(dataset.filter(lambda _: True).batch(2)))["tokens"], hr.Ragged)
    assert hr.read_images(write_files(tmp_path, {"cat/1.jpg": b"x"})).filter(bool).classes == ["cat"]


def test_random_ops_before_and_after_draw_apart():
    def draw(_, rng):
        return rng.random()

    dataset = (
        hr.from_arrays({"a": np.zeros(5), "b": np.zeros(5)}).transform("a", draw).filter(bool).transform("b", draw)
    )
    assert len({value for sample in dataset for value in sample.values()}) == 10


@pytest.mark.parametrize("columns", [None, "id"])
def test_a_failing_function_names_its_record(columns):
    with pytest.raises(hr.RecordError, match="record 3: ZeroDivisionError"):
        list(numbers(9).shuffle().filter(lambda sample: 1 / (int(sample["id"]) - 3), columns))
    with pytest.raises(hr.RecordError, match="True or False, not None"):
        list(numbers(9).filter(lambda sample: None, columns))


@pytest.mark.parametrize("filters_before", range(3))
def test_damage_before_or_after_it_is_named_or_replaced(tmp_path, filters_before):
    files = {f"a/{n}.png": b"broken" if n == 4 else encoded(picture(4, 4), "PNG") for n in range(8)}
    photos = hr.read_images(write_files(tmp_path, files))
    for number in range(3):
        photos = photos.transform("image", T.DecodeImage()) if number == filters_before else photos
        photos = photos.filter(bool) if number < 2 else photos
    batches = photos.batch(4)
    with pytest.raises(hr.RecordError, match=r"4\.png"):
        list(batches)
    loader = batches.to_numpy(on_error="replace")
    paths = [path for batch in loader for path in batch["path"]]
    assert (len(paths), len(set(paths)), loader.report().replaced) == (8, 7, 1)
    assert paths == list(photos.map(dict).to_numpy("path", on_error="replace", threads=0))
    with pytest.raises(hr.RecordError, match="max_errors=0"):
        list(batches.to_numpy(on_error="replace", max_errors=0))


def test_a_stand_in_has_passed_the_filter():
    rare = numbers(300).filter(lambda sample: sample["id"] % 100 == 0).transform("id", lambda id: 100 // int(id))
    assert ids(rare.to_numpy(on_error="replace")) in ([1, 1, 0], [0, 1, 0])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda d: d.filter(is_kept, "di"), "no column 'di'"),
        (lambda d: d.filter(3), "takes a function"),
        (lambda d: d.batch(2).filter(is_kept), "before batch"),
        (lambda d: len(d.filter(is_kept)), "has no index"),
        (lambda d: d.filter(is_kept).split(0.5, 0.5), r"needs an index, which filter\(is_kept\) lacks"),
        (lambda d: d.shuffle().filter(is_kept).skip(2), "would leak"),
        (lambda d: d.map(lambda sample, rng: sample).filter(is_kept).skip(2), "would leak"),
        (lambda d: d.shuffle().filter(is_kept, "id").repeat(2000).shuffle(), "Shuffle only once"),
        (lambda d: d.filter(is_kept).take(2).shuffle(), "before take"),
        (lambda d: d.filter(is_kept).to_numpy(remainder="mask"), "without an index"),
        (lambda d: list(d.filter(is_kept).to_numpy(rank=0, world_size=2)), "steps_per_epoch"),
    ],
)
def test_what_cannot_work_is_refused(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make(numbers(9))
