"""Columns of `read_files` whose file a sample may lack."""

import pytest
from support import write_files

import headrace as hr


@pytest.fixture
def patterns(tmp_path):
    write_files(tmp_path, {"x/1.jpg": b"1", "x/2.jpg": b"2", "x/3.jpg": b"3", "y/2.txt": b"", "y/3.txt": b"box"})
    return {"y": tmp_path / "y", "x": tmp_path / "x"}


def test_an_absent_file_is_none_and_an_empty_one_is_not(patterns, tmp_path):
    files = hr.read_files(patterns, optional="y", with_paths=True)
    for dataset in (files, files.cache(tmp_path / "cache"), files.cache(tmp_path / "cache")):
        (batch,) = dataset.batch(3).to_numpy()
        assert (batch["x"], batch["y"]) == ([b"1", b"2", b"3"], [None, b"", b"box"])
        assert batch["y_path"][:2] == [None, str(tmp_path / "y/2.txt")]
    assert files[0]["y"] is None


def test_an_error_names_the_right_record(patterns, tmp_path):
    files = hr.read_files(patterns, optional=["y"])
    (tmp_path / "y/3.txt").unlink()
    with pytest.raises(hr.ReadError, match=r"3\.txt, record 2"):
        files.batch(3)[0]


def test_what_is_still_refused(patterns):
    with pytest.raises(ValueError, match=r"(?s)1\.jpg .* has no 'y'.*optional="):
        hr.read_files(patterns, optional="x")
    with pytest.raises(ValueError, match="At least one"):
        hr.read_files(patterns, optional=["x", "y"])
    with pytest.raises(ValueError, match="no column 'z'"):
        hr.read_files(patterns, optional="z")
