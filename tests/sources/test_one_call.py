"""Small records go to finished columns in one native call. Indexing a dataset goes the long way, stage by stage."""

import numpy as np
import pytest
from support import example, plain, write_records

import headrace as hr
import headrace.transforms as T
from headrace import _native

RECORDS, SIDE = 700, 12
DECODE = T.DecodeRaw("uint8", (SIDE, SIDE, 3))
FEATURES = {"image": hr.Feature("bytes"), "label": hr.Feature("int64"), "weights": hr.Feature("float32", (2,))}


def images():
    return np.random.default_rng(0).integers(256, size=(RECORDS, SIDE, SIDE, 3), dtype=np.uint8)


def payloads():
    return [example(image=image.tobytes(), label=n, weights=[n / 2, -1.0]) for n, image in enumerate(images())]


@pytest.fixture
def answers(monkeypatch):
    """What each call of the core said."""
    said, real = [], _native.read_examples

    def noted(*arguments):
        said.append(real(*arguments))
        return said[-1]

    monkeypatch.setattr(_native, "read_examples", noted)
    return said


def require_as_the_long_way(dataset):
    batches = dataset.batch(350)
    assert plain(list(batches.to_numpy(seed=0))) == plain([batches[0], batches[1]])


@pytest.mark.parametrize(
    ("ops", "is_one_call"),
    [
        ([DECODE], True),
        ([T.DecodeRaw("float32", (SIDE * SIDE * 3 // 4,)), T.ToDtype("float64")], False),
        ([T.DecodeRaw("int16", (2, SIDE * SIDE * 3 // 4))], True),
        ([T.DecodeRaw("int16", (2, SIDE * SIDE * 3 // 4), little_endian=False)], False),
        ([DECODE, T.Normalize((0.1, 0.2, 0.3), 0.5), T.ChannelsFirst()], True),
        ([DECODE, T.RandomCrop(SIDE, padding=2), T.RandomHorizontalFlip(), T.RandAugment(), T.Resize(16)], True),
        ([DECODE, T.RandomApply([T.RandomResizedCrop(SIDE)])], False),
        ([DECODE, T.ToDtype("float16"), T.RandomHorizontalFlip()], False),
        ([DECODE, T.RandomErasing()], False),
    ],
    ids=str,
)
def test_it_gives_what_the_stages_give(tmp_path, answers, ops, is_one_call):
    dataset = hr.read_tfrecord(write_records(tmp_path / "data", payloads())).shuffle().transform("image", *ops)
    with np.errstate(invalid="ignore"):
        got, expected = next(iter(dataset.batch(RECORDS).to_numpy(seed=0, threads=0))), dataset.batch(RECORDS)[0]
    assert list(got) == list(expected)
    for name, column in expected.items():
        np.testing.assert_array_equal(got[name], column, strict=True)
    assert answers == [True] * is_one_call


def test_compressed_shards_and_our_own_take_it_too(tmp_path, answers):
    hr.from_arrays({"image": images(), "label": np.arange(RECORDS)}).write_tfrecord(tmp_path / "own")
    own = hr.read_tfrecord(tmp_path / "own").transform("image", T.RandomHorizontalFlip(), T.Normalize())
    packed = hr.read_tfrecord(write_records(tmp_path / "data.gz", payloads(), "GZIP")).transform("image", DECODE)
    for dataset in (own, packed):
        list(dataset)
        answers.clear()
        require_as_the_long_way(dataset.shuffle())
        assert answers
        assert all(answers)


@pytest.mark.parametrize(
    ("odd", "message"),
    [
        (example(image=b"short", label=1, weights=[0.0, 0.0]), "has 5 bytes"),
        (example(image=bytes(SIDE * SIDE * 3), weights=[0.0, 0.0]), "lacks this feature"),
        (example(image=bytes(SIDE * SIDE * 3), label=1.5, weights=[0.0, 0.0]), "float32 values"),
        (example(image=bytes(SIDE * SIDE * 3), label=1, weights=[0.0]), "holds 1 values"),
        (b"\xff\xff", "not tf.train.Example"),
    ],
    ids=["length", "absent", "kind", "count", "no example"],
)
def test_an_odd_record_is_still_named(tmp_path, answers, odd, message):
    path = write_records(tmp_path / "data", [*payloads()[:600], odd])
    with pytest.raises(hr.RecordError, match=message) as raised:
        list(hr.read_tfrecord(path, FEATURES).transform("image", DECODE).batch(601))
    assert raised.value.record == 600
    assert answers[0] is False


def test_a_default_fills_in_for_an_absent_feature(tmp_path):
    path = write_records(tmp_path / "data", [example(label=7), example(other=1)])
    assert plain(list(hr.read_tfrecord(path, {"label": hr.Feature("int64", default=-1)}).batch(2))) == plain(
        [{"label": np.array([7, -1])}]
    )


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int16", "uint32", "int32"])
def test_windows_too_many_for_the_cpus_cache_are_widened_alike(tmp_path, kernels, dtype):
    limits, length = np.iinfo(dtype), 1021
    tokens = np.random.default_rng(0).integers(0, limits.max, 300 * length + 1, dtype, endpoint=True)
    np.save(tmp_path / "tokens.npy", tokens)
    ((inputs, targets),) = hr.read_tokens(tmp_path / "tokens.npy", length).batch(300).to_numpy(("input", "target"))
    np.testing.assert_array_equal(inputs.ravel(), tokens[:-1].astype(np.int64), strict=True)
    np.testing.assert_array_equal(targets.ravel(), tokens[1:].astype(np.int64), strict=True)
