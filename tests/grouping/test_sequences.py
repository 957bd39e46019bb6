"""`pack` and `bucket`, each with an index and without."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import example, plain, write_records

import headrace as hr


def sequences(lengths):
    """A token says which sequence it is from, and where."""
    tokens = [np.arange(length) + 1000 * (id + 1) for id, length in enumerate(lengths)]
    return hr.from_arrays({"id": np.arange(len(lengths)), "tokens": tokens, "labels": [-row for row in tokens]})


def lengths_up_to(most, count):
    return np.random.default_rng(0).integers(0, most + 1, count)


@pytest.fixture(params=["indexed", "streamed"])
def way(request):
    """A function of the user's hides the lengths."""
    return (lambda dataset: dataset) if request.param == "indexed" else (lambda dataset: dataset.map(dict))


@settings(max_examples=20)
@given(st.lists(st.integers(0, 12), min_size=1, max_size=40))
def test_every_sequence_is_whole_in_one_pack(way, lengths):
    seen = []
    for pack in way(sequences(lengths).shuffle()).pack(12, pad={"tokens": 7, "labels": -100}):
        own = [lengths[id] for id in pack["id"]]
        padding = 12 - sum(own)
        tokens = [1000 * (id + 1) + place for id in pack["id"] for place in range(lengths[id])]
        assert pack["sequence_lengths"].tolist() == own
        assert pack["tokens"].tolist() == tokens + [7] * padding
        assert pack["labels"].tolist() == [-token for token in tokens] + [-100] * padding
        assert pack["position_ids"].tolist() == [token % 1000 for token in tokens] + [0] * padding
        assert pack["segment_ids"].tolist() == np.arange(1, len(own) + 1).repeat(own).tolist() + [0] * padding
        seen += pack["id"].tolist()
    assert sorted(seen) == list(range(len(lengths)))


def test_long_tailed_lengths_leave_under_two_percent_of_padding(way):
    lengths = np.random.default_rng(0).lognormal(3.5, 1.1, 4000).clip(1, 256).astype(int)
    segments = np.concatenate(list(way(sequences(lengths).shuffle()).pack(256).batch(64).to_numpy("segment_ids")))
    assert (segments > 0).sum() == lengths.sum()
    assert (segments == 0).mean() < 0.02


def test_packs_are_new_each_epoch_and_their_lengths_do_not_drift():
    packs = sequences(lengths_up_to(16, 3000)).shuffle().pack(16)
    first, second = (list(packs.to_numpy("id", epoch=epoch)) for epoch in range(2))
    assert len(first) == len(second) == len(packs)
    assert len({tuple(ids) for ids in first if len(ids) > 1} & set(map(tuple, second))) < 30
    longest = [pack["sequence_lengths"].max() for pack in packs]
    assert abs(np.corrcoef(longest, np.arange(len(packs)))[0, 1]) < 0.08


def test_a_column_of_lengths_keeps_files_indexed_and_is_checked(tmp_path):
    records = [example(tokens=[1] * n, count=n, wrong=2) for n in (3, 1, 2, 2)]
    dataset = hr.read_tfrecord(write_records(tmp_path / "shard", records))
    assert "Not indexed" in dataset.pack(4).explain()
    assert len(dataset.pack(4, lengths="count")) == len(dataset.bucket(2, by="count")) == 2
    assert "Not indexed" in dataset.shuffle(window=2).pack(4, lengths="count").explain()
    with pytest.raises(hr.RecordError, match=r"shard, record [01] .*its length is 2, but that of 'tokens' is [13]"):
        list(dataset.pack(4, lengths="wrong").to_numpy("position_ids"))


def test_a_sequence_longer_than_a_pack_is_named_or_cut(way):
    dataset = way(sequences([2, 9, 1]))
    with pytest.raises(hr.RecordError, match="record 1, column 'tokens': its length of 9 is above the pack's 4"):
        list(dataset.pack(4))
    assert sorted(pack["labels"].tolist() for pack in dataset.pack(4, truncate=True)) == [
        [-2000, -2001, -2002, -2003],
        [-1000, -1001, -3000, 0],
    ]


def test_with_an_index_that_is_known_before_training():
    with pytest.raises(hr.RecordError, match="record 1"):
        sequences([2, 9, 1]).pack(4)


