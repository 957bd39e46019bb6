"""Files that are right by their writers' rules, though they are unusual."""

import itertools
import tarfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
from support import write_tar

import headrace as hr
from headrace._core.blobs import Blobs
from headrace._sources.tar.fields import Field
from headrace._sources.tar.integers import plain_integers


def test_class_numbers_are_parsed_as_python_does_or_left_to_it():
    for letters in itertools.product([b"", b"0", b"9", b"-", b" ", b":", b"\n", b"\r"], repeat=3):
        texts = [b"".join(letters), b"12"]
        numbers = plain_integers(Blobs.of(texts))
        assert numbers is None or numbers.tolist() == list(map(int, texts))


def test_plain_class_numbers_take_no_python_call_each(tmp_path, monkeypatch):
    plain = [b"0", b"007", b"-1", b"999\n", b"12\r\n", b"9" * 18]
    odd = [b" 5 ", b"\xef\xbb\xbf3", b"+4", b"%d" % (2**63 - 1)]
    dataset = hr.read_tar(write_tar(tmp_path / "a.tar", {f"{n}.cls": text for n, text in enumerate(plain + odd)}))
    assert [sample["cls"] for sample in dataset.skip(6)] == [5, 3, 4, 2**63 - 1]
    monkeypatch.delattr(Field, "decoded")
    labels = dataset.batch(6)[0]["cls"]
    assert (labels.dtype, labels.tolist()) == (np.int64, [0, 7, -1, 999, 12, 10**18 - 1])


@pytest.mark.parametrize("stream", [False, True])
def test_a_tar_with_a_long_global_header(tmp_path, stream):
    with tarfile.open(tmp_path / "a.tar", "w", format=tarfile.PAX_FORMAT, pax_headers={"comment": "x" * 600}) as tar:
        tar.addfile(tarfile.TarInfo("0.txt"))
    assert list(hr.read_tar(tmp_path / "a.tar", stream=stream)) == [{"__key__": "0", "txt": ""}]


def test_written_text_that_is_not_utf8_reads_back(tmp_path):
    hr.from_arrays({"name": ["caf\udce9", "é"]}).write_tfrecord(tmp_path)
    assert [sample["name"] for sample in hr.read_tfrecord(tmp_path)] == ["caf\udce9", "é"]


def test_arrows_tensors_keep_their_shape_beside_sparks_leftovers(tmp_path):
    tensors = np.arange(24).reshape(2, 3, 4)
    table = pa.table({"x": pa.FixedShapeTensorArray.from_numpy_ndarray(tensors)})
    assert np.array_equal(hr.from_arrays({"x": table["x"].chunk(0)}).batch(9)[0]["x"], tensors)
    (tmp_path / "_temporary").mkdir()
    for name in ("a.parquet", "_temporary/b.parquet"):
        pyarrow.parquet.write_table(table, tmp_path / name)
    (tmp_path / "_committed_123").write_text('{"added": ["a.parquet"], "removed": []}')
    for path in (tmp_path, tmp_path / "**" / "*.parquet"):
        assert np.array_equal(hr.read_parquet(path).batch(9)[0]["x"], tensors)
