"""Schemas, inferred and declared."""

import numpy as np
import pytest
from support import example, plain, sequence_example, tensorflow, write_records

import headrace as hr
from headrace._sources.tfrecord import records as tfrecords

F = hr.Feature


@pytest.fixture
def read(tmp_path):
    return lambda payloads, features=None: hr.read_tfrecord(write_records(tmp_path / "data", payloads), features)


def whole(dataset):
    batch = dataset.batch(len(dataset))[0]
    return {name: column if isinstance(column, list) else column.tolist() for name, column in batch.items()}


def pasted(error):
    """Runs the `features=` that an error prints."""
    return eval(str(error).split("features=")[1], {"hr": hr})


def test_scalars_vectors_and_ragged_columns_are_inferred(read):
    dataset = read(
        [
            example(label=-1, box=[1.0, 2.0], name=b"a", tokens=[1, 2], rare=None, pair=[b"x", b""], never=None),
            example(label=2**62, box=[3.0, 4.0], name=b"", tokens=[], rare=b"r", pair=[b"y", b"z"], extra=0.5),
        ]
    )
    assert dataset.schema == {
        "box": F("float32", (2,)),
        "extra": F("float32", (None,)),
        "label": F("int64"),
        "name": F("bytes"),
        "never": F("float32", (None,)),
        "pair": F("bytes", (2,)),
        "rare": F("bytes", (None,)),
        "tokens": F("int64", (None,)),
    }
    assert whole(dataset) == {
        "box": [[1, 2], [3, 4]],
        "extra": [[], [0.5]],
        "label": [-1, 2**62],
        "name": [b"a", b""],
        "never": [[], []],
        "pair": [[b"x", b""], [b"y", b"z"]],
        "rare": [[], [b"r"]],
        "tokens": [[1, 2], []],
    }
    assert isinstance(dataset.batch(1)[0]["tokens"], hr.Ragged)
    assert dataset.batch(2, pad={"tokens": -1})[0]["tokens"].tolist() == [[1, 2], [-1, -1]]


def test_both_parts_of_a_sequence_example(read):
    dataset = read(
        [
            sequence_example(
                {"id": 1}, id=[7, 8], frames=[[0.5, 1.5]], words=[[b"a"], [], [b"b", b"c"]], n=[[1], None]
            ),
            sequence_example({"id": 2}, id=[], words=[], n=[[2, 3]]),
        ]
    )
    assert dataset.schema == {
        "frames": F("float32", (None, 2)),
        "id": F("int64"),
        "id[]": F("int64", (None,)),
        "n": F("int64", (None, None)),
        "words": F("bytes", (None, None)),
    }
    assert whole(dataset) == {
        "frames": [[[0.5, 1.5]], []],
        "id": [1, 2],
        "id[]": [[7, 8], []],
        "n": [[[1], []], [[2, 3]]],
        "words": [[[b"a"], [], [b"b", b"c"]], []],
    }
    assert dataset.batch(2, pad=0)[0]["n"].tolist() == [[[1, 0], [0, 0]], [[2, 3], [0, 0]]]


def test_declared_shapes_and_defaults_match_parse_example(read):
    tf = tensorflow()
    payloads = [example(m=[1, 2, 3, 4], s=b"s", f=1.5, ignored=1), example(m=None), b""]
    theirs = {
        "m": tf.io.FixedLenFeature((2, 2), tf.int64, [[5, 6], [7, 8]]),
        "s": tf.io.FixedLenFeature((), tf.string, "none"),
        "f": tf.io.FixedLenFeature((), tf.float32, -1.0),
    }
    ours = {name: F(spec.dtype, spec.shape, spec.default_value) for name, spec in theirs.items()}
    expected = {name: value.numpy().tolist() for name, value in tf.io.parse_example(payloads, theirs).items()}
    assert whole(read(payloads, ours)) == expected


