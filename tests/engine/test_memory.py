"""A batch is yours, and is written only once."""

import gc
import time

import numpy as np
import psutil
import pytest
import torch
from support import encoded, picture, plain, worker_threads

import headrace as hr
import headrace.transforms as T
from headrace import _native
from headrace._engine.meter import Effort, Meter
from headrace._engine.pool import BufferPool
from headrace._engine.sizing import CostModel, JobSize

IMAGES = np.random.default_rng(0).integers(0, 256, (600, 32, 32, 3), np.uint8)
DATASET = hr.from_arrays({"x": IMAGES}).shuffle().transform("x", T.Normalize()).batch(16)


def address(array):
    return array.__array_interface__["data"][0]


def on_jax(batch):
    import jax

    return jax.device_put(batch)


@pytest.mark.parametrize(
    "keep",
    [lambda b: b, lambda b: b[3:][1, ::2], memoryview, lambda b: torch.from_dlpack(b)[1], on_jax],
    ids=["batch", "slice", "memoryview", "dlpack", "jax"],
)
def test_whatever_is_kept_stays_unchanged(keep):
    loader, descriptors = DATASET.to_numpy("x"), psutil.Process().num_fds
    on_jax(IMAGES[0])
    before = descriptors()
    pairs = [(keep(batch), keep(batch.copy())) for step, batch in enumerate(loader) if step % 5 == 0]
    for _ in range(3):
        for batch in loader:
            batch.fill(-1)
    loader.close()
    del loader
    gc.collect()
    assert all(np.array_equal(kept, copy) for kept, copy in pairs)
    assert descriptors() <= before


def test_a_view_of_a_tensor_keeps_its_memory():
    loader = DATASET.to_torch("x")
    kept = [batch[1:, 0] for batch in loader]
    copies = plain(kept)
    for batch in loader:
        batch.zero_()
    assert plain(kept) == copies


def test_the_pool_reuses_a_block_only_after_its_last_view():
    pool = BufferPool(max_idle=4)
    first = pool.allocate(2**16)
    start, view = address(first), first.view(np.float32).reshape(16, -1)[3][5:]
    del first
    other = pool.allocate(2**16)
    assert (start % 64, address(other) != start) == (0, True)
    del view
    assert address(pool.allocate(2**16 - 100)) == start


def test_the_pool_keeps_few_idle_blocks():
    pool = BufferPool(max_idle=4)
    arrays = [pool.allocate(2**16) for _ in range(50)]
    del arrays
    assert len(pool._idle) == 4


@pytest.mark.parametrize("job", [JobSize(1, 1), JobSize(4, 1), JobSize(1, 3)], ids=["whole", "grouped", "split"])
@pytest.mark.parametrize("deliver", ["to_numpy", "to_torch"])
def test_the_consumer_gets_the_addresses_that_the_kernel_wrote(monkeypatch, job, deliver):
    written, render = [], _native.render_images

    def spy(pixels, into):
        render(pixels, into)
        written.append(into)  # Keeping the buffer also keeps its address from being used again.

    monkeypatch.setattr(_native, "render_images", spy)
    monkeypatch.setattr(CostModel, "job_size", lambda *_: job)
    monkeypatch.setattr(Meter, "has_time_to_spare", lambda meter: False)
    photos = hr.from_arrays({"x": [encoded(picture(50 + n, 60)) for n in range(36)]}).shuffle()
    photos = photos.transform("x", T.DecodeImage(), T.RandomResizedCrop(32), T.Normalize(), T.ChannelsFirst())
    batches = list(getattr(photos.batch(6), deliver)("x", threads=2))
    delivered = [row.data_ptr() if deliver == "to_torch" else address(row) for batch in batches for row in batch]
    assert sorted(delivered) == sorted(address(buffer) + start for buffer, starts, _ in written for start in starts)


def test_a_thousand_peeks_leave_no_thread_and_no_buffer():
    gc.collect()
    loader, expected = DATASET.to_numpy("x", threads=2, epoch=0), DATASET[0]["x"]
    blocks, new_block = [], loader._runner.pool._new_block
    loader._runner.pool._new_block = lambda size: blocks.append(size) or new_block(size)
    gc.disable()
    try:
        assert all(np.array_equal(next(iter(loader)), expected) for _ in range(1000))
    finally:
        gc.enable()
    assert not worker_threads()
    assert len(blocks) < 100


@pytest.mark.parametrize("prefetch", [0, 1, 7])
def test_prefetch_bounds_the_work_done_ahead(prefetch):
    computed = []
    dataset = hr.from_arrays({"id": np.arange(200)}).transform("id", lambda id: computed.append(id) or id)
    for step, _ in enumerate(dataset.batch(2).to_numpy(prefetch=prefetch, threads=2), 1):
        time.sleep(0.001)
        assert len(computed) <= 2 * (step + prefetch)


@pytest.mark.parametrize(
    ("cpu", "wall", "size", "expected"),
    [(1e-6, 1e-6, 100, (64, 1)), (1e-6, 1e-6, 10**4, (8, 1)), (1e-3, 1e-3, 10**5, (1, 8)), (1e-6, 0.01, 100, (1, 16))],
    ids=["light", "light but large", "heavy", "waiting for storage"],
)
def test_light_batches_are_grouped_and_heavy_ones_split(cpu, wall, size, expected):
    costs = CostModel()
    costs.record(1000, Effort(1000 * cpu, 1000 * wall), 1000 * size)
    assert costs.job_size(batch_size=64, threads=8)[:2] == expected
