"""Keys of a tar's JSON member as columns."""

import json

import numpy as np
import pytest
from support import write_tar

import headrace as hr

DOCUMENTS = [{"Text": "a", "audio": {"seconds": 1}, "id": 0}, {"Text": "b", "audio": {"seconds": 2}, "note": "n"}]
in_both_ways = pytest.mark.parametrize("stream", [False, True])


@pytest.fixture
def tar(tmp_path, cache):
    members = {}
    for number, document in enumerate(DOCUMENTS):
        members |= {f"{number}.json": json.dumps(document).encode(), f"{number}.wav": b"sound"}
    return write_tar(tmp_path / "a.tar", members)


@in_both_ways
def test_keys_become_columns(tar, stream):
    columns = {"text": "json:Text", "seconds": "json:audio/seconds as float32", "note": "json:note as object"}
    (batch,) = hr.read_tar(tar, columns=columns, stream=stream).batch(2).to_numpy()
    assert (batch["text"], batch["note"], batch["json"]) == (["a", "b"], [None, "n"], DOCUMENTS)
    assert (batch["seconds"].dtype, batch["seconds"].tolist()) == (np.float32, [1, 2])


@in_both_ways
def test_a_sample_without_the_key_lacks_the_column(tar, stream):
    samples = hr.read_tar(tar, columns={"id": "json:id"}, stream=stream)
    assert [sample.get("id") for sample in samples] == [0, None]
    with pytest.raises(hr.RecordError, match="column 'id'"):
        list(samples.batch(2).to_numpy())


@in_both_ways
def test_mistakes_are_named(tar, stream):
    with pytest.raises(ValueError, match=r"no value for 'text'. Their keys are \['Text'"):
        hr.read_tar(tar, columns={"text": "json:text"}, stream=stream)
    with pytest.raises(ValueError, match="Only JSON members"):
        hr.read_tar(tar, columns={"text": "wav:text"}, stream=stream)
    with pytest.raises(hr.RecordError, match="holds 'a', which is not int64"):
        list(hr.read_tar(tar, columns={"text": "json:Text as int64"}, stream=stream))


def test_a_cache_tells_keys_apart(tar, tmp_path):
    for key, expected in {"Text": "a", "id": 0}.items():
        samples = hr.read_tar(tar, columns={"x": f"json:{key}"})
        assert next(iter(samples.cache(tmp_path / "samples").batch(1).to_numpy()))["x"][0] == expected
