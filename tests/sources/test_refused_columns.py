"""A pickled or unsupported column is refused in one way, whatever the format."""

import pyarrow as pa
import pyarrow.feather
import pytest
from chunked_samples import FIXTURES
from deeplake_files import unpack_deeplake
from typer.testing import CliRunner

import headrace as hr
from headrace._cli.app import app


def command(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def pickled_table():
    pickled = pa.field("thing", pa.large_binary(), metadata={"ARROW:extension:name": "ray.data.arrow_pickled_object"})
    return pa.table([[7, 8], [b"\x80\x04K\x01."] * 2], pa.schema([("id", pa.int64()), pickled]))


@pytest.fixture(params=["mds", "litdata", "deeplake", "arrow"])
def data(request, tmp_path):
    """Its path, a refused column, and one that can be read."""
    if request.param == "deeplake":
        return unpack_deeplake(4, tmp_path, "refused"), "struct", "id"
    if request.param == "arrow":
        pyarrow.feather.write_feather(pickled_table(), tmp_path / "a.arrow")
        return tmp_path / "a.arrow", "thing", "id"
    return FIXTURES / request.param / "types", {"mds": "pkl", "litdata": "pickle"}[request.param], "str"


def check_refusal(dataset, refused, other):
    assert dataset.schema[refused] == hr.Feature(object)
    with pytest.raises(ValueError, match=f"The column '{refused}' of .* select_columns") as raised:
        list(dataset.shuffle().batch(1).to_numpy(on_error="replace"))
    assert not isinstance(raised.value, hr.RecordError)
    assert len(list(dataset.select_columns(other))) == len(dataset)
    assert len(list(dataset.batch(1).to_numpy(other))) == len(dataset)


def test_it_is_in_the_schema_and_only_reading_it_is_refused(data):
    path, refused, other = data
    check_refusal(hr.read(path), refused, other)


def test_a_table_in_memory_is_like_a_file():
    check_refusal(hr.from_arrays(pickled_table()), "thing", "id")


def test_inspect_and_verify_leave_it_out_and_say_so(data):
    path, refused, other = data
    report, _, python = command("inspect", path).partition("import headrace as hr")
    assert f"The column '{refused}'" in " ".join(report.split())
    chosen = python.partition(".select_columns(")[2].partition(")")[0]
    assert repr(other) in chosen
    assert repr(refused) not in chosen
    verified = command("verify", path)
    assert f"The column '{refused}'" in verified
    assert "none damaged" in verified


def test_convert_leaves_it_out_only_if_told_to(data, tmp_path):
    path, refused, other = data
    with pytest.raises(ValueError, match=f"The column '{refused}' .* --columns .*{other}"):
        command("convert", path, tmp_path / "out")
    assert not (tmp_path / "out").exists()
    command("convert", path, tmp_path / "out", "--columns", other)
    assert list(hr.read_tfrecord(tmp_path / "out")) == list(hr.read(path).select_columns(other))
