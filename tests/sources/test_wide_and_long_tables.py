"""Work on tables grows no faster than their columns and row groups, and their memory is counted as it is decoded."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
from support import plain, samples_of

import headrace as hr
from headrace._sources.parquet import chunks, grouped, held
from headrace._writing import examples, wire


def counted(monkeypatch, owner, name):
    calls, function = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments: calls.append(arguments) or function(*arguments))
    return calls


def test_a_wide_file_is_not_opened_again_for_each_column(tmp_path, monkeypatch):
    pyarrow.parquet.write_table(pa.table({f"c{n}": [n, -n] for n in range(50)}), tmp_path / "a", row_group_size=1)
    opened = counted(monkeypatch, chunks.Readers, "open")
    assert plain(hr.read_parquet(tmp_path / "a").batch(2)[0]) == plain({f"c{n}": np.array([n, -n]) for n in range(50)})
    assert len(opened) == 2


@pytest.mark.parametrize("rows", [range(200), range(31, 150), [*range(20), *range(170, 200)]])
def test_joined_row_groups_give_the_right_rows_from_one_array(tmp_path, monkeypatch, rows):
    for part, numbers in enumerate((range(90), range(90, 200))):
        columns = {"id": numbers, "text": [f"n{n}" for n in numbers], "list": [[n] * (n % 3) for n in numbers]}
        if part:
            columns["late"] = [str(n) for n in numbers]
        (tmp_path / f"part={part}").mkdir()
        pyarrow.parquet.write_table(pa.table(columns), tmp_path / f"part={part}" / "a.parquet", row_group_size=7)
    loader = hr.read_parquet(tmp_path).subset(list(rows)).shuffle().batch(8).to_numpy(threads=2)
    for _ in range(2):
        joins = counted(monkeypatch, held, "_joined")
        found = []
        for batch in loader:
            listed = (batch["id"].tolist(), batch["text"], batch["list"].tolist(), batch["late"], batch["part"])
            found += zip(*listed, strict=True)
        assert sorted(found) == [(n, f"n{n}", [n] * (n % 3), str(n) if n >= 90 else None, n >= 90) for n in rows]
    assert len(joins) <= 5  # At most once more for each column.


@pytest.mark.parametrize("has_statistics", [True, False])
def test_repeated_text_counts_at_its_decoded_size(tmp_path, cache, monkeypatch, has_statistics):
    monkeypatch.setattr(grouped, "memory_state", lambda: (2**23, 2**23))
    prompts = [f"{n % 10}" * 2000 for n in range(3000)]
    table = pa.table({"prompt": prompts})
    pyarrow.parquet.write_table(table, tmp_path / "a", row_group_size=100, write_statistics=has_statistics)
    before, dataset = pa.total_allocated_bytes(), hr.read_parquet(tmp_path / "a")
    assert [text for batch in dataset.batch(50).to_numpy("prompt") for text in batch] == prompts
    assert pa.total_allocated_bytes() - before < 2**20


def test_a_shuffle_of_repeated_text_that_fits_nowhere_is_refused_before_it_starts(tmp_path, cache, monkeypatch):
    monkeypatch.setattr(grouped, "memory_state", lambda: (2**23, 2**23))
    monkeypatch.setenv("HEADRACE_CACHE_LIMIT", "2MB")
    pyarrow.parquet.write_table(pa.table({"prompt": ["x" * 2000] * 3000}), tmp_path / "a", row_group_size=100)
    with pytest.raises(ValueError, match="row groups are read whole"):
        list(hr.read_parquet(tmp_path / "a").shuffle())


def test_alike_columns_are_encoded_together_into_the_same_bytes(tmp_path, monkeypatch):
    columns = {}
    for n in range(8):
        columns |= {f"int{n}": np.arange(5) << 7 * n, f"pair{n}": np.full((5, 2), n, "f4"), f"text{n}": ["é" * n] * 5}
        columns |= {f"bytes{n}": [b"x" * n] * 5, f"ragged{n}": hr.Ragged(np.arange(7) + n, [0, 0, 1, 3, 4, 7])}
    dataset, calls = hr.from_arrays(columns), counted(monkeypatch, wire, "records")
    dataset.write_tfrecord(tmp_path / "together")
    assert [len(group.names) for group in calls[0][1]] == [8] * 5
    monkeypatch.setattr(examples, "_FEWEST_GROUPED_COLUMNS", 9)
    dataset.write_tfrecord(tmp_path / "apart")
    for path in (tmp_path / "together").glob("[dh]*"):
        assert path.read_bytes() == (tmp_path / "apart" / path.name).read_bytes()
    assert samples_of(hr.read_tfrecord(tmp_path / "together").batch(5)) == samples_of(dataset.batch(5))


def test_a_bad_value_among_alike_columns_is_blamed_on_its_own_row_and_column(tmp_path):
    def spoil(sample):
        return {**sample, "c5": None} if sample["id"] == 70 else sample

    table = hr.from_arrays({"id": np.arange(99), **{f"c{n}": ["text"] * 99 for n in range(9)}})
    with pytest.raises(hr.RecordError) as raised:
        table.map(spoil, features=table.schema).write_tfrecord(tmp_path)
    assert (raised.value.record, raised.value.column) == (70, "c5")
