"""`read_hdf5` and `read_zarr`, with `hr.read` and the commands."""

import json

import h5py
import numpy as np
import pytest
import zarr
from running_commands import command
from support import encoded, picture, plain

import headrace as hr
import headrace.transforms as T
from headrace._engine.timed import _kind_of

X = np.arange(40 * 6, dtype=np.int16).reshape(40, 2, 3)
Y = np.arange(40)


def write_hdf5(folder, arrays, name="a.h5"):
    with h5py.File(folder / name, "w") as file:
        for path, array in arrays.items():
            options = {"chunks": (8, 2, 3), "compression": "gzip"} if array is X else {}
            file.create_dataset(path, data=array, **options)
    return folder / name


def write_zarr(folder, arrays):
    group = zarr.open_group(folder / "a.zarr", zarr_format=2)
    for path, array in arrays.items():
        options = {"chunks": (8, 2, 3), "compressors": {"id": "gzip"}} if array is X else {}
        group.create_array(path, data=array, **options)
    return folder / "a.zarr"


@pytest.fixture(params=[write_hdf5, write_zarr])
def write(request, tmp_path):
    return lambda arrays: request.param(tmp_path, arrays)


def test_the_commands_take_them(write, tmp_path):
    path = write({"train/x": X, "train/y": Y, "test/x": X[:3], "test/y": Y[:3], "mean": np.array(0.5)})
    output = command("inspect", path)
    exec(output[output.index("import headrace") :], variables := {})
    assert variables["test"][0]["y"].tolist() == [0, 1, 2]
    assert "Read 43 records: none" in command("verify", path)
    command("convert", path, tmp_path / "out", "--split", "train")
    assert plain(list(hr.read(tmp_path / "out"))) == plain(list(hr.from_arrays({"x": X, "y": Y})))
    assert len(hr.read(path, split="all")) == 43
    with pytest.raises(ValueError, match="train, test"):
        hr.read(path)


@pytest.mark.parametrize("names", [("x_train", "x_test"), ("train_set_x", "test_set_x"), ("Train/x", "Testing/x")])
def test_splits_by_the_names_of_arrays(tmp_path, names):
    path = write_hdf5(tmp_path, {names[0]: Y, names[1]: Y[:2] + 7, "list_classes": Y[:5]})
    assert [sample["x"] for sample in hr.read_hdf5(path, split="test")] == [7, 8]
    assert len(hr.read_hdf5(path, names[0])) == 40
    with pytest.raises(ValueError, match="holds the splits"):
        hr.read_hdf5(path)
    with pytest.raises(ValueError, match="no split 'val'"):
        hr.read_hdf5(path, split="val")


def test_masks_are_no_splits(tmp_path):
    path = write_hdf5(tmp_path, {"x": X, "train_mask": Y < 30, "test_mask": Y >= 30})
    assert list(hr.read(path).schema) == ["test_mask", "train_mask", "x"]


def test_photos_stay_encoded_and_other_rows_stay_numbers(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for name, content in {"image": encoded(picture(8, 9)), "codes": b"\1\2\0"}.items():
            file.create_dataset(name, (1,), h5py.vlen_dtype(np.uint8))[0] = np.frombuffer(content, np.uint8)
    sample = hr.read_hdf5(tmp_path / "a.h5").transform("image", T.DecodeImage())[0]
    assert (sample["image"].shape, sample["codes"].tolist()) == ((8, 9, 3), [1, 2, 0])


def test_several_files(tmp_path):
    for name, start in {"train-0.h5": 0, "train-1.h5": 2, "val.h5": 4}.items():
        write_hdf5(tmp_path, {"y": Y[start : start + 2]}, name)
    assert hr.read(tmp_path, split="train").batch(9)[0]["y"].tolist() == [0, 1, 2, 3]
    assert len(hr.read_hdf5(tmp_path, split="validation")) == 2


def test_the_weights_of_a_model_do_not_hide_the_data(tmp_path):
    hr.from_arrays({"id": Y}).write_tfrecord(tmp_path)
    write_hdf5(tmp_path, {"kernel": X}, "model.h5")
    assert list(hr.read(tmp_path).schema) == ["id"]


def test_arrays_of_another_length_must_be_left_out_by_name(write):
    path = write({"x": X, "y": Y, "centres": X[:3]})
    with pytest.raises(ValueError, match=r"'centres' has the shape \(3, 2, 3\).*names=\['x', 'y'\]"):
        hr.read(path)
    assert "names=['x', 'y'])" in command("inspect", path)
    assert "Read 40 records: none" in command("verify", path, "-r", "names=['x', 'y']")


def test_a_damaged_chunk_names_its_records(tmp_path):
    paths = write_hdf5(tmp_path, {"x": X}), write_zarr(tmp_path, {"x": X})
    with h5py.File(paths[0], "a") as file:
        file["x"].id.write_direct_chunk((8, 0, 0), b"no gzip")
    (paths[1] / "x/1.0.0").write_bytes(b"no gzip")
    for path in paths:
        assert (hr.read(path)[7]["x"] == X[7]).all()
        with pytest.raises(hr.RecordError, match=f"{path.name}, record 9, column 'x': .*damaged"):
            hr.read(path)[9]
    paths[0].write_bytes(paths[0].read_bytes()[:-9])
    with pytest.raises(ValueError, match=r"a\.h5 is damaged"):
        hr.read(paths[0])


def test_hdf5_leads_to_no_other_file(tmp_path):
    other = write_hdf5(tmp_path, {"y": Y}, "other.h5")
    layout = h5py.VirtualLayout(Y.shape, Y.dtype)
    layout[:] = h5py.VirtualSource(other, "y", Y.shape)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["own"] = Y
        file["linked"] = h5py.ExternalLink(other, "y")
        file.create_virtual_dataset("virtual", layout)
    dataset = hr.read_hdf5(tmp_path / "a.h5")
    assert list(dataset.schema) == ["own", "virtual"]
    with pytest.raises(ValueError, match=r"'virtual' of read_hdf5\(a.h5\) has its rows in other files"):
        dataset[0]


def test_a_pickled_array_of_zarr_is_refused_and_the_others_read(tmp_path):
    path = write_zarr(tmp_path, {"y": Y, "notes": Y})
    metadata = json.loads((path / "notes/.zarray").read_text()) | {"dtype": "|O", "filters": [{"id": "pickle"}]}
    (path / "notes/.zarray").write_text(json.dumps(metadata))
    dataset = hr.read_zarr(path)
    assert dataset.schema["notes"] == hr.Feature(object)
    assert dataset.select_columns("y")[3] == {"y": 3}
    with pytest.raises(ValueError, match=r"'notes' of read_zarr.* is pickled.*select_columns"):
        list(dataset.batch(4).to_numpy(on_error="replace"))
    with pytest.raises(ValueError, match=r"'notes' of read_zarr.* is pickled"):
        hr.read_zarr(path, "notes")
    assert "select_columns(['y'])" in command("inspect", path)
    assert "Read 40 records: none" in command("verify", path)
    assert hr.read_zarr(path, "y")[3]["y"] == hr.read(path / "y")[3]["item"] == 3


def test_report_times_the_reading_of_stored_arrays(tmp_path):
    stored = hr.read_hdf5(write_hdf5(tmp_path, {"x": X}))
    assert [_kind_of(dataset._node) for dataset in (stored, hr.from_arrays({"x": X}))] == ["read", "native"]
