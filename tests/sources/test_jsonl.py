import bz2
import gzip
import json
import lzma
import math
import os
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import encoded, picture, plain, write_files, write_tar
from typer.testing import CliRunner

import headrace as hr
from headrace._cli.app import app
from headrace._sources.jsonl import lines, source
from headrace._sources.jsonl.index import JsonlIndexer
from headrace._sources.jsonl.token_lists import with_lists_apart
from headrace._storage import sequential

ROWS = [
    {"id": n, "flag": n == 1, "score": n / 4, "text": f"é\u2028\x85\n{n}", "tokens": [*range(n)], "meta": {"a": [n]}}
    for n in range(5)
]
TEXT = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS).encode()
BOM = b"\xef\xbb\xbf"


@pytest.fixture
def file(tmp_path):
    def write(content, name="a.jsonl"):
        if not isinstance(content, bytes):
            content = "".join(json.dumps(row) + "\n" for row in content).encode()
        return write_files(tmp_path / "data", {name: content}) / name

    return write


@pytest.fixture
def small_sample(monkeypatch):
    """Only the first and the last line, and two between them."""
    monkeypatch.setattr(source, "_SURVEYED_BYTES", 0)
    monkeypatch.setattr(source, "_SURVEYED_RUNS", range(2, 2))


def values(samples):
    return [{name: v.tolist() if hasattr(v, "tolist") else v for name, v in sample.items()} for sample in samples]


def pasted(error):
    return eval(str(error).partition("features=")[2], {"hr": hr})


def command(*arguments):
    result = CliRunner().invoke(app, [*map(str, arguments)])
    return result.exit_code, result.output + str(result.exception)


def test_what_pandas_writes(tmp_path):
    pd.DataFrame(ROWS).to_json(tmp_path / "a.json.gz", orient="records", lines=True)
    dataset = hr.read_jsonl(tmp_path / "a.json.gz")
    assert values(pickle.loads(pickle.dumps(dataset))) == ROWS
    dtypes = {name: str(feature.dtype) for name, feature in dataset.schema.items()}
    assert list(dtypes.values()) == ["bool", "int64", "object", "float64", "str", "int64"]
    assert dataset.batch(3)[0]["tokens"].tolist() == [[], [0], [0, 1]]
    assert dataset.batch(3, pad=-1)[0]["tokens"].tolist() == [[-1, -1], [0, -1], [0, 1]]


FORMS = {
    "BOM": BOM + TEXT,
    "CRLF": TEXT.replace(b"\n", b"\r\n"),
    "blank lines": BOM + b"\n" + TEXT.replace(b"\n", b"\n\n \t\r\n"),
    "no final newline": TEXT[:-1],
    "joined with cat": TEXT.replace(b"\n", b"\n" + BOM),
    "indented": TEXT.replace(b"\n", b" \r\r\n\t"),
    "gzip members": gzip.compress(TEXT[:50]) + gzip.compress(TEXT[50:]),
    "bzip2": bz2.compress(TEXT),
    "xz": lzma.compress(TEXT),
}


@pytest.mark.parametrize("piece_bytes", [1, 150, 2**20])
@pytest.mark.parametrize("form", FORMS)
def test_forms_of_the_same_lines(file, monkeypatch, form, piece_bytes):
    monkeypatch.setattr(sequential, "_BUFFER_BYTES", piece_bytes)
    dataset = hr.read_jsonl([file(b"", "empty"), path := file(FORMS[form])])
    assert values(dataset) == values(hr.read_jsonl(path, stream=True)) == ROWS
    dataset.to_numpy().load_state_dict(hr.read_jsonl(file(TEXT, "other")).to_numpy().state_dict())


RAGGED = (None,)
INFERRED = [
    ([1, 2.5, math.nan, -math.inf], hr.Feature("float64")),
    ([2**63 - 1, -(2**63)], hr.Feature("int64")),
    ([2**63, 1], hr.Feature("object")),
    ([2**53 + 1, 0.5], hr.Feature("object")),
    ([True, 1], hr.Feature("object")),
    (["1", 1], hr.Feature("object")),
    ([1, None], hr.Feature("object")),
    (["a", None], hr.Feature("object")),
    ([None], hr.Feature("object")),
    ([[1, 2], [3, 4]], hr.Feature("int64", RAGGED)),
    ([[], []], hr.Feature("int64", RAGGED)),
    ([[1], [0.5]], hr.Feature("float64", RAGGED)),
    ([[True], []], hr.Feature("bool", RAGGED)),
    ([[1, True], [1]], hr.Feature("object")),
    ([[1, None], [2**70]], hr.Feature("object")),
    ([["a"], [], [[1], [2]]], hr.Feature("object")),
]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(("column", "feature"), INFERRED, ids=str)
def test_inference_loses_nothing(file, column, feature, stream):
    path = file([{"x": value} for value in column])
    assert hr.read_jsonl(path).schema == {"x": feature}
    batch = next(iter(hr.read_jsonl(path, stream=stream).batch(9)))["x"]
    assert isinstance(batch, hr.Ragged) == (feature.shape == RAGGED)
    if feature.dtype == "object":
        assert repr(batch) == repr(column)
    else:
        np.testing.assert_equal(batch.tolist(), column)