def test_frames_are_packed_and_other_columns_get_a_value_for_each_sequence(way):
    frames = [np.full((n, 2), n, np.float32) for n in (3, 1)]
    pack = next(iter(way(hr.from_arrays({"frames": frames, "name": ["a", "b"], "vector": np.eye(2)})).pack(5)))
    assert plain(pack["frames"]) == plain(np.float32([3, 3, 3, 1, 0]).repeat(2).reshape(5, 2))
    assert (pack["name"], pack["vector"].tolist()) == (["a", "b"], [[1, 0], [0, 1]])


def test_values_that_would_not_fit_the_first_samples_dtype_are_refused():
    rows = [{"x": np.ones(1 + n % 2, np.int64 if n < 30 else np.float64)} for n in range(31)]
    with pytest.raises(hr.RecordError, match=r"record 30.*it is float64"):
        list(hr.from_iterable(rows).pack(4))


@pytest.mark.parametrize("options", [{"size": 8}, {"max_tokens": 100}, {"size": 6, "max_tokens": 90, "window": 100}])
def test_buckets_hold_every_sample_once_with_little_padding(way, options):
    lengths, seen, padded = lengths_up_to(30, 403), [], 0
    for batch in way(sequences(lengths).shuffle()).bucket(**options, pad={"tokens": 0, "labels": -100}).to_torch():
        own = lengths[batch["id"].numpy()]
        assert batch["sequence_lengths"].tolist() == own.tolist()
        assert batch["tokens"].shape == (len(own), own.max())
        assert (batch["labels"] != -100).sum(1).tolist() == (batch["tokens"] != 0).sum(1).tolist() == own.tolist()
        assert len(own) <= options.get("size", 403)
        assert batch["tokens"].numel() <= options.get("max_tokens", 240)
        seen, padded = seen + batch["id"].tolist(), padded + batch["tokens"].numel()
    assert sorted(seen) == list(range(403))
    assert padded < 1.08 * lengths.sum()


def test_buckets_are_the_same_with_an_index_and_without():
    dataset = sequences(lengths_up_to(30, 203)).shuffle()
    indexed, streamed = (chain.bucket(4, window=50, multiple_of=8) for chain in (dataset, dataset.map(dict)))
    assert len(indexed) == len(streamed) == 51
    assert plain(list(indexed.to_numpy(seed=3))) == plain(list(streamed.to_numpy(seed=3)))
    widths = [batch["labels"].shape[1] for batch in indexed]
    assert set(widths) == {0, 8, 16, 24, 32}
    assert widths[:13] not in (sorted(widths[:13]), sorted(widths[:13], reverse=True))


def test_drop_last_does_not_always_drop_the_same_samples(way):
    loader = way(sequences(range(1, 8)).shuffle()).bucket(3, drop_last=True).to_numpy("id")
    epochs = [np.concatenate(list(loader)) for _ in range(6)]
    assert {len(epoch) for epoch in epochs} == {6}
    assert set(np.concatenate(epochs)) == set(range(7))


def test_a_bucket_is_a_batch(way):
    batches = way(sequences([1, 5, 2, 5])).bucket(2, pad=None)
    assert batches.schema["tokens"] == hr.Feature("int64", (None,))
    assert sorted(batch["tokens"].lengths.tolist() for batch in batches) == [[2, 1], [5, 5]]
    assert [batch["rows"] for batch in batches.map_batches(lambda batch: {"rows": len(batch["id"])}).take(1)] == [2]
    with pytest.raises(ValueError, match=r"transform\(\) before bucket"):
        batches.transform("tokens", abs)
    text = way(hr.from_arrays({"text": ["ccc", "a", "dddd", "bb"]})).bucket(2, "text")
    assert sorted(batch["text"] for batch in text) == [["bb", "a"], ["dddd", "ccc"]]


def test_padding_to_a_multiple_does_not_wrap_the_pad_around():
    equal = hr.from_arrays({"tokens": np.ones((2, 3), np.uint8)})
    with pytest.raises(ValueError, match="cannot be padded with -100"):
        equal.bucket(2, by="tokens", pad=-100, multiple_of=4)[0]


