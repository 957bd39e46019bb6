"""No part of a dataset shares a record or a token with another."""

import numpy as np
import pytest
from support import ids, numbers, write_files

import headrace as hr


def tokens(tmp_path, stride):
    np.arange(300, 2300, dtype=np.uint16).tofile(tmp_path / "text.bin")
    return hr.read_tokens(tmp_path / "text.bin", 16, stride=stride)


def tokens_in(dataset):
    batch = dataset.batch(len(dataset))[0]
    return {*batch["input"].ravel().tolist(), *batch["target"].ravel().tolist()}


@pytest.mark.parametrize("stride", [1, 3, 8, 15, 16])
def test_parts_of_overlapping_windows_share_no_token_and_lose_few(tmp_path, stride):
    windows = tokens(tmp_path, stride)
    train, rest = windows.transform("input", np.copy).split(0.6, 0.4)
    parts = [tokens_in(part) for part in (train, *rest.split(0.5, 0.5))]
    assert sum(map(len, parts)) == len(set().union(*parts)) > len(tokens_in(windows)) - 2 * stride


@pytest.mark.parametrize("stride", [17, 40])
def test_windows_that_do_not_overlap_are_split_at_random(tmp_path, stride):
    windows = tokens(tmp_path, stride)
    train, validation = windows.split(0.5, 0.5)
    assert len(train) + len(validation) == len(windows)
    assert min(tokens_in(validation)) < max(tokens_in(train))


def test_other_ways_to_divide_overlapping_windows_are_refused(tmp_path):
    windows = tokens(tmp_path, 1)
    for divide in (lambda: windows.subset(range(50)), lambda: windows.skip(50)):
        with pytest.raises(ValueError, match=r"share tokens.*split\(\)"):
            divide()
    with pytest.raises(ValueError, match="stored order"):
        windows.shuffle(reshuffle=False).split(0.5, 0.5)
    with pytest.raises(ValueError, match="too small"):
        windows.split(len(windows) - 16, 16)
    assert sum(map(len, windows.split(0.5, 0.5, allow_overlap=True))) == len(windows)


def test_windows_of_the_default_stride_share_a_token(tmp_path):
    windows = tokens(tmp_path, None)
    train, validation = hr.concat([windows.take(50), windows.skip(50)]).split(0.9, 0.1)
    assert not tokens_in(train) & tokens_in(validation)
    assert len(train) + len(validation) == len(windows) - 1
    with pytest.raises(ValueError, match="share tokens"):
        windows.subset(range(0, 100, 2))
    state = windows.split(0.9, 0.1, allow_overlap=True)[0].to_numpy().state_dict()
    with pytest.raises(ValueError, match=r"allow_overlap=True to split"):
        windows.split(0.9, 0.1)[0].to_numpy().load_state_dict(state)


@pytest.mark.parametrize(
    ("first", "rest"),
    [
        (lambda data: data.repeat(2), lambda data: data.repeat(2)),
        (lambda data: data.shuffle(), lambda data: data),
        (lambda data: data.shuffle(seed=1, reshuffle=False), lambda data: data.shuffle(seed=2, reshuffle=False)),
    ],
)
def test_a_take_and_a_skip_that_would_share_samples_are_refused(first, rest):
    data = numbers(10)
    assert len(first(data).take(8)) == 8
    validation = rest(data).skip(8)  # The take above was only a look, and is gone.
    with pytest.raises(ValueError, match=r"share samples.*split"):
        first(data).take(8)
    del validation
    train = first(data).take(8)
    with pytest.raises(ValueError, match=r"share samples.*allow_overlap"):
        rest(data).skip(8)
    assert len(train) + len(rest(data).skip(8, allow_overlap=True)) == len(rest(data))


def test_parts_of_a_repeat_are_refused_when_used_one_after_the_other():
    twice = numbers(10).repeat(2)
    assert len(ids(twice.take(15))) == 15
    with pytest.raises(ValueError, match="repeated before them"):
        twice.skip(15)
    assert ids(twice.skip(18)) == [8, 9]


def test_a_take_and_a_skip_of_one_order_are_parts():
    data = numbers(10)
    parts = data.take(8), data.skip(8)
    assert len(data.shuffle().take(8)) == 8
    assert ids(parts[0]) + ids(parts[1]) == list(range(10))


@pytest.mark.parametrize(("length", "size"), [(10, 4), (10, 3), (37, 6), (30, 4)])
def test_shards_take_equally_many_steps_and_give_each_sample_once(length, size):
    shards = [numbers(length).shard(index, 4).batch(size) for index in range(4)]
    batches = [[batch.tolist() for batch in shard.to_numpy("id")] for shard in shards]
    assert {len(steps) for steps in batches} == {len(shards[0])}
    assert [id for steps in batches for batch in steps for id in batch] == list(range(length))


