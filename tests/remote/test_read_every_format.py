"""`hr.read` tells every registered format, and gives the same records from a disk and from a bucket."""

import shutil
import threading

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet
import pytest
import zarr
from annotated_files import coco_document, write_coco, yolo_files
from array_record_files import write_array_records
from chunked_samples import FIXTURES
from conformance_cases import Data
from deeplake_files import unpack_deeplake
from support import encoded, picture, plain, write_files, write_idx, write_tar

import headrace as hr
from headrace._api.formats.detection import detect
from headrace._api.formats.registry import FORMATS

IDS = np.arange(5, dtype=np.uint8)
TABLE = pa.table({"id": IDS})


def write_hdf5(folder):
    with h5py.File(folder / "a.h5", "w") as file:
        file["id"] = IDS


def written_for_conformance(name):
    return lambda folder: getattr(Data(folder, folder.parent / "samples"), name)


WRITERS = {
    "array_record": lambda folder: write_array_records(folder / "records"),
    "arrow": lambda folder: pyarrow.feather.write_feather(TABLE, folder / "a.arrow"),
    "beton": written_for_conformance("beton"),
    "coco": lambda folder: write_coco(folder, coco_document(4)),
    "csv": lambda folder: (folder / "a.csv").write_text("id,kind\n0,cat\n1,dog\n"),
    "deeplake": lambda folder: shutil.copytree(unpack_deeplake(3, folder.parent / "lakes", "rows"), folder / "lake"),
    "folder": lambda folder: write_files(folder, {"no/1.wav": b"1", "yes/2.wav": b"2"}),
    "hdf5": write_hdf5,
    "idx": lambda folder: write_idx(folder / "labels-idx1-ubyte", IDS),
    "images": lambda folder: write_files(folder, {"cat/1.jpg": encoded(picture(8, 8))}),
    "jsonl": lambda folder: (folder / "a.jsonl").write_text('{"id": 1}\n'),
    "litdata": lambda folder: shutil.copytree(FIXTURES / "litdata/rows", folder / "rows"),
    "mds": lambda folder: shutil.copytree(FIXTURES / "mds/rows", folder / "rows"),
    "meta_dataset": written_for_conformance("meta"),
    "parquet": lambda folder: pyarrow.parquet.write_table(TABLE, folder / "a.parquet"),
    "tar": lambda folder: write_tar(folder / "a.tar", {"0.cls": b"3"}),
    "tfds": written_for_conformance("prepared"),
    "tfrecord": lambda folder: hr.from_arrays({"id": IDS}).write_tfrecord(folder),
    "tokens": lambda folder: np.save(folder / "a.npy", np.arange(9, dtype=np.uint16)),
    "yolo": lambda folder: write_files(folder, yolo_files(4)),
    "zarr": lambda folder: zarr.save_group(folder / "a.zarr", id=IDS),
}


@pytest.mark.parametrize("name", [format.name for format in FORMATS])
def test_from_a_disk_and_from_a_bucket(server, name):
    path = server.bucket / "data"
    path.mkdir()
    WRITERS[name](path)
    top = list(path.iterdir())
    if len(top) == 1 and top[0].is_dir() and name != "images":
        path = top[0]
    url = f"s3://bucket/{path.relative_to(server.bucket)}"
    found = detect([str(path)], None)
    assert found.format.name == detect([url], server.s3_options).format.name == name

    options = {"split": next(iter(found.splits), None), **({"length": 4} if name == "tokens" else {})}
    local = hr.read(path, **options)
    remote = hr.read(url, storage_options=server.s3_options, **options)
    columns = [column for column in local.schema if column != "path"]
    assert len(local) == len(remote) > 0
    assert plain(remote.select_columns(columns)[0]) == plain(local.select_columns(columns)[0])


def test_the_files_that_mark_formats_are_asked_for_together(server):
    zarr.save_group(server.bucket / "a.zarr", id=IDS)
    marks = {name for format in FORMATS for name in format.marks}
    all_are_asked_for = threading.Barrier(len(marks), timeout=10)

    def wait_for_the_others(method, path):
        name = path.partition("a.zarr/")[2]
        if name in marks:
            marks.remove(name)
            all_are_asked_for.wait()

    server.fault = wait_for_the_others
    assert detect(["s3://bucket/a.zarr"], server.s3_options).format.name == "zarr"
    assert not all_are_asked_for.broken
