"""MDS and LitData, on folders from their own writers."""

import gzip
import json
import shutil
import struct

import chunked_samples as samples
import numpy as np
import pytest
import xxhash
from chunked_samples import COUNT, FIXTURES, TYPED_COUNT
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from support import applied, ids, plain, samples_of
from typer.testing import CliRunner

import headrace as hr
import headrace.transforms as T
from headrace._cli.app import app
from headrace._core.blobs import Blobs
from headrace._core.errors import RowError
from headrace._core.memory import HEAP
from headrace._sources.chunked import litdata_values, mds

MDS_ROWS = ["mds/rows", "mds/merged", *(f"mds/{name.partition(':')[0]}" for name in samples.MDS_COMPRESSIONS)]
LITDATA_ROWS = ["litdata/rows", *(f"litdata/{level}" for level in samples.LITDATA_LEVELS)]
SHUFFLED = np.random.default_rng(0).permutation(COUNT)


def read(folder, **options):
    reader = hr.read_mds if folder.parent.name == "mds" else hr.read_litdata
    return reader(folder, **options)


def copied(name, tmp_path):
    return shutil.copytree(FIXTURES / name, tmp_path / name)


def shards_in(folder):
    return sorted(path for path in folder.iterdir() if path.name != "index.json")


def edit_index(folder, edit):
    index = json.loads((folder / "index.json").read_text())
    edit(index)
    (folder / "index.json").write_text(json.dumps(index))


def command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def without(dataset, column):
    return dataset.select_columns([name for name in dataset.schema if name != column])


@pytest.mark.parametrize("name", MDS_ROWS + LITDATA_ROWS)
def test_rows_are_those_that_were_written(name):
    batches = read(FIXTURES / name).subset(SHUFFLED).batch(8)
    assert samples_of(batches) == [plain(samples.row(n) | {"id": np.int64(n)}) for n in SHUFFLED]


@pytest.mark.parametrize("number", range(TYPED_COUNT))
def test_each_encoding_of_mds(number):
    sample = without(hr.read_mds(FIXTURES / "mds/types"), "pkl").batch(1)[number]
    for name, (encoding, written) in samples.mds_values(number).items():
        if encoding == "pkl":
            continue
        (value,) = sample[name]
        if name in ("pil 1", "pil L", "pil I;16"):
            dtype = "uint16" if name == "pil I;16" else "uint8"
            expected = np.asarray(written.convert("L") if name == "pil 1" else written)
            assert np.array_equal(applied(value, T.DecodeImage("GRAY", dtype=dtype)).squeeze(), expected), name
        elif encoding in ("pil", "png"):
            assert np.array_equal(applied(value, T.DecodeImage("RGBA")), np.asarray(written.convert("RGBA"))), name
        elif encoding.startswith("list"):
            assert plain([applied(file, T.DecodeImage()) for file in value]) == plain(list(map(np.asarray, written)))
        elif encoding.startswith("ndarray"):
            assert plain(value) == plain(written)
        else:
            assert value == written, name
    dtypes = {name: sample[name].dtype.name for name in samples.SCALARS}
    assert dtypes == {name: "int64" if "int" in name and name != "uint64" else name for name in samples.SCALARS}


def test_each_serializer_of_litdata():
    dataset = without(hr.read_litdata(FIXTURES / "litdata/types"), "pickle")
    for number in range(TYPED_COUNT):
        sample = dataset[number]
        assert np.array_equal(applied(sample.pop("pil"), T.DecodeImage()), samples.pixels(number))
        nested = samples.nested(number)
        assert plain(sample) == plain(
            {
                "int": np.int64(-number),
                "float": np.float64(number / 3),
                "bool": np.bool_(number == 1),
                "str": "日本語" * number,
                "text": f"thé {number}",
                "bytes": b"\0\xff" * number,
                "jpeg": samples.jpeg(number),
                "image": samples.jpeg(number),
                "audio": b"RIFF%d" % number,
                "video": b"film%d" % number,
                "jpegs": [samples.jpeg(number)],
                "numpy": np.full((number + 1, 2), number, np.float16),
                "vector": np.full(4, number, np.float32),
                "tensor": np.full((2, 3), -number, np.int16),
                "scalar tensor": np.int64(number),
                "tensor vector": np.arange(number),
                "numbers": np.arange(number),
                "json": [nested],
                "meta/words": nested["words"],
                "meta/flags": np.array(nested["flags"]),
                "meta/scores": np.array(nested["scores"]),
                "meta/rows": nested["rows"],
                "meta/mixed": nested["mixed"],
            }
        )
    batch = dataset.select_columns("vector", "tensor vector").batch(1)[2]
    assert batch["vector"].shape == (1, 4)
    assert isinstance(batch["tensor vector"], hr.Ragged)


