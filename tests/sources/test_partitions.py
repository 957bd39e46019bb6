"""Hive's partition columns, in Parquet and JSON Lines."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import write_files

import headrace as hr

ROWS = [
    {"id": 0, "label": -5, "place": "São Paulo/a=b", "zip": "007"},
    {"id": 1, "label": 8, "place": None, "zip": "12"},
    {"id": 2, "label": 8, "place": "x", "zip": "12"},
]


def by_id(dataset):
    return sorted(dataset, key=lambda sample: sample["id"])


def test_what_pyarrow_writes(tmp_path):
    table = tmp_path / "run=3" / "table"
    pq.write_to_dataset(pa.Table.from_pylist(ROWS), table, partition_cols=["label", "place", "zip"])
    dataset = hr.read_parquet(table / "**" / "*.parquet")
    assert by_id(dataset) == ROWS
    assert dataset.batch(3)[0]["label"].dtype == "int64"
    assert by_id(hr.read_parquet(table / "label=-5" / "**" / "*.parquet")) == ROWS[:1]


def test_a_stored_column_counts_and_states_do_not_depend_on_folders(tmp_path):
    for folder in ("plain", "id=7/label=1"):
        (tmp_path / folder).mkdir(parents=True)
        pq.write_table(pa.table({"id": [0, 1]}), tmp_path / folder / "a.parquet")
    loader = hr.read_parquet(tmp_path / "id=7/label=1/a.parquet").to_numpy()
    loader.load_state_dict(hr.read_parquet(tmp_path / "plain").to_numpy().state_dict())
    assert list(loader) == [{"id": 0, "label": 1}, {"id": 1, "label": 1}]


@pytest.mark.parametrize("stream", [False, True])
def test_json_lines(tmp_path, stream):
    write_files(tmp_path, {"label=5/a.jsonl": b'{"id": 0}\n{"id": 1}\n', "label=300/a.jsonl": b'{"id": 2}\n'})

    def labels(feature=None):
        features = feature and {"id": hr.Feature("int64"), "label": feature}
        dataset = hr.read_jsonl(tmp_path / "*" / "*.jsonl", features=features, stream=stream)
        return [sample["label"] for sample in by_id(dataset)]

    assert labels() == [5, 5, 300]
    assert labels(hr.Feature(str)) == ["5", "5", "300"]
    with pytest.raises(hr.RecordError, match=r"label=300/a\.jsonl, line 1, column 'label'.*holds 300"):
        labels(hr.Feature("uint8"))


def test_a_cache_tells_partitions_of_the_same_lines_apart(tmp_path):
    for label in (1, 2):
        write_files(tmp_path, {f"label={label}/a.jsonl": b'{"id": 0}\n'})
        cached = hr.read_jsonl(tmp_path / f"label={label}" / "a.jsonl").cache(tmp_path / "samples")
        assert list(cached.to_numpy("label")) == [label]
