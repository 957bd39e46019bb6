"""`read_csv` on files as spreadsheets and programs save them."""

import csv
import gzip
import io
import math

import numpy as np
import pyarrow as pa
import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st
from running_commands import command
from support import encoded, picture, write_files

import headrace as hr
import headrace.transforms as T
from headrace._api.formats.detection import detect
from headrace._sources.csv import numbers, text


def columns_of(dataset):
    batch = next(iter(dataset.batch(len(dataset)).to_numpy(threads=0)))
    return {name: values.tolist() if isinstance(values, np.ndarray) else values for name, values in batch.items()}


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        (tmp_path / "a.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        return columns_of(hr.read_csv(tmp_path / "a.csv", **options))

    return read


SAVED = {
    "plain": "id,size,name\n007,1.5,é\n12,2,b\n",
    "no last line end": "id,size,name\n007,1.5,é\n12,2,b",
    "excel": "\ufeffid;size;name\r\n007;1,5;é\r\n12;2;b\r\n",
    "old mac": "id\tsize\tname\r007\t1.5\té\r12\t2\tb\r",
    "quoted": '"id"|"size"|"name"\n"007"|"1.5"|"é"\n"12"|"2"|"b"\n',
    "hint": "sep=;\nid;size;name\n007;1,5;é\n12;2;b\n",
    "title": "Sizes\n\nid,size,name\n007,1.5,é\n12,2,b\n",
    "padded title": "Sizes, 2024;;\nMade;today;\n;;\nid;size;name\n007;1,5;é\n12;2;b\n",
    "empty rows": "\nid,size,name\n,,\n007,1.5,é\n\n  \n12,2,b\n,,\n",
    "empty columns": ",id,size,name,,\n,007,1.5,é,,\n,12,2,b,,\n",
    "spaces": "id, size, name\n007, 1.5, é\n12, 2, b\n",
    "gzip": gzip.compress("id,size,name\n007,1.5,é\n12,2,b\n".encode()),
}


@pytest.mark.parametrize("name", SAVED)
def test_the_same_table_however_it_was_saved(read, name):
    assert read(SAVED[name]) == {"id": ["007", "12"], "size": [1.5, 2], "name": ["é", "b"]}


@pytest.mark.parametrize(
    ("separator", "cells", "expected"),
    [
        (",", ["1", "-2"], [1, -2]),
        (",", ["1", "", "NA"], [1.0, math.nan, math.nan]),
        (",", ["TRUE", "false"], [True, False]),
        (",", ["1e-3", "\u22122", "-inf"], [0.001, -2.0, -math.inf]),
        (",", ["1.234", "2"], [1.234, 2.0]),
        (",", ['"1,234.5"', "2"], [1234.5, 2.0]),
        (";", ["1.234,5", "2"], [1234.5, 2.0]),
        (";", ["1\u202f234", "2"], [1234, 2]),
        (";", ["0.5", "1.234"], [0.5, 1.234]),
        (",", ["123456789012345678", "1"], [123456789012345678, 1]),
        *((",", cells, cells) for cells in (["+4930123", "1"], ["1" * 20, "1"], ["1" * 17, ""], ["12e4567", "1"])),
        *((",", cells, cells) for cells in (["NA", "None"], ["2020-01-02", "1"], ["1"] * 99 + ["01"], ["1.2.3", "1"])),
    ],
)
def test_types(read, separator, cells, expected):
    content = f"key{separator}x\n" + "".join(f"k{separator}{cell}\n" for cell in cells)
    assert repr(read(content)["x"]) == repr(expected)


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("k;x\na;1.234\n", {"decimal": ","}, [1234]),
        ("k;x\na;1,234\n", {"decimal": ","}, [1.234]),
        ("k\tx\na\t1.234\n", {"decimal": "."}, [1.234]),
        ('k,x\na,"1,234"\n', {"decimal": "."}, [1234]),
        ("k\tx\na\t1,5\n", {"dtypes": {"x": str}}, ["1,5"]),
    ],
)
def test_an_ambiguous_number_needs_an_option(read, content, options, expected):
    with pytest.raises(ValueError, match=r"a.csv, record 0, column 'x': '1.*decimal="):
        read(content)
    assert read(content, **options)["x"] == expected


NUMBERS = st.sampled_from(
    ["1", "-20", "0", "07", "+1", "0.5", "1.234", "1e3", "0x1", "", "-", "1.", "9" * 16, "1.5e999"]
)


