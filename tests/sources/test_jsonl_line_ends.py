"""Lines that end in a carriage return, and lines that are past a limit."""

import gzip
import json
import tracemalloc

import numpy as np
import pytest

import headrace as hr
from headrace._sources.jsonl import lines, objects
from headrace._sources.jsonl.long_lines import depth_of
from headrace._storage import sequential

MIB = 2**20


@pytest.mark.parametrize("piece_bytes", [1, 11, MIB])
@pytest.mark.parametrize("stream", [False, True])
def test_a_carriage_return_ends_a_line_between_objects_and_is_space_within_one(
    tmp_path, monkeypatch, stream, piece_bytes
):
    monkeypatch.setattr(sequential, "_BUFFER_BYTES", piece_bytes)
    content = b'{"x": 0}\r{"x":\r1\r} \r\r\xef\xbb\xbf{"x": 2}\r\n{"x": 3}\r'
    (path := tmp_path / "a.jsonl").write_bytes(content)
    assert [sample["x"] for sample in hr.read_jsonl(path, stream=stream)] == [0, 1, 2, 3]
    path.write_bytes(content + b'{"x": 0.5}\r')
    with pytest.raises(hr.RecordError, match="line 6, column 'x'"):
        list(hr.read_jsonl(path, features={"x": hr.Feature("int8")}, stream=stream))


def test_an_earlier_index_of_such_a_file_is_not_trusted(tmp_path, cache, monkeypatch):
    (path := tmp_path / "a.jsonl").write_bytes(b'{"x": 0}\r{"x": 1}\r')
    with monkeypatch.context() as patch:
        patch.setattr(lines.Splitter, "_replace_returns", lambda *_: None)
        patch.setattr("headrace._sources.jsonl.index._KNOWS_RETURNS", "unknown")
        with pytest.raises(hr.RecordError, match="index is from an earlier Headrace"):
            hr.read_jsonl(path)
    assert list(hr.read_jsonl(path).to_numpy("x")) == [0, 1]


def peak_while_refused(call, message):
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=message):
            call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("stream", [False, True])
def test_a_line_past_the_limit_is_refused_without_being_held(tmp_path, monkeypatch, stream):
    monkeypatch.setattr(lines, "MAX_LINE_BYTES", 64 * MIB)
    with open(path := tmp_path / "a.jsonl", "wb") as file:
        file.write(b'{"x": ""}\n{"x": "')
        file.truncate(70 * MIB)
    message = "line 2: the line is longer than the limit"
    assert peak_while_refused(lambda: list(hr.read_jsonl(path, stream=stream)), message) < 20 * MIB


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_long_lines_within_the_limit_are_read(tmp_path, monkeypatch, pack):
    monkeypatch.setattr(sequential, "_BUFFER_BYTES", 100)
    monkeypatch.setattr("headrace._storage.compression._PIECE_BYTES", 128)
    monkeypatch.setattr(lines, "LONG_LINE_BYTES", 200)
    monkeypatch.setattr(lines, "MAX_LINE_BYTES", 1009)
    texts = ["a" * size for size in (1000, 3, 700, 1000)]
    (path := tmp_path / "a.jsonl").write_bytes(pack("\n".join(json.dumps({"x": text}) for text in texts).encode()))
    assert list(hr.read_jsonl(path).to_numpy("x")) == texts


@pytest.mark.parametrize(
    ("line", "message"),
    [(b'{"x": [%b' + b"[" * 99 + b"]" * 100 + b"}", "deeper than the limit"), (b"[%b[]]", "no JSON object")],
    ids=["deep", "an array"],
)
def test_a_long_line_is_not_parsed_to_be_refused(monkeypatch, line, message):
    monkeypatch.setattr(objects, "LONG_LINE_BYTES", 1000)
    monkeypatch.setattr(objects, "_decode", None)
    with pytest.raises(ValueError, match=message):
        objects.object_of(line % (b"[]," * 1000))


def test_brackets_in_text_do_not_count_as_depth(monkeypatch):
    monkeypatch.setattr("headrace._sources.jsonl.long_lines._BYTES_AT_ONCE", 7)
    rng = np.random.default_rng(0)
    for depth in range(1, 30):
        value = {}
        for _ in range(depth - 1):
            value = {"".join(rng.choice(list('\\"[]{}n'), 9)): value}
        assert depth_of(json.dumps(value).encode()) == depth
