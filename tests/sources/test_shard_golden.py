"""Released states of shard formats, `shard` and streams. A change here breaks users' checkpoints."""

import base64
import json

import numpy as np
import pytest
from support import ROOT, example, ids, numbers, write_beton, write_records, write_tar

import headrace as hr

GOLDEN = ROOT / "tests" / "golden" / "shard_states_v1.json"
SHARDS = range(3), range(3, 10), range(10, 11), range(11, 15), range(15, 24)


def tars(folder, **options):
    paths = [
        write_tar(folder / f"{number}.tar", {f"a/{id}.cls": b"%d" % id for id in shard})
        for number, shard in enumerate(SHARDS)
    ]
    return hr.read_tar(paths, **options)


def records(folder):
    return [
        write_records(folder / f"toy-train.tfrecord-{number:05}-of-00005", [example(id=id) for id in shard])
        for number, shard in enumerate(SHARDS)
    ]


def prepared(folder, split):
    records(folder)
    splits = [{"name": "train", "shardLengths": [str(len(shard)) for shard in SHARDS]}]
    (folder / "dataset_info.json").write_text(json.dumps({"name": "toy", "version": "1.0.0", "splits": splits}))
    return hr.read_tfds(folder, split)


def table(folder):
    """The file is stored, as its size is in the fingerprint and depends on the version of pyarrow."""
    (folder / "table").write_bytes(base64.b64decode(json.loads(GOLDEN.read_text())["parquet file"]))
    return hr.read_parquet(folder / "table")


def beton(folder):
    images = [np.zeros((2, 1 + id % 3, 3), np.uint8) if id % 2 else b"\xff\xd8" * (1 + id) for id in range(24)]
    path = write_beton(folder / "beton", images, range(24), np.ones((24, 2), np.float32), [{}] * 24)
    return hr.read_beton(path).select_columns("label").rename_columns(label="id")


def generated():
    return ({"id": id} for id in range(24))


CHAINS = {
    "tar": lambda folder: tars(folder).rename_columns(cls="id").shuffle(),
    "parquet": lambda folder: table(folder).shuffle(window=8),
    "tfds": lambda folder: prepared(folder, "train").shuffle(),
    "tfds slices": lambda folder: prepared(folder, "train[25%:]+train[:1shard]").shuffle(),
    "beton": lambda folder: beton(folder).shuffle(),
    "shuffle, then shard": lambda _: numbers(50).shuffle(window=8, seed=2).shard(2, 3),
    "shard, then shuffle": lambda _: numbers(50).shard(2, 3).shuffle(),
    "streamed tfrecord": lambda folder: hr.read_tfrecord(records(folder), stream=True).skip(3).repeat(2).take(30),
    "shuffled tfrecord stream": lambda folder: (
        hr.read_tfrecord(records(folder), stream=True).shuffle(window=5).repeat(2)
    ),
    "shuffled tar stream": lambda folder: tars(folder, stream=True).shuffle(window=5, seed=1).rename_columns(cls="id"),
    "iterable": lambda _: hr.from_iterable(generated).skip(1),
}


@pytest.mark.parametrize("name", CHAINS)
def test_states_of_version_1_resume(tmp_path, name):
    case, loader = json.loads(GOLDEN.read_text())[name], CHAINS[name](tmp_path).batch(2).to_numpy()
    loader.load_state_dict(case["state"])
    assert ids(loader) == case["rest"]
