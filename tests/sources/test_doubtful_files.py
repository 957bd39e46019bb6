"""Files that could be misread without a sign are refused, and their harmless look-alikes are read."""

import json
import struct
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import example, write_records, write_tar

import headrace as hr

both_ways = pytest.mark.parametrize("stream", [False, True], ids=["indexed", "stream"])


def two_tables(folder, *names):
    paths = [folder / f"{name}.parquet" for name in names]
    for path, columns in zip(paths, [{"id": [1], "x": ["a"]}, {"id": [2], "y": ["b"]}], strict=True):
        path.parent.mkdir(exist_ok=True)
        pq.write_table(pa.table(columns), path)
    return paths


@pytest.mark.parametrize("names", [("users", "movies"), ("users/0", "movies/0"), ("2020_users", "2020_movies")])
def test_different_tables_are_merged_only_from_a_list(tmp_path, names):
    paths = two_tables(tmp_path, *names)
    with pytest.raises(ValueError, match=r"different tables.*'y'.*'x'.*list of the files"):
        hr.read_parquet(tmp_path)
    assert list(hr.read_parquet(paths)) == [{"id": 1, "x": "a", "y": None}, {"id": 2, "x": None, "y": "b"}]


@pytest.mark.parametrize(
    "names", [("part-9", "part-10"), ("day=mon/0", "day=tue/0"), ("0a1b2c3d4e5f6a7b-0", "fe10dc32ba54ab76-0")]
)
def test_the_columns_of_one_series_may_change(tmp_path, names):
    two_tables(tmp_path, *names)
    assert {(sample["x"], sample["y"]) for sample in hr.read_parquet(tmp_path)} == {("a", None), (None, "b")}


@both_ways
def test_long_clips_are_judged_whole(tmp_path, stream):
    frames = [(f"vid{clip}.{frame:04}.jpg", b"") for clip in range(2) for frame in range(800)]
    clips = hr.read_tar(write_tar(tmp_path / "a.tar", frames), stream=stream)
    assert [len(clip) for clip in clips] == [801, 801]


@pytest.mark.parametrize("mode", ["w", "w:gz"])
def test_a_stream_raises_before_its_first_half_sample(tmp_path, mode):
    members = [(f"{key}.{field}", b"1") for field in ("txt", "cls") for key in range(50)]
    with pytest.raises(hr.RecordError, match="'0' lie apart"):
        next(iter(hr.read_tar(write_tar(tmp_path / "a.tar", members, mode), stream=True)))


def tokens_in(path, **options):
    windows = list(hr.read_tokens(path, 1, **options))
    return [int(windows[0]["input"][0]), *(int(window["target"][0]) for window in windows)]


def test_tokens_of_one_byte_need_their_dtype(tmp_path):
    characters = np.unique(np.frombuffer(Path(__file__).read_bytes()[:1000], np.uint8), return_inverse=True)[1]
    characters.astype(np.uint8).tofile(path := tmp_path / "a.bin")
    with pytest.raises(ValueError, match=r"one byte.*'uint8'"):
        hr.read_tokens(path, 8)
    assert hr.read_tokens(path, 999, dtype="uint8")[0]["input"].tolist() == characters[:-1].tolist()


@pytest.mark.parametrize("vocabulary", [4, 65, 256, 1000, 32_000, 65_536])
def test_tokens_of_two_bytes_need_none(tmp_path, vocabulary):
    rng = np.random.default_rng(0)
    uniform, skewed = rng.integers(vocabulary, size=2048), rng.zipf(1.1, 2048) % vocabulary
    for tokens in (uniform, uniform[:300], skewed, np.where(np.arange(2048) % 64 < 16, skewed, 0)):
        tokens.astype("<u2").tofile(tmp_path / "a.bin")
        assert hr.read_tokens(tmp_path / "a.bin", 8)[0]["input"].tolist() == tokens[:8].tolist()


@pytest.mark.parametrize(("padding", "kept"), [(0, 0), (3, 3), (16, 1), (5000, 1)])
def test_the_padding_of_litgpts_last_chunk_is_left_out(tmp_path, padding, kept):
    full, last = [5, 6, *[7] * 20], [8, 9]
    for number, tokens in enumerate([full, last + [1] * padding], 9):
        header = b"LITPKDS" + struct.pack("<QBQ", 1, 8, len(tokens))
        (tmp_path / f"books_{number:010}.bin").write_bytes(header + np.array(tokens, "<u2").tobytes())
    assert tokens_in(tmp_path) == full + last[1:] + [1] * kept


@pytest.fixture(params=["jsonl", "tfrecord"])
def read(request, tmp_path):
    """Reads two records, of which the second has only the first key."""

    def read(keys, features, stream):
        records = [dict.fromkeys(keys, 1), {keys[0]: 1}]
        if request.param == "jsonl":
            (tmp_path / "a.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
            return list(hr.read_jsonl(tmp_path, features=features, stream=stream))
        write_records(tmp_path / "a.tfrecord", [example(**{key: [1] for key in record}) for record in records[::-1]])
        return list(hr.read_tfrecord(tmp_path, features=features, stream=stream))[::-1]

    return read


OPTIONAL = hr.Feature("int64", default=0)


@both_ways
@pytest.mark.parametrize(
    ("name", "feature"),
    [*((name, OPTIONAL) for name in ("scroe", "Score", "scor", "scpre")), ("scores", hr.Feature("int64", (None,)))],
)
def test_a_misspelt_feature_is_refused(read, stream, name, feature):
    with pytest.raises(ValueError, match=f"names '{name}'.*Did you mean 'score'"):
        read(["score"], {name: feature}, stream)


@both_ways
def test_a_feature_with_a_similar_name_may_be_absent(read, stream):
    keys = ["label", "labels", "height", "box/xmin", "class1", "id", "score"]
    names = ["labels", "weight", "box/ymin", "class2", "uid", "scores", "score"]
    samples = read(keys, dict.fromkeys(names, OPTIONAL), stream)
    assert [[sample[name] for name in names] for sample in samples] == [[1, 0, 0, 0, 0, 0, 1], [0] * 7]