def test_the_filling_of_a_shard_is_masked_or_kept_on_request():
    last = numbers(10).shard(3, 4).batch(2)
    masked = [batch["id"][batch["valid"]].tolist() for batch in last.to_numpy(remainder="mask")]
    assert masked == [[9], []]
    assert [batch.tolist() for batch in last.to_numpy("id", remainder="wrap")] == [[9, 0], [1, 9]]
    state_of_first_release = last.to_numpy().state_dict()
    del state_of_first_release["shares_last_step"]
    loader = numbers(10).shard(3, 4).batch(4).to_numpy("id")
    loader.load_state_dict(state_of_first_release)
    assert [batch.tolist() for _ in range(2) for batch in loader] == [[9, 0, 1], [9]]


def test_copies_in_different_classes_may_form_episodes():
    data = hr.from_arrays({"id": np.arange(12), "label": np.arange(12) % 3})
    offset = data.map(lambda sample: {**sample, "label": sample["label"] + 3})
    assert sorted(hr.concat([data, offset]).episodes(1, ways=6, shots=1, queries=1)[0]["class_ids"]) == [*range(6)]
    with pytest.raises(ValueError, match="twice"):
        hr.concat([data, offset, offset]).episodes(1, ways=2, shots=1, queries=1)


TEN = numbers(10)
WITH_COPIES = {
    "repeat": TEN.repeat(2),
    "oversampling": TEN.subset([*range(10), 0]),
    "two views": hr.concat([TEN, TEN.transform("id", abs)]),
    "a rare class again": hr.concat([TEN, TEN.filter(lambda sample: sample["id"] < 2, "id")]),
    "opened twice": hr.concat([numbers(10), numbers(10)]),
    "within a zip": hr.zip([TEN, numbers(5).rename_columns(id="other").subset([*range(5)] * 2)]),
}


@pytest.mark.parametrize("name", WITH_COPIES)
def test_copies_of_a_record_are_not_divided(name):
    dataset = WITH_COPIES[name]
    for divide in (lambda **meant: dataset.split(0.5, 0.5, **meant), lambda **meant: dataset.subset([0], **meant)):
        with pytest.raises(ValueError, match=r"copies of one sample.*allow_overlap"):
            divide()
        assert divide(allow_overlap=True)


def test_a_selection_may_keep_all_copies_of_its_records():
    doubled = TEN.subset(np.arange(10).repeat(2))
    assert ids(doubled.subset(range(4))) == [0, 0, 1, 1]
    assert ids(doubled.skip(18)) == [9, 9]
    with pytest.raises(ValueError, match="copies of one sample"):
        doubled.skip(17)


def test_disjoint_parts_of_one_source_may_be_joined_and_split_again():
    fixed = TEN.shuffle(reshuffle=False)
    for parts in (TEN.split(0.3, 0.7), (fixed.take(4), fixed.skip(4))):
        first, second = hr.concat(parts).split(0.5, 0.5)
        assert sorted(ids(first) + ids(second)) == list(range(10))


def test_folders_are_copies_only_if_they_are_one_folder(tmp_path):
    for folder in "ab":
        write_files(tmp_path / folder, {"cat/0.png": folder.encode(), "dog/0.png": folder.encode()})
    assert len(hr.concat([hr.read_images(tmp_path / folder) for folder in "ab"]).split(0.5, 0.5)[0]) == 2
    with pytest.raises(ValueError, match="copies of one sample"):
        hr.concat([hr.read_images(tmp_path / folder) for folder in "aa"]).split(0.5, 0.5)


def test_a_range_of_a_changing_shuffle_is_refused():
    shuffled = TEN.shuffle()
    with pytest.raises(ValueError, match=r"subset\(\) after shuffle\(\)"):
        shuffled.subset(range(8))
    assert ids(shuffled.subset(range(8), allow_overlap=True)) == ids(shuffled.take(8))
    assert ids(shuffled.subset(range(10)[::-1])) == ids(shuffled)[::-1]


def test_episodes_hold_no_copies_unless_they_are_made_records():
    labelled = hr.from_arrays({"id": np.arange(4), "label": [0, 0, 1, 1]}).subset(np.arange(4).repeat(2))
    with pytest.raises(ValueError, match="twice in an episode"):
        labelled.episodes(1, 2, 2, 2)
    assert len(hr.from_sequence(labelled).episodes(1, 2, 2, 2)[0]["support_id"]) == 4