@settings(max_examples=40)
@given(st.lists(NUMBERS, min_size=1, max_size=3))
def test_the_short_way_for_plain_numbers_gives_the_same(cells):
    column = pa.chunked_array([cells], pa.large_string())
    if (short := numbers.plain_numbers(column, allows_points=True)) is not None:
        long = numbers._inferred(candidate := numbers._Candidate.of(column), numbers._Marks(None, {";"}, set()))
        assert repr(short) == repr(long[candidate.indices])


def test_another_column_can_show_the_decimal_mark(read):
    assert read("x;y\n1.234;0,5\n") == {"x": [1234], "y": [0.5]}


def test_declared_types(read):
    assert read("x,y\n007,1\n3.0,0\n", dtypes={"x": "int16", "y": bool}) == {"x": [7, 3], "y": [True, False]}
    for cell in ("300", "1.5", "", "many"):
        with pytest.raises(ValueError, match=f"record 2, column 'x': '{cell}'"):
            read(f"x,y\n1,a\n1,a\n{cell},a\n4,a\n", dtypes={"x": "uint8"})


@pytest.mark.parametrize(
    ("content", "error", "options", "expected"),
    [
        ("1,a\n2,b\n", "names=", {"names": ["x", "y"]}, {"x": [1, 2], "y": ["a", "b"]}),
        ("a.jpg,p\nb.jpg,q\n", "names=", {"names": ["x", "y"]}, {"x": ["a.jpg", "b.jpg"], "y": ["p", "q"]}),
        ("x,2020\na,1\n", "header_line=1", {"header_line": 1}, {"x": ["a"], "2020": [1]}),
        ("x,x\n1,2\n", "named 'x'", {"names": ["x", "y"], "header_line": 1}, {"x": [1], "y": [2]}),
        ('x\ty\n1\t"a\n2\tb\n', "line 2 .* quoted=False", {"quoted": False}, {"x": [1, 2], "y": ['"a', "b"]}),
        ('x\ty\n1\t"a" b\n', "line 2 .* quoted=False", {"quoted": False}, {"x": [1], "y": ['"a" b']}),
        ("x\né\n".encode("cp1252"), "line 2 .* encoding=", {"encoding": "cp1252"}, {"x": ["é"]}),
        ("x\né\n".encode("utf-16"), "encoding=", {"encoding": "utf-16"}, {"x": ["é"]}),
        ("x\n0,5\n1,5\n", "names=", {"separator": ";"}, {"x": [0.5, 1.5]}),
    ],
)
def test_a_refusal_says_what_to_pass(read, content, error, options, expected):
    with pytest.raises(ValueError, match=error):
        read(content)
    assert read(content, **options) == expected


def test_a_row_of_another_length_is_named(read):
    with pytest.raises(ValueError, match=r"Line 5 of .*a.csv has 3 cells"):
        read('x,y\n1,"a\nb"\n\n2,b,c\n3,d\n')


def test_the_limit_counts_inflated_text(read, monkeypatch):
    monkeypatch.setattr(text, "memory_state", lambda: (8000, 8000))
    with pytest.raises(ValueError, match="limit of 1,000 bytes"):
        read(gzip.compress(b"x\n" + b"1\n" * 1000))


@settings(max_examples=25)
@given(st.lists(st.text('ab ,;\t|"\r\né', max_size=6), min_size=1, max_size=6), st.sampled_from(",;\t|"))
def test_any_text_that_python_writes_comes_back(tmp_path_factory, cells, separator):
    content = io.StringIO()
    csv.writer(content, delimiter=separator).writerows([("id", "text"), *enumerate(cells)])
    path = tmp_path_factory.mktemp("text") / "a.csv"
    path.write_bytes(content.getvalue().encode())
    assert columns_of(hr.read_csv(path)) == {"id": list(range(len(cells))), "text": cells}


@pytest.mark.parametrize(
    ("train", "val"), [("train.csv", "val.csv"), ("train-0.csv", "val-1.csv"), ("train/a.csv", "val/a.csv")]
)
def test_a_class_has_one_label_in_every_split(tmp_path, train, val):
    write_files(tmp_path, {train: b"id,kind\n0,dog\n1, cat\n", val: b"kind,id\ndog,2\nant,3\n"})
    for dataset in (hr.read_csv(tmp_path / val, label="kind"), hr.read_csv(tmp_path, label="kind", split="val")):
        assert dataset.classes == ["cat", "dog", "ant"]
        assert columns_of(dataset) == {"label": [1, 2], "id": [2, 3]}
    assert columns_of(hr.read_csv(tmp_path, label="kind", split="train"))["label"] == [1, 0]
    with pytest.raises(ValueError, match="record 1: 'ant' is not among classes"):
        hr.read_csv(tmp_path / val, label="kind", classes=["dog"])
    assert {name: len(part.dataset()) for name, part in detect([str(tmp_path)], None).splits.items()} == {
        "train": 2,
        "val": 2,
    }