def test_absent_keys(file):
    dataset = hr.read_jsonl(file([{"n": 1, "tokens": [1]}, {}, {"tokens": None, "late": "a"}]))
    expected = [(None, 1, [1]), (None, None, []), ("a", None, [])]
    assert [tuple(row.values()) for row in values(dataset)] == expected


@pytest.mark.usefixtures("small_sample")
@pytest.mark.parametrize(
    "odd",
    [
        *({"n": value} for value in (0.5, None, True, "1", 2**63, [1])),
        *({"tokens": value} for value in ([0.5], [True], [[1]], 1, [2**64])),
        {"text": None},
        {"x": 2**53 + 1},
        {"new": 1},
        {"new": [1]},
    ],
    ids=str,
)
def test_a_later_mismatch_prints_the_features_that_read_it(file, odd):
    rows = [{"n": 1, "text": "a", "tokens": [1] * 99, "x": 0.5} for _ in range(100)]
    rows[1].update(odd)
    (name,), path = odd, file(rows)
    with pytest.raises(hr.RecordError, match=rf"a\.jsonl, line 2, column '{name}'") as raised:
        list(hr.read_jsonl(path))
    assert values(hr.read_jsonl(path, features=pasted(raised.value)))[1] == rows[1]
    assert len(list(hr.read_jsonl(path).batch(10).to_numpy(on_error="replace"))) == 10


def test_a_large_file_is_sampled_all_over(file, monkeypatch):
    monkeypatch.setattr(source, "_SURVEYED_BYTES", 1000)
    paths = [file([{"x": 0.5 if 600 < n < 800 else 1} for n in range(999)]), file([{"x": 1, "y": 1}], "b")]
    assert hr.read_jsonl(paths).schema == {"x": hr.Feature("float64"), "y": hr.Feature("object")}


def test_declared_features(file):
    features = {
        "n": hr.Feature("int8", default=-1),
        "box": hr.Feature("float32", (2,), default=0),
        "pairs": hr.Feature("uint16", (None, 2)),
        "nested": hr.Feature("int32", (None, None)),
        "words": hr.Feature("str", RAGGED),
        "raw": hr.Feature("bytes", default=b"?"),
        "big": hr.Feature("uint64", default=0),
    }
    row = {"box": [1, 0.5], "pairs": [[1, 2]], "nested": [[1], []], "words": ["a"], "big": 2**64 - 1}
    dataset = hr.read_jsonl(file([{**row, "n": 3.0, "raw": "é", "other": 1}, {"n": None}]), features=features)
    empty = {"n": -1, "box": [0, 0], "pairs": [], "nested": [], "words": [], "raw": b"?", "big": 0}
    assert values(dataset) == [{**row, "n": 3, "raw": "é".encode()}, empty]
    assert (dataset[1]["pairs"].shape, dataset[0]["box"].dtype) == ((0, 2), np.float32)


