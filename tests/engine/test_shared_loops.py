"""One thread plans a batch, and the idle ones help with its native loops."""

import time

import numpy as np
import pytest
from engine import calls_during
from PIL import Image
from support import worker_threads

import headrace as hr
import headrace.transforms as T
from headrace import _native
from headrace._engine import workers
from headrace._engine.meter import Effort
from headrace._engine.sizing import CostModel, JobSize
from headrace._order.request import Cancelled

PHOTOS = 48


@pytest.fixture
def folder(tmp_path):
    rng = np.random.default_rng(0)
    for number in range(PHOTOS):
        Image.fromarray(rng.integers(256, size=(160, 200, 3), dtype=np.uint8)).save(tmp_path / f"{number:02}.jpg")
    return tmp_path


@pytest.fixture
def shared(monkeypatch):
    monkeypatch.setattr(CostModel, "job_size", lambda self, rows, threads: JobSize(1, 1, width=threads))


def crops(folder):
    return hr.read_images(folder).transform("image", T.DecodeImage(), T.RandomResizedCrop(96), T.RandAugment())


def test_helpers_change_no_pixel_and_their_time_is_counted(folder, shared):
    dataset = crops(folder).repeat(8).batch(8 * PHOTOS)
    (alone,) = dataset.to_numpy("image", seed=0, threads=0)
    loader = dataset.to_numpy("image", seed=0, threads=8)
    (together,) = loader
    np.testing.assert_array_equal(together, alone)
    spent = loader._meter.snapshot().total.spent.values()
    assert sum(stage.helped for stage in spent) > 0
    assert sum(stage.decoded_bytes for stage in spent) == 8 * PHOTOS * 160 * 200 * 3


def test_of_several_damaged_rows_the_first_is_named(folder, shared):
    for number in (17, 18, 30, 47):
        path = folder / f"{number}.jpg"
        path.write_bytes(path.read_bytes()[:-3000])
    for _ in range(5):
        with pytest.raises(hr.RecordError, match=r"17\.jpg"):
            list(crops(folder).batch(PHOTOS).to_numpy(seed=0, threads=8))


def test_python_calls_do_not_grow_with_threads_or_rows(folder):
    def calls_of_a_run(threads, rows):
        loader = crops(folder).repeat().batch(rows).take(1).to_numpy("image", seed=0, threads=threads)
        return calls_during(lambda: list(loader))

    def calls(threads, rows):
        """Imports, finalizers and waking up during a wait add calls to some runs."""
        return min(calls_of_a_run(threads, rows) for _ in range(3))

    few = calls(1, 64)
    assert calls(1, 512) < few + 64
    assert calls(16, 64) < few + 16 * 100  # Each thread is started and joined.


def test_only_work_outside_the_shared_loops_splits_a_batch():
    def size(shared):
        costs = CostModel()
        costs.record(256, Effort(0.2, 0.2, shared, shared), 10**6)
        return costs.job_size(256, threads=16)

    assert size(shared=0.198) == JobSize(1, 1, width=16)
    assert size(shared=0.1).parts == 16


def test_the_cost_of_many_columns_does_not_split_a_batch():
    costs = CostModel()
    costs.take_plan(hr.from_arrays({f"x{number}": np.zeros(4) for number in range(1000)}).shuffle()._plan)
    assert costs.job_size(256, threads=16).parts == 1
    costs.record(256, Effort(0.02, 0.5), 10**6)
    assert costs.job_size(256, threads=16).parts == 1


def test_a_stopped_crew_ends_its_loops():
    blobs = (np.zeros(8, np.uint8), np.arange(8), np.ones(8, np.int64))
    crew = _native.Crew()
    crew.share_loops(True)
    try:
        assert len(_native.checksums(blobs)) == 8
        crew.stop()
        with pytest.raises(Cancelled):
            _native.checksums(blobs)
    finally:
        crew.share_loops(False)


def test_idle_threads_end_and_others_take_their_place(monkeypatch):
    monkeypatch.setattr(workers, "_IDLE_SECONDS", 0.01)
    before = len(worker_threads())
    with hr.from_arrays({"x": np.arange(4000)}).batch(4).to_numpy("x", threads=3, prefetch=3) as loader:
        batches = iter(loader)
        first = next(batches)
        deadline = time.monotonic() + 20
        while len(worker_threads()) > before and time.monotonic() < deadline:
            time.sleep(0.01)
        assert len(worker_threads()) <= before
        assert np.concatenate([first, *batches]).tolist() == list(range(4000))
