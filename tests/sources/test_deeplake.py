"""What Deep Lake 3 and 4 wrote reads as they read it themselves, from a disk and from a bucket."""

import io
import json
import pickle
import shutil

import numpy as np
import pytest
from deeplake_files import unpack_deeplake
from PIL import Image
from slow_server import SlowServer
from typer.testing import CliRunner

import headrace as hr
import headrace.transforms as T
from headrace._cli.app import app
from headrace._sources.deeplake import inflated, samples

NAMES = ["cat", "dog", "émeu"]
both = pytest.mark.parametrize("major", [3, 4])


@pytest.fixture(scope="module")
def lakes(tmp_path_factory):
    root = tmp_path_factory.mktemp("lakes")
    return {major: unpack_deeplake(major, root / f"lake{major}") for major in (3, 4)}


def cases_of(folder, prefix):
    cases = [case for case in json.loads((folder / "expected.json").read_text()) if case["name"].startswith(prefix)]
    assert cases
    return cases


def is_same(ours, theirs):
    """Deep Lake decodes images, gives scalars an axis in version 3, and reads empty values as None in version 4."""
    if theirs is None:
        return ours is None or (np.isnan(ours) if isinstance(ours, np.floating) else len(ours) == 0)
    if isinstance(theirs, str):
        return ours == theirs
    if isinstance(theirs, list):
        return len(ours) == len(theirs) and all(map(is_same, ours, theirs))
    if not isinstance(theirs, dict):
        return ours == theirs
    if "hex" in theirs:
        return ours == bytes.fromhex(theirs["hex"])
    if "object" in theirs:
        return ours == theirs["object"]
    if isinstance(ours, list):
        return is_same(np.array([decoded(item) for item in ours]), theirs)
    ours = decoded(ours)
    shape = tuple(theirs["shape"])
    has_shape = ours.size == 0 or shape in (ours.shape, (*ours.shape, 1))
    return has_shape and ours.ravel().tolist() == theirs["values"]


def decoded(value):
    return np.asarray(Image.open(io.BytesIO(value)) if isinstance(value, bytes) else value)


def assert_reads_as_expected(dataset, case):
    assert sorted(dataset.schema) == sorted(case["columns"])
    rows = list(dataset)
    for name, expected in case["columns"].items():
        ours = [row[name] for row in rows]
        assert len(ours) == len(expected), (case["name"], case["arguments"])
        assert all(map(is_same, ours, expected)), (case["name"], case["arguments"], name, ours, expected)


@pytest.mark.parametrize(
    ("major", "prefix"), [(3, "types"), (3, "tiles"), (3, "history"), (4, "types"), (4, "rows"), (4, "history")]
)
def test_values_are_those_that_deep_lake_reads(lakes, major, prefix):
    for case in cases_of(lakes[major], prefix):
        assert_reads_as_expected(hr.read_deeplake(lakes[major] / case["name"], **case["arguments"]), case)


@both
def test_headers_that_are_longer_than_guessed_are_read(lakes, major, monkeypatch):
    monkeypatch.setattr(samples, "_HEADER_BYTES", 9)
    monkeypatch.setattr(samples, "_HEADER_BYTES_OF_SAMPLE", 0)
    case = cases_of(lakes[major], "types")[0]
    assert_reads_as_expected(hr.read_deeplake(lakes[major] / "types", **case["arguments"]), case)


@both
def test_columns_have_types_that_ops_and_losses_take(lakes, major):
    dataset = hr.read_deeplake(lakes[major] / "types", **cases_of(lakes[major], "types")[0]["arguments"])
    schema = dataset.schema
    for name in ("int8", "uint8", "int16", "uint16", "int32", "uint32", *(n for n in schema if n.startswith("label"))):
        assert schema[name] == hr.Feature("int64")
    assert schema["many_labels"] == hr.Feature("int64", (None,))
    assert (schema["uint64"], schema["float16"]) == (hr.Feature("uint64"), hr.Feature("float16"))
    assert (schema["image_jpeg"], schema["sound"], schema["text"]) == tuple(map(hr.Feature, (bytes, bytes, str)))
    assert schema[{3: "group/boxes", 4: "boxes"}[major]] == hr.Feature("float32", (None, 4))

    batch = next(iter(dataset.select_columns("uint32", "many_labels", "sequence").batch(4).to_numpy()))
    assert batch["uint32"].dtype == batch["many_labels"].values.dtype == np.int64
    assert isinstance(batch["sequence"], hr.Ragged)


@both
def test_a_shuffled_batch_has_decoded_images_and_named_labels(lakes, major):
    dataset = hr.read_deeplake(lakes[major] / "rows")
    assert dataset.classes == NAMES
    (batch,) = dataset.shuffle().transform("image", T.DecodeImage()).batch(23).to_numpy()
    order = batch["id"].tolist()
    assert order != sorted(order) == list(range(23))
    assert batch["label"].tolist() == [number % 3 for number in order]
    assert batch["text"] == [f"row {number}" for number in order]
    images = cases_of(lakes[major], "rows")[0]["columns"]["image"]
    assert all(is_same(image, images[number]) for image, number in zip(batch["image"], order, strict=True))


def test_classes_come_from_the_only_column_that_has_names(lakes):
    assert hr.read_deeplake(lakes[3] / "types").classes == NAMES
    assert hr.read_deeplake(lakes[4] / "types").classes is None
    assert hr.read_deeplake(lakes[4] / "types", columns="label_int8").classes == NAMES


