"""What processes and Ray must both do. The module that imports these tests gives the fixture `executor`."""

import os
import random
import signal
from itertools import islice

import numpy as np
import pytest

import headrace as hr
import headrace.transforms as T

TABLE = hr.from_arrays(
    {
        "id": np.arange(40),
        "label": np.arange(40) % 4,
        "x": np.random.default_rng(0).integers(0, 256, (40, 32, 32, 3), np.uint8),
        "tokens": [[1] * (1 + id % 5) for id in range(40)],
        "name": [f"n{id}" for id in range(40)],
    }
)


def comparable(batches):
    def plain(value):
        return (
            (str(value.dtype), value.tolist())
            if hasattr(value, "dtype")
            else list(map(plain, value))
            if isinstance(value, hr.Ragged)
            else value
        )

    return [{name: plain(value) for name, value in batch.items()} for batch in batches]


def ids_in(batches):
    return [int(id) for batch in batches for id in batch["id"]]


def test_batches_and_state_are_those_of_threads(executor, tmp_path):
    TABLE.write_tfrecord(tmp_path / "shards")
    offset = np.arange(500.0)
    dataset = hr.read_tfrecord(tmp_path / "shards").cache(tmp_path / "cache").shuffle().transform("x", T.RandomCrop(20))
    dataset = dataset.map(lambda sample, rng: {**sample, "noise": offset + rng.random()}).batch(6)
    dataset = dataset.map_batches(lambda batch: {**batch, "pid": np.array(os.getpid())})
    options = {"seed": 3, "rank": 1, "world_size": 2, "remainder": "mask"}
    with dataset.to_numpy(executor=executor, **options) as ours:
        theirs = dataset.to_numpy(**options)
        kept, expected = ([*islice(loader, 2), *loader] for loader in (ours, theirs))
        assert ours.state_dict() == theirs.state_dict()
        ours.seek(1)
        for batch in ours:
            batch["x"][...] = 0
        assert "map(<lambda>)" in [stage.name for stage in ours.report().stages]
    assert {int(batch.pop("pid")) for batch in kept}.isdisjoint(int(batch.pop("pid")) for batch in expected)
    assert comparable(kept) == comparable(expected)


def test_groups_and_streams_are_those_of_threads(executor):
    rows = ({"id": id, "tokens": [id] * (1 + id % 3)} for id in range(9))
    chains = [
        TABLE.episodes(5, min_ways=2).select_columns("support_id", "query_x"),
        TABLE.shuffle().map(lambda sample: {"tokens": sample["tokens"] * os.getpid() // os.getpid()}).pack(8).batch(2),
        hr.from_iterable(list(rows)).transform("id", lambda id, rng: id + rng.random()).batch(4),
    ]
    for chain in chains:
        with chain.to_numpy(executor=executor, threads=1) as ours:
            theirs = chain.to_numpy()
            assert comparable([*ours, *ours]) == comparable([*theirs, *theirs])


def test_workers_never_repeat_each_others_draws_and_a_seed_repeats_them(executor):
    held = [np.random.default_rng(0), np.random.RandomState(0), random.Random(0)]

    def draw(sample):
        draws = [generator.random() for generator in (*held, np.random, random)]
        return {"x": np.array([*sample.get("x", []), *draws])}

    dataset = hr.from_arrays({"id": np.arange(40)}).map(draw).map(draw).batch(4)
    with dataset.to_numpy("x", executor=executor, threads=2) as loader:
        first, second = np.concatenate(list(loader)), np.concatenate(list(loader))
        loader.set_epoch(0)
        assert np.array_equal(np.concatenate(list(loader)), first)
    assert len(np.unique([first, second])) == 2 * 40 * 10


def test_errors_are_those_of_threads(executor):
    class Odd(Exception):
        def __init__(self, first, second):
            super().__init__(f"{first} and {second}")

    def fail(id):
        if id in (9, 30):
            raise KeyError("planted") if id == 9 else Odd(1, 2)
        return id

    def outcome(executor):
        dataset, delivered = TABLE.transform("id", fail).batch(4), []
        with pytest.raises(hr.RecordError) as caught, dataset.to_numpy(executor=executor, threads=1) as loader:
            delivered.extend(loader)
        with dataset.to_numpy(executor=executor, threads=1, on_error="replace") as loader:
            replaced = ids_in(loader), loader.report().errors
        error = caught.value
        return (ids_in(delivered), str(error), error.record, error.column, repr(error.__cause__), replaced), error

    ours, error = outcome(executor)
    assert ours == outcome("threads")[0]
    assert "in fail" in error.__cause__.__notes__[0], error.__cause__.__notes__


def test_a_dead_workers_chunk_is_computed_again(executor, tmp_path):
    marker = tmp_path / "has died"

    def die_once(id):
        if id == 21 and not marker.exists():
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return id

    with TABLE.transform("id", die_once).batch(4).to_numpy(executor=executor) as loader:
        assert ids_in(loader) == list(range(40))
    assert marker.exists()


def test_a_record_that_kills_again_and_again_is_named(executor):
    dataset = TABLE.take(4).transform("id", lambda id: os.kill(os.getpid(), signal.SIGKILL) if id == 3 else id).batch(2)
    delivered = []
    with (
        pytest.raises(hr.RecordError, match="record 3: it kills its worker again and again"),
        dataset.to_numpy(executor=executor, threads=1) as loader,
    ):
        delivered.extend(loader)
    assert ids_in(delivered) == [0, 1]


def test_what_cannot_be_sent_is_refused(executor):
    import threading

    lock = threading.Lock()
    with pytest.raises(TypeError, match=r"cannot be sent to workers: .*lock"):
        next(iter(TABLE.map(lambda sample: lock and sample).to_numpy(executor=executor)))