def test_the_training_split_decides_whether_labels_are_numbers(tmp_path):
    write_files(tmp_path, {"train.csv": b"x,y\n10,5\n2,6\nother,7\n", "val.csv": b"x,y\n2,other\n"})
    assert columns_of(hr.read_csv(tmp_path / "val.csv", label="x", dtypes={"y": str}))["label"] == [1]
    with pytest.raises(ValueError, match="training split are numbers"):
        hr.read_csv(tmp_path / "val.csv", label="y")


def test_accents_make_one_class_however_they_are_composed(read):
    assert read("id,y\n1,e\u0301\n2,\u00e9\n3,a\n", label="y")["label"] == [1, 1, 0]


def test_labels_that_are_numbers_stay_and_an_empty_one_is_no_class(read):
    assert read("id,y\na,10\nb,2.0\n", label="y")["label"] == [10, 2]
    with pytest.raises(hr.RecordError, match="record 1, column 'label': it is null"):
        read("id,y\na,cat\nb,\n", label="y")


def test_a_table_of_paths_and_labels(tmp_path):
    write_files(tmp_path, {"007.jpg": encoded(picture(8, 9)), "a.csv": b"image,kind\n007,cat\n"})
    table = hr.read_csv(tmp_path, label="kind")
    assert table.transform("image", T.ReadFile(tmp_path / "{}.jpg"), T.DecodeImage())[0]["image"].shape == (8, 9, 3)


def test_files_share_their_types(tmp_path):
    write_files(tmp_path, {"a-0.csv": b"x\n1\n", "a-1.csv": b"x\n", "a-2.csv": b"x\n02\n"})
    assert columns_of(hr.read_csv(tmp_path)) == {"x": ["1", "02"]}
    assert len(hr.read_csv(tmp_path / "a-1.csv")) == 0


BODY = "a;3;1,5\nb;5;2,5\nc;4;1\nd;9;2\n"
ODD_ROWS = {
    "units": (";pcs;kg\n" + BODY, {"skip_first": 1}),
    "units and remarks": (";pcs;kg\n;counted;weighed\n" + BODY, {"skip_first": 2}),
    "totals on top": ("Total;21;7\n" + BODY, {"skip_first": 1}),
    "totals": (BODY + ";;\nGrand Total;21;1,75\n", {"skip_last": 1}),
    "sums with no name": (BODY + ";21;7\n", {"skip_last": 1}),
    "sums with any name": (BODY + "Yhteensä;21;7\n", {"skip_last": 1}),
    "totals and a note": (BODY + "Summe;21;7\nSource: a shop;;\n", {"skip_last": 2}),
    "means": (BODY + "Mean;5,25;1,75\n", {"skip_last": 1}),
    "rounded means on top": ("Mittelwert:;5;1,8\n" + BODY, {"skip_first": 1}),
    "means with no name": (BODY + ";5,25;\n", {"skip_last": 1}),
    "maxima": (BODY + "MAX;9;2,5\n", {"skip_last": 1}),
    "medians and a note": (BODY + "Median;4,5;1,75\nSource: a shop;;\n", {"skip_last": 2}),
    "deviations": (BODY + "Std. dev.;2,63;0,65\n", {"skip_last": 1}),
    "a subtotal and a total": (BODY + "Subtotal;21;\nGrand Total;21;\n", {"skip_last": 2}),
    "totals and means": (BODY + "Total;21;7\nMean;5,25;1,75\n", {"skip_last": 2}),
    "means and totals": (BODY + "Mean;5,25;1,75\nTotal;21;7\n", {"skip_last": 2}),
    "means and errors": (BODY + "Mean;5,25;1,75\nSD;2,63;0,65\nSEM;1,31;0,32\n", {"skip_last": 3}),
    "means and unknown rows": (BODY + "Mean;5,25;1,75\nCI low;1,1;0,7\nCI high;9,4;2,8\n", {"skip_last": 3}),
    "modes and means": (BODY + "Mode;3;1\nOverall mean;5,25;1,75\n", {"skip_last": 2}),
    "means and a split note": (BODY + "Mean value;5,25;1,75\nSource:;a shop;\n", {"skip_last": 2}),
    "many statistics": (BODY + "Count;4;4\nMin;3;1\nMax;9;2,5\nMean;5,25;1,75\nSD;2,6;0,6\n", {"skip_last": 5}),
}


