"""A file of a format that has no reader is called by its name, and never misread."""

import gzip

import pytest

import headrace as hr

READERS = {
    "tfrecord": hr.read_tfrecord,
    "streamed tfrecord": lambda path: hr.read_tfrecord(path, stream=True),
    "tar": hr.read_tar,
    "streamed tar": lambda path: hr.read_tar(path, stream=True),
    "parquet": hr.read_parquet,
    "jsonl": hr.read_jsonl,
    "streamed jsonl": lambda path: hr.read_jsonl(path, stream=True),
}
FILES = {
    "table": (b'\xef\xbb\xbf"id";"score"\r\n0;0,5\r\n', "CSV"),
    "one column.CSV": (b"id\n0\n1\n", "CSV"),
    "table.tsv.gz": (gzip.compress(b"id\tscore\n" * 100), "CSV"),
    "pointer": (b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"5e" * 32 + b"\nsize 9\n", "Git LFS"),
}


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("name", FILES)
def test_it_is_refused_by_name(tmp_path, name, reader):
    content, format = FILES[name]
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ValueError, match=rf"{name}.* {format}") as raised:
        list(READERS[reader](tmp_path / name))
    assert "damaged" not in str(raised.value)