def test_samples_that_are_not_dicts():
    pairs = hr.read_litdata(FIXTURES / "litdata/tuples").batch(COUNT)[0]
    assert pairs["1"].tolist() == pairs["0"][:, 1, 2].tolist() == list(range(COUNT))
    assert hr.read_litdata(FIXTURES / "litdata/values")[3] == {"value": "thé 3"}


@pytest.mark.parametrize("fits_memory", [True, False])
@pytest.mark.parametrize("name", ["table", "zstd-table"])
def test_chunks_that_are_arrow_tables(name, fits_memory, cache, monkeypatch):
    """In the first chunk of `table`, each score is null and each list of steps is empty."""
    if not fits_memory:
        monkeypatch.setattr("headrace._sources.parquet.grouped._SHARE_OF_FREE_MEMORY", 0)
    batch = hr.read_litdata(FIXTURES / "litdata" / name).subset(SHUFFLED).batch(COUNT)[0]
    rows = [samples.table_row(number) for number in SHUFFLED.tolist()]
    for column in ("id", "even", "steps"):
        assert batch[column].tolist() == [row[column] for row in rows]
    for column in ("text", "data", "people"):
        assert batch[column] == [row[column] for row in rows]
    assert batch["meta/tags"] == [row["meta"]["tags"] for row in rows]
    np.testing.assert_array_equal(batch["score"], np.array([row["score"] for row in rows], float))


def test_tokens_as_documents_and_as_blocks():
    folder = FIXTURES / "litdata/tokens"
    documents = [samples.document(number).tolist() for number in range(COUNT)]
    batch = hr.read_litdata(folder).batch(COUNT)[0]["tokens"]
    assert (batch.tolist(), batch.values.dtype) == (documents, np.int64)

    blocks = []
    for chunk in json.loads((folder / "index.json").read_text())["chunks"]:
        tokens = np.concatenate([documents.pop(0) for _ in range(chunk["chunk_size"])])
        blocks += tokens[: len(tokens) // 7 * 7].reshape(-1, 7).tolist()
    assert hr.read_litdata(folder, block_size=7).batch(COUNT)[0]["tokens"].tolist() == blocks
    with pytest.raises(ValueError, match="block_size is for data that was written with TokensLoader"):
        hr.read_litdata(FIXTURES / "litdata/rows", block_size=7)


@pytest.mark.parametrize("name", ["mds/zstd", "litdata/rows"])
def test_a_damaged_index_is_named_also_where_the_format_is_not_given(name, tmp_path):
    folder = copied(name, tmp_path)
    (folder / "index.json").write_text('{"cut')
    with pytest.raises(ValueError, match=r"index\.json is not valid JSON"):
        hr.read(folder)


def test_verify_finds_a_changed_number_by_the_hash_of_its_shard(tmp_path):
    folder = copied("mds/rows", tmp_path)
    assert command("verify", folder).exit_code == 0
    shard = shards_in(folder)[1]
    content = shard.read_bytes()
    shard.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
    result = command("verify", folder)
    assert result.exit_code == 1
    assert f"{shard}: the shard does not have the sha1" in result.output
    assert "1 damaged" in result.output


def test_a_compressed_shard_is_checked_against_its_hash_as_it_is_inflated(tmp_path):
    folder = copied("mds/gz", tmp_path)
    shards = shards_in(folder)
    contents = [gzip.decompress(shard.read_bytes()) for shard in shards]

    def add_hashes(index):
        for entry, content in zip(index["shards"], contents, strict=True):
            entry["raw_data"]["hashes"] = {"xxh64": xxhash.xxh64(content).hexdigest()}

    edit_index(folder, add_hashes)
    shards[1].write_bytes(gzip.compress(contents[1][:-1] + bytes([contents[1][-1] ^ 1])))
    dataset = hr.read_mds(folder)
    assert dataset[0]["id"] == 0
    with pytest.raises(hr.RecordError, match=r"shard\.00001.* does not have the xxh64"):
        dataset[COUNT - 1]


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("mds/rows", {"format": "csv"}, "in the format 'csv'"),
        ("mds/rows", {"version": 3}, "of version 3"),
        ("mds/rows", {"compression": "lz4"}, "the compression 'lz4'"),
        ("mds/rows", {"samples": 10**12}, "too short for the 1,000,000,000,000 records"),
        ("mds/rows", {"samples": 2}, "record 0: its shard holds 10 records, but index.json says 2"),
        ("mds/rows", {"samples": -1}, "index.json is damaged"),
        ("mds/rows", {"column_names": list("abcd")}, "join them with hr.concat"),
        ("mds/rows", {"raw_data": {"basename": "../a", "bytes": 8}}, "not inside its folder"),
        ("mds/gz", {"raw_data": {"basename": "a", "bytes": 500}}, "inflates to more than its 500 bytes"),
        ("mds/br", {"raw_data": {"basename": "a", "bytes": 5000}}, "of its 5,000 bytes"),
        ("mds/gz", {"raw_data": {"basename": "a", "bytes": 2**40}}, "only 4 GiB"),
        ("litdata/rows", {"encryption": {"algorithm": "fernet"}}, "encryption"),
        ("litdata/rows", {"item_loader": "ParquetLoader"}, "Use read_parquet"),
        ("litdata/rows", {"item_loader": "TemporalArrayLoader"}, "'TemporalArrayLoader' is not supported"),
        ("litdata/rows", {"data_format": ["int", "str", "mine", "bytes"]}, "'x' of .* the serializer 'mine'"),
        ("litdata/rows", {"data_format": ["int", "int", "numpy", "bytes"]}, "column 'text': it has 6 bytes"),
    ],
)
def test_what_cannot_be_read_is_named(name, change, message, tmp_path):
    folder = copied(name, tmp_path)
    edit_index(folder, lambda index: (index.get("config") or index["shards"][0]).update(change))
    with pytest.raises(ValueError, match=message):
        read(folder)[0]


