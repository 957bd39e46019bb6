"""Arrow and CSV in a bucket."""

import json

import numpy as np
import pyarrow as pa
import pytest

import headrace as hr

ROWS = 4000


@pytest.mark.parametrize("compression", [None, "lz4"])
def test_a_shuffled_epoch_of_many_small_batches_takes_few_requests(server, compression):
    folder = server.bucket / "saved"
    folder.mkdir()
    table = pa.table({"id": np.arange(ROWS), "text": [f"row {id}" * 9 for id in range(ROWS)]})
    options = pa.ipc.IpcWriteOptions(compression=compression)
    with pa.ipc.new_stream(str(folder / "data.arrow"), table.schema, options=options) as writer:
        writer.write_table(table, max_chunksize=100)
    (folder / "state.json").write_text(json.dumps({"_data_files": [{"filename": "data.arrow"}]}))

    dataset = hr.read_arrow("s3://bucket/saved", storage_options=server.s3_options)
    batches = list(dataset.shuffle().batch(500).to_numpy(("id", "text")))
    rows = sorted((int(id), text) for ids, texts in batches for id, text in zip(ids, texts, strict=True))
    assert rows == list(enumerate(table["text"].to_pylist()))
    assert len(server.served) < 15
    assert server.bytes_sent < 1.1 * (folder / "data.arrow").stat().st_size


def test_csv_with_the_classes_of_its_training_split(server):
    (server.bucket / "train.csv").write_text("id,kind\n0,cat\n1,dog\n")
    (server.bucket / "val.csv").write_text("id,kind\n2,dog\n")
    dataset = hr.read_csv("s3://bucket", label="kind", split="val", storage_options=server.s3_options)
    assert dataset.classes == ["cat", "dog"]
    assert dataset[0]["label"] == 1
