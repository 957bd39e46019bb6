"""torch off the GPU. CUDA's protocol is checked against a simulated device; test_cuda.py uses a real one."""

import pickle

import numpy as np
import pytest
import torch
from support import numbers, picture, plain

import headrace as hr
import headrace.transforms as T
from headrace._engine.sizing import CostModel, JobSize

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
PHOTOS = hr.from_arrays({"x": np.stack([picture(12, 14, seed=seed) for seed in range(24)]), "id": np.arange(24)})
RECIPES = {
    "imagenet": [T.RandomCrop(8), T.Normalize(MEAN, STD), T.ChannelsFirst()],
    "layout first": [T.ChannelsFirst(), T.ToDtype("float32", scale=True), T.Normalize(MEAN, STD)],
    "bfloat16": [T.Normalize(MEAN, STD), T.ChannelsFirst(), T.ToDtype(torch.bfloat16)],
    "float16": [T.ToDtype("float16", scale=True)],
    "only layout": [T.ChannelsFirst()],
    "twice": [T.Normalize(MEAN, STD), T.ChannelsFirst(), T.Normalize(STD, MEAN), T.ToDtype("float64")],
}


@pytest.mark.parametrize("memory_format", [None, torch.channels_last])
@pytest.mark.parametrize("recipe", RECIPES)
def test_trailing_ops_move_to_the_device_and_agree_with_the_host(simulated, recipe, memory_format):
    dataset = PHOTOS.transform("x", *RECIPES[recipe]).rename_columns(x="image").shuffle().batch(5)
    loader = dataset.to_torch(("image", "id"), device="cuda", memory_format=memory_format, threads=1)
    for (image, id), expected in zip(loader, dataset.to_torch(), strict=True):
        torch.testing.assert_close(image, expected["image"], rtol=0, atol=0)
        assert image.is_contiguous(memory_format=memory_format or torch.contiguous_format)
        assert {tensor.untyped_storage().data_ptr() for tensor in (image, id)} <= simulated.recorded
    assert {dtype for dtype, _ in simulated.hosts} == {torch.uint8, torch.int64}
    assert "on the device" in dataset.explain(device="cuda")


@pytest.mark.parametrize(
    "dataset",
    [
        PHOTOS.transform("x", T.Normalize(), T.RandomCrop(8)).batch(4),
        PHOTOS.transform("x", T.Normalize()).map(dict).batch(4),
        PHOTOS.transform("x", T.Normalize()).batch(4).map_batches(dict),
        PHOTOS.transform("x", T.Normalize()).batch(4, pad=0),
        PHOTOS.transform("x", T.Normalize()).transform(["x", "id"], lambda x, id: (x, id)).batch(4),
    ],
    ids=["crop", "map", "map_batches", "pad", "joint"],
)
def test_ops_that_something_follows_stay_on_the_host(simulated, dataset):
    assert "on the device" not in dataset.explain(device="cuda")
    assert plain(list(dataset.to_torch(device="cuda", threads=1))) == plain(list(dataset))


def test_every_copy_is_from_pinned_memory_that_outlives_it(simulated):
    tokens = hr.from_arrays({"tokens": [[id] * (id % 3) for id in range(24)], "name": ["text"] * 24})
    dataset = hr.zip([PHOTOS, tokens]).shuffle().repeat(20).batch(4)
    loader = dataset.to_torch(device="cuda", threads=1, prefetch=6, remainder="mask")
    for _ in range(2):
        expected = dataset.to_torch(epoch=loader.state_dict()["epoch"] + bool(simulated.events), remainder="mask")
        with expected:
            assert plain(list(loader)) == plain(list(expected))
    loader.close()  # It may have begun copies for the next epoch, which this waits for.
    spans = [(block.ctypes.data, block.ctypes.data + block.nbytes) for block in simulated.blocks]
    assert all(any(start <= address < end for start, end in spans) for _, address in simulated.hosts if address)
    assert len(simulated.side_streams) == 1
    assert all(event.query() for event in simulated.events)
    # About a hundred, by how many copies happen to be under way. Without reuse there would be one for each copy.
    assert len(simulated.blocks) < len(simulated.hosts) / 5