@pytest.mark.parametrize("name", ["mds/rows", "litdata/rows", "litdata/sample"])
def test_a_cut_shard_spoils_only_its_last_record(name, tmp_path):
    folder = copied(name, tmp_path)
    shard = shards_in(folder)[-1]
    shard.write_bytes(shard.read_bytes()[:-1])
    dataset = read(folder)
    assert ids(dataset.take(COUNT - 1)) == list(range(COUNT - 1))
    with pytest.raises(hr.RecordError, match=rf"{shard.name}, record \d+ at offset \d+: .*truncated"):
        dataset[-1]
    result = command("verify", folder)
    assert (result.exit_code, result.output.count(f"{shard.name}, record")) == (1, 1)


@pytest.mark.parametrize("name", [*MDS_ROWS[2:], "litdata/chunk", "litdata/batch", "litdata/table"])
def test_a_cut_compressed_shard_is_named(name, tmp_path):
    folder = copied(name, tmp_path)
    shard = shards_in(folder)[-1]
    shard.write_bytes(shard.read_bytes()[:-5])
    with pytest.raises(ValueError, match=shard.name):
        read(folder)[-1]


def test_folders(tmp_path):
    for split, name in (("train", "mds/rows"), ("val", "mds/merged/0")):
        shutil.copytree(FIXTURES / name, tmp_path / split)
    assert len(hr.read_mds(tmp_path, split="val")) == 10
    assert len(hr.read_mds(tmp_path / "train/index.json")) == COUNT
    assert "read_mds(" in command("inspect", tmp_path).output
    with pytest.raises(FileNotFoundError, match=r"\['train', 'val'\] have one"):
        hr.read_mds(tmp_path)
    with pytest.raises(ValueError, match="use read_mds"):
        hr.read_litdata(tmp_path / "train")
    (tmp_path / "train/shard.00001.mds").unlink()
    with pytest.raises(FileNotFoundError, match=r"shard\.00001\.mds is missing"):
        hr.read_mds(tmp_path / "train")


@pytest.mark.parametrize("name", ["mds/zstd", "litdata/batch"])
def test_convert(name, tmp_path):
    assert command("convert", FIXTURES / name, tmp_path / "out").exit_code == 0
    converted = sorted(hr.read_tfrecord(tmp_path / "out"), key=lambda sample: sample["id"])
    assert plain(converted) == plain(list(read(FIXTURES / name)))


@settings(max_examples=25)
@given(st.lists(arrays(st.sampled_from(["int16", "float32"]), array_shapes(max_side=2)), min_size=1, max_size=3))
def test_arrays_keep_their_own_shapes_and_dtypes_even_if_their_sizes_agree(values):
    codes = {"int16": 1, "float32": 9}
    stored = [struct.pack(f"<{2 + a.ndim}I", codes[a.dtype.name], a.ndim, *a.shape) + a.tobytes() for a in values]
    column = litdata_values.field_of("numpy", None).decode(Blobs.of(stored), HEAP)
    assert plain(list(column)) == plain(values)


@settings(max_examples=60)
@given(st.lists(st.binary(max_size=24) | st.lists(st.integers(0, 9), max_size=24).map(bytes), min_size=1, max_size=2))
def test_any_bytes_give_a_value_or_an_error_that_names_the_row(values):
    arrays = map(mds._field, ("ndarray", "ndarray:int16"))
    for field in (*mds._FIELDS.values(), *arrays, *litdata_values._FIELDS.values()):
        if field.decode:
            try:
                outcome = len(field.decode(Blobs.of(values), HEAP)) - 1
            except RowError as error:
                outcome = error.row
            assert outcome in range(len(values))
