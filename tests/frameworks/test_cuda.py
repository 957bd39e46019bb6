"""On a real GPU. Needs only torch."""

import numpy as np
import pytest
import torch
from support import picture

import headrace as hr
import headrace.transforms as T

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
PHOTOS = hr.from_arrays({"x": np.stack([picture(96, 96, seed=seed) for seed in range(64)]), "id": np.arange(64)})


@pytest.mark.parametrize("memory_format", [None, torch.channels_last])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_agrees_with_the_host(dtype, memory_format):
    ops = T.RandomResizedCrop(64), T.Normalize(MEAN, STD), T.ChannelsFirst(), T.ToDtype(dtype)
    dataset = PHOTOS.shuffle().transform("x", *ops).batch(10)
    loader = dataset.to_torch(device="cuda", memory_format=memory_format)
    for ours, expected in zip(loader, dataset.to_torch(), strict=True):
        assert ours["x"].is_cuda
        assert ours["x"].is_contiguous(memory_format=memory_format or torch.contiguous_format)
        torch.testing.assert_close(ours, expected, check_device=False, rtol=0, atol=0)


@pytest.mark.parametrize("own_stream", [False, True])
def test_a_step_that_is_still_queued_sees_its_own_batch(own_stream):
    dataset, sums = PHOTOS.shuffle().repeat(8).batch(8), []
    with torch.cuda.stream(torch.cuda.Stream() if own_stream else None):
        for images in dataset.to_torch("x", device="cuda", prefetch=2):
            torch.cuda._sleep(20_000_000)
            sums.append(images.sum())
    torch.cuda.synchronize()
    assert [total.item() for total in sums] == [batch["x"].sum() for batch in dataset]


def test_host_memory_outlives_a_copy_that_is_held_up():
    dataset = PHOTOS.shuffle().repeat(8).batch(8)
    loader, batches = dataset.to_torch("x", device="cuda", prefetch=2), []
    for images in loader:
        with torch.cuda.stream(loader._output.target._side.stream):
            torch.cuda._sleep(20_000_000)
        batches.append(images)
    assert all(np.array_equal(ours.cpu(), expected["x"]) for ours, expected in zip(batches, dataset, strict=True))


def test_no_thread_synchronises_once_it_runs():
    ops = T.Normalize(MEAN, STD), T.ChannelsFirst()
    loader = PHOTOS.transform("x", *ops).batch(8).to_torch(device="cuda", on_device=lambda b: {"x": b["x"].flip(3)})
    list(loader)  # The first batch uploads the constants.
    torch.cuda.set_sync_debug_mode("error")
    try:
        assert len(list(loader)) == 8
    finally:
        torch.cuda.set_sync_debug_mode("default")


def test_batches_are_written_into_pinned_memory(monkeypatch):
    loader = PHOTOS.batch(8).to_torch(device="cuda")
    pinned = []
    # In place of the step that would copy other memory there.
    monkeypatch.setattr(loader._output.target, "_pinned", lambda a: pinned.append(torch.from_numpy(a).is_pinned()) or a)
    list(loader)
    assert set(pinned) == {True}


def test_an_iterable_and_ragged_columns():
    items = [{"x": np.full((4, 3), step), "tokens": hr.Ragged([step] * 4, [0, 0, 1, 3, 4])} for step in range(9)]
    for step, batch in enumerate(hr.from_iterable(items, batched=True).to_torch(device="cuda")):
        assert batch["tokens"].values.is_cuda
        assert (batch["x"].sum().item(), batch["tokens"][2].tolist()) == (12 * step, [step] * 2)


def test_diagnose_waits_for_queued_kernels():
    loader = PHOTOS.repeat().batch(8).to_torch(device="cuda")
    hr.diagnose(loader, lambda batch: torch.cuda._sleep(10**7), steps=5, seconds=0.1)
    assert torch.cuda.current_stream().query()