def test_declared_dtypes_are_converted_without_loss(read):
    payloads = [example(n=1, text="é".encode(), boxes=[1.0] * 4), example(n=300, text=b"\xff", boxes=[2.0] * 8)]
    features = {"n": F("int16"), "boxes": F("float64", (-1, 4)), "text": F("str")}
    expected = {"n": np.int16(1), "boxes": np.ones((1, 4)), "text": "é"}
    assert plain(read(payloads, features)[0]) == plain(expected)
    with pytest.raises(hr.RecordError, match=r"record 1 .*'text': UnicodeDecodeError"):
        whole(read(payloads, features))
    with pytest.raises(hr.RecordError, match=r"record 1 .*'n': 300 does not fit"):
        whole(read(payloads, {"n": F("uint8")}))


@pytest.mark.parametrize(
    ("odd", "feature", "cause"),
    [
        (example(), F("int64"), "lacks this feature"),
        (example(x=[]), F("int64", default=0), "holds 0 values"),
        (example(x=[1, 2]), F("int64"), "holds 2 values"),
        (example(x=1.0), F("int64"), "holds float32 values"),
        (example(x=b"1"), F("int64", (None,)), "holds bytes values"),
    ],
    ids=range(5),
)
def test_a_record_that_does_not_fit_is_named(read, odd, feature, cause):
    with pytest.raises(hr.RecordError, match=rf"data, record 1 at offset \d+, column 'x': the record {cause}"):
        whole(read([example(x=1), odd], {"x": feature}))


@pytest.mark.parametrize(
    "odd",
    [
        sequence_example({"x": [1, 2]}, steps=[1]),
        sequence_example({}, steps=[1]),
        sequence_example({"x": 1, "new": b"!"}, steps=[1]),
        sequence_example({"x": 1}, steps=[[1, 2], []]),
        sequence_example({"x": 1.5}, steps=[1]),
    ],
    ids=["longer", "absent", "new", "uneven steps", "other kind"],
)
def test_a_mismatch_beyond_the_sample_prints_features_that_work(read, monkeypatch, odd):
    monkeypatch.setattr(tfrecords, "_SURVEYED_BYTES", 1)
    payloads = [sequence_example({"x": 1}, steps=[1, 2])] * 500
    payloads[3] = odd
    with pytest.raises(hr.RecordError, match="record 3 ") as caught:
        whole(read(payloads))
    assert len(list(read(payloads, pasted(caught.value)))) == 500


def test_the_sample_is_spread_over_all_files(tmp_path, monkeypatch):
    monkeypatch.setattr(tfrecords, "_SURVEYED_BYTES", 1)
    paths = [write_records(tmp_path / str(n), [example(x=[1] * (1 + (n == 2)))] * 100) for n in range(4)]
    assert hr.read_tfrecord(paths).schema == {"x": F("int64", (None,))}


def test_another_datasets_schema_keeps_columns_ragged(read):
    schema = read([example(x=[1]), example(x=[1, 2])]).schema
    assert isinstance(read([example(x=[3]), example(x=[4])], schema).batch(2)[0]["x"], hr.Ragged)


@pytest.mark.parametrize("payloads", [[b"1", b"11", b"21"], [b"\xff\xd8\xff"], [b"\x08\x01"]])
def test_payloads_that_are_no_examples_point_to_raw(read, payloads):
    with pytest.raises(ValueError, match='features="raw"'):
        read(payloads)
    assert whole(read(payloads, "raw")) == {"record": payloads}


def test_one_foreign_payload_fails_only_its_own_step(read):
    dataset = read([example(x=1), b"\xff", example(x=3)])
    assert (dataset[0]["x"], dataset[2]["x"]) == (1, 3)
    with pytest.raises(hr.RecordError, match=r'record 1 .*features="raw"'):
        dataset[1]


@pytest.mark.parametrize(
    "features",
    ["Raw", {"x": "int64"}, {"x": F("complex64")}, {"x": F("int64", (2, None))}, {"x": F("int64", (2,), [1, 2, 3])}],
    ids=str,
)
def test_unusable_features_are_refused_at_once(read, features):
    with pytest.raises((TypeError, ValueError), match="feature"):
        read([example(x=1)], features)


def test_a_misspelt_feature_lists_the_keys_that_exist(read):
    with pytest.raises(hr.RecordError, match=r"'lable': the record lacks .*other keys are \['label'\]"):
        read([example(label=1)], {"lable": F("int64")})[0]