@both
def test_a_bucket_is_read_with_one_request_for_each_file(lakes, major, cache):
    with SlowServer(lakes[major].parent) as server:
        dataset = hr.read_deeplake(f"s3://lake{major}/rows/", storage_options=server.s3_options)
        assert len(list(dataset.shuffle().batch(2).to_numpy())) == 12
        assert_reads_as_expected(dataset, cases_of(lakes[major], "rows")[0])
        paths = [request.path for request in server.served]
    assert len(paths) == len(set(paths))


@pytest.mark.parametrize(("major", "name"), [(3, "tiles"), (4, "types")])
def test_tiles_sequences_and_gaps_are_read_from_a_bucket(lakes, major, name, cache):
    with SlowServer(lakes[major].parent) as server:
        dataset = hr.read_deeplake(f"s3://lake{major}/{name}", storage_options=server.s3_options)
        assert_reads_as_expected(dataset, cases_of(lakes[major], name)[-1])


@both
def test_a_state_goes_with_a_copy_and_not_with_another_version(lakes, major, tmp_path):
    state = hr.read_deeplake(lakes[major] / "history-0", columns="x").batch(2).to_numpy().state_dict()
    copy = shutil.copytree(lakes[major] / "history-0", tmp_path / "history-0")
    hr.read_deeplake(copy, columns="x").batch(2).to_numpy().load_state_dict(state)
    first = {3: "firstdbf9474d461a19e9333c2fd19b46115348f", 4: "0000000001m00000000"}[major]
    with pytest.raises(ValueError, match="read_deeplake"):
        hr.read_deeplake(copy, columns="x", version=first).batch(2).to_numpy().load_state_dict(state)


def test_chunks_beyond_memory_are_kept_in_the_cache_and_may_be_evicted(lakes, cache, monkeypatch):
    monkeypatch.setattr(inflated, "MEMORY_BYTES", 50)
    dataset = hr.read_deeplake(lakes[4] / "rows", columns="text")
    expected = [{"text": f"row {number}"} for number in range(23)]
    assert list(dataset) == expected
    entries = list(cache.rglob("*.inflated"))
    assert len(entries) == 2
    for entry in entries:
        entry.unlink()
    assert list(dataset) == list(pickle.loads(pickle.dumps(dataset))) == expected


def test_unsupported_columns_are_refused_by_name_and_the_others_read(lakes):
    dataset = hr.read_deeplake(lakes[4] / "refused")
    assert dataset.select_columns("link", "id")[1] == {"link": "photos/1.png", "id": 1}
    with pytest.raises(ValueError, match="select_columns") as caught:
        list(dataset)
    for name in ("struct", "nullable", "polygon", "wide", "texts"):
        assert f"The column {name!r}" in str(caught.value)
    assert list(hr.read_deeplake(lakes[4] / "refused", columns=["link", "id"]))[1] == {"link": "photos/1.png", "id": 1}


@pytest.mark.parametrize(
    ("major", "name", "arguments", "message"),
    [
        (3, "rows", {"branch": "nope"}, r"no branch 'nope', but only \['main'\]"),
        (4, "rows", {"branch": "nope"}, r"no branch 'nope', but only \['main'\]"),
        (3, "rows", {"version": "main"}, "no commit 'main'"),
        (4, "rows", {"version": "0000000099m00000000"}, "no such version"),
        (4, "rows", {"version": 1}, "version must be a name or an id"),
        (4, "rows", {"columns": ["lable"]}, "Did you mean 'label'"),
        (4, "rows", {"columns": []}, "columns is empty"),
        (4, "refused", {"version": "query"}, "saved query"),
        (3, "uneven/.queries/view", {}, "saved view"),
        (3, "rows/image", {}, "is no Deep Lake data set"),
        (3, "nothing", {}, "is no folder"),
    ],
)
def test_mistakes_are_named(lakes, major, name, arguments, message):
    with pytest.raises((ValueError, TypeError, FileNotFoundError), match=message):
        hr.read_deeplake(lakes[major] / name, **arguments)


def test_hosted_data_is_refused_before_any_request():
    with pytest.raises(ValueError, match=r"deeplake\.copy"):
        hr.read_deeplake("hub://someone/something")


def test_tensors_of_different_lengths_end_with_the_shortest(lakes):
    with pytest.warns(UserWarning, match="'long': 3, 'short': 2"):
        assert len(hr.read_deeplake(lakes[3] / "uneven")) == 2
    assert len(hr.read_deeplake(lakes[3] / "uneven", columns="long")) == 3


@pytest.mark.parametrize(
    ("column", "message"),
    [("image", "record 1, column 'image': it is None"), ("huge_label", "record 0, .* does not fit int64")],
)
def test_a_value_that_cannot_be_given_names_its_record(lakes, column, message):
    with pytest.raises(hr.RecordError, match=message):
        list(hr.read_deeplake(lakes[4] / "holes", columns=column))


def command(*arguments, exit_code=0):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result.output


@both
def test_the_commands_take_it(lakes, major, tmp_path, cache):
    folder = shutil.copytree(lakes[major] / "rows", tmp_path / "rows")
    output = command("inspect", folder)
    assert "Deep Lake" in output
    assert "hr.read_deeplake(" in output
    assert "Read 23 records" in command("verify", folder)
    command("convert", folder, tmp_path / "converted")
    assert [int(row["id"]) for row in hr.read_tfrecord(tmp_path / "converted")] == list(range(23))

    chunks = [path for path in folder.rglob("*") if path.is_file() and b"PNG" in path.read_bytes()]
    for chunk in chunks:
        chunk.write_bytes(b"\0" + chunk.read_bytes()[1:])
    output = command("verify", folder, exit_code=1)
    assert any(chunk.name in output for chunk in chunks)