def test_masked_buckets_count_each_sample_once():
    batches = sequences(range(1, 10)).bucket(3)
    loaders = [batches.to_numpy(("id", "valid"), rank=rank, world_size=2, remainder="mask") for rank in range(2)]
    assert sorted(id for loader in loaders for ids, valid in loader for id in ids[valid]) == list(range(9))


def test_drop_last_leaves_out_a_step_that_not_all_ranks_have():
    batches = sequences(range(1, 29)).bucket(8, drop_last=True)
    assert [len(list(batches.to_numpy(rank=rank, world_size=2))) for rank in range(2)] == [1, 1]


@pytest.mark.parametrize("group", [lambda d: d.bucket(10), lambda d: d.pack(64).batch(2)])
@pytest.mark.parametrize("on_error", ["replace", "mask"])
def test_a_damaged_sample_costs_only_itself(group, on_error):
    faulty = sequences(lengths_up_to(9, 40)).transform("id", lambda id: id // int(id not in (7, 8) or None))
    loader = group(faulty.shuffle()).to_numpy(on_error=on_error)
    batches = list(loader)
    assert sorted(int(id) for b in batches for row in b["id"] for id in np.ravel(row)) == [*range(7), *range(9, 40)]
    assert all(np.all(batch.get("valid", True)) for batch in batches)
    assert len(loader.report().errors) == 2


def test_a_column_with_a_value_for_each_sequence_is_always_ragged(way):
    assert {type(batch["id"]) for batch in way(sequences([2, 2, 2, 2, 4, 1])).pack(4).batch(1)} == {hr.Ragged}


def test_files_that_are_streamed_can_be_tokenized_and_packed(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"text": "ab"}\n{"text": "c"}\n')
    shard = write_records(tmp_path / "shard", [example(text=b"ab"), example(text=b"c")])
    for texts in (hr.read_jsonl(tmp_path / "a.jsonl", stream=True), hr.read_tfrecord(shard, stream=True)):
        packs = texts.map(lambda sample: {"tokens": np.arange(len(sample["text"]))}).filter(bool).pack(3)
        assert [pack["tokens"].tolist() for pack in packs] == [[0, 1, 0]]


def test_tensorflow_gets_episodes_of_sequences():
    episodes = sequences([1, 2, 3, 4]).transform("id", lambda id: id % 2).episodes(2, 2, 1, 1, "id")
    for chain in (episodes, episodes.batch(2)):
        assert next(iter(chain.to_tensorflow("query_tokens"))).to_list() == chain[0]["query_tokens"].tolist()


def test_tensorflow_gets_the_shapes(way):
    dataset = way(sequences(lengths_up_to(6, 30)))
    for chain in (dataset.pack(6).batch(2), dataset.bucket(max_tokens=20), dataset.bucket(4)):
        delivered = [batch["tokens"].numpy().tolist() for batch in chain.to_tensorflow()]
        assert delivered == [batch["tokens"].tolist() for batch in chain]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda d: d.pack(4, "id"), "needs sequences of numbers, but 'id' is"),
        (lambda d: hr.from_arrays({"text": ["a"]}).pack(4), "Tokenize text first"),
        (lambda d: d.pack(4, pad={"id": 1}), "not among the packed"),
        (lambda d: d.pack(4, pad=0.5), "cannot be padded with 0.5"),
        (lambda d: d.pack(4, lengths="labels"), "whole numbers"),
        (lambda d: d.pack(2**40), "limited to"),
        (lambda d: d.rename_columns(labels="position_ids").pack(4), "adds the column 'position_ids'"),
        (lambda d: hr.from_arrays({"a": [[1], [1, 2]], "b": [[1, 2], [1]]}).pack(4), "record 0.*columns="),
        (lambda d: d.pack(4).cache(), "Cache before pack"),
        (lambda d: d.bucket(), "needs a size"),
        (lambda d: d.bucket(max_tokens=2), "record 2.*above max_tokens=2"),
        (lambda d: d.bucket(max_tokens=9, drop_last=True), "no short one"),
        (lambda d: d.select_columns("id").bucket(2), "Name a column"),
        (lambda d: d.bucket(2).batch(2), "already batched"),
        (lambda d: hr.from_arrays({"n": [1.0, -2.0]}).bucket(2, "n"), "record 1.*-2.0 is not a length"),
    ],
)
def test_what_cannot_work_is_refused(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make(sequences([1, 2, 3]))