@pytest.mark.parametrize(
    ("value", "feature"),
    [
        (128, hr.Feature("int8")),
        (1.5, hr.Feature("int64")),
        (1e39, hr.Feature("float32", default=math.nan)),
        (1, hr.Feature("bool")),
        (None, hr.Feature("int64")),
        ([1, 2, 3], hr.Feature("int64", (2,))),
        ([1] * 99 + [65_536], hr.Feature("uint16", RAGGED)),
        ([1] * 99 + [-1], hr.Feature("uint64", RAGGED)),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_value_that_its_feature_would_change(file, value, feature):
    path = file([{"x": value}])
    with pytest.raises(hr.RecordError, match=r"line 1, column 'x'.*declared as") as raised:
        hr.read_jsonl(path, features={"x": feature})[0]
    assert values(hr.read_jsonl(path, features=pasted(raised.value))) == [{"x": value}]


def test_wrong_features(file):
    wrong = hr.Feature("complex64"), hr.Feature("int8", (2, None)), hr.Feature("int8", default=300)
    for feature in (*wrong, hr.Feature("int8", RAGGED, default=1)):
        with pytest.raises(ValueError, match="feature 'id'"):
            hr.read_jsonl(file(TEXT), features={"id": feature})
    with pytest.warns(UserWarning, match=r"None of 5 lines has \['words'\]; the keys are .*'tokens'"):
        hr.read_jsonl(file(TEXT), features={"words": hr.Feature("int64", RAGGED)})


MALFORMED = {
    "Unterminated string": b'{"x": "cu',
    "Expecting property name": b'{"x": 1.5,}',
    "Extra data": b'{"x": 1.5}{"x": 2.5}',
    "no JSON object": b"[1]",
    "not UTF-8": b'{"x": "\xe9"}',
    "key 'x' twice": b'{"x": 1.5, "x": 2.5}',
    "deeper than the limit": b'{"x": ' + b"[" * 100_000 + b"]" * 100_000 + b"}",
    "digits": b'{"x": ' + b"9" * 5000 + b"}",
}


@pytest.mark.parametrize("cause", MALFORMED)
def test_a_malformed_line(file, cause):
    paths = [
        file(b'{"x": 0.5}\n', "0"),
        file(b'\n{"x": 0.5}\r\n\r\n \n{"x": 0.5}\n%b\n\n{"x": 0.5}' % MALFORMED[cause]),
    ]
    message = rf"a\.jsonl, line 6: .*{cause}"
    with pytest.warns(UserWarning, match=message):
        dataset = hr.read_jsonl(paths)
    with pytest.raises(hr.RecordError, match=message) as raised:
        list(dataset)
    assert (raised.value.file, raised.value.record) == (str(paths[1]), 2)
    assert next(iter(dataset.batch(5).to_numpy("x", on_error="replace"))).tolist() == [0.5] * 5
    with pytest.raises(hr.RecordError, match=message):
        list(hr.read_jsonl(paths, stream=True))


@pytest.mark.usefixtures("small_sample")
def test_cut_lines_are_known_before_training_wherever_they_are(file):
    with pytest.warns(UserWarning, match="At least 2 lines are malformed.*line 2: "):
        hr.read_jsonl(file(b'{"x": 1}\n{"x": \n' * 2 + b'{"x": 1}\n' * 100))


def test_limits(file, monkeypatch):
    nested = b'{"text": "\\\\", "code": "\\"%b", "x": %b}' % (b"[" * 200, b"[" * 99 + b"]" * 99)
    assert values(hr.read_jsonl(file(nested))) == [json.loads(nested)]
    with pytest.raises(hr.RecordError, match="limit of 100"):
        hr.read_jsonl(file(nested.replace(b"[]", b"[[]]")))
    with pytest.raises(hr.RecordError, match=r"line 2, column 'x'.*too large"):
        list(hr.read_jsonl(file(b'{"x": Infinity}\n{"x": 1e999}')))
    with pytest.raises(hr.RecordError, match=r"line 2, column 'x'.*too large"):
        hr.read_jsonl(file(b'{"x": 1}\n{"x": 1e999}\n{"x": ""}'), features={"x": hr.Feature(float)}).batch(3)[0]
    monkeypatch.setattr(lines, "MAX_LINE_BYTES", 2**22)
    for pack in (bytes, gzip.compress):
        with pytest.raises(hr.RecordError, match=r"line 3: the line is longer than the limit of 4 MiB"):
            hr.read_jsonl(file(pack(b'{}\n\n{"x": "%b"}' % (b"a" * 2**22))))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (json.dumps(ROWS, indent=2).encode(), "this is an array"),
        (json.dumps(ROWS).encode(), "this is an array"),
        (b'[\n{"x": 1},\n{"x": 2}\n]', "this is an array"),
        (json.dumps(ROWS[0], indent=2).encode(), "objects that span lines"),
        (TEXT.decode().encode("utf-16"), "UTF-8"),
        (b"\x28\xb5\x2f\xfd\0\0", "ends early"),
        (gzip.compress(TEXT)[:-9], "truncated"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_formats_are_refused_at_once(file, content, message):
    with pytest.raises(ValueError, match=rf"a\.jsonl, line \d: .*{message}"):
        hr.read_jsonl([file(TEXT, "sound"), file(content)])


NUMBERS = st.integers(-(10**8) + 1, 10**8 - 1)


@given(st.lists(st.fixed_dictionaries({"a": st.lists(NUMBERS)}, optional={"b": st.lists(NUMBERS)}), min_size=1))
def test_token_lists_are_read_apart(rows):
    for separators in ((", ", ": "), (",", ":")):
        _, columns = with_lists_apart([json.dumps(row, separators=separators).encode() for row in rows], ["a", "b"])
        assert {name: c.tolist() for name, c in columns.items()} == {n: [r.get(n, []) for r in rows] for n in "ab"}


def test_token_lists_are_never_read_otherwise_than_by_json():
    rng = np.random.default_rng(0)
    parts = ["0", "7", "10", "99999999", ",", ",", ", ", " ", "-", ".", "e", "[", "]", '"', "true", "\0"]
    cases = ['{"a": [' + "".join(rng.choice(parts, rng.integers(7))) + "]}" for _ in range(3000)]
    cases += ['{"m": {"a": [1]}, "a": [2]}', '{"m": {"a": [1]}, "a": "\\u00000"}', '{"x\\"a": [1]}', '{"a" : [1]}']
    read = [(case, apart) for case in cases if (apart := with_lists_apart([case.encode()], ["a"]))]
    assert len(read) > 500
    assert all(repr(columns["a"].tolist()) == repr([json.loads(case)["a"]]) for case, (_, columns) in read)


def test_long_token_lists(file):
    rng = np.random.default_rng(0)
    rows = [{"id": n, "tokens": rng.integers(-100, 200_000, 3000 * n).tolist()} for n in range(6)]
    assert values(hr.read_jsonl(file(rows))) == rows
    rows[2]["tokens"][5] = 2**40
    assert values(hr.read_jsonl(file(rows))) == rows


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_file_is_scanned_once_for_each_version(file, cache, monkeypatch, pack):
    state = hr.read_jsonl(path := file(pack(TEXT))).to_numpy().state_dict()
    with monkeypatch.context() as patch:
        patch.setattr(JsonlIndexer, "scan", None)
        assert values(hr.read_jsonl(path)) == ROWS
    next(cache.glob("jsonl-v1/*.index")).write_bytes(b"damaged")
    assert values(hr.read_jsonl(path)) == ROWS
    changed = hr.read_jsonl(file(pack(TEXT.replace(b'"id": 2', b'"id": 7'))))
    assert changed[2]["id"] == 7
    with pytest.raises(ValueError, match="different dataset"):
        changed.to_numpy().load_state_dict(state)
    assert command("cache", "--clear")[0] == 0
    assert not list(cache.glob("jsonl-v1/*.index"))


def test_a_line_that_changes_under_a_dataset_is_an_error(file):
    dataset, status = hr.read_jsonl(path := file(TEXT)), path.stat()
    os.utime(file(TEXT.replace(b'"id": 2', b'"id": 7')), ns=(status.st_atime_ns, status.st_mtime_ns))
    with pytest.raises(hr.RecordError, match=r"line 3: .*not as its index says"):
        dataset[2]


def test_the_commands(file, tmp_path):
    folder = file(TEXT).parent
    file(gzip.compress(TEXT), "b")
    assert "10 samples in 2 shards" in command("index", folder)[1]
    assert "Read 10 records: none damaged" in command("verify", folder)[1]
    assert command("convert", folder, tmp_path / "shards")[0] == 0
    assert plain(list(hr.read_tfrecord(tmp_path / "shards"))) == plain(list(hr.read_jsonl(folder)))

    damaged = file(TEXT.replace(b'"id": 1', b'"id" 1').replace(b'"id": 3', b'"id" 3'), "c.jsonl")
    code, output = command("verify", damaged, file(b"[\n]", "d.json"))
    assert code == 1
    assert all(place in output for place in ("c.jsonl, line 2", "c.jsonl, line 4", "d.json, line 1"))


def test_lines_that_describe_other_data_are_not_taken_for_it(file):
    folder = file(TEXT, "metadata.jsonl").parent
    file(encoded(picture(8, 8)), "a.jpg")
    assert "Read 1 records" in command("verify", folder)[1]
    write_tar(folder / "a.tar", {"a.cls": b"1"})
    assert command("index", folder / "a.tar")[0] == 0
    assert "describes tar shards" in command("index", folder / "metadata.jsonl")[1]


def test_a_cache_does_not_trust_a_sidecar_about_rewritten_lines(file, tmp_path):
    path = file(b'{"x": 1}\n' * 3000)
    assert command("index", path)[0] == 0
    list(hr.read_jsonl(path).cache(tmp_path / "samples").batch(1000))
    status = path.stat()
    file(b'{"x": 1}\n' * 1500 + b'{"x": 2}\n' + b'{"x": 1}\n' * 1499)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    with pytest.raises(hr.RecordError, match=r"line 1501: .*not as its index says"):
        hr.read_jsonl(path).cache(tmp_path / "samples")[1500]