@pytest.mark.parametrize("name", ODD_ROWS)
def test_a_row_of_units_or_totals_is_not_taken_for_a_record(read, name):
    rows, options = ODD_ROWS[name]
    ((option, count),) = options.items()
    with pytest.raises(ValueError, match=f"units, totals or a note.*{option}={count}"):
        read("k;n;x\n" + rows)
    assert read("k;n;x\n" + rows, **options) == {"k": list("abcd"), "n": [3, 5, 4, 9], "x": [1.5, 2.5, 1, 2]}
    assert len(read("k;n;x\n" + rows, **{option: 0})["k"]) == 4 + count


@pytest.mark.parametrize("numbers", [[0, 1, 2, 3], [1, -1, 1, 1, -1, 1], [0, 0, 0, 0, 0, 0]])
def test_a_sum_by_chance_is_a_record(read, numbers):
    assert read("k,x\n" + "".join(f"a,{number}\n" for number in numbers))["x"] == numbers


@pytest.mark.parametrize(
    "text",
    [
        ",k,x\n0,a,1\n1,b,5\n2,c,9\n3,d,7\n4,Mean,5.5\n",
        "x,k\n1,a\n5,b\n9,c\n7,d\n5.5,Mean\n",
        "k,flag\na,0\nb,1\nc,1\nd,0\ne,1\nMean,0.6\n",
    ],
)
def test_a_mean_is_found_in_any_column_and_of_flags(read, text):
    with pytest.raises(ValueError, match=r"such as 'mean'.*skip_last=1"):
        read(text)


@pytest.mark.parametrize("percentiles", [None, [0.05, 0.5, 0.95]])
def test_what_pandas_describes_is_not_taken_for_records(read, percentiles):
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame(np.random.default_rng(0).normal(size=(50, 3)), columns=list("xyz"))
    text = pandas.concat([frame, frame.describe(percentiles)]).to_csv(index_label="id")
    with pytest.raises(ValueError, match=r"statistics of the other rows.*skip_last=8"):
        read(text)
    assert read(text, skip_last=8)["x"] == frame["x"].tolist()


@pytest.mark.parametrize(
    "rows",
    [
        BODY + "Max;7;2\n",
        BODY + "Min;3;2\n",
        BODY + ";5;2\n",
        "max;9;2,5\n" + BODY + "max;9;2,5\n",
        "a;0;1\nb;1;0\nc;0;0\nd;1;1\nmax;1;1\n",
        "".join(f"{letter};{number};\n" for number, letter in enumerate("ABCDEFGHIJKLMN")),
        BODY + "Average;5;2\ne;1;1\n",
        BODY + "Max;9;2,5\ne;1;1\n",
        BODY + "Range;6;1,5\n",
        "mean;1;2\nstd;3;4\nmin;5;6\nmax;7;8\n",
    ],
)
def test_a_record_that_has_the_name_of_a_statistic_is_a_record(read, rows):
    assert len(read("k;n;x\n" + rows)["k"]) == rows.count("\n")


def test_held_out_files_have_the_types_of_the_training_split(tmp_path):
    train = b"zip;x;n;y\n01067;0,5;1;1\n10115;2;2;0\n"
    write_files(tmp_path, {"train.csv": train, "test.csv": b"zip;x;n;y\n10115;1.234;3;\n", "val.csv": b"n\n1.5\n"})
    test = hr.read_csv(tmp_path, split="test")
    assert test.schema == hr.read_csv(tmp_path, split="train").schema
    assert repr(columns_of(test.select_columns("zip", "x", "n"))) == repr({"zip": ["10115"], "x": [1234.0], "n": [3]})
    with pytest.raises(ValueError, match=r"val.csv, record 0, column 'n'.*train.csv.*dtypes="):
        hr.read_csv(tmp_path / "val.csv", header_line=1)
    assert hr.read_csv(tmp_path / "val.csv", dtypes={"n": "float64"})[0]["n"] == 1.5


def test_zstandard_and_the_options_of_the_commands(tmp_path):
    (tmp_path / "a.csv.zst").write_bytes(zstandard.compress(f"k;n;x\n{BODY}Total;21;7\n".encode()))
    assert "skip_last=1" in command("verify", tmp_path, exit_code=1)
    assert "skip_last=1, label='k')" in command("inspect", tmp_path, "-r", "skip_last=1", "-r", "label=k")
    assert hr.read(tmp_path / "a.csv.zst", skip_last=1, label="k").classes == list("abcd")