def test_a_cuda_loader_can_be_sent_to_another_process(simulated):
    loader = PHOTOS.batch(4).to_torch("id", device="cuda", threads=1)
    next(iter(loader))
    assert next(iter(pickle.loads(pickle.dumps(loader)))).tolist() == [0, 1, 2, 3]


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_cuda_where_there_is_none():
    with pytest.raises(RuntimeError, match="Leave device out"):
        numbers(3).to_torch(device="cuda")


def test_other_devices_get_a_plain_copy():
    batch = next(iter(hr.from_arrays({"x": [1, 2], "t": [[1], []], "s": ["a", "b"]}).batch(2).to_torch(device="meta")))
    assert (batch["x"].is_meta, batch["t"].values.is_meta, batch["t"].offsets.is_meta) == (True,) * 3
    assert batch["s"] == ["a", "b"]


def test_on_device_runs_in_order_in_the_consumers_thread():
    import threading

    calls = []

    def double(batch):
        calls.append((threading.get_ident(), batch["id"][0].item()))
        return {"twice": batch["id"] * 2}

    assert torch.cat(list(numbers(6).batch(2).to_torch("twice", on_device=double))).tolist() == [0, 2, 4, 6, 8, 10]
    assert calls == [(threading.get_ident(), first) for first in (0, 2, 4)]


def test_bfloat16_and_channels_last_on_the_cpu():
    ours = PHOTOS.transform("x", *RECIPES["bfloat16"]).batch(24).to_torch("x", memory_format=torch.channels_last)
    floats = PHOTOS.transform("x", *RECIPES["bfloat16"][:2]).batch(24).to_torch("x")
    (images,) = ours
    assert torch.equal(images, next(iter(floats)).to(torch.bfloat16))
    assert images.is_contiguous(memory_format=torch.channels_last)


def test_plain_columns_are_written_straight_into_pinned_memory(simulated):
    loader = PHOTOS.transform("x", *RECIPES["imagenet"]).shuffle().batch(6).to_torch(device="cuda", threads=1)
    target, staged = loader._output.target, []
    target._pinned = lambda array: staged.append(not target._side.pool.holds(array)) or array
    list(loader)
    assert staged
    assert not any(staged)


@pytest.mark.parametrize(
    ("shape", "means"), [((), 1), ((7,), 7), ((5, 6), 1), ((5, 6), 6), ((3, 5, 6), 3), ((2, 5, 6, 3), 3)], ids=str
)
def test_arrays_of_any_shape_are_normalised_along_the_axis_that_the_host_takes(simulated, shape, means):
    values = np.random.default_rng(0).integers(0, 256, (9, *shape), np.uint8)
    dataset = hr.from_arrays({"x": values}).transform("x", T.Normalize(np.linspace(0.1, 0.9, means), 0.3)).batch(4)
    assert plain(list(dataset.to_torch(device="cuda"))) == plain(list(dataset))
    assert {dtype for dtype, _ in simulated.hosts} == {torch.uint8}


def test_light_batches_cross_the_bus_together_and_stay_apart_for_autograd(simulated, monkeypatch):
    monkeypatch.setattr(CostModel, "job_size", lambda *_: JobSize(4, 1))
    dataset = PHOTOS.transform("x", T.Normalize()).batch(5)
    batches = list(dataset.to_torch(device="cuda", threads=1))
    assert plain(batches) == plain(list(dataset))
    assert (len(batches), len(simulated.hosts)) == (5, 4)
    loss = (torch.ones((), requires_grad=True) * batches[0]["x"]).sum()
    batches[1]["x"].zero_()
    loss.backward()  # It would raise if it took that for a change of the first batch.
